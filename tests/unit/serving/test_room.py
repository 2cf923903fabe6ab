"""Which servers a trial stops."""

from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.humanize import GIB
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.checks import room
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.control.usage import Usage
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.gpus import Gpu, GpuProcess

SPARK = [Gpu("0", "GPU-0", "NVIDIA GB10", "12.1", 0)]
CARDS = [Gpu(index, f"GPU-{index}", "NVIDIA RTX PRO 6000", "12.0", 100 * GIB) for index in "01"]


def entry(share, gpus=None):
    part = SimpleNamespace(runs_vllm=True)
    return SimpleNamespace(launch=SimpleNamespace(gpu_share=share, gpus=gpus, part=part))


@pytest.fixture
def in_the_way(monkeypatch):
    def ask(present, guest, terms=None, **others):
        """Each other has its share, its GPU, and the GiB that it holds: none while it is starting."""
        now, tenants = {}, []
        for pid, (name, (share, gpu, held)) in enumerate(others.items(), 1):
            condition = "ready" if held else "starting"
            now[name] = SimpleNamespace(
                entry=entry(share, [gpu] if gpu else []), pid=pid, has_server=True, condition=condition
            )
            tenants.append(GpuProcess(pid, f"GPU-{gpu}", held * GIB))

        def usage(name, pid, here):
            return Usage(0, others[name][2] * GIB, sum(item.memory for item in here if item.pid == pid))

        monkeypatch.setattr(room.usage, "of", usage)
        monkeypatch.setattr(room.gpus, "present", lambda: present)
        monkeypatch.setattr(room.gpus, "tenants", lambda: tenants)
        monkeypatch.setattr(room.processes, "memory", lambda _: 122 * GIB)
        monkeypatch.setattr(room.processes, "available_memory", lambda: 10 * GIB)
        return room.in_the_way(guest, now, terms or room.MemoryTerms())

    return ask


@pytest.mark.parametrize(
    ("share", "stopped"), [(0.16, []), (0.2, ["small"]), (0.5, ["large"]), (0.8, ["large", "small"])]
)
def test_on_a_spark_the_shares_must_leave_the_reserve(in_the_way, share, stopped):
    assert in_the_way(SPARK, entry(share), large=(0.6, "0", 70), small=(0.1, "0", 13)) == stopped


def test_a_smaller_reserve_makes_room(in_the_way):
    assert in_the_way(SPARK, entry(0.3), room.MemoryTerms(spark_reserve_gib=8), large=(0.6, "0", 70)) == []


def test_on_a_card_what_is_held_counts_and_only_on_the_chosen_one(in_the_way):
    others = {"first": (0.9, "0", 40), "second": (0.9, "1", 90)}
    assert in_the_way(CARDS, entry(0.5, ["0"]), **others) == []
    assert in_the_way(CARDS, entry(0.5), **others) == ["second"]
    assert in_the_way(CARDS, entry(0.5, ["0"]), loading=(0.9, "0", 0)) == ["loading"]


@pytest.mark.parametrize(("needed", "stopped"), [(9, []), (12, ["small"]), (42, ["large", "small"])])
def test_on_the_cpu_it_is_the_available_memory(in_the_way, needed, stopped):
    terms = room.MemoryTerms(on_cpu=needed * GIB)
    assert in_the_way([], entry(None, []), terms, large=(None, "", 30), small=(None, "", 3)) == stopped


def test_nothing_is_stopped_in_vain(in_the_way):
    with pytest.raises(FleetError, match=r"7\.0 GiB short even after stopping large"):
        in_the_way([], entry(None, []), room.MemoryTerms(on_cpu=47 * GIB), large=(None, "", 30))
