"""What `outdated`, `upgrade` and `bisect` share."""

from __future__ import annotations

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ...module_utils.client.bench import results
from ...module_utils.client.bench.results import Load
from ...module_utils.common import files, serialize
from ...module_utils.common.errors import FleetError
from ...module_utils.schema.args import amount
from ...module_utils.schema.spec import HostConfig, Service
from ...module_utils.schema.validator import valid
from ..inventory.hosts import describe_host
from ..lockfile.lock import Lock
from ..planning.pins import planning
from ..workflows.operate.versions import Answer, Question
from . import locks, playbook
from .nodes import Nodes
from .options import add_node_options


@dataclass(frozen=True)
class Deployed:
    host: str
    host_config: HostConfig
    service: Service
    lock: Lock
    followed: list[str]  # the slots whose pins come from the host that it is like

    @property
    def pins(self) -> dict[str, serialize.Data]:
        return self.lock.pins[self.service.name].pins


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_node_options(parser)
    parser.add_argument(
        "--depth", default="512", metavar="TOKENS", help="prompt length for measuring speed (default: 512)"
    )
    parser.add_argument(
        "--concurrency", type=int, default=1, metavar="N", help="requests at once for measuring speed (default: 1)"
    )
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")


def load_of(arguments: argparse.Namespace) -> Load:
    if not (depth := amount(arguments.depth)):
        raise FleetError("--depth should be a number of tokens, such as 512 or 32K.")
    results.require_valid_load(load := Load([depth], [arguments.concurrency]))
    return load


def deployed(nodes: Nodes, name: str) -> Deployed:
    host = nodes.only_host_of(name)
    host_config = valid(*describe_host(host, nodes.inventory.variables))
    past, service = locks.of_host(host, host_config, nodes.inventory), host_config.services.get(name)
    if service and (service.nodes or not service.part.runs_vllm):
        raise FleetError(
            f"{name} is not a vLLM server on a single node, so nothing can be tried in its place. Edit it and run "
            f"`vllm-fleet apply`, with `-e vllm_update={name}` to move its pins."
        )
    if service and not service.desired.is_deployed:
        raise FleetError(f"{name} is {service.state} in the inventory. Start it, and run `vllm-fleet apply` first.")
    if not (service and past.own and name in planning.proven(host_config, past.pins, past.own.pins)):
        raise FleetError(f"{name} does not run on {host} as the inventory has it. Run `vllm-fleet apply` first.")
    theirs = past.original.pins[name].pins if past.original and name in past.original.pins else {}
    followed = [slot for slot, pin in theirs.items() if pin["wanted"] == past.pins[name].get(slot, {}).get("wanted")]
    return Deployed(host, host_config, service, past.own, followed)


def ask(arguments: argparse.Namespace, host: str, question: Question) -> tuple[int, Answer | None]:
    """The playbook's status, and the answer if the job came to one."""
    with tempfile.TemporaryDirectory() as folder:
        files.write_json(Path(folder, "question"), serialize.dump(question), 0o600)
        status = playbook.run("_versions", arguments, host, {"__vllm_folder": folder, "vllm_allow_downtime": True})
        answer = files.read_json(Path(folder, "answer"))
    return status, serialize.load(Answer, answer) if answer else None
