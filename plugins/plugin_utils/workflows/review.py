"""Refusing what cannot work on a host, as soon as enough is known."""

from __future__ import annotations

from dataclasses import replace

from ...module_utils.common.errors import FleetError
from ...module_utils.schema.args import flags_in
from ...module_utils.schema.spec import HostConfig, Service
from ...module_utils.schema.validator import Finding, errors_in
from ...module_utils.system.facts import Observed
from ..lockfile import lock
from ..planning import spark
from ..planning.pins import planning
from .artifacts import LeftAlone
from .host import Host


def within_reserve(host: Host, pins: planning.Pins, machine: Observed) -> tuple[HostConfig, list[Finding]]:
    own, others = host.host_config, {}
    for name, record in (host.find(LeftAlone) or LeftAlone()).records.items():
        if record.desired.is_deployed and record.part.runs_vllm:
            args, gpus = flags_in(record.final["argv"]), record.settings.get("gpus")
            others[name] = Service(name, record.state, args=args, gpus=gpus)
    together = replace(own, services=others | own.services)
    shared_out, findings = spark.within_reserve(host.name, host.variables, together, pins, machine)
    return replace(own, services={name: shared_out.services[name] for name in own.services}), findings


def review(
    host: Host, pins: planning.Pins, machine: Observed, known: lock.LockedServices, *, is_resolved: bool
) -> None:
    """Of the services that change. Warnings wait until the pins are resolved."""
    proven = planning.proven(host.host_config, pins, known)
    if not (changing := [name for name in pins if name not in proven]):
        return
    from ..checks import host as checks  # an unchanged run does not pay for its tables

    found = checks.review(host.name, within_reserve(host, pins, machine)[0], pins, machine, proven).findings
    findings = [finding for name in changing for finding in found[name]]
    if errors := [error.text for error in errors_in(findings)]:
        raise FleetError(
            "\n".join([*errors, "If you know that this runtime supports it, set check: warn on the service."])
        )
    for finding in findings if is_resolved else ():
        host.warn_once(finding.text)
