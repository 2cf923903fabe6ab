"""Adds to a plan what its staged models name elsewhere: remote code, base models and vocabularies."""

from __future__ import annotations

from dataclasses import replace

from ....module_utils.artifacts.models.dependencies import Dependency
from ....module_utils.artifacts.models.pin import is_dependency
from ....module_utils.artifacts.pin import Staged
from ....module_utils.common import serialize
from ....module_utils.common.errors import FleetError
from ....module_utils.operations import staging as on_node
from ....module_utils.serving import staging
from ....module_utils.serving.launch.launch import RUNTIME
from ...planning.pins.dependencies import DependencyLookup
from ..artifacts import Artifacts
from ..host import Host
from .state import Staging


def add_dependencies(host: Host) -> dict[str, bool]:
    artifacts, state = host.get(Artifacts), host.get(Staging)
    plan, services = artifacts.plan, artifacts.by_service()
    staged = {plan.slots[name][slot]: item for name, own in services.items() for slot, item in own.items()}
    slots, added, owners = dict(plan.slots), {}, dict(plan.owners)
    for name, inquiry in plan.inquiries.items():
        if host.check_mode and set(plan.slots[name].values()) & set(plan.unstaged):
            continue
        own = services[name]
        slots[name] = {slot: key for slot, key in plan.slots[name].items() if not is_dependency(slot)}
        for slot, needed in _ask(host, inquiry, own).items():
            if slot in own and own[slot].pin["wanted"] == serialize.dump(needed.wanted):
                slots[name][slot] = plan.slots[name][slot]
            elif pin := _pin(host, inquiry, needed):
                slots[name][slot] = key = staging.identity(pin)
                if key not in staged:
                    added[key], owners[key] = pin, inquiry.service
    unstaged = plan.unstaged | added
    artifacts.plan = replace(plan, slots=slots, staged=staged, unstaged=unstaged, owners=owners, uploads={})
    state.pins, state.topic = added, f"{state.topic}-more"  # peers must not take this round for the last
    return {"has_added": bool(added)}


def _ask(host: Host, inquiry: DependencyLookup, staged: dict[str, Staged]) -> dict[str, Dependency]:
    models = {slot: item for slot, item in staged.items() if slot != RUNTIME}
    question = replace(inquiry.question, runtime=staged[RUNTIME].location, models=models)
    is_concerned = question.concerns([item.pin for item in models.values()])
    return host.node.call(on_node.dependencies_of, question) if is_concerned else {}


def _pin(host: Host, inquiry: DependencyLookup, needed: Dependency) -> serialize.Data | None:
    pin, title = inquiry.pin_of(needed.wanted), needed.wanted.name
    if "files" in pin:
        return pin
    if host.run_options.locked:
        if needed.is_certain:
            raise FleetError(f"vllm_locked refuses what the lock does not pin: {inquiry.service} needs {title}.")
        return None
    try:
        if not needed.is_certain:
            host.node.call(on_node.resolve, pin)
    except FleetError as error:
        host.warn(f"{title} could not be fetched. {inquiry.service} may not need it, so the run goes on. {error}")
        return None
    host.say(f"{host.name}: {inquiry.service} also needs {title}: {needed.reason}")
    return pin
