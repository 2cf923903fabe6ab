"""Tuning a service: choosing what to try, leaving the rest to a comparison's job, then printing and saving it."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ....module_utils.artifacts import kinds
from ....module_utils.artifacts.pin import Staged
from ....module_utils.client.bench import workloads
from ....module_utils.client.bench.results import Load
from ....module_utils.client.bench.tuning import Step
from ....module_utils.common.errors import FleetError, required
from ....module_utils.common.humanize import timestamp
from ....module_utils.common.serialize import Data
from ....module_utils.operations.compare import job as on_node
from ....module_utils.operations.compare.trials import forget
from ....module_utils.operations.compare.tune import TuneRequest
from ....module_utils.schema.merging import merge
from ....module_utils.schema.spec import Service
from ....module_utils.schema.validator import choices_hint, valid
from ....module_utils.serving.launch.launch import RUNTIME
from ....module_utils.serving.rendering import launches
from ....module_utils.system.facts import Observed
from ....module_utils.system.gpus import chosen
from ...checks import version
from ...config import comparisons
from ...config.tune import VARIABLES, TuneSpec, prompts_in, read
from ...inventory import candidates
from ...inventory.candidates import Candidate
from ...lockfile import measurements
from ...suggest import loaders, steps
from ...summary import tune_table
from .. import inspection, run
from ..artifacts import Artifacts
from ..host import Host
from . import compare


def plan_tuning(host: Host) -> dict[str, bool]:
    if not run.enter(host, sums_up=False):
        return compare.NOTHING
    host.read_inventory()
    spec = host.read(VARIABLES, read)
    if spec.service and spec.service not in host.host_config.services and len(host.run_hosts) > 1:
        host.say(f"{host.name} has no service {spec.service}.")
        return compare.NOTHING
    current = _current(host, spec)
    _prompts(spec, current.service)
    if not (host.run_options.allow_downtime or host.check_mode):
        raise FleetError(
            f"Tuning stops {current.service.name} for up to its whole budget."
            f"{compare.also_down(host.host_config, current.service.name)} Nothing was changed. "
            "Pass -e vllm_allow_downtime=true to go ahead."
        )
    node = inspection.keep(host, inspection.look(host))  # it waits for an earlier run's job
    return compare.keep_plan(host, [current], node)


def tune(host: Host) -> None:
    spec, artifacts = host.read(VARIABLES, read), host.get(Artifacts)
    current, machine = _current(host, spec), compare.machine_of(host)
    if staged := artifacts.by_service().get(current.key):
        (_loaders if spec.goal == "start" else _settings)(host, spec, current, staged, machine)


def _current(host: Host, spec: TuneSpec) -> Candidate:
    services = host.host_config.services
    known = [name for name, item in services.items() if item.state != "absent" and item.part.runs_vllm]
    if (name := spec.service or (known[0] if len(known) == 1 else "")) not in known:
        raise FleetError(f"vllm_tune_service should name one of its vLLM servers.{choices_hint(name, known)}")
    if services[name].nodes:
        raise FleetError(f"{name} spans nodes, and tuning runs on one. Try each setting with site.yml.")
    return Candidate(f"tune/{name}", {}, host.host_config, replace(services[name], state="started"), True)


def _prompts(spec: TuneSpec, service: Service) -> list[Data]:
    if spec.prompts and service.args.get("enable-log-requests"):
        raise FleetError(f"{service.name} would write your prompts into its log. Remove enable-log-requests first.")
    return prompts_in(Path(spec.prompts)) if spec.prompts else []


def _loaders(host: Host, spec: TuneSpec, current: Candidate, staged: dict[str, Staged], machine: Observed) -> None:
    """They are few, and do not build on each other, so this is a plain comparison."""
    service, pins = current.service, {slot: item.pin for slot, item in staged.items()}
    found, left_out = loaders.candidates(service, pins, chosen(machine.known_gpus, service.visible_gpus))
    if _goes_ahead(host, service.name, list(found)[1:], left_out):
        title, asked = f"{spec.goal}-{service.name}", comparisons.ComparisonSpec(service.name, found, "start", Load())
        group = valid(*candidates.of_spec(host.name, title, asked, host.host_config, host.lookup))
        compare.run_group(host, title, group, {item.key: staged for item in group.candidates.values()}, machine)


def _settings(host: Host, spec: TuneSpec, current: Candidate, staged: dict[str, Staged], machine: Observed) -> None:
    service, pins = current.service, {slot: item.pin for slot, item in staged.items()}

    def foreseen(*together: Step) -> str:
        args = service.args
        for step in together:
            args = merge(args, step.args)
        changed = replace(service, args={flag: value for flag, value in args.items() if value is not None})
        try:
            compare.template_of(host, replace(current, service=changed, is_current=False), staged, machine)
        except FleetError as error:
            return str(error).rstrip(".")
        return ""

    found = steps.of(service, pins, chosen(machine.known_gpus, service.visible_gpus), spec.goal)
    found, left_out = _viable(found, foreseen)
    baseline = measurements.read(host.lock_path()).latest(service.name)
    known = baseline.measurement.points[0] if baseline and baseline.measurement.points else None
    has_tools = bool(launches.expectation_of(service).tools)
    prompts, vllm = _prompts(spec, service), version.of(kinds.load(pins[RUNTIME]))
    if not has_tools and any("tools" in prompt for prompt in prompts):
        raise FleetError(
            f"Your prompts have tools, and {service.name} has no enable-auto-tool-choice. Remove the tools."
        )
    if prompts and vllm.is_certain and not vllm.is_since("0.10.1") and not service.args.get("disable-log-requests"):
        raise FleetError(f"{service.name} would write your prompts into its log. Add disable-log-requests first.")
    load = workloads.load_for(spec.goal, prompts, has_tools, spec.budget, known)
    workload = f"{spec.goal}: {workloads.described(load)}"
    host.say(f"{host.name}: {workload}")
    if not _goes_ahead(host, service.name, [step.name for step in found], left_out):
        return
    template, request = compare.template_of(host, current, staged, machine), TuneRequest(found, load, spec.budget)
    job = host.node.call(on_node.begin_tuning, template, request, host.host_config.secrets[service.name])
    outcome = compare.outcome_of(host, job, service.name)
    result = required(outcome.tuned)
    tuning = replace(result.tuning, time=timestamp(), workload=workload)
    host.say(f"\n{host.name}: " + "\n".join([*tune_table.lines(service.name, tuning), *outcome.notes]))
    with measurements.editing(host.lock_path()) as kept:
        kept.tunings.setdefault(service.name, {})[spec.goal] = tuning
    host.node.call(forget, result.keys)
    compare.require_serving(outcome.down, outcome.notes)
    if tuning.ending == "failed":
        raise FleetError(f"{service.name} could not be measured as it is, so nothing was tuned. The cause is above.")


def _viable(found: list[Step], foreseen: Callable[..., str]) -> tuple[list[Step], dict[str, str]]:
    """Those that `check` lets pass, with the pairs that it does not; and why the others are left out."""
    if foreseen():  # it is wrong about this service, which runs
        return found, {}
    left_out = {step.name: why for step in found if (why := foreseen(step))}
    found = [step for step in found if step.name not in left_out]
    pairs = (pair for pair in itertools.combinations(found, 2) if pair[0].setting != pair[1].setting)
    bad = [{one.name, other.name} for one, other in pairs if foreseen(one, other)]
    clashing = ((step, [other.name for other in found if {step.name, other.name} in bad]) for step in found)
    return [replace(step, clashes=names) for step, names in clashing], left_out


def _goes_ahead(host: Host, service: str, names: list[str], left_out: dict[str, str]) -> bool:
    for name, why in left_out.items():
        host.say(f"{host.name}: {name} is left out: {why}.")
    if not names:
        host.say(f"{host.name}: there is nothing to try for {service}, so it stays as it is.")
        return False
    host.say(f"{host.name} {'would' if host.check_mode else 'may'} try for {service}: {'; '.join(names)}")
    host.changed = True
    return not host.check_mode
