"""Environment variables."""

from __future__ import annotations

import re
from typing import Any

from ...module_utils.artifacts.cuda import architectures
from ...module_utils.common.errors import FleetError
from ...module_utils.schema import credentials
from ...module_utils.schema.credentials import PATH
from ...module_utils.schema.marks import Unquoted, Vaulted, cut_from
from ...module_utils.schema.validator import KeyPath, kind_of

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def read_env(value: Any, at: KeyPath) -> dict[str, str | None]:
    """From a mapping, or from a list of NAME=value as Compose has it. None marks a variable to remove.

    What is secret because it came from the vault keeps its mark.
    """
    if isinstance(value, list) and all(isinstance(item, str) and "=" in item for item in value):
        value = {name: cut_from(item, text) for item in value for name, text in [item.split("=", 1)]}
    env: dict[str, str | None] = {}
    for name, item in at.mapping(value).items():
        if not NAME.fullmatch(name):
            (at / name).error("is not a variable's name. Write NAME: value, with letters, digits and underscores.")
        elif isinstance(item, (dict, list)):
            (at / name).error(f"should be text, not {kind_of(item)}. Put it in quotes.")
        elif name in (architectures.TORCH, architectures.FLASHINFER) and item is not None:
            env[name] = _architectures(name, str(item), at / name)
        elif isinstance(item, Unquoted) and item.is_truth:
            (at / name).error(
                f'is a word that YAML reads as true or false. Write "{item}" in quotes, or {int(item.value)}.'
            )
        elif isinstance(item, Vaulted):
            is_plain = item.is_incidental and (credentials.is_harmless_variable(name, item) or PATH.fullmatch(item))
            env[name] = str(item) if is_plain else item
        else:
            env[name] = None if item is None else str(int(item) if isinstance(item, bool) else item)
    return env


def _architectures(name: str, text: str, at: KeyPath) -> str:
    try:
        right = architectures.respelled(name, text)
    except FleetError as error:
        at.error(str(error))
        return ""
    if right != text:
        reader = "torch" if name == architectures.TORCH else "FlashInfer"
        at.warn(f'is in a spelling that {reader} refuses, so "{right}" is used. Write that.')
    return right
