"""The controller's copies of the keys that `api_key: auto` stands for. They are kept beside the locks, out of git."""

from __future__ import annotations

import re
import secrets
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...module_utils.common import files
from ...module_utils.common.errors import FleetError
from ...module_utils.schema.spec import HostConfig
from ...module_utils.schema.validator import KeyPath
from .. import shared
from ..config.exposure import AUTO
from ..lockfile import lock

PREFIX = "sk-fleet-"
MADE = re.compile(rf"{PREFIX}[0-9a-f]{{48}}")
# By HOST/SERVICE, the keys that this run has written. Check mode writes none, and only it gives the key here.
WRITTEN = shared.Board[str]("written-keys")


class AutoKey(str):
    """A key that the inventory calls auto."""


# Until a run has looked at the node. It is random, so that it opens nothing wherever it may end up.
UNKNOWN = AutoKey(f"unknown-{secrets.token_hex(24)}")


def new() -> str:
    return PREFIX + secrets.token_hex(24)


def path_of(host: str, service: str, variables: Mapping[str, Any]) -> Path:
    lock_path = lock.path_of(host, variables)
    return lock_path.parent / "keys" / lock_path.stem / service


def write(path: Path, key: str) -> None:
    folder = path.parent.parent
    folder.parent.mkdir(exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    files.write(folder / ".gitignore", "*\n")
    files.write(path, f"{key}\n", 0o600)


def filled(host: str, host_config: HostConfig, variables: Mapping[str, Any], at: KeyPath) -> HostConfig:
    """With each auto replaced by its key."""
    own = dict(host_config.secrets)
    for name, entry in own.items():
        if AUTO in entry.api_keys:
            key = _read(host, name, variables, at / name / "api_key")
            own[name] = replace(entry, api_keys=[key if item == AUTO else item for item in entry.api_keys])
    return replace(host_config, secrets=own)


def _read(host: str, service: str, variables: Mapping[str, Any], at: KeyPath) -> str:
    if variables.get("ansible_check_mode") and (key := WRITTEN.get(f"{host}/{service}")):
        return AutoKey(key)
    try:
        key = files.read(path_of(host, service, variables)).strip()
    except FleetError as error:
        at.error(f"cannot be saved. {error}")
    except OSError as error:
        at.error(f"cannot be read from {error.filename}: {error.strerror}. Work in a checkout of your own.")
    else:
        return AutoKey(key) if MADE.fullmatch(key) else UNKNOWN
    return UNKNOWN
