"""Whether one build is worse than another, and which of many is the first that is. Pure."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from ...client.bench import quality, ranking
from ...client.bench.results import CandidateResult, Metric

Symptom = Literal["", "fails to start", "fails a check", "fails under load", "answers worse", "is slower"]
Mark = Literal["good", "bad", "skip"]
FAILURES: dict[str, Symptom] = {
    "failed to start": "fails to start",
    "failed its checks": "fails a check",
    "not measured": "fails under load",
}
METRICS: tuple[Metric, ...] = ("decode", "prefill")
# Shares of speed. Identical starts on a Spark differ by the first, and no noise explains the second.
START_NOISE, BEYOND_NOISE = 0.07, 0.3
T_99 = {2: 9.92, 3: 4.60, 4: 3.71}  # Student's t for 99%, by the starts of each build
MOST_STARTS = max(T_99)


@dataclass(frozen=True)
class Judgement:
    symptom: Symptom = ""
    detail: str = ""
    unknown: str = ""  # what could not be compared
    metric: Metric = "decode"  # in which it is slower
    is_open: bool = False  # it seems slower, and only more starts can tell


def judge(references: list[CandidateResult], own: list[CandidateResult]) -> Judgement:
    """Each list has the starts of one build."""
    working = [replace(item, is_current=True) for item in references if item.status == "measured"]
    proven = working[0] if working else replace(references[0], is_current=True)
    for trial in own:
        trial = ranking.held_to_current([proven, trial])[1]
        is_unmeasurable = trial.status == "not measured" and trial.passed and not working  # as an embedding model
        if trial.status != "measured" and not is_unmeasurable:
            return Judgement(FAILURES[trial.status], trial.cause)
    if not working:
        return Judgement(
            unknown=f"There is no working build to compare it with: {proven.name} {proven.status}. {proven.cause}"
        )
    answers = quality.judge(working, own[0])
    if answers.verdict == "worse":
        return Judgement("answers worse", answers.reason)
    speeds = [
        found for metric in METRICS if (found := _speed(speeds_of(working, metric), speeds_of(own, metric), metric))
    ]
    unknown = [answers.reason] * (answers.verdict != "same") + ["Its speed could not be measured."] * (not speeds)
    unknown += [item.unknown for item in speeds if item.unknown]
    worst = max(speeds, key=lambda item: (bool(item.symptom), item.is_open), default=Judgement())
    detail = [item.detail for item in speeds] + [answers.reason] * (answers.verdict == "same")
    return replace(worst, detail=" ".join(detail), unknown=" ".join(unknown))


def speeds_of(starts: list[CandidateResult], metric: Metric) -> list[float]:
    """As logarithms, whose differences are shares."""
    scores = (ranking.score(item.measurement, metric) for item in starts if item.measurement)
    return [math.log(score.value) for score in scores if score]


def _speed(before: list[float], after: list[float], metric: Metric) -> Judgement | None:
    if not (starts := min(len(before), len(after))):
        return None
    old, new = statistics.fmean(before), statistics.fmean(after)
    loss = -math.expm1(new - old)
    detail = f"{metric.capitalize()}: {math.exp(old):.1f} -> {math.exp(new):.1f} tokens/s ({-loss:+.0%})."
    if loss <= START_NOISE:
        return Judgement(detail=detail)
    is_clear = loss > BEYOND_NOISE
    if starts > 1:
        error = math.sqrt((statistics.variance(before) + statistics.variance(after)) / starts)
        is_clear |= old - new > T_99[starts] * error
    if is_clear:
        return Judgement("is slower", detail, metric=metric)
    doubt = f"The measurements vary too much to tell whether its {metric} is slower."
    return Judgement(detail=f"{detail[:-2]}, within the noise).", unknown=doubt, is_open=starts < MOST_STARTS)


def mark(
    fault: Judgement, good: list[CandidateResult], bad: list[CandidateResult], own: list[CandidateResult]
) -> Mark | None:
    """For the fault that `bad` has. Another fault that hides it is no answer. None: it takes one more start."""
    found = judge(good, own)
    if fault.symptom == "is slower":
        if len(speeds := speeds_of(own, fault.metric)) < len(own):
            return "skip"
        fast, slow = (statistics.fmean(speeds_of(end, fault.metric)) for end in (good, bad))
        way = (fast - statistics.fmean(speeds)) / (fast - slow)
        if abs(way - 0.5) * (fast - slow) < 2 * START_NOISE / math.sqrt(len(speeds)):
            return None if len(own) < MOST_STARTS else "skip"
        return "bad" if way > 0.5 else "good"
    if found.symptom == fault.symptom:
        sought, seen = _causes(fault), _causes(found)
        return "bad" if sought & seen or sought == seen else "skip"
    stages = list(FAILURES.values())
    before = stages[: stages.index(fault.symptom)] if fault.symptom in stages else stages
    is_unproven = any(trial.status == "not measured" and not trial.passed for trial in own)
    is_unjudged = fault.symptom == "answers worse" and quality.judge(good, own[0]).verdict != "same"
    return "skip" if found.symptom in before or is_unproven or is_unjudged else "good"


def _causes(found: Judgement) -> set[str]:
    """What tells two faults with one symptom apart. The rest of the text differs from build to build."""
    text = found.detail
    if found.symptom == "fails to start":  # the diagnosis, or else the exceptions
        return set(re.findall(r"\A.* \[([\w-]+)\](?:\n|$)", text) or re.findall(r"\w+(?:Error|Exception)\b", text))
    if found.symptom == "fails a check":
        if lacking := re.match(r"It does not pass (.*?)(?:, as the service does now)?\.$", text):
            return set(lacking[1].split(", "))
        return set(re.findall(r"(?m)^([a-z][\w -]*): ", text))
    return set(re.findall(r"(?:The host )?went down while it ran", text))


def bisection_starts(count: int) -> tuple[int, int]:
    """For that many builds, without the service's own: if each start tells, and at most."""
    tried = 2 + math.ceil(math.log2(count - 1))
    return tried, tried * MOST_STARTS


def search(count: int, test: Callable[[int], Mark]) -> tuple[int, int]:
    """The last good build and the first bad one, given that 0 is good and the last is bad. Any between were skipped."""
    good, bad, skipped = 0, count - 1, set[int]()
    while left := [index for index in range(good + 1, bad) if index not in skipped]:
        middle = left[len(left) // 2]
        if (found := test(middle)) == "skip":
            skipped.add(middle)
        else:
            good, bad = (middle, bad) if found == "good" else (good, middle)
    return good, bad
