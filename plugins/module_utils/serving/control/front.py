"""The front as a job sees it: its unit, which follows from the services and is in no journal, and its table."""

from __future__ import annotations

import json
import os
import pwd
from dataclasses import replace
from functools import partial

from ...client.health.client import Client
from ...client.health.outcomes import Failed
from ...client.health.report import Check
from ...client.health.verify import is_ready
from ...common import files
from ...common.errors import FleetError
from ...schema.args import flags_in
from ...schema.spec import Address
from ...scripts.vllm_fleet_key import digests_of
from ...system import ports, processes
from ...system.layout import Node
from ..launch.launch import FRONT
from ..state import on_demand, units
from ..state.journal import Entry
from ..state.on_demand import HOST, Footprint, Listing, Signals, Table
from ..state.revisions import Revision
from ..supervisors.base import Status, Supervisor
from . import footprint, pauses

ANSWER_SECONDS = 30


def served(entries: dict[str, Entry]) -> dict[str, Entry]:
    return {name: entry for name, entry in entries.items() if entry.started and entry.launch.front}


def with_unit(node: Node, started: dict[str, Entry]) -> dict[str, Entry]:
    """All that have a unit."""
    return {**started, FRONT: units.of_front(node)} if served(started) else started


def repairs(node: Node, supervisor: Supervisor, started: dict[str, Entry]) -> dict[str, str]:
    """What `keep` would change, and why, by unit."""
    found = supervisor.unkept(with_unit(node, started))
    if served(started) and not supervisor.statuses().get(FRONT, Status()).pid:
        found[FRONT] = "it is not running"
    elif served(started) and on_demand.read_table(on_demand.table_file(node)).services != _listings(node, started):
        found[FRONT] = f"{on_demand.table_file(node)} is missing or was changed"
    return found


def offer(node: Node, supervisor: Supervisor, started: dict[str, Entry]) -> None:
    """For the length of this job. It returns once the front has let go of the ports that these do not give it."""
    if served(started) or on_demand.folder(node).exists():
        _offer(node, supervisor, _table(node, started))


def _offer(node: Node, supervisor: Supervisor, table: Table) -> None:
    candidate = on_demand.table_file(node, is_candidate=True)
    before = on_demand.read_table(candidate if candidate.exists() else on_demand.table_file(node))
    files.write_json(candidate, replace(table, boot=processes.boot_id()), 0o600, _owner(node))
    pid = supervisor.statuses().get(FRONT, Status()).pid
    if table.services and not (pid and _runs_as(pid, node.user)):
        supervisor.stop(FRONT)
        supervisor.start(units.of_front(node))
    elif pid:
        for address in _addresses(before) - _addresses(table):
            processes.wait_until(partial(_has_let_go, pid, address), ANSWER_SECONDS)


def keep(node: Node, supervisor: Supervisor, started: dict[str, Entry]) -> None:
    """Exactly these start at boot, but for those that were stopped by hand."""
    kept = pauses.others(supervisor, node, started)
    if served(started):
        _measure_started(node, supervisor, kept)
        _offer(node, supervisor, table := _table(node, started))
        files.write_json(on_demand.table_file(node), table, 0o600, _owner(node))
    elif on_demand.folder(node).exists():
        supervisor.stop(FRONT)
        files.remove(on_demand.folder(node))
    supervisor.keep({**kept, FRONT: units.of_front(node)} if served(started) else kept)


def forget_offer(node: Node) -> None:
    on_demand.table_file(node, is_candidate=True).unlink(missing_ok=True)


def answers(node: Node, entry: Entry) -> bool:
    """Whether any service would answer a request. The front's /health does not tell for one."""
    signals = Signals(node, entry.launch.name, entry.revision)
    is_down = entry.launch.front and (signals.phase == "away" or signals.activity.failure)
    return not is_down and is_ready(entry.launch.client_url)


def check(node: Node, entry: Entry) -> Check:
    """It wakes nothing."""
    launch = entry.launch
    client = Client(launch.client_url, ANSWER_SECONDS, Revision.of(node, launch.name, entry.revision).api_key)
    try:
        is_listed = launch.expectation.names[0] in [card["id"] for card in client.request("/v1/models").json()["data"]]
    except (Failed, LookupError, TypeError) as error:
        return Check("model", "failed", f"the on-demand proxy does not list it: {error}")
    return (
        Check("model", "passed", "the on-demand proxy lists it")
        if is_listed
        else Check("model", "failed", "the on-demand proxy does not list it")
    )


def require(node: Node, supervisor: Supervisor, entry: Entry) -> None:
    if not processes.wait_until(lambda: check(node, entry).status == "passed", ANSWER_SECONDS):
        log = supervisor.log(FRONT, lines=5).strip()
        raise FleetError(f"{entry.launch.name}: {check(node, entry).detail}. The log of {FRONT} ends:\n{log}")


def _listings(node: Node, started: dict[str, Entry]) -> dict[str, Listing]:
    found, paused = {}, pauses.every(node)
    for name, entry in served(started).items():
        launch, keys = entry.launch, Revision.of(node, name, entry.revision).secrets.api_keys
        found[name] = Listing(
            entry.revision,
            launch.address,
            launch.url,
            [*launch.expectation.names, *launch.expectation.adapters],
            footprint.read(node, entry) or Footprint({HOST: footprint.EVERYTHING}),
            [digest.hex() for digest in digests_of(keys)],
            _origins(flags_in(launch.argv).get("allowed-origins", '["*"]')),
            launch.idle,
            launch.max_wait,
            launch.health.drain_timeout,
            name in paused,
        )
    return found


def _origins(flag: str) -> list[str] | None:
    """vLLM's own parser has judged it."""
    try:
        origins = [str(origin) for origin in json.loads(flag)]
    except (ValueError, TypeError):
        origins = [flag]
    return None if "*" in origins else origins


def _table(node: Node, started: dict[str, Entry]) -> Table:
    fixed = (entry for entry in started.values() if not entry.launch.front)
    reserved = {entry.launch.url: own.holds for entry in fixed if (own := footprint.read(node, entry))}
    return Table(_listings(node, started), reserved)


def _measure_started(node: Node, supervisor: Supervisor, started: dict[str, Entry]) -> None:
    """One that is still starting holds less than it will, so the most that was seen counts."""
    for name, status in supervisor.statuses().items():
        if (entry := started.get(name)) and status.pid and entry.launch.part.runs_vllm and not entry.launch.front:
            now, before = footprint.held(entry.launch, status.pid), footprint.read(node, entry) or Footprint({})
            most = {pool: max(now.get(pool, 0), before.holds.get(pool, 0)) for pool in {*now, *before.holds}}
            footprint.write(node, entry, Footprint(footprint.asked(entry.launch, most)))


def _addresses(table: Table) -> set[Address]:
    return {listing.address for listing in table.services.values()}


def _has_let_go(pid: int, address: Address) -> bool:
    return {1, pid}.isdisjoint(ports.listeners(address.host, address.port))  # systemd keeps its sockets


def _runs_as(pid: int, user: str) -> bool:
    return f"\nUid:\t{pwd.getpwnam(user).pw_uid}\t" in processes.text(pid, "status")


def _owner(node: Node) -> int:
    """Of the front's files. It also makes the folder in which the front writes."""
    owner = pwd.getpwnam(node.user).pw_uid if os.geteuid() == 0 else -1
    on_demand.demands(node).mkdir(parents=True, exist_ok=True)
    os.chown(on_demand.demands(node), owner, -1)
    return owner
