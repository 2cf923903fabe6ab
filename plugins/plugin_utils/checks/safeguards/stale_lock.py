"""A node that knows more than this inventory and its lock do."""

from __future__ import annotations

from ....module_utils.common.errors import FleetError
from ....module_utils.common.humanize import listed
from ....module_utils.operations.inspection import Inspection
from ....module_utils.schema.parts import GATEWAY
from ....module_utils.schema.spec import HostConfig
from ....module_utils.serving.state import journal
from ...lockfile import lock
from ...lockfile.lock import Lock
from ...planning.pins import planning

CHOOSE = "Pass -e vllm_prefer=lock to move the node to this lock, or -e vllm_prefer=node to keep the node's pins."


def require_current(host_config: HostConfig, locked: Lock | None, node: Inspection) -> None:
    prefer = host_config.run_options.prefer
    planning.known_good(locked, node.current, prefer)  # raises if both have changed
    if locked and prefer == "lock":
        return
    if locked and not prefer:
        _require_newest(locked, node)
    require_known(host_config, locked, node.current)


def require_current_keys(host_config: HostConfig, node: Inspection) -> None:
    if node.revived and host_config.run_options.prefer != "lock":
        raise FleetError(
            f"{listed(node.revived)} would get back an api_key that has been replaced. Did you forget `git pull`? "
            "Nothing was changed. To use that key again, pass -e vllm_prefer=lock."
        )


def _require_newest(locked: Lock, node: Inspection) -> None:
    state, own = node.current, journal.signature(locked.pins)
    if not state.recorded or own == journal.signature(state.records):
        return
    if own in node.earlier:
        headline = f"The lock is older than the node, which was changed at {state.time}. Did you forget `git pull`?"
    elif not locked.checksum:
        headline = "The node has not verified this lock, which has no checksum and may have been edited by hand."
    else:
        return
    found = planning.differing(locked.pins, lock.merged(locked.pins, state, []))
    raise FleetError("\n".join([headline, *found, f"Nothing was changed. {CHOOSE}"]))


def require_known(host_config: HostConfig, locked: Lock | None, state: journal.State) -> None:
    known = {*host_config.services, *(locked.pins if locked else ())}
    advice = "If another inventory or checkout manages this node, use that one, or correct ansible_host."
    if unknown := [name for name in state.started if name not in known]:
        write = (
            "vllm_gateway: {state: absent}"
            if state.started[unknown[0]].launch.part is GATEWAY
            else f"{unknown[0]}: {{state: absent}} in vllm_services"
        )
        raise FleetError(
            f"This node runs {listed(unknown)}, which neither this inventory nor its lock names, and which this run "
            f"would stop. Nothing was changed. {advice} To stop it, write {write}."
        )
    if locked or host_config.run_options.prefer:
        return
    for name, entry in state.servers.items():
        running, wanted = entry.record.models["model"]["wanted"]["name"], host_config.services[name].models.get("model")
        if wanted and wanted.name != running:
            raise FleetError(
                f"This node serves {running} as {name}, and this inventory, which has no lock for it, would replace "
                f"that with {wanted.name}. Nothing was changed. {advice} To go ahead, pass -e vllm_prefer=node."
            )
