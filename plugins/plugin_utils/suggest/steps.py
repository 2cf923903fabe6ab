"""The settings that can make a server faster, in the order in which they are worth a try."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...module_utils.artifacts import kinds
from ...module_utils.artifacts.models.pin import ModelPin
from ...module_utils.client.bench.tuning import Step
from ...module_utils.common import serialize
from ...module_utils.common.serialize import Data
from ...module_utils.common.text import numbers
from ...module_utils.schema.spec import Service
from ...module_utils.serving.launch.launch import RUNTIME
from ...module_utils.serving.sizing import options, shape
from ...module_utils.serving.sizing.values import count, mapping
from ...module_utils.system.gpus import Gpu
from ..checks import recipes, version
from ..checks.model_files import ModelFiles
from . import speculation

SPECULATION, TOKENS = "speculative-config", "num_speculative_tokens"
# Source: vLLM 0.36.0, docs/features/speculative_decoding/n_gram.md. A shorter match is mostly wrong.
NGRAM = {"method": "ngram", TOKENS: 5, "prompt_lookup_max": 4, "prompt_lookup_min": 2}
DEEPEST = 6
# The last two are ModelOpt's MIXED_PRECISION, and FP8 as compressed-tensors names it.
SMALL_FLOATS = ("fp4", "fp8", "mixed_precision", "float-quantized")


@dataclass(frozen=True)
class Case:
    workload: str
    flags: options.Options
    model: shape.Shape | None

    @property
    def capability(self) -> tuple[int, ...]:
        """Empty on the CPU."""
        return numbers(self.flags.gpu.compute_capability) if self.flags.gpu else ()

    def has(self, key: str) -> bool:
        return bool(self.model and count(self.model.text, key))

    def is_in(self, *formats: str) -> bool:
        own = f"{self.model.quantization.method} {self.model.quantization.format}" if self.model else ""
        return any(name in own for name in formats)

    @property
    def has_plain_attention(self) -> bool:
        is_chosen = "backend" in mapping(self.flags.args, "attention-config")  # vLLM refuses both
        has_sinks = bool(self.model and self.model.family == "gpt_oss")
        has_choice = self.has_later_flash_attention or not has_sinks
        return self.capability >= (8, 0) and not self.has("kv_lora_rank") and not is_chosen and has_choice

    @property
    def has_later_flash_attention(self) -> bool:
        """Version 2 has neither sinks nor a quantized cache. Source: vLLM 0.36.0, v1/attention/backends/fa_utils.py."""
        return self.capability[:1] in ((9,), (10,))

    @property
    def can_use_flash_attention(self) -> bool:
        is_quantized = bool(self.model and self.flags.cache_type(self.model).startswith("fp8"))
        return self.has_plain_attention and (self.has_later_flash_attention or not is_quantized)


@dataclass(frozen=True)
class Setting:
    flag: str
    value: object  # None removes it
    source: str
    suits: Callable[[Case], object]
    default: Callable[[Case], object] = lambda __: None  # what vLLM takes without the flag


def _attention(case: Case) -> str:
    return "FLASHINFER" if case.capability[:1] == (10,) or not case.can_use_flash_attention else "FLASH_ATTN"


def _batch(case: Case) -> int:
    return case.flags.batched_tokens(1 << 20)


# Before speculation, since on a CPU the type decides what checking a draft costs.
FIRST = (
    Setting(
        "dtype",
        "float32",
        "docs/explanation/accuracy.md: a CPU without bfloat16 instructions is several times as fast in float32",
        lambda case: not case.flags.gpu and not (case.model and case.model.quantization.method),
        lambda case: "float32" if case.flags.number_size == 4 else None,
    ),
)
LATER = (
    *(
        Setting("attention-backend", name, "vLLM 0.36.0, platforms/cuda.py", suits, _attention)
        for name, suits in (
            ("FLASHINFER", lambda case: case.has_plain_attention),
            ("FLASH_ATTN", lambda case: case.can_use_flash_attention),
        )
    ),
    *(
        Setting("moe-backend", name, "vLLM 0.36.0, config/kernel.py", suits)
        for name, suits in (
            ("marlin", lambda c: c.has("num_experts") and c.is_in(*SMALL_FLOATS) and c.capability >= (8, 9)),
            ("flashinfer_cutlass", lambda c: c.has("num_experts") and c.is_in("fp4") and c.capability >= (10, 0)),
        )
    ),
    Setting(
        "linear-backend",
        "marlin",
        "vLLM 0.36.0, config/kernel.py. The method mxfp4 quantizes only the experts",
        lambda c: c.model and "fp4" in c.model.quantization.format and c.capability >= (10,),
    ),
    Setting(
        "max-num-batched-tokens",
        8192,
        "vLLM 0.36.0, docs/configuration/optimization.md",
        lambda case: case.flags.gpu and case.workload != "chat" and _batch(case) < 8192,
    ),
    Setting(
        "max-num-seqs",
        16,
        "the number of requests that the batch workload sends at once",
        lambda case: case.workload == "batch" and case.flags.sequences < 16,
    ),
    Setting(
        "async-scheduling",
        None,
        "https://github.com/MiaAI-Lab/Qwen3.8-Flash-Next-Dual-DGX-Sparks/issues/28",
        lambda case: case.flags.gpu and case.flags.args.get("async-scheduling") is False,
    ),
    Setting(
        "enforce-eager",
        None,
        "vLLM 0.36.0, config/model.py",
        lambda case: case.flags.gpu and case.flags.args.get("enforce-eager"),
    ),
    *(
        Setting("performance-mode", mode, "vLLM 0.36.0, config/vllm.py", suits)
        for mode, suits in (
            ("interactivity", lambda case: case.flags.has_graphs and case.workload != "batch"),
            ("throughput", lambda case: case.flags.gpu and case.workload == "batch"),
        )
    ),
    Setting(
        "kv-cache-dtype",
        "fp8",
        "vLLM 0.36.0, docs/features/quantization/quantized_kvcache.md",
        lambda c: c.capability >= (8, 0) and c.workload != "chat" and c.model and c.flags.cache_type(c.model) == "auto",
    ),
)


def of(service: Service, pins: dict[str, Data], gpus: list[Gpu], workload: str) -> list[Step]:
    """None shortens the context, takes tools away, or gives the server a larger share of the memory."""
    vllm, pin = version.of(kinds.load(pins[RUNTIME])), serialize.load(ModelPin, pins["model"])
    case = Case(workload, options.of(service, numbers(vllm.number) or None, gpus), shape.read(pin.config, service.args))

    def plain(settings: tuple[Setting, ...]) -> Iterator[Step]:
        for item in settings:
            values = (service.args.get(item.flag, item.default(case)), item.value)
            if vllm.has(item.flag) and item.suits(case) and len({str(value).lower() for value in values}) > 1:
                name = f"{item.flag} unset" if item.value is None else f"{item.flag}={item.value}"
                yield Step(name, item.flag, {item.flag: item.value})

    recipe = recipes.find(pin.wanted.name, gpus)
    is_known = case.has("mtp_layers") and speculation.FAMILIES.search(ModelFiles(pin).family)
    mtp = (recipe.mtp if recipe else {}) or (speculation.ONE_TOKEN if is_known else {})
    drafts = _speculation(service, mtp if gpus and vllm.is_since("0.11.0") else {})
    return [*plain(FIRST), *drafts, *plain(LATER)]


def _speculation(service: Service, mtp: Data) -> Iterator[Step]:
    """The best depth differs with the work, and can be none.

    Sources: MiaAI-Lab/Qwen3.8-Flash-Next-Dual-DGX-Sparks#28, eugr/spark-vllm-docker#343 and noonghunna/club-3090#745.
    """

    def ladder(name: str, config: Data, depths: range, after: str = "") -> Iterator[Step]:
        for depth in depths:
            yield Step(f"{name} depth {depth}", SPECULATION, {SPECULATION: {**config, TOKENS: depth}}, after)
            after = f"{name} depth {depth}"

    own = mapping(service.args, SPECULATION)
    if now := count(own, TOKENS) or int(own.get("method") == "mtp"):
        name = str(own.get("method", "draft"))
        yield from ladder(name, {}, range(now + 1, max(DEEPEST, now + 1) + 1))
        yield from ladder(name, {}, range(now - 1, 0, -1))
        if "draft" not in service.models:
            yield Step("no speculation", SPECULATION, {SPECULATION: None})
    elif mtp and not own and "draft" not in service.models:
        yield from ladder("mtp", mtp, range(2, DEEPEST + 1))
        yield from ladder("mtp", mtp, range(1, 2))
        # Some copies of a checkpoint have dropped those layers.
        yield Step("ngram depth 3", SPECULATION, {SPECULATION: {**NGRAM, TOKENS: 3}}, unless="mtp depth 2")
    elif not own and "draft" not in service.models:
        yield from ladder("ngram", NGRAM, range(3, 8, 2))
