"""The receiver's side of the channel: files and archives from one export, resumed and verified."""

from __future__ import annotations

import contextlib
import hashlib
import os
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from ..artifacts.models import hashes
from ..artifacts.models.hashes import size_of
from ..artifacts.models.parallel import ProgressMeter, silent
from ..artifacts.models.pin import File
from ..common import files, humanize, serialize
from ..common.humanize import Progress
from ..system.layout import Node
from .channel import CONNECT_SECONDS, Channel, PeerError, context

SILENT_SECONDS = 120.0
ARCHIVE_SILENT_SECONDS = 3600.0  # `docker save` sends nothing until it has written all, and may wait for another
WRITE_BEHIND = 32 << 20
REFUSED = "refused"  # in the result of a job
PARTS = "copies"  # in the node's home


@dataclass(frozen=True)
class PeerAddress:
    host: str
    endpoints: list[str]
    key: str = field(repr=False)
    export: str = ""
    is_offline: bool = False  # the receiver


class PeerClient:
    """While it is open, the provider's offer lasts."""

    def __init__(self, source: PeerAddress, progress: Progress) -> None:
        self.source, self.progress, failures = source, progress, []
        for endpoint in source.endpoints:
            address, __, port = endpoint.rpartition(":")
            self.endpoint, self.verb = endpoint, f"copying from {source.host} at {address}:"
            try:
                self._connect(address, int(port))
                return
            except (OSError, PeerError) as error:
                failures.append(f"{endpoint}: {error}")
        raise PeerError(f"it cannot be reached ({'; '.join(failures)})")

    def _connect(self, address: str, port: int) -> None:
        """Without an export it only proves the way."""
        with contextlib.ExitStack() as unless_connected:
            plain = socket.create_connection((address, port), CONNECT_SECONDS)
            self.channel = Channel(plain, context(self.source.key, is_provider=False))
            unless_connected.callback(self.close)
            self.about = self._ask({"export": self.source.export}).hear()
            if not self.source.export:
                self._ask({})
            self.channel.socket.settimeout(SILENT_SECONDS)
            unless_connected.pop_all()

    def close(self) -> None:
        self.channel.close()

    def has(self, item: str) -> bool:
        return item in self.about["items"]

    def meter(self, parts: dict[File, Path]) -> ProgressMeter:
        total, present = sum(file.size for file in parts), sum(map(size_of, parts.values()))
        meter = ProgressMeter(self.progress, self.verb, total, present)
        meter.show()
        return meter

    def file(self, item: str, file: File, part: Path, meter: ProgressMeter) -> None:
        """Completes `part`. One that does not have the file's hash is removed."""
        for __ in range(2 if size_of(part) else 1):  # what was there may be the bad piece
            if hashes.compute(self._receive(item, part, meter, file.size), file.kind, file.size) == file.hash:
                return
            part.unlink()
        raise PeerError(f"its {file.name} does not have the pinned hash")

    def download(self, parts: dict[File, Path], accept: Callable[[File], None]) -> None:
        """A model's files, each checked against the pin. Those before a bad one are kept."""
        meter = self.meter(parts)
        for file, part in parts.items():
            self.file(file.entry, file, part, meter)
            accept(file)

    @contextlib.contextmanager
    def archive(self, node: Node, item: str, size: int, beside: int = 0) -> Iterator[Path]:
        """A tar file of about that size, kept only while it is unfinished. Unpacking takes `beside` of its disk."""
        with part_of(node, [self.source.export, item]) as part:
            files.require_space(part, size - size_of(part) + beside, "the copy", "point vllm_home at a larger disk")
            self._complete_archive(item, part, size)
            try:
                yield part
            finally:
                part.unlink()

    def _complete_archive(self, item: str, part: Path, size: int) -> None:
        self.channel.socket.settimeout(ARCHIVE_SILENT_SECONDS)
        self.progress(f"{self.verb} it is being packed")
        for __ in range(2 if size_of(part) else 1):  # another peer's archive need not begin alike
            whole, meter = hashlib.sha256(), ProgressMeter(self.progress, self.verb, max(size, 1), size_of(part))
            for chunk in self._receive(item, part, meter):
                whole.update(chunk)
            if whole.hexdigest() == self.closing.get("sha256"):
                return
            part.unlink()
        raise PeerError("the archive was damaged in transit")

    def _receive(self, item: str, part: Path, meter: ProgressMeter, most: int | None = None) -> Iterator[bytes]:
        """All of the item: what `part` has, and then the rest as it is appended."""
        with part.open("a+b") as stream, ThreadPoolExecutor(1) as receiver:
            stream.seek(0)
            flushed = position = size_of(part)
            yield from hashes.read(stream, position, silent())
            frames = self._ask({"item": item, "offset": position}).frames()
            coming = receiver.submit(next, frames, b"")  # decrypts the next while this one is hashed and written
            try:
                while frame := coming.result():
                    coming = receiver.submit(next, frames, b"")
                    position += len(frame)
                    if most is not None and position > most:
                        raise PeerError(f"it sent more than the pinned {humanize.size(most)}")
                    stream.write(frame)
                    meter.add(len(frame))
                    yield frame
                    if position - flushed >= WRITE_BEHIND:
                        # The first call starts the writing to disk, and the next one frees those pages.
                        os.posix_fadvise(stream.fileno(), 0, position, os.POSIX_FADV_DONTNEED)
                        flushed = position
            except BaseException:
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(self.channel.socket, socket.SHUT_RDWR)  # or the receiver would wait on
                raise
        self.closing = self.channel.hear()

    def _ask(self, request: serialize.Data) -> Channel:
        try:
            self.channel.say(request)
        except OSError as error:
            raise PeerError(f"the connection was lost ({error})") from None
        return self.channel


def alone(node: Node, name: object) -> contextlib.AbstractContextManager[None]:
    """Jobs run at once, and different pins can lead to the same files."""
    return files.locked(node.home / "locks" / serialize.digest(name))


@contextlib.contextmanager
def part_of(node: Node, name: object) -> Iterator[Path]:
    """For one writer at a time: each hashes what it receives, not what the file holds."""
    (node.home / PARTS).mkdir(mode=0o700, exist_ok=True)
    with alone(node, name):
        yield node.home / PARTS / serialize.digest(name)
