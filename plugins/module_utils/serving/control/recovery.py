"""Putting back what was serving. Every step is tried, whatever became of the one before."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from ...common.errors import explain_any
from ..gateway import out_of_rotation
from ..state.journal import Entry, State
from ..state.revisions import Revision
from . import changes, displaced, front, run_state
from .changes import Changes
from .run_state import RunState
from .servers import Servers

NONE_OF_OURS = "None of the inventory's services is serving."


@dataclass
class StepsTaken:
    """How far a switch has got."""

    begun: list[Changes] = field(default_factory=list)
    launched: list[str] = field(default_factory=list)
    accepted: list[Entry] = field(default_factory=list)  # the gateway may be using them
    is_committed: bool = False


class Recovery:
    def __init__(self, servers: Servers, verified: State) -> None:
        """Made before anything is stopped."""
        self.servers, self.verified = servers, verified.started
        self.notes: list[str] = []
        self.has_others = False
        now = self.observe()
        self.down = {name for name in self.verified if now[name].is_down}
        self.retried = {name for name in self.down if now[name].has_failed}
        # What the memory guard has stopped is not waited for: its launcher starts it once there is room.
        self.hopeless = {
            name for name in self.down if Revision.of(servers.node, name, self.verified[name].revision).halt.exists()
        }
        self.hopeless |= {name for name in self.down if now[name].is_paused}

    def undo(self, taken: StepsTaken) -> list[str]:
        def take_back(names: list[str]) -> None:
            self.drain(entry for entry in taken.accepted if entry.launch.name in names)
            self.withdraw(name for name in names if name in taken.launched)

        first, *later = taken.begun or [Changes()]
        self.drain(entry for entry in taken.accepted if entry.launch.front)
        self._restore_front()
        for step in reversed(later):  # replicas go back one at a time too
            take_back(list(step.start))
            self.restore(step.stop)
        take_back(list(reversed(first.start)))
        self.has_others, notes = displaced.bring_back(self.servers.node)
        self.notes += notes
        return self.finish()

    def drain(self, candidates: Iterable[Entry]) -> None:
        for entry in candidates:
            if not self._runs_as_verified(entry.launch.name):
                self.attempt(f"Draining {entry.launch.name}", partial(self.servers.drain, entry))

    def withdraw(self, names: Iterable[str]) -> None:
        """A verified revision that answers may stay: there is nothing better to put in its place."""
        for name in names:
            if self.observe().get(name, RunState()).condition != "ready":
                self.attempt(f"Stopping {name}", partial(self.servers.stop, name))

    def restore(self, names: Iterable[str]) -> None:
        for name in changes.spans_first(names, self.verified):
            if name in self.verified and name not in self.hopeless and not self._runs_as_verified(name):
                self.hopeless.add(name)  # one try
                self.attempt(f"Stopping {name}", partial(self.servers.stop, name))
                if not (entry := self.verified[name]).launch.front:
                    if self.attempt(f"Restoring {name}", partial(self.servers.start, entry)):
                        self.notes.append(f"Restored and verified {name}.")
                elif self.attempt(f"Restoring {name}", partial(self.servers.start_idle, entry)):
                    self.notes.append(f"Restored {name}, which starts at its next request.")

    def _restore_front(self) -> None:
        """First, since it may have been given the port of a server that comes back."""
        self.attempt(
            "Restoring the on-demand proxy",
            partial(front.offer, self.servers.node, self.servers.supervisor, self.verified),
        )

    def finish(self) -> list[str]:
        self._restore_front()
        self.restore(self.verified)
        now = self.observe()
        for name in sorted(self.retried):
            if now[name].is_down and not now[name].has_failed:
                self.attempt(f"Starting {name}", partial(self.servers.supervisor.start, self.verified[name]))
        for name in filter(self._runs_as_verified, self.verified):  # it may have been drained, and never stopped
            self.attempt(f"Opening {name} to the gateway", partial(out_of_rotation.end, self.servers.node, name))
        self.attempt(
            "Restoring the units",
            partial(front.keep, self.servers.node, self.servers.supervisor, self.verified),
        )
        return [*self.notes, self.serving()]

    def serving(self) -> str:
        unverified, now = self.unverified(), self.observe()
        ready = [entry.launch for name, entry in self.verified.items() if now[name].condition in ("ready", "idle")]
        serving = [
            f"{item.name} at {item.client_url}" if item.part.has_api else f"a rank of {item.name}" for item in ready
        ]
        starting = [name for name in self.verified if now[name].condition == "starting"]
        groups = {"Serving": serving, "Still starting": starting, "Running, but not as verified here": unverified}
        lines = [f"{title}: {', '.join(names)}." for title, names in groups.items() if names]
        if not (serving or unverified):
            lines.insert(0, NONE_OF_OURS if self.has_others else "Nothing is serving on this node.")
        return " ".join(lines)

    def unverified(self) -> list[str]:
        return [name for name, seen in self.observe().items() if seen.difference]

    def observe(self) -> dict[str, RunState]:
        return run_state.observe(self.servers.supervisor, self.servers.node, self.verified)

    def _runs_as_verified(self, name: str) -> bool:
        """A stop that was broken off goes on in the supervisor."""
        seen = self.observe().get(name, RunState())
        return seen.runs_as_verified and not (seen.unit and seen.unit.word == "stopping")

    def attempt(self, what: str, step: Callable[[], object]) -> bool:
        try:
            step()
        except Exception as error:
            self.notes.append(f"{what} failed too: {explain_any(error)}")
            return False
        return True
