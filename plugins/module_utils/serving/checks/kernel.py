"""Compiling one small kernel as the server will, before the old one stops."""

from __future__ import annotations

import re
import shutil
from dataclasses import replace
from pathlib import Path

from ...artifacts.cuda import architectures, binaries, driver
from ...artifacts.venvs import toolkit
from ...artifacts.venvs.variables import FOLDER, NO_CCCL_CHECK
from ...client.logs.diagnosis import UNKNOWN, diagnose
from ...common.errors import FleetError
from ...system import gpus
from ...system.layout import Node
from .. import sandbox
from ..launch.launch import Launch

UNREADABLE = (
    "The service's user may not read the toolkit, or write the cache. Give that user access to the path in the error."
)
NOT_KNOWN = "Correct what the compiler names, in the service's env or the runtime's toolkit."


def check(node: Node, launch: Launch) -> list[str]:
    """The warnings."""
    if not _compiles(launch):
        return []
    verdict = sandbox.verdict(node, launch, "compile_kernel.py", {"seen": _tool_times(launch)})
    if verdict.errors:
        raise FleetError(f"{launch.name}: CUDA kernels do not compile in its environment. {explain(verdict.errors[0])}")
    skipped = [f"No kernel was compiled beforehand: {verdict.skipped}"] if verdict.skipped else []
    return [f"{launch.name}: {warning}" for warning in (*verdict.warnings, *skipped)]


def warnings_for(launch: Launch) -> list[str]:
    """What is worth saying at each start, and takes no memory to find out."""
    if not launch.cuda:
        return []
    is_ours = launch.env.get("CUDA_HOME") == f"{launch.runtime}/{FOLDER}"
    found = toolkit.notes(Path(launch.runtime)) if is_ours else []
    if not found and any(NO_CCCL_CHECK in value for value in launch.env.values()):
        needless = " The runtime's nvcc matches its headers, so you can remove that setting." if is_ours else ""
        found.append(f"Its env switches CCCL's compatibility check off.{needless}")
    try:
        driver.require(launch.cuda, gpus.driver_version())
    except FleetError as error:  # of a version that torch brought, which NVIDIA's cuda-compat may make run
        found.append(str(error))
    return [f"{launch.name}: {text}" for text in (*found, *_left_out(launch))]


def explain(output: str) -> str:
    """The commands in ninja's output are left out: they are long, and name every tool."""
    lines = (line for line in output.splitlines() if not re.search(r" -c \S+ -o | -shared ", line))
    found = diagnose("\n".join(lines), True)
    if found.cause == UNKNOWN:
        found = replace(found, fix=UNREADABLE if "Permission denied" in found.evidence else NOT_KNOWN)
    return str(found)


def _left_out(launch: Launch) -> list[str]:
    """A list that was copied from another machine compiles, and fails only once the model is loaded."""
    if not (targets := launch.env.get(architectures.FLASHINFER, "").split()) or not _compiles(launch):
        return []
    own = {gpu.compute_capability for gpu in gpus.chosen(gpus.present(), launch.gpus)} - {""}
    if not own or any(binaries.runs_on(target, capability) for target in targets for capability in own):
        return []
    return [
        f"Its {architectures.FLASHINFER} is {' '.join(targets)}, so FlashInfer's kernels will not run on compute "
        f"capability {', '.join(sorted(own))}. Remove the variable from its env."
    ]


def _compiles(launch: Launch) -> bool:
    return bool(launch.cuda) and not launch.env.get("FLASHINFER_DISABLE_JIT")


def _tool_times(launch: Launch) -> dict[str, int]:
    """A verdict lasts until the toolkit or a compiler changes."""
    home = launch.env.get("CUDA_HOME", "")
    tools = [shutil.which(name, path=launch.env.get("PATH")) or name for name in ("gcc", "c++", "nvcc")]
    paths = [Path(name) for name in (*tools, f"{home}/{toolkit.RECORD}", f"{home}/include/cuda_runtime_api.h")]
    return {str(path.resolve()): path.stat().st_mtime_ns for path in paths if path.is_absolute() and path.exists()}
