"""Working beside a server that has left the host little memory."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from dataclasses import replace

from ..artifacts import Progress
from ..errors import FleetError
from ..wording import GIB
from . import files, pressure, processes
from .layout import Node

AMPLE = 8 * GIB
FRUGAL = {"HF_HUB_DISABLE_XET": "1", "UV_CONCURRENT_DOWNLOADS": "2", "UV_CONCURRENT_INSTALLS": "1"}


@contextlib.contextmanager
def frugal(node: Node, progress: Progress) -> Iterator[Node]:
    """With little memory free, jobs take turns and go without large buffers. Yields the node to work with."""
    if processes.available_memory() >= AMPLE:
        yield node
        return
    progress("waiting for its turn, since little memory is free")
    with files.locked(node.home / "frugal.lock"):
        yield replace(node, settings=replace(node.settings, environment={**FRUGAL, **node.settings.environment}))


@contextlib.contextmanager
def giving_way(what: str) -> Iterator[None]:
    """Ends this job's work before the memory guard would have to end a server."""
    reasons: list[str] = []
    done = threading.Event()

    def give_way(reason: str) -> None:
        reasons.append(reason)
        children = [process for process in processes.tree([os.getpid()]) if process.pid != os.getpid()]
        processes.send(children, signal.SIGKILL)
        if not children:  # the work is Docker's, or this process's own
            os.kill(os.getpid(), signal.SIGTERM)

    pressure.watch(lambda: pressure.BUILD, give_way, done)
    try:
        yield
    except FleetError:
        if not reasons:
            raise
        way_out = "Stop a service or, for a build, lower its jobs in source.build_env or build.args. Then run again."
        raise FleetError(f"{what} was stopped, because {reasons[0]}. {way_out}") from None
    finally:
        done.set()
