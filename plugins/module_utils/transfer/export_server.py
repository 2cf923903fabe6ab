"""The provider's side: a process that lets one other node read some exports, and ends when that node has done so.

It is no job, because the provider may be outside the run: it needs no current agent there, and writes nothing.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import ipaddress
import os
import select
import socket
import tarfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..common import serialize
from ..common.errors import FleetError, explain
from ..system import links, pressure, processes
from ..system.layout import Node
from . import channel, copiers, exports

FIRST_CONTACT_SECONDS = 180.0  # for a receiver whose controller is killed before it has launched the copy
MOST_CONNECTIONS = 32
PROBE_BYTES = 1 << 16  # full packets, which a link loses if its two ends differ in their MTU


@dataclass(frozen=True)
class ExportRequest:
    key: str
    pins: dict[str, serialize.Data]
    receiver: list[links.NetworkLink]
    address: str = ""  # at which the controller reaches the provider
    ports: list[int] = field(default_factory=list)  # the first and the last; empty: any


@dataclass(frozen=True)
class ExportEndpoints:
    endpoints: list[str] = field(default_factory=list)  # ADDRESS:PORT, fastest first; empty: nothing listens
    refused: dict[str, str] = field(default_factory=dict)
    process: processes.Process | None = None
    is_full: bool = False  # all of its ports are in use


def begin(node: Node, request: ExportRequest) -> ExportEndpoints:
    """With no pins it only answers once, which shows that the receiver can reach this node."""
    offered, refused = {}, {}
    for name, pin in request.pins.items():
        try:
            offered[name] = copiers.export(node, pin)
        except (FleetError, OSError) as error:
            refused[name] = explain(error)
    if refused and not offered:
        return ExportEndpoints(refused=refused)
    limits = pressure.BUILD.above(pressure.highest_floor(node))
    if reason := pressure.MemoryTrend().danger(0, processes.available_memory(), limits):
        raise FleetError(reason)
    with contextlib.ExitStack() as stack:
        own = addresses(links.present(), request.receiver, request.address)
        listeners = [stack.enter_context(found) for address in own if (found := _listen(address, request.ports))]
        if len(listeners) < len(own):
            return ExportEndpoints(refused=refused, is_full=True)
        if not listeners:
            return ExportEndpoints(refused=dict.fromkeys(request.pins, "the two share no private network"))
        offer = ExportServer(listeners, request.key, offered)
        if not (pid := os.fork()):
            try:
                _detach()
                offer.serve(limits)
            finally:
                os._exit(0)
        return ExportEndpoints(["{}:{}".format(*item.getsockname()) for item in listeners], refused, processes.get(pid))


def addresses(ours: list[links.NetworkLink], theirs: list[links.NetworkLink], known_as: str) -> list[str]:
    """The shared subnets, then the inventory's address, unless the way there would lead across the internet."""
    shared = [near.address for near, __ in links.shared(ours, theirs)]
    routed = [
        link.address for link in ours if link.address == known_as and not ipaddress.ip_address(known_as).is_global
    ]
    return list(dict.fromkeys([*shared, *routed]))


class ExportServer:
    def __init__(self, listeners: list[socket.socket], key: str, offered: dict[str, exports.Export]) -> None:
        self.listeners, self.exports = listeners, offered
        self.tls = channel.context(key, is_provider=True)
        self.awaited = set(offered) or {""}  # each export is held once, by the job that takes it
        self.holders: list[str] = []
        self.places = threading.Semaphore(MOST_CONNECTIONS)

    def serve(self, limits: pressure.Limits = pressure.BUILD) -> None:
        deadline, ended = time.monotonic() + FIRST_CONTACT_SECONDS, threading.Event()
        pressure.watch(lambda: limits, lambda reason: ended.set(), ended)
        while not ended.is_set() and ((self.awaited and time.monotonic() < deadline) or self.holders):
            for listener in select.select(self.listeners, [], [], 0.1)[0]:
                with contextlib.suppress(OSError):
                    plain = listener.accept()[0]
                    if self.places.acquire(blocking=False):
                        threading.Thread(target=self._attend, args=(plain,), daemon=True).start()
                    else:
                        plain.close()
        ended.set()

    def _attend(self, plain: socket.socket) -> None:
        try:
            with plain, contextlib.closing(channel.Channel(plain, self.tls)) as receiver:
                if not (name := receiver.hear().get("export")):
                    receiver.say({"padding": " " * PROBE_BYTES})
                    receiver.hear()
                    self.awaited.discard("")
                elif name in self.exports:
                    self._hold(receiver, name)
                else:
                    receiver.say({"error": "it does not share that item"})
        except (FleetError, OSError, ValueError):  # the receiver has hung up, or it was someone else
            return
        finally:
            self.places.release()

    def _hold(self, receiver: channel.Channel, name: str) -> None:
        """Until the receiver hangs up. It may wait hours for its turn, or for its disk."""
        export = self.exports[name]
        self.holders.append(name)
        self.awaited.discard(name)
        try:
            receiver.socket.settimeout(None)
            receiver.say({**export.about, "items": [*export.files, *export.archives]})
            while True:
                request = receiver.hear()
                try:
                    closing = _send(receiver, export, str(request.get("item")), int(request.get("offset", 0)))
                except (FleetError, OSError, tarfile.TarError) as error:
                    closing = {"error": explain(error) if isinstance(error, OSError) else str(error)}
                receiver.send(b"")
                receiver.say(closing)
        finally:
            self.holders.remove(name)


def _send(receiver: channel.Channel, export: exports.Export, item: str, offset: int) -> serialize.Data:
    if item in export.files:
        for chunk in exports.read(export.files[item], offset):
            receiver.send(chunk)
        return {}
    if item not in export.archives:
        raise FleetError("it does not share that item")
    whole = hashlib.sha256()
    for chunk in _gathered(export.archives[item]()):
        whole.update(chunk)
        if offset < len(chunk):
            receiver.send(chunk[offset:])
        offset = max(0, offset - len(chunk))
    return {"sha256": whole.hexdigest()}


def _gathered(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """An environment has tens of thousands of small files."""
    waiting, size = [], 0
    for chunk in chunks:
        waiting.append(chunk)
        if (size := size + len(chunk)) >= 1 << 18:
            yield b"".join(waiting)
            waiting, size = [], 0
    yield b"".join(waiting)


def _listen(address: str, ports: list[int]) -> socket.socket | None:
    for port in range(ports[0], ports[-1] + 1) if ports else [0]:
        try:
            return socket.create_server((address, port))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    return None


def _detach() -> None:
    """From Ansible's pipes and session. A server on this node comes first, for memory and for the processor."""
    os.setsid()
    os.chdir("/")
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nothing, stream)
    with contextlib.suppress(OSError):
        Path("/proc/self/comm").write_text("vllm-fleet-peer")
        Path("/proc/self/oom_score_adj").write_text("1000")
    os.nice(5)
