"""Reading the variables of the driver and of the container toolkit."""

from __future__ import annotations

import re
import urllib.parse
from collections.abc import Mapping
from typing import Any

from ....module_utils.provision.driver.spec import ARMOUR, DRIVER, FOREIGN_DRIVERS, TOOLKIT, DriverSpec, Packages
from ....module_utils.schema.validator import Finding, KeyPath, TextPattern, as_text
from ....module_utils.system.hardware.model import Hardware
from ..settings import Variables

VARIABLES = (
    *(f"{role}_{key}" for role in (DRIVER, TOOLKIT) for key in ("manage", "version", "repository", "repository_key")),
    *("nvidia_driver_persistence", "nvidia_driver_power_limit", "nvidia_driver_update"),
)
VERSIONS = {
    DRIVER: TextPattern(r"[1-9]\d\d(\.\d+){0,2}", "a branch such as 595, or a version such as 595.58.03"),
    TOOLKIT: TextPattern(r"\d+\.\d+\.\d+(-\d+)?", "a version such as 1.20.0"),
}
URL = TextPattern(r"(https?://(?:[^/@\s]+@)?[\w.:\[\]-]+|file:/*)(/[\w.~%+=:/-]*)?", "an http, https or file URL")
GPU = TextPattern(r"all|\d{1,2}|GPU-[0-9a-f-]+", "all, a GPU's index or its UUID")


def read(host: str, variables: Mapping[str, Any]) -> tuple[DriverSpec, list[Finding]]:
    given = Variables(host, variables)
    spec = DriverSpec(
        _packages(given, DRIVER),
        _packages(given, TOOLKIT),
        given.switch_if_set("nvidia_driver_persistence"),
        _power_limits(*given["nvidia_driver_power_limit"]),
        bool(given.switch_if_set("nvidia_driver_update")),
    )
    return spec, given.root.findings


def is_due(spec: DriverSpec, hardware: Hardware, uses_gpus: bool) -> bool:
    if not spec.driver.manage or hardware.kind in FOREIGN_DRIVERS or not (hardware.pci_gpus or hardware.cards):
        return False
    # A limit that is in force may be one whose variable has gone.
    is_limited = any(card.power_limit != card.default_power_limit for card in hardware.cards)
    is_asked = bool(spec.driver.version or spec.driver.repository or spec.power_limits) or spec.persistence is not None
    is_needed = uses_gpus and bool(hardware.pci_gpus) and hardware.driver.state != "working"
    return is_asked or spec.update or is_limited or is_needed


def toolkit_is_due(spec: DriverSpec, hardware: Hardware, uses_gpu_containers: bool) -> bool:
    if not spec.toolkit.manage or hardware.kind in FOREIGN_DRIVERS or not (hardware.pci_gpus or hardware.cards):
        return False
    return bool(spec.toolkit.version) or (uses_gpu_containers and not hardware.container_toolkit)


def _packages(given: Variables, role: str) -> Packages:
    version, version_at = given[f"{role}_version"]
    repository = _url(*given[f"{role}_repository"])
    key, key_at = given[f"{role}_repository_key"]
    if not (isinstance(key, str) and ARMOUR in key):
        key = _url(key, key_at, ", or an ASCII-armoured public key")
    unsafe = "would be fetched over plain http, where anyone on the network path can replace it. Give the key itself"
    if key.startswith("http:"):
        key_at.warn(f"{unsafe}.")
    elif not key and repository.startswith("http:"):
        key_at.error(f"{unsafe}, or its URL if you trust that network.")
    manage = given.switch_if_set(f"{role}_manage") is not False
    return Packages(manage, version_at.text(as_text(version), VERSIONS[role]), repository.rstrip("/"), key)


def _url(value: Any, at: KeyPath, otherwise: str = "") -> str:
    url = at.text(value, TextPattern(URL.pattern, URL.described + otherwise))
    login = re.search(r"://([^/]*)@", url)
    if login and re.search(r"\s", urllib.parse.unquote(login[1])):
        at.error("has a space in its login, which apt cannot store. Use a token.")
    return url


def _power_limits(value: Any, at: KeyPath) -> dict[str, int]:
    if value is None:
        return {}
    limits = {}
    for key, watts in (value if isinstance(value, dict) else {"all": value}).items():
        here = at / key if isinstance(value, dict) else at
        gpu = here.text(re.sub("^gpu-", "GPU-", key.lower()), GPU)
        if watts is not None and (number := here.integer(re.sub(r"(?i)(\.0+)? *w?$", "", str(watts)), 1, 5000)):
            limits[gpu] = number
    return limits
