"""What a vLLM tree says about building it for CUDA. Its files have moved between releases."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...common import files
from ...common.errors import FleetError
from ...common.text import numbers
from ..venvs import torch_family
from ..venvs.indexes import name_in

# The newest layout first.
BUILD_REQUIREMENTS = ("requirements/build/cuda.txt", "requirements/build.txt", "requirements-build.txt")
RUN_REQUIREMENTS = ("requirements/cuda.txt", "requirements-cuda.txt")
HELPERS = ("tools/use_existing_torch.py", "use_existing_torch.py")
REFUSED_GCC = re.compile(r'CMAKE_CXX_COMPILER_VERSION\s+VERSION_LESS\s+"?([\d.]+)"?\s*\)\s*message\s*\(\s*FATAL_ERROR')
MAX_INCLUDES = 8


@dataclass(frozen=True)
class BuildPlan:
    requirements: list[str]  # of the build, without torch
    torch: dict[str, str]  # torch and its libraries, each with the tree's version if it pins one
    helper: list[str]  # the script that removes those pins, with its arguments
    oldest_gcc: tuple[int, ...]


def read(tree: Path) -> BuildPlan:
    build, run, helper = (_first(tree, names) for names in (BUILD_REQUIREMENTS, RUN_REQUIREMENTS, HELPERS))
    if not build:
        raise FleetError(
            f"The source has none of {', '.join(BUILD_REQUIREMENTS)}, so it is not a vLLM checkout that this release "
            "can build for CUDA. Check source.repo, or remove the key cuda and give a build_script."
        )
    requirements = list(_requirements(tree / build))
    torch = {
        name_in(line): "".join(re.findall(r"^[\w-]+\s*==\s*(\d[\w.]*)", line))
        for line in (*requirements, *(_requirements(tree / run) if run else ()))
        if name_in(line) in torch_family.NAMES
    }
    # Without --prefix it drops every line that so much as mentions torch.
    arguments = ["--prefix"] if helper and "--prefix" in files.read(tree / helper) else []
    return BuildPlan(
        requirements=[line for line in requirements if name_in(line) not in torch_family.NAMES],
        torch=torch,
        helper=[helper, *arguments] if helper else [],
        oldest_gcc=max(map(numbers, REFUSED_GCC.findall(files.read(tree / "CMakeLists.txt"))), default=()),
    )


def _first(tree: Path, names: tuple[str, ...]) -> str:
    return next((name for name in names if (tree / name).is_file()), "")


def _requirements(path: Path, depth: int = 0) -> Iterator[str]:
    """Other options are left out: the indexes are the inventory's to choose."""
    if depth > MAX_INCLUDES or not path.is_file():
        raise FleetError(f"The source's requirement files include {path.name}, which is missing or includes itself.")
    for written in re.sub(r"\\\r?\n", " ", files.read(path)).splitlines():
        line = re.sub(r"(^|\s)#.*", "", written).strip()
        if included := re.fullmatch(r"(?:-r|--requirement)[\s=]*(.+)", line):
            yield from _requirements(path.parent / included[1], depth + 1)
        elif line and not line.startswith("-"):
            yield line
