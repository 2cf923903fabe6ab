"""What the services of a Spark leave for the host, all taken together, and the shares of those that set none."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from ...common.humanize import GIB
from ...schema.spec import Service
from ...system.gpus import DEFAULT_SHARE, spark_reserve_gib
from .values import count, fraction

SHARE, CACHE = "gpu-memory-utilization", "kv-cache-memory-bytes"
LEAST_SHARE = 0.01
# A server's processes take memory beyond its share: of 121 GiB, 0.82 has left about 16 free, and not 22.
PROCESSES_GIB = 6
Level = Literal["error", "warning"]
Flags = dict[str, dict[str, Any]]  # by service


@dataclass(frozen=True)
class Spark:
    memory_gib: float
    reserve_gib: int | None
    weights_gib: dict[str, float] = field(default_factory=dict)  # by service, where they are known

    @property
    def most(self) -> float:
        """For all shares together."""
        reserve = spark_reserve_gib(self.memory_gib) if self.reserve_gib is None else self.reserve_gib
        return 1 - reserve / self.memory_gib

    def weights(self, name: str) -> float:
        return self.weights_gib.get(name, 0) / self.memory_gib

    def taken(self, args: dict[str, Any]) -> float:
        """For certain. With a cache of a fixed size, vLLM ignores the share and takes that and its weights."""
        return count(args, CACHE) / GIB / self.memory_gib or fraction(args, SHARE) or DEFAULT_SHARE

    def taken_with_weights(self, flags: Flags) -> float:
        return sum(self.taken(args) + self.weights(name) * bool(count(args, CACHE)) for name, args in flags.items())

    def holds(self, total: float) -> bool:
        return round(total, 6) <= round(self.most, 6)


def on_gpu(services: Iterable[Service]) -> list[Service]:
    return [service for service in services if service.desired.is_deployed and service.visible_gpus != []]


def together(services: Iterable[Service]) -> list[list[Service]]:
    """The sets that must fit: the started services with each on-demand one."""
    deployed = [service for service in services if service.desired.is_deployed]
    started = [service for service in deployed if service.desired.holds_memory]
    return [[*started, service] for service in deployed if not service.desired.holds_memory] or [started]


def is_unshared(args: dict[str, Any]) -> bool:
    return SHARE not in args and not count(args, CACHE)


def default_shares(services: Iterable[Service], spark: Spark, running: dict[str, float]) -> dict[str, float]:
    """`running` has the shares of the services that do not change, and 0 for one that runs without."""
    shares: dict[str, float] = {}
    for group in together(on_gpu(services)):
        for name, share in _shares({service.name: service.args for service in group}, spark, running).items():
            shares[name] = min(share, shares.get(name, share))
    return shares


def _shares(flags: Flags, spark: Spark, running: dict[str, float]) -> dict[str, float]:
    shares = _of_the_rest(flags, spark, running)
    for name, args in flags.items():
        if SHARE not in args and count(args, CACHE):  # vLLM would not start unless its default share were free
            needed = _rounded_down(spark.taken_with_weights({name: args}))
            shares[name] = running.get(name, min(max(needed, LEAST_SHARE), DEFAULT_SHARE))
    return shares


def _of_the_rest(flags: Flags, spark: Spark, running: dict[str, float]) -> dict[str, float]:
    """Each gets its weights and an equal part of the rest. One that is `running` keeps its share while it fits."""
    if not (needs := {name: spark.weights(name) for name, args in flags.items() if is_unshared(args)}):
        return {}
    others = spark.taken_with_weights({name: args for name, args in flags.items() if name not in needs})
    room, weights = max(spark.most - others, 0), sum(needs.values())
    spare = max(room - weights, 0)
    part = max(spare / len(needs) - PROCESSES_GIB / spark.memory_gib, spare / len(needs) / 2)
    scale = room / weights if weights > room else 1
    shares = {name: max(_rounded_down(need * scale + part), LEAST_SHARE) for name, need in needs.items()}
    kept = {name: running.get(name) or share for name, share in shares.items()}
    return kept if spark.holds(others + sum(kept.values())) else {name: min(kept[name], shares[name]) for name in kept}


def findings(services: Iterable[Service], spark: Spark) -> Iterator[tuple[Level, str]]:
    """Once they have their default shares."""
    using = on_gpu(services)
    for group in together(using):
        yield from of_flags({service.name: service.final_args for service in group}, spark)
    for service in using:
        if service.health.memory_guard is False:
            limit = ", and container.memory does not count CUDA's allocations" if service.container.memory else ""
            yield (
                "warning",
                f"{service.name} has its memory_guard off{limit}. A Spark freezes when it runs out of memory.",
            )


def of_flags(flags: Flags, spark: Spark) -> Iterator[tuple[Level, str]]:
    if not (flags and spark.memory_gib):
        return
    certain, likely = sum(map(spark.taken, flags.values())), spark.taken_with_weights(flags)
    if spark.holds(likely):
        return
    total = likely if spark.holds(certain) else certain
    each = ", ".join(f"{name} {_shown(args)}" for name, args in flags.items())
    left = math.floor(round(spark.memory_gib * (1 - total), 3))
    if any(count(args, CACHE) for args in flags.values()):
        fix = f"Lower {CACHE}{f' or {SHARE}' if len(flags) > 1 else ''}"
    else:
        fix = (
            f"Lower {SHARE}{' until they add up' if len(flags) > 1 else ''} to {_rounded_down(spark.most):.2f} or less"
        )
    if certain >= 1:
        yield "error", f"The services ask for more memory than this Spark has ({each}). {fix}."
        return
    left_text = f"{'about ' * spark.holds(certain)}{max(left, 0)} of its {spark.memory_gib:.0f} GiB"
    risk = f", or set spark_reserve_gib: {left} to take that risk" if left >= 0 else ""
    text = (
        f"This Spark's services ({each}) leave the host {left_text}, and a Spark freezes when it runs out of memory. "
        f"{fix}{risk}."
    )
    yield "warning" if spark.holds(certain) else "error", text  # the size of weights in memory is an estimate


def _shown(args: dict[str, Any]) -> str:
    if cache := count(args, CACHE):
        return f"its weights and a cache of {cache / GIB:.3g} GiB"
    return str(fraction(args, SHARE) or f"{DEFAULT_SHARE} or more by default")


def _rounded_down(share: float) -> float:
    return math.floor(round(100 * share, 4)) / 100
