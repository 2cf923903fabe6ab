"""Chooses each artifact's pin, and says what the node lacks."""

from __future__ import annotations

from dataclasses import replace

from ....module_utils.common.errors import FleetError
from ....module_utils.operations import drift
from ....module_utils.operations.inspection import Inspection
from ....module_utils.schema.validator import valid
from ....module_utils.serving.launch.launch import RUNTIME
from ....module_utils.serving.state.journal import State
from ...checks.safeguards import duplicate_hosts
from ...inventory.hosts import describe_host
from ...lockfile import differences, lock
from ...planning import ranks
from ...planning.pins import dependencies, judged, planning, rebuilds, suitability
from ...planning.pins.plan import Plan, to_stage
from .. import review
from ..artifacts import Artifacts
from ..host import Host
from ..provision import spark
from .state import IDENTITIES, NEW


def plan(host: Host) -> dict[str, list[str]]:
    """`due` is the work that comes before the units."""
    node = host.get(Inspection)
    valid(None, duplicate_hosts.findings(host.name, IDENTITIES.all()))  # all hosts have answered by now
    chosen = choose(host, host.run_options.prefer)
    has_work = {
        "artifacts": chosen.needs is not None or bool(chosen.inquiries),
        "models": bool(host.variables.get("vllm_models")),
        "spark": spark.is_due(host, node),
        "p2p": any(f"nvidia_p2p_{name}" in host.variables for name in ("prove", "repo", "state")),
    }
    return {"due": [step for step in has_work if has_work[step]]}


def choose(host: Host, prefer: str) -> Plan:
    node, host_config, locked = host.get(Inspection), host.host_config, host.lock()
    known, original = planning.known_good(locked, node.current, prefer), _original(host)

    def known_on(other: str, state: State) -> lock.LockedServices:
        return planning.known_good(host.lock(other), state, prefer)

    for service in ranks.spanning(host_config).values():
        ranks.span_of(service)  # a network that will not do is better found before the downloads
        if ranks.awaits_link(service):
            host.warn(f"The addresses of {service.name} are known only once the direct link is configured.")
    of_ranks = ranks.known_together(host_config, known_on)
    choice = planning.choose(host_config, known, original, of_ranks)
    rebuilds.adjust(choice, host_config, known, node.staged)
    unproven = [f"on {original.host}, {line}" for line in planning.ahead_of_lock(original)] if original else []
    if host_config.run_options.locked and (refused := [*planning.unpinned(host_config, locked, choice), *unproven]):
        raise FleetError("vllm_locked refuses what the lock does not pin:\n" + "\n".join(refused))
    rebuilds.resume(choice, host_config, node.begun)
    if path := host.variables.get(judged.VARIABLE):
        judged.impose(path, host_config, choice)
    if unproven:
        host.warn(f"This host gets settings that have not been verified: {'; '.join(unproven)}.")
    for warning in [*choice.warnings, *_about_machine(node, locked, original)]:
        host.warn(warning)

    staging = to_stage(host_config, choice.pins, node)
    _require_fit(host, node, choice.pins, known, staging)
    absent = [name for name, service in host_config.services.items() if service.state == "absent"]
    others = [original.lock.pins] if original and original.lock else []
    others += [item for items in of_ranks.values() for item in items]
    staging = replace(
        staging,
        inquiries=dependencies.inquiries(host_config, choice.pins, known, others),
        after=node.current.number,
        based_on=lock.fingerprint(locked),
        kept={name: record for name, record in known.items() if name not in choice.pins},
        absent=absent,
        outgoing=planning.outgoing({**known, **node.current.records}, choice),
        settled="" if set(absent) & set(node.current.services) else node.settled,
    )
    return host.keep(Artifacts(staging)).plan


def _original(host: Host) -> planning.Original | None:
    if not (like := host.host_config.like):
        return None
    if not (locked := host.lock(like)) and NEW.get(like):
        return None  # both start in this run, which resolves each input once for all hosts
    return planning.Original(like, valid(*describe_host(like, host.lookup)), locked)


def _require_fit(host: Host, node: Inspection, pins: planning.Pins, known: lock.LockedServices, staging: Plan) -> None:
    about_memory = review.within_reserve(host, pins, node.observed)[1]
    for finding in valid(about_memory, about_memory):
        host.warn(finding.message)
    review.review(host, pins, node.observed, known, is_resolved=not staging.unstaged)
    if host.check_mode and node.hardware.own_gpus and not node.observed.gpus:
        host.warn("Whether the runtimes fit the GPUs is known only once the driver works.")
        return
    for name, slots in staging.slots.items():
        service, is_staged = host.host_config.services[name], slots[RUNTIME] in node.staged
        for warning in suitability.check(service, pins[name][RUNTIME], node.observed, is_staged):
            host.warn(warning)


def _about_machine(node: Inspection, locked: lock.Lock | None, original: planning.Original | None) -> list[str]:
    if locked:
        changed = drift.of_machine(locked.observed, node.observed)
        return [f"The machine has changed since its lock was written: {'; '.join(changed)}."] if changed else []
    if not (original and original.lock):
        return []
    theirs, ours = (lock.Lock(lock.FORMAT, observed) for observed in (original.lock.observed, node.observed))
    found = [item for item in differences.between(theirs, ours) if item.bears_on_speed]
    text = "; ".join(f"{item.key} is {item.second}, not {item.first}" for item in found)
    advice = "If the pins do not run here, give this host a runtime of its own in its vllm_services."
    return [f"This machine differs from {original.host}: {text}. {advice}"] if found else []
