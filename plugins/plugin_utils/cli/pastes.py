"""A paste or a recipe from a file, a git address, a catalogue or the standard input."""

from __future__ import annotations

import argparse
import os
import posixpath
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...module_utils.common.errors import FleetError
from ...module_utils.schema.validator import NODE_PATH
from ...module_utils.system.gpus import Gpu
from ..importer import catalogues, paste
from ..importer.checkout import Checkout
from ..importer.paste_context import MAX_BYTES, Setting
from ..importer.repair import damage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--launch", type=int, default=0, metavar="N", help="of several in a paste, take only the Nth")
    parser.add_argument("--nodes", default="", metavar="HEAD,HOST", help="the hosts for a recipe that spans several")
    parser.add_argument("--folder", default="", help="the folder on the node where a paste's relative paths start")


def is_one(name: str) -> bool:
    """Otherwise it names a model."""
    return name == "-" or os.path.isfile(name) or catalogues.is_remote(name)  # noqa: PTH113 - Path's raises if too long


def nodes_of(arguments: argparse.Namespace) -> list[str]:
    return list(arguments.nodes.replace(",", " ").split())


def read(
    name: str, arguments: argparse.Namespace, own_name: str, runtime: Any, gpus: Sequence[Gpu]
) -> list[paste.Imported]:
    if arguments.folder and not NODE_PATH.fits(posixpath.join(arguments.folder, "")):
        raise FleetError("--folder should be a path on the node that starts with / or ~/.")
    file, checkout = Path(name), None
    if catalogues.is_remote(name):
        file, checkout = catalogues.locate(name)
    elif "://" in name or name.startswith("git@"):
        raise FleetError("Give the address of the recipe's own page, or REPOSITORY.git[@REF]#PATH.")
    elif name != "-" and file.is_file():
        checkout = Checkout.around(file)
    # Compose starts in its file's folder. Where a script or a post's author starts is not known.
    folder = arguments.folder or (_on_node(checkout) if checkout and file.suffix in (".yml", ".yaml") else "")
    setting = Setting(checkout, folder, gpus, nodes_of(arguments), arguments.launch, borrow=catalogues.of_catalogue)
    return paste.read(_text_of(file if name != "-" else None), own_name, runtime, setting)


def choice(imported: list[paste.Imported]) -> str:
    launches = ", ".join(f"{number}. {entry.name}" for number, entry in enumerate(imported, 1))
    return f"several launches: {launches}. To take one, pass --launch and its number."


def _on_node(checkout: Checkout) -> str:
    home = checkout.root.parent if checkout.is_fetched else Path.home().resolve()
    return str("~" / checkout.folder.relative_to(home) if checkout.folder.is_relative_to(home) else checkout.folder)


def _text_of(file: Path | None) -> str:
    if file:
        with file.open("rb") as stream:
            return damage.decode(stream.read(MAX_BYTES + 1))
    if sys.stdin.isatty():
        print("Paste the launch, then press Enter and Ctrl-D.", file=sys.stderr)
    return damage.decode(sys.stdin.buffer.read(MAX_BYTES + 1))
