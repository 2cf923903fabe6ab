"""Where a rollback takes each node. A change to only one node of a model leaves their journals out of step."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import datetime, timezone

from ...module_utils.common.errors import FleetError
from ...module_utils.common.humanize import listed
from ...module_utils.serving.multinode.topology import Topology
from ...module_utils.serving.state.journal import Entry, State
from ...module_utils.system.ports import EVERY_ADDRESS
from .. import shared
from .ranks import RankInspection

Started = dict[str, Entry]


@dataclass(frozen=True)
class Choice:
    service: str = ""  # empty: all
    number: int = 0  # of a state; 0: the one before the latest change


@dataclass(frozen=True)
class Way:
    """Where a node would go by its own journal."""

    choice: Choice
    current: State
    unverified: list[str]
    target: State | None = None  # for one service, the others are as they are now
    undone: State = field(default_factory=State)  # the first change that is taken back
    lack: str = ""  # why there is no target

    @property
    def touched(self) -> list[str]:
        """Naming the current state asks only that the inventory agrees with it."""
        now, then = self.current.started, (self.target or self.current).started
        is_all = self.choice.number == self.current.number
        names = [name for name in {**then, **now} if is_all or now.get(name) != then.get(name)]
        return [name for name in dict.fromkeys([*names, *self.unverified]) if self.choice.service in ("", name)]

    @property
    def starting(self) -> Started:
        then = self.target.started if self.target else {}
        return {name: then[name] for name in self.touched if name in then}

    @property
    def left_alone(self) -> dict[str, Entry]:
        return {name: entry for name, entry in self.current.services.items() if self.choice.service not in ("", name)}

    @property
    def last_change(self) -> LastChange:
        now, then = self.current.started, self.target.started if self.target else {}
        changed = (name for name in {**now, **then} if _agreement(now, name) != _agreement(then, name))
        ranks = sorted({host for name in changed for host in (*_hosts(now, name), *_hosts(then, name))})
        made = self.target if self.choice.number and self.target else self.undone
        return LastChange(made.change or made.time, bool(self.unverified), ranks, self.lack)


def way(states: list[State], unverified: list[str], choice: Choice) -> Way:
    current, name = states[-1] if states else State(), choice.service
    found = Way(choice, current, [item for item in unverified if name in ("", item)])
    if name and not found.unverified and not any(name in state.services for state in states):
        return replace(found, lack=f"The node's journal has no service {name}.")
    if choice.number:
        earlier = [state for state in states if state.number == choice.number]
        kept = f"It keeps {states[0].number} to {current.number}" if states else "It has none"
        lack = f"The node's journal has no state {choice.number}. {kept}; see `vllm-fleet history`."
    else:
        # After vllm_keep_failed, the last good state is the journal's current one.
        earlier = states if found.unverified else states[:-1]
        if name and not found.unverified:
            earlier = [state for state in earlier if _record(state, name) != _record(current, name)]
        lack = f"The node's journal has no earlier state{f' of {name}' if name else ''} to go back to."
    if not earlier:
        return replace(found, undone=State() if name else current, lack=lack)
    target = earlier[-1]
    undone = next((state for state in states if state.number > target.number), current)
    if name:
        own = {name: target.started[name]} if name in target.started else {}
        target = replace(target, services={**found.left_alone, **own})
    return replace(found, target=target, undone=undone)


def _record(state: State, name: str) -> object:
    return state.started[name].record if name in state.started else None


def require_free_ports(target: State) -> None:
    """One service's earlier state may not fit beside the others' current ones."""
    for name, entry in target.started.items():
        for other, rival in target.started.items():
            ours, theirs = entry.launch.address, rival.launch.address
            is_shared = entry.launch.front and entry.launch.front == rival.launch.front
            overlaps = ours.host == theirs.host or {ours.host, theirs.host} & {*EVERY_ADDRESS}
            if name < other and ours.port == theirs.port and overlaps and not is_shared:
                raise FleetError(
                    f"{name} and {other} would both have port {ours.port}. Nothing was changed. "
                    "Roll back the whole host, or remove one of them first."
                )


@dataclass(frozen=True)
class RollbackTarget:
    started: Started
    instead: str = ""  # why the node does not go to its own earlier state


def of_nodes(nodes: dict[str, RankInspection], latest: list[str] | None = None) -> dict[str, RollbackTarget]:
    """`latest` are the hosts of the latest change, if only that one is to be undone."""
    ways = {host: RollbackTarget(node.way_back.started) for host, node in nodes.items() if node.way_back}
    for host in [host for host in ways if latest is not None and host not in latest]:
        ways[host] = RollbackTarget(
            nodes[host].state.started, f"This host stays as it is: the latest change was on {listed(latest or [])}."
        )
    # A node that stays can hold up another in turn.
    while held := {host: later for host in ways if (later := _changed_since(host, nodes, ways))}:
        for host, later in held.items():
            why = (
                f"This host keeps its services: its last change was made with {listed(later)}, which has changed since."
            )
            ways[host] = RollbackTarget(nodes[host].state.started, why)
    return ways | {host: _without_history(host, nodes, ways) for host in nodes if host not in ways}


def _changed_since(host: str, nodes: dict[str, RankInspection], ways: dict[str, RollbackTarget]) -> list[str]:
    """A change to what ranks have in common is in all their journals. One whose way back keeps it has a later one."""
    now, then = nodes[host].state.started, ways[host].started
    return sorted(
        {
            other
            for name in {**now, **then}
            if (wanted := _agreement(then, name)) != _agreement(now, name)
            for other in (*_hosts(now, name), *_hosts(then, name))
            if other in ways
            and _agreement(nodes[other].state.started, name) == _agreement(ways[other].started, name) != wanted
        }
    )


def _without_history(host: str, nodes: dict[str, RankInspection], ways: dict[str, RollbackTarget]) -> RollbackTarget:
    now = nodes[host].state.started
    dropped = [
        name
        for name in now
        if any(
            host in _hosts(nodes[other].state.started, name) and host not in _hosts(way.started, name)
            for other, way in ways.items()
        )
    ]
    outcome = f"it only stops its rank of {listed(dropped)}" if dropped else "it stays as it is"
    kept = {name: entry for name, entry in now.items() if name not in dropped}
    return RollbackTarget(kept, f"Its journal has no earlier state, so {outcome}.")


def _span(started: Started, name: str) -> Topology | None:
    return started[name].launch.span if name in started else None


def _hosts(started: Started, name: str) -> list[str]:
    return span.hosts if (span := _span(started, name)) else []


def _agreement(started: Started, name: str) -> str:
    return span.agreement if (span := _span(started, name)) else ""


# Which hosts a rollback without -l takes back: those of the fleet's latest change.


@dataclass(frozen=True)
class LastChange:
    change: str = ""  # sorts by time
    is_unverified: bool = False  # vllm_keep_failed has left it running
    ranks: list[str] = field(default_factory=list)  # the hosts that cannot have been left out of it
    lack: str = ""  # why the node has no state to go to


def this_change() -> str:
    """The same for all hosts of a run, and by the controller's clock, since the nodes' clocks can differ."""
    return shared.once("change", "", lambda: datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ"))


def chosen_hosts(answers: dict[str, LastChange | None], choice: Choice, is_limited: bool) -> list[str] | None:
    """None where -l has chosen them."""
    nodes = {host: node for host, node in answers.items() if node}
    if not is_limited and (silent := [host for host in answers if host not in nodes]):
        raise FleetError(
            f"{listed(silent)} did not answer, and may have had the latest change. Nothing was changed. "
            "Name the hosts to roll back with -l."
        )
    able = {host: node for host, node in nodes.items() if not node.lack}
    if not able and (choice != Choice() or len(answers) == 1):
        raise FleetError(" ".join(dict.fromkeys(node.lack for node in nodes.values())))
    if choice.number and len({node.change for node in able.values()}) > 1:
        raise FleetError(
            f"Each node counts its own states, and state {choice.number} is not the same change on "
            f"{listed(list(able))}. Nothing was changed. Name one host with -l."
        )
    if choice.number and not is_limited and len(able) < len(nodes) and not choice.service:
        raise FleetError(f"Only {listed(list(able))} has a state {choice.number}. If you mean that, name it with -l.")
    return None if is_limited or choice.number else latest_hosts(able if choice.service else nodes)


def latest_hosts(nodes: dict[str, LastChange]) -> list[str]:
    if failed := [host for host, node in nodes.items() if node.is_unverified]:
        return sorted(failed)
    newest = max(node.change for node in nodes.values())
    found = {host: node for host, node in nodes.items() if node.change == newest}
    return sorted({*found, *(host for node in found.values() for host in node.ranks)})
