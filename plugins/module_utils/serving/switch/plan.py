"""What a switch is asked for, what it would do, and what it gives. Every run needs these, but few the transaction."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...client.bench.results import Baseline
from ...client.health.verify import Report
from ...common import files
from ...schema.spec import Speed
from ...system import facts
from ...system.layout import Node
from ..control import changes, engine_ports, front, run_state
from ..control.changes import Changes
from ..multinode.barrier import BarrierSettings
from ..state.journal import Entry, State
from ..state.revisions import Revision
from ..supervisors.choice import supervisor_of


@dataclass(frozen=True)
class SwitchRequest:
    services: dict[str, Entry]
    after: int  # the number of the state that the run saw
    based_on: str = ""
    change: str = ""
    restart: dict[str, str] = field(default_factory=dict)  # with the reason
    replace: bool = False
    replace_named: list[str] = field(default_factory=list)
    allow_no_way_back: bool = False
    keep_failed: bool = False
    warn_only: list[str] = field(default_factory=list)  # the services with `check: warn`
    speed: dict[str, Speed] = field(default_factory=dict)  # a service that is not here is not measured
    terms: BarrierSettings = field(default_factory=BarrierSettings)  # for ranks on other nodes
    left_alone: list[str] = field(default_factory=list)  # neither started nor repaired, whatever they are doing
    rekey: list[str] = field(default_factory=list)  # they keep their revision, and take its next secrets at the end


@dataclass(frozen=True)
class SwitchPlan:
    changes: Changes
    starting: list[str]  # right as they are, but not ready yet, as after a reboot
    undisturbed: list[str]
    repairs: dict[str, str]
    records_change: bool
    rekey: list[str]

    @property
    def steps(self) -> list[str]:
        stop, start = self.changes.stop, self.changes.start
        return [
            *(f"stop {name}" for name in stop if name not in start),
            *(f"{'restart' if name in stop else 'start'} {name}, because {why}" for name, why in start.items()),
            *(f"repair {name}, because {why}" for name, why in self.repairs.items() if name not in stop),
            *(f"give {name} its new api_key" for name in self.rekey),
        ]


@dataclass(frozen=True)
class SwitchResult:
    state: State
    reports: dict[str, Report] = field(default_factory=dict)  # of the servers that it has verified
    notes: list[str] = field(default_factory=list)
    observed: facts.Observed | None = None  # the run may have installed Docker since it inspected the node
    baselines: dict[str, Baseline] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)  # after the new state was committed


def plan_switch(node: Node, request: SwitchRequest, current: State) -> SwitchPlan:
    supervisor = supervisor_of(node)
    stale = {name: files.read(Revision.of(node, name, entry.revision).stale) for name, entry in current.started.items()}
    now = run_state.observe(supervisor, node, current.services)
    own = {name: entry for name, entry in request.services.items() if name not in request.left_alone}
    now = {name: seen for name, seen in now.items() if name not in request.left_alone}
    decided = changes.decide(own, current, now, {**stale, **request.restart})
    staying = [name for name, entry in own.items() if entry.started and name not in decided.start]
    starting = [name for name in staying if now[name].condition == "starting" and not now[name].phase]
    repairs = engine_ports.repairs(node, {name: request.services[name] for name in staying})
    repairs |= front.repairs(node, supervisor, current.started)
    leaving = current.started.keys() - State(services=request.services).started.keys()
    return SwitchPlan(
        decided,
        starting,
        [name for name in staying if name not in starting],
        {name: why for name, why in repairs.items() if name not in (*decided.start, *request.left_alone, *leaving)},
        request.services != current.services,
        request.rekey,
    )
