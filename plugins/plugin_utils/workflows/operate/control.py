"""The steps of `stop`, `start` and `restart` on one node."""

from __future__ import annotations

from dataclasses import dataclass, field

from ....module_utils.common import serialize
from ....module_utils.operations import control as on_node
from ....module_utils.operations.control import ControlRequest, ControlResult
from ....module_utils.operations.status import overview
from ....module_utils.schema.states import Condition
from ..host import Host


@dataclass(frozen=True)
class Placement:
    """A service on one node."""

    condition: Condition | None = None  # None: the node has never verified it
    ranks: list[str] = field(default_factory=list)  # the hosts that run it together, the head first
    url: str = ""
    obstacle: str = ""  # work that may hold the node for hours


def look(host: Host, service: str) -> Placement:
    found = host.node.call(overview)
    if not (entry := found.entries.get(service)):
        return Placement()
    obstacle = ""
    if found.trial and found.trial.name != service:
        obstacle = f"A trial of {found.trial.name} is under way. End it first: vllm-fleet stop {found.trial.name}"
    elif "compare" in found.job_kinds:
        obstacle = (
            "A comparison, tuning or upgrade is under way. "
            "End it first: ansible-playbook gpufleet.vllm.compare -e vllm_compare_stop=true"
        )
    condition = found.services[service].condition if entry.started else "stopped"
    ranks = entry.launch.span.hosts if entry.launch.span else [host.name]
    return Placement(condition, ranks, "" if entry.launch.head else host.row(entry)["url"], obstacle)


def begin(host: Host, request: ControlRequest) -> str:
    return host.node.call(on_node.begin, request)


def finish(host: Host, job: str) -> ControlResult:
    return serialize.load(ControlResult, host.node.finish(job))
