import itertools
from pathlib import Path

from ansible_collections.gpufleet.vllm.plugins.module_utils.client.logs.phase import phase

FIXTURES = Path(__file__).parents[2] / "fixtures"
HEALTHY = (FIXTURES / "health/startup.log").read_text()
STARTING = HEALTHY[: HEALTHY.index("Loading weights took")] + "\n"


def phases(log):
    prefixes = itertools.accumulate(log.splitlines(keepends=True))
    return [text for text, _ in itertools.groupby(map(phase, prefixes))]


def test_the_phases_of_a_real_start():
    assert phases(HEALTHY) == [
        "starting",
        "starting the engine",
        "connecting workers",
        "loading weights",
        "loading shards 0/1",
        "loading shards 1/1",
        "preparing the model",
        "warming up",
        "starting the API",
        "ready",
    ]


def test_waiting_for_the_compiler_is_no_advance():
    log = (FIXTURES / "logs/starting-shm-broadcast.log").read_text()
    assert phases(log) == ["starting", "loading shards 11/11", "preparing the model", "compiling"]


def test_a_bar_counts_at_its_last_drawing():
    bar = "\rCapturing CUDA graphs (mixed prefill-decode, PIECEWISE): {:3}%|##   | 20/51 [00:02<00:03]"
    assert phase(STARTING + bar.format(2) + bar.format(40)) == "capturing graphs 40%"


def test_a_draft_model_is_an_advance_with_or_without_its_announcement():
    loaded = STARTING + "INFO [default_loader.py:582] Loading weights took 81.20 seconds\n"
    announced = "INFO [eagle3_utils.py:32] Using Eagle3 auxiliary layers from model: (2, 16, 29)"
    assert phase(loaded + announced) == "loading the draft model"
    assert phase(loaded + "Loading safetensors checkpoint shards:   0% Completed | 0/2 [00:00") == "loading shards 0/2"


def test_the_bars_of_the_faster_loaders_are_advances():
    instant = "Loading safetensors using InstantTensor loader:   9% Completed | 13.3G/155G [00:01<00:10, 14.3GB/s]"
    threads = "Multi-thread loading shards:  50% Completed | 2/4 [00:10<00:10,  5.00s/it]"
    assert [phase(STARTING + bar) for bar in (instant, threads)] == ["loading shards 13.3G/155G", "loading shards 2/4"]
