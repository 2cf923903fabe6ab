"""A service's speed in words, against its earlier baseline and against the host that it is a copy of."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ...module_utils.client.bench import ranking
from ...module_utils.client.bench.results import Baseline, Measurement, Metric
from ..lockfile.measurements import KEPT_BASELINES, Measurements

METRICS: tuple[Metric, ...] = ("decode", "prefill")
CLEAR = 0.1
Original = tuple[str, Measurements] | None


class Remark(NamedTuple):
    text: str
    is_slowdown: bool = False


def record(kept: Measurements, name: str, new: Baseline, original: Original) -> list[Remark]:
    """The last baseline is always that of what runs, so after a rollback an earlier one moves to the end."""
    history = kept.baselines.get(name, [])
    if new in history and history[-1].revision == new.revision:
        return []
    kept.baselines[name] = [*(item for item in history if item != new), new][-KEPT_BASELINES:]
    if name in kept.outdated:
        kept.outdated.remove(name)
    if new in history:
        return []
    sound = [item.measurement for item in history if not _is_disturbed(item.measurement)]
    return list(_remarks(name, new.measurement, sound[-1] if sound else None, original, "before"))


def mark_outdated(kept: Measurements, revisions: dict[str, str]) -> None:
    last = {name: history[-1].revision for name, history in kept.baselines.items() if history}
    kept.outdated[:] = [name for name, revision in revisions.items() if last.get(name, revision) != revision]


def recheck(kept: Measurements, name: str, now: Baseline, original: Original) -> list[Remark]:
    """A sound baseline stays, or a slow decline would never show."""
    history = kept.baselines.get(name, [])
    if not history or history[-1].revision != now.revision or _is_disturbed(history[-1].measurement):
        return record(kept, name, now, original)
    then = history[-1].measurement
    return list(_remarks(name, now.measurement, then, original, f"on {then.time[:10]}"))


def _remarks(
    name: str, now: Measurement, before: Measurement | None, original: Original, when: str
) -> Iterator[Remark]:
    scores = {metric: own for metric in METRICS if (own := ranking.score(now, metric))}
    figures = ", ".join(f"{metric} {own.value:.1f} tokens/s (±{own.spread:.0%})" for metric, own in scores.items())
    if not figures:
        return
    yield Remark(f"{name}: {figures}{', measured beside other requests' if _is_disturbed(now) else ''}")
    if before and (changed := _changes(now, before)):
        is_slower = any(share < 1 - CLEAR for share in changed.values())
        lead = f"{name} is clearly slower" if is_slower else f"{name} runs at a different speed"
        yield Remark(f"{lead} than {when}: {_worded(changed)}.", is_slower and not _is_disturbed(now))
    if original and (theirs := original[1].latest(name)):
        changed = _changes(now, theirs.measurement)
        how = f"against {original[0]}: {_worded(changed)}" if changed else f"is as fast as on {original[0]}"
        yield Remark(f"{name} {how}{'' if changed else ', within the noise'}.")


def _changes(now: Measurement, other: Measurement) -> dict[Metric, float]:
    """As shares of the other's speed, where they are more than noise."""
    is_alike = [point.depth for point in now.points] == [point.depth for point in other.points]
    metrics = METRICS if is_alike else METRICS[:1]  # the rate of prefill depends on the prompt's length
    pairs = {metric: (ranking.score(now, metric), ranking.score(other, metric)) for metric in metrics}
    return {
        metric: own.value / theirs.value
        for metric, (own, theirs) in pairs.items()
        if own and theirs and not ranking.is_noise(theirs, own)
    }


def _worded(changes: dict[Metric, float]) -> str:
    return ", ".join(f"{metric} {share - 1:+.0%}" for metric, share in changes.items())


def _is_disturbed(measurement: Measurement) -> bool:
    return any(point.is_disturbed for point in measurement.points)
