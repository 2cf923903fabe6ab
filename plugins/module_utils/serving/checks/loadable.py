"""Whether the driver can load the kernels of an environment's vLLM. Its binaries tell before the old server stops."""

from __future__ import annotations

import re
from pathlib import Path

from ...artifacts.cuda import binaries, driver
from ...client.logs.advice import NO_PTX
from ...common import files
from ...common.errors import FleetError, with_service_name
from ...common.text import numbers
from ...schema.args import flags_in
from ...system import gpus
from ...system.hardware import readout, smi
from ...system.layout import Node
from ..launch.launch import Launch
from ..state import journal

PACKAGES = ("lib/python*/site-packages/vllm", "lib/python*/site-packages/editable/vllm")
ATTENTION, MARLIN = "_vllm_fa2_C", ("_C", "_moe_C")
# vLLM 0.36.0 chooses another attention for many models (models/config.py), so only these are taken to need it.
PLAIN_ATTENTION = re.compile(
    r'"(Llama|Mistral|Mixtral|Phi3|Granite|Glm4|NemotronH|Qwen(2|2_5|3|3_5)(_?VL|Next)?)(Moe)?'
    r'For(CausalLM|ConditionalGeneration)"'
)
QUANTIZED_CACHE = re.compile(r'"kv_cache_(quant_algo|scheme)":\s*["{]')
# Marlin is for quantized weights. Each flag with what a model's configuration mentions if the flag applies to it.
MARLIN_FLAGS = {"moe-backend": ("quantization", "experts"), "linear-backend": ("quantization",)}


def check(node: Node, launch: Launch) -> list[str]:
    """The warnings. Many models never run the kernels in question, so only a service that will is refused."""
    if launch.container or not launch.part.runs_vllm or driver.is_forward_compatible(launch.env):
        return []
    libraries = sorted(
        path for name in PACKAGES for top in Path(launch.runtime).glob(name) for path in top.rglob("*.so")
    )
    if not libraries:
        return []
    used = [gpu for gpu in gpus.chosen(gpus.present(), launch.gpus) if numbers(gpu.compute_capability)]
    found = []
    for gpu in {gpu.compute_capability: gpu for gpu in used}.values():
        needs = {
            path.name.partition(".")[0]: cuda
            for path in libraries
            if path.is_file() and (cuda := binaries.needed_cuda(path, gpu.compute_capability))
        }
        supported = readout.cuda(smi.ask("-q", "-x").text) if needs else ""
        needs = {name: cuda for name, cuda in needs.items() if supported and numbers(cuda) > numbers(supported)}
        if not needs:
            continue
        cuda = max(needs.values(), key=numbers)
        problem = (
            f"{launch.name}: for the {gpu.name}, some kernels in {', '.join(needs)} are only PTX of CUDA {cuda}, which "
            f"driver {gpus.driver_version()} (CUDA {supported}) cannot load."
        )
        upgrade = "" if gpu.has_unified_memory else f" A driver for CUDA {cuda} (nvidia_driver_version) runs them too."
        fix = with_service_name(NO_PTX, launch.name) + upgrade
        broken = {name.removesuffix("_stable_libtorch") for name in needs}
        if uses := [why for why in _uses(launch, gpu, broken) if not _has_worked(node, launch, gpu, broken, why)]:
            raise FleetError(f"{problem} {' '.join(uses)} {fix}")
        found.append(f"{problem} A model that needs FlashAttention 2 or Marlin will fail to start. {fix}")
    return found


def _uses(launch: Launch, gpu: gpus.Gpu, broken: set[str]) -> list[str]:
    flags, config = flags_in(launch.argv), _configuration(launch)
    named = [
        flag
        for flag, words in MARLIN_FLAGS.items()
        if flags.get(flag) == "marlin" and all(word in config for word in words)
    ]
    uses = [f"The service asks for them with {flag}: marlin." for flag in named if broken & set(MARLIN)]
    # Hopper and the datacenter Blackwells have FlashAttention 3 and 4.
    has_only_version_2 = numbers(gpu.compute_capability)[0] == 12
    if ATTENTION in broken and has_only_version_2 and _takes_flash_attention(launch, flags, config):
        uses.append(
            "vLLM uses these kernels for attention, unless attention-backend names another, such as FLASHINFER."
        )
    return uses


def _configuration(launch: Launch) -> str:
    folder = Path(launch.models.get("model", ""))
    return "".join(
        files.read(path) for name in ("config", "hf_quant_config") if (path := folder / f"{name}.json").is_file()
    )


def _takes_flash_attention(launch: Launch, flags: dict[str, str], config: str) -> bool:
    backend = (flags.get("attention-backend") or launch.env.get("VLLM_ATTENTION_BACKEND") or "auto").upper()
    if backend != "AUTO":
        return backend == "FLASH_ATTN"
    return (
        all(flags.get(flag, "auto") in ("auto", "bfloat16", "float16", "half") for flag in ("dtype", "kv-cache-dtype"))
        and not any(flag.startswith(("attention-config", "config", "hf-overrides")) for flag in flags)
        and bool(PLAIN_ATTENTION.search(config))
        and not QUANTIZED_CACHE.search(config)
    )


def _has_worked(node: Node, launch: Launch, gpu: gpus.Gpu, broken: set[str], why: str) -> bool:
    """A start that was verified outweighs what is expected of it."""
    return any(
        (old.launch.runtime, old.launch.models.get("model")) == (launch.runtime, launch.models.get("model"))
        and why in _uses(old.launch, gpu, broken)
        for old in journal.read(node).entries
        if old.started
    )
