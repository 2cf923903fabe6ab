"""Which driver a CUDA version needs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ...common.errors import FleetError
from ...common.text import numbers

# Both from the tables of https://docs.nvidia.com/cuda/cuda-toolkit-release-notes/, at second hand, by driver branch.
OLDEST = {11: 450, 12: 525, 13: 580}  # for any minor version
PAIRED = {"12.4": 550, "12.6": 560, "12.8": 570, "12.9": 575, "13.0": 580, "13.1": 590, "13.2": 595, "13.3": 610}
FIRST_DOCKER_WITH_CDI = (29, 2)  # there --gpus may bypass the hook that enforces NVIDIA_REQUIRE_CUDA
SWITCHES = ("VLLM_ENABLE_CUDA_COMPATIBILITY", "NVIDIA_DISABLE_REQUIRE")


@dataclass(frozen=True)
class DriverNeeds:
    """What a runtime asks of the driver."""

    version: str = ""  # of its CUDA, as major.minor
    enforced: str = ""  # an image does not start unless the driver supports this CUDA version,
    excepted: list[int] = field(default_factory=list)  # or is of these branches and the GPU no GeForce
    has_compat: bool = False  # it brings a newer libcuda, and uses it
    may_have_ptx: bool = True  # of that version. False where the binaries tell: they need not be that toolkit's


def of_image(env: Mapping[str, str]) -> DriverNeeds:
    """In NVIDIA_REQUIRE_CUDA a space means or, and a comma means and."""
    version, required = re.match(r"\d+\.\d+", env.get("CUDA_VERSION", "")), env.get("NVIDIA_REQUIRE_CUDA", "")
    enforced = re.search(r"(?<!\S)cuda>=(\d+\.\d+)", required)
    return DriverNeeds(
        version[0] if version else "",
        enforced[1] if enforced else "",
        sorted({int(branch) for branch in re.findall(r"driver>=(\d{3})", required)}),
        "_CUDA_COMPAT_PATH" in env or is_forward_compatible(env),  # the former in NGC's images
    )


def of_torch(versions: Mapping[str, str]) -> DriverNeeds:
    """From an environment's packages. PyPI's torch does not say, but its CUDA runtime does."""
    torch = versions.get("torch", "")
    if build := re.search(r"\+cu(\d\d)(\d)", torch):
        return DriverNeeds(f"{build[1]}.{build[2]}")
    names = (f"nvidia-cuda-runtime{ending}" for ending in ("-cu11", "-cu12", ""))
    runtime = next(filter(None, map(versions.get, names)), "") if torch and "+" not in torch else ""
    return DriverNeeds(".".join(runtime.split(".")[:2]))


def is_forward_compatible(env: Mapping[str, str]) -> bool:
    is_on = any(env.get(name, "").lower() in ("1", "t", "true") for name in SWITCHES)
    return is_on or "compat" in re.split("[:/]", env.get("LD_LIBRARY_PATH", ""))


def problems(needs: DriverNeeds, driver: str, supported: str, gpu_names: list[str], docker: str) -> list[str]:
    """Like `require`. `supported` is the newest CUDA version that the driver knows."""
    if not numbers(driver):
        return []
    is_excepted = numbers(driver)[0] in needs.excepted and not any("GeForce" in name for name in gpu_names)
    try:
        warnings = [text for text in require(needs.version, driver) if needs.may_have_ptx]
    except FleetError as error:
        if not (is_excepted or needs.has_compat):
            raise
        return [f"{error} Until then it relies on the image's forward compatibility."]
    if supported and numbers(supported) < numbers(needs.enforced) and not (is_excepted or needs.has_compat):
        unmet = (
            f"Its image demands a driver for CUDA {needs.enforced}, and driver {driver} is for {supported}. Upgrade "
            'it with nvidia_driver_version, or try NVIDIA_DISABLE_REQUIRE: "1" in the service\'s env.'
        )
        if numbers(docker) < FIRST_DOCKER_WITH_CDI:
            raise FleetError(unmet)
        warnings.append(unmet)
    return warnings


def require(cuda: str, driver: str) -> list[str]:
    """The warnings. A driver that is unknown passes."""
    if not numbers(driver) or not cuda:
        return []
    branch, version = numbers(driver)[0], numbers(cuda)
    # A version that the tables lack needs at least what the ones before it do.
    oldest = max((needed for major, needed in OLDEST.items() if major <= version[0]), default=0)
    paired = max((needed for known, needed in PAIRED.items() if numbers(known) <= version), default=0)
    if branch < oldest:
        raise FleetError(
            f"CUDA {cuda} needs driver {oldest} or newer, and this node has {driver}. "
            "Upgrade the driver with nvidia_driver_version, or choose a runtime for an older major version of CUDA."
        )
    if branch < paired:
        return [
            f"Driver {driver} is older than CUDA {cuda}, whose PTX needs driver {paired}. On GPUs from Hopper on, "
            "FlashAttention 2 and Marlin are often only PTX. If one fails, choose a runtime for the driver's CUDA."
        ]
    return []
