"""A trial: one further service on one host for a while. Neither the lock nor the journal records it."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ....module_utils.artifacts.models.pin import ModelPin
from ....module_utils.common import files, humanize, serialize
from ....module_utils.common.errors import FleetError
from ....module_utils.common.humanize import GIB, listed
from ....module_utils.operations import checking
from ....module_utils.operations import trial as on_node
from ....module_utils.operations.inspection import Inspection
from ....module_utils.operations.trial import TrialResult
from ....module_utils.schema.spec import HostConfig, Service
from ....module_utils.schema.validator import Finding, errors_in, valid
from ....module_utils.serving.checks.room import MemoryTerms
from ....module_utils.serving.launch.launch import RUNTIME
from ....module_utils.serving.launch.tuning import in_force
from ....module_utils.serving.rendering import launches
from ....module_utils.serving.sizing import options, weights
from ....module_utils.serving.sizing.sizing import Verdict
from ....module_utils.serving.state import trial as notes
from ....module_utils.serving.state.journal import Entry
from ....module_utils.serving.switch.entries import WantedService
from ....module_utils.system.facts import Observed
from ....module_utils.system.ports import is_loopback
from ...checks.host import review
from ...config import nodes, trial
from ...config.machine import p2p
from ...config.machine import spark as spark_variables
from ...config.trial import TrialSpec
from ...inventory import keys
from ...lockfile import copies
from ...lockfile.records import record_of
from ...planning import spark
from ...planning.pins import dependencies, planning, rebuilds, suitability
from ...planning.pins.plan import to_stage
from .. import inspection, run
from ..artifacts import Artifacts
from ..host import Host
from ..provision import spark as spark_role
from ..remote import POLL_SECONDS, Unreachable

ATTEND_SECONDS = 10


@dataclass(frozen=True)
class Begun:
    job: str
    seconds: int


def plan_trial(host: Host) -> dict[str, list[str]]:
    """`due` is the work that follows."""
    spec = host.read(trial.VARIABLES, trial.read)
    if spec.stop:
        if run.enter(host, sums_up=False, has_other_work=len(host.run_hosts) == 1) and not host.check_mode:
            end(host)
        return {"due": []}
    if len(host.run_hosts) > 1:
        raise FleetError(f"A trial runs on one host. Name it, as in -l {host.name}.")
    run.enter(host, sums_up=False, has_other_work=True)
    valid(*host.read_inventory())
    host.node.call(on_node.require_none)
    node = host.keep(inspection.look(host))
    alone = _described(host, spec, node)
    known = planning.known_good(host.lock(), node.current, "node")
    choice = planning.choose(alone, known, None)  # what the node has verified for another service is there already
    rebuilds.adjust(choice, alone, known, node.staged)
    service = _judged(host, alone, choice.pins, node.observed)[0]
    if service.runtime.image and node.docker_obstacle:
        raise FleetError(node.docker_obstacle)
    for warning in suitability.check(service, choice.pins[spec.name][RUNTIME], node.observed, False):
        host.warn(warning)
    plan = to_stage(alone, choice.pins, node)
    plan = replace(plan, is_trial=True, inquiries=dependencies.inquiries(alone, choice.pins, known))
    host.keep(Artifacts(plan))
    has_work = {"artifacts": plan.needs is not None or bool(plan.inquiries), "spark": spark_role.is_due(host, node)}
    return {"due": [*(step for step in has_work if has_work[step]), "trial"]}


def start_trial(host: Host) -> None:
    """Until it is verified."""
    spec, artifacts = host.read(trial.VARIABLES, trial.read), host.get(Artifacts)
    name, staged, alone = spec.name, artifacts.by_service()[spec.name], _alone(host.host_config, spec.name)
    machine = in_force(artifacts.plan.observed, host.read(p2p.INPUTS, p2p.read).prove)
    pins, secrets = {slot: item.pin for slot, item in staged.items()}, alone.secrets[name]
    service, verdict, warnings = _judged(host, alone, {name: pins}, machine)
    for warning in warnings:
        host.warn_once(warning.text)
    launch = launches.build(service, secrets, staged, machine)
    contents = copies.contents(service, alone.uploaded_files, [host.lock_path()] if host.has_lock_path() else [])
    wanted = WantedService(launch, record_of(service, launch, pins), contents)
    reserve = host.read(spark_variables.VARIABLES, spark_variables.read).reserve_gib
    memory = MemoryTerms(_on_cpu(service, pins, verdict, machine) if launch.gpus == [] else 0, reserve)
    stops = host.node.call(on_node.needs_memory_of, wanted, secrets, memory)
    host.changed = True
    if stops and not (host.run_options.allow_downtime or host.check_mode):
        raise FleetError(
            f"{name} needs the memory of {listed(stops)}. Nothing was stopped. Give it less memory, or pass "
            f"-e vllm_allow_downtime=true, which stops {listed(stops)} for the length of the trial."
        )
    stopping = f"stops {listed(stops)} until its trial is over" if stops else "has room, and stops nothing"
    host.say(f"{host.name}: {name} {stopping}.")
    if host.check_mode:
        return
    job = host.node.call(on_node.begin, wanted, secrets, spec.seconds, memory, stops, service.check == "warn")
    found = host.node.wait([job], until=lambda seen: seen.progress == on_node.SERVING)[job]
    if found.error or (found.result and serialize.load(TrialResult, found.result).has_failed):
        _conclude(host, job)
    host.keep(Begun(job, spec.seconds))


def attend_trial(host: Host) -> None:
    if begun := host.find(Begun):
        attend(host, begun.job, begun.seconds, "To end it sooner, run gpufleet.vllm.try with -e vllm_try_stop=true.")


def attend(host: Host, job: str, seconds: int, how_to_end: str) -> None:
    """Says where it serves, and stays until all is as it was. Without a controller, a trial ends by itself."""
    if (found := host.node.call(notes.under_way)) and found.job == job and not found.is_over:
        _announce(host, found.entry)
        host.say(f"The trial lasts {humanize.duration(seconds)}. {how_to_end}")
    heard_at = time.monotonic()
    while time.monotonic() - heard_at < on_node.ABANDONED_SECONDS:
        try:
            if not host.node.call(on_node.attend, ATTEND_SECONDS):
                break
            heard_at = time.monotonic()
        except Unreachable:
            time.sleep(POLL_SECONDS)
    _conclude(host, job)


def end(host: Host, name: str = "") -> bool:
    """Whether there was one. It waits until the others are back."""
    if job := host.node.call(on_node.end, name):
        host.changed = True
        _conclude(host, job)
    return bool(job)


def _announce(host: Host, entry: Entry) -> None:
    name, row = entry.launch.name, host.row(entry)
    where = f" on {host.name} itself" if is_loopback(entry.launch.host) else ""
    host.say(f"{host.name}: {name} serves {row['model']} at {row['url']}{where}")
    if host.has_lock_path() and (path := keys.path_of(host.name, name, host.variables)).exists():
        own = replace(host.node, is_secret=True).call(checking.api_keys, name, entry.revision)
        if files.read(path).strip() in own:  # and not one of an earlier trial
            host.say(f"Its key is in {os.path.relpath(path)}")


def _conclude(host: Host, job: str) -> None:
    result = serialize.load(TrialResult, host.node.finish(job))
    if result.has_failed:
        raise FleetError("\n".join([result.ending, *result.notes]))
    host.say("\n".join([f"{host.name}: {result.ending}", *result.notes]))


def _described(host: Host, spec: TrialSpec, node: Inspection) -> HostConfig:
    """The later steps find it among the host's services. It gets a port that no other service's clients use."""
    name, others, locked = spec.name, host.host_config.services, host.lock()
    if name in {*others, *node.current.services, *(locked.pins if locked else ())}:
        raise FleetError(f"This host has a service named {name} already. Give the trial another name.")

    def read(*more: Mapping[str, object]) -> HostConfig:
        host_config, findings = host.read_inventory(*({name: layer} for layer in (spec.service, *more)))
        return valid(host_config, [_as_given(finding, name) for finding in findings])

    asked = read({"state": "stopped"}).services[name]  # so that its port is no mistake yet
    taken = [port for other in others.values() for port in (other.port, *nodes.ports(other))]
    port = host.node.call(on_node.free_port, asked.host, asked.port, taken)
    if (
        keys.UNKNOWN in read({"args": {"port": port}, "state": "started"}).secrets[name].api_keys
        and not host.check_mode
    ):
        keys.write(keys.path_of(host.name, name, host.variables), keys.new())
    return _alone(read({"args": {"port": port}, "state": "started"}), name)


def _alone(host_config: HostConfig, name: str) -> HostConfig:
    return replace(host_config, services={name: host_config.services[name]}, like="")


def _judged(
    host: Host, alone: HostConfig, pins: planning.Pins, machine: Observed
) -> tuple[Service, Verdict, list[Finding]]:
    """As if it had the host to itself. On a Spark it gets a share, if it sets none."""
    alone, of_spark = spark.within_reserve(host.name, host.variables, alone, pins, machine)
    (service,), found = alone.services.values(), review(host.name, alone, pins, machine, [])
    findings = [_as_given(finding, service.name) for finding in (*found.findings[service.name], *of_spark)]
    valid(None, errors_in(findings))
    return service, found.memory[0], findings


def _on_cpu(service: Service, pins: dict[str, serialize.Data], verdict: Verdict, machine: Observed) -> int:
    if verdict.figures:
        return verdict.figures.budget
    flags = options.of(service, None, [])
    stored = weights.on_disk(serialize.load(ModelPin, pins["model"]))
    return stored + flags.fixed_cache if flags.fixed_cache else int(flags.share * machine.memory_gib * GIB)


def _as_given(finding: Finding, name: str) -> Finding:
    own = f"vllm_services.{name}"
    is_own = finding.key == own or finding.key.startswith(f"{own}.")
    return replace(finding, key=trial.SERVICE + finding.key.removeprefix(own)) if is_own else finding
