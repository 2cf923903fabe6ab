"""A node's servers around a step that takes them down: what answers before it, the drain, and their return."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal

from ..common import files, humanize, serialize
from ..common.errors import FleetError, redact
from ..common.humanize import Progress
from ..serving.control import front, run_state
from ..serving.control.servers import Servers, check_running, wake
from ..serving.control.startup import await_ready
from ..serving.gateway import out_of_rotation
from ..serving.state import journal
from ..serving.state.journal import Entry
from ..serving.state.locked_service import LockedService
from ..serving.state.revisions import Revision
from ..serving.state.units import STOP_GRACE
from ..system import processes
from ..system.layout import Node

LAUNCH_SECONDS = 300  # at boot a unit waits for the network, for Docker and for its mounts
STARTS = 2  # the first after a boot can die of something that was not up yet


@dataclass(frozen=True)
class ServerState:
    names: list[str] = field(default_factory=list)  # the served ones; a gateway has none
    ranks: list[str] = field(default_factory=list)  # their hosts, the head first
    is_ready: bool = False
    is_held: bool = False

    @classmethod
    def of(cls, record: LockedService, is_ready: bool = False, is_held: bool = False) -> ServerState:
        names = record.settings.get("args", {}).get("served-model-name", [])
        return cls(names, record.settings.get("nodes", []), is_ready, is_held)

    @property
    def serves(self) -> bool:
        return self.is_ready and not self.is_held


@dataclass(frozen=True)
class OutageRequest:
    step: Literal["drain", "await"]
    services: list[str]
    holds: dict[str, int] = field(default_factory=dict)  # drain: the seconds for which the gateway then stays away
    stays_open: bool = False  # drain: to direct clients
    owed: list[str] = field(default_factory=list)  # await: those that answered before, and must again


def look(node: Node) -> dict[str, ServerState]:
    return {
        name: ServerState.of(
            entry.record, front.answers(node, entry), out_of_rotation.is_held(node, name, entry.revision)
        )
        for name, entry in journal.read(node).current.started.items()
    }


def reopen(node: Node, services: list[str]) -> None:
    for name in services:
        out_of_rotation.end(node, name)


def work(node: Node, data: serialize.Data, progress: Progress) -> None:
    request, servers = serialize.load(OutageRequest, data), Servers(node, progress)
    entries = {name: entry for name, entry in journal.read(node).current.started.items() if name in request.services}
    (_drain if request.step == "drain" else _await_all)(servers, entries, request)


def _drain(servers: Servers, entries: dict[str, Entry], request: OutageRequest) -> None:
    began = time.monotonic()
    with ThreadPoolExecutor(max_workers=16) as pool:
        list(pool.map(servers.drain, entries.values()))
        if len(entries) > 1 and time.monotonic() - began > STOP_GRACE:  # the first one's hold may have run out
            list(pool.map(servers.drain, entries.values()))
    for name, seconds in request.holds.items():
        out_of_rotation.begin(servers.node, name, entries[name].revision, seconds)
    for entry in entries.values() if request.stays_open else ():
        _open_to_direct_clients(servers.node, entry)


def _open_to_direct_clients(node: Node, entry: Entry) -> None:
    out_of_rotation.close(node, entry.launch.name, entry.revision, 0)


def _await_all(servers: Servers, entries: dict[str, Entry], request: OutageRequest) -> None:
    node = servers.node
    failures, witness = [], next((name for name in front.served(entries) if name in request.owed), "")
    for name, entry in entries.items():
        try:
            _open_to_direct_clients(node, entry)  # the step may not have restarted it
            if not entry.launch.front:
                _await(servers, entry, name in request.owed)
            elif name in request.owed:
                _await_on_demand(servers, entry, wakes=name == witness)
            out_of_rotation.end(node, name)
        except FleetError as error:
            if name in request.owed:
                failures.append(redact(str(error), Revision.of(node, name, entry.revision).secrets.values))
    if failures:
        raise FleetError("\n".join(failures))


def _await_on_demand(servers: Servers, entry: Entry, wakes: bool) -> None:
    """One start shows that the GPU works."""
    launch = entry.launch
    servers.progress(f"{launch.name}: waiting for its start")
    if not processes.wait_until(lambda: front.answers(servers.node, entry), LAUNCH_SECONDS, 0.5):
        raise FleetError(f"{launch.name} did not start within {humanize.duration(LAUNCH_SECONDS)}.")
    if wakes and (failures := wake(servers.node, entry).failures):
        raise FleetError(f"{launch.name}: {failures[0]}")


def _await(servers: Servers, entry: Entry, is_owed: bool) -> None:
    launch, supervisor = entry.launch, servers.supervisor
    name, revision = launch.name, Revision.of(servers.node, launch.name, entry.revision)

    def runs() -> bool:
        return bool(run_state.observe_one(supervisor, servers.node, entry).pid)

    for left in reversed(range(STARTS if is_owed else 1)):
        servers.progress(f"{name}: waiting for its start")
        if not processes.wait_until(runs, LAUNCH_SECONDS if is_owed else 0, 0.5):
            raise FleetError(f"{name} did not start within {humanize.duration(LAUNCH_SECONDS)}.")
        try:
            # With all of the log, since a start may have ended before this look.
            await_ready(supervisor, launch, "", servers.progress, lambda: files.read_foreign(revision.waiting))
            break
        except FleetError:
            if not left:
                raise
    if launch.part.serves_model:
        report = check_running(servers.node, entry, quick=True)
        if report.failures:
            raise FleetError("\n".join(f"{name}: {failure}" for failure in report.failures))
