"""What became of a server under a soak, and getting it to serve again."""

from __future__ import annotations

import collections
import time

from ...client.health.verify import is_ready, verify
from ...client.logs import diagnosis
from ...common import files, humanize
from ...common.errors import explain_any, redact
from ...common.humanize import Progress
from ...serving.control.recovery import Recovery
from ...serving.control.servers import Servers
from ...serving.state import journal
from ...serving.state.journal import Entry
from ...serving.state.revisions import Revision
from ...serving.state.units import STOP_GRACE
from ...system import processes
from ...system.layout import Node
from .timeline import Timeline

ANSWERED = 'HTTP/1.1" 200'  # the soak's own requests fill the log
LOOKS_OF_LOG = 600  # a day's log of requests is too much to read


class Restarter:
    def __init__(self, node: Node, entry: Entry, progress: Progress) -> None:
        """Made before the load begins."""
        self.launch, self.name, self.progress = entry.launch, entry.launch.name, progress
        self.revision, self.servers = Revision.of(node, self.name, entry.revision), Servers(node, progress)
        self._recovery = Recovery(self.servers, journal.read(node).current)
        self._recovery.hopeless |= self._recovery.down
        self.pid = self._recovery.observe()[self.name].pid
        self.is_frozen = False
        self._launcher, self._incidents, self._needs_restart = processes.get(self.pid), self.revision.incidents, False
        self._marks: collections.deque[tuple[str, float]] = collections.deque(maxlen=LOOKS_OF_LOG)

    @property
    def is_alive(self) -> bool:
        """The same server, and not one that the supervisor has started since."""
        return self._launcher is not None and processes.is_alive(self._launcher)

    def mark_log(self) -> None:
        self._marks.append((self.servers.supervisor.log_mark(self.name), time.monotonic()))

    def examine(self, timeline: Timeline) -> None:
        """It can still die of the step that it was in, and a freeze may not have shown yet."""
        self.progress(f"{self.name}: checking whether it still answers")
        launch, failures = self.launch, []
        if self.is_alive and not self.is_frozen:
            failures = verify(launch.url, launch.expectation, self.revision.api_key, quick=True).failures
        if failures and not is_ready(launch.url):
            processes.wait_until(lambda: not self.is_alive, STOP_GRACE)
        if not self.is_alive:
            noted = [incident.reason for incident in self.revision.incidents if incident not in self._incidents]
            timeline.failure = noted[0] if noted else "the server died"
        elif failures and not timeline.failure:
            timeline.failure = f"the server no longer answered: {failures[0].detail}"
        self._needs_restart = not self.is_alive or self.is_frozen or bool(failures)
        if reason := files.read_foreign(self.revision.halt):
            timeline.failure, timeline.cause = f"the memory guard killed the server: {reason}", "host-out-of-memory"
        elif timeline.failure:
            self._diagnose(timeline)

    def _diagnose(self, timeline: Timeline) -> None:
        time.sleep(0.5)  # the last lines are still on their way to the log
        mark, marked = self._marks[0]
        lines = self.servers.supervisor.log(self.name, mark).splitlines()
        reader = diagnosis.LogReader().feed("\n".join(line for line in lines if ANSWERED not in line))
        found = diagnosis.consult_kernel_log(reader, time.monotonic() - marked)
        if found.evidence:  # a freeze may leave no word
            timeline.failure, timeline.cause = f"{timeline.failure}\n{found}", found.cause
        timeline.failure = redact(timeline.failure, self.revision.secrets.values)

    def restore(self, timeline: Timeline) -> None:
        """Its neighbours too, which a lack of memory can have taken along."""
        if self._needs_restart:
            try:
                self.servers.stop(self.name)  # what the supervisor starts by itself, nobody verifies
            except Exception as error:
                timeline.aftermath.append(f"Stopping {self.name} failed too: {explain_any(error)}")
        notes = self._recovery.finish()
        if timeline.danger and self.is_alive:
            timeline.aftermath.append(
                f"Now {humanize.size(processes.available_memory())} is available. If the server does not release the "
                f"memory, run `vllm-fleet restart {self.name}`."
            )
        if timeline.failure or timeline.danger or notes[1:]:
            timeline.aftermath += notes
