"""Flags, values and variables that the runtime's vLLM has removed, has not got yet, or never had."""

from __future__ import annotations

import re
from pathlib import Path

from ...module_utils.common import files
from ...module_utils.schema.spec import Service
from ...module_utils.schema.validator import KeyPath, nearest, shown
from . import history
from .version import Version

# Each with the flag through which a user brings further values.
NAMED_VALUES = {
    "tool-call-parser": "tool-parser-plugin",
    "reasoning-parser": "reasoning-parser-plugin",
    "kv-cache-dtype": "",
    "quantization": "",
}
# vLLM replaces any other quantization by the checkpoint's own, for many checkpoints, before it looks the name up.
NEVER_REPLACED = ("gguf", "bitsandbytes")
# Advice to swap this parser for its twin still applies once the two are the same.
TWINS = {"qwen3_xml": "qwen3_coder"}
MOVED_SCRIPT = re.compile(r"(?<![/\w])(\./)?use_existing_torch\.py")


def check_names(service: Service, version: Version, at: KeyPath) -> None:
    environment = service.runtime.environment
    is_closed = version.is_certain and not (environment and environment.packages)  # a package may be a plugin
    for flag, value in service.args.items():
        here = at / "args" / flag
        _judge_flag(flag, version, is_closed, here)
        if flag in NAMED_VALUES and NAMED_VALUES[flag] not in service.args and value not in ("auto", "None", ""):
            _judge_value(flag, str(value), version, is_closed, here)
    for name, value in service.env.items():
        if name.startswith("VLLM_") and (message := _missing("variable", name, version)):
            is_fatal = name in FATAL_UNLESS and value != FATAL_UNLESS[name] and _is_removed(name, version)
            (at / "env" / name).note(is_fatal, message + _for_variable(name, version))
    speculation = service.args.get("speculative-config")
    method = speculation.get("method") if isinstance(speculation, dict) else None
    if isinstance(method, str) and method in history.names("renamed to mtp", version.release):
        (at / "args.speculative-config.method").warn(f"{method} is a deprecated name of mtp. Write method: mtp.")


def check_build_script(script: Path, version: Version, at: KeyPath) -> None:
    if version.is_since("0.31.0") and MOVED_SCRIPT.search(files.read(script)):
        at.warn(f"runs use_existing_torch.py, which moved to tools/ in vLLM 0.31.0. {version.described}")


def _judge_flag(flag: str, version: Version, is_closed: bool, at: KeyPath) -> None:
    known = history.names("flag", version.release)
    is_short = flag not in history.releases_by_name("flag") and sum(name.startswith(flag) for name in known) == 1
    if is_short or not (message := _missing("flag", flag, version)):
        return
    if flag in history.releases_by_name("flag"):
        advice = _replacement("flag", flag, version) or "Remove it; a vLLM without it does not start."
    elif is_closed:
        advice = _suggestion(flag, known) or "Remove it."
    else:  # a fork's own flag often resembles one of upstream's
        advice = _suggestion(flag, known, cutoff=0.85) or "vLLM itself checks the flag when you deploy."
    at.note(is_closed, message + advice)


def _judge_value(flag: str, value: str, version: Version, is_closed: bool, at: KeyPath) -> None:
    value = value.lower() if flag == "quantization" else value
    if message := _missing(flag, value, version):
        advice = _suggestion(value, history.names(flag, version.release)) or "Choose another value or runtime."
        is_replaceable = flag == "quantization" and value not in NEVER_REPLACED
        if is_replaceable:
            advice = "A quantized checkpoint names its own method, and needs no flag. " + advice
        at.note(is_closed and not is_replaceable, f"{shown(value)} {message}{advice}")
    elif flag == "tool-call-parser" and value in TWINS:
        pair = "=".join(sorted((value, TWINS[value])))
        if pair in history.names("same parser", version.release):
            since = history.releases_by_name("same parser")[pair][0]
            advice = f"Write {TWINS[value]}." if version.number else "The choice matters only on an older vLLM."
            at.warn(f"{value} is the same parser as {TWINS[value]} since vLLM {since}. {advice}")


def _missing(kind: str, name: str, version: Version) -> str:
    """The start of a message. Where the version is a guess, what a later release has removed is pointed out too."""
    if not (known := history.names(kind, version.release)):
        return ""
    if name in known:
        if version.is_certain or name in history.names(kind, history.NEWEST):
            return ""
        removed = history.change(kind, name, history.NEWEST)[0]
        return f"was removed in vLLM {removed}. {version.described} Keep it until you upgrade. Then: "
    removed, added = history.change(kind, name, version.release)
    if removed or added:
        return f"{f'was removed in vLLM {removed}' if removed else f'came with vLLM {added}'}. {version.described} "
    return f"is in no release of vLLM from {history.RELEASES[0]} to {history.NEWEST}. {version.described} "


def _is_removed(variable: str, version: Version) -> bool:
    return version.is_certain and bool(history.change("variable", variable, version.release)[0])


def _replacement(kind: str, name: str, version: Version) -> str:
    """Only one that the runtime has, or that the upgrade which takes the name away brings."""
    is_kept = name in history.names(kind, version.release)
    removed, added = history.change(kind, name, version.release)
    if added and not removed and not is_kept:
        return "Remove it, or choose a newer runtime."
    successor = re.split("[.:]", SUCCESSORS.get(name, ""))[0]
    return ADVICE.get(name, "") if is_kept or not successor or version.has(successor) else ""


def _for_variable(name: str, version: Version) -> str:
    if advice := _replacement("variable", name, version):
        return advice
    if version.has(flag := name.removeprefix("VLLM_").lower().replace("_", "-")):
        return f"Write {flag} in args instead."
    known = {item.lower(): item for item in history.names("variable", version.release)}
    if name not in history.releases_by_name("variable") and (meant := nearest(name, known, cutoff=0.9)):
        return f"Did you mean {known[meant]}?"
    return "Remove it; vLLM ignores it." if version.is_certain else "A vLLM without it ignores it."


def _suggestion(name: str, known: frozenset[str], cutoff: float = 0.75) -> str:
    meant = nearest(name, sorted(known), cutoff)
    return f"Did you mean {meant}?" if meant else ""


# What to write in place of a flag or variable that is gone.
# Source: the deprecation notices in each name's last release (engine/arg_utils.py, envs.py and config/), and the fields
# of vLLM 0.36.0's config classes. A name that is not here has no successor that we know of.

_ADVICE = {
    "task": "Write runner (generate or pooling) in args, and convert for an embedding or classifying model.",
    "device": "Remove it; vLLM finds the device itself. gpus chooses the GPUs.",
    "disable-log-requests": "Remove it; requests are logged only with enable-log-requests.",
    "enable-reasoning": "Remove it; reasoning-parser alone switches reasoning on.",
    "rope-scaling rope-theta": "Put the values into hf-overrides, under the keys of the model's config.json.",
    "calculate-kv-scales": "Remove it; the scales come from the checkpoint, or are 1.",
    "mamba-cache-mode": "Remove it; the mode follows enable-prefix-caching.",
    "num-scheduler-steps multi-step-stream-outputs": "Remove it; async-scheduling has the same aim.",
    "VLLM_TORCH_COMPILE VLLM_TORCH_COMPILE_LEVEL": "vLLM compiles unless enforce-eager is set; see compilation-config.",
    "VLLM_USE_V1": "Remove it; there is no other engine.",
    "VLLM_USE_V2_MODEL_RUNNER": "Remove it; any value but 1 stops the start.",
    "VLLM_MARLIN_INPUT_DTYPE": "Remove it; it stops the start. quantization: humming has 8-bit activations.",
}
_ARGS = {
    "speculative-model": "speculative-config.model",
    "num-speculative-tokens": "speculative-config.num_speculative_tokens",
    "ngram-prompt-lookup-max": "speculative-config.prompt_lookup_max",
    "ngram-prompt-lookup-min": "speculative-config.prompt_lookup_min",
    "speculative-draft-tensor-parallel-size": "speculative-config.draft_tensor_parallel_size",
    "speculative-max-model-len": "speculative-config.max_model_len",
    "speculative-model-quantization": "speculative-config.quantization",
    "guided-decoding-backend": "structured-outputs-config.backend",
    "guided-decoding-disable-any-whitespace": "structured-outputs-config.disable_any_whitespace",
    "guided-decoding-disable-additional-properties": "structured-outputs-config.disable_additional_properties",
    "cuda-graph-sizes": "cudagraph-capture-sizes",
    "override-pooler-config": "pooler-config",
    "disable-mm-preprocessor-cache": "mm-processor-cache-gb: 0",
    "enable-multimodal-encoder-data-parallel": "mm-encoder-tp-mode: data",
    "num-redundant-experts": "eplb-config.num_redundant_experts",
    "eplb-window-size": "eplb-config.window_size",
    "eplb-step-interval": "eplb-config.step_interval",
    "eplb-log-balancedness": "eplb-config.log_balancedness",
    "log-config-file": "logging-config.pylogging_config_file",
    "worker-use-ray": "distributed-executor-backend: ray",
    "VLLM_ATTENTION_BACKEND": "attention-backend",
    "VLLM_FLASH_ATTN_VERSION": "attention-config.flash_attn_version",
    "VLLM_USE_TRTLLM_ATTENTION": "attention-config.use_trtllm_attention",
    "VLLM_FLASHINFER_DISABLE_Q_QUANTIZATION": "attention-config.disable_flashinfer_q_quantization",
    "VLLM_ALL2ALL_BACKEND": "all2all-backend",
    "VLLM_MM_INPUT_CACHE_GIB": "mm-processor-cache-gb",
    "VLLM_MM_HASHER_ALGORITHM": "mm-hasher-algorithm",
    "VLLM_PREFIX_CACHE_RETENTION_INTERVAL": "prefix-cache-retention-interval",
    "VLLM_TORCH_PROFILER_DIR": "profiler-config.torch_profiler_dir",
    "VLLM_MXFP4_USE_MARLIN": "moe-backend: marlin",
    "VLLM_NVFP4_GEMM_BACKEND": "linear-backend",
    "VLLM_USE_NVFP4_CT_EMULATIONS": "linear-backend: emulation",
    "VLLM_USE_FBGEMM": "linear-backend: fbgemm",
    """VLLM_FLASHINFER_MOE_BACKEND VLLM_USE_FLASHINFER_MOE_FP4 VLLM_USE_FLASHINFER_MOE_FP8 VLLM_USE_FLASHINFER_MOE_FP16
    VLLM_USE_FLASHINFER_MOE_MXFP4_BF16 VLLM_USE_FLASHINFER_MOE_MXFP4_MXFP8
    VLLM_USE_FLASHINFER_MOE_MXFP4_MXFP8_CUTLASS""": "moe-backend",
}
SUCCESSORS = {name: successor for names, successor in _ARGS.items() for name in names.split()}
ADVICE = {name: text for names, text in _ADVICE.items() for name in names.split()} | {
    name: f"Write {successor} in args instead." for name, successor in SUCCESSORS.items()
}
# Other removed variables only draw a warning. Source: vLLM 0.36.0 platforms/interface.py.
FATAL_UNLESS = {"VLLM_USE_V2_MODEL_RUNNER": "1", "VLLM_MARLIN_INPUT_DTYPE": None}
