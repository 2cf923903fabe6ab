"""One candidate after another in a service's place, then the service again.

Each result is kept on the node until a controller has saved it, so that a later run takes up where this one ended.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...artifacts.pin import Staged
from ...client.bench import answers
from ...client.bench.results import CandidateResult, Load
from ...client.health.client import Client
from ...client.health.report import Report
from ...client.health.server import Server
from ...client.health.verify import verify
from ...common import files, serialize
from ...common.errors import FleetError, redact
from ...common.humanize import Progress
from ...schema.spec import Service
from ...schema.states import AS_DESIRED
from ...serving.checks import preflight
from ...serving.control import changes, run_state
from ...serving.control.recovery import Recovery
from ...serving.control.servers import FailedChecks, Servers
from ...serving.launch.launch import RUNTIME
from ...serving.rendering import launches
from ...serving.state import journal, starts
from ...serving.state.journal import Entry
from ...serving.state.revisions import Revision
from ...serving.switch.baseline import SpeedCheck
from ...serving.switch.entries import WantedService, entry_for
from ...system import jobs, processes
from ...system.facts import Observed
from ...system.layout import Node

KEPT_SECONDS = 3 * 24 * 3600
RECORD_SECONDS = 10  # for a launcher to write down its start
WENT_DOWN = "The host went down while it ran, so it is not tried again in this comparison."


@dataclass(frozen=True)
class PreparedCandidate:
    title: str
    entry: Entry  # on a loopback port of its own, so that no client reaches it
    load: Load | None  # None: its speed is not measured, and its start is timed
    in_place: str = ""  # the revision of a running server that is the same but for its address
    wants_quality: bool = True  # its answers are taken, for `quality.judge`
    own_key: str = ""  # for a result that is looked up before the candidate can be prepared

    @property
    def key(self) -> str:
        return self.own_key or serialize.digest([self.entry.launch, self.load, self.title, self.wants_quality])


@dataclass(frozen=True)
class Template:
    """A service on its port apart, from which the node makes further candidates by itself."""

    service: Service
    staged: dict[str, Staged]  # by slot
    machine: Observed
    prepared: Entry  # its revision has the secrets


def kept_at(node: Node, key: str) -> Path:
    return node.home / "trials" / f"{key}.json"


def kept(node: Node, key: str) -> CandidateResult | None:
    stored = files.read_json(kept_at(node, key)) or {}
    if "trial" in stored:
        return serialize.load(CandidateResult, stored["trial"])
    # It may well be what froze the host.
    return _result("not measured", WENT_DOWN) if stored and stored["boot"] != processes.boot_id() else None


def forget(node: Node, keys: list[str]) -> None:
    for path in node.home.glob("trials/*.json"):
        if path.stem in keys or time.time() - path.stat().st_mtime > KEPT_SECONDS:
            path.unlink()


_result = partial(CandidateResult, "", {})  # its name and its settings are filled in later


def _passed(report: Report) -> CandidateResult:
    return _result("measured", passed=[check.name for check in report.checks if check.status == "passed"])


class Trials:
    def __init__(self, node: Node, service: str, progress: Progress) -> None:
        """Made under the switch lock, before anything is stopped."""
        self.node, self.progress, self.name, self.current = node, progress, service, journal.read(node).current
        self.revisions: set[str] = set()  # of the candidates
        self.servers, self.began = Servers(node, progress), 0.0
        self.speed_check = SpeedCheck(node, self.current.services, progress)
        self.recovery = Recovery(self.servers, self.current)
        self.recovery.hopeless |= self.recovery.down - {self.name}
        self.neighbours = set(self.current.started) - self.recovery.down - {self.name}

    def take(self, candidate: PreparedCandidate, label: str = "") -> CandidateResult:
        """Its kept result, or else a new one. `label` stands before the job's progress."""
        self._announce(label or candidate.title)
        self.revisions.add(candidate.entry.revision)
        return replace(kept(self.node, candidate.key) or self._try(candidate), name=candidate.title)

    def vary(
        self, template: Template, title: str, load: Load | None, args: serialize.Data, runtime: Staged | None = None
    ) -> PreparedCandidate:
        """Each of `args` replaces the flag as a whole, and None removes it. `runtime` is of the template's kind."""
        base, staged = template.prepared, {**template.staged, **({RUNTIME: runtime} if runtime else {})}
        flags = {flag: value for flag, value in {**template.service.args, **args}.items() if value is not None}
        secrets = Revision.of(self.node, self.name, base.revision).secrets
        launch = launches.build(replace(template.service, args=flags), secrets, staged, template.machine)
        settings = {**base.record.settings, "args": flags}
        record = replace(base.record, settings=settings, runtime=staged[RUNTIME].pin)
        wanted = WantedService(replace(launch, expectation=base.launch.expectation), record)
        entry = entry_for(self.node, wanted, secrets, prepare=True)
        self.revisions |= {base.revision, entry.revision}
        return PreparedCandidate(title, entry, load)

    def down(self) -> list[str]:
        """After `restore`, the services that should serve again, and do not."""
        owed = [entry for name, entry in self.current.started.items() if name == self.name or name in self.neighbours]
        seen = {entry.launch.name: self._observe(entry) for entry in owed}
        return [name for name, now in seen.items() if not now.is_paused and now.condition not in AS_DESIRED]

    def _announce(self, title: str) -> None:
        self.servers.progress = self.speed_check.progress = lambda text: self.progress(
            f"{title}: {text.removeprefix(f'{self.name}: ')}"
        )

    def _try(self, candidate: PreparedCandidate) -> CandidateResult:
        trial = self._in_place(candidate) or self._in_turn(candidate)
        if jobs.is_told_to_stop():
            raise FleetError("The comparison was told to stop. Run it again to continue.")
        if trial.status != "refused":
            files.write_json(self._path(candidate), {"trial": serialize.dump(trial)})
        return trial

    def _in_place(self, candidate: PreparedCandidate) -> CandidateResult | None:
        """Spares a start, unless the server has other work."""
        if not self.is_running(candidate):
            return None
        original = self.current.started[self.name]
        launch, key = original.launch, Revision.of(self.node, self.name, original.revision).api_key
        self.speed_check.progress("verifying")
        if (report := verify(launch.url, launch.expectation, key)).failures:
            return None
        trial = self._measured(original, candidate, report) if candidate.load else _passed(report)
        points = trial.measurement.points if trial.measurement else []
        is_clean = trial.status == "measured" and all(point.is_disturbed is False for point in points)
        return self._with_answers(original, candidate, trial) if is_clean or jobs.is_told_to_stop() else None

    def _in_turn(self, candidate: PreparedCandidate) -> CandidateResult:
        entry, step = candidate.entry, changes.Changes([self.name], {self.name: ""})
        try:
            preflight.check(self.node, self.servers.supervisor, {self.name: entry}, step, preflight.Consent())
        except FleetError as error:
            return _result("refused", str(error))
        if original := self.current.started.get(self.name):
            self.servers.drain(original)
        self.servers.stop(self.name)
        files.write_json(self._path(candidate), {"boot": processes.boot_id()})
        before, self.began = self._neighbours(), time.time()
        try:
            trial = self._with_answers(entry, candidate, self._measured(entry, candidate, self.servers.start(entry)))
        except FailedChecks as error:
            trial = _result("failed its checks", error.failures)
        except FleetError as error:
            trial = _result("failed to start", str(error))
        if lost := sorted(name for name, pid in self._neighbours().items() if before[name] not in (0, pid)):
            self.servers.stop(self.name)
            self.recovery.restore(lost)
            self.recovery.hopeless -= set(lost)
            return _result("not measured", f"{', '.join(lost)} went down while it ran.")
        return trial

    def _measured(self, entry: Entry, candidate: PreparedCandidate, report: Report) -> CandidateResult:
        trial = _passed(report)
        try:
            if candidate.load:
                trial = replace(trial, measurement=self.speed_check.measure(entry, candidate.load))
            else:
                trial = replace(trial, start=self._start_seconds(entry))
        except FleetError as error:
            return replace(trial, status="not measured", cause=str(error))
        return trial

    def _with_answers(self, entry: Entry, candidate: PreparedCandidate, trial: CandidateResult) -> CandidateResult:
        if not candidate.wants_quality or trial.status != "measured" or jobs.is_told_to_stop():
            return trial
        launch, revision = entry.launch, Revision.of(self.node, self.name, entry.revision)
        self.servers.progress("collecting its answers for the quality check")
        client = Client(launch.url, launch.health.request_timeout, revision.api_key, launch.expectation.own_certificate)
        given = answers.ask(Server(client, launch.expectation), serialize.digest(entry.record.models["model"]))
        return replace(trial, answers=replace(given, lacks=redact(given.lacks, revision.secrets.values)))

    def _start_seconds(self, entry: Entry) -> dict[str, float]:
        revision = Revision.of(self.node, self.name, entry.revision)
        processes.wait_until(lambda: starts.since(revision, self.began), RECORD_SECONDS)
        if not (start := starts.since(revision, self.began)):
            raise FleetError("Its launcher could not record the start. Is the disk full?")
        return start.own_seconds

    def _neighbours(self) -> dict[str, int]:
        return {name: seen.pid for name, seen in self.recovery.observe().items() if name in self.neighbours}

    def restore(self) -> list[str]:
        jobs.refuse_to_stop()
        self._announce(f"restoring {self.name}")
        for path in self.node.home.glob("trials/*.json"):
            if (files.read_json(path) or {}).get("boot") == processes.boot_id():  # the host has not rebooted since
                path.unlink()
        self.recovery.withdraw([self.name])
        notes = self.recovery.finish()
        states = journal.read(self.node).states
        used = {state.services[self.name].revision for state in states if self.name in state.services}
        for revision in self.revisions - used:
            files.remove(self.node.revision(self.name, revision))  # it holds secrets
        return notes

    def is_running(self, candidate: PreparedCandidate) -> bool:
        original = self.current.started.get(self.name)
        return bool(
            original and original.launch.revision == candidate.in_place and self._observe(original).runs_as_verified
        )

    def _observe(self, entry: Entry) -> run_state.RunState:
        return run_state.observe_one(self.servers.supervisor, self.node, entry)

    def _path(self, candidate: PreparedCandidate) -> Path:
        return kept_at(self.node, candidate.key)
