"""The node's copies of hub models.

ORG/NAME/DIGEST/      a whole, verified file set
ORG/NAME/.DIGEST/     the same while it is being filled
ORG/NAME/.partial/    files that are not verified yet, and that only we may read
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ...common import files, serialize
from ...common.errors import FleetError
from ...common.humanize import Progress, listed
from ...system.layout import Node
from ..pin import Staged
from . import adoption, hub, sharing, vocabulary
from .hashes import HashCache, regular, size_of
from .parallel import ProgressMeter, failing
from .pin import File, ModelPin, contents, location

DOWNLOAD_TRIES = 2  # a resumed part can be bad through no fault of the hub
# Completes each file's part, and hands those that have the pinned hash to the function.
Download = Callable[[dict[File, Path], Callable[[File], None]], None]


def find(node: Node, pin: ModelPin) -> Staged | None:
    if not pin.complete:
        return None
    folder, hash_cache = location(node.model_dir, pin), HashCache.of(node)
    whole = all(hash_cache.known(regular(folder / file.name), file.kind) == file.hash for file in contents(pin))
    return Staged(serialize.dump(pin), str(folder)) if whole else None


def claim(node: Node, pin: ModelPin) -> Path:
    """Makes the repository's folder and the file that locks it, which also marks the folder as ours."""
    lock = location(node.model_dir, pin).with_name(".lock")
    _make_readable(lock.parent)
    sharing.mark(node)
    lock.touch()
    return lock


def stage(node: Node, pin: ModelPin, progress: Progress, from_peer: Download | None = None) -> Staged:
    wanted, folder = contents(pin), location(node.model_dir, pin)
    with files.locked(claim(node, pin)):
        published = folder.exists()
        target = folder if published else folder.with_name(f".{folder.name}")
        job = _Job(node, pin, target, HashCache.of(node), progress)
        missing = job.unsound(wanted)
        if missing:
            job.fetch(missing, from_peer)
            # Costs nothing, unless a file that we share with its owner has changed meanwhile.
            meter = job.meter("verifying", wanted)
            if changed := failing(lambda file: job.holds(file, meter), wanted):
                raise FleetError(f"{_names(changed)} changed while it was being staged. Run again.")
        if not published:
            job.folder.rename(folder)
        with contextlib.suppress(OSError):
            job.partial.rmdir()  # stays while another revision has parts in it
    return Staged(serialize.dump(pin), str(folder), repaired=sorted(file.name for file in missing) if published else [])


@dataclass(frozen=True)
class _Job:
    """Fills a folder, one verified file at a time. A first download, its resumption and a repair are all this."""

    node: Node
    pin: ModelPin
    folder: Path
    hash_cache: HashCache
    progress: Progress

    @property
    def partial(self) -> Path:
        return self.folder.with_name(".partial")

    def part(self, file: File) -> Path:
        return self.partial / serialize.digest(file)

    def meter(self, verb: str, wanted: list[File]) -> ProgressMeter:
        return ProgressMeter(self.progress, verb, sum(file.size for file in wanted))

    def holds(self, file: File, meter: ProgressMeter) -> bool:
        return self.hash_cache.confirms(self.folder / file.name, file, meter)

    def unsound(self, wanted: list[File]) -> list[File]:
        meter = self.meter("verifying", wanted)

        def sound(file: File) -> bool:
            status = regular(self.folder / file.name)
            # The owner of a file that we linked can take the server's right to read it.
            return status is not None and bool(status.st_mode & 0o004) and self.holds(file, meter)

        return failing(sound, wanted)

    def fetch(self, missing: list[File], from_peer: Download | None) -> None:
        self.partial.mkdir(mode=0o700, exist_ok=True)
        for abandoned in self.partial.glob("*.adopted"):
            abandoned.unlink()
        sources = adoption.candidates(self.node, self.pin.wanted.name, missing)
        missing = self.adopt(missing, sources, adoption.link, "verifying")  # links take no room
        needed = sum(max(0, file.size - size_of(self.part(file))) for file in missing)
        files.require_space(self.partial.parent, needed, "its files", "point vllm_model_dir at a larger disk")
        missing = self.adopt(missing, sources, adoption.copy, "copying")
        if from_peer:
            from_peer({file: self.part(file) for file in missing}, self.accept)
            return
        if self.pin.wanted.content == "vocabulary":
            for file in missing:
                vocabulary.download(self.node, file, self.part(file))
                self.accept(file)
            return
        for __ in range(DOWNLOAD_TRIES):
            if missing:
                parts = {file: self.part(file) for file in missing}
                missing = hub.download(self.node, self.pin, parts, self.progress, self.accept)
                for file in missing:
                    parts[file].unlink()
        if missing:
            raise FleetError(
                f"{_names(missing)} was downloaded {DOWNLOAD_TRIES} times, and its checksum never matched the lock. "
                "Check any proxy or mirror (HF_ENDPOINT), and the node's memory and disk; if the lock was edited, "
                "resolve it again with -e vllm_update=SERVICE.model."
            )

    def adopt(
        self,
        missing: list[File],
        sources: dict[File, list[Path]],
        take: Callable[[Path, Path, File, HashCache, ProgressMeter], bool],
        verb: str,
    ) -> list[File]:
        meter = self.meter(verb, [file for file in missing if sources[file]])

        def adopted(file: File) -> bool:
            # Never the part's own name: a later download would append to someone else's file.
            target = self.part(file).with_suffix(".adopted")
            if not any(take(source, target, file, self.hash_cache, meter) for source in sources[file]):
                return False
            self.place(target, file)
            self.part(file).unlink(missing_ok=True)
            return True

        return failing(adopted, missing)

    def accept(self, file: File) -> None:
        adoption.seal(self.part(file), file, self.hash_cache)
        self.place(self.part(file), file)

    def place(self, verified: Path, file: File) -> None:
        target, before = self.folder / file.name, verified.lstat()
        _make_readable(target.parent)
        verified.replace(target)
        self.hash_cache.carry(before, target)


def _make_readable(folder: Path) -> None:
    """Whatever the umask, because servers run as another user. Folders that exist keep their mode."""
    if not folder.is_dir():
        _make_readable(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)


def _names(wanted: list[File]) -> str:
    return listed([file.name for file in wanted])
