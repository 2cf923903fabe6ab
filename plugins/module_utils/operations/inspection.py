"""All that a run needs to know about a node, in one look."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from ..artifacts.pin import Staged
from ..artifacts.source_builds import pending
from ..artifacts.source_builds.pending import PendingBuild
from ..client.bench.results import Baseline
from ..client.health.report import Report
from ..common.errors import warn_user
from ..provision import spark
from ..provision.driver import holds, unfinished
from ..schema.spec import Secrets
from ..serving import staging
from ..serving.checks import readable
from ..serving.control import run_state
from ..serving.state import journal
from ..serving.state.journal import State
from ..serving.supervisors.choice import supervisor_of
from ..serving.switch import baseline, entries, up_to_date
from ..system import docker, docker_setup, facts, jobs, links, tools
from ..system.facts import Observed
from ..system.hardware import facts as hardware_facts
from ..system.hardware.model import Hardware
from ..system.layout import Node
from ..system.links import NetworkLink
from . import checking

TIMEOUT = 10  # for a server that may be frozen, and about to be replaced


@dataclass(frozen=True)
class Inspection:
    observed: Observed
    current: State
    staged: dict[str, Staged] = field(default_factory=dict)  # of the current state's pins, by their identity
    lacking: list[str] = field(default_factory=list)
    switching: list[str] = field(default_factory=list)
    unverified: list[str] = field(default_factory=list)
    settled: str = ""
    previous: State | None = None
    earlier: list[str] = field(default_factory=list)  # the signatures of the states before the current one
    revived: list[str] = field(default_factory=list)  # the services that would get back a replaced key
    identity: str = ""
    hardware: Hardware = field(default_factory=Hardware)
    begun: list[PendingBuild] = field(default_factory=list)
    baselines: dict[str, Baseline] = field(default_factory=dict)  # that no controller has seen
    links: list[NetworkLink] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)  # the roles for the machine that an earlier run left half done
    docker_obstacle: str = ""
    page_cache: spark.PageCacheUnits = field(default_factory=spark.PageCacheUnits)
    reports: dict[str, Report] | None = None  # before a deployment, if all run as verified and have answered at once

    @property
    def way_back(self) -> State | None:
        """After vllm_keep_failed, the last good state is the journal's current one."""
        return self.current if self.unverified else self.previous


def inspect(
    node: Node, secrets: dict[str, Secrets], readers: list[readable.ServiceFiles] | None = None, previous: bool = False
) -> Inspection:
    """Only a deployment has `readers`: the services whose users must be able to read their files."""
    # Before the journal, which a switch writes.
    switching = [name for name in jobs.running(node) if name.startswith(jobs.SWITCHING)]
    for reader in readers or ():
        readable.require_early(node, reader)
    with ThreadPoolExecutor() as pool:  # nvidia-smi and the servers both take their time
        reading = pool.submit(hardware_facts.read)
        states = journal.read(node)
        current = states.current
        signature = up_to_date.signature(node, current, secrets) if secrets and not switching else ""
        if readers is not None:
            warn_user(*holds.waiting())
        reports = checking.check(node, None, True, TIMEOUT) if readers is not None and signature else None
    hardware = reading.result()
    pins = {staging.identity(pin): pin for entry in current.started.values() for pin in entry.record.pins.values()}
    return Inspection(
        observed=facts.observe(node, hardware),
        current=current,
        staged={name: found for name, pin in pins.items() if (found := staging.find(node, pin))},
        lacking=[*tools.lacking(node, tools.ToolNeeds(user=True)), *holds.lacking(node)],
        switching=switching,
        unverified=unverified(node) if previous else [],
        settled=signature,
        previous=states.previous if previous else None,
        earlier=states.earlier,
        revived=entries.revived_keys(node, current, secrets),
        identity=facts.identity(node),
        hardware=hardware,
        begun=pending.every(node),
        baselines={} if current.recorded else baseline.kept(node, current),
        links=links.present(),
        unfinished=unfinished.roles(),
        docker_obstacle=_docker_obstacle(hardware, current),
        page_cache=spark.look(node, hardware),
        reports=None if checking.failures(reports or {}) else reports,
    )


def unverified(node: Node) -> list[str]:
    """The services that have a candidate's unit, or that run otherwise than they were verified."""
    supervisor, verified = supervisor_of(node), journal.read(node).current.started
    now = run_state.observe(supervisor, node, verified)
    others = {name for name, seen in now.items() if name not in verified or seen.difference}
    return sorted(others | set(supervisor.candidates()))


def _docker_obstacle(hardware: Hardware, current: State) -> str:
    if hardware.own_gpus and not hardware.cards and not docker.version():  # better known before a driver is installed
        return docker_setup.obstacle()
    is_refused = docker_setup.is_snap() and not any(entry.launch.container for entry in current.started.values())
    return docker_setup.SNAP_REFUSAL if is_refused else ""
