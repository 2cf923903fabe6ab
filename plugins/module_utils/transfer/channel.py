"""The connection between two nodes: TLS, in which both show the one certificate that the controller made for them.

All goes in frames, each after its length. A request is a message in JSON. The first names an export, and is answered by
a message. Each further one names an item, and is answered by its bytes, an empty frame and a closing message. A message
from the provider may be {"error": TEXT}.
"""

from __future__ import annotations

import json
import os
import socket
import ssl
import typing
from collections.abc import Iterator

from ..common import files
from ..common.errors import FleetError
from ..common.serialize import Data

CONNECT_SECONDS = 3.0  # all that a firewall costs for each address
LONGEST_FRAME = 1 << 24
# A peer that has lost its power or its cable is noticed in half a minute, however long an answer may take.
KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}


class PeerError(FleetError):
    """This peer is of no use for this artifact. Another source may be."""


def context(key: str, is_provider: bool) -> ssl.SSLContext:
    """`key` is a private key and its certificate, in PEM. It reaches no disk."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_provider else ssl.PROTOCOL_TLS_CLIENT)
    tls.minimum_version, tls.check_hostname, tls.verify_mode = ssl.TLSVersion.TLSv1_3, False, ssl.CERT_REQUIRED
    tls.load_verify_locations(cadata=key[key.index("-----BEGIN CERTIFICATE") :])
    with os.fdopen(files.memory_file(), "w") as memory:
        memory.write(key)
        memory.flush()
        tls.load_cert_chain(f"/proc/self/fd/{memory.fileno()}")
    return tls


class Channel:
    def __init__(self, plain: socket.socket, tls: ssl.SSLContext) -> None:
        plain.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in {**KEEPALIVE, "TCP_NODELAY": 1}.items():
            plain.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        plain.settimeout(CONNECT_SECONDS)
        self.socket = tls.wrap_socket(plain, server_side=tls.protocol == ssl.PROTOCOL_TLS_SERVER)

    def close(self) -> None:
        self.socket.close()

    def say(self, message: Data) -> None:
        self.send(json.dumps(message).encode())

    def hear(self) -> Data:
        message = dict(json.loads(self._frame()))
        if "error" in message:
            raise PeerError(str(message["error"]))
        return message

    def send(self, frame: bytes) -> None:
        self.socket.sendall(len(frame).to_bytes(4, "big"))
        self.socket.sendall(frame)

    def frames(self) -> Iterator[bytes]:
        while frame := self._frame():
            yield frame

    def _frame(self) -> bytes:
        length = int.from_bytes(self._exactly(4), "big")
        if length > LONGEST_FRAME:
            raise PeerError("it sent an invalid message")
        return self._exactly(length)

    def _exactly(self, count: int) -> bytes:
        buffer = bytearray(count)
        rest = memoryview(buffer)
        try:
            while rest:
                if not (received := self.socket.recv_into(rest)):
                    raise PeerError("it closed the connection")
                rest = rest[received:]
        except OSError as error:
            raise PeerError(f"the connection was lost ({error})") from None
        return typing.cast(bytes, buffer)  # not copied
