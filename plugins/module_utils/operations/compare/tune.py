"""Runs the search for faster settings with real starts. Each is kept, so a later run goes over them in no time."""

from __future__ import annotations

import functools
import time
from dataclasses import dataclass, replace

from ...client.bench import quality, ranking, search, workloads
from ...client.bench.results import CandidateResult, Load
from ...client.bench.tuning import Start, Step, Tuning
from ...common import files
from ...common.errors import FleetError
from ...common.humanize import duration
from ...common.serialize import Data
from ...schema.merging import merge
from ...serving.state import starts
from ...serving.state.revisions import Revision
from .trials import PreparedCandidate, Template, Trials, kept_at

ANSWERS_SECONDS = 20  # at the least
BROKEN_OFF = "It was cancelled after"


@dataclass(frozen=True)
class TuneRequest:
    steps: list[Step]
    load: Load
    budget: int  # seconds


@dataclass(frozen=True)
class TuneResult:
    tuning: Tuning
    keys: list[str]  # for `trials.forget`


class OutOfTime(FleetError):
    pass


class Tuner:
    def __init__(self, runner: Trials, template: Template, request: TuneRequest) -> None:
        self.runner, self.template, self.request = runner, template, request
        self.taken: list[CandidateResult] = []
        self.keys: list[str] = []
        self.spent = 0.0

    def run(self) -> TuneResult:
        self.runner.revisions.add(self.template.prepared.revision)
        self._require_time()
        found = search.Search(self.request.steps, self.request.budget, self._attempt).run()
        measured = [trial.measurement for trial in self.taken if trial.measurement]
        notes = measured[0].notes if measured else []
        if disturbed := sum(any(point.is_disturbed for point in item.points) for item in measured):
            notes = [
                *notes,
                f"The node was busy with other work during {disturbed} of these starts, which adds to the noise.",
            ]
        return TuneResult(replace(found, args=self._args(tuple(found.best)), notes=notes), self.keys)

    def _require_time(self) -> None:
        name, entry = self.runner.name, self.runner.current.services.get(self.runner.name)
        earlier = starts.read(Revision.of(self.runner.node, name, entry.revision)) if entry else []
        seconds = min((sum(start.own_seconds.values()) for start in earlier), default=0)
        with_measurement = seconds + workloads.BUDGET_SHARE * self.request.budget + ANSWERS_SECONDS
        if seconds and (least := search.least_budget(with_measurement)) > self.request.budget:
            raise FleetError(
                f"The budget is too short: trying and confirming one setting takes {search.LEAST_STARTS} starts of "
                f"{name}. Nothing was stopped. Give a budget well above {duration(least)}."
            )

    def _args(self, choice: search.Choice) -> Data:
        return functools.reduce(merge, (step.args for step in self.request.steps if step.name in choice), {})

    def _attempt(self, choice: search.Choice, wants_quality: bool, limit: float) -> Start:
        start, own = Start(list(choice), 0), self.template.service.args
        title = f"start {len(self.taken) + 1}, {start.name}"
        args = {flag: merge(own.get(flag), value) for flag, value in self._args(choice).items()}
        candidate = replace(
            self.runner.vary(self.template, title, self.request.load, args), wants_quality=wants_quality
        )
        trial, seconds = self._take(candidate, limit)
        self.taken.append(replace(trial, is_current=not choice))
        first, trial = self.taken[0], ranking.held_to_current([self.taken[0], self.taken[-1]])[1]
        start = replace(start, seconds=seconds, cause=trial.cause, is_broken_off=BROKEN_OFF in trial.cause)
        if not (trial.measurement and first.measurement):
            return start
        if choice and (loss := workloads.loss(first.measurement, trial.measurement)):
            return replace(start, cause=loss)
        speed, by_kind = workloads.speeds(first.measurement, trial.measurement)
        references = [item for item in self.taken if item.is_current and item.answers]
        verdict = quality.judge(references, trial) if wants_quality else None
        return replace(start, speed=speed, by_kind=by_kind, quality=verdict)

    def _take(self, candidate: PreparedCandidate, limit: float) -> tuple[CandidateResult, float]:
        """With the seconds that it took, in this run or an earlier one. Its progress is where it can be broken off."""
        began, progress = time.monotonic(), self.runner.progress

        def watched(text: str) -> None:
            progress(text)
            if time.monotonic() - began > max(limit, 1):
                self.runner.progress = progress
                raise OutOfTime(f"{BROKEN_OFF} {duration(time.monotonic() - began)}, to stay within the time budget.")

        self.runner.progress = watched
        try:
            trial = self.runner.take(
                candidate, f"{candidate.title} ({self.spent / self.request.budget:.0%} of the budget)"
            )
        except OutOfTime as error:
            trial = CandidateResult(candidate.title, {}, "not measured", str(error))
        finally:
            self.runner.progress = progress
        self.keys += [candidate.key, f"{candidate.key}-time"]
        path = kept_at(self.runner.node, self.keys[-1])
        seconds = max((files.read_json(path) or {}).get("seconds", 0), round(time.monotonic() - began, 1))
        files.write_json(path, {"seconds": seconds})
        self.spent += seconds
        return trial, seconds
