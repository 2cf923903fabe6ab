"""vllm-fleet history: the verified states that each node keeps."""

from __future__ import annotations

import argparse
import json
from typing import Any

from ...module_utils.common.errors import FleetError
from ...module_utils.common.humanize import listed
from ...module_utils.operations import history
from ..inventory.hosts import describe_host
from ..summary import table
from ..summary.history import states
from .changing import answers
from .nodes import Nodes
from .options import add_node_options

HELP = "List each node's last ten verified states, and what changed in each."
DETAILS = """
--json prints `{HOST: [{number, time, current, changes, services, missing}]}`, oldest first.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("service", nargs="?", default="", metavar="SERVICE", help="only this service's changes")
    add_node_options(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    nodes = Nodes(arguments)
    read = answers(nodes.each(nodes.serving, lambda host: host.node.call(history.read)))
    secrets = {host: describe_host(host, nodes.inventory.variables)[0].secrets for host in read}
    found = {host: states(kept, secrets[host], arguments.service) for host, kept in read.items()}
    is_whole = len(read) == len(nodes.serving)
    if arguments.service and is_whole and not any(found.values()):
        nodes.hosts_of(arguments.service)  # it suggests a name
        raise FleetError(f"{arguments.service} has not run in any state that its node keeps.")
    if arguments.json:
        print(json.dumps(found, indent=2))
    elif rows := [row for host in found for state in found[host] for row in _rows(host, state)]:
        print(table.render(rows))
    elif is_whole:
        print("There is no history yet. Each verified change makes a state.")
    return 0 if is_whole else 1


def _rows(host: str, state: dict[str, Any]) -> list[table.Row]:
    first = {
        "host": host,
        "state": f"{state['number']}{' (current)' * state['current']}",
        "time": state["time"],
        "files": f"lacks {listed(state['missing'], 2)}" if state["missing"] else "kept",
    }
    lines = state["changes"] or ["nothing that ran"]
    return [{**(dict.fromkeys(first, " ") if index else first), "change": line} for index, line in enumerate(lines)]
