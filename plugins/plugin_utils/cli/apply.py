"""vllm-fleet apply: site.yml."""

from __future__ import annotations

import argparse

from . import playbook
from .options import add_node_options

HELP = "Apply the inventory to the nodes. It is `ansible-playbook site.yml` from any folder."
DETAILS = """
  vllm-fleet apply -l spark01 --check --diff
  vllm-fleet apply -e vllm_update=coder
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_node_options(parser)
    parser.add_argument("-C", "--check", action="store_true", help="change nothing, and predict the changes")
    parser.add_argument("-D", "--diff", action="store_true", help="show each change")


def run(arguments: argparse.Namespace) -> int:
    return playbook.run("site", arguments, flags=("--check",) * arguments.check + ("--diff",) * arguments.diff)
