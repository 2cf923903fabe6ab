"""The front's queue. It follows the launchers' files, asks the scheduler, and lets requests go to their servers."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from ...common import files, humanize
from ...common.humanize import to_log
from ...system import processes
from ...system.layout import Layout
from ..state import on_demand, retries
from ..state.on_demand import HOST, POLL, Listing, Signals, Table, Want
from . import scheduler
from .memory import MemorySample
from .scheduler import Model

MOST_WAITING = 512
QUIET_POLL = 0.25
BOOT_SECONDS = 300  # the front is up before the launchers and the driver
RELEASE_SECONDS = 10  # for the memory of a server that has ended to show as free
SAMPLE_SECONDS = 1


class Unavailable(Exception):
    def __init__(self, reason: Literal["failed", "full", "gone", "late"], message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(eq=False)
class Ticket:
    """One request."""

    slot: Slot
    since: float
    is_answered: asyncio.Event = field(default_factory=asyncio.Event)  # it may go, unless there is a refusal
    refusal: Unavailable | None = None


@dataclass(eq=False)
class Slot:
    """One service."""

    listing: Listing
    signals: Signals
    model: Model
    seen_at: float  # its launcher
    waiting: set[Ticket] = field(default_factory=set)
    running: set[Ticket] = field(default_factory=set)
    evicted: list[str] = field(default_factory=list)  # for its start
    starts: int = 0
    asked_at: float = 0  # for the start that is under way
    failures: int = 0  # in a row
    failed_token: str = ""
    retry_at: float = 0

    @property
    def is_open(self) -> bool:
        return self.model.closed_at is None and self.signals.phase == "ready" and self.signals.demand.is_open

    def admit(self, ticket: Ticket) -> None:
        self.waiting.discard(ticket)
        self.running.add(ticket)
        ticket.is_answered.set()

    def refuse(self, refusal: Unavailable, before: float = math.inf) -> None:
        for ticket in [ticket for ticket in self.waiting if ticket.since < before]:
            self.waiting.discard(ticket)
            ticket.refusal = refusal
            ticket.is_answered.set()


class Dispatcher:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.table = layout, Table()
        self.slots: dict[str, Slot] = {}
        self.has_job = False  # one that stops or starts servers itself
        self._news = asyncio.Event()
        self._table_version: object = None
        self._memory = MemorySample()
        self._began = time.monotonic()
        self._sampled_at = self._released_at = -math.inf

    @contextlib.contextmanager
    def request(self, slot: Slot) -> Iterator[Ticket]:
        """Leaving the block forgets it, as when its client has gone."""
        if not slot.is_open and sum(len(other.waiting) for other in self.slots.values()) >= MOST_WAITING:
            raise Unavailable("full", f"{MOST_WAITING} requests are waiting for their models already. Try again later.")
        self.enqueue(ticket := Ticket(slot, time.monotonic()))
        try:
            yield ticket
        finally:
            if ticket in slot.running:
                slot.model.used_at = time.monotonic()
            slot.waiting.discard(ticket)
            slot.running.discard(ticket)
            if slot.model.closed_at is not None:
                self._news.set()

    def enqueue(self, ticket: Ticket) -> None:
        """Also again, in its old place, if its server has gone without seeing it."""
        slot = ticket.slot
        if slot.is_open:
            return slot.admit(ticket)
        ticket.is_answered.clear()
        slot.running.discard(ticket)
        slot.waiting.add(ticket)
        if slot not in self.slots.values():
            slot.refuse(_gone(slot.model.name))
        return self._news.set()

    async def pause(self) -> None:
        """Until the next step is due."""
        is_busy = any(slot.waiting or slot.model.phase in ("starting", "stopping") for slot in self.slots.values())
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._news.wait(), POLL if is_busy else QUIET_POLL)
        self._news.clear()

    async def step(self) -> None:
        models = self.look()
        is_wanted = scheduler.waiting(models) or any(model.is_owed for model in models)
        is_due = time.monotonic() - self._sampled_at > SAMPLE_SECONDS
        if is_wanted and is_due and not (self.has_job or scheduler.is_changing(models) or self._is_another_starting()):
            self._memory = await asyncio.to_thread(MemorySample.take, self.table)
            self._sampled_at = time.monotonic()
        with self._switch_lock() as is_ours:
            models = self.look()
            step = self._decide(models) if is_ours else scheduler.Step()
            for name, slot in self.slots.items():
                slot.model.closed_at = (slot.model.closed_at or time.monotonic()) if name in step.closed else None
            for name, want in step.asks.items():
                await self._ask(self.slots[name], want, step.room_for)
            for slot in self.slots.values() if is_ours else ():
                if slot.signals.phase == "ready" and not slot.signals.demand.is_open:  # a job has left it so
                    with contextlib.suppress(OSError):
                        await asyncio.to_thread(slot.signals.set_open, True)
        for slot in self.slots.values():
            for ticket in sorted(slot.waiting, key=lambda ticket: ticket.since) if slot.is_open else ():
                slot.admit(ticket)

    def look(self) -> list[Model]:
        with self._switch_lock() as is_ours:
            self.has_job = not is_ours
        self._follow_table()
        now = time.monotonic()
        for slot in self.slots.values():
            self._follow_launcher(slot, now)
            self._refuse_the_hopeless(slot, now)
            slot.model.running = len(slot.running)
            slot.model.waiting_since = min((ticket.since for ticket in slot.waiting), default=None)
        return [slot.model for slot in self.slots.values()]

    def close(self) -> None:
        for slot in self.slots.values():
            slot.refuse(Unavailable("gone", "The node is stopping its on-demand services."))

    @contextlib.contextmanager
    def _switch_lock(self) -> Iterator[bool]:
        """Shared, so that it can be taken twice. A job waits for it, and then finds each demand whole."""
        with self.layout.switch_lock.open() as stream:
            yield files.try_lock(stream, fcntl.LOCK_SH)

    def _follow_table(self) -> None:
        path = on_demand.table_file(self.layout, is_candidate=True)
        if not (self.has_job and path.exists()):
            path = on_demand.table_file(self.layout)
        if (version := on_demand.version_of(path)) == self._table_version:
            return
        self._table_version, table = version, on_demand.read_table(path)
        if table.boot not in ("", processes.boot_id()):
            table = on_demand.read_table(on_demand.table_file(self.layout))
        self.table = table
        for name in self.slots.keys() - table.services.keys():
            self.slots.pop(name).refuse(_gone(name))
        for name, listing in table.services.items():
            signals = Signals(self.layout, name, listing.revision)
            slot = self.slots.setdefault(name, Slot(listing, signals, Model(name, listing.footprint), time.monotonic()))
            if slot.listing.revision != listing.revision:
                slot.failures, slot.retry_at = 0, 0
            slot.listing, slot.signals, model = listing, signals, slot.model
            model.footprint, model.idle, model.drain_timeout = listing.footprint, listing.idle, listing.drain_timeout
            model.seconds = model.seconds or listing.footprint.seconds

    def _follow_launcher(self, slot: Slot, now: float) -> None:
        model, phase, activity = slot.model, slot.signals.phase, slot.signals.activity
        if phase != "away" or self.has_job:
            slot.seen_at = now
        if activity.failure and activity.token == slot.signals.demand.token != slot.failed_token:
            self._fail(slot, now)
        if phase == model.phase:
            return
        to_log(f"{model.name} is {phase}")
        self._sampled_at = -math.inf
        if phase == "ready":
            model.ready_at = model.used_at = now
            slot.failures, slot.evicted = 0, []
            model.seconds = now - slot.asked_at if slot.asked_at else model.seconds
        elif phase == "asleep":
            model.used_at = model.used_at or now
        if phase in ("stopped", "asleep", "away") and model.holds():
            self._released_at = now
        model.phase, slot.asked_at = phase, slot.asked_at if phase == "starting" else 0

    def _fail(self, slot: Slot, now: float) -> None:
        slot.failed_token, slot.failures = slot.signals.activity.token, slot.failures + 1
        slot.retry_at = now + retries.Retries(slot.failures, is_due=True).pause(lacked_memory=False)
        slot.refuse(_failed(slot))
        self._owe_evicted(slot)

    def _owe_evicted(self, slot: Slot) -> None:
        for name in self.slots.keys() & slot.evicted:
            self.slots[name].model.is_owed = True
        slot.evicted = []

    def _refuse_the_hopeless(self, slot: Slot, now: float) -> None:
        name, listing = slot.model.name, slot.listing
        if not slot.waiting:
            return
        if now < slot.retry_at and slot.model.phase in ("stopped", "away"):
            slot.refuse(_failed(slot))
        elif slot.model.phase == "away" and (listing.is_paused or now - slot.seen_at > BOOT_SECONDS):
            slot.refuse(Unavailable("gone", f"{name} was stopped by hand, or is down. Run vllm-fleet start {name}."))
        else:
            why = "a run is changing this node" if self.has_job else "it is still starting, or waits for another model"
            message = f"{name} was not ready within its max_wait of {humanize.duration(listing.max_wait)}: {why}."
            slot.refuse(Unavailable("late", message), before=now - listing.max_wait)

    def _decide(self, models: list[Model]) -> scheduler.Step:
        now, waiting = time.monotonic(), scheduler.waiting(models)
        first = next(iter([*waiting, *(model for model in models if model.is_owed)]), None)
        if first and not scheduler.is_changing(models):
            if self._is_another_starting():
                self._sampled_at = -math.inf
                return scheduler.Step()
            if self._sampled_at == -math.inf:  # something has changed since
                self._news.set()
                return scheduler.Step([model.name for model in models if model.closed_at is not None])
            if now - self._released_at < RELEASE_SECONDS and self._memory.is_short_for(first):
                self._sampled_at = min(self._sampled_at, now - SAMPLE_SECONDS + QUIET_POLL)
                return scheduler.Step()
            for slot in sorted(self.slots.values(), key=lambda slot: not slot.waiting):  # those can make others owed
                self._refuse_what_cannot_start(slot, models, now)
        step = scheduler.decide(models, self._memory.room(models), now)
        if step.asks and self._is_another_starting():
            return scheduler.Step()
        for model in () if step.asks or waiting or scheduler.is_changing(models) else models:
            model.is_owed = False  # its room has gone to another, and it must not come back hours later
        return step

    def _refuse_what_cannot_start(self, slot: Slot, models: list[Model], now: float) -> None:
        """Nothing is stopped for it. vLLM itself would take whatever is left, which can freeze a Spark."""
        model = slot.model
        if model.phase not in ("stopped", "asleep") or not (
            lack := scheduler.shortage(model, models, self._memory.at_hand)
        ):
            return
        pool, least, at_most = lack
        model.waiting_since, model.is_owed = None, False
        if pool in self._memory.free:
            sizes = f"needs {humanize.size(least)} of {'memory' if pool == HOST else 'GPU memory'}"
            left = humanize.size(max(at_most, 0))
            why = (
                f"it {sizes}, and other programs and services leave {left}. Stop one of them, or give this service "
                "less memory."
            )
        elif now - self._began > BOOT_SECONDS:
            why = "nvidia-smi does not show its GPU. See gpufleet.vllm.doctor; a reboot may be due."
        else:
            return
        slot.refuse(Unavailable("failed", f"{model.name} cannot start: {why}"))
        self._owe_evicted(slot)

    def _is_another_starting(self) -> bool:
        """A started service, as after a crash."""
        with self.layout.start_lock.open() as stream:
            return not files.try_lock(stream, fcntl.LOCK_SH)

    async def _ask(self, slot: Slot, want: Want, room_for: str) -> None:
        name = slot.model.name
        to_log(f"asking {name} to be {want}" + (f", to make room for {room_for}" if room_for else ""))
        if room_for and slot.model.phase == "ready":
            self.slots[room_for].evicted.append(name)
        if want == "awake":
            slot.starts, slot.asked_at, slot.model.is_owed = slot.starts + 1, time.monotonic(), False
            self._released_at = -math.inf
        try:
            await asyncio.to_thread(slot.signals.ask, want, want == "awake")
        except OSError as error:  # as on a full disk
            refusal = Unavailable("failed", f"The node cannot start or stop {name}: {error}")
            self.slots.get(room_for, slot).refuse(refusal)
            slot.model.used_at = time.monotonic()


def _gone(name: str) -> Unavailable:
    return Unavailable("gone", f"{name} is no longer served on demand here.")


def _failed(slot: Slot) -> Unavailable:
    return Unavailable("failed", f"{slot.model.name} failed to start. {slot.signals.activity.failure}")
