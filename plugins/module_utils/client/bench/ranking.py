"""Whether a measurement is faster than another or under a floor, by more than noise. Pure."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, replace
from typing import Literal

from .results import CandidateResult, Comparison, Goal, Measurement, Metric, Point

METRICS: tuple[Metric, ...] = ("decode", "prefill", "ttft", "throughput")
UNITS: dict[Goal, str] = {"decode": "tokens/s", "prefill": "tokens/s", "ttft": "s", "throughput": "tokens/s"}
UNITS["start"] = "s"
# Rounds of one start do not show how much one start differs from the next.
LEAST_NOISE = 0.03
ABILITIES = ["completion", "streaming", "tools", "reasoning"]
CLEAR_SHARE, CLEAR_SECONDS = 0.1, 2  # what counts as a clear gain
SAME_SIZE = 0.8  # tokenizers differ
# Student's t for 95%, by degrees of freedom from 1.
T_95 = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16, 2.14, 2.13)


@dataclass(frozen=True)
class Score:
    value: float
    rounds: list[float]

    @property
    def spread(self) -> float:
        """The rounds' standard deviation, as a share of the value."""
        return statistics.stdev(self.rounds) / self.value if self.rounds[1:] and self.value else 0


@dataclass(frozen=True)
class RankedCandidate:
    trial: CandidateResult
    place: int = 0  # 0: it has no figures
    score: Score | None = None
    behind: float = 0  # the share by which it is slower than the first
    is_within_noise: bool = False  # of the first
    is_contested: bool = False  # it is the first, but one that ties with it is clearly faster by another measure


def score(measurement: Measurement, metric: Metric) -> Score | None:
    """Over several points, their geometric mean, so that each counts alike."""
    lists = [getattr(point, metric) for point in measurement.points]
    if not lists or not all(figures and min(figures) > 0 for figures in lists):
        return None
    rounds = [statistics.geometric_mean(figures) for figures in zip(*lists, strict=False)]
    return Score(statistics.median(rounds), rounds)


def is_noise(one: Score, other: Score) -> bool:
    """Welch's test. A single round shows no difference at all."""
    if min(len(one.rounds), len(other.rounds)) < 2 or abs(one.value - other.value) <= LEAST_NOISE * one.value:
        return True
    errors = [statistics.variance(item.rounds) / len(item.rounds) for item in (one, other)]
    if not sum(errors):
        return False
    shares = (error**2 / (len(item.rounds) - 1) for error, item in zip(errors, (one, other), strict=True))
    freedom = max(1, min(len(T_95), int(sum(errors) ** 2 / sum(shares))))
    difference = abs(statistics.mean(one.rounds) - statistics.mean(other.rounds))
    return difference <= T_95[freedom - 1] * math.sqrt(sum(errors))


def held_to_current(trials: list[CandidateResult]) -> list[CandidateResult]:
    """A check that ends without a verdict fails no start. But a candidate must prove what the service has proven."""
    proven = next((trial.passed for trial in trials if trial.is_current and trial.passed), None)
    owed = [name for name in ABILITIES if name in proven] if proven else ABILITIES[:1]

    def held(trial: CandidateResult) -> CandidateResult:
        if trial.status != "measured" or not (lacking := [name for name in owed if name not in trial.passed]):
            return trial
        cause = f"It does not pass {', '.join(lacking)}{', as the service does now' if proven else ''}."
        return replace(trial, status="failed its checks", cause=cause, measurement=None)

    return list(map(held, trials))


def rank(comparison: Comparison) -> list[RankedCandidate]:
    """The fastest first, and last those that have no figures or answer worse. Other measures break a tie."""
    goal = comparison.rank_by
    if goal == "start":
        return _rank_starts(comparison.trials)
    scores = [
        (trial, score(trial.measurement, goal) if trial.measurement else None)
        for trial in _on_equal_terms([trial for trial in comparison.trials if not trial.is_worse])
    ]
    sign = 1 if goal == "ttft" else -1
    scored = sorted(((trial, own) for trial, own in scores if own), key=lambda pair: sign * pair[1].value)
    tied = [trial for trial, own in scored if is_noise(scored[0][1], own)]
    first = min(tied, key=lambda trial: sum(bool(clear_leads(other, trial)) for other in tied), default=None)
    placed = []
    for index, (trial, own) in enumerate(sorted(scored, key=lambda pair: pair[0] is not first)):
        best, is_tied = scored[0][1], index > 0 and trial in tied
        behind = 1 - min(own.value, best.value) / max(own.value, best.value)
        placed.append(RankedCandidate(trial, index + 1, own, behind, is_tied))
    placed[:1] = [
        replace(item, is_contested=any(clear_leads(other, item.trial) for other in tied)) for item in placed[:1]
    ]
    unranked = [trial for trial, own in scores if not own] + [trial for trial in comparison.trials if trial.is_worse]
    return placed + list(map(RankedCandidate, unranked))


def clear_leads(one: CandidateResult, other: CandidateResult) -> list[Metric]:
    """The measures by which one is faster, beyond the noise and by more than two starts differ."""

    def leads(metric: Metric) -> bool:
        own, theirs = (score(trial.measurement, metric) if trial.measurement else None for trial in (one, other))
        if not (own and theirs) or is_noise(own, theirs):
            return False
        return (theirs.value / own.value if metric == "ttft" else own.value / theirs.value) > 1 + CLEAR_SHARE

    return list(filter(leads, METRICS))


def _on_equal_terms(trials: list[CandidateResult]) -> list[CandidateResult]:
    """A candidate with a shorter context must not win by its shorter prompts. Only what all have done counts."""

    def size(point: Point) -> float:
        return point.prompt_tokens / max(1, len(point.ttft))

    measured = [{(p.depth, p.concurrency): size(p) for p in t.measurement.points} for t in trials if t.measurement]
    sizes = {key: [own.get(key, -1) for own in measured] for own in measured for key in own}
    common = {key for key, each in sizes.items() if min(each) >= SAME_SIZE * max(each)}

    def counted(points: list[Point]) -> list[Point]:
        if common:
            return [point for point in points if (point.depth, point.concurrency) in common]
        whole = [point for point in points if size(point) >= SAME_SIZE * max(sizes[point.depth, point.concurrency])]
        return whole if len(whole) == len(sizes) else []  # then those that fell short are not ranked

    return [
        replace(trial, measurement=replace(own, points=counted(own.points))) if (own := trial.measurement) else trial
        for trial in trials
    ]


def _rank_starts(trials: list[CandidateResult]) -> list[RankedCandidate]:
    timed = sorted((trial for trial in trials if trial.status == "measured"), key=_seconds)
    placed = [
        RankedCandidate(
            trial,
            index + 1,
            Score(_seconds(trial), [_seconds(trial)]),
            1 - _seconds(timed[0]) / _seconds(trial),
            index > 0 and _seconds(trial) - _seconds(timed[0]) < _clear_gain(trial),
        )
        for index, trial in enumerate(timed)
    ]
    return placed + [RankedCandidate(trial) for trial in trials if trial.status != "measured"]


def better_start(trials: list[CandidateResult]) -> CandidateResult | None:
    """What to use instead of the current loader. The first is the reference, and replaces one that answers wrongly."""
    timed = sorted((trial for trial in trials if trial.status == "measured"), key=_seconds)
    is_wrong = any(trial.is_current and trial.status == "answers differently" for trial in trials)
    to_beat = [trial for trial in timed if (trial.settings == trials[0].settings if is_wrong else trial.is_current)]
    sooner = (trial for trial in timed if to_beat and all(_starts_sooner(trial, other) for other in to_beat))
    return next(sooner, trials[0] if is_wrong else None)


def _starts_sooner(one: CandidateResult, other: CandidateResult) -> bool:
    """The gain must be in the weights too, since the other phases differ by chance."""
    gain = min(_seconds(other) - _seconds(one), other.start.get("weights", 0) - one.start.get("weights", 0))
    return gain >= _clear_gain(other)


def _clear_gain(over: CandidateResult) -> float:
    return max(CLEAR_SECONDS, CLEAR_SHARE * _seconds(over))


def _seconds(trial: CandidateResult) -> float:
    return sum(trial.start.values())


# Whether a server is under its floor. Noise and other requests only ever slow it down, so its best round counts.

ENOUGH_ATTEMPTS = 3
FloorVerdict = Literal["reached", "missed", "open"]


def check_floor(attempts: list[Point], metric: Metric, floor: float) -> FloorVerdict:
    rounds = [figure for point in attempts for figure in getattr(point, metric)]
    if max(rounds, default=0) >= floor:
        return "reached"
    alone = [getattr(point, metric) for point in attempts if point.is_disturbed is False and getattr(point, metric)]
    if len(alone) < ENOUGH_ATTEMPTS:
        return "open"
    clean = [figure for figures in alone for figure in figures]
    within_reach = max(max(rounds) * (1 + LEAST_NOISE), statistics.mean(clean) + 3 * statistics.stdev(clean))
    return "missed" if within_reach < floor else "open"


def why_undecided(attempts: list[Point]) -> str:
    if any(point.is_disturbed is None for point in attempts):
        return "a server of this node has no metrics, so other requests cannot be ruled out"
    if sum(not point.is_disturbed for point in attempts) < ENOUGH_ATTEMPTS:
        return "the node was busy with other work"
    return "the difference is within the noise"
