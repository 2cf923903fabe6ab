"""A runtime that exists for the machine, and whose vLLM knows the model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...module_utils.artifacts.cuda import driver
from ...module_utils.common.text import numbers
from ...module_utils.system.facts import Observed
from ..checks import history, recipes
from ..checks.parsers import REASONING, TOOL
from ..checks.recipes import Recipe

# The kernels of later wheels and images are partly PTX of CUDA 13.2. See docs/reference/runtimes.md.
LAST_FOR_CUDA_13_0, LATER_CUDA = "0.34.0", "13.2"
FIRST_WITH_PTX = (9, 0)  # the compute capability
OLDEST_GPU = (7, 5)
USUAL_DRIVER = 580  # a Spark's, and the oldest for CUDA 13
NIGHTLY = "nightly"


class Need(NamedTuple):
    release: str
    why: str

    @property
    def order(self) -> tuple[int, ...]:
        return numbers(self.release) if self.release != NIGHTLY else (999,)


def least_release(architectures: list[str], args: dict[str, Any], recipe: Recipe | None) -> Need:
    return max(_needs(architectures, args, recipe), key=lambda need: need.order, default=Need("0", ""))


def _needs(architectures: list[str], args: dict[str, Any], recipe: Recipe | None) -> Iterator[Need]:
    if recipe and recipe.since:
        yield Need(recipe.since, f"the recipe asks for vLLM {recipe.since}")
    for name in architectures:
        # The table begins at that release, so it does not tell how much older one may be.
        if numbers(release := recipes.first_release(name)) > numbers(LAST_FOR_CUDA_13_0):
            yield Need(release, f"{name} came with vLLM {release}")
    for flag in (TOOL, REASONING):
        if having := history.releases_by_name(flag).get(str(args.get(flag))):
            yield Need(having[0], f"the parser {args[flag]} came with vLLM {having[0]}")
        elif recipe and flag in args and args[flag] == recipe.args.get(flag):
            yield Need(NIGHTLY, f"the recipe's parser {args[flag]} is in no release yet")


def choose(machine: Observed, need: Need, architectures: list[str], recipe: Recipe | None) -> tuple[Any, str]:
    """The runtime as an inventory has it, and why."""
    gpus, release, which = machine.known_gpus, history.NEWEST, "the newest release that the collection knows"
    if last := next(filter(None, map(recipes.last_release, architectures)), ""):
        release, which = last, f"the last release that has {architectures[0]}"
    elif need.order > numbers(history.NEWEST) and gpus:
        return {"image": recipes.OFFICIAL + NIGHTLY}, f"no release that the collection knows is new enough: {need.why}"
    if not gpus:
        tag = f"v{release}-{'arm64' if machine.architecture == 'aarch64' else 'x86_64'}"
        return {"image": f"vllm/vllm-openai-cpu:{tag}"}, f"the host has no GPU, and this is the CPU build of {which}"
    branch = max((*numbers(machine.driver)[:1], USUAL_DRIVER))
    its_driver = f"driver {branch}{'' if numbers(machine.driver)[:1] == (branch,) else ' (assumed)'}"
    has_ptx = any(numbers(gpu.compute_capability) >= FIRST_WITH_PTX for gpu in gpus)
    if not has_ptx or branch >= driver.PAIRED[LATER_CUDA] or numbers(release) <= numbers(LAST_FOR_CUDA_13_0):
        return {"wheel": f"vllm=={release}"}, which
    if need.order <= numbers(LAST_FOR_CUDA_13_0):
        return {"wheel": f"vllm=={LAST_FOR_CUDA_13_0}"}, f"the last release whose kernels {its_driver} can all load"
    lack = f"{need.why}, whose wheel has kernels that {its_driver} cannot load"
    if recipe and recipe.is_verified and recipe.image:
        return {"image": recipe.image}, f"{lack}. The recipe was verified on this GPU, and names this image"
    return {"source": {"archive": f"vllm=={release}"}, "cuda": LATER_CUDA}, (
        f"{lack}, so it is compiled on the node, which can take hours. With driver {driver.PAIRED[LATER_CUDA]}, "
        f"wheel: vllm=={release} works"
    )


def problems(machine: Observed) -> list[str]:
    """With what `choose` gives: vLLM's recent wheels and images are all for CUDA 13."""
    found = []
    if machine.known_gpus and () < numbers(machine.driver) < (USUAL_DRIVER,):
        found.append(
            f"vLLM's wheels need driver {USUAL_DRIVER}, and the host has {machine.driver}. "
            "Upgrade it with nvidia_driver_version, or name a runtime for CUDA 12."
        )
    if old := [gpu for gpu in machine.known_gpus if () < numbers(gpu.compute_capability) < OLDEST_GPU]:
        found.append(f"CUDA 13 does not run on the {old[0].name}. Name a runtime for CUDA 12.")
    return found
