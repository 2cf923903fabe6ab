"""vllm-fleet rollback: the playbook, with the edit of the inventory that makes it last."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import Any

from ...module_utils.common.errors import FleetError
from ...module_utils.schema.credentials import masked
from ...module_utils.schema.validator import shown as quoted
from ...module_utils.serving.state.journal import State
from ..config.service import NAME
from ..inventory import editing, yaml_text
from ..inventory.loader import Inventory
from ..planning import ranks, rollback
from ..planning.pins import planning
from ..planning.rollback import Choice
from ..summary.history import shown
from ..workflows.deploy.rollback import NUMBER, SERVICE, Survey, survey
from . import locks, playbook
from .changing import answers, run_with
from .nodes import Nodes
from .options import add_node_options

HELP = "Go back to an earlier verified state, and edit the inventory to match."
DETAILS = """
  vllm-fleet rollback                     # the fleet's latest change
  vllm-fleet rollback -l spark01          # this host's latest change
  vllm-fleet rollback coder               # this service's latest change
  vllm-fleet rollback --to 2 -l spark01   # a state from `history`

It edits only the keys that changed. A service that was added gets `state: stopped`, and one that was removed is
written anew, without its comments and `speed`. If the inventory cannot be edited, it changes nothing and prints the
edit.

API keys, secret variables, the driver and `vllm_gateway` do not go back, and neither does a model folder that you
changed in place. Each node counts its own states, so --to takes several hosts only if the number is the same change
on all.
"""
NODE_ONLY = "To roll back now and leave the inventory as it is, pass --node-only."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("service", nargs="?", default="", metavar="SERVICE", help="only this service; the others stay")
    add_node_options(parser)
    parser.add_argument("--to", type=int, metavar="N", help="a state from `history`; by default, undo the last change")
    parser.add_argument(
        "--node-only", action="store_true", help="do not edit the inventory, so that `apply` undoes the rollback"
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.to is not None and arguments.to < 1:
        raise FleetError("--to should be the number of a state, as `vllm-fleet history` lists them.")
    if arguments.service and not NAME.fits(arguments.service):
        raise FleetError(f"{quoted(arguments.service)} is not a service's name. `vllm-fleet history` lists them.")
    choice = Choice(arguments.service, arguments.to or 0)

    def play() -> int:
        return playbook.run("rollback", arguments, variables={SERVICE: choice.service, NUMBER: choice.number or ""})

    if arguments.node_only:
        return play()
    nodes = Nodes(arguments)
    if not nodes.serving:
        raise FleetError("No host has services or a lock, so there is nothing to roll back.")
    found = answers(nodes.each(nodes.serving, lambda host: survey(host, choice)))
    if len(found) < len(nodes.serving):
        raise FleetError("Nothing was changed. Name the hosts that answer with -l.")
    going = _going(found, choice, bool(arguments.limit))
    edit = _edit(nodes.inventory, going)
    for line in _lines(nodes.inventory, going) if edit.files else ():
        print(line)
    status = run_with(edit, nodes, {host: item.way.current.number for host, item in found.items()}, play)
    if edit.files and not status:
        print(f"Edited {edit.place}, so that this lasts.")
    return status


def _going(found: dict[str, Survey], choice: Choice, is_limited: bool) -> dict[str, Survey]:
    """The hosts that the playbook takes to their own earlier states."""
    latest = rollback.chosen_hosts({host: item.way.last_change for host, item in found.items()}, choice, is_limited)
    seen = {host: ranks.RankInspection([], item.way.current, item.way.target) for host, item in found.items()}
    ways = rollback.of_nodes(seen, latest)
    if not (going := {host: item for host, item in found.items() if not ways[host].instead}):
        raise FleetError("\n".join(f"{host}: {way.instead}" for host, way in ways.items()))
    for item in going.values():
        rollback.require_free_ports(item.way.target or State())
    return going


def _edit(inventory: Inventory, going: dict[str, Survey]) -> editing.Edit:
    by_hand = [f"{host}: {line}" for host in going for own in going[host].lasting.values() for line in own.by_hand]
    if by_hand := [*by_hand, *(line for host in going for line in _followed(inventory, host, going))]:
        pastes = [f"{host}: {item.paste}" for host, item in going.items() if item.paste]
        lines = [line for line in by_hand if not any(line.partition(": ")[2] in text for text in pastes)]
        headline = "The next apply would undo this rollback, so nothing was changed. Do this, and run it again:"
        raise FleetError("\n".join([headline, *lines, *pastes, NODE_ONLY]))
    try:
        return editing.plan_hosts(inventory, _entries(inventory, going), then="run this command again")
    except FleetError as error:
        raise FleetError(f"{error}\n{NODE_ONLY}") from None


def _entries(inventory: Inventory, going: dict[str, Survey]) -> dict[str, dict[str, Any]]:
    changed = {host: {name: own.changes for name, own in going[host].lasting.items() if own.changes} for host in going}
    return {
        host: {name: editing.entry_after(inventory, host, name, changes) for name, changes in own.items()}
        for host, own in changed.items()
        if own
    }


def _followed(inventory: Inventory, host: str, going: dict[str, Survey]) -> Iterator[str]:
    """A host takes its pins from the one that it is like, whatever its own entry says."""
    if (like := inventory.variables(host).get("vllm_like")) not in inventory.hosts:
        return
    locked = locks.read(like, inventory)
    theirs = {
        **(locked.pins if locked else {}),
        **State(services=going[like].way.starting if like in going else {}).records,
    }
    for name, entry in going[host].way.starting.items():
        for slot, pin in entry.record.pins.items():
            followed = theirs[name].pins.get(slot, pin) if name in theirs else pin
            if followed != pin and planning.fits(followed, pin) and "build" not in pin["wanted"]:
                yield f"{host}: {name}.{slot} follows the lock of {like}. Roll both back, with -l {like},{host}."


def _lines(inventory: Inventory, going: dict[str, Survey]) -> Iterator[str]:
    """With the values that it replaces, which may be an edit that no run has applied."""
    for host, entries in _entries(inventory, going).items():
        now = {name: entry for name, entry in editing.services_of(inventory, host).items() if name in entries}
        for keys, value in yaml_text.differences(now, entries):
            both = (yaml_text.value_at(now, keys), value)
            was, new = (shown(None if item is yaml_text.REMOVED else item) for item in both)
            was = "..." if "env" in keys[1:] else was  # it may come from the vault
            # A whole entry, or a command line, may hold a key.
            change = "is written anew" if keys[1:] in ((), ("args",)) and isinstance(value, dict) else f"{was} -> {new}"
            yield masked(f"{host}: {'.'.join(map(str, keys))} {change}")
