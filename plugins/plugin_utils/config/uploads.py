"""The files on the controller that runtimes and flags name."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...module_utils.artifacts.images import context
from ...module_utils.common.errors import FleetError, explain
from ...module_utils.common.files import sha256
from ...module_utils.schema.file_flags import FOLDERS, IN_MODEL, IN_VLLM, PUBLIC, SECRET, example, is_built_in, named
from ...module_utils.schema.spec import UploadedFile
from ...module_utils.schema.validator import LINE, NODE_PATH, KeyPath


def inventory_folder(variables: Mapping[str, Any]) -> str:
    """Empty for a host that comes from no file. With `-i HOST,` Ansible gives the text None."""
    folder = variables.get("inventory_dir")
    return "" if folder in (None, "None") else str(folder)


@dataclass
class Uploads:
    inventory_dir: str
    hashing: bool = True  # off for a runtime that no service uses, as a wheel can be large
    _hashes: dict[str, str] = field(default_factory=dict)
    _folders: dict[str, str] = field(default_factory=dict)  # by hash, as each Dockerfile can give one another

    @property
    def paths(self) -> dict[str, str]:
        return {digest: str(Path(path).absolute()) for path, digest in self._hashes.items()} | self._folders

    def attach_folder(self, written: str, dockerfile: str | None, at: KeyPath) -> UploadedFile | None:
        """A build's context, or without `dockerfile` a mod. None, without an error, for a context on the node."""
        path = self.path(written)
        try:
            if not path.is_dir():
                if dockerfile is None or not NODE_PATH.fits(written):
                    at.error(
                        f"{path} is not a folder on the controller. A relative path starts at the inventory's folder."
                    )
                return None
            digest = context.digest(path, dockerfile, context.ON_CONTROLLER) if self.hashing else ""
        except (FleetError, OSError) as error:
            at.error(explain(error))
            return None
        self._folders[digest] = str(path.absolute())
        return UploadedFile(path.resolve().name or "context", digest)

    def has(self, written: str) -> bool:
        return os.path.isfile(self.path(written))  # noqa: PTH113  Path.is_file raises for a name that is too long

    def path(self, written: str) -> Path:
        return Path.home() / written[2:] if written.startswith("~/") else Path(self.inventory_dir, written)

    def attach(self, written: str, at: KeyPath, may_be_on_node: bool = False) -> UploadedFile | None:
        if not written:
            return None
        path = self.path(written)
        try:
            if not path.is_file():
                raise FileNotFoundError
            if self.hashing and str(path) not in self._hashes:
                self._hashes[str(path)] = sha256(path)
        except OSError as error:
            if not (may_be_on_node and NODE_PATH.fits(written)):
                cause = f"cannot be read ({error.strerror})" if error.strerror else "is not a file on the controller"
                at.error(f"{path} {cause}. A relative path starts at the inventory's folder.")
            return None
        return UploadedFile(path.name, self._hashes.get(str(path), ""))

    def attach_each(self, value: Any, at: KeyPath) -> list[UploadedFile]:
        return [file for here, item in at.each(value) if (file := self.attach(here.text(item, LINE), here))]


# Finding the files on the controller that flags name.

LARGEST_FLAG_FILE = 16 << 20  # it travels in a module's arguments, and the lock keeps a copy
PATH_HINT = (
    "A relative path starts at the inventory's folder. For a file of the model write model:NAME, for one of vLLM's "
    "vllm:examples/NAME, and for one on the node a path that starts with / or ~/."
)


def attach_flag_files(args: dict[str, Any], in_image: bool, files: Uploads, at: KeyPath) -> dict[str, UploadedFile]:
    """Those on the controller. A value that can name no file anywhere is an error."""
    attached = {}
    for key, value in named(args).items():
        here, path = at / key, files.path(value)
        if value.startswith(IN_MODEL):
            if {"", ".."} & set(value.removeprefix(IN_MODEL).split("/")):
                here.error("should name a file inside the model, as in model:chat_template.jinja.")
        elif value.startswith(IN_VLLM):
            if key not in PUBLIC or not example(value, in_image):
                here.error("should name one of vLLM's example files, as in vllm:examples/template_chatml.jinja.")
        elif NODE_PATH.fits(value) or key in FOLDERS:
            continue
        elif key in SECRET:
            if not in_image or value.startswith(".files/"):
                here.error("holds a secret, so it is not copied. Put it on the node, and start its path with / or ~/.")
        elif files.has(value):
            if not (file := files.attach(value, here)):
                continue
            if path.stat().st_size > LARGEST_FLAG_FILE:
                here.error(
                    f"is larger than {LARGEST_FLAG_FILE >> 20} MiB. Put it on the node, and give its path there."
                )
            elif path.read_bytes().startswith(b"$ANSIBLE_VAULT"):
                here.error("is encrypted, but the lock and the node keep a plain copy. Decrypt it.")
            attached[key] = file
        elif value.startswith(".files/") or not (in_image or example(value, in_image) or is_built_in(key, value)):
            here.error(f"{path} is not a file on the controller. {PATH_HINT}")
    return attached
