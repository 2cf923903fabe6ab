"""Bytecode for the methods that @dataclass writes. Python compiles them in each process, in a fifth of our import time.

The key is a method's whole source, so no entry is ever out of date. If a later Python no longer hands that source to
`exec`, this does nothing.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import marshal
import sys
from pathlib import Path
from typing import Any


class MethodCache:
    def __init__(self, path: Path) -> None:
        self.path, self.has_grown = path, False
        try:
            self.known: dict[str, bytes] = dict(marshal.loads(path.read_bytes()))
        except (OSError, EOFError, ValueError, TypeError):
            self.known = {}

    def run(self, source: str, *scopes: Any) -> None:
        """The same as `exec`."""
        if source not in self.known:
            self.known[source] = marshal.dumps(compile(source, "<string>", "exec", dont_inherit=True))
            self.has_grown = True
        exec(marshal.loads(self.known[source]), *scopes)

    def save(self) -> None:
        """Only when and where Python writes bytecode."""
        from . import files

        if self.has_grown and not sys.dont_write_bytecode and self.path.parent.is_dir():
            with contextlib.suppress(OSError):
                files.write(self.path, marshal.dumps(self.known))


@functools.cache
def use() -> MethodCache:
    """For the rest of this process. The file is in this folder's __pycache__, so it is as trusted as the code."""
    cache = MethodCache(Path(__file__).with_name("__pycache__") / f"methods.{sys.hexversion:x}.marshal")
    vars(dataclasses)["exec"] = cache.run
    return cache
