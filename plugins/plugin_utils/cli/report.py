"""vllm-fleet report: the fleet as one page, or one node as Markdown."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ...module_utils.common import files, serialize
from ...module_utils.common.errors import FleetError
from ...module_utils.common.humanize import count
from ...module_utils.schema.spec import HostConfig
from ...module_utils.schema.validator import Finding, errors_in
from ..config.uploads import inventory_folder
from ..inventory.hosts import describe_host, plain_variables
from ..inventory.loader import Inventory
from ..lockfile import lock
from ..report import forum, page, privacy
from ..report.node import ReportedNode
from .findings import of_hosts
from .options import add_inventory_options, open_inventory
from .preview import Preview

HELP = "Write an HTML page about the fleet, or a summary of one node for a forum."
DETAILS = """
It reads only the inventory's folder. The page masks secrets, but names hosts, addresses and paths.

--markdown also takes out addresses, the inventory's hosts and users, GPU UUIDs, folders, and every value that is not
a tuning setting. The names of services, models and images stay. Read it before you post it.
"""
DEFAULT_PAGE = "report.html"
CONNECTION = ("ansible_host", "ansible_user", "ansible_become_user")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_inventory_options(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE", help=f"where to write; - prints. By default {DEFAULT_PAGE}, or - for Markdown"
    )
    parser.add_argument("--markdown", metavar="HOST", help="summarise this node, without secrets and addresses")


def run(arguments: argparse.Namespace) -> int:
    inventory = open_inventory(arguments)
    output = arguments.output or (DEFAULT_PAGE if arguments.markdown is None else "-")
    if output != "-" and _is_in_inventory(Path(output).resolve(), inventory):
        raise FleetError(f"Ansible would read {output} as part of the inventory. Name a file outside it with -o.")
    if arguments.markdown is not None:
        _put(forum.render(*redacted(arguments.markdown, inventory)), output)
        return 0
    nodes = [
        node
        for node in _nodes(inventory)
        if node.host_config or node.findings or node.lock or node.notes or node.damage
    ]
    source = Path(inventory.sources[0]).resolve()
    _put(page.render((source.parent if source.is_file() else source).name, nodes, time.time()), output)
    for why in (why for node in nodes for why in node.damage.values()):
        print(f"warning: {why}", file=sys.stderr)
    if output != "-":
        print(f"Wrote {output}, with {count(len(nodes), 'host')}.")
    return 0


def _is_in_inventory(path: Path, inventory: Inventory) -> bool:
    sources = [Path(source).resolve() for source in inventory.sources]
    inside = [path.relative_to(source).parts for source in sources if path.is_relative_to(source)]
    return any(not any(part.startswith(".") or part.endswith(".md") for part in parts) for parts in inside)


def _put(text: str, output: str) -> None:
    path, content = Path(output), text.encode(errors="replace")
    if output == "-":
        sys.stdout.buffer.write(content)
    elif path.exists() and not path.is_file():
        raise FleetError(f"{output} is not a file. Name one with -o, or print with -o -.")
    else:
        files.write(path.resolve(), content)


def _nodes(inventory: Inventory) -> Iterator[ReportedNode]:
    for host, host_config, found in of_hosts(inventory, Preview(inventory, offline=True)):
        node = _node(host, host_config, found, inventory)
        if node.lock:  # until the next run, it can hold what has become a secret since
            pins = lock.without_secrets(node.lock.pins, host_config.secrets if host_config else {})
            node.lock = replace(node.lock, pins=pins)
        yield node


def _node(host: str, host_config: HostConfig | None, found: list[Finding], inventory: Inventory) -> ReportedNode:
    node = ReportedNode(host, host_config, found)
    if inventory_folder(variables := inventory.variables(host)):
        node.read(lock.path_of(host, variables))
    return node


def redacted(host: str, inventory: Inventory) -> tuple[ReportedNode, privacy.Redactor]:
    """A node that has a lock, and what makes a text about it fit for strangers."""
    inventory.require(host)
    node = _node(host, *describe_host(host, inventory.variables), inventory)
    if why := node.damage.get("lock") or node.damage.get("measurements"):
        raise FleetError(why)
    if not node.lock:
        raise FleetError(f"{host} has no lock yet. Run `vllm-fleet apply -l {host}` first.")
    if errors := errors_in(node.findings):
        raise FleetError(f"{errors[0]} Until that is fixed, its secrets are unknown, so they could not be kept out.")
    return node, privacy.Redactor([*node.secrets, *forum.hidden_values(node)], _private_names(node, inventory))


def _private_names(node: ReportedNode, inventory: Inventory) -> Iterator[str]:
    for host in inventory.hosts:
        for name in (host, *map(str, plain_variables(inventory.variables(host), CONNECTION, host)[0].values())):
            yield from (name, name.partition(".")[0])
    if node.host_config and node.lock:
        yield from (*node.host_config.settings.registries, Path(node.lock.observed.site.login_home).name)
    yield from privacy.names_in(serialize.dump([node.host_config, node.lock, node.measured]))
