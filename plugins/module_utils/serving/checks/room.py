"""Which of a node's own servers have to stop, so that a further one has its memory."""

from __future__ import annotations

from dataclasses import dataclass

from ...common.errors import FleetError
from ...common.humanize import GIB, listed
from ...system import gpus, processes
from ...system.gpus import Gpu, GpuProcess
from ..control import usage
from ..control.run_state import RunState
from ..state.journal import Entry
from . import preflight


@dataclass(frozen=True)
class MemoryTerms:
    """What only the controller knows."""

    on_cpu: int = 0  # the bytes that the further server is likely to take, if it uses no GPU
    spark_reserve_gib: int | None = None


@dataclass(frozen=True)
class Pool:
    """One GPU's memory, or the host's."""

    lacking: float  # while all go on running
    held: dict[str, float]  # by service

    def fits_without(self, names: set[str]) -> bool:
        return sum(self.held.get(name, 0) for name in names) >= self.lacking


def in_the_way(entry: Entry, now: dict[str, RunState], terms: MemoryTerms) -> list[str]:
    """No more than it takes. A server that is starting, or will start again, counts with the share that it asks for."""
    others = {
        name: seen
        for name, seen in now.items()
        if seen.entry and seen.entry.launch.part.runs_vllm and (seen.has_server or seen.has_failed)
    }
    if entry.launch.gpus == []:
        held = {name: float(usage.of(name, seen.pid, []).memory) for name, seen in others.items()}
        return fewest([Pool(terms.on_cpu - processes.available_memory(), held)])
    tenants, used = gpus.tenants(), gpus.chosen(gpus.present(), entry.launch.gpus)
    return fewest([_of_gpu(gpu, entry, others, tenants, terms) for gpu in used])


def fewest(pools: list[Pool]) -> list[str]:
    """The largest are spared first, since they take longest to come back."""
    going = {name for pool in pools if pool.lacking > 0 for name, held in pool.held.items() if held}
    if going and (lack := max(pool.lacking - sum(pool.held.values()) for pool in pools)) > 0:
        raise FleetError(
            f"Not enough memory: the new server would be {lack / GIB:.1f} GiB short even after stopping "
            f"{listed(sorted(going))}. Nothing was stopped. Give it less memory, or stop other programs that use "
            "memory."
        )
    for name in sorted(going, key=lambda name: (-sum(pool.held.get(name, 0) for pool in pools), name)):
        if all(pool.fits_without(going - {name}) for pool in pools):
            going.remove(name)
    return sorted(going)


def _of_gpu(gpu: Gpu, entry: Entry, others: dict[str, RunState], tenants: list[GpuProcess], terms: MemoryTerms) -> Pool:
    total = gpu.memory or processes.memory("MemTotal")
    here = [tenant for tenant in tenants if tenant.gpu_uuid == gpu.uuid]
    measured = {name: usage.of(name, seen.pid, here).gpu_memory for name, seen in others.items()}
    held = {name: float(memory) for name, memory in measured.items()}
    for name, seen in others.items():
        if not (seen.entry and gpus.chosen([gpu], seen.entry.launch.gpus)):
            continue
        if not gpu.memory or seen.condition != "ready":  # on a Spark the shares count, as they do in the inventory
            held[name] = preflight.asked_share(seen.entry.launch) * total
    taken = sum(held.values()) + sum(tenant.memory for tenant in here) - sum(measured.values())
    share = entry.launch.gpu_share or preflight.least_share(entry, gpu)
    if gpu.memory:
        return Pool(taken - max(total * (1 - share), GIB), held)
    reserve = gpus.spark_reserve_gib(total / GIB) if terms.spark_reserve_gib is None else terms.spark_reserve_gib
    return Pool(taken + share * total - (total - (reserve - 0.5) * GIB), held)  # shares are judged to the whole GiB
