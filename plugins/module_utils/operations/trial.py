"""The node's side of a trial: one further service for a while, then all as it was. The journal never hears of it.

Its unit is only a candidate, and the others keep theirs, so a reboot ends it too.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ..common import files, humanize, serialize
from ..common.errors import FleetError, explain_any
from ..common.humanize import Progress
from ..schema.spec import Secrets
from ..schema.states import AS_DESIRED
from ..serving.checks import preflight, room
from ..serving.checks.room import MemoryTerms
from ..serving.checks.runtime_checks import RuntimeChecks
from ..serving.control import engine_ports, run_state, undo
from ..serving.control.changes import Changes
from ..serving.control.recovery import Recovery, StepsTaken
from ..serving.control.servers import Servers
from ..serving.gateway import out_of_rotation
from ..serving.state import journal, trial
from ..serving.state.journal import Entry
from ..serving.state.trial import KIND, Trial
from ..serving.supervisors.choice import supervisor_of
from ..serving.switch.entries import WantedService, entry_for
from ..system import jobs, ports, processes
from ..system.layout import Node

SERVING = "serving"  # as the job's progress
LOOK_SECONDS = 2
ABANDONED_SECONDS = 120  # without a word from the controller


@dataclass(frozen=True)
class TrialRequest:
    entry: Entry
    seconds: int
    memory: MemoryTerms
    may_stop: list[str] = field(default_factory=list)  # the user has been told of these
    warn_only: bool = False  # check: warn


@dataclass(frozen=True)
class TrialResult:
    ending: str  # why it is over
    notes: list[str]
    has_failed: bool = False


def free_port(node: Node, host: str, first: int, taken: list[int]) -> int:
    """Also not that of a service which is down or stopped, since its clients would get the trial."""
    own = {*taken, *(entry.launch.address.port for entry in journal.read(node).current.services.values())}
    for port in range(first, min(first + 200, 65536)):
        if port not in own and ports.is_free(host, port) and not ports.published_by(host, port):
            return port
    raise FleetError(f"No port from {first} up is free on {host}. Set another host or port in the service's args.")


def needs_memory_of(node: Node, wanted: WantedService, secrets: Secrets, memory: MemoryTerms) -> list[str]:
    """It changes nothing."""
    now = run_state.observe(supervisor_of(node), node, journal.read(node).current.started)
    return _in_the_way(entry_for(node, wanted, secrets, prepare=False), now, memory)


def begin(
    node: Node,
    wanted: WantedService,
    secrets: Secrets,
    seconds: int,
    memory: MemoryTerms,
    may_stop: list[str],
    warn_only: bool,
) -> str:
    """The job's name."""
    with files.locked(node.home / "trial.lock"):
        require_none(node)
        if earlier := trial.latest(node):  # it was killed, or the node was rebooted
            _forget(node, earlier.entry)
        request = TrialRequest(entry_for(node, wanted, secrets, prepare=True), seconds, memory, may_stop, warn_only)
        trial.write(node, Trial(jobs.name_of(KIND, request), request.entry))
        return jobs.start(node, KIND, request, "")


def require_none(node: Node) -> None:
    if found := trial.under_way(node):
        raise FleetError(
            f"A trial of {found.name} is running. Wait until it ends, or run vllm-fleet stop {found.name}."
        )


def latest_job(node: Node) -> str:
    """Also one that has ended. Its result says why."""
    names = (folder.name for folder in node.home.glob(f"jobs/{KIND}-*"))
    return max(names, key=lambda name: jobs.look(node, name).began, default="")


def attend(node: Node, seconds: float) -> bool:
    """Tells the trial that its controller is still there, and waits a while. Whether it goes on."""

    def is_over() -> bool:
        return not (found := trial.under_way(node)) or found.is_over

    if not is_over():
        _attendance(node).touch()
    return not processes.wait_until(is_over, seconds, 0.25)


def end(node: Node, name: str = "") -> str:
    """The job to wait for, if there is a trial, and it has this name."""
    if not (found := trial.under_way(node)) or name not in ("", found.name):
        return ""
    jobs.interrupt(node, [found.job])
    return found.job


def work(node: Node, data: serialize.Data, progress: Progress) -> TrialResult:
    request = serialize.load(TrialRequest, data)
    progress("waiting for another run")
    try:
        with undo.if_killed(node) as report:
            return _Run(node, request, progress, report).run()
    except FleetError:
        if not jobs.is_told_to_stop():
            raise
        return TrialResult("The trial was ended before anything was stopped.", [])
    finally:
        _forget(node, request.entry)


class _Run:
    def __init__(
        self, node: Node, request: TrialRequest, progress: Progress, report: Callable[[StepsTaken], None]
    ) -> None:
        self.node, self.request, self.progress, self.report = node, request, progress, report
        self.entry, self.name, self.current = request.entry, request.entry.launch.name, journal.read(node).current
        self.servers = Servers(node, progress)
        self.recovery = Recovery(self.servers, self.current)
        self.recovery.hopeless |= self.recovery.down
        self.note = Trial(jobs.name_of(KIND, request), self.entry)
        self.neighbours: dict[str, int] = {}  # their launchers

    def run(self) -> TrialResult:
        warnings: list[str] = []
        checks = RuntimeChecks(self.node, [self.name] * self.request.warn_only, self.progress, warnings)
        step = self._check(checks)
        was_told = True
        try:
            try:
                self._start(step, checks)
                ending, has_failed = self._serve(), False
            finally:  # a signal that comes after this cannot keep the others away
                was_told = jobs.is_told_to_stop()
                jobs.refuse_to_stop()
        except Exception as error:  # whatever went wrong, the others come back
            ending, has_failed = (
                f"The trial of {self.name} was ended." if was_told else explain_any(error),
                not was_told,
            )
        notes, now = self._restore(), self.recovery.observe()
        owed = (name for name in self.current.started if name not in self.recovery.down)
        if lost := [
            name for name in owed if not now[name].pid or (name in step.stop and now[name].condition not in AS_DESIRED)
        ]:
            notes.append(f"{', '.join(lost)} is not serving again. Run vllm-fleet start {lost[0]}.")
        return TrialResult(ending, [*warnings, *notes], has_failed or bool(lost))

    def _check(self, checks: RuntimeChecks) -> Changes:
        self.progress(f"{self.name}: checking")
        if self.name in self.current.services:
            raise FleetError(f"This node has a service named {self.name}. Give the trial another name.")
        stops = _in_the_way(self.entry, self.recovery.observe(), self.request.memory)
        if unsaid := sorted(set(stops) - set(self.request.may_stop)):
            raise FleetError(
                f"Memory use has changed, and {self.name} now also needs the memory of {', '.join(unsaid)}. Nothing "
                "was stopped. Try again."
            )
        step = Changes(stops, {self.name: ""})
        preflight.check_without_consent(self.node, self.servers.supervisor, {self.name: self.entry}, step)
        checks.before_stop([self.entry], self.current)
        _require_wanted()
        return step

    def _start(self, step: Changes, checks: RuntimeChecks) -> None:
        self.report(StepsTaken([step], [self.name]))
        self._write(stops=step.stop)
        engine_ports.prepare(self.node, {self.name: self.entry})
        for name in step.stop:
            self.servers.drain(self.current.started[name])
            self.servers.stop(name)
        self.neighbours = {name: pid for name, pid in self._launchers().items() if name in self.current.servers}
        checks.after_stop([self.entry])
        self.servers.start(self.entry)

    def _serve(self) -> str:
        own, deadline = self._launchers().get(self.name), time.monotonic() + self.request.seconds
        _attendance(self.node).touch()
        self._write(ends_at=time.time() + self.request.seconds)
        self.progress(SERVING)
        heard, heard_at = 0, time.monotonic()
        while True:
            _require_wanted()
            now = self._launchers()
            if not own or now.get(self.name) != own:
                raise FleetError("\n".join([f"{self.name} has died.", *self.servers.complaints(self.entry)]))
            if lost := sorted(name for name, pid in self.neighbours.items() if now.get(name) != pid):
                raise FleetError(f"{', '.join(lost)} went down beside {self.name}, so the trial was ended.")
            if (latest := _attendance(self.node).stat().st_mtime_ns) != heard:
                heard, heard_at = latest, time.monotonic()
            if time.monotonic() - heard_at > ABANDONED_SECONDS:
                return f"The trial of {self.name} was ended, because the connection to `vllm-fleet try` was lost."
            if time.monotonic() >= deadline:
                return f"The trial's time is over ({humanize.duration(self.request.seconds)})."
            time.sleep(LOOK_SECONDS)

    def _restore(self) -> list[str]:
        """Its own requests are not waited for, because the others' clients are waiting."""
        with contextlib.suppress(OSError):
            self._write(is_over=True)
        self.recovery.attempt(f"Stopping {self.name}", partial(self.servers.stop, self.name))
        self.servers.progress = lambda text: self.progress(f"restoring {text}")
        notes = self.recovery.finish()
        engine_ports.keep(self.node, self.current.started)
        return notes

    def _launchers(self) -> dict[str, int]:
        return {name: status.pid for name, status in self.servers.supervisor.statuses().items() if status.pid}

    def _write(self, **changes: object) -> None:
        self.note = replace(self.note, **changes)  # type: ignore[arg-type]
        trial.write(self.node, self.note)


def _require_wanted() -> None:
    """A check that tolerates errors may have swallowed the signal's."""
    if jobs.is_told_to_stop():
        raise FleetError("The job was told to stop.")


def _in_the_way(entry: Entry, now: dict[str, run_state.RunState], memory: MemoryTerms) -> list[str]:
    names = room.in_the_way(entry, now, memory)
    for name in names:
        if (other := now[name].entry) and other.launch.head:  # only there can its requests be waited for
            raise FleetError(
                f"{entry.launch.name} needs the memory of {name}, which is a rank for {other.launch.head}. "
                f"Try it on {other.launch.head}, or run vllm-fleet stop {name} first."
            )
    return names


def _forget(node: Node, entry: Entry) -> None:
    """Its revision holds secrets. After a reboot, it may have become a service with that very revision."""
    name = entry.launch.name
    if not any((kept.launch.name, kept.revision) == (name, entry.revision) for kept in journal.read(node).entries):
        out_of_rotation.end(node, name)
        files.remove(node.revision(name, entry.revision))
    for path in (trial.path(node), _attendance(node)):
        path.unlink(missing_ok=True)


def _attendance(node: Node) -> Path:
    return node.home / "trial.attended"
