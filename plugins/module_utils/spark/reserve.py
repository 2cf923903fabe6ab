"""What the services of a Spark leave for the host, all taken together."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from ..description.spec import Service
from ..node.gpus import DEFAULT_SHARE

SHARE = "gpu-memory-utilization"
Level = Literal["error", "warning"]


def findings(services: Iterable[Service], memory_gib: float, reserve_gib: int) -> Iterator[tuple[Level, str]]:
    on_gpu = [service for service in services if service.state == "started" and service.gpus != []]
    yield from of_flags({service.name: service.args for service in on_gpu}, memory_gib, reserve_gib)
    for service in on_gpu:
        if service.health.memory_guard is False:
            limit = ", and container.memory does not count CUDA's allocations" if service.container.memory else ""
            yield "warning", f"{service.name} has its memory_guard off{limit}. Running out freezes a Spark."


def of_flags(flags: dict[str, dict[str, Any]], memory_gib: float, reserve_gib: int) -> Iterator[tuple[Level, str]]:
    # With a cache of a fixed size, vLLM takes what its weights need, which the flags do not tell.
    given = {name: _number(args.get(SHARE)) for name, args in flags.items() if "kv-cache-memory-bytes" not in args}
    total = sum(share or DEFAULT_SHARE for share in given.values())
    left = memory_gib * (1 - total)
    if not (given and memory_gib) or left >= reserve_gib:
        return
    unset = f"{DEFAULT_SHARE} or more by default"
    each = ", ".join(f"{name} {share or unset}" for name, share in given.items())
    most = math.floor(100 * (1 - reserve_gib / memory_gib)) / 100
    way_out = f"Lower {SHARE}{' until they add up' if len(given) > 1 else ''} to {most:.2f} or less"
    if sum(filter(None, given.values())) >= 1:
        yield "error", f"The services ask for more memory than this Spark has ({each}). {way_out}."
    else:
        what = f"This Spark's services ({each}) leave the host {max(left, 0):.0f} of its {memory_gib:.0f} GiB"
        yield "warning", f"{what}, and running out freezes it. {way_out}, or lower spark_reserve_gib."


def _number(share: object) -> float | None:
    return float(share) if isinstance(share, (int, float)) else None
