"""Taking files that are already on the node. Their names and links are only hints: the hash decides."""

from __future__ import annotations

import os
import pwd
import stat
from collections.abc import Iterator
from pathlib import Path

from ...system.layout import Node
from . import hashes
from .parallel import ProgressMeter
from .pin import File

DEFAULT_CACHE = ".cache/huggingface"


def caches(node: Node) -> list[Path]:
    """Hugging Face's hub folders. Each setting may name one, or the HF_HOME above it."""
    variables = node.environment
    named = [variables.get(name, "") for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME")]
    roots = [node.path(text) for text in (*node.settings.hf_caches, *named) if text]
    roots += [node.login_home / DEFAULT_CACHE, Path(pwd.getpwuid(0).pw_dir, DEFAULT_CACHE)]
    if shared := variables.get("XDG_CACHE_HOME"):
        roots.append(node.path(shared) / "huggingface")
    return list(dict.fromkeys(folder for root in roots for folder in (root / "hub", root)))


def candidates(node: Node, repository: str, wanted: list[File]) -> dict[File, list[Path]]:
    """For each file, the real paths of those that could be it, the likeliest first."""
    hubs = caches(node)
    blobs = [model / "blobs" for hub in hubs for model in _children(hub) if model.name.startswith("models--")]
    revisions = [path for store in (node.model_dir, node.default_model_dir) for path in _children(store / repository)]
    cached = "models--" + repository.replace("/", "--")
    snapshots = [snapshot for hub in hubs for snapshot in _children(hub / cached / "snapshots")]

    def places(file: File) -> Iterator[Path]:
        yield from (folder / file.name for folder in revisions)
        yield from (folder / file.hash.partition(":")[2] for folder in blobs)
        yield from (folder / file.name for folder in snapshots)

    return {
        file: list(dict.fromkeys(path.resolve() for path in places(file) if _has_size(path, file.size)))
        for file in wanted
    }


def link(source: Path, target: Path, file: File, hash_cache: hashes.HashCache, meter: ProgressMeter) -> bool:
    """The link is judged, not its source, which the owner could swap in between."""
    try:
        before = source.lstat()
        if not is_shareable(before) or hash_cache.known(before, file.kind) not in ("", file.hash):
            return False
        os.link(source, target, follow_symlinks=False)
    except OSError:  # another file system, or someone else's file
        return False
    hash_cache.carry(before, target)
    if is_shareable(target.lstat()) and hash_cache.confirms(target, file, meter):
        return True
    linked = target.lstat()
    target.unlink()
    if hashes.regular(source):
        hash_cache.carry(linked, source)
    return False


def copy(source: Path, target: Path, file: File, hash_cache: hashes.HashCache, meter: ProgressMeter) -> bool:
    if hash_cache.known(hashes.regular(source), file.kind) not in ("", file.hash):
        return False
    try:
        reader = hashes.open_plain(source)
    except OSError:
        return False
    with reader, target.open("xb") as writer:

        def passing() -> Iterator[bytes]:
            for chunk in hashes.read(reader, file.size, meter):
                writer.write(chunk)
                yield chunk

        good = hashes.compute(passing(), file.kind, file.size) == file.hash
    if good:
        seal(target, file, hash_cache)
    else:
        target.unlink()
    return good


def seal(path: Path, file: File, hash_cache: hashes.HashCache) -> None:
    """Call a file of ours verified, once a power cut can no longer undo it."""
    with path.open("rb") as stream:
        os.fchmod(stream.fileno(), 0o644)
        os.fsync(stream.fileno())
        hash_cache.remember(os.fstat(stream.fileno()), file.hash)


def is_shareable(status: os.stat_result) -> bool:
    """An ordinary file that everyone may read, and not everyone may change."""
    return stat.S_ISREG(status.st_mode) and status.st_mode & (stat.S_IROTH | stat.S_IWOTH) == stat.S_IROTH


def _has_size(path: Path, size: int) -> bool:
    status = hashes.regular(path)
    return status is not None and status.st_size == size


def _children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []
