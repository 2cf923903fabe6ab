"""What each service is doing at this moment. What is wanted of it is in schema/states.py."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from ...client.health.verify import is_ready
from ...schema.states import Condition
from ...system import processes
from ...system.layout import Layout
from ..launch.launch import FRONT
from ..state import units
from ..state.journal import Entry
from ..state.on_demand import Phase, Signals
from ..supervisors.base import Status, Supervisor
from . import pauses

WITHOUT_PROCESS: dict[str, Condition] = {"retried": "failed", "paused": "paused", "stopping": "paused"}
OF_PHASE: dict[Phase, Condition] = {"ready": "ready", "starting": "starting"}


@dataclass(frozen=True)
class ServerProcess:
    argv: list[str]
    env: dict[str, str]

    @classmethod
    def of(cls, pid: int) -> ServerProcess:
        return cls(processes.argv(pid), processes.environment(pid))


@dataclass(frozen=True)
class RunState:
    entry: Entry | None = None  # what it is held against
    unit: Status | None = None
    difference: str = ""  # of its process from the entry
    has_pause: bool = False  # see pauses.py
    # On demand, its launcher runs also without a server.
    phase: Phase | None = None
    start_failure: str = ""
    lacks_front: bool = False

    @property
    def has_server(self) -> bool:
        return bool(self.pid) and self.phase not in ("stopped", "away")

    @property
    def pid(self) -> int:
        """Its launcher's; 0 if it has no process."""
        return self.unit.pid if self.unit else 0

    @property
    def runs_as_verified(self) -> bool:
        return bool(self.pid) and not self.difference

    @property
    def is_down(self) -> bool:
        return not self.pid and self.entry is not None and self.entry.record.desired.is_deployed

    @property
    def is_paused(self) -> bool:
        """By `vllm-fleet stop`."""
        return self.has_pause and self.is_down

    @property
    def has_failed(self) -> bool:
        """It will be started again by itself."""
        return not self.pid and self.condition == "failed"

    @property
    def fault(self) -> str:
        """Why a run must start it anew, or nothing."""
        return (
            "it is not running"
            if self.is_down
            else self.difference or "its last start failed" * bool(self.start_failure)
        )

    @cached_property
    def condition(self) -> Condition:
        """Only this asks the server."""
        if self.is_paused:
            return "paused"
        if not self.pid:
            return WITHOUT_PROCESS.get((self.unit or Status()).word, "down") if self.is_down else "stopped"
        if self.difference or not self.entry:
            return "unverified"
        if self.phase:
            return "down" if self.lacks_front else "failed" if self.start_failure else OF_PHASE.get(self.phase, "idle")
        return "ready" if is_ready(self.entry.launch.url) else "starting"


def observe(supervisor: Supervisor, layout: Layout, entries: dict[str, Entry]) -> dict[str, RunState]:
    """Each of `entries`, and every other service that has a unit."""
    found, statuses = {}, supervisor.statuses()
    lacks_front = not statuses.pop(FRONT, Status()).pid
    for name, unit in statuses.items():
        entry = entries.get(name)
        found[name] = RunState(entry, unit, difference(entry, ServerProcess.of(unit.pid), layout) if unit.pid else "")
        if entry and entry.started and entry.launch.front and not found[name].difference:
            signals = Signals(layout, name, entry.revision)
            phase, failure = signals.phase, signals.activity.failure
            found[name] = replace(found[name], phase=phase, start_failure=failure, lacks_front=lacks_front)
    found |= {name: RunState(entry) for name, entry in entries.items() if name not in found}
    return found | {name: replace(found[name], has_pause=True) for name in pauses.every(layout) if name in found}


def observe_one(supervisor: Supervisor, layout: Layout, entry: Entry) -> RunState:
    return observe(supervisor, layout, {entry.launch.name: entry})[entry.launch.name]


def difference(entry: Entry | None, process: ServerProcess, layout: Layout) -> str:
    if not entry or not entry.started:
        return "it should be stopped" if entry else "it has not been verified"
    if process.argv != units.command(entry.launch, layout, entry.revision):
        return "it runs with other arguments"
    wanted = entry.launch.process_env
    names = {*wanted, *(name for name in process.env if name.startswith("VLLM_"))}
    different = sorted(name for name in names if process.env.get(name) != wanted.get(name))
    return f"it runs with another {', '.join(different)}" if different else ""
