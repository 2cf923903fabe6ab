"""Reading vllm_hardware: a machine that no run has seen yet, by the names of its GPUs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...module_utils.common.humanize import GIB, MIB
from ...module_utils.schema.validator import Finding, KeyPath, nearest
from ...module_utils.system.facts import Observed
from ...module_utils.system.gpus import Gpu
from ..config.settings import Variables

VARIABLE = "vllm_hardware"
MOST_GPUS = 64
COUNT = re.compile(r"^([1-9][0-9]?) ?[x×] ?")  # noqa: RUF001
SIZE = re.compile(r"[ (-]([1-9][0-9]{0,2}) ?gi?b\b")


def read(host: str, variables: Mapping[str, Any]) -> tuple[Observed | None, list[Finding]]:
    value, at = Variables(host, variables)[VARIABLE]
    named = [card for here, item in at.each(value) for card in _cards(item, here)]
    if len(named) > MOST_GPUS:
        at.error(f"names more than {MOST_GPUS} GPUs.")
    if named[1:] and any(name == SPARK for name, *__ in named):
        at.error("names a Spark beside another GPU. It describes one host, and a Spark has one GPU.")
    if at.findings or not named:
        return None, at.findings
    gpus = [Gpu(str(index), "", name, capability, mib * MIB) for index, (name, capability, mib) in enumerate(named)]
    if gpus[0].has_unified_memory:
        return Observed(gpus=[replace(gpus[0], memory=0)], memory_gib=round(gpus[0].memory / GIB)), []
    return Observed(gpus=gpus), []


def _cards(item: Any, at: KeyPath) -> list[tuple[str, str, int]]:
    if isinstance(item, dict):
        given = at.fields(item, ("name", "count", "memory_mib", "compute_capability"))
        capability = str(given.get("compute_capability"))
        if not re.fullmatch(r"[0-9]{1,2}\.[0-9]", capability):
            (at / "compute_capability").error('should be what nvidia-smi gives as compute_cap, as in "8.6".')
        mib = (at / "memory_mib").integer(given.get("memory_mib"), 1024, 10_000_000)
        count = (at / "count").integer(given.get("count", 1), 1, MOST_GPUS)
        return [(str(given.get("name", "GPU")), capability, mib or 0)] * (count or 0)
    written = str(item).strip().lower()[:200]
    number, size = COUNT.match(written), SIZE.search(written)
    written, gib = SIZE.sub("", COUNT.sub("", written), count=1), int(size[1]) if size else 0
    if not (name := find(written)):
        hint = f" Did you mean {meant}{f' {gib}GB' if gib else ''}?" if (meant := card_named(written)) else ""
        at.error(
            f"is not a GPU that the collection knows.{hint} "
            "Give another as {name, count, memory_mib, compute_capability}."
        )
        return []
    capability, mib = GPUS[name]
    if name == SPARK:
        mib = SPARK_GIB.get(gib or 128, 0) * 1024
        if not mib:
            at.error(
                "is not a memory size that a Spark has. Write DGX Spark 64GB, or DGX Spark for the one with 128 GB."
            )
    elif gib and abs(gib * 1024 - mib) > 1024:  # the same chip with another size
        mib = gib * 1024
    return [(name, capability, mib)] * (int(number[1]) if number else 1)


# The GPUs that vllm_hardware can name.

# Compute capability and MiB. Source: published output of nvidia-smi.
REPORTED = {
    "RTX 3090": ("8.6", 24576),
    "H100": ("9.0", 81559),
    "H100 NVL": ("9.0", 95830),
    "H200": ("9.0", 143771),
    "H200 NVL": ("9.0", 143771),
    "RTX 5060 Ti": ("12.0", 16311),
    "RTX 5090": ("12.0", 32607),
    "RTX PRO 6000": ("12.0", 97887),
    "RTX PRO 6000 Max-Q": ("12.0", 97887),
    "GB10": ("12.1", 0),
}
# By compute capability and nominal GiB, which is a few percent more than a card with ECC has.
# Source of most: packages/tasks/src/hardware-nvidia.ts in huggingface/huggingface.js. The B200 is that of an HGX.
NOMINAL = {
    ("7.5", 6): "RTX 2060",
    ("7.5", 8): "RTX 2060 Super, RTX 2070, RTX 2070 Super, RTX 2080, RTX 2080 Super",
    ("7.5", 11): "RTX 2080 Ti",
    ("7.5", 16): "T4",
    ("7.5", 24): "Titan RTX",
    ("8.0", 80): "A100",
    ("8.6", 6): "RTX 3060 Laptop",
    ("8.6", 8): "RTX 3050, RTX 3060 Ti, RTX 3070, RTX 3070 Ti",
    ("8.6", 10): "RTX 3080",
    ("8.6", 12): "RTX 3060, RTX 3080 Ti, RTX A2000",
    ("8.6", 16): "RTX A4000",
    ("8.6", 24): "RTX 3090 Ti, RTX A5000, A10",
    ("8.6", 48): "RTX A6000, A40",
    ("8.9", 6): "RTX 4050 Laptop",
    ("8.9", 8): "RTX 4060, RTX 4060 Laptop, RTX 4070 Laptop",
    ("8.9", 12): "RTX 4070, RTX 4070 Super, RTX 4070 Ti, RTX 4080 Laptop",
    ("8.9", 16): "RTX 4060 Ti, RTX 4070 Ti Super, RTX 4080, RTX 4080 Super, RTX 4090 Laptop, RTX 2000 Ada",
    ("8.9", 20): "RTX 4000 Ada, RTX 4000 SFF Ada",
    ("8.9", 24): "RTX 4090, RTX 4090 D, RTX 4500 Ada, L4",
    ("8.9", 32): "RTX 5000 Ada",
    ("8.9", 48): "RTX 5880 Ada, RTX 6000 Ada, L40, L40S",
    ("9.0", 96): "H20",
    ("10.0", 180): "B200",
    ("12.0", 8): "RTX 5050, RTX 5060, RTX 5050 Laptop, RTX 5060 Laptop, RTX 5070 Laptop",
    ("12.0", 12): "RTX 5070, RTX 5070 Ti Laptop",
    ("12.0", 16): "RTX 5070 Ti, RTX 5080, RTX 5080 Laptop, RTX PRO 2000",
    ("12.0", 24): "RTX 5090 Laptop, RTX PRO 4000, RTX PRO 4000 SFF",
    ("12.0", 32): "RTX 5090 D, RTX PRO 4500",
    ("12.0", 48): "RTX PRO 5000",
}
GPUS = REPORTED | {
    name: (capability, gib * 1024) for (capability, gib), names in NOMINAL.items() for name in names.split(", ")
}
SPARK = "GB10"
# The GiB that Linux sees, by the GB that it is sold with. Units with 128 have 119.6 to 121.7. The figure for 64, which
# build.nvidia.com/spark/vllm/advanced lists, is an estimate from that.
SPARK_GIB = {128: 122, 64: 59}
# The rest of a name as nvidia-smi gives it.
FILLER = ("nvidia", "geforce", "tesla", "rtx", "dgx", "blackwell", "workstation", "server", "edition", "generation")
NOT_TELLING = re.compile("|".join([*FILLER, "gpu", "pcie", "sxm[0-9]?", "hbm[0-9]e?", "[^a-z0-9]"]))
_KNOWN = {NOT_TELLING.sub("", name.lower()): name for name in GPUS} | {"spark": SPARK, "sparkgb10": SPARK}


def find(written: str) -> str:
    """The table's name, or nothing. `written` is in lower case, as below."""
    return _KNOWN.get(NOT_TELLING.sub("", written), "")


def known_name(reported: str) -> str:
    """The table's name for what nvidia-smi calls a GPU, or nothing."""
    return find(SIZE.sub("", reported.lower()))


def card_named(written: str) -> str:
    """Only its words are corrected. Another digit, or a word more or less, is another card with other memory."""
    return find(re.sub("[a-z]{3,}", lambda word: _corrected(word[0]), written))


def _corrected(word: str) -> str:
    """A word that tells cards apart must be closer: MSI's 4070 Ti Suprim has 12 GB, and a 4070 Ti Super has 16."""
    telling = ("spark", "super", "laptop", "titan", "pro")
    return nearest(word, telling, cutoff=0.8) or nearest(word, FILLER, cutoff=0.65) or word
