"""Against logs that people published. docs/explanation/accuracy.md has the table; `pytest -s` prints its rows."""

import json
import re
from pathlib import Path

import pytest

from tests.rig.cache_layouts import CONFIGS
from tests.unit.memory.world import GIB, SPARK, cards, pin, verdict

POINTS = Path(__file__).parents[4] / "shared/samples/memory-points.json"
A100, H100 = cards(1, 81920, "NVIDIA A100 80GB", "8.0"), cards(4, 81559 + 125, "NVIDIA H100", "9.0")
RTX_5090 = cards(1, 32607, "NVIDIA GeForce RTX 5090", "12.0")


def like(model, **changes):
    """A relative's configuration, where the model's own is not at hand."""
    return model, {"text_config": CONFIGS[model]["text_config"] | changes}


GEMMA_12B = like(
    "gemma-4-31b",
    hidden_size=3840,
    intermediate_size=15360,
    num_hidden_layers=48,
    num_attention_heads=16,
    num_key_value_heads=8,
    num_global_key_value_heads=1,
)
QWEN_4B = like("qwen3.5-27b", hidden_size=2560, intermediate_size=9216, num_hidden_layers=32, linear_num_value_heads=32)
QWEN_35B, GEMMA_26B, NEMOTRON = ("qwen3.5-35b", {}), ("gemma-4-26b", {}), ("nemotron-3-nano-4b", {})
MTP_3 = {"speculative-config": {"method": "mtp", "num_speculative_tokens": 3}}

# By their place in POINTS: the model, the GPUs, the size of its files in GiB where known, and flags that it lacks.
# The split was fixed before the overhead was fitted.
CALIBRATION = {
    0: (QWEN_35B, SPARK, 66.97, {}),
    1: (QWEN_35B, SPARK, None, {}),
    2: (QWEN_35B, SPARK, None, {}),
    3: (QWEN_35B, SPARK, None, {}),
    6: (GEMMA_26B, SPARK, None, {}),
}
HELD_OUT = {
    4: (NEMOTRON, SPARK, 7947113664 / GIB, {}),
    5: (GEMMA_12B, SPARK, None, {}),
    7: (GEMMA_26B, SPARK, None, {}),
    12: (QWEN_35B, H100, None, {"tensor-parallel-size": 4}),
}
WITHOUT_WEIGHTS = {
    8: (QWEN_35B, RTX_5090, None, {}),
    9: (("qwen3.5-27b", {}), cards(2), None, {**MTP_3, "enable-prefix-caching": True}),
    10: (("qwen3.5-27b", {}), cards(2), None, {"enable-prefix-caching": True}),
}
KNOWN = CALIBRATION | HELD_OUT | WITHOUT_WEIGHTS
# Read after the overhead was fitted: model, GPUs, vLLM, flags, GiB of files, of loaded weights, and of cache.
FURTHER = {
    "Qwen3.5-4B, RTX 4090 D": (
        QWEN_4B,
        cards(1, 24564),
        (0, 23),
        {"max-model-len": 4096, "gpu-memory-utilization": 0.9},
        None,
        8.61,
        10.21,
    ),
    "gpt-oss-20b, A100": (
        ("gpt-oss-120b", {"num_hidden_layers": 24}),
        A100,
        (0, 19),
        {"gpu-memory-utilization": 0.65},
        None,
        13.72,
        36.56,
    ),
    "Gemma 4 26B, A100": (
        GEMMA_26B,
        A100,
        (0, 19),
        {"max-model-len": 131072, "enforce-eager": True, "gpu-memory-utilization": 0.9},
        None,
        48.5,
        21.5,
    ),
}


def published(number):
    if not POINTS.exists():
        pytest.skip(f"{POINTS} is not here")
    point = json.loads(POINTS.read_text())["points"][number]
    (name, changes), gpus, files, more = KNOWN[number]
    args = {flag.replace("_", "-"): value for flag, value in point["flags"].items()} | more
    args.pop("quantization", None)
    # A fork's build calls itself 0.1. These logs are from the weeks of 0.22.
    named = point["vllm"] if point["vllm"] and not point["vllm"].startswith("0.1.") else "0.22"
    version = tuple(map(int, re.findall("[0-9]+", named)[:3]))
    return point, pin(name, files or 1, **changes), gpus, args, version, files


def error(label, found, files, loaded, cache):
    """Where the size of the files is not known, the weights are the log's."""
    estimate = (found.budget - found.overhead - (found.weights if files else loaded * GIB)) / GIB
    print(f"| {label} | {'files' if files else 'log'} | {cache} | {estimate:.2f} | {estimate / cache - 1:+.1%} |")
    return abs(estimate / cache - 1)


@pytest.mark.parametrize("number", CALIBRATION | HELD_OUT)
def test_the_available_cache_is_within_a_tenth(number):
    point, model, gpus, args, version, files = published(number)
    found = verdict(model, args, gpus, version=version).figures
    assert error(point["model"], found, files, point["model_loading_gib"], point["available_kv_gib"]) < 0.1
    assert point["block_size"] in (None, found.block_size)


@pytest.mark.parametrize("label", FURTHER)
def test_so_it_is_on_further_gpus(label):
    (name, changes), gpus, version, args, files, loaded, cache = FURTHER[label]
    found = verdict(pin(name, files or 1, **changes), args, gpus, version=version).figures
    assert error(label, found, files, loaded, cache) < 0.1


@pytest.mark.parametrize("number", [0, 4, 5, 6, 8, 9, 10])  # the others' draft models are not at hand
def test_the_logged_cache_gives_the_logged_concurrency(number):
    point, model, gpus, args, version, _ = published(number)
    args["kv-cache-memory-bytes"] = int(point["available_kv_gib"] * GIB)
    found = verdict(model, args, gpus, version=version).figures
    assert found.concurrency == pytest.approx(point["max_concurrency"], rel=0.005)


def test_a_small_cache_is_missed_by_more_and_so_called_tight():
    """Qwen3-8B on an RTX 3090 got 1.77 GiB at one start, which fails this context, and 2.68 GiB at another."""
    found = verdict(pin("qwen3-8b", 16381470720 / GIB), {"gpu-memory-utilization": 0.8, "max-model-len": 14336})
    assert 0.1 < error("Qwen3-8B, RTX 3090", found.figures, True, 15.27, 1.77) < 0.45
    assert found.fits == "doubtful"
    assert found.problems[0].message.startswith("is tight")


def test_an_extensible_cache_is_put_below_what_vllm_logs():
    """Qwen2.5-0.5B, of 0.92 GiB, on a T4 with vLLM 0.34. The log's figure leaves out CUDA's context and the margin."""
    model = pin("qwen3-0.6b", 0.92, hidden_size=896, intermediate_size=4864)
    found = verdict(model, {"max-model-len": 2048, "enforce-eager": True}, cards(1, 15360), version=(0, 34)).figures
    assert error("Qwen2.5-0.5B, T4", found, True, 0.92, 13.15) < 0.15
    assert found.cache < 13.15 * GIB


@pytest.mark.parametrize(
    ("model", "args", "block"),
    [
        ("qwen3.5-35b", {}, 1056),
        ("qwen3.5-35b", {"kv-cache-dtype": "fp8"}, 2096),
        ("qwen3.5-35b", {"speculative-config": {"method": "ngram", "num_speculative_tokens": 15}}, 1168),
        ("qwen3.5-27b", {"kv-cache-dtype": "fp8"}, 1568),
    ],
)
def test_block_sizes_that_logs_show(model, args, block):
    assert verdict(pin(model, 20), args, SPARK, version=(0, 20)).figures.block_size == block
