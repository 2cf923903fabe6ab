"""Environment variables, and telling which values are secrets."""

from __future__ import annotations

import re
from typing import Any

from ..cuda import architectures
from ..errors import FleetError
from .reading import Place, kind_of

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
SECRET_NAME = re.compile(
    r"((?<!PER_)TOKEN|KEY(_ID)?|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|_PASS|_PAT|_AUTH)$",
    re.I,
)
CREDENTIALS = re.compile(
    r"(?<!ssh)://[^/@\s\"]+@"  # in ssh://git@host the user is no secret
    r"|://[^/@\s:\[\"]*:(?![0-9]+(?:[/\"]|$))[^@\s\"]{0,500}@"  # a password may hold a slash
    r"|[?&][\w-]{0,20}(?:token|key|secret|password|signature|sig)=",
    re.IGNORECASE,
)


def has_credentials(text: str) -> bool:
    return "://" in text and CREDENTIALS.search(text) is not None


def is_secret(name: str, value: str) -> bool:
    return SECRET_NAME.search(name) is not None or has_credentials(value)


def read_env(value: Any, at: Place) -> dict[str, str | None]:
    """From a mapping, or from a list of NAME=value as Compose has it. None marks a variable to remove."""
    if isinstance(value, list) and all(isinstance(item, str) and "=" in item for item in value):
        value = dict(item.split("=", 1) for item in value)
    env: dict[str, str | None] = {}
    for name, item in at.mapping(value).items():
        if not NAME.fullmatch(name):
            (at / name).error("is not a variable's name. Write NAME: value, with letters, digits and underscores.")
        elif isinstance(item, (dict, list)):
            (at / name).error(f"should be text, not {kind_of(item)}. Put it in quotes.")
        elif name in (architectures.TORCH, architectures.FLASHINFER) and item is not None:
            env[name] = _architectures(name, str(item), at / name)
        elif (SECRET_NAME.search(name) and type(item) in (int, float)) or ("VERSION" in name and type(item) is float):
            env[name] = (at / name).text(item)
        else:
            env[name] = None if item is None else str(int(item) if isinstance(item, bool) else item)
    return env


def _architectures(name: str, text: str, at: Place) -> str:
    try:
        right = architectures.respelled(name, text)
    except FleetError as error:
        at.error(str(error))
        return ""
    if right != text:
        reader = "torch" if name == architectures.TORCH else "FlashInfer"
        at.warn(f'is in a spelling that {reader} refuses, so "{right}" is used. Write that.')
    return right
