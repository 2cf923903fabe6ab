"""The user's own inventory files: which one is a host's, and reading and saving one."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...module_utils.common import files
from .yaml_text import NotEditable

SERVICES = "vllm_services"
SUFFIXES = ("", ".yml", ".yaml", ".json")  # Ansible reads only the first of these that exists


def host_file_of(host_vars: Path, host: str) -> Path:
    found = next((path for suffix in SUFFIXES if (path := host_vars / (host + suffix)).exists()), None)
    if found and found.is_dir():
        parts = [path for path in sorted(found.rglob("[!.]*")) if path.suffix in SUFFIXES and has_services(path)]
        return parts[-1] if parts else found / f"{SERVICES}.yml"
    return found or host_vars / f"{host}.yml"


def inventory_folder_of(file: Path) -> Path:
    """For a file of variables."""
    parents = Path(os.path.abspath(file)).parents  # noqa: PTH100 - Ansible follows no link here
    return next(
        (folder.parent for folder in list(parents)[:3] if folder.name in ("host_vars", "group_vars")), parents[0]
    )


def has_services(path: Path) -> bool:
    text = files.read(path) if path.is_file() else ""
    return bool(re.search(rf"""(?m)^[{{ ]*["']?{SERVICES}["']? *:""", text))


def read(path: Path) -> str:
    """With its BOM and its line ends. Empty if it is not there."""
    try:
        return path.read_bytes().decode() if path.exists() else ""
    except UnicodeDecodeError:
        raise NotEditable("The file is not UTF-8, which Ansible needs.") from None


@contextlib.contextmanager
def locked(paths: Iterable[Path]) -> Iterator[None]:
    """Against other commands. It locks the folders, since saving replaces a file."""
    with contextlib.ExitStack() as stack:
        for folder in sorted({Path(os.path.realpath(path)).parent for path in paths}):
            with contextlib.suppress(OSError):  # it is not there yet, or its file system has no locks
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def save(path: Path, text: str) -> None:
    """It keeps its mode and its owner, and a link stays a link."""
    target = Path(os.path.realpath(path))
    status = target.stat() if target.exists() else None
    owner = status.st_uid if status and os.geteuid() == 0 else -1
    files.write(target, text, status.st_mode & 0o777 if status else 0o644, owner)
    with contextlib.suppress(PermissionError):  # a group that this user is not in
        os.chown(target, -1, status.st_gid if status else -1)
