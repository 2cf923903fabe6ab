"""Lines of JSON between two nodes. Only addresses and a few fixed words travel: no secret and no command."""

from __future__ import annotations

import contextlib
import json
import select
import socket
import time
from collections.abc import Callable, Iterable
from typing import Any

from ...common.errors import FleetError
from .topology import Partner

RETRY_SECONDS = 0.5
GREETING_SECONDS = 3
LONGEST_LINE = 1 << 20
# The kernel answers these even while a process is starved, so only a node that is gone counts as gone: after a minute.
KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 10, "TCP_USER_TIMEOUT": 60_000, "TCP_NODELAY": 1}


class RankLost(FleetError):
    """The other end has gone."""


class RankConnection:
    def __init__(self, host: str, connection: socket.socket) -> None:
        self.host, self.connection, self.unread = host, connection, b""
        connection.settimeout(None)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in KEEPALIVE.items():
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # the next `receive` tells, after the other end's last words
            self.connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self, seconds: float) -> Any:
        """None if nothing came in time."""
        deadline = time.monotonic() + seconds
        try:
            while b"\n" not in self.unread:
                if not select.select([self.connection], [], [], max(0, deadline - time.monotonic()))[0]:
                    return None
                if not (chunk := self.connection.recv(65536)) or len(self.unread) > LONGEST_LINE:
                    raise ConnectionError
                self.unread += chunk
            line, __, self.unread = self.unread.partition(b"\n")
            return json.loads(line)
        except (OSError, ValueError, RecursionError):
            raise RankLost(f"{self.host} has gone") from None

    def close(self) -> None:
        self.connection.close()


def is_own(address: str) -> bool:
    try:
        socket.create_server((address, 0)).close()
    except OSError:
        return False
    return True


def gather(partners: Iterable[Partner], token: str, report: Callable[[dict[str, str]], None]) -> list[RankConnection]:
    """A wire to each partner that has the same token. They may turn up in any order.

    `report` gets those that are missing, each with what went wrong last. It raises to give up.
    """
    wanted = {partner.host: partner for partner in partners}
    connections: dict[str, RankConnection] = {}
    troubles = dict.fromkeys(wanted, "it has not connected")
    listeners: dict[tuple[str, int], socket.socket] = {}
    try:
        while True:
            for host, partner in wanted.items():
                try:
                    if host in connections and not _is_there(connections[host]):
                        connections.pop(host).close()
                    if host not in connections and not partner.calls:
                        connections[host] = _call(partner, token)
                    elif partner.calls and (place := (partner.own_address, partner.port)) not in listeners:
                        listeners[place] = socket.create_server(place)  # at boot, the address can come late
                except (OSError, RankLost) as error:
                    troubles[host] = getattr(error, "strerror", None) or str(error)
            if len(connections) == len(wanted):
                return [connections.pop(host) for host in wanted]
            report({host: troubles[host] for host in wanted if host not in connections})
            for listener in select.select(list(listeners.values()), [], [], RETRY_SECONDS)[0]:
                with contextlib.suppress(OSError):
                    _answer(listener, wanted.values(), token, connections, troubles)
    finally:
        for item in (*listeners.values(), *(connection.connection for connection in connections.values())):
            item.close()


def _call(partner: Partner, token: str) -> RankConnection:
    place, source = (partner.address, partner.port), (partner.own_address, 0)
    connection = RankConnection(partner.host, socket.create_connection(place, GREETING_SECONDS, source))
    try:
        connection.send(token)
        if (answer := connection.receive(2 * GREETING_SECONDS)) != token:
            raise RankLost("it runs with different settings" if answer else "it does not answer")
    except RankLost:
        connection.close()
        raise
    return connection


def _answer(
    listener: socket.socket,
    partners: Iterable[Partner],
    token: str,
    connections: dict[str, RankConnection],
    troubles: dict[str, str],
) -> None:
    connection, (address, __) = listener.accept()
    host = next((partner.host for partner in partners if partner.calls and partner.address == address), "")
    rank = RankConnection(host, connection)
    with contextlib.suppress(RankLost):
        if host and (reply := rank.receive(GREETING_SECONDS)):
            rank.send(token if reply == token else "no")
            if reply == token:
                if host in connections:  # from before its power cut
                    connections[host].close()
                connections[host] = rank
                return
            troubles[host] = "it runs with different settings"
    rank.close()


def _is_there(connection: RankConnection) -> bool:
    """Without taking what it has said since."""
    try:
        return connection.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT) != b""
    except OSError as error:
        return isinstance(error, BlockingIOError)
