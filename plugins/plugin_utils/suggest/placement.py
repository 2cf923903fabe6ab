"""The GPUs, the share and the context with which a model fits beside a host's other services."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ...module_utils.common.humanize import GIB, MIB, listed
from ...module_utils.serving.sizing import options, overhead, reserve, shape, sizing
from ...module_utils.serving.sizing.reserve import CACHE, SHARE
from ...module_utils.serving.sizing.sizing import Sizing, SizingInput
from ...module_utils.serving.sizing.values import CannotEstimate, count, fraction, gib
from ...module_utils.system.facts import Observed
from ...module_utils.system.gpus import DEFAULT_SHARE, Gpu, in_order
from ..checks.memory import advice, fit, rules, sharing

LENGTH, SEQUENCES = "max-model-len", "max-num-seqs"
TENSOR, PIPELINE = "tensor-parallel-size", "pipeline-parallel-size"
LEAST_CONTEXT, GOOD_CONTEXT, CONTEXT_ON_A_CPU = 4096, 32768, 8192
REQUESTS, REQUESTS_ON_A_CPU = 4, 2  # of the full context, at once
SHARE_ON_A_CPU = 0.8
BESIDE_WEIGHTS = 2 * GIB  # for a model that cannot be sized
FITS_ITSELF_SINCE = (0, 34)  # the oldest release in which max-model-len: auto was looked up


@dataclass(frozen=True)
class Room:
    """What is left of one GPU, or of a host without any."""

    gpu: Gpu | None
    total: int
    share: float
    neighbours: list[str]

    @property
    def free(self) -> float:
        return self.total * self.share


@dataclass(frozen=True)
class Placement:
    rooms: list[Room]
    fits: bool | None  # None: not known
    context: int = 0  # 0: not sized
    args: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)

    @property
    def gpus(self) -> list[Gpu]:
        return [room.gpu for room in self.rooms if room.gpu]


def rooms_of(machine: Observed, others: list[SizingInput], reserve_gib: int | None) -> list[Room]:
    """The emptiest first."""
    memory, rooms = machine.memory_gib * GIB, []
    claims = fit.claims(others, machine.known_gpus, memory)
    places: list[Gpu | None] = [*machine.known_gpus] or [None]
    for gpu in places:
        here = [claim for claim in claims if claim.pool == sharing.pool_of(gpu)]
        if not (total := sizing.total_of(gpu, memory)):
            continue
        if not gpu:
            most = SHARE_ON_A_CPU
        elif gpu.memory:
            most = min(DEFAULT_SHARE, 1 - overhead.CONTEXT * (len(here) + 2) / total)
        else:
            processes = reserve.PROCESSES_GIB / machine.memory_gib * (1 if not here else (len(here) + 1) / 2)
            most = reserve.Spark(machine.memory_gib, reserve_gib).most - processes
        share = math.floor(round(100 * (most - sum(claim.likely for claim in here) / total), 4)) / 100
        rooms.append(Room(gpu, total, max(share, 0), [claim.service for claim in here]))
    return sorted(rooms, key=lambda room: -room.free)


def holds(rooms: list[Room], stored: float) -> bool:
    """Roughly, for weights of this size."""
    beside = overhead.ON_SHARED_MEMORY if rooms[0].gpu and not rooms[0].gpu.memory else BESIDE_WEIGHTS
    return stored / len(rooms) + beside <= min(room.free for room in rooms)


def place(candidate: SizingInput, rooms: list[Room], fixed: set[str], stored: float) -> Placement:
    """On as few GPUs as give it a good context. `fixed` has the user's flags, and `stored` the weights' size."""
    tried = []
    for used, split in _splits(candidate, rooms, fixed):
        service = replace(candidate.service, args=candidate.service.args | split)
        try:
            found = _sized(replace(candidate, service=service), used, fixed)
        except CannotEstimate as reason:
            found = _unsized(replace(candidate, service=service), used, fixed, stored, str(reason))
        why = {
            TENSOR: "one GPU has too little room for the model and a good context",
            PIPELINE: f"the model needs {len(used)} GPUs, and its heads do not divide by that",
        }
        tried.append(replace(found, args=split | found.args, reasons={f: why[f] for f in split} | found.reasons))
        is_short = 0 < found.context < GOOD_CONTEXT and "shortened" in found.reasons.get(LENGTH, "")
        if found.fits is not False and not is_short:
            return tried[-1]
    return max(tried, key=lambda found: (bool(found.fits), found.context, len(found.rooms) * (not found.fits)))


def _splits(candidate: SizingInput, rooms: list[Room], fixed: set[str]) -> Iterator[tuple[list[Room], dict[str, int]]]:
    service = candidate.service
    flags = options.of(service, candidate.version, [])
    if service.visible_gpus:  # by the runtime's CUDA_VISIBLE_DEVICES
        visible = in_order([room.gpu for room in rooms if room.gpu], service.visible_gpus)
        rooms = [room for gpu in visible for room in rooms if room.gpu == gpu] or rooms
    if any(flag.endswith("-parallel-size") for flag in fixed):
        yield rooms[: flags.ranks], {}
        return
    yield rooms[:1], {}
    model = shape.read(candidate.models["model"].config, service.args)
    for number in range(2, sum(room.share > 0 for room in rooms) + 1):
        problems = rules.problems(model, replace(flags, args={TENSOR: number}), True) if model else iter(())
        divides = not any(problem.key.endswith(TENSOR) for problem in problems) if model else number.bit_count() == 1
        if divides or (model and "speculative-config" not in service.args):
            yield rooms[:number], {TENSOR if divides else PIPELINE: number}


def _sized(candidate: SizingInput, rooms: list[Room], fixed: set[str]) -> Placement:
    args, gpus = candidate.service.args, [room.gpu for room in rooms if room.gpu]
    if not (model := shape.read(candidate.models["model"].config, args)):
        raise CannotEstimate("the model's configuration is not known")
    most = fraction(args, SHARE) if SHARE in fixed else min(room.share for room in rooms)
    flags = options.of(candidate.service, candidate.version, gpus, candidate.is_exact)

    def at(share: float) -> Sizing:
        changed = replace(flags, args=flags.args | {SHARE: max(share, reserve.LEAST_SHARE)})
        ranks = [
            sizing.of(candidate, changed, room.total, sizing.stage_of(model, changed, rank))
            for rank, room in enumerate(rooms)
        ]
        return min(ranks, key=lambda rank: rank.available - rank.need(rank.context))

    sized = at(most)
    wanted = sized.context if LENGTH in fixed else min(sized.context, sized.longest or sized.context)
    wanted = wanted if gpus or LENGTH in fixed else min(wanted, CONTEXT_ON_A_CPU)
    if (tuned := fraction(args, SHARE)) and tuned < most and _context(at(tuned), wanted) >= min(wanted, GOOD_CONTEXT):
        most, sized = tuned, at(tuned)
    else:
        tuned = 0
    context = _context(sized, wanted)
    own = sized.weights.likely + sized.overhead
    is_enough = context >= (wanted if LENGTH in fixed and not flags.fits_length_itself else min(wanted, LEAST_CONTEXT))
    needs = own + (flags.fixed_cache or sized.need(min(wanted, LEAST_CONTEXT) if not is_enough else context))
    if not is_enough or needs > sized.total * most or (most > min(room.share for room in rooms) and _neighbours(rooms)):
        why = f"it needs about {gib(needs)}{' on each GPU' * (len(rooms) > 1)}, and {_left(rooms)}"
        if LENGTH in fixed and context:
            why = f"a context of {context} fits, and not {wanted}"
        if SHARE in fixed and most > min(room.share for room in rooms):
            why = f"gpu-memory-utilization is {most:g}, and {_left(rooms)}"
        return Placement(rooms, False, 0, {SHARE: most} if gpus and most else {}, {"memory": why})

    chosen: dict[str, Any] = {}
    reasons = {}
    if sized.cache.counts:
        chosen[LENGTH] = context
        reasons[LENGTH] = "from the recipe" if count(args, LENGTH) == context else "the model's whole context fits"
        if context < wanted:
            reasons[LENGTH] = f"shortened from {wanted} to what fits"
        elif context < sized.context and not gpus:
            reasons[LENGTH] = f"a CPU takes minutes to read a longer prompt. The model has {sized.context}"
    cache = flags.fixed_cache or sized.need(context) * (REQUESTS if gpus else REQUESTS_ON_A_CPU)
    if gpus:
        margin = max(cache * advice.DOUBT / (1 - advice.DOUBT), advice.least_margin(sized))
        enough = math.ceil(100 * (own + cache + margin) / sized.total) / 100
        share = most if tuned or SHARE in fixed else min(enough, most)
        sized, chosen[SHARE] = at(share), share
        whose = "from the recipe" if tuned else "all that is free" if share == most else "as much as the model can use"
        reasons[SHARE] = whose + (f" beside {_neighbours(rooms)}" if _neighbours(rooms) else "")
    elif not flags.fixed_cache and SHARE not in fixed:
        is_cached = bool(sized.cache.counts)
        chosen[CACHE] = f"{max(math.ceil(min(cache, sized.available) / MIB), 64 * (not is_cached))}M"
        reasons[CACHE] = "without it, vLLM on a CPU asks for nearly all of the host's memory"
    sized = sized.with_args({flag: value for flag, value in chosen.items() if flag not in fixed}, candidate)
    if (blocks := advice.most_sequences(sized)) is not None:
        chosen[SEQUENCES], reasons[SEQUENCES] = blocks, "a hybrid model needs a block of the cache for each sequence"
    return Placement(rooms, True, context, chosen, reasons | {"memory": advice.summary(sized)})


def _context(sized: Sizing, wanted: int) -> int:
    """The longest that is safe."""
    if not sized.cache.counts:
        return wanted
    largest = sized.largest_context(sized.options.fixed_cache or advice.safe_cache(sized))
    return wanted if largest >= wanted else largest // 1024 * 1024


def _unsized(candidate: SizingInput, rooms: list[Room], fixed: set[str], stored: float, reason: str) -> Placement:
    args, most = candidate.service.args, min(room.share for room in rooms)
    chosen: dict[str, Any] = {}
    reasons = {"memory": f"not sized, since {reason}"}
    if rooms[0].gpu and most:
        tuned = fraction(args, SHARE)
        chosen[SHARE] = min(tuned or most, most)
        reasons[SHARE] = (
            "from the recipe" if chosen[SHARE] == tuned else "all that is free, since its need is not known"
        )
    elif most and not options.of(candidate.service, None, []).fixed_cache and SHARE not in fixed:
        chosen[CACHE] = "1G"
        reasons[CACHE] = "without it, vLLM on a CPU asks for nearly all of the host's memory"
    if LENGTH not in args and (candidate.version or FITS_ITSELF_SINCE) >= FITS_ITSELF_SINCE:
        chosen[LENGTH], reasons[LENGTH] = "auto", "vLLM takes the longest context that fits"
    if most and (not stored or holds(rooms, stored)):
        return Placement(rooms, None, 0, chosen, reasons)
    weighs = f"its weights take about {gib(stored)}, and " if stored else ""
    return Placement(rooms, False, 0, chosen, reasons | {"memory": weighs + _left(rooms)})


def _neighbours(rooms: list[Room]) -> str:
    return listed(list({name for room in rooms for name in room.neighbours}))


def _left(rooms: list[Room]) -> str:
    each = f" on each of {len(rooms)} GPUs" if len(rooms) > 1 else ""
    beside = f" beside {_neighbours(rooms)}" if _neighbours(rooms) else ""
    return f"{gib(min(room.free for room in rooms))} is free for it{each}{beside}"
