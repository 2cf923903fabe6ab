"""Asks for one of the node's earlier states, and says which edit of the inventory makes it last."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ....module_utils.common.errors import FleetError
from ....module_utils.common.humanize import listed
from ....module_utils.operations import deployment, history
from ....module_utils.operations.inspection import Inspection
from ....module_utils.schema.parts import GATEWAY
from ....module_utils.schema.spec import HostConfig
from ....module_utils.schema.validator import Finding, errors_in
from ....module_utils.serving import staging
from ....module_utils.serving.state import journal
from ....module_utils.serving.state.journal import Entry, State
from ....module_utils.serving.switch.plan import SwitchRequest
from ... import shared
from ...checks.safeguards.omissions import Omissions
from ...config.service import NAME
from ...config.settings import Variables
from ...inventory import hosts, pasting
from ...inventory.user_files import SERVICES
from ...lockfile import lock
from ...planning import lasting, ranks, rollback, rollout, spark
from ...planning.lasting import Lasting
from ...planning.pins import planners, planning
from ...planning.pins.plan import to_stage
from ...planning.rollback import Choice, Way
from .. import inspection, run
from ..artifacts import Artifacts, LeftAlone
from ..host import Host
from .state import PLACES, Change

SERVICE, NUMBER = "vllm_rollback_service", "vllm_rollback_to"
LAST_CHANGES = shared.Board[rollback.LastChange | None]("last-changes")  # None for a node that has not answered


@dataclass(frozen=True)
class Survey:
    """What the command needs to know before it runs the playbook."""

    way: Way
    lasting: dict[str, Lasting]
    paste: str


def read_journal(host: Host) -> dict[str, bool]:
    """It works also while the inventory has mistakes."""
    choice = host.read([SERVICE, NUMBER], _read_choice)
    if not run.enter(host, sums_up=True):
        return {"is_node": False}
    LAST_CHANGES.post(host.name, None)
    host.read_inventory()
    node = inspection.keep(host, inspection.look(host, previous=True), previous=True)
    way = host.keep(_find_way(host, node, choice))
    ranks.post(host.name, host.described[0], ranks.RankInspection(node.links, node.current, way.target))
    LAST_CHANGES.post(host.name, way.last_change)
    return {"is_node": True}


def survey(host: Host, choice: Choice) -> Survey:
    way = _find_way(host, inspection.look(host, previous=True), choice)
    edits = _lasting(host, way) if way.target else {}
    return Survey(way, edits, _paste(host, edits))


def _read_choice(host: str, variables: Mapping[str, Any]) -> tuple[Choice, list[Finding]]:
    given = Variables(host, variables)
    return Choice(given.text(SERVICE, NAME), given.integer(NUMBER, 1, 10**9) or 0), given.root.findings


def _find_way(host: Host, node: Inspection, choice: Choice) -> Way:
    if choice == Choice():
        return rollback.way([state for state in (node.previous, node.current) if state], node.unverified, choice)
    return rollback.way(host.node.call(journal.read).states, node.unverified, choice)


def plan_rollback(host: Host) -> None:
    node, locked, own = host.get(Inspection), host.lock(), host.get(Way)
    is_limited = bool(host.variables.get("ansible_limit"))
    latest = rollback.chosen_hosts(LAST_CHANGES.all(), own.choice, is_limited)
    nodes = {**ranks.SEEN.all(), host.name: ranks.RankInspection([], node.current, own.target)}
    way = rollback.of_nodes(nodes, latest)[host.name]
    services = {**{name: entry.stopped() for name, entry in node.current.services.items()}, **way.started}
    notes = [own.lack if own.choice != Choice() and own.lack else way.instead]
    if own.target and not way.instead:
        rollback.require_free_ports(own.target)
        if own.choice.service:
            spark.require_room(host.name, host.variables, own.target, node.observed)
        require_verified(node, own.choice.service)
        notes = [*_advice(host, own), *_fetch_again(host, node, own)]
        renewed = _with_current_secrets(host, own, services)
        services = renewed.services | own.left_alone
        if not errors_in(host.described[1]):  # a stopped service has no place in the lock
            places = Omissions(host.name, host.lookup, host.task.definitions).places(host.described[0])
            PLACES.post(host.name, {name: places[name] for name in own.starting if name in places})
        notes += [f"{name} keeps its current secrets. To change them, edit the inventory." for name in renewed.names]
    known, started = planning.known_good(locked, node.current, "node"), State(services=services).started
    change = host.keep(Change(node.observed, {name: known[name] for name in known if name not in started}, notes=notes))
    if not request_switch(host, services, own.left_alone).ranks and way.instead:
        change.request = None  # a rank must switch even so, to restart with the others


def require_verified(node: Inspection, service: str) -> None:
    """A switch of one service would settle the others' candidates too."""
    if service and (others := [name for name in node.unverified if name != service]):
        raise FleetError(
            f"{listed(others)} runs unverified. Nothing was changed. "
            "Run `vllm-fleet apply` or `vllm-fleet rollback` first."
        )


def request_switch(host: Host, services: dict[str, Entry], left_alone: dict[str, Entry]) -> rollout.SwitchIntent:
    """To entries from the node's journal, whatever the inventory says."""
    node = host.get(Inspection)
    host.keep(LeftAlone(State(services=left_alone).records))
    intent = rollout.intent_of(node.current.started, State(services=services).started, node.unverified)
    rollout.INTENTS.post(host.name, intent)
    host.get(Change).request = SwitchRequest(
        services,
        after=node.current.number,
        based_on=lock.fingerprint(host.lock()),
        change=rollback.this_change(),
        allow_no_way_back=host.run_options.allow_no_way_back,
        left_alone=list(left_alone),
    )
    return intent


def _fetch_again(host: Host, node: Inspection, way: Way) -> Iterator[str]:
    """What was deleted since, at its pins, while the current servers still run."""
    lacking = host.node.call(history.lacking, way.starting)
    if not (pins := {name: item.pins for name, item in lacking.items() if item.pins}):
        return
    from ..stage import single_task  # the usual rollback does not pay for its imports

    sources = host.described[0].uploaded_files
    every = [pin for own in pins.values() for pin in own.values()]
    if gone := [file.name for pin in every for file in planners.of(pin).uploads() if file.sha256 not in sources]:
        raise FleetError(
            f"The earlier runtime was deleted, and was made from {listed(gone)}, which the inventory no longer names. "
            "Nothing was changed. Name that file in the service's runtime again, and roll back then."
        )
    plan = to_stage(HostConfig(run_options=host.run_options, uploaded_files=sources), pins, node)
    host.keep(Artifacts(replace(plan, slots={})))  # they were verified, and the inventory's services are not at issue
    single_task.bring(host)
    yield f"The rollback staged {listed([staging.title(pin) for pin in every])} again, which had been deleted."


def _with_current_secrets(host: Host, way: Way, services: dict[str, Entry]) -> deployment.Renewed:
    own = {name: entry for name, entry in services.items() if name not in way.left_alone}
    renewed = host.node.call(deployment.renew_secrets, own, host.described[0].secrets)
    if renewed.refusal:
        edit = _paste(host, _lasting(host, way))
        rest = f"Instead run site.yml after this edit. {edit}" if edit else "Edit the inventory instead."
        raise FleetError(f"{renewed.refusal} A rollback never does that, so nothing was changed. {rest}")
    return renewed


def _lasting(host: Host, way: Way) -> dict[str, Lasting]:
    written, findings = hosts.written(host.name, host.lookup)
    if errors := errors_in(findings):
        return {
            name: Lasting(by_hand=[f"Correct this, then put {name} back: {errors[0].text}"]) for name in way.touched
        }
    revisions = {name: entry.revision for name, entry in way.starting.items()}
    secrets = replace(host.node, is_secret=True).call(history.secrets_of, revisions)
    found = {}
    for name in way.touched:
        target, now = way.starting.get(name), way.current.started.get(name)
        if all(entry.launch.part.runs_vllm for entry in (target, now) if entry):
            found[name] = lasting.of_service(written, name, target, now, secrets.get(name))
    return found


def _paste(host: Host, edits: dict[str, Lasting]) -> str:
    text = "".join(f"# {line}\n" for edit in edits.values() for line in edit.by_hand)
    if not (changes := {name: edit.changes for name, edit in edits.items() if edit.changes}):
        return f"By hand:\n{text}" if text else ""
    found = host.task.definitions(host.name).strongest(SERVICES)
    text += pasting.text(hosts.written(host.name, host.lookup)[0].layers[-1], found and found.value, changes)
    place = f"In {found.place}" if found else "In its host_vars"
    return f"{place}, use this for {listed(list(changes))}, and keep any other services:\n{text}"


def _commands(host: Host, way: Way, names: list[str]) -> Iterator[str]:
    """Going to the state that the node has by then only edits the inventory."""
    number = way.current.number + bool(way.target and way.target.started != way.current.started)
    sources = [word for source in host.variables.get("ansible_inventory_sources", ()) for word in ("-i", source)]
    for name in names:
        words = ["vllm-fleet", "rollback", name, "--to", str(number), "-l", host.name, *sources]
        yield f"Or have that edit of {name} made for you:\n{shlex.join(words)}"


def _advice(host: Host, way: Way) -> Iterator[str]:
    target = way.target or way.current
    if way.unverified and target.number == way.current.number:
        yield f"{', '.join(way.unverified)} ran unverified, so this is the last verified state, of {way.current.time}."
    elif way.choice.number:
        yield f"This goes back to state {target.number}, of {target.time}."
    else:
        yield f"This undoes the change of {way.undone.time}."
    edits = _lasting(host, way)
    if edit := _paste(host, edits):
        yield f"The next site.yml would undo this rollback. {edit}"
        yield from _commands(host, way, [name for name, item in edits.items() if item.changes and not item.by_hand])
    yield from (note for item in edits.values() for note in item.notes)
    for name in way.touched:
        before, after = (state.started.get(name) for state in (way.current, target))
        is_same = before and after and before.record.settings == after.record.settings
        if not is_same and any(entry and entry.launch.part is GATEWAY for entry in (before, after)):
            yield "The gateway's settings went back too. site.yml takes them from the inventory again."
    if like := host.variables.get("vllm_like"):
        yield f"site.yml gives this host the pins of {like}. Roll {like} back too, or give this host its own services."
    elif edits and not edit:
        yield "The lock holds the earlier pins again, and the inventory agrees, so the services need no edit."
