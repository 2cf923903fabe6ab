"""Flags that vLLM refuses: together, for the number or kind of GPUs, or with its Rust frontend.

Source: entrypoints/common/cli_args.py, config/scheduler.py and config/parallel.py of vLLM 0.36.0.
"""

from __future__ import annotations

import ipaddress
import re
from typing import Any

from ...module_utils.common.text import numbers
from ...module_utils.schema import file_flags, flags
from ...module_utils.schema.args import amount
from ...module_utils.schema.spec import Service
from ...module_utils.schema.validator import NODE_PATH, KeyPath, shown
from ...module_utils.serving.sizing import options, values
from ...module_utils.serving.sizing.shape import Quantization
from ...module_utils.system.gpus import Gpu, cannot_sleep, in_order
from . import history
from .version import Version

PARALLELISMS = ("tensor", "pipeline", "prefill-context", "data")
ALLOCATOR_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")  # torch reads the first that is set

NUMBER = re.compile(r"[-+]?[0-9_.]+(e[-+]?[0-9]+|[kmgt])?|auto|none|inf|", re.IGNORECASE)  # as vLLM's flags take one


def check_combinations(service: Service, version: Version, present: list[Gpu], at: KeyPath) -> None:
    args, here = service.args, at / "args"
    if args.get("enable-auto-tool-choice") and not args.get("tool-call-parser"):
        (here / "enable-auto-tool-choice").error("needs a tool-call-parser. The model's card names the right one.")
    if args.get("tool-call-parser") and "enable-auto-tool-choice" not in args:
        (here / "tool-call-parser").warn("is not used until enable-auto-tool-choice is true.")
    if args.get("enable-log-outputs") and not args.get("enable-log-requests"):
        (here / "enable-log-outputs").note(
            version.is_certain and version.is_since("0.11.0"), "needs enable-log-requests: true."
        )
    if "gpu-memory-utilization" in args and not 0 < values.fraction(args, "gpu-memory-utilization") <= 1:
        (here / "gpu-memory-utilization").error("should be a fraction between 0 and 1, such as 0.8.")
    for flag in sorted(args.keys() - {"gpu-memory-utilization"}):
        if flags.KINDS.get(flag) == "number" and not NUMBER.fullmatch(str(args[flag]).strip()):
            (here / flag).error("should be a number, such as 32768 or 32K, without a comma or a space.")
    _judge_batches(args, here / "max-num-batched-tokens")
    _judge_limits(args.get("limit-mm-per-prompt"), version, here / "limit-mm-per-prompt")
    _judge_ranks(service, present, at)
    _judge_allocator(service, present, at)
    _judge_files(service, here)
    is_judged = service.is_on_demand and service.sleep_level and (present or service.visible_gpus == [])
    if is_judged and (why := cannot_sleep(in_order(present, service.visible_gpus))):
        (at / "sleep_level").error(why)


def _judge_batches(args: dict[str, Any], at: KeyPath) -> None:
    batch, sequences, length = (
        amount(args.get(flag)) for flag in ("max-num-batched-tokens", "max-num-seqs", "max-model-len")
    )
    if batch and sequences and batch < sequences:
        at.error(f"is below max-num-seqs. Raise it to {sequences} or more, or lower max-num-seqs.")
    if batch and length and batch < length and args.get("enable-chunked-prefill") is False:
        # Some releases chunk whatever the flag says.
        at.warn(f"is below max-model-len, which vLLM refuses without chunked prefill. Raise it to {length}.")


def _judge_limits(value: Any, version: Version, at: KeyPath) -> None:
    """Source: nullable_kvs in engine/arg_utils.py, which 0.9.2 has and 0.10.0 lacks."""
    if isinstance(value, str) and "=" in value and version.is_since("0.10.0"):
        pairs = re.findall(r"(\w+) *= *([0-9]+)", value[:200].lower()) or [("image", "4")]
        written = ", ".join(f"{kind}: {count}" for kind, count in pairs)
        at.note(version.is_certain, f"takes KEY=VALUE only before vLLM 0.10. {version.described} Write {{{written}}}.")


def _judge_ranks(service: Service, present: list[Gpu], at: KeyPath) -> None:
    args, chosen = service.args, service.visible_gpus
    has_ray = "ray" in (args.get("distributed-executor-backend"), args.get("data-parallel-backend"))
    is_spread = has_ray and not all(ipaddress.ip_network(net).is_loopback for net in service.engine_ports_open_to)
    if chosen == [] or is_spread or args.get("distributed-executor-backend") == "external_launcher":
        return
    flags = options.of(service, None, [])
    ranks = flags.ranks
    given = {f"{kind}-parallel-size": size for kind in PARALLELISMS if (size := flags.size(kind)) > 1}
    what = " and ".join(f"{flag} {size}" for flag, size in given.items())
    if given and ranks > (count := len(chosen or present)) > 0:
        where = f"{'the service is given' if chosen else 'this host has'} {count}"
        fix = f"Lower it{', or name more in gpus' if chosen else ''}."
        if has_ray:
            fix = (
                "No other machine joins Ray. Remove the Ray backend and name the hosts in nodes, or list the machines "
                "that you join yourself in engine_ports_open_to."
            )
        elif any(gpu.has_unified_memory for gpu in present):
            sparks = ranks * (len(service.nodes) or 1)
            fix = f"A Spark has one GPU: name {sparks} Sparks in nodes, or lower it if the model fits on fewer."
        (at / "args" / next(iter(given))).error(f"{ranks} GPUs are needed for {what}, and {where}. {fix}")
    elif chosen and ranks < len(chosen) and amount(flags.args.get("nnodes")) < 2:
        (at / "gpus").warn(
            f"names {len(chosen)} GPUs, of which vLLM uses {ranks}. Set tensor-parallel-size to use the others."
        )


def _judge_allocator(service: Service, present: list[Gpu], at: KeyPath) -> None:
    """The custom all-reduce shares a graph's buffers by cudaIpcGetMemHandle, which refuses expandable segments.

    Source: device_communicators/custom_all_reduce.py of 0.22.0 and 0.36.0, and vllm-project/vllm#42609.
    """
    name = next((name for name in ALLOCATOR_VARIABLES if name in service.env), "")
    if "expandable_segments:True" not in service.env.get(name, "").replace(" ", ""):
        return
    used = in_order(present, service.visible_gpus)
    flags = options.of(service, None, used or [Gpu("0", "", "", "", 0)])  # without a GPU it would assume the CPU
    # More than two GPUs must all be joined by NVLink, which no desktop card can do.
    may_be_linked = all(re.fullmatch(r"[78]\.0|9\..|10\..", gpu.compute_capability) for gpu in used)
    is_used = flags.size("tensor") in ((2, 4, 6, 8) if may_be_linked else (2,)) and flags.has_graphs
    is_local = amount(flags.args.get("nnodes")) < 2 and len(used) != 1 and service.visible_gpus != []
    if is_used and is_local and not service.args.get("disable-custom-all-reduce"):  # it ignores NCCL_P2P_DISABLE
        (at / "env" / name).warn(
            "has expandable_segments:True. If the GPUs have peer access, vLLM's custom all-reduce can then fail with "
            "'invalid argument' while CUDA graphs are captured. Remove it, or set disable-custom-all-reduce: true."
        )


def _judge_files(service: Service, at: KeyPath) -> None:
    """Other runtimes have such a path refused when the inventory is read. An image may hold any file."""
    if not (image := service.runtime.image) or image.build:
        return
    for key, value in file_flags.named(service.args).items():
        is_placed = NODE_PATH.fits(value) or value.startswith((file_flags.IN_MODEL, file_flags.IN_VLLM, ".files/"))
        is_found = key in service.files or file_flags.example(value, False) or file_flags.is_built_in(key, value)
        if key in ("chat-template", *file_flags.PLUGINS) and not (is_placed or is_found):
            (at / key).warn(
                f"{shown(value)} is not a file on the controller, so the start fails unless the image has it in its "
                "working folder. Put it in the inventory's .files and write .files/NAME, or give its full path."
            )


# What vLLM's Rust frontend cannot do for a service: load a middleware, and so the check of its key.
# Source: rust/src/cmd/src/cli/unsupported.rs of vLLM 0.26.0 to 0.36.0, and entrypoints/launchers/frontend_selection.py.

FRONTEND_VARIABLE = "VLLM_USE_RUST_FRONTEND"
AUTO_SINCE = "0.36.0"


def check_frontend(service: Service, has_key: bool, version: Version, at: KeyPath) -> None:
    if not service.part.has_api or FRONTEND_VARIABLE not in history.names("variable", version.release):
        return
    value, here = service.env.get(FRONTEND_VARIABLE, "0").strip().lower(), at / "env" / FRONTEND_VARIABLE
    if value == "auto" and not version.is_since(AUTO_SINCE):
        here.note(version.is_certain, f"takes auto only from vLLM {AUTO_SINCE}. {version.described} Write 0 or 1.")
    elif has_key or service.args.get("middleware"):
        what = "the middleware that checks api_key" if has_key else "a middleware"
        drop = "serve without api_key on host: 127.0.0.1" if has_key else "remove middleware from args"
        if re.fullmatch("0*[1-9][0-9]*", value) or (value == "auto" and "grpc-port" in service.args):
            here.error(f"chooses the Rust frontend, which cannot load {what}, so vLLM stops. Remove it, or {drop}.")
        elif value == "auto":
            here.warn(
                f"is auto, but the Rust frontend cannot load {what}. vLLM takes the Python one, and stops if the "
                f"model needs the other. Remove it, or {drop}."
            )


# Quantizations and cache types that a GPU lacks.
# Source: each release's get_min_capability (in the table); platforms/cuda.py and v1/attention/backends of vLLM 0.36.0.


def check_number_formats(
    service: Service, version: Version, declared: Quantization, used: list[Gpu], at: KeyPath
) -> None:
    known = {gpu: numbers(gpu.compute_capability) for gpu in used if len(numbers(gpu.compute_capability)) == 2}
    if not known:
        return
    weakest = min(known, key=known.__getitem__)
    level, args = known[weakest][0] * 10 + known[weakest][1], service.args
    has = f"the {weakest.name} has {weakest.compute_capability}"
    method = _method(declared, str(args.get("quantization", "")).lower())
    if level < (least := history.least_capability(method, version.release)):
        is_helped = level >= history.least_capability(method, history.NEWEST) > 0
        others = "an AWQ or GPTQ" if level >= history.least_capability("awq", version.release) else "a GPTQ"
        advice = "Choose a newer runtime" if is_helped else f"Choose {others} checkpoint of the model"
        (at / ("args.quantization" if "quantization" in args else "model")).note(
            version.is_certain,
            f"{method} needs compute capability {least / 10} in vLLM {version.release}, and {has}. {advice}.",
        )
    for flag, other in (("dtype", "float16"), ("kv-cache-dtype", "auto")):
        if args.get(flag) == "bfloat16" and level < 80:
            (at / "args" / flag).error(f"bfloat16 needs compute capability 8.0, and {has}. Write {other}.")
    backend = args.get("attention-backend") or service.env.get("VLLM_ATTENTION_BACKEND", "")
    if lack := _cache_lack(str(args.get("kv-cache-dtype", "")), str(backend).upper(), level, declared):
        # Which backend serves which type moves with every release, so none of this is certain.
        way = (
            "attention-backend: flashinfer" if version.has("attention-backend") else "VLLM_ATTENTION_BACKEND=FLASHINFER"
        )
        (at / "args.kv-cache-dtype").warn(lack.replace("{has}", has).replace("{flashinfer}", way))


def _method(declared: Quantization, asked: str) -> str:
    """vLLM goes by the checkpoint, and picks a variant of its method."""
    if not declared.method.startswith("modelopt"):
        return declared.method or ("" if asked == "modelopt" else asked)
    variants = {"mixed": "modelopt_mixed", "fp4": "modelopt_fp4", "mxfp8": "modelopt_mxfp8", "fp8": "modelopt"}
    return next((name for part, name in variants.items() if part in declared.format), "")


def _cache_lack(cache: str, backend: str, level: int, declared: Quantization) -> str:
    if cache.startswith(("fp8", "nvfp4")) and level < 80:
        return f"{cache} needs compute capability 8.0 or more, and {{has}}. Write auto."
    if cache == "fp8_e5m2" and declared.method in ("fp8", "modelopt"):
        return "fp8_e5m2 is refused with a checkpoint that may hold scales for the cache. Write fp8."
    if cache.startswith("fp8") and backend == "TRITON_ATTN" and level < 89:
        return "Triton attention needs compute capability 8.9 for fp8, and {has}. Use {flashinfer}."
    if cache.startswith("fp8") and backend == "FLASH_ATTN" and (level // 10 not in (9, 10) or cache == "fp8_e5m2"):
        return f"FlashAttention has no {cache} cache on this GPU ({{has}}). Use {{flashinfer}}."
    return ""
