"""Makes importing the collection cheaper, which is most of what an unchanged run costs the controller."""

from __future__ import annotations

import atexit
import gc
import sys
from collections.abc import Sequence
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from typing import Any

from ansible.utils.collection_loader import AnsibleCollectionConfig  # type: ignore[attr-defined]

from ...module_utils.agent import GARBAGE_THRESHOLD

PLUGINS = __name__.partition(".plugin_utils.")[0]


class BytecodeFinder:
    """Has Python's own loader import the helpers. Ansible's keeps no bytecode, and compiles them anew in each run."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not (path and name.startswith((f"{PLUGINS}.module_utils.", f"{PLUGINS}.plugin_utils."))):
            return None
        spec = FileFinder(path[0], (SourceFileLoader, [".py"])).find_spec(name)
        return spec if spec and spec.loader else None  # a folder without __init__.py is left to Ansible


def speed_up() -> None:
    finder: Any = AnsibleCollectionConfig.collection_finder
    if finder in sys.meta_path:  # any import hook that comes before it keeps its place
        sys.meta_path.insert(sys.meta_path.index(finder), BytecodeFinder)
    gc.set_threshold(max(gc.get_threshold()[0], GARBAGE_THRESHOLD))
    atexit.register(gc.freeze)  # as Python exits, it would search all that was imported for cycles
