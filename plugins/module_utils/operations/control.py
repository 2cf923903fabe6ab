"""Stopping, starting and restarting one verified service by hand. Each is a job, and none changes the journal."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from ..client.health.report import Report
from ..common import serialize
from ..common.errors import FleetError, explain_any
from ..common.humanize import Progress
from ..serving.checks import preflight
from ..serving.control import changes, front, pauses, undo
from ..serving.control.recovery import Recovery
from ..serving.control.servers import Servers, check_running, wake
from ..serving.gateway import out_of_rotation
from ..serving.multinode.barrier import Barrier, BarrierSettings
from ..serving.state import journal
from ..serving.state.journal import Entry, State
from ..system import jobs
from ..system.layout import Node

Verb = Literal["stop", "start", "restart"]
KIND = "control"


@dataclass(frozen=True)
class ControlRequest:
    verb: Verb
    service: str


@dataclass(frozen=True)
class ControlResult:
    was_serving: bool = False  # so a start had nothing to do
    report: Report = field(default_factory=lambda: Report([]))


def begin(node: Node, request: ControlRequest) -> str:
    """The job's name. A stop does not wait for the end of a start that takes ten minutes."""
    if request.verb == "stop":
        starts = (ControlRequest("start", request.service), ControlRequest("restart", request.service))
        jobs.interrupt(node, [jobs.name_of(KIND, start) for start in starts])
    return jobs.start(node, KIND, request, "")


def work(node: Node, data: serialize.Data, progress: Progress) -> ControlResult:
    request = serialize.load(ControlRequest, data)
    progress("waiting for another run")
    with undo.if_killed(node):
        current = journal.read(node).current
        if not (entry := current.started.get(request.service)):
            raise FleetError(f"Another run has stopped or removed {request.service} in the meantime.")
        control = _Control(node, current, entry, progress)
        if request.verb == "stop":
            return control.stop()
        if not entry.launch.front:
            return control.start(anew=request.verb == "restart")
        was_ready = control.start_launcher(anew=request.verb == "restart")
    progress(f"{request.service}: waiting for its start")  # as any request does, so only those go that must
    report = wake(node, entry)
    report = check_running(node, entry, quick=False) if report.ok else report
    if report.failures:
        raise FleetError("\n".join(f"{request.service}: {failure}" for failure in report.failures))
    return ControlResult(was_ready, report)


class _Control:
    def __init__(self, node: Node, current: State, entry: Entry, progress: Progress) -> None:
        self.node, self.current, self.entry, self.name = node, current, entry, entry.launch.name
        self.progress, self.barrier = progress, Barrier(_terms(entry), progress)
        self.servers = Servers(node, self._while_all_is_well)
        self.recovery = Recovery(self.servers, current)
        self.before = self.recovery.observe()[self.name]

    def stop(self) -> ControlResult:
        self.servers.supervisor.check(will_start=False)
        if self.before.pid:
            self.servers.drain(self.entry)
        pauses.begin(self.node, self.name)
        try:
            self.servers.stop(self.name)
        finally:
            self._keep()
        return ControlResult()

    def start(self, anew: bool) -> ControlResult:
        anew, was_ready = anew or not self.before.runs_as_verified, self.before.condition == "ready"
        try:
            self.barrier.form()
            if anew:
                self._check()
            self.barrier.wait_for_all("finish its checks")
            if anew and self.before.pid:
                self.servers.drain(self.entry)
            self.barrier.wait_for_all("let running requests finish")
            if anew and self.before.unit:
                self.servers.stop(self.name)  # and sees its GPU memory freed
            self.barrier.wait_for_all("stop its servers")
            mark = self.servers.supervisor.log_mark(self.name)
            report = self.servers.start(self.entry) if anew else self.servers.prove(self.entry, mark)
            self.barrier.wait_for_all("verify its servers")
        except Exception as error:
            reason = (
                f"The start of {self.name} was cancelled, because the service was stopped."
                if jobs.is_told_to_stop()
                else explain_any(error)
            )
            self.barrier.leave(reason.partition("\n")[0])
            raise FleetError("\n".join([reason, *self._after_failure()])) from None
        self.barrier.leave()
        out_of_rotation.end(self.node, self.name)
        self._keep()
        return ControlResult(was_ready and not anew, report)

    def start_launcher(self, anew: bool) -> bool:
        """Of an on-demand service. Whether its server is ready."""
        try:
            if anew or not self.before.runs_as_verified:
                self._check()
                self.servers.close(self.entry)
                self.servers.stop(self.name)
                self.servers.start_idle(self.entry)
        finally:
            self._keep()
        front.require(self.node, self.servers.supervisor, self.entry)
        return self.servers.signals(self.entry).phase == "ready"

    def _while_all_is_well(self, text: str) -> None:
        self.barrier.require()
        self.progress(text)

    def _check(self) -> None:
        """Its port and its memory may have been taken since it last started."""
        self.progress(f"{self.name}: checking")
        step = changes.Changes([self.name] if self.before.unit else [], {self.name: ""})
        preflight.check_without_consent(self.node, self.servers.supervisor, self.current.services, step)

    def _after_failure(self) -> list[str]:
        """One that was stopped by hand is so again. Any other is left to its supervisor, which goes on trying."""
        is_wanted = not jobs.is_told_to_stop()
        jobs.refuse_to_stop()
        now = self.recovery.observe()[self.name]
        if self.before.is_paused:
            self.recovery.attempt(f"Stopping {self.name}", partial(self.servers.stop, self.name))
        elif is_wanted and not self.before.is_down and now.is_down and not now.has_failed:  # only our stop succeeded
            self.recovery.attempt(f"Starting {self.name}", partial(self.servers.supervisor.start, self.entry))
        self.recovery.attempt("Opening it to the gateway", partial(out_of_rotation.end, self.node, self.name))
        self.recovery.attempt("Restoring the units", self._keep)
        return [*self.recovery.notes, self.recovery.serving()]

    def _keep(self) -> None:
        front.keep(self.node, self.servers.supervisor, self.current.started)


def _terms(entry: Entry) -> BarrierSettings:
    """The ranks of one model start together, as in a switch."""
    if not (span := entry.launch.span):
        return BarrierSettings()
    return BarrierSettings(serialize.digest([KIND, span.agreement]), span.partners(span.barrier_port), len(span.hosts))
