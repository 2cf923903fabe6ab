"""The steps of `vllm-fleet upgrade` and `bisect`: a comparison whose candidates are builds."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ....module_utils.client.bench.results import Load
from ....module_utils.common import files, serialize
from ....module_utils.common.errors import required
from ....module_utils.operations.compare import job as on_node
from ....module_utils.operations.compare.trials import forget
from ....module_utils.operations.compare.versions import Builds, Outcome
from ....module_utils.schema.spec import HostConfig
from ....module_utils.schema.validator import valid
from ...inventory import runtimes, yaml_text
from ...inventory.candidates import Candidate
from ...inventory.hosts import describe_host
from ...inventory.spans import Lookup
from ...planning.pins.judged import Judged
from .. import inspection, run
from ..artifacts import Artifacts
from ..host import Host
from . import compare

OLD, NEW = "old", "new"


@dataclass(frozen=True)
class Question:
    """From the command, in a file, since Ansible would take a variable's text for a template."""

    service: str
    load: Load
    of_runtime: dict[str, Any] = field(default_factory=dict)  # an upgrade's edits, by dotted key; "" removes one
    revision: str = ""  # of the model, if the inventory is to name another
    update: list[str] = field(default_factory=list)  # as in vllm_update
    builds: Builds | None = None

    @property
    def runtime_changes(self) -> yaml_text.Changes:
        return {tuple(key.split(".")): value or yaml_text.REMOVED for key, value in self.of_runtime.items()}

    def upgraded(self, host: str, lookup: Lookup) -> HostConfig:
        runtime = yaml_text.with_changes(runtimes.of_service(lookup, host, self.service)[1], self.runtime_changes)
        own = {"runtime": runtime, **({"revision": self.revision} if self.revision else {})}
        return valid(*describe_host(host, lookup, {self.service: own}))


@dataclass(frozen=True)
class Answer:
    outcome: Outcome
    judged: Judged  # the new build, or the service of a bisection


def plan_versions(host: Host, folder: str) -> dict[str, bool]:
    if not run.enter(host, sums_up=False):
        return compare.NOTHING
    host.read_inventory()
    node = inspection.keep(host, inspection.look(host))
    return compare.keep_plan(host, list(_candidates(host, _question(folder)).values()), node)


def try_versions(host: Host, folder: str) -> None:
    question, artifacts = _question(folder), host.get(Artifacts)
    staged, machine = artifacts.by_service(), compare.machine_of(host)
    name, candidates, host.changed = question.service, _candidates(host, question), True
    last, secrets = list(candidates.values())[-1], host.host_config.secrets[question.service]
    if question.builds:
        template = compare.template_of(host, last, staged[OLD], machine, is_guarded=False)
        job = host.node.call(on_node.begin_bisection, name, template, question.builds, question.load, secrets)
    else:
        pair = {
            key: compare.wanted_of(host, item, question.load, staged[key], machine) for key, item in candidates.items()
        }
        job = host.node.call(on_node.begin_upgrade, name, pair, question.load, secrets)
    result = compare.outcome_of(host, job, name)
    outcome, pins = required(result.of_versions), {slot: item.pin for slot, item in staged[last.key].items()}
    files.write_json(Path(folder, "answer"), serialize.dump(Answer(outcome, Judged.of(last.service, pins))))
    for note in result.notes:
        host.say(f"{host.name}: {note}")
    host.node.call(forget, outcome.keys)
    compare.require_serving(result.down, [])


def _question(folder: str) -> Question:
    return serialize.load(Question, files.read_json(Path(folder, "question")))


def _candidates(host: Host, question: Question) -> dict[str, Candidate]:
    """The user's own vllm_update moves nothing here."""
    name, configs = question.service, {OLD: host.host_config}
    if not question.builds:
        configs[NEW] = question.upgraded(host.name, host.lookup)
    return {
        key: Candidate(
            key,
            {},
            replace(own, run_options=replace(own.run_options, update=question.update if key == NEW else [])),
            replace(own.services[name], state="started"),
            key == OLD,
        )
        for key, own in configs.items()
    }
