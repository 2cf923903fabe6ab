"""For a subcommand that edits the inventory and then runs a playbook: the two must agree however the run ends."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Mapping
from typing import TypeVar

from ...module_utils.common.errors import FleetError
from ...module_utils.operations import history
from ..actions.direct import Failure
from ..inventory.editing import Edit
from .nodes import Nodes, explained

T = TypeVar("T")


class _Unchanged(Exception):
    pass


def answers(outcomes: Mapping[str, T | Failure]) -> dict[str, T]:
    """Those of the hosts that have one. It prints why the others have none."""
    for host, outcome in outcomes.items():
        if isinstance(outcome, Failure):
            print(f"vllm-fleet: {explained(host, outcome)}", file=sys.stderr)
    return {host: outcome for host, outcome in outcomes.items() if not isinstance(outcome, Failure)}


def is_confirmed() -> bool:
    if not sys.stdin.isatty():
        raise FleetError("Nothing was changed, since there is no terminal to ask on. Pass --yes.")
    try:
        return input("Go ahead? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def run_with(edit: Edit, nodes: Nodes, numbers: Mapping[str, int], run: Callable[[], int]) -> int:
    """`numbers` are the nodes' states beforehand. A failure takes the edit back only if each still has that state."""
    with contextlib.suppress(_Unchanged), edit.applied():
        if not (status := run()) or not edit.files:
            return status
        now = nodes.each(list(numbers), lambda host: host.node.call(history.settled_number))
        if not (moved := ", ".join(host for host in numbers if now[host] != numbers[host])):
            raise _Unchanged
    # Only here, since a failure to print must not take the edit back.
    stays = (
        f"The edit stays in {edit.place}, since {moved} has switched, or may have. See `vllm-fleet history`. "
        "`vllm-fleet apply` brings all nodes to the inventory."
    )
    print(stays if moved else f"The change failed, so the edit of {edit.place} was taken back.", file=sys.stderr)
    return status
