"""Where a start spends its time, and what shortens that."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ...client.logs.stopwatch import in_words
from ...common.text import numbers
from .causes import Evidence, ExaminedStart, Symptom

SLOW_SECONDS = 10


@dataclass(frozen=True)
class Remedy:
    phase: str
    text: str
    source: str
    when: str = ""  # one of `_traits`; empty: always


TUNE = "`vllm-fleet tune {name} --for start`"
REMEDIES = (
    Remedy(
        "launcher",
        "Docker or nvidia-smi was slow to answer, or the disk to write what was downloaded. Time them by hand.",
        "serving/launcher/launcher.py",
    ),
    Remedy(
        "imports",
        "The first start of a model or a runtime fills caches, so look at the next one.",
        "vLLM 0.36.0, vllm/model_executor/models/registry.py",
        "first",
    ),
    Remedy(
        "imports",
        "Python imports on one core, and from the disk after a boot. Keep vllm_home and Docker's data on an SSD.",
        "https://github.com/topoteretes/cognee/issues/3051",
    ),
    Remedy(
        "engine",
        "The engine and its workers import vLLM again, so a fast core and an SSD help. With several GPUs, look for a "
        "pause after NCCL's lines in the log, and see docs/machines/p2p.md.",
        "vLLM 0.36.0, vllm/v1/executor/multiproc_executor.py",
    ),
    Remedy(
        "weights",
        "Move to vLLM 0.34 or newer, which avoids slow page faults while it copies weights on a Spark.",
        "vLLM 0.34.0, vllm/model_executor/utils.py",
        "old-spark",
    ),
    Remedy(
        "weights",
        f"Run {TUNE}, which tries faster loaders and checks their answers.",
        "https://forums.developer.nvidia.com/t/361819/29",
    ),
    Remedy(
        "weights",
        "Keep the model on a local NVMe disk. With twice its size in free RAM, all of it is read ahead.",
        "serving/launcher/read_ahead.py",
        "discrete",
    ),
    Remedy(
        "compile",
        "This was the first start with these settings. The next one takes the compiled model from the cache.",
        "https://github.com/vllm-project/vllm/issues/44881",
        "first",
    ),
    Remedy(
        "compile",
        "The compile cache should have saved most of this time. Remove VLLM_DISABLE_COMPILE_CACHE if it is set, and "
        "make sure that VLLM_CACHE_ROOT is kept across restarts (docs/reference/runtimes.md).",
        "vLLM 0.36.0, vllm/envs.py",
        "later",
    ),
    Remedy(
        "warm-up",
        "The first start compiles and tunes kernels, which are kept, so look at the next one.",
        "https://github.com/flashinfer-ai/flashinfer/issues/4110",
        "first",
    ),
    Remedy(
        "warm-up",
        "vLLM tries its largest batch, so lower max-num-batched-tokens. If nobody sends this model images or sound, "
        "set their limit-mm-per-prompt to 0.",
        "vLLM 0.36.0, vllm/v1/worker/gpu/model_runner.py",
        "later",
    ),
    Remedy(
        "graphs",
        "CUDA graphs are never cached. Lower max-num-seqs to the requests that you run at once, to capture fewer.",
        "vLLM 0.36.0, vllm/config/vllm.py",
    ),
    Remedy(
        "api",
        "The API server loads the tokenizer and warms up its processors. If nobody sends this model images or sound, "
        "set their limit-mm-per-prompt to 0.",
        "vLLM 0.36.0, vllm/renderers/base.py",
    ),
)


def of_starts(seen: Evidence) -> Iterator[Symptom]:
    for item in seen.starts:
        seconds = item.start.own_seconds
        if sum(seconds.values()) >= SLOW_SECONDS:
            largest, traits = max(seconds, key=seconds.__getitem__), _traits(seen, item)
            remedies = [remedy.text for remedy in REMEDIES if remedy.phase == largest and remedy.when in traits]
            evidence = f"{item.name} took {in_words(seconds)}; the largest phase is {largest}"
            yield Symptom("slow-start", evidence, fix=" ".join(remedies).format(name=item.name))


def _traits(seen: Evidence, item: ExaminedStart) -> set[str]:
    is_spark, is_old = seen.hardware.kind == "spark", (0, 1) <= numbers(item.start.vllm) < (0, 34)
    return {"", "first" if item.is_first else "later", "old-spark" * (is_spark and is_old), "discrete" * (not is_spark)}
