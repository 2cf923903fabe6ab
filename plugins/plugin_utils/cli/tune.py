"""vllm-fleet tune: the playbook of that name, whose winner can be applied."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from pathlib import Path

from ...module_utils.client.bench import ranking
from ...module_utils.common.errors import FleetError
from ...module_utils.common.humanize import seconds_in, timestamp
from ...module_utils.common.serialize import Data
from ...module_utils.schema.spec import Service
from ...module_utils.schema.validator import valid
from ...module_utils.serving.state import journal
from ...module_utils.system.gpus import chosen
from ..config import tune
from ..inventory import editing
from ..inventory.hosts import describe_host
from ..lockfile import lock, measurements
from ..suggest import entries, loaders, steps
from ..workflows.operate.compare import also_down
from . import playbook, versions
from .changing import is_confirmed, run_with
from .nodes import Nodes
from .options import add_node_options

HELP = "Find faster settings for a service that answer no worse."
DETAILS = """
  vllm-fleet tune coder --for agent --budget 4h --apply

The service is down while it is tuned. `chat` sends prose and code of 1,024 tokens, one request at a time, and `batch`
sends 16 at once. `agent` sends code and a tool call of 2,048 tokens, and a context of 16,384. Answers have up to 256
tokens, and a slow server gets down to an eighth of these sizes. `start` tries faster weight loaders, and is not held to
--budget. --apply changes the service only for a confirmed gain whose answers are the same.

--prompts takes JSON lines of `{"prompt": ...}` or `{"messages": [...], "tools": [...]}`, a JSON list, an OpenAI batch
file, or text with a prompt on each line or between lines of `---`. Eight prompts are used, or 32 for `batch`. Their
text goes into no log or report, so a service with enable-log-requests is refused.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("service", metavar="SERVICE", help="the service to tune")
    add_node_options(parser)
    parser.add_argument("--for", dest="goal", choices=tune.GOALS, required=True, help="what to make faster")
    parser.add_argument("--budget", metavar="TIME", help=f"the longest downtime, up to 48h (default: {tune.BUDGET})")
    parser.add_argument("--prompts", metavar="FILE", type=Path, help="measure with your own prompts")
    parser.add_argument("--apply", action="store_true", help="write the winner into the inventory, and apply that")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")


def run(arguments: argparse.Namespace) -> int:
    variables = _variables(arguments)
    nodes, name = Nodes(arguments), arguments.service
    own = versions.deployed(nodes, name)
    host, service = own.host, own.service
    _announce(arguments, own)
    if arguments.apply:
        sample = _entry(nodes, host, name, {"any-flag": True})  # a refusal should not wait for the winner
        editing.plan_hosts(nodes.inventory, {host: {name: sample}}, advice="Leave --apply out, and it prints the edit.")
        print(f"A winner is written into the inventory, and site.yml runs on {host}, with any other edits of yours.")
    if not arguments.yes and not is_confirmed():
        return 1
    began = timestamp()
    if status := playbook.run("tune", arguments, host, variables):
        return status
    args = _winner(arguments, measurements.read(lock.path_of(host, nodes.inventory.variables(host))), began)
    return _apply(arguments, nodes, host, service, args) if args and arguments.apply else 0


def _variables(arguments: argparse.Namespace) -> Data:
    if arguments.goal == "start" and (arguments.budget or arguments.prompts):
        raise FleetError("--for start tries each loader once, so it takes neither --budget nor --prompts.")
    arguments.budget = arguments.budget or tune.BUDGET
    if not 0 < seconds_in(arguments.budget) <= seconds_in(tune.LONGEST):
        raise FleetError(f"--budget should be a time such as 90m or 4h, and at most {tune.LONGEST}.")
    if path := arguments.prompts:
        print(f"{path} has {len(tune.prompts_in(path))} prompts.")
    return {
        "vllm_tune_service": arguments.service,
        "vllm_tune_for": arguments.goal,
        "vllm_tune_budget": arguments.budget,
        "vllm_tune_prompts": str(path.expanduser().absolute()) if path else "",
        "vllm_allow_downtime": True,
    }


def _announce(arguments: argparse.Namespace, own: versions.Deployed) -> None:
    """What the user consents to, as far as the lock tells."""
    name, service, host = own.service.name, own.service, own.host
    gpus = chosen(own.lock.observed.known_gpus, service.visible_gpus)
    if arguments.goal == "start":
        names = list(loaders.candidates(service, own.pins, gpus)[0])
        if len(names) == 1:
            raise FleetError(f"There is no other loader to try for {name}.")
        print(f"Try {', '.join(names)}. {name} on {host} is down for about {len(names) + 2} starts.")
    else:
        names = list(dict.fromkeys(step.setting for step in steps.of(service, own.pins, gpus, arguments.goal)))
        print(f"Settings to try: {', '.join(names) or 'none'}. {name} on {host} is down for up to {arguments.budget}.")
    if others := also_down(own.host_config, name):
        print(others.strip())


def _winner(arguments: argparse.Namespace, saved: measurements.Measurements, began: str) -> Data:
    """The flags that may be applied."""
    name = arguments.service
    if arguments.goal == "start":
        result = saved.comparisons.get(f"start-{name}")
        if not (result and result.time >= began and result.trials[0].status == "measured"):
            raise FleetError(f"The loaders could not be compared, so {name} stays as it is.")
        return dict(winner.settings["args"]) if (winner := ranking.better_start(result.trials)) else {}
    tuning = saved.tunings.get(name, {}).get(arguments.goal)
    if not (tuning and tuning.time >= began and tuning.ending == "confirmed"):
        return {}
    if arguments.apply and not tuning.may_be_applied:
        raise FleetError("Nothing was applied, since its answers are not known to be the same. The edit is above.")
    return tuning.args


def _entry(nodes: Nodes, host: str, name: str, args: Data) -> Data:
    entry = editing.entry_after(nodes.inventory, host, name, {})
    if not isinstance(entry.get("args") or {}, Mapping):
        raise FleetError(f"The args of {name} are a command line, which --apply cannot edit. Leave --apply out.")
    return entries.overlaid(entry, {"args": args})


def _apply(arguments: argparse.Namespace, nodes: Nodes, host: str, tuned: Service, args: Data) -> int:
    nodes.inventory.reload()
    if valid(*describe_host(host, nodes.inventory.variables)).services.get(tuned.name) != tuned:
        raise FleetError(f"Nothing was applied, since {tuned.name} has been edited while it was tuned.")
    edit = editing.plan(nodes.inventory, host, {tuned.name: _entry(nodes, host, tuned.name, args)})
    print(f"\nWriting that into {edit.place}, and applying it.")
    number = nodes.call(host, lambda own: own.node.call(journal.read).current.number)
    return run_with(edit, nodes, {host: number}, lambda: playbook.run("site", arguments, host))
