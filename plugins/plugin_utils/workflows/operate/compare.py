"""A host's comparisons: choosing the candidates' pins, then running each, printing its ranking and saving it."""

from __future__ import annotations

from dataclasses import replace

from ....module_utils.artifacts.pin import Staged
from ....module_utils.client.bench import quality, ranking
from ....module_utils.client.bench.results import CandidateResult, Comparison, Load
from ....module_utils.common import serialize
from ....module_utils.common.errors import FleetError
from ....module_utils.common.humanize import listed, timestamp
from ....module_utils.operations.compare import job as on_node
from ....module_utils.operations.compare.trials import forget
from ....module_utils.operations.inspection import Inspection
from ....module_utils.schema.spec import HostConfig
from ....module_utils.schema.validator import choices_hint, valid
from ....module_utils.serving.launch.tuning import in_force
from ....module_utils.serving.rendering import launches
from ....module_utils.serving.switch.entries import WantedService
from ....module_utils.system import jobs
from ....module_utils.system.facts import Observed
from ...checks.host import review
from ...config.machine import p2p
from ...inventory import candidates
from ...inventory.candidates import Candidate, CandidateSet
from ...lockfile import copies, measurements
from ...lockfile.records import record_of
from ...planning import spark
from ...planning.pins import dependencies, planning, rebuilds
from ...planning.pins.plan import Plan, to_stage
from ...summary import compare_table
from .. import inspection, run
from ..artifacts import Artifacts
from ..host import Host

NOTHING = {"needs_staging": False, "needs_turn": False}


def plan_comparisons(host: Host, stop: bool) -> dict[str, bool]:
    if not run.enter(host, sums_up=False):
        return NOTHING
    if stop and not host.check_mode:
        host.changed = host.node.call(jobs.tell_to_stop, "compare")
    host.read_inventory()
    node = inspection.keep(host, inspection.look(host))  # it waits until the service is restored
    if stop or not (chosen := _chosen(host)):
        return NOTHING
    return keep_plan(host, chosen, node)


def keep_plan(host: Host, chosen: list[Candidate], node: Inspection) -> dict[str, bool]:
    plan = host.keep(Artifacts(_plan(host, chosen, node))).plan
    return {"needs_staging": plan.needs is not None or bool(plan.inquiries), "needs_turn": True}


def machine_of(host: Host) -> Observed:
    return in_force(host.get(Artifacts).plan.observed, host.read(p2p.INPUTS, p2p.read).prove)


def compare(host: Host) -> None:
    staged, machine = host.get(Artifacts).by_service(), machine_of(host)
    host.changed = True
    for name, group in _comparisons(host).items():
        if not all(candidate.key in staged for candidate in group.candidates.values()):
            continue
        if host.check_mode:
            host.say(f"{host.name}: {name} would run {group.comparison.service} as: {'; '.join(group.candidates)}")
        else:
            run_group(host, name, group, staged, machine)


def _comparisons(host: Host) -> dict[str, CandidateSet]:
    return valid(*candidates.of_host(host.name, host.host_config, host.lookup))


def _chosen(host: Host) -> list[Candidate]:
    comparisons = _comparisons(host)
    asked = host.run_options.compare or list(comparisons)
    if (unknown := set(asked) - set(comparisons)) and len(host.run_hosts) == 1:
        raise FleetError(
            f"vllm_compare: its vllm_comparisons has no {min(unknown)}.{choices_hint(min(unknown), comparisons)}"
        )
    chosen = [candidate for name in asked if name in comparisons for candidate in comparisons[name].candidates.values()]
    if not chosen:
        host.say(f"{host.name} has no such comparison in vllm_comparisons.")
    elif not (host.run_options.allow_downtime or host.check_mode):
        services = ", ".join(sorted({candidate.service.name for candidate in chosen}))
        raise FleetError(
            f"Comparing {len(chosen)} candidates stops {services} for about as many starts."
            f"{also_down(host.host_config, *(item.service.name for item in chosen))} Nothing was changed. "
            "Pass -e vllm_allow_downtime=true to go ahead."
        )
    return chosen


def _plan(host: Host, chosen: list[Candidate], node: Inspection) -> Plan:
    """Candidates take the service's own pins wherever they ask for the same."""
    measurements.read(host.lock_path())  # a damaged file must show before hours of work
    known = planning.known_good(host.lock(), node.current, "node")
    pins, inquiries, uploaded_files = {}, {}, dict(host.host_config.uploaded_files)
    for candidate in chosen:
        name = candidate.service.name
        alone = replace(candidate.host_config, services={name: candidate.service}, like="")
        choice = planning.choose(alone, known, None)
        rebuilds.adjust(choice, alone, known, node.staged)
        pins[candidate.key] = choice.pins[name]
        if inquiry := dependencies.inquiries(alone, choice.pins, known).get(name):
            inquiries[candidate.key] = inquiry
        uploaded_files |= alone.uploaded_files
    every = replace(
        host.host_config, services={item.key: item.service for item in chosen}, uploaded_files=uploaded_files
    )
    plan = to_stage(every, pins, node)
    owners = {key: every.services[owner].name for key, owner in plan.owners.items()}
    return replace(plan, owners=owners, is_trial=True, inquiries=inquiries)


def run_group(
    host: Host, name: str, group: CandidateSet, staged: dict[str, dict[str, Staged]], machine: Observed
) -> None:
    service, trials, wanted = group.comparison.service, {}, {}
    load = None if group.comparison.rank_by == "start" else group.comparison.load
    for title, candidate in group.candidates.items():
        try:
            wanted[title] = wanted_of(host, candidate, load, staged[candidate.key], machine)
        except FleetError as error:
            trials[title] = CandidateResult(title, {}, "refused", str(error))
    begun = host.node.call(on_node.begin, service, wanted, host.host_config.secrets[service])
    outcome = outcome_of(host, begun.job, service)
    untried = {title: CandidateResult(title, {}, "not measured", "The first gave no answers.") for title in wanted}
    trials |= untried | outcome.trials
    described = [
        replace(trials[title], settings=candidate.settings, is_current=candidate.is_current)
        for title, candidate in group.candidates.items()
    ]
    held = quality.held_to_reference(ranking.held_to_current(described), is_exact=not load)
    comparison = Comparison(timestamp(), service, group.comparison.rank_by, held)
    host.say(f"\n{host.name}: " + "\n".join([*compare_table.lines(name, comparison), *outcome.notes]))
    with measurements.editing(host.lock_path()) as kept:
        kept.comparisons[name] = comparison
    host.node.call(forget, begun.keys)
    require_serving(outcome.down, outcome.notes)


def wanted_of(
    host: Host, candidate: Candidate, load: Load | None, staged: dict[str, Staged], machine: Observed
) -> on_node.WantedCandidate:
    template = template_of(host, candidate, staged, machine, is_guarded=not load)  # a loader can take all memory
    own, secrets = candidate.service, host.host_config.secrets[candidate.service.name]
    in_its_place = replace(template.service, host=own.host, port=own.port)
    in_place = launches.build(in_its_place, secrets, staged, machine).revision if load else ""
    return on_node.WantedCandidate(template.wanted, load, in_place)


def template_of(
    host: Host, candidate: Candidate, staged: dict[str, Staged], machine: Observed, is_guarded: bool = True
) -> on_node.WantedTemplate:
    """The candidate on its port apart. It raises what `check` foresees, unless that is the service as it stands."""
    host_config, service = host.host_config, candidate.service
    secrets, pins = host_config.secrets[service.name], {slot: item.pin for slot, item in staged.items()}
    if is_guarded and service.health.memory_guard is False:
        raise FleetError(
            f"{service.name} has its memory_guard off, and other settings can take all memory. Nothing was stopped. "
            "If the guard stops it too soon, give it a lower floor, such as health: {memory_guard: 256M}."
        )
    if host_config.services[service.name].is_on_demand:  # so that it keeps its share of a Spark's memory
        service = replace(service, state="on_demand")
    in_its_place = replace(host_config, services={**host_config.services, service.name: service})
    in_its_place, of_spark = spark.within_reserve(
        host.name, host.variables, in_its_place, {service.name: pins}, machine
    )
    service = replace(in_its_place.services[service.name], state="started")
    alone = replace(candidate.host_config, services={service.name: service})
    findings = review(host.name, alone, {service.name: pins}, machine, []).findings[service.name]
    valid(None, [] if candidate.is_current else findings + of_spark)
    apart = replace(service, host="127.0.0.1", port=_port_apart(service.port))
    if is_guarded:
        apart = replace(apart, health=replace(apart.health, memory_guard=apart.health.memory_guard or True))
    built = launches.build(apart, secrets, staged, machine)
    # It is held to what clients get now, even where it has switched that off.
    now = launches.expectation_of(host_config.services[service.name])
    expected = replace(built.expectation, skip=now.skip, tools=built.expectation.tools or now.tools)
    built = replace(built, expectation=replace(expected, reasoning=expected.reasoning or now.reasoning))
    contents = copies.contents(service, candidate.host_config.uploaded_files, [host.lock_path()])
    wanted = WantedService(built, record_of(apart, built, pins), contents)
    return on_node.WantedTemplate(apart, staged, machine, wanted)


def also_down(host_config: HostConfig, *names: str) -> str:
    """For the question of consent. The front starts nothing while a job holds the node."""
    others = [name for name, service in host_config.services.items() if service.is_on_demand and name not in names]
    return f" On demand, {listed(others)} cannot start meanwhile." if others else ""


def outcome_of(host: Host, name: str, service: str) -> on_node.CompareResult:
    job = host.node.wait([name])[name]
    if job.status == "done":
        return serialize.load(on_node.CompareResult, job.result)
    # A job that was killed has put nothing back.
    again = host.node.call(on_node.begin, service, {}, host.host_config.secrets[service]).job
    restoring = host.node.wait([again])[again]
    notes = serialize.load(on_node.CompareResult, restoring.result).notes if restoring.result else [restoring.error]
    raise FleetError("\n".join(dict.fromkeys([*job.error.splitlines(), *notes, "Run it again to resume."])))


def require_serving(down: list[str], notes: list[str]) -> None:
    if down:
        text = f"{', '.join(down)} did not come back and is down. Run `vllm-fleet apply` or site.yml."
        raise FleetError("\n".join([text, *notes]))


def _port_apart(port: int) -> int:
    """Below the ports that Linux hands out, and away from those that people choose."""
    return (21000 if port // 1000 == 20 else 20000) + port % 1000
