"""Replicas take turns at a step that takes their servers down, such as a reboot. The order is in take_turns.yml.

`look`, `drain`, `reboot` and `await_servers` are delegated to the nodes that an earlier step has named.
"""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

from ...module_utils.artifacts import kinds
from ...module_utils.common.errors import FleetError
from ...module_utils.common.humanize import listed
from ...module_utils.operations import outage
from ...module_utils.operations.outage import OutageRequest, ServerState
from ...module_utils.system import jobs
from .. import shared
from ..planning import outages
from ..planning.outages import Turn
from ..planning.peers import peer_settings
from .artifacts import Artifacts
from .host import Host
from .remote import POLL_SECONDS, Unreachable

TURNS = shared.Board[Turn]("outage-turns")
SERVERS = shared.Board[dict[str, ServerState]]("outage-servers")
SETTINGS = ("vllm_home", "vllm_user", "vllm_supervisor")  # another node has no use for the secrets
REBOOT_SECONDS = 1200
# Seconds; they count only if the run is killed, since the end of a turn ends them.
HOLD = 900
HOLD_FOR_BUILD = 3600
BOOT_SECONDS = 600  # for a VM whose hypervisor has just come back


@dataclass(frozen=True)
class TakenTurn:
    covered: list[str]  # the host's services for which another replica answers


@dataclass(frozen=True)
class Rounds:
    rounds: list[int]
    round: int  # this host's
    nodes: list[str]  # to look at when it has come


def begin(host: Host, what: str, machine: str = "", builds: bool = False) -> dict[str, list[str]]:
    """`what` is the work in a word or two. `machine` may be rebooted, and its VMs go down with it.

    With `builds`, no server goes down unless something compiles. A VM without a lock may not exist yet.
    """
    only_copies = builds and _is_offline(host)
    compiles = builds and any(kinds.of(pin).compiles for pin in host.get(Artifacts).resolved.values())
    is_harmless = only_copies or (builds and not compiles)
    guests = [name for name in host.inventory_hosts if machine and host.lookup(name).get("proxmox_vm_host") == machine]
    machines = [] if host.check_mode or is_harmless else [machine or host.name, *guests]
    TURNS.post(host.name, Turn(what, machines, is_last=only_copies))
    return {"nodes": [name for name in machines if name == machines[0] == host.name or _locked(host, name)]}


def look(host: Host) -> None:
    node = host.delegated(SETTINGS)
    try:
        servers = node.call(outage.look)
    except (Unreachable, FleetError):
        servers = _locked(host, host.delegate)
    SERVERS.post(host.delegate, servers)


def plan(host: Host) -> Rounds:
    """Every host of the play has looked at its node by now, so all come to the same rounds."""
    waiting = {name: turn for name, turn in TURNS.all().items() if turn.state == "waiting"}
    fleet = _fleet(host) if any(turn.machines for turn in waiting.values()) else {}
    turns = {
        name: Turn.of(turn.what, turn.machines, fleet, turn.is_last)
        for name in [*host.variables["ansible_play_batch"], host.name]
        if (turn := waiting.get(name))
    }
    rounds, turn = outages.rounds(turns), turns[host.name]
    own = next(number for number, members in enumerate(rounds) if host.name in members)
    if ahead := [name for members in rounds[:own] for name in members if turns[name].excludes(turn)]:
        host.say(f"{host.name}: its {turn.what} waits for {listed(ahead)}")
    again = [name for name in turn.servers if name in turn.machines and own]  # its first look will be old by then
    return Rounds(list(range(len(rounds))), own, [*again, *sorted({other.hosts[0] for other in turn.others})])


def take(host: Host) -> dict[str, list[str]]:
    """Fails unless the replicas are well."""
    turns = TURNS.all()
    own = turns.pop(host.name)
    turn = replace(Turn.of(own.what, own.machines, _fleet(host) if own.machines else {}), state="over")
    TURNS.post(host.name, turn)
    if failed := [name for name, other in turns.items() if other.state == "open" and turn.excludes(other)]:
        hint = "" if host.is_in_step else " Taking turns needs the strategy linear."
        _hold_back(host, f"the {turns[failed[0]].what} of {listed(failed)} has failed or not finished.{hint}")
    if missing := turn.missing(host.run_hosts):
        hosts = listed(sorted({other.hosts[0] for other in missing}))
        limit = ",".join(dict.fromkeys([host.name, *(name for own in turn.stops for name in own.hosts)]))
        _hold_back(
            host,
            f"its {turn.what} would stop the last replica of {listed(sorted({item.name for item in missing}))}: "
            f"the one on {hosts} does not answer. Run again once that does, or go ahead without it: -l {limit}",
        )
    TURNS.post(host.name, replace(turn, state="open" if turn.servers else "over"))
    covered = {own.service for own in turn.stops if own.name in turn.covered and own.hosts[0] == host.name}
    host.keep(TakenTurn(sorted(covered)))
    return {"nodes": list(turn.servers)}


def drain(host: Host, drains_itself: bool = False, ahead: bool = False) -> None:
    """Other hosts' tasks can come between this and the step, so a server whose replicas answer is held for long.

    `drains_itself`: the step drains the machine's own servers, but not its VMs or its ranks' heads.
    `ahead`: it stops them much later or never, so only those with replicas are drained, and not of direct clients.
    """
    turn = TURNS.all()[host.name]
    only_ranks = drains_itself and host.delegate == turn.machines[0]
    servers = {name: item for name, item in turn.to_drain(host.delegate).items() if item.ranks or not only_ranks}
    covered = [name for name, server in servers.items() if turn.covered.issuperset(server.names)]
    holds = dict.fromkeys(covered, HOLD_FOR_BUILD if ahead else HOLD)
    _drain(host, OutageRequest("drain", covered if ahead else list(servers), holds, stays_open=ahead))


def reboot(host: Host) -> None:
    """In one task with the drain, so that no server refuses requests while other hosts drain or reboot."""
    _drain(host, OutageRequest("drain", list(TURNS.all()[host.name].to_drain(host.delegate))))
    host.task.builtin("reboot", msg="vllm-fleet reboots this machine.", reboot_timeout=REBOOT_SECONDS)
    host.changed = True


def await_servers(host: Host) -> None:
    """Without replicas, or after a step that has failed, nobody needs the wait."""
    turn = TURNS.all()[host.name]
    servers = turn.servers[host.delegate]
    if _has_failed(host) or not turn.others:
        with contextlib.suppress(Unreachable, FleetError):  # a hold runs out by itself
            host.delegated(SETTINGS).call(outage.reopen, list(servers))
        return
    owed = [name for name, server in servers.items() if server.is_ready]
    if error := _run_once_reachable(host, OutageRequest("await", list(servers), owed=owed)):
        TURNS.post(host.name, replace(turn, failures={**turn.failures, host.delegate: error}))


def end(host: Host) -> None:
    """A turn that has failed stays open, which is what holds its replicas back."""
    turn = TURNS.all()[host.name]
    if turn.failures:
        nodes = listed([node for node in turn.failures if node != host.name]) or "This host"
        others = listed(sorted({name for other in turn.others for name in other.hosts}))
        text = f"{nodes} is not serving again after the {turn.what}, so this run does not go on to {others}."
        host.summarise_as("did not come back", text)
        raise FleetError("\n".join([text, *turn.failures.values()]))
    if not _has_failed(host):
        TURNS.post(host.name, replace(turn, state="over"))


def _drain(host: Host, request: OutageRequest) -> None:
    if request.services and (error := _run(host, request)):
        raise FleetError(error)


def _run_once_reachable(host: Host, request: OutageRequest) -> str:
    deadline = time.monotonic() + (BOOT_SECONDS if request.owed else 0)
    while True:
        try:
            return _run(host, request)
        except Unreachable as error:
            if time.monotonic() >= deadline:
                return str(error).strip() if request.owed else ""
        time.sleep(POLL_SECONDS)


def _run(host: Host, request: OutageRequest) -> str:
    """The job's error."""
    node = host.delegated(SETTINGS)
    name = node.call(jobs.start, "outage", request, "" if host.delegate == host.name else host.delegate)
    return node.wait([name])[name].error


def _hold_back(host: Host, reason: str) -> NoReturn:
    text = f"This host was left as it is, because {reason}"
    host.summarise_as("unchanged; held back", text)
    raise FleetError(text)


def _has_failed(host: Host) -> bool:
    return host.name not in host.variables["ansible_play_hosts"]


def _is_offline(host: Host) -> bool:
    reader = partial(peer_settings.read_terms, groups=host.variables["groups"])
    return host.read(peer_settings.VARIABLES, reader).is_offline


def _fleet(host: Host) -> outages.Fleet:
    """What a node has said in this run, or else its lock."""
    seen = SERVERS.all()
    return {name: seen[name] if name in seen else _locked(host, name) for name in host.inventory_hosts}


def _locked(host: Host, node: str) -> dict[str, ServerState]:
    try:
        found = host.lock(node)
    except FleetError:  # that host's own run says what is wrong
        found = None
    pins = found.pins if found else {}
    return {name: ServerState.of(item) for name, item in pins.items() if item.desired.is_deployed}
