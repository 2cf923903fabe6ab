"""Resolves each distinct input once in a run, so that hosts which ask for the same get the same."""

from __future__ import annotations

from pathlib import Path

from ....module_utils.artifacts import kinds
from ....module_utils.artifacts.source_builds import targets
from ....module_utils.artifacts.venvs.pins import EnvironmentPin
from ....module_utils.common import serialize
from ....module_utils.common.errors import FleetError, with_service_name
from ....module_utils.operations import staging as on_node
from ....module_utils.serving import staging
from ....module_utils.serving.launch.launch import RUNTIME
from ....module_utils.system.facts import Observed
from ... import shared
from ...lockfile import lock
from ...planning.peers import matching
from ...planning.pins import planners, planning, suitability
from .. import review
from ..artifacts import Artifacts
from ..host import Host
from .peer_group import PeerGroup
from .state import Staging


def attempt(host: Host) -> None:
    """Fails on no pin: once every host has tried, one without an answer takes a peer's."""
    plan, state, group = host.get(Artifacts).plan, host.get(Staging), PeerGroup(host)
    for target, source in plan.uploads.items():
        _upload(host, source, target)
    is_asked = len(group.active) > 1 and group.members and not group.terms.is_offline
    open_pins = {name: pin for name, pin in state.pins.items() if is_asked and not kinds.load(pin).complete}
    state.attempts = {name: _attempt(host, pin, plan.observed) for name, pin in open_pins.items()}


def resolve(host: Host) -> None:
    artifacts, group = host.get(Artifacts), PeerGroup(host)
    plan, pins, machine = artifacts.plan, host.get(Staging).pins, artifacts.plan.observed
    locked = host.lock()
    for name, pin in pins.items():
        try:
            answer, kind = _answer(host, group, name, machine), kinds.of(pin)
        except FleetError as error:
            raise FleetError(with_service_name(str(error), plan.owners.get(name))) from None
        if plan.slots and machine.gpus and kind is not kinds.MODEL and answer != pin:
            _check_driver(host, pin, answer, locked, machine)
        # After the shared answer, so that nodes with different GPUs still build the same commit.
        if kind is kinds.SOURCE and (machine.gpus or not host.check_mode):  # a real run installs the driver
            aimed = targets.with_architectures(serialize.load(EnvironmentPin, answer), machine.gpus)
            answer = serialize.dump(_as_built(aimed, locked, machine, bool(host.run_options.update)))
        artifacts.resolved[name] = _as_held(answer, host.get(Staging).held)
    if pins and plan.slots and not plan.is_trial:  # the models' sizes are known, and nothing is downloaded yet
        every = artifacts.resolved | {name: item.pin for name, item in plan.staged.items()}
        chosen = {name: {slot: every[key] for slot, key in slots.items()} for name, slots in plan.slots.items()}
        review.review(host, chosen, machine, locked.pins if locked else {}, is_resolved=True)


def _upload(host: Host, source: str, target: Path) -> None:
    """Only a copy into a folder makes that. Files with the same content have one source, and may differ in name."""
    for dest in [f"{target.parent}/"] if Path(source).name == target.name else [f"{target.parent}/", str(target)]:
        copied = host.task.builtin("copy", src=source, dest=dest, decrypt=False, mode="0644", directory_mode="0755")
        host.changed |= bool(copied.get("changed"))


def _answer(host: Host, group: PeerGroup, name: str, machine: Observed) -> serialize.Data:
    """The node's own, or else a peer's. A failed update must not go back to a peer's old pin."""
    state, is_offline = host.get(Staging), group.terms.is_offline
    pin = state.pins[name]
    if not group.members or kinds.load(pin).complete:
        return _ask(host, pin, machine)
    theirs = matching.pin_of_peer(group.members, pin, machine, use_locks=is_offline or not host.run_options.update)
    if theirs and is_offline and not staging.title(pin).startswith(("/", "~/")):
        return theirs[1]
    own = state.attempts.get(name) or _attempt(host, pin, machine)
    if not isinstance(own, str):
        return own
    if not theirs:
        raise FleetError(own)
    host.warn(f"This host cannot resolve {staging.title(pin)}, so it uses {theirs[0]}'s pin: {own}")
    return theirs[1]


def _attempt(host: Host, pin: serialize.Data, machine: Observed) -> serialize.Data | str:
    try:
        answer = _ask(host, pin, machine)
    except FleetError as error:
        return str(error)
    matching.post_pins(host.name, pin, machine, answer)
    return answer


def _ask(host: Host, pin: serialize.Data, machine: Observed) -> serialize.Data:
    def holds_for_all(answer: serialize.Data | None) -> bool:
        return bool(answer and "id" not in answer) and not staging.title(pin).startswith(("/", "~/", "file:"))

    if kinds.load(pin).complete:
        answer = host.node.call(on_node.resolve, pin)
    else:
        key = [pin, planners.of(pin).platform(machine), host.settings.environment]
        answer = shared.once("resolved", key, lambda: host.node.call(on_node.resolve, pin), holds_for_all)
    if not answer:
        host.warn(f"{staging.title(pin)} cannot be resolved before the first real run has installed its tools.")
    return answer or pin


def _as_built(pin: EnvironmentPin, locked: lock.Lock | None, machine: Observed, afresh: bool) -> EnvironmentPin:
    """An update that finds the same commit compiles nothing."""
    if pin.complete or not locked or (locked.observed.os, locked.observed.cpu) != (machine.os, machine.cpu):
        return pin
    built = (record.runtime for record in locked.pins.values() if kinds.of(record.runtime) is kinds.SOURCE)
    alike = (planners.SourceBuild(pin).built_like(serialize.load(EnvironmentPin, item), afresh) for item in built)
    return next(filter(None, alike), pin)


def _as_held(pin: serialize.Data, held: list[serialize.Data]) -> serialize.Data:
    """Only staging completes some pins. One that it has completed before stands, if all that is known now agrees."""
    agreeing = (item for item in held if all(item.get(key) == value for key, value in pin.items()))
    return pin if kinds.load(pin).complete else next(agreeing, pin)


def _check_driver(
    host: Host, pin: serialize.Data, answer: serialize.Data, locked: lock.Lock | None, machine: Observed
) -> None:
    for name, service in host.host_config.services.items():
        if service.desired.is_deployed and planning.specs_of(service)[RUNTIME]["wanted"] == pin["wanted"]:
            verified = [locked.pins[name].runtime] if locked and name in locked.pins else []
            for text in suitability.recheck(service, answer, [pin, *verified], machine):
                host.warn(text)
