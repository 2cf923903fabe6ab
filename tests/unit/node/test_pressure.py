"""Traces of MemAvailable. Swap does not count in it, so a host with swap in use looks the same."""

import random
import threading

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.node import pressure, processes
from ansible_collections.gpufleet.vllm.plugins.module_utils.node.pressure import (
    BUILD,
    READY_SERVER,
    SAMPLE_SECONDS,
    STARTING_SERVER,
    Gauge,
)

GIB = 1 << 30
RESTING = 3e9
BAD_FALL = 17 * GIB / 5
SERVERS = pytest.mark.parametrize("limits", [STARTING_SERVER, READY_SERVER], ids=["starting", "ready"])


def left_when_it_acts(trace, limits, seconds=300):
    gauge, noise = Gauge(), random.Random(1)
    for step in range(int(seconds / SAMPLE_SECONDS)):
        now = step * SAMPLE_SECONDS
        available = max(0, int(trace(now) + noise.uniform(-1e8, 1e8)))
        if gauge.danger(now, available, limits):
            return available
    return None


@SERVERS
def test_a_spark_that_rests_at_3_gb_is_left_alone(limits):
    assert left_when_it_acts(lambda t: RESTING, limits) is None


@SERVERS
@pytest.mark.parametrize("fall", [0.5 * GIB, BAD_FALL, 20 * GIB])
def test_so_is_one_that_gets_there_in_a_quick_healthy_start(limits, fall):
    assert left_when_it_acts(lambda t: max(RESTING, 115 * GIB - fall * t), limits) is None


def test_a_build_beside_a_resting_spark_is_left_alone_too():
    assert left_when_it_acts(lambda t: RESTING, BUILD) is None


@SERVERS
@pytest.mark.parametrize("before", [17 * GIB, 17.2 * GIB, 110 * GIB, RESTING])
def test_a_start_that_loses_17_gib_in_five_seconds_is_stopped_with_several_samples_to_spare(limits, before):
    left = left_when_it_acts(lambda t: before - BAD_FALL * max(0, t - 60), limits)
    assert left > 3 * SAMPLE_SECONDS * BAD_FALL


@SERVERS
def test_a_slow_leak_is_stopped_at_a_floor(limits):
    assert 0.5 * GIB < left_when_it_acts(lambda t: RESTING - 1e7 * t, limits) < 2 * GIB


@pytest.mark.parametrize("fall", [0.05 * GIB, BAD_FALL])
def test_builds_give_way_first_and_a_serving_server_last(fall):
    build, starting, ready = (
        left_when_it_acts(lambda t: 10 * GIB - fall * t, limits) for limits in (BUILD, STARTING_SERVER, READY_SERVER)
    )
    assert build > starting > ready


def test_the_watch_goes_by_available_memory_and_not_by_free_memory_or_swap(tmp_path, monkeypatch):
    (tmp_path / "meminfo").write_text("MemFree: 100000 kB\nMemAvailable: 500000 kB\nSwapFree: 9000000 kB\n")
    monkeypatch.setattr(processes, "PROC", tmp_path)
    reasons, done = [], threading.Event()
    pressure.watch(lambda: READY_SERVER, lambda reason: (reasons.append(reason), done.set()), done)
    assert done.wait(60)
    assert reasons == ["the host had 512 MB of memory left"]
    assert SAMPLE_SECONDS <= 0.25
