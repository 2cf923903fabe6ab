"""An unknown -e vllm_... is refused: without the setting that was meant, the run would do something else."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ansible import context
from ansible.utils.vars import load_extra_vars

from ...module_utils.common.errors import FleetError
from ...module_utils.schema.validator import nearest, shown
from ..config.host import KNOWN_VARIABLES
from .definitions import Definitions
from .sources import TEMPLATE

PREFIX = "vllm_"
NAME = re.compile(rf"\b{PREFIX}\w*", re.IGNORECASE)


def require_known(loader: Any, hosts: Iterable[str], definitions: Callable[[str], Definitions]) -> None:
    """A name is the user's own if any host's inventory defines or uses it, or the playbook's file names it."""
    given = (str(name) for name in load_extra_vars(loader))
    if not (unknown := {name for name in given if name.lower().startswith(PREFIX)} - set(KNOWN_VARIABLES)):
        return
    for playbook in context.CLIARGS.get("args") or ():
        with contextlib.suppress(OSError):  # gpufleet.vllm.site is no path
            unknown -= set(NAME.findall(Path(playbook).read_text(errors="replace")))
    for host in hosts:
        found = definitions(host)
        unknown -= {name for layer in found.layers for name in layer}
        unknown -= set(_used_in([found.variables, *found.layers]))
        if not unknown:
            return
    raise FleetError("\n".join(map(_refusal, sorted(unknown))))


def _used_in(value: Any) -> Iterator[str]:
    pending, seen = [value], set()
    while pending:
        if id(item := pending.pop()) in seen:  # aliases can name one list a billion times
            continue
        seen.add(id(item))
        if isinstance(item, (dict, list)):
            pending += item.values() if isinstance(item, dict) else item
        elif isinstance(item, str) and TEMPLATE.search(item):
            yield from NAME.findall(item)


def _refusal(name: str) -> str:
    meant = nearest(name[len(PREFIX) :], [known.removeprefix(PREFIX) for known in KNOWN_VARIABLES])
    hint = f"Did you mean {PREFIX}{meant}?" if meant else "docs/reference/variables.md lists them."
    return (
        f"-e {shown(name)} is not a variable of this collection. {hint} "
        "If it is your own, give it a default in the inventory."
    )
