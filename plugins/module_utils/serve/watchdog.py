"""Noticing a frozen engine, behind which /health still says 200.

Counters that stand still mean an idle server, a long prefill or a frozen engine. One short request rules out the
first. A prefill keeps a CPU busy, as a GPU's host thread spins while it waits; so does a hung collective, which is why
a busy engine gets more time, but not for ever.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from .. import wording
from ..health.client import Client
from ..health.outcomes import Unreachable
from ..health.verify import verify
from ..node import processes
from . import metrics
from .revisions import Revision

BUSY_FACTOR = 15  # half an hour, at the default timeout
BUSY = 0.2  # of one core
LOOKS_PER_TIMEOUT = 4


@dataclass(frozen=True)
class Sample:
    time: float
    work: tuple[float, ...]
    cpu_seconds: float
    suspended: bool  # a process of the server has been stopped by a signal
    owes_answer: bool  # to the watchdog's own request


class Suspicion:
    def __init__(self, first: Sample) -> None:
        self.last = first
        self.moved_at = self.busy_at = first.time

    def verdict(self, sample: Sample, timeout: float) -> str:
        last, self.last = self.last, sample
        if sample.work != last.work or not (sample.owes_answer and last.owes_answer):
            self.moved_at = self.busy_at = sample.time
        elif not sample.suspended and sample.cpu_seconds - last.cpu_seconds > BUSY * (sample.time - last.time):
            self.busy_at = sample.time
        if sample.time - self.busy_at >= timeout:
            return f"its engine was frozen, with a request waiting for {wording.duration(sample.time - self.moved_at)}"
        if sample.time - self.moved_at >= BUSY_FACTOR * timeout:
            return f"its engine was busy for {wording.duration(sample.time - self.moved_at)} without a single token"
        return ""


def until_frozen(revision: Revision, tree: Callable[[], list[processes.Process]], done: threading.Event) -> str:
    """The reason for a restart, or nothing once `done` is set."""
    suspicion, request = None, threading.Thread()
    asked_at = time.monotonic()
    while True:
        launch = revision.launch  # afresh, so that new limits need no restart
        timeout = launch.health.freeze_timeout
        if done.wait(timeout / LOOKS_PER_TIMEOUT or 60):
            return ""
        if not timeout:
            continue
        members, now = tree(), time.monotonic()
        work = metrics.work_done(metrics.read(launch.url))
        cpu, suspended = sum(item.cpu_seconds for item in members), any(item.state == "T" for item in members)
        sample = Sample(now, work, cpu, suspended, request.is_alive())
        suspicion = suspicion or Suspicion(sample)
        if work != suspicion.last.work:
            asked_at = now
        if verdict := suspicion.verdict(sample, timeout):
            return verdict
        if not request.is_alive() and now - asked_at >= timeout and not _is_asleep(launch.url, revision.api_key):
            patient = replace(launch.expectation, request_timeout=2 * BUSY_FACTOR * timeout)
            request = threading.Thread(target=verify, args=(launch.url, patient, revision.api_key, True), daemon=True)
            request.start()
            asked_at = now


def _is_asleep(url: str, api_key: str) -> bool:
    """In sleep mode a server holds requests on purpose."""
    try:
        return '"is_sleeping":true' in Client(url, 10, api_key, own_certificate=True).request(
            "/is_sleeping"
        ).text.replace(" ", "")
    except Unreachable:
        return False
