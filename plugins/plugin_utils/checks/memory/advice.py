"""From a service's sizing to its verdict, and what to change."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from ....module_utils.common.humanize import GIB
from ....module_utils.common.text import numbers
from ....module_utils.serving.sizing import overhead
from ....module_utils.serving.sizing.layers import Attention
from ....module_utils.serving.sizing.options import LANGUAGE_MODEL_ONLY, Options
from ....module_utils.serving.sizing.sizing import Problem, Sizing, SizingInput
from ....module_utils.serving.sizing.values import CannotEstimate, gib
from ....module_utils.system.gpus import spark_reserve_gib

# How far the estimate may be off: a part of the cache, and at least what two starts of one command can differ by.
DOUBT, LEAST_DOUBT, LEAST_DOUBT_ON_A_SPARK = 0.1, GIB, 3 * GIB
HIGHEST_SHARE = 0.95
HIGHEST_ON_A_SPARK = 0.85
SEQUENCES_NEED_BLOCKS = (0, 19, 2)


def summary(sizing: Sizing) -> str:
    found = sizing.figures()
    if not sizing.cache.counts:
        return f"weights {gib(found.weights)}, no cache"
    return (
        f"weights {gib(found.weights)}, cache {gib(found.cache)}: "
        f"{found.concurrency:.1f} requests of {found.context} tokens at once; largest context {found.largest_context}"
    )


def problems(sizing: Sizing, candidate: SizingInput, ceiling: int) -> Iterator[Problem]:
    """`ceiling` is all the memory that a rank can have, for the lower bound; 0 if that is not known."""
    options, room, least = sizing.options, sizing.available, sizing.weights.least + sizing.least_cache
    need = sizing.need(1 if options.fits_length_itself else sizing.context)
    is_elastic = bool(sizing.cache.counts) and not options.fixed_cache
    allowed = ceiling * (options.most_share if is_elastic else 1)
    where = (
        f"{options.share:g} of " * is_elastic
        + f"{'the GPU' if _is_discrete(sizing) else 'the host'}'s {gib(sizing.total)}"
    )
    taken = f"the weights take {gib(sizing.weights.likely)} and vLLM itself about {gib(sizing.overhead)}"
    request = f"one request of {sizing.context} tokens needs {gib(need)} of cache"

    if not is_elastic and sizing.budget + overhead.CONTEXT * _is_discrete(sizing) > sizing.total:
        is_certain = ceiling and sizing.weights.least + options.fixed_cache > ceiling
        spare = sizing.total - sizing.weights.likely - sizing.overhead - overhead.CONTEXT - least_margin(sizing)
        fix = f"Lower it to {spare >> 20}M, which holds a context of {sizing.largest_context(spare)}."
        yield Problem(
            "error" if is_certain else "warning",
            "args.kv-cache-memory-bytes" if options.fixed_cache and spare > 0 else "model",
            f"{_verb(is_certain)}: of {where}, {taken}, and the cache is set to {gib(options.fixed_cache)}. "
            + (fix if options.fixed_cache and spare > 0 else _smaller(sizing)),
        )
    elif options.fixed_cache and need > room:
        yield Problem(
            "error" if sizing.least_cache > room and ceiling else "warning",
            "args.kv-cache-memory-bytes" if "kv-cache-memory-bytes" in options.args else "env.VLLM_CPU_KVCACHE_SPACE",
            f"gives {gib(room)}, but {request}. "
            f"Raise it to {math.ceil(need / 2**20)}M{_shorter(sizing, room, ', or set')}.",
        )
    elif is_elastic and need > safe_cache(sizing):
        is_certain, safe = bool(ceiling) and least > allowed, safe_cache(sizing)
        is_hopeless = not sizing.largest_context(safe)
        left = (
            f"which leaves {gib(room)}; {request}" if room > 0 else f"which is {gib(-room)} too much before any cache"
        )
        ways = [_shorter(sizing, safe, "set"), *_remedies(sizing, candidate, need)]
        changes = "; or ".join(filter(None, ways))
        yield Problem(
            "error" if is_certain else "warning",
            "model" if is_hopeless else "args.max-model-len",
            f"{_verb(is_certain) if need > room else 'is tight'}: of {where}, {taken}, {left}. "
            + (f"{changes[0].upper()}{changes[1:]}." if changes else _smaller(sizing)),
        )
    elif (sequences := most_sequences(sizing)) is not None:
        yield Problem(
            "warning",
            "args.max-num-seqs",
            f"is {options.sequences}, but the cache has about {_blocks(sizing)} blocks, and with full CUDA graphs vLLM "
            f"refuses more sequences than blocks for a hybrid model. Set it to {sequences} or less.",
        )
    most = 1 - overhead.CONTEXT / sizing.total
    if is_elastic and _is_discrete(sizing) and options.insists_on_share and options.share > most:
        yield Problem(
            "warning",
            "args.gpu-memory-utilization",
            f"is {options.share:g}, but CUDA takes about {gib(overhead.CONTEXT)} first, and vLLM stops if that much "
            f"memory is not free. Lower it to {math.floor(most * 100) / 100:g} or less.",
        )


def most_sequences(sizing: Sizing) -> int | None:
    """None unless a hybrid model is given more than its cache has blocks for."""
    options = sizing.options
    is_bound = sizing.cache.per_sequence and options.has_graphs and options.since(SEQUENCES_NEED_BLOCKS)
    return max(int(_blocks(sizing) * (1 - DOUBT)), 1) if is_bound and _blocks(sizing) < options.sequences else None


def _blocks(sizing: Sizing) -> int:
    return int(sizing.available / (sizing.cache.block_bytes * sizing.stage or 1))


def least_margin(sizing: Sizing) -> int:
    return LEAST_DOUBT_ON_A_SPARK if sizing.options.gpu and not _is_discrete(sizing) else LEAST_DOUBT


def safe_cache(sizing: Sizing) -> int:
    return int(sizing.available - max(sizing.available * DOUBT, least_margin(sizing)))


def _verb(is_certain: object) -> str:
    return "cannot fit" if is_certain else "is unlikely to fit"


def _is_discrete(sizing: Sizing) -> bool:
    return bool(sizing.options.gpu and sizing.options.gpu.memory)


def _shorter(sizing: Sizing, room: int, verb: str) -> str:
    largest = sizing.largest_context(room)
    return f"{verb} max-model-len to {largest // 1024 * 1024 or largest} or less" if largest else ""


def _smaller(sizing: Sizing) -> str:
    more = ", more GPUs with tensor-parallel-size, or cpu-offload-gb" if _is_discrete(sizing) else ""
    largest = sizing.largest_context(sizing.available) if sizing.budget <= sizing.total else 0
    what = f"At best a context of {largest}" if largest else "No context"
    return f"{what} fits. Use a smaller or more tightly quantized checkpoint{more}."


def _takes_fp8(options: Options) -> bool:
    """A backend that the user has chosen may have no such cache."""
    backend = options.args.get("attention-backend") or options.env.get("VLLM_ATTENTION_BACKEND", "flashinfer")
    return bool(
        options.gpu and numbers(options.gpu.compute_capability) >= (8,) and str(backend).lower() == "flashinfer"
    )


def _highest_share(sizing: Sizing) -> float:
    if _is_discrete(sizing):
        return HIGHEST_SHARE
    memory = sizing.total / GIB
    within_reserve = math.floor(100 * (1 - spark_reserve_gib(memory) / memory)) / 100 if sizing.options.gpu else 1
    return min(HIGHEST_ON_A_SPARK, within_reserve)


def _remedies(sizing: Sizing, candidate: SizingInput, need: int) -> Iterator[str]:
    """Each one is sized, and named only if it brings a longer context."""
    options = sizing.options
    wanted = (
        sizing.weights.likely + sizing.overhead + max(need / (1 - DOUBT), need + least_margin(sizing))
    ) / sizing.total
    changes: dict[str, dict[str, object]] = {}
    if (share := min(math.ceil(wanted * 100) / 100, _highest_share(sizing))) > options.share:
        changes[f"raise gpu-memory-utilization to {share:g}"] = {"gpu-memory-utilization": share}
    has_attention = any(isinstance(layer, Attention) for layer in sizing.cache.counts)
    if _takes_fp8(options) and has_attention and options.cache_type(sizing.shape) in ("auto", "bfloat16", "float16"):
        changes["set kv-cache-dtype: fp8"] = {"kv-cache-dtype": "fp8"}
    if sizing.shape.towers and not options.is_text_only and options.since(LANGUAGE_MODEL_ONLY):
        changes["turn off image input with language-model-only"] = {"language-model-only": True}
    if options.batched_tokens(sizing.context) > 8192 and options.args.get("enable-chunked-prefill") is not False:
        changes["lower max-num-batched-tokens to 8192"] = {"max-num-batched-tokens": 8192}
    before = sizing.largest_context(safe_cache(sizing))
    for words, change in changes.items():
        with contextlib.suppress(CannotEstimate):
            other = sizing.with_args(change, candidate)
            after = min(other.largest_context(safe_cache(other)), sizing.context)
            if after > before * 1.05 or before < after == sizing.context:
                yield words + (
                    ", which is enough" if after == sizing.context else f", for up to {after // 1024 * 1024 or after}"
                )
