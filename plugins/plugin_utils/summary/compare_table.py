"""A comparison's result as a table, and what to write in the inventory."""

from __future__ import annotations

import statistics
import textwrap
from collections.abc import Iterator

from ...module_utils.client.bench import ranking
from ...module_utils.client.bench.ranking import METRICS, RankedCandidate
from ...module_utils.client.bench.results import CandidateResult, Comparison
from ..config import snippets
from . import table


def lines(name: str, comparison: Comparison) -> Iterator[str]:
    placed = ranking.rank(comparison)
    yield f"{name}: {comparison.service}, ranked by {comparison.rank_by}"
    yield table.render([_row(item, placed) for item in placed])
    about: dict[str, list[str]] = {}
    for trial in (item.trial for item in placed):
        cause = trial.cause or (trial.quality.reason if trial.quality else "")
        for text in filter(None, (cause, *(trial.measurement.notes if trial.measurement else ()))):
            about.setdefault(text, []).append(trial.name)
    yield from (f"{'; '.join(names)}:\n{textwrap.indent(text, '  ')}" for text, names in about.items())
    if comparison.rank_by != "start" or not any(item.score for item in placed):
        yield from _advice(comparison.service, [item for item in placed if item.score])
    elif better := ranking.better_start(comparison.trials):
        yield from _how_to_use(comparison.service, better)
    else:
        yield "No other loader is clearly faster with the same answers, so the service stays as it is."


def title(trial: CandidateResult) -> str:
    return trial.name + (" (current)" if trial.is_current and not trial.name.startswith("current") else "")


def _row(item: RankedCandidate, placed: list[RankedCandidate]) -> table.Row:
    trial = item.trial
    row = {"place": str(item.place or ""), "candidate": title(trial)}
    if trial.start:
        row |= {"start s": f"{sum(trial.start.values()):.1f}", "weights s": f"{trial.start.get('weights', 0):.1f}"}
        return {**row, "verdict": f"same answers, {_verdict(item)}" if item.score else trial.status}
    if not (trial.measurement and (item.score or trial.is_worse)):
        return {**row, "verdict": "its prompts or answers were too short" if trial.measurement else trial.status}
    points = trial.measurement.points
    for metric in METRICS if any(point.concurrency > 1 for point in points) else METRICS[:-1]:
        own = ranking.score(trial.measurement, metric)
        digits = 2 if metric == "ttft" else 1
        row[f"{metric} {ranking.UNITS[metric]}"] = f"{own.value:.{digits}f} ±{own.spread:.0%}" if own else ""
    if any(point.acceptance is not None for other in placed if (m := other.trial.measurement) for point in m.points):
        shares = [point.acceptance for point in points if point.acceptance is not None]
        row["accepted"] = f"{statistics.mean(shares):.0%}" if shares else ""
    if any(other.trial.quality for other in placed):
        row["answers"] = trial.quality.verdict if trial.quality else ""
    verdict = _verdict(item) if item.score else "not ranked"
    if preempted := sum(point.preemptions or 0 for point in points):
        verdict += f", {preempted} preemptions"
    return {**row, "verdict": verdict + (", disturbed" if any(point.is_disturbed for point in points) else "")}


def _verdict(item: RankedCandidate) -> str:
    if item.is_contested:
        return "tied"
    return "fastest" if item.place == 1 else "within the noise" if item.is_within_noise else f"{item.behind:.0%} slower"


def _advice(service: str, measured: list[RankedCandidate]) -> Iterator[str]:
    if not measured:
        yield "No candidate could be measured."
        return
    first = measured[0].trial
    tied = [item.trial for item in measured if item.is_within_noise]
    for one, other in (pair for trial in tied for pair in ((first, trial), (trial, first))):
        if leads := ranking.clear_leads(one, other):
            yield f"{one.name} ties with {other.name}, and is clearly better in {' and '.join(leads)}."
    if first.is_current:
        yield "The service may stay as it is." if measured[0].is_contested else "The service is fastest as it is."
        return
    if any(trial.is_current and not ranking.clear_leads(first, trial) for trial in tied):
        yield f"{first.name} leads only within the noise, so the service may stay as it is. More rounds would tell."
    if any(point.is_disturbed for item in measured if (own := item.trial.measurement) for point in own.points):
        yield "Other work on the node slowed the rows marked disturbed. Compare again when it is idle."
    if first.quality and first.quality.verdict != "same":
        yield f"It is not known whether {first.name} answers as well as the service. Try it on your own work first."
    if "model" in first.settings:
        yield "Unless served-model-name is set, clients must then ask for the new model's name."
    yield from _how_to_use(service, first)


def _how_to_use(service: str, trial: CandidateResult) -> Iterator[str]:
    yield f"To use {trial.name}, merge this into the inventory, and run site.yml:"
    yield snippets.dump({"vllm_services": {service: trial.settings}}).rstrip()
