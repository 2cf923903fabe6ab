"""When the host's memory is about to run out.

On unified memory the kernel does not step in: the host hangs. A healthy Spark can rest at 3 GB free, and a healthy
start falls to there quickly, so no limit of a server's is above that. A bad start loses 3.4 GiB a second.
"""

from __future__ import annotations

import collections
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from .. import wording
from ..wording import GIB
from . import processes

SAMPLE_SECONDS = 0.1
WINDOW_SECONDS = 1.0
FAST_FALL = GIB  # bytes a second


@dataclass(frozen=True)
class Limits:
    floor: float
    floor_when_falling_fast: float


# The order in which things give way.
BUILD = Limits(2 * GIB, 4 * GIB)
STARTING_SERVER = Limits(1.25 * GIB, 2.5 * GIB)
READY_SERVER = Limits(1 * GIB, 2 * GIB)


class Gauge:
    def __init__(self) -> None:
        self._samples: collections.deque[tuple[float, int]] = collections.deque()

    def danger(self, now: float, available: int, limits: Limits) -> str:
        """Why to act now, or nothing."""
        while len(self._samples) > 1 and self._samples[0][0] < now - WINDOW_SECONDS:
            self._samples.popleft()
        self._samples.append((now, available))
        then, before = self._samples[0]
        fall = (before - available) / max(now - then, WINDOW_SECONDS / 2)
        if available < limits.floor:
            return f"the host had {wording.size(available)} of memory left"
        if available < limits.floor_when_falling_fast and fall > FAST_FALL:
            return f"the host had {wording.size(available)} of memory left and was losing {wording.size(fall)}/s"
        return ""


def watch(limits: Callable[[], Limits], act: Callable[[str], None], done: threading.Event) -> None:
    """Sample in the background until `done`, and act once."""

    def sample() -> None:
        gauge = Gauge()
        while not done.wait(SAMPLE_SECONDS):
            if reason := gauge.danger(time.monotonic(), processes.available_memory(), limits()):
                act(reason)
                return

    threading.Thread(target=sample, daemon=True).start()
