"""Closes the engine's internal ports, which take no key, to all but this machine and the service's ranks.

The launcher does it at each start. The switch does it for servers that run already, so none restarts for it.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ...common import serialize
from ...common.errors import FleetError
from ...schema.args import flags_in
from ...schema.distributed import outside_setting
from ...system import docker, root_socket, socket_filter, unit_filter
from ...system.layout import Node, can_use_systemd
from ...system.socket_filter import Access
from ..launch.launch import Launch
from ..state.journal import Entry
from ..state.on_demand import Signals
from ..supervisors import systemd
from ..supervisors.choice import supervisor_of

SOCKET = root_socket.RootSocket("engine-ports", "Close the internal ports of a vLLM server", "close-engine-ports")
TIMEOUT = 60
LOOPBACK = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
NO_UNIT = "closing them needs systemd"
NOT_ROOTS = "closing them needs a vllm_home that only root can change"


def access_of(launch: Launch) -> Access | None:
    """None: it needs no filter, or nobody knows whom to let in. Docker's other networks show only published ports."""
    if not launch.part.runs_vllm or (launch.container and "--network=host" not in launch.command):
        return None
    if outside_setting(launch.argv, launch.env, launch.part.is_rank) and not launch.engine_ports_open_to:
        return None
    grpc = flags_in(launch.argv).get("grpc-port", "")
    ports = [launch.port, *([int(grpc)] if grpc.isdecimal() else [])] if launch.part.has_api else []
    return Access(ports, [*(launch.span.addresses if launch.span else []), *launch.engine_ports_open_to])


def loopback_variables(launch: Launch) -> dict[str, str]:
    """What can be done without a filter, for a server that no other machine works with."""
    if launch.part.is_rank or launch.engine_ports_open_to:
        return {}
    return {name: value for name, value in LOOPBACK.items() if name not in launch.env}


class PortCloser:
    """The launcher's part."""

    def __init__(self, launch: Launch, say: Callable[[str], None]) -> None:
        self.launch, self.say, self.access = launch, say, access_of(launch)
        self.label = _label(self.access)
        self.awaits_container = False

    def before_start(self, of_ranks: Iterable[str]) -> dict[str, str]:
        """Further variables for the server. A rank can call from any of its node's addresses."""
        if not self.access:
            return {}
        self.access = replace(self.access, networks=sorted({*self.access.networks, *of_ranks}))
        if self.launch.container:
            trouble = socket_filter.obstacle()
            self.awaits_container = not trouble
        elif root_socket.is_in_a_unit(os.getpid()):
            trouble = SOCKET.ask(json.dumps({"label": self.label, "access": serialize.dump(self.access)}), TIMEOUT)
        else:
            trouble = NO_UNIT
        if not trouble:
            return {}
        self.say(_admission(self.launch, trouble))
        return loopback_variables(self.launch)

    def follow(self, container_pid: int) -> None:
        """A container has its cgroup only once it runs, which is seconds before vLLM has been imported."""
        if self.awaits_container and container_pid:
            self.awaits_container = False
            try:
                socket_filter.replace(_container_group(self.launch.container), self.access, self.label)
            except (FleetError, OSError) as error:
                self.say(f"the engine's internal ports are open to other machines: {error}")


def repairs(node: Node, started: dict[str, Entry]) -> dict[str, str]:
    """What `keep` would change, and why, by service."""
    if not started or socket_filter.obstacle():
        return {}
    found = {name: "the filter on its engine's ports is missing or outdated" for name, __ in _outdated(node, started)}
    if (asking := _asking(node, started)) and systemd.socket_differs(SOCKET, node, wanted=True):
        return {**dict.fromkeys(asking, f"{SOCKET.unit}.socket is missing or was changed"), **found}
    return found


def prepare(node: Node, entries: dict[str, Entry]) -> None:
    """Before any of them starts."""
    if _asking(node, entries) and systemd.socket_differs(SOCKET, node, wanted=True):
        systemd.apply_socket(SOCKET, node, wanted=True)


def keep(node: Node, started: dict[str, Entry]) -> list[str]:
    """Notes on the servers whose ports could not be closed."""
    notes = []
    try:
        if can_use_systemd() and not _asking(node, started) and systemd.socket_differs(SOCKET, node, wanted=False):
            systemd.apply_socket(SOCKET, node, wanted=False)
        for name, group in [] if socket_filter.obstacle() else _outdated(node, started):
            access = access_of(started[name].launch)
            socket_filter.replace(group, access, _label(access))
    except (FleetError, OSError) as error:  # the servers are verified, and stay
        notes.append(f"The engines' internal ports may be open to other machines: {error}")
    for name, entry in started.items():
        if access_of(entry.launch) and (trouble := _obstacle(node, entry.launch)):
            notes.append(f"{name}: {_admission(entry.launch, trouble)}.")
    return notes


def _obstacle(node: Node, launch: Launch) -> str:
    if (trouble := socket_filter.obstacle()) or launch.container:
        return trouble
    return NO_UNIT if node.supervisor != "systemd" else "" if systemd.is_owned_by_root(node) else NOT_ROOTS


def _admission(launch: Launch, trouble: str) -> str:
    if loopback_variables(launch) == LOOPBACK:
        return f"the engine is started on loopback, but PyTorch can still open a port to other machines: {trouble}"
    return f"the engine's internal ports can be open to other machines: {trouble}"


def _asking(node: Node, entries: dict[str, Entry]) -> list[str]:
    """Those whose launchers use the socket."""
    launches = (entry.launch for entry in entries.values() if entry.started and not entry.launch.container)
    return [launch.name for launch in launches if access_of(launch) and not _obstacle(node, launch)]


def _outdated(node: Node, started: dict[str, Entry]) -> Iterator[tuple[str, Path]]:
    for name, status in supervisor_of(node).statuses().items():
        if name not in started or not status.pid:
            continue
        launch = started[name].launch
        if launch.front and Signals(node, name, started[name].revision).phase not in ("ready", "asleep"):
            continue  # its launcher sees to it at the next start
        with contextlib.suppress(FleetError, OSError):  # it has no cgroup of its own, or has just ended
            group = _container_group(launch.container) if launch.container else unit_filter.group_of(status.pid)
            access = access_of(launch)
            if socket_filter.labels(group) != ([_label(access)] if access else []):
                yield name, group


def _label(access: Access | None) -> str:
    return serialize.digest(access)[:10]


def _container_group(name: str) -> Path:
    """Never one that it shares, as a filter there would close other programs' ports."""
    found = docker.inspect("containers", name)
    group = socket_filter.group_of(found["State"]["Pid"]) if found else None
    if not (group and found["Id"] in group.name):
        raise FleetError("the container has no cgroup v2 of its own")
    return group
