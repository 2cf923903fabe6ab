"""A host's entry on the board, from what its node has; and the jobs for its items."""

from __future__ import annotations

import uuid
from dataclasses import dataclass, field, replace

from ....module_utils.artifacts import kinds
from ....module_utils.common import serialize
from ....module_utils.common.errors import with_service_name
from ....module_utils.schema.spec import RunOptions
from ....module_utils.serving import staging
from ....module_utils.system.facts import Observed
from ....module_utils.system.tools import ToolNeeds
from ....module_utils.transfer.peer_client import PeerAddress
from ....module_utils.transfer.steps import ArtifactStatus, NodeArtifacts, Work
from ..pins import planners
from .copy_schedule import HostArtifacts, NeededArtifact
from .matching import TOOLS


@dataclass(frozen=True)
class Need:
    """Either pins, or the tools with the error of their own fetch."""

    topic: str
    pins: dict[str, serialize.Data] = field(default_factory=dict)
    observed: Observed = field(default_factory=Observed)
    owners: dict[str, str] = field(default_factory=dict)
    tools: ToolNeeds | None = None
    error: str = ""

    @property
    def named(self) -> dict[str, serialize.Data]:
        return {TOOLS: {TOOLS: []}} if self.tools else self.pins

    def work(self, pin: serialize.Data, run_options: RunOptions, source: PeerAddress | None = None) -> Work:
        """The same request as without peers, so that either kind of run attaches to the other's job."""
        if TOOLS in pin:
            return Work(TOOLS, serialize.dump(self.tools), "", source)
        request = staging.StagingRequest.of(pin, run_options, is_unserved=not self.owners)
        return Work(kinds.of(pin).name, serialize.dump(request), title(pin), source)

    def entry(self, survey: NodeArtifacts, run_options: RunOptions, is_offline: bool) -> HostArtifacts:
        machine, items = replace(survey.machine, os=self.observed.os, cpu=self.observed.cpu), {}
        for name, pin in self.named.items():
            if TOOLS in pin:
                own = {TOOLS: [machine.architecture, machine.python]}
                item = NeededArtifact(own, serialize.digest(own), upstream="first", barred=self.error)
            else:
                item = _item(pin, machine, survey.statuses[name], run_options.rehash)
            if is_offline and item.upstream != "only" and not (item.barred or survey.statuses[name].found):
                item.barred = f"{title(pin)} is not on this node, and vllm_offline forbids the download."
            if job := survey.statuses[name].job:
                item.state, item.job = "attached", job
            items[name] = item
        return HostArtifacts(machine, survey.links, items, uuid.uuid4().hex, afresh=bool(run_options.update))

    def failure(self, name: str, entry: HostArtifacts) -> str:
        item = entry.items[name]
        reasons = [f"  {host}: {reason}" for host, reason in {**entry.unreached, **item.tried}.items()]
        peers = ["No peer could provide it:" if reasons else "No peer has it.", *reasons]
        return with_service_name(
            "\n".join([item.barred, *([] if item.upstream == "only" else peers)]), self.owners.get(name)
        )


def title(pin: serialize.Data) -> str:
    return "uv and huggingface_hub" if TOOLS in pin else staging.title(pin)


def _item(pin: serialize.Data, machine: Observed, status: ArtifactStatus, rehash: bool) -> NeededArtifact:
    kind, planner = kinds.of(pin), planners.of(pin)
    item = NeededArtifact(pin, planner.key(machine), is_build=kind.compiles, has_begun=status.has_begun)
    if status.found and not (rehash and kind.rehashes):
        item.state, item.staged = "done", serialize.dump(status.found)
    elif status.is_absent:
        item.barred = planner.absence()
    else:
        item.upstream = "first" if status.found and planner.upstream() == "turns" else planner.upstream()
    return item
