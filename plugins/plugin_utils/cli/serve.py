"""vllm-fleet serve: from a model's name, a recipe or a paste to a verified endpoint, written into the inventory."""

from __future__ import annotations

import argparse

from ...module_utils.common.humanize import listed
from ..checks import parsers
from ..importer import copies
from ..inventory import editing
from ..inventory.hosts import describe_host
from ..inventory.loader import Inventory
from ..planning.pins import planning
from ..suggest.suggestion import read_flags
from ..summary.clients.first_request import closing_lines
from . import locks, options, playbook, proposal
from .changing import is_confirmed, run_with
from .nodes import Nodes
from .proposal import Proposal

HELP = "Serve a model: choose its settings, write them into the inventory, start it and verify it."
DETAILS = """
  vllm-fleet serve Qwen/Qwen3-8B -- --max-model-len 32K
  vllm-fleet serve post.txt -l spark01

Without an inventory, it makes one for this machine in ~/.config/vllm-fleet. If the port is in use and you named none,
it takes the next free one.

If the host already serves the model, that service keeps its settings, apart from the flags and the runtime that you
give. If --name is a service with another model, that model is replaced, and the service keeps its address, key, TLS
and CORS flags and served-model-name.

The run also applies your other edits for this host, and starts services that were stopped by hand. It names them before
it asks. --yes also accepts a recipe's mods, which run as root.

If the run fails, the edit of the inventory is taken back, unless the node has switched all the same. After Ctrl-C the
node goes on, and `vllm-fleet apply` follows it to the end.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    proposal.add_arguments(parser)
    parser.add_argument(
        "--on-demand", action="store_true", help="start it at its first request, and stop it when it is idle"
    )


def run(arguments: argparse.Namespace) -> int:
    nodes = proposal.open_nodes(arguments)
    try:
        plan = proposal.make(arguments, nodes, is_on_demand=arguments.on_demand)
    except proposal.NoDriver as lack:
        print(f"{lack}\n\nInstall or repair the driver on {lack.host} first.")
        if not arguments.yes and not is_confirmed():
            return 1
        if status := playbook.run("_driver", arguments, lack.host):
            return status
        plan = proposal.make(arguments, nodes, is_on_demand=arguments.on_demand)
    edit = editing.plan(nodes.inventory, plan.host, {plan.name: plan.entry})
    print(plan.text, end="\n\n")
    print(f"Serve {plan.name} on {plan.host}" + (f", and write it into {edit.place}." if edit.files else "."))
    if pending := _edited_since_the_last_run(nodes.inventory, plan):
        print(f"The run also applies your edits of {listed(pending)}, which may restart or stop them.")
    if paused := [name for name in plan.others if plan.seen.services[name].condition == "paused"]:
        print(f"The run also starts what was stopped by hand: {listed(paused)}.")
    if not arguments.yes and not is_confirmed():
        return 1
    try:
        for copy in plan.new_files:
            copy.write(plan.folder)
        status, output = _converge(arguments, nodes, plan, edit)
    finally:
        copies.remove_unnamed(plan.folder, plan.new_files, editing.services_of(nodes.inventory, plan.host))
    if status and (parser := _better_parser(plan, output, arguments.flags)):
        print(f"\nThe model writes its calls in the format of the tool parser {parser}. Trying that one.")
        plan.service["args"][parsers.TOOL] = parser
        edit = editing.plan(nodes.inventory, plan.host, {plan.name: plan.entry})
        status, __ = _converge(arguments, nodes, plan, edit)
    for endpoint in [] if status else options.endpoints_of(nodes.inventory, plan.host)[1]:
        if endpoint.service.name == plan.name:
            print(*closing_lines(endpoint, nodes.inventory.variables), sep="\n")
    return status


def _converge(arguments: argparse.Namespace, nodes: Nodes, plan: Proposal, edit: editing.Edit) -> tuple[int, str]:
    lines: list[str] = []

    def play() -> int:
        service = describe_host(plan.host, nodes.inventory.variables)[0].services.get(plan.name)
        hosts = dict.fromkeys([plan.host, *(service.nodes if service else ())])
        return playbook.run("site", arguments, ",".join(hosts), plan.variables, output=lines)

    return run_with(edit, nodes, {plan.host: plan.seen.current.number}, play), " ".join("".join(lines).split())


def _edited_since_the_last_run(inventory: Inventory, plan: Proposal) -> list[str]:
    host_config = describe_host(plan.host, inventory.variables)[0]
    past = locks.of_host(plan.host, host_config, inventory)
    known = past.own.pins if past.own else {}
    started = {*past.pins, *(name for name, record in known.items() if record.desired.is_deployed)}
    return sorted(started - planning.proven(host_config, past.pins, known) - {plan.name})


def _better_parser(plan: Proposal, output: str, flags: list[str]) -> str:
    """Only in the place of one that was suggested."""
    tried = plan.service.get("args", {}).get(parsers.TOOL)
    if not (plan.is_suggested and tried) or parsers.TOOL in read_flags(flags):
        return ""
    evidence = output.partition(f"the tool parser {tried} is wrong for this model:")[2].partition("; set ")[0]
    fitting = parsers.of_reply(evidence)
    return fitting[0] if fitting and tried not in fitting else ""
