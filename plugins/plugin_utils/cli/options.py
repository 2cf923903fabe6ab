"""The options of every subcommand that reads an inventory, spelt as ansible-playbook spells them."""

from __future__ import annotations

import argparse

from ..inventory.loader import Inventory


def add_inventory_options(parser: argparse.ArgumentParser) -> None:
    def repeatable(*names: str, metavar: str, meaning: str) -> None:
        parser.add_argument(*names, action="append", default=[], metavar=metavar, help=f"{meaning}; may be repeated")

    repeatable("-i", "--inventory", metavar="PATH", meaning="an inventory, by default the one in ansible.cfg")
    repeatable("-e", "--extra-vars", metavar="VARS", meaning="variables as NAME=VALUE, YAML or @FILE")
    repeatable("--vault-id", metavar="ID", meaning="a vault identity")
    repeatable("--vault-password-file", "--vault-pass-file", metavar="FILE", meaning="a file with a vault's password")
    parser.add_argument(
        "-J", "--ask-vault-pass", "--ask-vault-password", action="store_true", help="ask for the vault's password"
    )


def open_inventory(arguments: argparse.Namespace) -> Inventory:
    return Inventory(
        arguments.inventory,
        arguments.extra_vars,
        arguments.vault_id,
        arguments.vault_password_file,
        arguments.ask_vault_pass,
    )
