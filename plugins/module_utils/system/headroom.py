"""Working beside a server that has left the host little memory, and on a disk that it needs too."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..common import files, humanize
from ..common.errors import FleetError
from ..common.humanize import GIB, Progress
from . import jobs, pressure, processes
from .layout import Node

AMPLE = 8 * GIB
DISK_FLOOR = 3_000_000_000  # Docker goes on writing for a moment after it is told to stop
LOW_MEMORY_ENV = {"HF_HUB_DISABLE_XET": "1", "UV_CONCURRENT_DOWNLOADS": "2", "UV_CONCURRENT_INSTALLS": "1"}


class NoHeadroom(FleetError):
    """The node's trouble, and no fault of the work."""


@contextlib.contextmanager
def taking_turns(lock: Path) -> Iterator[None]:
    """The holder of such a lock may be waiting for the switch lock, so a job that has that one must not wait here."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("a") as stream:
        if jobs.standbys and not files.try_lock(stream):
            raise NoHeadroom("Another run is building or downloading on this node. Run again when it has ended.")
        fcntl.flock(stream, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def low_memory_mode(node: Node, progress: Progress) -> Iterator[Node]:
    """With little memory free, jobs take turns and go without large buffers. Yields the node to work with."""
    if processes.available_memory() >= AMPLE:
        yield node
        return
    progress("waiting for another build or download, because little memory is free")
    with taking_turns(node.home / "frugal.lock"):
        environment = {**LOW_MEMORY_ENV, **node.settings.environment}
        yield replace(node, settings=replace(node.settings, environment=environment))


@contextlib.contextmanager
def abort_on_low_memory(node: Node, what: str) -> Iterator[None]:
    """Ends this job's work before the memory guard would have to end a server."""
    done, limits = threading.Event(), pressure.BUILD.above(pressure.highest_floor(node))
    fix = "Stop a service or, for a build, lower its jobs in source.build_env or build.args."
    with _stoppable(what, fix) as stop:
        pressure.watch(lambda: limits, stop, done)
        try:
            yield
        finally:
            done.set()


@contextlib.contextmanager
def sparing_disks(what: str, folders: Sequence[Path], fix: str) -> Iterator[None]:
    """Ends work whose size nobody knows beforehand, before it fills a disk. A small job may use half of little room."""
    floors = {path: max(files.DISK_RESERVE, min(DISK_FLOOR, files.free_space(path) // 2)) for path in folders}
    with _stoppable(what, fix) as stop:

        def look() -> None:
            for path, floor in floors.items():
                if (free := files.free_space(path)) < floor:
                    stop(f"the disk that holds {path} had {humanize.size(free)} left")

        with processes.repeating(look, pressure.SAMPLE_SECONDS):
            yield


@contextlib.contextmanager
def _stoppable(what: str, fix: str) -> Iterator[Callable[[str], None]]:
    """Yields the function with which another thread ends the work, and says why."""
    reasons: list[str] = []

    def stop(reason: str) -> None:
        if reasons:
            return
        reasons.append(reason)
        spared = {os.getpid(), *(process.pid for process in processes.tree(jobs.standbys))}
        children = [process for process in processes.tree([os.getpid()]) if process.pid not in spared]
        processes.send(children, signal.SIGKILL)
        if not children:  # the work is Docker's, or this process's own
            os.kill(os.getpid(), signal.SIGTERM)

    try:
        yield stop
    except FleetError:
        if not reasons:
            raise
        raise NoHeadroom(f"{what} was stopped, because {reasons[0]}. {fix} Then run again.") from None
