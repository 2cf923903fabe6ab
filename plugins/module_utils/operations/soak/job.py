"""The soak's job: load on one service after another, with the node's switch lock held."""

from __future__ import annotations

import contextlib
import ctypes
import threading
from collections.abc import Callable
from dataclasses import replace

from ...client.bench.sender import NotMeasurable, Sender
from ...client.health.client import Cancellation, Client
from ...common import humanize, serialize
from ...common.errors import FleetError, explain_any
from ...common.humanize import Progress
from ...schema.states import DOWN
from ...serving.control import undo
from ...serving.control.servers import Servers
from ...serving.gateway import out_of_rotation
from ...serving.sizing.options import Options
from ...serving.state import journal
from ...serving.state.journal import Entry
from ...serving.state.revisions import Revision
from ...serving.state.units import STOP_GRACE
from ...system import gpus, processes
from ...system.layout import Node
from .. import status
from . import plan, runs
from .plan import SoakRequest
from .restarter import Restarter
from .runs import SoakResult
from .timeline import Timeline
from .verdict import judge
from .watch import Watch

LOOK_SECONDS, KEEP_SECONDS = 1.0, 5.0
M_MMAP_THRESHOLD = -3  # in glibc's malloc.h
BROKE_OFF = "the node froze or restarted, or the soak was killed"
UNSETTLED = "The service may be down. Check with `vllm-fleet status`."


def work(node: Node, data: serialize.Data, progress: Progress) -> None:
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 17)  # or each thread's heap keeps the room of its longest prompt
    job = SoakJob(node, serialize.load(SoakRequest, data), progress)
    progress("waiting for a switch or a comparison")
    with undo.if_killed(node):
        for name, entry in plan.chosen(job.request, journal.read(node).current).items():
            if reason := job.interruption():
                job.outcome.left_out[name] = reason
            elif sender := job.sender(entry):
                try:
                    if name in job.request.held:
                        out_of_rotation.begin(node, name, entry.revision, job.request.seconds + STOP_GRACE)
                    job.soak(entry, sender)
                finally:
                    out_of_rotation.end(node, name)
            runs.keep(node, job.outcome)
    if job.fault:
        raise FleetError(job.fault)


class SoakJob:
    def __init__(self, node: Node, request: SoakRequest, progress: Progress) -> None:
        self.node, self.request, self.progress = node, request, progress
        self.outcome, self.fault = SoakResult(), ""

    def interruption(self) -> str:
        return "the job failed" if self.fault else runs.interruption(self.node)

    def sender(self, entry: Entry) -> Sender | None:
        """If the service can be soaked. Otherwise the outcome says why not."""
        launch, name = entry.launch, entry.launch.name
        key = Revision.of(self.node, name, entry.revision).api_key
        client = Client(launch.url, launch.health.request_timeout, key, launch.expectation.own_certificate)
        try:
            if launch.front and status.of_node(self.node)[name].condition == "idle":
                Servers(self.node, self.progress).start_for_job(entry)
            if (now := status.of_node(self.node)[name]).condition != "ready":
                condition = "down" if now.condition in DOWN else now.condition
                raise FleetError(f"It is {condition}. Run site.yml first.\n{now.detail}".strip())
            if not (sender := Sender(client, launch.expectation.names[0])).context:
                raise FleetError("Its list of models gives no max_model_len.")
            return sender
        except NotMeasurable:
            self.outcome.left_out[name] = "it does not generate text"
        except FleetError as error:
            self.outcome.errors.append(f"{name} was not soaked. {error}")
        return None

    def soak(self, entry: Entry, sender: Sender) -> None:
        launch, args = entry.launch, entry.record.settings["args"]
        largest = max(gpus.chosen(gpus.present(), launch.gpus), key=lambda gpu: gpu.memory, default=None)
        timeline = Timeline(
            launch.name,
            humanize.timestamp(),
            Options(args, launch.env, None, largest),
            plan.steps(sender.context, plan.concurrency(self.request, args)),
            processes.memory("MemTotal"),
        )
        restarter = Restarter(self.node, entry, self.progress)
        watch = Watch(timeline, launch, restarter)
        watch.read_server()
        watch.read_memory()
        if not timeline.danger:
            driver = LoadSender(sender, timeline, lambda: watch.seconds)
            with watch.guarding(driver.cancel):  # also through the step that the server is in when the load ends
                self._load(timeline, watch, driver)
                self._keep(replace(timeline, aftermath=[UNSETTLED]))
                restarter.examine(timeline)
            self._keep(replace(timeline, aftermath=[UNSETTLED]))
            restarter.restore(timeline)
        self._keep(timeline)

    def _load(self, timeline: Timeline, watch: Watch, driver: LoadSender) -> None:
        kept_at = -KEEP_SECONDS
        try:
            driver.start()
            while (left := self.request.seconds - watch.seconds) > 0 and not (
                timeline.failure or timeline.interruption
            ):
                if watch.seconds - kept_at >= KEEP_SECONDS:
                    kept_at, available = watch.seconds, humanize.size(timeline.readings[-1].available)
                    self._keep(replace(timeline, failure=BROKE_OFF, aftermath=[UNSETTLED]))
                    self.progress(f"{timeline.name}: {timeline.step}, with {available} available")
                if driver.ended.wait(min(LOOK_SECONDS, left)):
                    break
                timeline.failure, timeline.interruption = watch.read_server(), self.interruption()
        except Exception as error:  # whatever went wrong, the server is looked after
            self.fault = explain_any(error)
            timeline.interruption = self.interruption()
        finally:
            driver.cancel()
            watch.is_loaded = False
        timeline.failure = timeline.failure or (driver.error and f"a request failed: {driver.error}")

    def _keep(self, timeline: Timeline) -> None:
        self.outcome.soaks[timeline.name] = judge(timeline)
        with contextlib.suppress(OSError):  # a full disk must not keep the server from coming back
            runs.keep(self.node, self.outcome)


# Sending a soak's steps, until it is cancelled.

OUTPUT_TOKENS = 128


class LoadSender:
    def __init__(self, sender: Sender, timeline: Timeline, seconds: Callable[[], float]) -> None:
        self.sender, self.timeline, self.seconds = sender, timeline, seconds
        self.ended, self.error = threading.Event(), ""
        self._cancellation, self._lock = Cancellation(), threading.Lock()
        self._passages: dict[int, str] = {}

    def start(self) -> None:
        self._spawn(self._climb)

    def cancel(self) -> None:
        """vLLM drops a request whose client has hung up."""
        self.ended.set()
        self._cancellation.set()

    def _climb(self) -> None:
        timeline = self.timeline
        for step in timeline.steps[:-1]:
            for thread in [self._spawn(self._ask, context) for context in step.contexts]:
                thread.join()
            if self.ended.is_set():
                return
            timeline.passed += 1
        timeline.held_from = self.seconds()
        for context in timeline.step.contexts:
            self._spawn(self._keep_asking, context)

    def _keep_asking(self, context: int) -> None:
        while not self.ended.is_set():
            self._ask(context)

    def _ask(self, context: int) -> None:
        sender, timeline, output = self.sender, self.timeline, min(OUTPUT_TOKENS, context // 32 + 1)
        with self._lock:  # one text serves all: each prompt begins differently, so the prefix cache is of no help
            if context not in self._passages and not self.ended.is_set():
                passage = sender.passage(min(context - output, sender.room(output)))
                self._passages[context] = passage.encode("ascii", "ignore").decode()  # one byte for each character
        if self.ended.is_set():
            return
        timing = sender.send(self._passages[context], output, self._cancellation)
        with self._lock:
            sender.finished.clear()
            if timing.is_finished:
                timeline.answers += 1
                timeline.longest = max(timeline.longest, timing.prompt_tokens + timing.output_tokens)

    def _spawn(self, work: Callable[..., None], *arguments: int) -> threading.Thread:
        def attempt() -> None:
            try:
                work(*arguments)
            except Exception as error:
                if not self.ended.is_set():
                    self.error = explain_any(error)
                self.cancel()

        thread = threading.Thread(target=attempt, daemon=True)
        thread.start()
        return thread
