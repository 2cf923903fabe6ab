"""Which hosts switch together, as the ranks of one model do, and which must take turns, as replicas do."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from ...module_utils.common import serialize
from ...module_utils.common.errors import FleetError
from ...module_utils.common.humanize import listed
from ...module_utils.schema.parts import GATEWAY
from ...module_utils.serving.multinode.barrier import BarrierSettings
from ...module_utils.serving.multinode.topology import Partner, Topology
from ...module_utils.serving.state.journal import Entry
from ...module_utils.system import links
from .. import shared
from . import ranks


@dataclass(frozen=True)
class Rank:
    before: Topology | None = None
    after: Topology | None = None
    is_touched: bool = False  # the node's own reasons stop or start it
    pins: serialize.Data = field(default_factory=dict)


@dataclass(frozen=True)
class SwitchIntent:
    """What one host's switch would do."""

    starts: list[str] = field(default_factory=list)  # served names
    interrupts: list[str] = field(default_factory=list)
    ranks: dict[str, Rank] = field(default_factory=dict)  # by service
    starts_gateway: bool = False
    is_unready: bool = False  # a server that it interrupts does not answer anyway


INTENTS = shared.Board[SwitchIntent]("intents")
UNTIDY = shared.Board[bool]("untidy")  # the hosts whose gateway has routes or keys that the inventory lacks
QUEUE = shared.Board[list[str]]("queue")  # the hosts with which a host waits for its turn


def ranks_of(before: dict[str, Entry], after: dict[str, Entry], touched: list[str]) -> dict[str, Rank]:
    """Both have only the started services."""
    found = {}
    for name in {**before, **after}:
        old, new = before.get(name), after.get(name)
        was, will_be = (entry.launch.span if entry else None for entry in (old, new))
        if was or will_be:
            found[name] = Rank(was, will_be, name in touched or _differ(old, new), new.record.pins if new else {})
    return found


def intent_of(before: dict[str, Entry], after: dict[str, Entry], touched: list[str]) -> SwitchIntent:
    """From the entries alone, where the node has not been asked what runs."""
    changing = {name for name in {**before, **after} if name in touched or _differ(before.get(name), after.get(name))}
    starts, interrupts = (
        sorted({served for name in changing & side.keys() for served in side[name].launch.expectation.names})
        for side in (after, before)
    )
    has_gateway = any(entry.launch.part is GATEWAY for entry in after.values())
    return SwitchIntent(starts, interrupts, ranks_of(before, after, touched), has_gateway)


def _differ(old: Entry | None, new: Entry | None) -> bool:
    return not (old and new) or old.revision != new.revision


def in_order(parties: list[list[str]], intents: dict[str, SwitchIntent]) -> list[list[str]]:
    """Those that serve nobody go first, while their replicas still do. A gateway goes last.

    A host that gives up a model waits for the one that it moves to.
    """

    def place(party: list[str]) -> tuple[bool, bool, bool]:
        own = [intents.get(host, SwitchIntent()) for host in party]
        gives_up = any(set(intent.interrupts) - set(intent.starts) for intent in own)
        return any(intent.starts_gateway for intent in own), not any(intent.is_unready for intent in own), gives_up

    return sorted(map(list, dict.fromkeys(map(tuple, parties))), key=place)


@dataclass(frozen=True)
class Rollout:
    """Each host works out the same from these, so their orders fit together."""

    intents: dict[str, SwitchIntent]
    links: dict[str, list[links.NetworkLink]]

    def party(self, host: str) -> list[str]:
        members = [host]
        for member in members:
            members += [other for other in self._partners(member) if other not in members]
        return sorted(members)

    def replicas(self, host: str) -> list[str]:
        """The hosts outside its party that change a served name which the party interrupts."""
        party = self.party(host)
        own = {name for member in party for name in self.intents[member].interrupts}
        others = {other: intent for other, intent in self.intents.items() if other not in party}
        return [other for other, intent in others.items() if own & {*intent.starts, *intent.interrupts}]

    def is_cut_off(self, host: str, failed: dict[str, bool]) -> bool:
        """Whether it, or a node that it switches with, could not be reached. That says nothing against the change."""
        return any(failed.get(member) for member in self.party(host))

    def goes_last(self, host: str) -> bool:
        """A gateway is verified through the other hosts' servers."""
        return any(self.intents[member].starts_gateway for member in self.party(host))

    def terms(self, host: str, run: str) -> BarrierSettings:
        party = self.party(host)
        if len(party) == 1:
            return BarrierSettings()
        return BarrierSettings(serialize.digest([run, party]), list(self._partners(host).values()), len(party))

    def restarts(self, host: str) -> dict[str, str]:
        return {
            name: f"its rank on {listed(others)} restarts"
            for name, rank in self.intents[host].ranks.items()
            if rank.after and not rank.is_touched and (others := self._touched(name, rank.after))
        }

    def require_agreement(self, host: str) -> None:
        for member in self.party(host):
            for name, rank in self.intents[member].ranks.items():
                if rank.after and self._touched(name, rank.after):
                    self._require_same(name, rank.after)

    def lost(self, host: str) -> Iterator[str]:
        partners = self._partners(host)
        for name, rank in self.intents[host].ranks.items():
            old = rank.before.hosts if rank.before and rank.is_touched else []
            if gone := [other for other in old if other != host and other not in partners]:
                yield f"{name} changes without its rank on {listed(gone)}, so a rollback may not be possible."

    def _require_same(self, name: str, span: Topology) -> None:
        if missing := [host for host in span.hosts if host not in self.intents]:
            raise FleetError(ranks.without(name, missing))
        first, *others = span.hosts
        for host in others:
            ours, theirs = self._rank(first, name), self._rank(host, name)
            if ours.after and theirs.after and ours.after.agreement == theirs.after.agreement:
                continue
            found = list(serialize.differences(ours.pins, theirs.pins)) if ours.after and theirs.after else []
            if not found:
                raise FleetError(
                    f"{name} would not run with the same settings on {first} and {host}, so nothing was changed. "
                    "Put the settings that you want in the inventory, and run site.yml on both."
                )
            lines = [f"  {key}: {mine} on {first}, {other} on {host}"[:200] for key, mine, other in found[:8]]
            raise FleetError(
                "\n".join([f"The ranks of {name} need the same pins, and these differ:", *lines])
                + f"\nNothing was changed. Make the nodes alike, and pass -e vllm_update={name}. "
                "An image that is built is the same only if one node copies it from the other, with vllm_peers."
            )

    def _rank(self, host: str, name: str) -> Rank:
        return self.intents.get(host, SwitchIntent()).ranks.get(name, Rank())

    def _touched(self, name: str, span: Topology) -> list[str]:
        return [host for host in span.hosts if self._rank(host, name).is_touched]

    def _partners(self, host: str) -> dict[str, Partner]:
        """Over the link that the new ranks will use. Old ones may be leaving because theirs has failed."""
        own = sorted(self.intents.get(host, SwitchIntent()).ranks.items())
        found: dict[str, Partner] = {}
        for name, rank in own:
            if (span := rank.after) and self._touched(name, span):
                found = {
                    item.host: item for item in span.partners(span.barrier_port) if item.host in self.intents
                } | found
        for name, rank in own:
            if not (span := rank.before) or not self._touched(name, span):
                continue
            for other in sorted(set(span.hosts) - {host, *found}):
                theirs = self._rank(other, name).before
                pairs = links.shared(self.links.get(host, []), self.links.get(other, []))
                if theirs and (theirs.hosts, theirs.port) == (span.hosts, span.port) and pairs:
                    found[other] = Partner(
                        other, pairs[0][1].address, pairs[0][0].address, span.barrier_port, other > host
                    )
        return found
