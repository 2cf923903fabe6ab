"""Measures a server: rounds of simultaneous requests, at each depth and concurrency."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace

from ...common.errors import FleetError
from ...common.humanize import Progress, timestamp
from ...common.serialize import Data
from ..health import metrics
from ..health.client import Cancellation, Client
from . import results, workloads
from .results import Load, Measurement, Metric, Point
from .sender import NotMeasurable, RequestRefused, Sender, Timing, TooLong, explained, figures_of_round

__all__ = ["NotMeasurable", "measure"]

LEAST_ROUNDS = 3
WARM_DEPTH, WARM_OUTPUT = 256, 8
WARM_PASSAGE = 1_000_003  # the number of a text that no round has
LOOK_SECONDS = 2.0
# Attention makes a token of a long prompt dearer than one of the warm-up's.
DEEP_SLOWDOWN = 20


def measure(
    client: Client,
    load: Load,
    model: str = "",
    progress: Progress = lambda __: None,
    clock: Callable[[], float] = time.perf_counter,
) -> Measurement:
    """`client.timeout` is how long the server may show no sign of life, beyond what its prompts must take."""
    results.require_valid_load(load)
    began = timestamp()
    sender = Sender(client, model, clock)
    output_tokens = min(load.output_tokens, sender.context // 2 or load.output_tokens)
    depths = [] if load.kinds else load.depths
    sizes, notes = results.fit_load(depths, sender.room(output_tokens), sender.context)
    if output_tokens < load.output_tokens:
        notes.append(f"Answers were cut down to {output_tokens} tokens, half of the context.")
    run, points = BenchRun(sender, ServerCounters(sender), load, output_tokens, progress), []
    if load.kinds:
        points = [run.of_kind(kind, depth, notes) for kind, depth in load.kinds.items()]
        return Measurement(began, sender.model, points, notes, sender.context)
    for depth, tokens in sizes.items():
        try:
            for concurrency in dict.fromkeys(load.concurrencies):
                points.append(run.point(depth, tokens, concurrency))
                notes += results.shortfalls(points[-1], tokens, output_tokens)
        except TooLong as refusal:
            if not points:
                raise FleetError(f"A depth of {depth} is too much for the server; ask for less. {refusal}") from None
            notes.append(f"Depths from {depth} on were left out: the server refuses so long a prompt.")
            break
    return Measurement(began, sender.model, points, notes)


@dataclass
class BenchRun:
    sender: Sender
    meter: ServerCounters
    load: Load
    output_tokens: int
    progress: Progress
    warmed: set[int] = field(default_factory=set)
    token_seconds: float = 0  # of prefill, in the last round
    doing: str = ""

    def of_kind(self, kind: str, depth: int, notes: list[str]) -> Point:
        room, concurrency = self.sender.room(self.output_tokens), self.load.concurrencies[0]
        if kind != workloads.OWN:
            if (tokens := min(depth, room or depth)) < depth:
                notes.append(f"The prompts for {kind} were cut down to {tokens} tokens, to fit the context.")
            requests = [self.sender.request(kind, tokens, number) for number in range(self.load.rounds * concurrency)]
            return replace(self.point(depth, tokens, concurrency, kind, requests), kind=kind)
        try:
            if requests := [request for request in self.load.prompts if self.sender.fits(request, room)]:
                if left_out := len(self.load.prompts) - len(requests):
                    notes.append(f"{left_out} of your prompts were left out, since they do not fit the context.")
                return replace(self.point(depth, room or depth, concurrency, kind, requests), kind=kind)
        except FleetError as error:
            if type(error) not in (FleetError, RequestRefused):  # the other kinds are in our own words
                raise
            what = "refused" if isinstance(error, RequestRefused) else "failed on"
            raise FleetError(
                f"The server {what} one of your prompts. The error is not shown, because it may quote the prompt."
            ) from None
        raise FleetError(f"None of your prompts fits the context of {self.sender.context} tokens.")

    def point(self, depth: int, tokens: int, concurrency: int, kind: str = "", requests: Sequence[Data] = ()) -> Point:
        where = f"{kind or f'depth {depth}'}, concurrency {concurrency}"
        if concurrency not in self.warmed:  # kernels are compiled and tuned when a size of batch first comes
            self.progress(f"{where}: warming up")
            passage = self.sender.passage(min(tokens, WARM_DEPTH), WARM_PASSAGE)
            self.round([passage] * concurrency, min(tokens, WARM_DEPTH), min(self.output_tokens, WARM_OUTPUT))
            self.warmed.add(concurrency)
        self.meter.begin()
        began, rounds = self.sender.clock(), []
        for index in range(self.load.rounds):
            if index >= LEAST_ROUNDS and 0 < self.load.seconds <= self.sender.clock() - began:
                break
            self.doing = f"{where}: round {index + 1} of {self.load.rounds}"
            self.progress(self.doing)
            passages = [
                requests[number % len(requests)] if requests else self.sender.passage(tokens, number)
                for number in range(index * concurrency, (index + 1) * concurrency)
            ]
            rounds.append(self.round(passages, tokens, self.output_tokens))
        return self.meter.end(_point(depth, rounds))

    def round(self, passages: Sequence[str | Data], tokens: int, output_tokens: int) -> list[Timing]:
        cancellation, timings = Cancellation(), [Timing() for __ in passages]
        timeout = self.sender.client.timeout + DEEP_SLOWDOWN * self.token_seconds * tokens * len(passages)
        with ThreadPoolExecutor(len(passages)) as pool:
            try:
                pending = {
                    pool.submit(self.sender.send, passage, output_tokens, cancellation, timing)
                    for passage, timing in zip(passages, timings, strict=True)
                }
                signs, moved = None, time.monotonic()
                while True:
                    done, pending = wait(pending, LOOK_SECONDS, FIRST_EXCEPTION)
                    for request in done:
                        request.result()
                    if not pending:
                        break
                    if self.doing and self.load.kinds:  # where tuning can break off a round that takes an hour
                        self.progress(self.doing)
                    # The cache fills during a long prefill, though no token comes.
                    latest = self.meter.look(len(passages)), sum(timing.chunks for timing in timings)
                    if latest != signs:
                        signs, moved = latest, time.monotonic()
                    self._require_life(time.monotonic() - moved, timeout)
            finally:
                cancellation.set()
        self.token_seconds = 1 / figures_of_round(timings)["prefill"]
        return timings

    def _require_life(self, silence: float, timeout: float) -> None:
        if silence > timeout:
            raise FleetError(
                f"The server made no progress for {silence:.0f} s, so its engine may be hung. "
                "Look at its log; if it is only slow, raise the request timeout."
            )
        if silence > self.sender.client.timeout:
            with explained():  # a host that has frozen closes no connection
                self.sender.client.request("/v1/models")


def _point(depth: int, rounds: list[list[Timing]]) -> Point:
    figures = [figures_of_round(timings) for timings in rounds]

    def each(metric: Metric) -> list[float]:
        return [own[metric] for own in figures if metric in own]

    return Point(
        depth,
        len(rounds[0]),
        prompt_tokens=sum(timing.prompt_tokens for timings in rounds for timing in timings),
        output_tokens=sum(timing.output_tokens for timings in rounds for timing in timings),
        ttft=each("ttft"),
        prefill=each("prefill"),
        decode=each("decode"),
        throughput=each("throughput"),
    )


# The server's own counters beside ours: what it drafted and preempted, and whether it worked for anyone else.

TOKENS = ("prompt_tokens_total", "generation_tokens_total")
# Counters and gauges follow a reply by a moment.
SETTLING_LOOKS = 30
SETTLING_PAUSE = 0.1


class ServerCounters:
    def __init__(self, sender: Sender) -> None:
        self.sender = sender
        self.last, self.counted = metrics.read_from(sender.client), len(sender.finished)
        self.saw_others = False

    def look(self, ours: int) -> tuple[float, ...]:
        """While `ours` requests are open. Another's that is given up before its first token shows in no counter."""
        now = metrics.read_from(self.sender.client) if self.last else {}
        self.saw_others |= metrics.open_requests(now) > ours
        return metrics.work_done(now)

    def begin(self) -> None:
        self._settle()
        self.saw_others = metrics.open_requests(self.last) > 0

    def end(self, point: Point) -> Point:
        before, surplus = self.last, self._settle()
        if surplus is None:
            return replace(point, is_disturbed=self.saw_others or None)
        grown = {name: value - before.get(name, 0) for name, value in self.last.items()}
        drafted = grown.get("spec_decode_num_draft_tokens_total", 0)
        accepted = grown.get("spec_decode_num_accepted_tokens_total", 0)
        is_disturbed = self.saw_others or metrics.open_requests(self.last) > 0 or max(surplus) > 0
        # Counters that miss some of our tokens could miss anyone's, as behind a load balancer.
        return replace(
            point,
            acceptance=round(accepted / drafted, 4) if drafted > 0 else None,
            preemptions=max(0, int(grown["num_preemptions_total"])) if "num_preemptions_total" in grown else None,
            is_disturbed=is_disturbed or (None if min(surplus) < 0 else False),
        )

    def _settle(self) -> list[float] | None:
        """Waits until the server has counted our requests and is idle. Gives the tokens that it counted beyond ours."""
        before, ours = self.last, self.sender.finished[self.counted :]
        self.counted += len(ours)
        for __ in range(SETTLING_LOOKS):
            self.last = metrics.read_from(self.sender.client)
            if not all(name in before and name in self.last for name in TOKENS):
                return None
            surplus = [
                self.last[name] - before[name] - sum(tokens[index] for tokens in ours)
                for index, name in enumerate(TOKENS)
            ]
            if min(surplus) >= 0 and not metrics.open_requests(self.last):
                break
            time.sleep(SETTLING_PAUSE)
        return surplus
