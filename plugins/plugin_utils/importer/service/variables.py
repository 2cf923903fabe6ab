"""A server's variables: which are plain, which are secret, and which this collection sets itself."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ....module_utils.schema.credentials import holds_secret, is_secret
from ....module_utils.serving.launch import jit
from ....module_utils.serving.launch.launch import KEYS_VARIABLE, SYSTEM_PATH
from ....module_utils.serving.rendering.launches import OFFLINE
from ...config.environment import NAME
from ...config.snippets import VaultReference
from ..paste_context import is_known, lacking, unknown, with_tilde

HUB_TOKENS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
OF_THE_OLD_RUNTIME = ("PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV")
OF_THE_OLD_TOOLKIT = ("CUDA_HOME", "CUDA_PATH", "FLASHINFER_NVCC", "CUDACXX")
SEARCH_PATHS = ("LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH")


@dataclass
class PastedVariables:
    given: dict[str, str] = field(default_factory=dict)  # what the paste settles, without secrets
    kept: dict[str, str] = field(default_factory=dict)  # what the service gets
    secret: dict[str, str] = field(default_factory=dict)
    hub_caches: list[str] = field(default_factory=list)


def sort(
    env: dict[str, str], secrets: set[str], own: list[str], in_container: bool, notes: list[str]
) -> PastedVariables:
    """`own` are the secrets that this launch passes as flags."""
    found, passed_on = PastedVariables(), []
    for name, value in env.items():
        rest = ":".join(part for part in value.split(":") if part and part != unknown(name))
        if not NAME.fullmatch(name):
            notes.append("Not carried over: a variable without a valid name.")
        elif is_secret(name, value) or holds_secret(value, secrets) or (len(value) > 3 and value in own):
            found.secret.update({name: value} if value else {})
        elif name in ("HF_HOME", "HF_HUB_CACHE") and with_tilde(value).startswith("~/") and is_known(with_tilde(value)):
            found.hub_caches.append(with_tilde(value))
            notes.append(f"Changed: {name} is in vllm_hf_caches, so the weights in it are reused.")
        elif name in OF_THE_OLD_RUNTIME and not in_container:
            notes.append(f"Not carried over: {name}, which the new runtime sets for itself.")
        elif value.startswith("~/"):
            notes.append(f"Not given: the folder that ~ stands for in {name}, which is left out.")
        elif is_known(value):
            found.kept[name] = value
        elif name.endswith(("_PATH", "PYTHONPATH")) and rest and is_known(rest):
            found.kept[name] = rest
            notes.append(f"Changed: {name} does not keep what the shell had in it before.")
        elif in_container and value == unknown(name):
            passed_on.append(name)
        else:
            notes.append(f"Not given: {lacking(value)} for the variable {name}, which is left out.")
    if passed_on:
        notes.append(f"Left out: {', '.join(passed_on)}, which the container gets only if its shell has them.")
    if not in_container:
        _drop_toolkit(found.kept, notes)
    settled = (name for name in env if NAME.fullmatch(name) and is_known(env[name]) and not is_secret(name, env[name]))
    found.given = {name: env[name] for name in settled if name not in found.secret}
    return found


def _drop_toolkit(env: dict[str, str], notes: list[str]) -> None:
    """These would switch off the toolkit that the runtime brings, or mix the two."""
    home = env.get("CUDA_HOME", env.get("CUDA_PATH", "")).rstrip("/")
    dropped = [name for name in OF_THE_OLD_TOOLKIT if env.pop(name, None) is not None]
    for name in (name for name in SEARCH_PATHS if name in env and "cuda" in home.lower()):
        parts = env[name].split(":")
        if (rest := [part for part in parts if not part.startswith(f"{home}/") or "/compat" in part]) != parts:
            dropped.append(f"CUDA's part of {name}" if rest else name)
            env[name] = ":".join(rest)
            if not rest:
                del env[name]
    if dropped:
        notes.append(
            f"Not carried over: {', '.join(dropped)}, because the runtime brings a CUDA toolkit that fits its torch. "
            "To use the node's own, as CUDA 12 must, name its folder as the runtime's toolkit."
        )


def reference(variable: str, is_optional: bool = False) -> VaultReference:
    return VaultReference("{{ " + variable + (" | default('')" if is_optional else "") + " }}")


def vault_name(name: str) -> str:
    return "vault_hf_token" if name in HUB_TOKENS else "vault_" + re.sub(r"\W", "_", name).lower()


def without_ours(env: dict[str, str]) -> dict[str, str]:
    """For a unit or a container that this collection made."""
    fixed = {**OFFLINE, "PYTHONUNBUFFERED": "1", "LANG": "C.UTF-8", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    kept = {}
    for name, value in env.items():
        is_cache = name in (*jit.CACHE_DEFAULTS, "HOME") and "/caches/" in value
        if name == "PYTHONPATH" and KEYS_VARIABLE in env:
            value = value.partition(":")[2]
        is_path = (name == "PATH" and value.endswith(SYSTEM_PATH)) or (name == "PYTHONPATH" and not value)
        if fixed.get(name) != value and not is_cache and not is_path and name != KEYS_VARIABLE:
            kept[name] = value
    return kept
