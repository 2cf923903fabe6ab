"""Measurements as tables, for the page and for a forum alike."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from ...module_utils.client.bench import ranking
from ...module_utils.client.bench.ranking import UNITS, RankedCandidate, Score
from ...module_utils.client.bench.results import (
    Baseline,
    Comparison,
    Goal,
    Measurement,
    Metric,
    Point,
    Soak,
    SoakSample,
)
from ..summary.compare_table import title
from . import facts
from .labels import Table, figure, stamp

NAMES: dict[Metric, str] = {
    "decode": "Decode",
    "prefill": "Prefill",
    "ttft": "First token",
    "throughput": "Throughput",
}
GB = 1e9


def spread(score: Score | None) -> str:
    if not score:
        return ""
    return figure(score.value) + (f" ±{score.spread:.1%}" if score.rounds[1:] else "")


def of_measurement(measurement: Measurement) -> Table:
    return Table.of([_of_point(point) for point in measurement.points])


def of_history(baselines: list[Baseline]) -> Table:
    return Table.of(
        [
            {"Time (UTC)": stamp(item.measurement.time), **_of_point(point), "Pins": item.pin}
            for item in reversed(baselines)
            for point in item.measurement.points
        ]
    )


def of_trials(comparison: Comparison) -> Table:
    found = measured(comparison)
    return Table.of([{"Candidate": name, **_of_point(point)} for name in found for point in found[name].points])


def measured(comparison: Comparison) -> dict[str, Measurement]:
    """The fastest first, each with all its points: the ranking keeps only those that all candidates have."""
    whole = {trial.name: trial.measurement for trial in comparison.trials}
    return {title(item.trial): own for item in ranking.rank(comparison) if (own := whole[item.trial.name])}


def depth(point: Point) -> int:
    """As asked for, unless the prompts were clearly shorter."""
    sent = point.prompt_tokens // max(1, len(point.ttft) * point.concurrency)
    return sent if 0 < sent < ranking.SAME_SIZE * point.depth else point.depth


def of_ranking(comparison: Comparison) -> Table:
    return Table.of(
        [
            {
                "Place": str(item.place or ""),
                "Candidate": title(item.trial),
                heading(comparison.rank_by): spread(item.score),
                "Result": verdict(item) + (f": {item.trial.cause}" if item.trial.cause else ""),
                "Settings": ", ".join(f"{key}={value}" for key, value in facts.settings(item.trial.settings)),
            }
            for item in ranking.rank(comparison)
        ]
    )


def verdict(item: RankedCandidate) -> str:
    if item.trial.is_worse and item.trial.status == "measured":
        return "answers worse"
    if not item.score:
        return "no figures in common" if item.trial.status == "measured" else item.trial.status
    behind = "within the noise of the fastest" if item.is_within_noise else f"{item.behind:.0%} slower"
    is_disturbed = item.trial.measurement and any(point.is_disturbed for point in item.trial.measurement.points)
    speed = "tied" if item.is_contested else "fastest" if item.place == 1 else behind
    quality = f", answers: {item.trial.quality.verdict}" if item.trial.quality else ""
    return speed + quality + (", measured with other traffic" if is_disturbed else "")


def of_soak(soak: Soak) -> Table:
    """The worst of each stretch with one load."""
    stretches = itertools.groupby(soak.readings, lambda reading: (reading.context, reading.concurrency))
    return Table.of([_of_stretch(list(readings)) for __, readings in stretches])


def heading(goal: Goal) -> str:
    return f"{'Start' if goal == 'start' else NAMES[goal]} ({UNITS[goal]})"


def _of_point(point: Point) -> dict[str, str]:
    scores = {metric: Score(point.median(metric), getattr(point, metric)) for metric in NAMES}
    return {
        "Depth (tokens)": f"{depth(point):,}",
        "At once": str(point.concurrency),
        **{heading(metric): spread(score) if score.rounds else "" for metric, score in scores.items()},
        "Drafts kept": "" if point.acceptance is None else f"{point.acceptance:.0%}",
        "Preemptions": str(point.preemptions or ""),
        "Other traffic": "yes" if point.is_disturbed else "",
    }


def _of_stretch(readings: list[SoakSample]) -> dict[str, str]:
    def most(values: Iterable[float | None], form: str, scale: float = 1) -> str:
        known = [value for value in values if value is not None]
        return format(max(known) / scale, form) if known else ""

    return {
        "From (s)": f"{readings[0].seconds:,.0f}",
        "Context (tokens)": f"{readings[0].context:,}",
        "At once": str(readings[0].concurrency),
        "Least available (GB)": f"{min(item.available for item in readings) / GB:.1f}",
        "Swapped (GB)": most((item.swapped for item in readings), ".1f", GB),
        "GPU used (GB)": most((item.gpu_used for item in readings), ".1f", GB),
        "KV cache": most((item.cache_usage for item in readings), ".0%"),
        "Preemptions so far": most((item.preemptions for item in readings), ".0f"),
    }
