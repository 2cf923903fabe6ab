"""Waiting for a server that may take twenty minutes, and telling a slow start from a stuck one."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from ...client.health.verify import is_ready
from ...client.logs.phase import phase
from ...common import humanize
from ...common.errors import FleetError
from ...common.humanize import Progress
from ...schema.spec import Health
from ...system import processes
from ..launch.launch import UNIT_PREFIX, Launch
from ..state import retries
from ..supervisors import own_container
from ..supervisors.base import Supervisor

READY_POLL = 0.05
LOOK_EVERY = 2.0
LOG_DELAY = 0.5  # for the last lines to reach the log
BUSY = 0.05  # of one core; an idle vLLM's timers stay below it
COMPILERS = ("nvcc", "cicc", "ptxas", "cc1plus")


@dataclass(frozen=True)
class StartSample:
    time: float
    phase: str
    log_size: int
    cpu_seconds: float
    bytes_read: int
    compilers: frozenset[int] = frozenset()  # their pids; ninja logs nothing, but starts new ones for each file

    @classmethod
    def of(cls, tree: list[processes.Process], log: str = "") -> StartSample:
        cpu, read = sum(item.cpu_seconds for item in tree), sum(processes.bytes_read(item.pid) for item in tree)
        compilers = frozenset(item.pid for item in tree if processes.text(item.pid, "comm").strip() in COMPILERS)
        return cls(time.monotonic(), phase(log), len(log), cpu, read, compilers)


class StartTimeout:
    """Any sign of life puts off the stall limit. A new phase, a disk read or a new compiler puts off the ceiling."""

    def __init__(self, health: Health, first: StartSample) -> None:
        self.health, self.last = health, first
        self.alive_at = self.advanced_at = first.time

    def exhausted(self, sample: StartSample) -> str:
        last, self.last = self.last, sample
        has_read = sample.bytes_read - last.bytes_read > 1 << 20
        has_computed = abs(sample.cpu_seconds - last.cpu_seconds) > BUSY * (sample.time - last.time)
        if sample.phase != last.phase or has_read or sample.compilers - last.compilers:
            self.alive_at = self.advanced_at = sample.time
        elif sample.log_size != last.log_size or has_computed:
            self.alive_at = sample.time
        if sample.time - self.alive_at > self.health.stall_timeout:
            waited = humanize.duration(self.health.stall_timeout)
            return (
                f"stalled while {sample.phase}: no log line, CPU time or disk read for {waited} (health.stall_timeout)"
            )
        if sample.time - self.advanced_at > self.health.phase_timeout:
            waited = humanize.duration(self.health.phase_timeout)
            return f"was busy {sample.phase} for {waited} and timed out (health.phase_timeout)"
        return ""


def server_processes(name: str, pid: int) -> list[processes.Process]:
    """Those of its container too, if it has one."""
    return processes.tree([pid, own_container.main_pid(UNIT_PREFIX + name)])


def logged_failure(log: str) -> str:
    """For a server that became ready and then failed its checks: a first request can kill it, as by compiling."""
    from ...client.logs import diagnosis

    found = diagnosis.diagnose(log)
    return str(found) if found.failed else ""


def await_ready(
    supervisor: Supervisor, launch: Launch, mark: str, progress: Progress, held_up: Callable[[], str] = str
) -> None:
    """`held_up` says what the launcher waits for, if it has not begun."""
    from ...client.logs import diagnosis

    pid, began = supervisor.statuses()[launch.name].pid, time.monotonic()
    launcher = processes.get(pid)

    def diagnosed(log: str) -> diagnosis.Diagnosis:
        return diagnosis.consult_kernel_log(diagnosis.LogReader().feed(log), time.monotonic() - began + LOOK_EVERY)

    timeout = None
    while launcher and processes.is_alive(launcher) and not retries.is_pausing(pid):
        log = supervisor.log(launch.name, mark)
        sample = StartSample.of(server_processes(launch.name, pid), log)
        if waiting := held_up():
            sample = replace(sample, phase=waiting, log_size=0)
        progress(f"{launch.name}: {sample.phase}")
        timeout = timeout or StartTimeout(launch.health, sample)
        if verdict := timeout.exhausted(sample):
            found = diagnosed(log)
            ending = "Its log ends:\n" + "\n".join(map(diagnosis.quote, log.splitlines()[-5:]))
            raise FleetError(f"{launch.name} {verdict}. {ending if found.cause == diagnosis.UNKNOWN else found}")
        processes.wait_until(lambda: not processes.is_alive(launcher) or is_ready(launch.url), LOOK_EVERY, READY_POLL)
        if processes.is_alive(launcher) and is_ready(launch.url):
            return
    time.sleep(LOG_DELAY)
    raise FleetError(f"{launch.name} died while starting. {diagnosed(supervisor.log(launch.name, mark))}")
