"""vllm-fleet diagnose: the cause in a log. It imports nothing of Ansible, so that it answers at once."""

from __future__ import annotations

import argparse
import collections
import contextlib
import dataclasses
import functools
import gzip
import io
import json
import string
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from ...module_utils.client.logs import diagnosis, signatures
from ...module_utils.client.logs.diagnosis import LogReader
from ...module_utils.client.logs.lines import PROMPT
from ...module_utils.common.errors import FleetError

HELP = "Name the cause of a failed start or build in any log, and its fix."
DETAILS = """
  journalctl -u vllm | vllm-fleet diagnose

It reads logs of any size, also gzipped, and with the prefixes of journalctl, dmesg, Docker, kubectl or Ray. Beyond 1
MB it judges the end, and up to twelve stretches in which an error or a start shows. The first root cause counts.
Warnings, prompts and errors that the server survived do not.

It exits with 0 whatever the cause, and with 1 if it cannot read the log.
"""
KERNEL_SECONDS = 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", nargs="?", help="the log; - or nothing for standard input")
    parser.add_argument("--json", action="store_true", help="print {cause, evidence, fix, summary, phase, failed}")
    parser.add_argument("--kernel", action="store_true", help="also read the last hour of this machine's kernel log")


def run(arguments: argparse.Namespace) -> int:
    if arguments.file is None and sys.stdin.isatty():
        raise FleetError("Name a log file, or pipe a log in. To paste one, give - and end with Ctrl-D.")
    reader, is_piped = LogReader(), arguments.file in (None, "-")
    with contextlib.nullcontext(sys.stdin.buffer) if is_piped else Path(arguments.file).open("rb") as stream:
        try:
            for part in read_excerpt(stream):
                reader.feed(part)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise FleetError(f"The gzip file is damaged: {error}. Pipe in what `zcat` can read of it.") from None
    found = diagnosis.consult_kernel_log(reader, KERNEL_SECONDS, died=False) if arguments.kernel else reader.diagnosis()
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="replace")  # a log may hold what the terminal cannot show
    print(json.dumps(dataclasses.asdict(found), indent=2) if arguments.json else found)
    return 0


# Reading a log of any size in bounded memory, and keeping the parts that can matter.

BLOCK = 1 << 15
OVERLAP = 400  # a line longer than a block is cut, and no wording may be lost in the cut
TAIL, FIRST, LAST = 32, 4, 8  # how many blocks stay: at the end, and of each sort that stands out
# Lines that differ only in figures and case have one shape.
SHAPE = bytes.maketrans(string.ascii_uppercase.encode() + b"\r", string.ascii_lowercase.encode() + b"\n")
DIGITS = string.digits.encode()
TURNS = (b"startup complete", b"non-default args", b"api server version", b"scheduled restart", b"resolved architect")
ERRORS = (b"error:", b"exception:", b"fatal", b"exited", b"died", b"failed to start", b"fault\n", b"dumped")
MOST_REMEMBERED = 1 << 21


def read_excerpt(stream: IO[bytes]) -> Iterator[str]:
    """All of a short log. Of a long one its end, and the blocks where a cause, an error or a start shows anew."""
    tail: collections.deque[tuple[int, bytes]] = collections.deque(maxlen=TAIL)
    firsts: dict[str, list[tuple[int, bytes]]] = collections.defaultdict(list)
    lasts: dict[str, collections.deque[tuple[int, bytes]]] = collections.defaultdict(
        lambda: collections.deque(maxlen=LAST)
    )
    seen: set[bytes] = set()
    remembered = 0
    for entry in enumerate(_blocks(_chunks(stream))):
        tail.append(entry)
        shapes = set(entry[1].replace(b"\xc2\xa0", b" ").translate(SHAPE, DIGITS).split(b"\n")) - seen
        seen |= shapes
        remembered += sum(map(len, shapes)) + 100 * len(shapes)
        sorts = _sorts(shapes) | ({"start"} if entry[0] == 0 else set())
        for sort in sorts:
            (firsts[sort] if len(firsts[sort]) < FIRST else lasts[sort]).append(entry)
        if "turn" in sorts or remembered > MOST_REMEMBERED:  # what another start repeats is news again
            seen, remembered = set(), 0
    kept = dict(entry for group in (tail, *firsts.values(), *lasts.values()) for entry in group)
    return (kept[index].decode(errors="replace") for index in sorted(kept))


def _sorts(shapes: set[bytes]) -> set[str]:
    whole = b"\n".join(shapes)
    loud = b"\n".join([shape for shape in shapes if b"info - :: " not in shape or b"traceback (most" in shape]) + b"\n"
    sorts = {
        "turn": any(word in whole for word in TURNS),
        "error": any(word in loud for word in ERRORS),
        "serving": b'"post /' in whole,
    }
    found = {sort for sort, is_there in sorts.items() if is_there}
    for word, anchors in _anchors().items():
        if word in loud:
            found.update("cause" + kind for anchor, kind in anchors if anchor in loud)
    return found


@functools.cache
def _anchors() -> dict[bytes, set[tuple[bytes, str]]]:
    groups = collections.defaultdict(set)
    for signature in signatures.every():
        word = next((word for word in signatures.COMMON if word in signature.anchor), "")
        groups[word.encode()].add((signature.anchor.encode().translate(SHAPE, DIGITS), signature.kind))
    return groups


def _blocks(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Each ends with a line."""
    rest, in_prompt = b"", False
    for chunk in chunks:
        if in_prompt:
            __, end, chunk = chunk.partition(b"\n")
            in_prompt = not end
        rest += chunk
        if end_of_line := max(rest.rfind(b"\n"), rest.rfind(b"\r")) + 1:
            yield rest[:end_of_line]
            rest = rest[end_of_line:]
        elif len(rest) > BLOCK:
            yield rest
            in_prompt = bool(PROMPT.search(rest[:OVERLAP].decode(errors="replace")))
            rest = b"" if in_prompt else rest[-OVERLAP:]
    yield rest


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """Uncompressed, and without zero bytes: a power cut leaves them in a log, and PowerShell after each letter."""
    source: io.BufferedReader | gzip.GzipFile = io.BufferedReader(cast(io.RawIOBase, stream))
    if source.peek(2).startswith(b"\x1f\x8b"):
        source = gzip.GzipFile(fileobj=source)
    return (chunk.replace(b"\0", b"") for chunk in iter(functools.partial(source.read, BLOCK), b""))
