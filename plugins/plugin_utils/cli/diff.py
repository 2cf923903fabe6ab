"""vllm-fleet diff: how two nodes' locks differ."""

from __future__ import annotations

import argparse
import dataclasses
import json
from typing import Any

from ...module_utils.common.errors import FleetError
from ...module_utils.common.humanize import GIB
from ..inventory.loader import Inventory
from ..lockfile import differences, lock
from ..summary import table
from . import locks
from .options import add_inventory_options, open_inventory

HELP = "Show how two nodes' locks differ, starting with what affects speed."
WIDEST = 48


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_inventory_options(parser)
    parser.add_argument("first", metavar="A", help="a host")
    parser.add_argument("second", metavar="B", help="the host to compare it with")
    parser.add_argument("--json", action="store_true", help="print a list of {key, first, second, bears_on_speed}")


def run(arguments: argparse.Namespace) -> int:
    inventory, hosts = open_inventory(arguments), (arguments.first, arguments.second)
    found = differences.between(*(_lock_of(inventory, host) for host in hosts))
    if arguments.json:
        print(json.dumps([dataclasses.asdict(difference) for difference in found], indent=2))
        return 0
    for title, on_speed in (("affects speed", True), ("other differences", False)):
        rows = [
            {
                title: item.key,
                f"a: {hosts[0]}": _short(item.key, item.first),
                f"b: {hosts[1]}": _short(item.key, item.second),
            }
            for item in found
            if item.bears_on_speed == on_speed
        ]
        if rows:
            print(table.render(rows), end="\n\n")
    if not found:
        print(f"The locks of {hosts[0]} and {hosts[1]} do not differ.")
    return 0


def _lock_of(inventory: Inventory, host: str) -> lock.Lock:
    inventory.require(host)
    found = locks.read(host, inventory)
    if not found:
        raise FleetError(f"{host} has no lock yet. Run `vllm-fleet apply -l {host}` first.")
    return found


def _short(key: str, value: Any) -> str:
    if key.endswith((".bar1", ".memory")) and isinstance(value, int):
        return f"{value / GIB:.3g} GiB"
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= WIDEST else text[: WIDEST - 3] + "..."
