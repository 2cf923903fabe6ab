"""The rounds of staging with peers. Every host ends a step before any begins the next, and sees the others' state."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from ....module_utils.artifacts import kinds
from ....module_utils.artifacts.pin import Staged
from ....module_utils.common import serialize
from ....module_utils.common.errors import FleetError, required
from ....module_utils.operations.staging import withdraw_offer
from ....module_utils.schema.spec import Settings
from ....module_utils.transfer import export_server, steps
from ....module_utils.transfer.peer_client import PeerAddress
from ... import shared
from ...inventory import endpoints
from ...planning.peers import peer_settings
from ...planning.peers.copy_schedule import CopySchedule, HostArtifacts, NeededArtifact
from ...planning.peers.needs import Need, title
from ..artifacts import Artifacts
from ..host import Host
from ..remote import Remote, Unreachable
from .peer_group import PeerGroup

GONE = shared.Board[str]("gone")  # the peers that the controller cannot reach, which no other host need wait for again
FIREWALL = "If a firewall is between them, open some ports and name them in vllm_peer_ports."


class Exchange:
    """A host's side of one step."""

    def __init__(self, host: Host) -> None:
        self.host, self.need, self.group = host, host.get(Need), PeerGroup(host)
        self.board = _board(self.need)
        self.own: HostArtifacts = required(self.board.get(host.name))

    @property
    def offers(self) -> shared.Board[tuple[export_server.ExportEndpoints, str]]:
        """Those that peers have made to this host in this round, each with its key."""
        return shared.Board(
            f"offers-{serialize.digest([self.board.topic, self.host.name, self.own.run, self.own.round])}"
        )

    def post(self) -> None:
        self.board.post(self.host.name, self.own)

    def view(self) -> CopySchedule:
        others = {name: entry for name, entry in self.board.all().items() if name != self.host.name}
        return CopySchedule(self.own, self.group.members, others, self.group.active if self.host.is_in_step else [])

    def from_peer(self, peer: str) -> dict[str, NeededArtifact]:
        return {name: item for name, item in self.own.items.items() if _takes(item) and item.peer == peer}

    def miss(self, peer: str, reason: str) -> None:
        self.host.warn(f"This host cannot copy from {peer}: {reason}")
        self.own.unreached[peer], self.own.is_set_back = reason, True
        self.own.missed.append(peer)
        for item in self.from_peer(peer).values():
            self.own.set_back(item, reason)

    @contextlib.contextmanager
    def node_of(self, peer: str) -> Iterator[Remote]:
        """The task is delegated. Of the settings, the peer needs only its own folders, and gets no secret."""
        if machine := (self.board.get(peer) or self.group.members[peer]).machine:
            node = Remote(
                self.host.task, self.host.name, Settings(home=machine.site.home, model_dir=machine.site.model_dir)
            )
        else:
            node = self.host.delegated(["vllm_home", "vllm_model_dir"])
        try:
            yield node
        except Unreachable as error:
            GONE.post(peer, str(error))
            raise FleetError(str(error)) from None

    def refuse_the_hopeless(self) -> CopySchedule:
        view = self.view()
        if hopeless := [name for name, item in self.own.items.items() if view.is_hopeless(item)]:
            raise FleetError("\n".join(self.need.failure(name, self.own) for name in hopeless))
        return view

    def outcome(self) -> dict[str, bool]:
        done = {name: item.staged for name, item in self.own.items.items() if item.staged}
        arrived = {} if self.need.tools else {name: serialize.load(Staged, item) for name, item in done.items()}
        self.host.get(Artifacts).arrived |= arrived
        self.group.announce([item.pin for item in arrived.values() if kinds.of(item.pin) is kinds.MODEL])
        return {"is_pending": len(done) < len(self.own.items)}


def survey(host: Host, need: Need) -> dict[str, bool]:
    """Before the first round."""
    found = host.node.call(steps.survey, {name: need.work(pin, host.run_options) for name, pin in need.named.items()})
    _board(host.keep(need)).post(host.name, need.entry(found, host.run_options, PeerGroup(host).terms.is_offline))
    return Exchange(host).outcome()


def choose(host: Host) -> dict[str, list[str]]:
    """The peers that are to make an offer."""
    exchange = Exchange(host)
    own = exchange.own
    awaited = {name: item.peer for name, item in own.items.items()}
    with shared.holding("choosing", [exchange.board.topic]):  # each host must see what the others have chosen
        exchange.view().choose()
        exchange.post()
    for name, item in own.items.items():
        if item.state == "open" and item.peer not in ("", awaited[name]):
            host.say(f"{host.name}: {title(item.pin)}: waits for {item.peer}, to copy it from there")
    return {"peers": sorted({item.peer for item in own.items.values() if item.offered_in == own.round})}


def offer(host: Host, peer: str) -> None:
    with _exchange(host) as exchange:
        own, items, key = exchange.own, exchange.from_peer(peer), peer_settings.new_certificate()
        # An environment is asked for by our pin: the peer may have the wheel, and other packages around it.
        pins = {name: item.taken if "python" in item.taken else item.held for name, item in items.items()}
        ports = exchange.group.members[peer].terms.ports
        try:
            if gone := GONE.get(peer):
                raise FleetError(gone)
            with exchange.node_of(peer) as node:
                opened = node.call(
                    export_server.begin, export_server.ExportRequest(key, pins, own.links, _address(host, peer), ports)
                )
        except FleetError as error:
            exchange.miss(peer, str(error))
            return
        for name, reason in opened.refused.items():
            own.set_back(items[name], reason)
        if opened.is_full:
            for item in filter(_takes, items.values()):
                own.turn_away(item)
                if peer in item.tried:
                    host.warn(f"{title(item.pin)} could not be copied from {peer}: {item.tried[peer]}")
        elif opened.endpoints:
            exchange.offers.post(peer, (opened, key))
        elif not pins:
            own.unreached[peer], own.is_set_back = "the two share no private network", True


def launch(host: Host) -> dict[str, list[str]]:
    """The peers that cannot be reached, and are to withdraw their offer."""
    with _exchange(host) as exchange:
        own, need, work = exchange.own, exchange.need, {}
        sources = {peer: PeerAddress(peer, made.endpoints, key) for peer, (made, key) in exchange.offers.all().items()}
        for name, item in own.items.items():
            if _takes(item):
                source = replace(sources[item.peer], export=name, is_offline=exchange.group.terms.is_offline)
                work[name] = need.work(item.taken, host.run_options, source)
            elif item.state == "fetching" and not item.job:
                work[name] = need.work(item.pin, host.run_options)
        if not (work or sources):
            return {"peers": []}
        launched = host.node.call(steps.launch, steps.CopyRequest(work, list(sources.values())))
        own.reached += [peer for peer in sources if peer not in launched.unreached]
        for peer, reason in launched.unreached.items():
            exchange.miss(peer, f"{reason}. {FIREWALL}")
        for name, job in launched.jobs.items():
            (item := own.items[name]).job, host.changed = job, True
            if item.state == "copying":
                host.say(f"{host.name}: {title(item.pin)}: copies it from {item.peer}")
        return {"peers": sorted(launched.unreached)}


def withdraw(host: Host, peer: str) -> None:
    exchange = Exchange(host)
    if process := exchange.offers.all()[peer][0].process:
        with contextlib.suppress(FleetError), exchange.node_of(peer) as node:  # it ends by itself, a little later
            node.call(withdraw_offer, process)


def settle(host: Host) -> dict[str, bool]:
    with _exchange(host) as exchange:
        own, view = exchange.own, exchange.refuse_the_hopeless()
        busy = [item for item in own.items.values() if item.is_busy]
        others = (entry for name, entry in view.board.items() if name in view.active)
        if busy and not any(entry.is_set_back for entry in (own, *others)):
            jobs = host.node.wait(sorted({item.job for item in busy}))
            for item in (item for item in busy if jobs[item.job].status != "running"):
                peer = item.peer  # a failure clears it
                if (error := own.conclude(item, jobs[item.job])) and peer and item.upstream != "only":
                    host.warn(f"{title(item.pin)} could not be copied from {peer}: {error}")
            exchange.refuse_the_hopeless()
        return exchange.outcome()


@contextlib.contextmanager
def _exchange(host: Host) -> Iterator[Exchange]:
    """The others see what a step has done even if it fails."""
    exchange = Exchange(host)
    try:
        yield exchange
    finally:
        exchange.post()


def _board(need: Need) -> shared.Board[HostArtifacts]:
    return shared.Board(f"peers-{need.topic}")


def _takes(item: NeededArtifact) -> bool:
    return item.state == "copying" and not item.job


def _address(host: Host, peer: str) -> str:
    return endpoints.resolved(str(host.lookup(peer).get("ansible_host", peer)))
