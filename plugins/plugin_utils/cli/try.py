"""vllm-fleet try: serve a model for a while, record nothing, and put all back."""

from __future__ import annotations

import argparse

from ...module_utils.common.humanize import duration, listed, seconds_in
from ..config.trial import MOST_SECONDS, SECONDS
from . import proposal, trial
from .changing import is_confirmed

HELP = "Serve a model until Ctrl-C or a time limit, without changing the inventory."
DETAILS = """
  vllm-fleet try openai/gpt-oss-20b --for 20m

Other services are stopped only if it needs their memory, and the node
starts them again afterwards. A trial also ends when a server dies, at a reboot, or two minutes after this command is
gone. Its open requests are cut off. The weights stay until `vllm-fleet remove MODEL --delete-weights`.

A trial cannot span nodes, gets no requests from the gateway, and installs no driver or container toolkit.
`vllm-fleet apply` waits for its end.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    proposal.add_arguments(parser)
    parser.add_argument(
        "--for",
        dest="seconds",
        type=_seconds,
        default=SECONDS,
        metavar="TIME",
        help="the time limit, as in 20m, up to 7d; by default 1h",
    )


def run(arguments: argparse.Namespace) -> int:
    nodes = proposal.open_nodes(arguments)
    plan = proposal.make(arguments, nodes, is_trial=True)
    print(plan.text, end="\n\n")
    print(f"Try {plan.name} on {plan.host} until Ctrl-C, or for {duration(arguments.seconds)}.")
    if plan.others:
        print(f"If it needs the memory of {listed(plan.others)}, those are stopped until it ends.")
    if not arguments.yes and not is_confirmed():
        return 1
    return trial.run(
        arguments,
        plan.host,
        plan.name,
        plan.entry_without_copying,
        arguments.seconds,
        bool(plan.others),
        nodes,
        plan.variables,
    )


def _seconds(text: str) -> int:
    if 0 < seconds_in(text) <= MOST_SECONDS:
        return seconds_in(text)
    raise argparse.ArgumentTypeError(f"{text} is not a time such as 90s, 20m or 2h, of at most 7d")
