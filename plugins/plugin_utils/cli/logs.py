"""vllm-fleet logs: a service's log, with its secrets masked."""

from __future__ import annotations

import argparse
import sys
import time
from functools import partial

from ...module_utils.common.errors import FleetError
from ...module_utils.operations import logs
from ..actions.direct import Failure
from ..workflows.host import Host
from ..workflows.remote import POLL_SECONDS, Unreachable
from .nodes import Nodes, explained
from .options import add_node_options

HELP = "Print a service's log, or follow it."
DETAILS = """
Keys and secret variables are masked. The log covers all starts, failed ones too. With replicas or ranks, each line
begins with its host. Under supervisord, -n reaches back 4 MiB at most.
"""
MOST_LINES = 100_000
MOST_FAILURES = 3  # in a row
WAIT_SECONDS = 10  # on the node, for new lines
PAUSE_SECONDS = 0.5  # each call costs the node a new process


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_node_options(parser)
    parser.add_argument("service", metavar="SERVICE", help="its name, as status shows it")
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing until Ctrl-C, also across restarts")
    parser.add_argument(
        "-n", "--lines", type=_lines, default=100, metavar="N", help="begin with the last N lines (default: 100)"
    )


def run(arguments: argparse.Namespace) -> int:
    nodes = Nodes(arguments)
    # A trial, and a service that a failed `serve` has taken out again, are only on their node.
    hosts = nodes.hosts_of(arguments.service, on_node=lambda host: host.node.call(logs.known))
    show = partial(
        _show, service=arguments.service, lines=arguments.lines, follows=arguments.follow, names_host=len(hosts) > 1
    )
    failures = {host: found for host, found in nodes.each(hosts, show).items() if isinstance(found, Failure)}
    for host, failure in failures.items():
        print(f"vllm-fleet: {explained(host, failure)}", file=sys.stderr)
    return 1 if failures else 0


def _lines(text: str) -> int:
    if not (text.isdecimal() and int(text) <= MOST_LINES):
        raise argparse.ArgumentTypeError(f"should be a number from 0 to {MOST_LINES}")
    return int(text)


def _show(host: Host, service: str, lines: int, follows: bool, names_host: bool) -> None:
    end, is_lost, failures = None, False, 0
    while True:
        try:
            part = host.node.call(logs.read, service, end, lines, 0 if end is None else WAIT_SECONDS)
        except Unreachable:
            if end is None and not (follows and names_host):
                raise
            if not is_lost:  # as in a reboot
                host.warn("The host is unreachable. The log continues when it is back.")
            is_lost = True
            time.sleep(POLL_SECONDS)
            continue
        except FleetError:  # a shutdown may end the call before it ends sshd
            if end is None or (failures := failures + 1) > MOST_FAILURES:
                raise
            time.sleep(POLL_SECONDS)
            continue
        if part.text:
            prefix = f"{host.name} | " if names_host else ""
            host.say("\n".join(prefix + line for line in part.text.removesuffix("\n").split("\n")))
        elif end is None and lines:
            host.warn(
                f"{service} has logged nothing yet. vllm-fleet status shows a download or a build that it waits for."
            )
        if not follows:
            return
        end, is_lost, failures = part.end, False, 0
        time.sleep(PAUSE_SECONDS)
