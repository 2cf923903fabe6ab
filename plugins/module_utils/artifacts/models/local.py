"""A model that the user keeps on the node. It is checked and fingerprinted, and never written to."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...common import humanize, serialize
from ...common.errors import FleetError
from ...common.humanize import Progress, listed
from ...common.text import decode
from ...schema.spec import ModelSpec
from ...system.layout import Node
from ..pin import Staged
from . import selection
from .hashes import HashCache, regular
from .parallel import ProgressMeter, each
from .pin import File, ModelPin, contents, stays_inside

LFS_POINTER = b"version https://git-lfs"
LARGEST_HEADER = 100_000_000  # the safetensors format's own limit
DEEPEST = 5


@dataclass(frozen=True)
class LocalFiles:
    location: Path  # the real path, from which relative links lead to the same place in a container
    folder: Path
    names: list[str]
    other_copy: str = ""


def survey(node: Node, wanted: ModelSpec) -> LocalFiles:
    """The files that vLLM will read, going by their names."""
    path = node.path(wanted.name)
    if not path.exists():
        what = "is a broken symlink" if path.is_symlink() else "does not exist"
        raise FleetError(f"{path} {what} on the node. Put the model there, mount its disk, or correct the path.")
    if not path.is_dir():
        # The name stays, because a link's target may lack the suffix by which vLLM knows the format.
        folder, names = path.parent.resolve(), selection.series(path.name)
        selection.require_shards(names, os.listdir(folder), "a numbered series")  # noqa: PTH208
        return LocalFiles(folder / path.name, folder, names)
    folder = path.resolve()
    present = set(walk(folder))
    names = selection.select(wanted, present, lambda name: _text(folder / name))
    return LocalFiles(folder, folder, names, selection.other_copy(present, names))


def check(found: LocalFiles) -> None:
    """Catch an unfinished copy in moments, long before a server would."""
    if flaws := [f"{name} {flaw}" for name in found.names if (flaw := _flaw(found.folder / name))]:
        raise FleetError(f"It is incomplete: {listed(flaws)}. Copy or download those files again.")


def find(node: Node, pin: ModelPin) -> Staged | None:
    try:
        found = survey(node, pin.wanted)
    except FleetError:
        return None
    hash_cache, entries = HashCache.of(node), {}
    for name in found.names:
        status = regular(found.folder / name)
        if not status or not (value := hash_cache.known(status, "sha256")):
            return None
        entries[name] = File(name, status.st_size, value).entry
    return _staged(found, pin, entries) if pin.files in ({}, entries) else None


def stage(node: Node, pin: ModelPin, progress: Progress) -> Staged:
    contents(pin)
    found, hash_cache = survey(node, pin.wanted), HashCache.of(node)
    check(found)
    sizes = {name: (found.folder / name).stat().st_size for name in found.names}
    meter = ProgressMeter(progress, "fingerprinting", sum(sizes.values()))

    def entry(name: str) -> str:
        if not (value := hash_cache.hash(found.folder / name, "sha256", meter)):
            raise FleetError(f"{name} is still being written. Run again when the copy has finished.")
        return File(name, sizes[name], value).entry

    entries = dict(zip(found.names, each(entry, found.names), strict=True))
    if pin.files not in ({}, entries):
        kinds = {
            "changed": [name for name in entries if pin.files.get(name) not in (None, entries[name])],
            "missing": [name for name in pin.files if name not in entries],
            "new": [name for name in entries if name not in pin.files],
        }
        differences = "; ".join(f"{kind}: {listed(names)}" for kind, names in kinds.items() if names)
        raise FleetError(
            f"It differs from its pin ({differences}). Restore those files, "
            "or accept it as it is with -e vllm_update=SERVICE.model."
        )
    return _staged(found, pin, entries)


def _staged(found: LocalFiles, pin: ModelPin, entries: dict[str, str]) -> Staged:
    folders = {folder for name in found.names for folder in _led_through(found.folder, name)}
    if found.location != found.folder and len(found.names) > 1:
        folders.add(found.folder)  # the other parts of a split file
    covered = {found.location, *folders}
    outside = [str(folder) for folder in folders - {found.location} if covered.isdisjoint(folder.parents)]
    complete = dataclasses.replace(pin, files=entries)
    return Staged(serialize.dump(complete), str(found.location), also_reads=sorted(outside))


def _led_through(folder: Path, name: str) -> Iterator[Path]:
    """Every hop counts: a Hugging Face snapshot links to a blob, which can itself be a link."""
    path = folder
    for part in name.split("/"):
        path /= part
        while path.is_symlink():
            path = Path(os.path.normpath(path.parent.resolve() / path.readlink()))
            yield path if path.is_dir() else path.parent


def walk(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[str]:
    real = folder.resolve()
    if real in above or len(above) > DEEPEST:
        return
    for path in folder.iterdir():
        if path.name.startswith(".") or not stays_inside(path.name):
            continue
        if not path.is_dir():
            yield prefix + path.name
        elif os.access(path, os.R_OK | os.X_OK):  # not lost+found
            yield from walk(path, f"{prefix}{path.name}/", (*above, real))


def _text(path: Path) -> str:
    if flaw := _flaw(path):
        raise FleetError(f"It is incomplete: {path.name} {flaw}. Copy or download that file again.")
    return decode(path.read_bytes())


def _flaw(path: Path) -> str:
    if not (status := regular(path)):
        return "is not a regular file" if path.exists() else "is a broken symlink"
    with path.open("rb") as stream:
        start = stream.read(len(LFS_POINTER))
        if start == LFS_POINTER:
            return "is only a Git LFS pointer (run git lfs pull)"
        if not start and selection.matches(path.name, f"{selection.WEIGHTS} config.json tokenizer.json"):
            return "is empty"
        if path.suffix == ".gguf" and not start.startswith(b"GGUF"):
            return "is not a GGUF file"
        if path.suffix != ".safetensors":
            return ""
        length = int.from_bytes(start[:8], "little")
        stream.seek(8)
        try:
            tensors = json.loads(stream.read(length) if length <= LARGEST_HEADER else b"")
            ends = [int(tensor["data_offsets"][1]) for name, tensor in tensors.items() if name != "__metadata__"]
        except (ValueError, LookupError, TypeError, AttributeError):
            return "has no valid safetensors header"
    lacking = 8 + length + max(ends, default=0) - status.st_size
    return f"is {humanize.size(lacking)} shorter than its header says" if lacking > 0 else ""
