"""From what happened in a soak to how far it got, the headroom that remained, and what to lower. Pure."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal

from ...client.bench.results import Soak
from ...common.humanize import GIB, duration, size
from .timeline import FLOOR, Timeline, decline, thinned

NOTABLE_SWAP = 100_000_000


def judge(timeline: Timeline) -> Soak:
    ending: Literal["completed", "stopped", "failed"]
    ending = "failed" if timeline.failure else "stopped" if timeline.danger else "completed"
    summary = f"{_course(timeline)} {_reached(timeline)}. {'; '.join(_headroom(timeline))}."
    details = timeline.failure.partition("\n")[2]
    advice = [*filter(None, [details]), *advice_for(timeline), *timeline.aftermath]
    return Soak(
        timeline.time,
        ending,
        summary,
        advice,
        timeline.host_memory,
        timeline.gpu_memory,
        FLOOR,
        thinned(timeline.readings),
    )


def _course(timeline: Timeline) -> str:
    seconds = timeline.seconds or 0
    when = "before the load" if timeline.seconds is None else f"after {duration(seconds)}, at {timeline.step}"
    if timeline.failure:
        stopped = f" The load had been cancelled, because {timeline.danger}." if timeline.danger else ""
        return f"Failed {when}: {timeline.failure.splitlines()[0].rstrip('.')}.{stopped}"
    if timeline.danger:
        return f"Stopped {when}, because {timeline.danger}."
    if timeline.interruption:
        return f"Ended early {when}, because {timeline.interruption}."
    if timeline.held_from is None:
        return f"Time ran out {when}, short of {timeline.steps[-1]}."
    return f"Held {timeline.step} for {duration(max(seconds - timeline.held_from, 0))} of {duration(round(seconds))}."


def _reached(timeline: Timeline) -> str:
    if not timeline.answers:
        return "No answer"
    running = f", and up to {timeline.most_running} were seen running at once" if timeline.most_running else ""
    return f"Answered {timeline.answers}, the longest of {timeline.longest} tokens{running}"


def _headroom(timeline: Timeline) -> Iterator[str]:
    readings, spare = timeline.readings, timeline.lowest - FLOOR
    above = f"{size(spare)} above" if spare > 0 else "under"
    yield f"At least {size(timeline.lowest)} of memory stayed available, {above} the floor of {size(FLOOR)}"
    if timeline.swap_growth >= NOTABLE_SWAP:
        yield f"swap grew by {size(timeline.swap_growth)}"
    if timeline.gpu_spare is not None:
        yield f"{size(timeline.gpu_spare)} stayed free on the fullest GPU"
    if usage := [reading.cache_usage for reading in readings if reading.cache_usage is not None]:
        yield f"the cache was up to {max(usage):.0%} full"
    if counts := [reading.preemptions for reading in readings if reading.preemptions is not None]:
        yield f"preemptions: {max(counts)}"


# What to lower after a soak, in the inventory's words. Pure.

THIN, THIN_ON_A_GPU = 2 * GIB, GIB // 4  # of headroom
WANTED = 4 * GIB  # the headroom that advice aims at
MODEST_BATCH = 8192
FAR_OFF = 7 * 86400


def advice_for(timeline: Timeline) -> Iterator[str]:
    at, options, top = f"vllm_services.{timeline.name}.args", timeline.options, timeline.steps[-1]
    spare = timeline.lowest - FLOOR - timeline.swap_growth * (timeline.lowest < FLOOR + WANTED)
    host_ran_short = bool(timeline.danger) or timeline.cause == "host-out-of-memory"
    gpu_ran_short = timeline.cause == "cuda-out-of-memory"
    if host_ran_short or spare < THIN or (gpu_ran_short and not timeline.gpu_memory):
        yield _less_memory(timeline, max(WANTED - spare, WANTED * (host_ran_short or gpu_ran_short)))
    gpu_is_tight = timeline.gpu_spare is not None and timeline.gpu_spare < THIN_ON_A_GPU
    if timeline.gpu_memory and (gpu_ran_short or gpu_is_tight):
        yield _smaller_cache(timeline, GIB, timeline.gpu_memory, "each GPU")
    if (host_ran_short or gpu_ran_short or spare < THIN) and timeline.seconds is not None:
        if (batch := options.batched_tokens(top.context)) > MODEST_BATCH:
            lower = max(MODEST_BATCH, batch // 4)
            yield f"Lower {at}.max-num-batched-tokens from {batch} to {lower}: a step's own memory grows with it."
        if (host_ran_short or gpu_ran_short) and (passed := timeline.steps[: timeline.passed]):
            if (context := max(step.context for step in passed)) < timeline.step.context:
                yield f"Or set {at}.max-model-len to {context}, the longest that passed."
            elif timeline.step.concurrency > 1:
                yield f"Or set {at}.max-num-seqs to {timeline.step.concurrency // 2}, and soak again."
    if timeline.running_when_full:
        yield (
            f"The KV cache was full with {timeline.running_when_full} running, and requests were preempted. That costs "
            f"time, not safety. If such load is usual, set {at}.max-num-seqs to {timeline.running_when_full}."
        )
    if not (timeline.failure or timeline.danger):
        yield from _outlook(timeline)


def _outlook(timeline: Timeline) -> Iterator[str]:
    if timeline.held_from is None:
        yield (
            f"The soak did not reach {timeline.steps[-1]}. Soak again, with vllm_soak_seconds long enough to get there."
        )
        return
    rate = decline([item for item in timeline.readings if item.concurrency and item.seconds >= timeline.held_from])
    if rate and (left := (timeline.lowest - FLOOR) / rate) < FAR_OFF:
        span = f"{left / 3600:.0f} hours" if left >= 7200 else f"{max(left / 60, 1):.0f} min"
        yield (
            f"Free memory was still falling, by {size(rate * 3600)} an hour. At that rate it reaches the floor after "
            f"another {span} of this load. A longer soak shows whether it levels off."
        )


def _less_memory(timeline: Timeline, missing: int) -> str:
    if not timeline.gpu_memory:
        return _smaller_cache(timeline, missing, timeline.host_memory, "the host")
    own = [key for key in ("cpu-offload-gb", "kv-offloading-size", "swap-space") if timeline.options.args.get(key)]
    way = "Stop other programs, or add memory"
    if own:
        way = f"Lower {' or '.join(own)} in vllm_services.{timeline.name}.args"
    return f"{way}: the host needs {size(missing)} more, and gpu-memory-utilization does not affect it here."


def _smaller_cache(timeline: Timeline, missing: int, total: int, whom: str) -> str:
    options = timeline.options
    if options.fixed_cache and not options.gpu and "VLLM_CPU_KVCACHE_SPACE" in options.env:
        key, now, lower = "env.VLLM_CPU_KVCACHE_SPACE", options.fixed_cache >> 30, options.fixed_cache - missing >> 30
        change = f"from {now} to {lower}" if lower > 0 else ""
    elif options.fixed_cache:
        key, now, lower = "args.kv-cache-memory-bytes", options.fixed_cache >> 20, options.fixed_cache - missing >> 20
        change = f"from {now}M to {lower}M" if lower > 0 else ""
    else:
        key, share = "args.gpu-memory-utilization", math.floor(100 * (options.share - missing / total)) / 100
        before = f"{options.share:g}" if "gpu-memory-utilization" in options.args else "vLLM's default"
        change = f"from {before} to {share:g}" if share > 0 else ""
    if not change:
        return f"A smaller cache cannot give {whom} the {size(missing)} it needs. Use a smaller model, or stop others."
    return f"Lower vllm_services.{timeline.name}.{key} {change}, which gives {whom} {size(missing)} more."
