"""What the nodes of one service learn from each other's inspections: their common pins, and their network."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ...module_utils.common.errors import FleetError
from ...module_utils.common.humanize import listed
from ...module_utils.schema.spec import HostConfig, Service
from ...module_utils.serving.multinode.topology import Topology
from ...module_utils.serving.state.journal import State
from ...module_utils.system.links import NetworkLink
from .. import shared
from ..lockfile.lock import LockedServices
from . import network


@dataclass(frozen=True)
class RankInspection:
    links: list[NetworkLink]
    state: State
    way_back: State | None = None  # in a rollback


SEEN = shared.Board[RankInspection]("ranks")  # of the hosts that have a rank
LINK_DUE = shared.Board[bool]("link-due")  # in check mode, a real run would have changed the host's direct link by now


def spanning(host_config: HostConfig) -> dict[str, Service]:
    return {name: item for name, item in host_config.services.items() if item.nodes and item.desired.is_deployed}


def require_in_run(name: str, hosts: list[str], variables: Mapping[str, Any]) -> None:
    """A host that has left the inventory cannot be asked for."""
    run = variables["ansible_play_hosts_all"]
    if left_out := [host for host in hosts if host not in run and host in variables["groups"]["all"]]:
        raise FleetError(
            f"{name} spans {listed(hosts)}, whose ranks can only start, stop and roll back together. "
            f"This run leaves out {listed(left_out)}. Pass -l {','.join([*run, *left_out])}."
        )


def post(host: str, host_config: HostConfig, node: RankInspection) -> None:
    """Also for a service that spanned nodes until now, or before."""
    entries = [entry for state in (node.state, node.way_back) if state for entry in state.services.values()]
    if spanning(host_config) or any(entry.launch.part.is_rank for entry in entries):
        SEEN.post(host, node)


def of_service(service: Service) -> dict[str, RankInspection]:
    """In the order of the ranks."""
    found = SEEN.all()
    if missing := [host for host in service.nodes if host not in found]:
        raise FleetError(without(service.name, missing))
    return {host: found[host] for host in service.nodes}


def without(name: str, missing: list[str]) -> str:
    return (
        f"{name} needs {listed(missing)}, which failed or was unreachable in this run. Nothing was changed here. "
        f"To go on without it, set state: stopped on {name}."
    )


def awaits_link(service: Service) -> bool:
    return not LINK_DUE.all().keys().isdisjoint(service.nodes)


def span_of(service: Service) -> Topology | None:
    if not service.nodes:
        return None
    nodes = of_service(service)
    if awaits_link(service):
        return Topology.unknown(service)
    verified = nodes[service.nodes[0]].state.services.get(service.name)
    links = {host: node.links for host, node in nodes.items()}
    return network.choose(service, links, verified.launch.span if verified else None)


def known_together(
    host_config: HostConfig, known_good: Callable[[str, State], LockedServices]
) -> dict[str, list[LockedServices]]:
    """For each service that spans nodes, what each of them has pinned. Every rank looks there, and in this order."""
    return {
        name: [known_good(host, node.state) for host, node in of_service(service).items()]
        for name, service in spanning(host_config).items()
    }
