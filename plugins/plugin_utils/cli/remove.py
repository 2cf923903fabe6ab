"""vllm-fleet remove: a service leaves the inventory and its node, and on request its weights go too."""

from __future__ import annotations

import argparse
from dataclasses import dataclass

from ...module_utils.common.errors import FleetError
from ...module_utils.common.humanize import listed, size
from ...module_utils.operations.prune import disk
from ...module_utils.operations.prune.prune import Unused
from ...module_utils.schema.parts import GATEWAY
from ...module_utils.serving.gateway import routes
from ...module_utils.serving.state import journal
from ..inventory import editing
from ..workflows.host import Host
from ..workflows.operate import prune
from . import playbook
from .changing import answers, is_confirmed, run_with
from .nodes import Nodes
from .options import add_node_options

HELP = "Remove a service from its node and the inventory, or delete a model's weights."
DETAILS = """
  vllm-fleet remove coder --delete-weights
  vllm-fleet remove Qwen/Qwen3-8B --delete-weights

Your other edits of the inventory are not applied, and no other server restarts. --delete-weights deletes every model
that the service has had in the kept states, so a rollback downloads them again. It spares what another service or
`vllm_models` uses. With a model's name, it exits with 1 if there was nothing to delete.
"""


@dataclass(frozen=True)
class _Seen:
    number: int  # of the node's state
    is_kept: bool  # by the node or by its lock
    is_gateway: bool
    ranks: list[str]
    weights: list[Unused]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("service", metavar="SERVICE", help="a service; with --delete-weights, also a model's name")
    add_node_options(parser)
    parser.add_argument(
        "--delete-weights", action="store_true", help="also delete the weights, unless something else uses them"
    )
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")


def run(arguments: argparse.Namespace) -> int:
    nodes, name = Nodes(arguments), arguments.service
    if "/" in name and not arguments.delete_weights:
        raise FleetError(f"{name} is not a service's name. To delete that model's weights, pass --delete-weights.")
    has_service = any(name in nodes.services(host) for host in nodes.serving)
    hosts = nodes.hosts_of(name) if has_service or not arguments.delete_weights else nodes.hosts
    seen = answers(nodes.each(hosts, lambda host: _look(host, name, arguments.delete_weights)))
    if len(seen) < len(hosts):
        raise FleetError("Nothing was changed.")
    if not has_service and not (seen := {host: item for host, item in seen.items() if item.weights}):
        raise FleetError(f"There is no service {name}, and no weights by that name. `vllm-fleet disk` lists them.")
    _require_clear(name, seen, bool(arguments.limit), nodes.inventory.hosts)
    described = [host for host in seen if name in editing.services_of(nodes.inventory, host)]
    edit = editing.plan_hosts(nodes.inventory, {host: {name: None} for host in described})
    switching = {host: item.number for host, item in seen.items() if item.is_kept and has_service}

    if edit.files:
        print(f"Remove {name} from {edit.place}.")
    if switching:
        print(f"Stop {name} on {listed(list(switching))}. Other services are not touched.")
    for host, item in seen.items() if arguments.delete_weights else ():
        _print_weights(host, item.weights, "Delete")
    if not has_service and all(part.kept for item in seen.values() for part in item.weights):
        return 1
    if not arguments.yes and not is_confirmed():
        return 1

    def play() -> int:
        return playbook.run("_remove", arguments, ",".join(switching), {"__vllm_remove": name}) if switching else 0

    if status := run_with(edit, nodes, switching, play):
        return status
    if arguments.delete_weights:
        return _delete(nodes, name, seen)
    print(f"Removed {name}. Its weights stay; `vllm-fleet remove {name} --delete-weights` deletes them.")
    return 0


def _look(host: Host, name: str, with_weights: bool) -> _Seen:
    current, locked = host.node.call(journal.read).current, host.lock()
    entry = current.started.get(name)
    service = host.described[0].services.get(name) if name == routes.NAME else None
    return _Seen(
        current.number,
        name in current.services or bool(locked and name in locked.pins),
        bool(service and service.part is GATEWAY),
        entry.launch.span.hosts if entry and entry.launch.span else [],
        host.node.call(disk.weights_of, prune.named(host), name) if with_weights else [],
    )


def _require_clear(name: str, seen: dict[str, _Seen], is_limited: bool, known: list[str]) -> None:
    ranks = sorted({host for item in seen.values() for host in item.ranks if host in known})
    if any(item.is_gateway for item in seen.values()):
        raise FleetError("That is the gateway. Write vllm_gateway: {state: absent}, and run `vllm-fleet apply`.")
    if set(ranks) - seen.keys():
        raise FleetError(f"{name} spans {listed(ranks)}, whose ranks stop together. Pass -l {','.join(ranks)}.")
    if len(seen) > 1 and not is_limited and not any(seen.keys() == set(item.ranks) for item in seen.values()):
        raise FleetError(f"{name} is on {listed(list(seen))}. Name one host or all, as in -l {','.join(seen)}.")


def _delete(nodes: Nodes, name: str, seen: dict[str, _Seen]) -> int:
    def step(host: Host) -> list[Unused]:
        # Only what was shown, and only if nothing has come to use it since.
        shown = [item.name for item in seen[host.name].weights if not item.kept]
        return host.node.call(disk.delete_weights, prune.named(host), name, shown)

    done = answers(nodes.each(list(seen), step))
    for host, weights in done.items():
        _print_weights(host, weights, "Deleted")
    if any(not item.kept for weights in done.values() for item in weights):
        print("A rollback to a state with these weights now downloads them again.")
    return 0 if len(done) == len(seen) and not any(item.kept for own in done.values() for item in own) else 1


def _print_weights(host: str, weights: list[Unused], verb: str) -> None:
    for item in weights:
        what = f"{item.name} ({size(item.size)}) on {host}"
        print(f"Keep {what}: {item.kept}." if item.kept else f"{verb} {what}.")
    if not weights and verb == "Delete":
        print(f"{host} has no downloaded weights of it. A model folder of your own is never deleted.")
