"""From compute capabilities to TORCH_CUDA_ARCH_LIST and FLASHINFER_CUDA_ARCH_LIST, which are spelled differently."""

from __future__ import annotations

import re
from collections.abc import Callable

from ...common.errors import FleetError
from ...common.text import numbers

TORCH, FLASHINFER = "TORCH_CUDA_ARCH_LIST", "FLASHINFER_CUDA_ARCH_LIST"

# The first toolkit for each capability, as spelled here, and the first without it. Sources: `nvcc --list-gpu-code`
# (13.0, 13.2), vLLM 0.35.0 CMakeLists.txt and FlashInfer 0.7.8 compilation_context.py. Before 12.8: not verified.
TOOLKITS = {
    **dict.fromkeys(("3.5", "3.7"), ("0.0", "12.0")),
    **dict.fromkeys(("5.0", "5.2", "5.3", "6.0", "6.1", "6.2", "7.0", "7.2"), ("0.0", "13.0")),
    "7.5": ("10.0", ""),
    "8.0": ("11.0", ""),
    "8.6": ("11.1", ""),
    "8.7": ("11.4", ""),
    "8.9": ("11.8", ""),
    "9.0": ("12.0", ""),
    "10.0": ("12.8", ""),
    "10.1": ("12.8", "13.0"),
    "10.3": ("12.9", ""),
    "10.7": ("13.4", ""),
    "11.0": ("13.0", ""),
    "12.0": ("12.8", ""),
    "12.1": ("12.9", ""),
}
CURRENT = "99.0"
# The names that torch 2.15.0 utils/cpp_extension.py takes, without Kepler and the oldest Tegras.
TORCH_NAMES = {
    "Maxwell": ["5.0", "5.2"],
    "Pascal": ["6.0", "6.1"],
    "Volta": ["7.0"],
    "Turing": ["7.5"],
    "Ampere": ["8.0", "8.6"],
    "Ampere+Tegra": ["8.7"],
    "Ada": ["8.9"],
    "Hopper": ["9.0"],
    "Blackwell": ["10.0", "10.3", "12.0", "12.1"],
    "Blackwell+Tegra": ["11.0"],
    "Rubin": ["10.7"],
}
ENTRY = re.compile(r"(?:sm_?|compute_)?([0-9]{1,3}(?:\.[0-9])?)([af]?)(\+ptx)?")


def torch_list(capabilities: list[str], cuda: str = "") -> str:
    """torch knows no `f`. From a plain 12.0, vLLM builds for the whole family."""
    return " ".join(item if item == "12.0" else _specific(item) for item in _checked(capabilities, cuda))


def flashinfer_list(capabilities: list[str], cuda: str = "") -> str:
    """What FlashInfer would choose if it saw these GPUs."""
    found = _checked(capabilities, cuda)
    if numbers(found[0]) < (7, 5):
        raise FleetError(f"FlashInfer needs compute capability 7.5 or newer, not {found[0]}. Leave that GPU out.")
    has_families = numbers(cuda or CURRENT) >= (12, 9)
    return " ".join("12.0f" if item == "12.0" and has_families else _specific(item) for item in found)


def capabilities_in(text: str) -> list[str]:
    """Of a user's list of either kind. `native` names none."""
    found = set()
    for word in _words(text):
        found.update(TORCH_NAMES.get(word) or ([] if word == "native" else [_entry(word)[0]]))
    return sorted(found, key=numbers)


def respelled(variable: str, text: str) -> str:
    """A user's list as its reader takes it. One that is right already stays as it is."""
    if variable == TORCH and text in ("", "native"):
        return text
    spell: Callable[[str], str] = _for_torch if variable == TORCH else _for_flashinfer
    words = [spell(word) for word in _words(text)]
    if not words:
        raise FleetError('names no architecture. Name some, as in "8.6 12.0", or remove the variable.')
    return text if words == re.split("[ ;]" if variable == TORCH else " ", text) else " ".join(dict.fromkeys(words))


def _for_torch(word: str) -> str:
    if word.title() in TORCH_NAMES:
        return word.title()
    capability, suffix, ptx = _entry(word)
    if suffix == "f":  # plain code for a family's first member runs on the others too
        suffix = "" if capability.endswith(".0") else "a"
    return capability + suffix + ("+PTX" if ptx else "")


def _for_flashinfer(word: str) -> str:
    capability, suffix, __ = _entry(word)
    return capability + suffix


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,;\"']+", text)


def _entry(word: str) -> tuple[str, str, bool]:
    if match := ENTRY.fullmatch(word.lower()):
        number, suffix = match[1], match[2]
        if "." not in number:  # 86 is nvcc's way to write 8.6, and 12 is a whole number
            number = f"{number[:-1]}.{number[-1]}" if int(number) >= 30 else f"{number}.0"
        if number in TOOLKITS and numbers(number)[0] >= {"": 0, "a": 9, "f": 10}[suffix]:
            return number, suffix, bool(match[3])
    raise FleetError(
        'has an entry that is not a known GPU architecture. Write compute capabilities as in "8.6 12.1a", '
        "or remove the variable to get those of the node's GPUs."
    )


def _specific(capability: str) -> str:
    return capability + ("a" if numbers(capability) >= (9, 0) else "")


def _checked(capabilities: list[str], cuda: str) -> list[str]:
    if cuda and not re.fullmatch(r"[0-9]{2}\.[0-9]+(\.[0-9]+)*", cuda):
        raise FleetError(f'{cuda} is not a CUDA version. Write one such as "13.2".')
    if not capabilities:
        raise FleetError('There is no GPU to compile for. Name a compute capability, such as "8.6".')
    toolkit, named = numbers(cuda or CURRENT), f"CUDA {cuda}" if cuda else "A current CUDA"
    for item in capabilities:
        if item not in TOOLKITS:
            raise FleetError(
                f"{item} is not a known compute capability. `nvidia-smi --query-gpu=compute_cap` shows a GPU's; "
                "one after 12.1 needs a newer release of this collection."
            )
        first, dropped = TOOLKITS[item]
        if toolkit < numbers(first):
            raise FleetError(f"{named} is too old for compute capability {item}. Set cuda to {first} or newer.")
        if dropped and toolkit >= numbers(dropped):
            raise FleetError(
                f"{named} is too new for compute capability {item}. Set cuda below {dropped}, or leave that GPU out."
            )
    return sorted(set(capabilities), key=numbers)
