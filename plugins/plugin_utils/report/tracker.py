"""A bisection's result as Markdown for vLLM's tracker. All that comes from the node passes the redactor."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ...module_utils.artifacts import builds
from ...module_utils.artifacts.images.pin import ImageName
from ...module_utils.client.bench import ranking
from ...module_utils.client.bench.results import CandidateResult, Load
from ...module_utils.common.humanize import count
from ...module_utils.operations.compare.regression import METRICS
from ...module_utils.operations.compare.versions import Outcome
from ..lockfile.lock import Lock
from . import facts, forum
from .privacy import PUBLIC, Redactor

RELEASE = re.compile(r"v?0(\.[0-9]+){3}")  # as 0.10.1.1, which would pass for an address
MOST_LISTED = 10


def render(
    outcome: Outcome,
    names: list[str],
    subjects: dict[str, str],
    load: Load,
    lock: Lock,
    service: str,
    redactor: Redactor,
) -> str:
    """`subjects` are those of commits."""

    def text(value: str) -> str:
        return value if RELEASE.fullmatch(value) else forum.escaped(redactor(value))

    def build(name: str) -> str:
        return f"{name} {text(subjects[name])}" if name in subjects else text(name)

    def lines() -> Iterator[str]:
        found, hidden = outcome.judgement, names[names.index(outcome.last_good) + 1 : names.index(outcome.first_bad)]
        short = outcome.first_bad[:12] if subjects else text(outcome.first_bad)
        yield f"## vLLM {found.symptom} since {short}{' or earlier' * bool(hidden)}\n"
        yield f"- Last good: {build(outcome.last_good)}"
        yield f"- First bad: {build(outcome.first_bad)}"
        if hidden:
            yield f"- It may also be in the {count(len(hidden), 'build')} between them, which have no verdict:"
        for name in hidden[:MOST_LISTED]:
            yield f"  - {build(name)}: {text(_why_skipped(outcome, name))[:200]}"
        yield f"\n{text(found.detail)}\n"
        yield "| Build | Mark | Result | Decode tokens/s | Prefill tokens/s |\n| --- | --- | --- | --- | --- |"
        for trial in sorted(outcome.trials, key=lambda item: names.index(item.name)):
            cells = [trial.name[:12] if subjects else text(trial.name), outcome.marks.get(trial.name, "skip")]
            yield f"| {' | '.join([*cells, trial.status, *_speeds(trial)])} |"
        yield (
            f"\nOf {len(names)} builds, {len(outcome.missing)} that the bisection needed were not available. "
            f"Speed is for prompts of {load.depths[0]} tokens, {load.concurrencies[0]} at once. "
            "Dependencies differ too.\n"
        )
        yield f"- GPUs: {forum.escaped(facts.gpus(lock.observed))}"
        yield from (f"- {key}: {text(value)}" for key, value in facts.hardware(lock.observed).items() if key != "GPUs")
        if (origin := builds.origin_of(runtime := lock.pins[service].runtime)) and origin.kind == "image":
            image = ImageName.parse(origin.text)
            is_public = PUBLIC.fullmatch(image.registry)  # another's paths name its owner
            yield f"- Image: {text(image.repository) if is_public else 'from a private registry'}"
            for (__, key), added in builds.additions(runtime).items():
                yield from [f"- With {key}: {', '.join(map(text, added))}"] * bool(added)
        yield f"- Model: {text(facts.pins(lock.pins[service])['Model'])}\n"
        yield forum.command(lock.pins[service], redactor)

    return "\n".join(lines())


def _why_skipped(outcome: Outcome, name: str) -> str:
    if name not in outcome.marks:
        return outcome.missing.get(name, "The bisection had used up its starts.")
    is_measured = all(trial.measurement for trial in outcome.trials if trial.name == name)
    is_close = is_measured and outcome.judgement.symptom == "is slower"
    return "Its speed is too close to call." if is_close else "It fails for another reason, which hides this fault."


def _speeds(trial: CandidateResult) -> Iterator[str]:
    for metric in METRICS:
        score = ranking.score(trial.measurement, metric) if trial.measurement else None
        yield f"{score.value:.1f}" if score else "-"
