"""Looking at a node. If a switch is under way there, that first waits for the end."""

from __future__ import annotations

from ...module_utils.operations import inspection
from ...module_utils.operations.inspection import Inspection
from ...module_utils.serving.checks.readable import ServiceFiles
from ..planning import ranks
from . import keys
from .host import Host

# By the kind of job: what it is called, and what ends it.
UNDER_WAY = {
    "switch": ("switch", ""),
    "control": ("start or stop", ""),
    "compare": ("comparison", "ansible-playbook gpufleet.vllm.compare -e vllm_compare_stop=true"),
    "trial": ("trial", "ansible-playbook gpufleet.vllm.try -e vllm_try_stop=true"),
}


def look(host: Host, readers: list[ServiceFiles] | None = None, previous: bool = False) -> Inspection:
    secrets = host.described[0].secrets  # a rollback must work despite any findings
    while (node := host.node.call(inspection.inspect, secrets, readers, previous)).switching:
        what, ending = UNDER_WAY[node.switching[0].partition("-")[0]]
        host.say(f"{host.name}: an earlier run's {what} is still under way")
        if ending:
            host.say(f"{host.name}: to end it, run {ending}")
        for job in host.node.wait(node.switching).values():
            if job.error:
                host.warn(f"The earlier run's {what} failed: {job.error}")
    return node


def keep(host: Host, node: Inspection, readers: list[ServiceFiles] | None = None, previous: bool = False) -> Inspection:
    """Keeps an inspection for the later steps and the other ranks, once the node's automatic keys are agreed."""
    if keys.settle(host, node):
        node = look(host, readers, previous)  # it was judged by another key
    ranks.post(host.name, host.described[0], ranks.RankInspection(node.links, node.current, node.way_back))
    return host.keep(node)
