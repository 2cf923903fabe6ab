"""The files that a recipe brings. An inventory keeps them by content, so one that is there has been agreed to."""

from __future__ import annotations

import atexit
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...module_utils.common import files, serialize
from ...module_utils.common.errors import FleetError
from ...module_utils.schema.marks import map_texts

SHOWN_LINES = 200


@dataclass(frozen=True)
class Copy:
    name: str
    contents: dict[str, bytes] = field(repr=False)  # a folder's files by their paths within it, or one file
    is_folder: bool = False
    origin: str = ""
    script: str = ""  # the one among its files that is run
    command: str = ""  # how, with its variables. It is a part of what the user agrees to.

    @property
    def home(self) -> str:
        """From the inventory's folder."""
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in self.contents.items()}
        return f".files/{serialize.digest([self.name, hashes, self.script, self.command])}"

    @property
    def path(self) -> str:
        return f"{self.home}/{self.name}"

    @property
    def is_code(self) -> bool:
        """vLLM renders a template in a sandbox, and only reads JSON."""
        return bool(self.script) or not all(name.endswith((".jinja", ".json")) for name in self.contents)

    def is_in(self, inventory: Path) -> bool:
        return all(path.is_file() and path.read_bytes() == data for path, data in self._places(inventory).items())

    def write(self, inventory: Path) -> None:
        for path, content in self._places(inventory).items():
            files.write(path, content, 0o755 if content.startswith(b"#!") else 0o644)

    def _places(self, inventory: Path) -> dict[Path, bytes]:
        folder = inventory / (self.path if self.is_folder else self.home)
        return {folder / name: content for name, content in self.contents.items()}


def new_in(inventory: Path, copies: Iterable[Copy]) -> list[Copy]:
    new = [copy for copy in {copy.path: copy for copy in copies}.values() if not copy.is_in(inventory)]
    if edited := next((inventory / copy.home for copy in new if (inventory / copy.home).exists()), None):
        raise FleetError(
            f"{edited} has been edited since it was copied from the recipe. Rename or remove that folder first."
        )
    return new


def code_of(copies: Iterable[Copy], inventory: Path) -> str:
    """What the user is asked to agree to. Empty if none of them is code."""
    lines = []
    for copy in filter(lambda copy: copy.is_code, copies):
        others = [name for name in copy.contents if name != copy.script]
        lines.append(f"\n{copy.name}{f', from {copy.origin}' if copy.origin else ''}")
        lines += [f"  $ {copy.command}"] * bool(copy.command)
        script = copy.contents.get(copy.script, b"").decode(errors="replace").splitlines()
        lines += [f"  | {line}" for line in script[:SHOWN_LINES]]
        lines += [f"  and {len(script) - SHOWN_LINES} more lines of {copy.script}"] * (len(script) > SHOWN_LINES)
        lines += [f"  files: {', '.join(others[:20])}{', and more' * (len(others) > 20)}"] * bool(others)
        lines.append(f"  Until you answer, all of it is in {inventory / copy.path}")
    # A terminal's control codes could hide a line.
    text = "".join(letter if letter.isprintable() or letter in "\n\t" else "?" for letter in "\n".join(lines))
    return text and f"This code of the recipe's authors will run as root, with the node's network:\n{text}\n"


def scratch_folder() -> Path:
    """It lasts until the command ends."""
    folder = Path(tempfile.mkdtemp(prefix="vllm-fleet-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def set_aside(copies: Iterable[Copy]) -> Path:
    """A folder like an inventory's that has them until the command ends."""
    folder = scratch_folder()
    for copy in copies:
        copy.write(folder)
    return folder


def pointing_to(folder: Path, service: dict[str, Any], copies: Iterable[Copy], inventory: Path) -> dict[str, Any]:
    """With relative paths, since a flag's full path would be one on the node."""
    paths, way = tuple(copy.path for copy in copies), os.path.relpath(folder.resolve(), inventory.resolve())
    return dict(map_texts(service, lambda text: f"{way}/{text}" if text.startswith(paths) else text))


def remove_unnamed(inventory: Path, copies: Iterable[Copy], services: object) -> None:
    for copy in copies:
        if copy.home not in str(services):
            files.remove(inventory / copy.home)
