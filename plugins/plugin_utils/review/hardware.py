"""Reading vllm_hardware: a machine that no run has seen yet, by the names of its GPUs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ...module_utils.description.findings import Finding
from ...module_utils.description.reading import Place, nearest
from ...module_utils.description.settings import Variables
from ...module_utils.node.facts import Observed
from ...module_utils.node.gpus import Gpu
from ...module_utils.wording import MIB

VARIABLE = "vllm_hardware"
# Compute capability and MiB. Sources: published output of nvidia-smi for the 3090, 5060 Ti, 5090, RTX PRO 6000, H100
# (also NVL) and H200; the nominal size for the others, which is a few percent more than a card with ECC has.
GPUS = {
    "T4": ("7.5", 16384),
    "RTX 2080 Ti": ("7.5", 11264),
    "A100": ("8.0", 81920),
    "RTX 3060": ("8.6", 12288),
    "RTX 3090": ("8.6", 24576),
    "RTX 3090 Ti": ("8.6", 24576),
    "RTX A6000": ("8.6", 49152),
    "RTX 4060 Ti": ("8.9", 16384),
    "RTX 4080": ("8.9", 16384),
    "RTX 4090": ("8.9", 24576),
    "L4": ("8.9", 24576),
    "L40S": ("8.9", 49152),
    "H20": ("9.0", 98304),
    "H100": ("9.0", 81559),
    "H100 NVL": ("9.0", 95830),
    "H200": ("9.0", 143771),
    "H200 NVL": ("9.0", 143771),
    "B200": ("10.0", 184320),
    "RTX 5060 Ti": ("12.0", 16311),
    "RTX 5070 Ti": ("12.0", 16384),
    "RTX 5080": ("12.0", 16384),
    "RTX 5090": ("12.0", 32607),
    "RTX PRO 6000": ("12.0", 97887),
    "GB10": ("12.1", 0),
}
SPARK_GIB = 122  # of its 128 GB, Linux sees 119.6 to 121.7 GiB
MOST_GPUS = 64
ENTRY = re.compile(r"(?:([1-9][0-9]?) ?[x×] ?)?(.+?)(?:[ -]([1-9][0-9]{0,2}) ?gi?b)?")  # noqa: RUF001
# The rest of a name as nvidia-smi gives it.
FILLER = re.compile(r"nvidia|geforce|tesla|rtx|dgx|blackwell|workstation|server|max-q|edition|sxm[0-9]?|pcie|[^a-z0-9]")


def read(host: str, variables: Mapping[str, Any]) -> tuple[Observed | None, list[Finding]]:
    value, at = Variables(host, variables)[VARIABLE]
    cards = [card for here, item in at.each(value) for card in _cards(item, here)]
    if len(cards) > MOST_GPUS:
        at.error(f"names more than {MOST_GPUS} GPUs.")
    if cards[1:] and any(name == "GB10" for name, _, _ in cards):
        at.error("names a Spark beside another GPU. It describes one host, and a Spark has one GPU.")
    if at.findings or not cards:
        return None, at.findings
    gpus = [Gpu(str(index), "", name, capability, mib * MIB) for index, (name, capability, mib) in enumerate(cards)]
    return Observed(gpus=gpus, memory_gib=SPARK_GIB if gpus[0].has_unified_memory else 0), []


def _cards(item: Any, at: Place) -> list[tuple[str, str, int]]:
    if isinstance(item, dict):
        given = at.fields(item, ("name", "count", "memory_mib", "compute_capability"))
        capability = str(given.get("compute_capability"))
        if not re.fullmatch(r"[0-9]{1,2}\.[0-9]", capability):
            (at / "compute_capability").error('should be what nvidia-smi gives as compute_cap, as in "8.6".')
        mib = (at / "memory_mib").integer(given.get("memory_mib"), 1024, 10_000_000)
        count = (at / "count").integer(given.get("count", 1), 1, MOST_GPUS)
        return [(str(given.get("name", "GPU")), capability, mib or 0)] * (count or 0)
    known = {_plain(name): name for name in GPUS} | {"spark": "GB10"}
    match = ENTRY.fullmatch(re.sub(r"[ -](hbm[0-9]e?|pcie)$", "", str(item).strip().lower()[:200]))
    if not match or not (name := known.get(_plain(match[2]))):
        meant = nearest(_plain(match[2]), known) if match else ""
        at.error(
            f"is not a GPU that the collection knows.{f' Did you mean {known[meant]}?' if meant else ''} "
            "Give another as {name, count, memory_mib, compute_capability}."
        )
        return []
    capability, mib = GPUS[name]
    if match[3] and mib and abs(int(match[3]) * 1024 - mib) > 1024:  # the same chip with another size
        mib = int(match[3]) * 1024
    return [(name, capability, mib)] * int(match[1] or 1)


def _plain(name: str) -> str:
    return FILLER.sub("", name.lower())
