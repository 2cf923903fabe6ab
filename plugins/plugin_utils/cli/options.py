"""The options of every subcommand that reads an inventory, spelt as ansible-playbook spells them."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator

from ...module_utils.common.errors import FleetError
from ...module_utils.schema.validator import KeyPath, errors_in
from ..inventory import endpoints
from ..inventory.endpoints import Endpoint
from ..inventory.hosts import describe_host, plain_variables, serves
from ..inventory.loader import Inventory
from . import own_inventory, passwords

SHARED = "options as in ansible-playbook"


def add_inventory_options(parser: argparse.ArgumentParser) -> Callable[..., argparse.Action]:
    """Returns what adds a further option to their part of --help."""
    add = parser.add_argument_group(SHARED).add_argument

    def repeatable(*names: str, metavar: str, meaning: str) -> None:
        add(*names, action="append", default=[], metavar=metavar, help=f"{meaning}; may be repeated")

    repeatable("-i", "--inventory", metavar="PATH", meaning="an inventory, by default ansible.cfg's or this machine's")
    repeatable("-e", "--extra-vars", metavar="VARS", meaning="variables as NAME=VALUE, YAML or @FILE")
    repeatable("--vault-id", metavar="ID", meaning="a vault identity")
    repeatable("--vault-password-file", "--vault-pass-file", metavar="FILE", meaning="a file with a vault's password")
    add("-J", "--ask-vault-pass", "--ask-vault-password", action="store_true", help="ask for the vault's password")
    return add


def add_node_options(parser: argparse.ArgumentParser) -> None:
    """For a subcommand that reaches nodes."""
    add = add_inventory_options(parser)
    add("-l", "--limit", metavar="HOST", default="", help="only this host, or a pattern of hosts")
    add("-K", "--ask-become-pass", action="store_true", help="ask for sudo's password")
    add("-v", "--verbose", action="count", default=0, help="show Ansible's own output; may be repeated")


def add_vllm_flags(parser: argparse.ArgumentParser) -> None:
    # With nargs="*", argparse would take none at once and then refuse those after an option.
    meaning = "flags of vllm serve, which override the suggested ones"
    parser.add_argument("flags", nargs="+", default=[], metavar="-- FLAGS", help=meaning).required = False


def open_inventory(arguments: argparse.Namespace) -> Inventory:
    with passwords.vault_files(arguments) as files:
        return Inventory(own_inventory.sources(arguments.inventory), arguments.extra_vars, arguments.vault_id, files)


# All nodes of an inventory, for the subcommands that configure other programs.


def all_nodes(inventory: Inventory) -> Iterator[tuple[str, str, list[Endpoint]]]:
    """Each one's name, address and endpoints. A mistake ends it, since a list with gaps would pass for whole."""
    for host in inventory.hosts:
        if serves(host, inventory.variables):
            yield host, *endpoints_of(inventory, host)


def endpoints_of(inventory: Inventory, host: str) -> tuple[str, list[Endpoint]]:
    """With the node's address."""
    host_config, findings = describe_host(host, inventory.variables)
    plain, unreadable = plain_variables(inventory.variables(host), endpoints.VARIABLES, host)
    address = endpoints.node_address(plain, KeyPath(host, findings=findings))
    if errors := [str(error) for error in errors_in([*findings, *unreadable])]:
        raise FleetError("\n".join(errors))
    return address, endpoints.of_host(host, address, host_config)
