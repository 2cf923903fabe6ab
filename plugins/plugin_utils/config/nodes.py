"""What a service that spans nodes must, and must not, say."""

from __future__ import annotations

import ipaddress
import math
from typing import Any

from ...module_utils.schema.args import amount
from ...module_utils.schema.spec import Service
from ...module_utils.schema.validator import KeyPath, as_text, shown
from ...module_utils.serving.multinode.topology import DEFAULT_MASTER_PORT, master_port

MAX_NODES = 16
PORTS = 3  # from the master port up: vLLM's, the launchers', and the switches'
DERIVED = ("nnodes", "node-rank", "master-addr", "headless")
PARALLELISMS = tuple(f"{kind}-parallel-size" for kind in ("tensor", "pipeline", "prefill-context", "data"))


def read_nodes(value: Any, at: KeyPath) -> list[str]:
    if str(value).isdecimal():  # as an import leaves it
        at.error(f"says that the service needs {value} hosts. Name them, the head first, as in [spark01, spark02].")
        return []
    given = value.replace(",", " ").split() if isinstance(value, str) else value
    nodes = [here.text(as_text(name)) for here, name in at.each(given)]
    if len(set(nodes)) < len(nodes):
        at.error("names a host twice.")
    elif not 2 <= len(nodes) <= MAX_NODES:
        at.error(f"should name from 2 to {MAX_NODES} hosts. A service on one host needs no nodes.")
    else:
        return nodes
    return []


def read_network(value: Any, at: KeyPath) -> str:
    try:
        return str(ipaddress.IPv4Network(str(value).strip(), strict=False))
    except ValueError:
        at.error("should be an IPv4 subnet, such as 192.168.100.0/24.")
        return ""


def ports(service: Service) -> range:
    return range(master_port(service), master_port(service) + PORTS) if service.nodes else range(0)


def check(service: Service, at: KeyPath) -> None:
    if not service.nodes:
        if service.network:
            (at / "network").error("chooses the link between a service's nodes, and this one has no nodes.")
        return
    for flag in DERIVED:
        if flag in service.args:
            (at / "args" / flag).error("is set automatically from nodes. Remove it.")
    if "VLLM_HOST_IP" in service.env:
        (at / "env.VLLM_HOST_IP").error("differs from node to node. Remove it; network chooses the link.")
    for flag in ("distributed-executor-backend", "data-parallel-backend"):
        if service.args.get(flag, "mp") != "mp":
            (at / "args" / flag).error("cannot be combined with nodes, which uses vLLM's own engine. Remove it.")
    if service.container.network != "host":
        (at / "container").error("must use the host's network, because the ranks pick their ports as they start.")
    if not 0 < amount(service.args.get("master-port", DEFAULT_MASTER_PORT)) <= 65536 - PORTS:
        (at / "args.master-port").error(f"should be from 1 to {65536 - PORTS}, since the next ports are used too.")
    count, size = len(service.nodes), math.prod(amount(service.args.get(flag)) or 1 for flag in PARALLELISMS)
    if size % count:
        (at / "args.tensor-parallel-size").error(
            f"and the other parallel sizes multiply to {size}, which {count} nodes cannot share. "
            f"With one GPU in each node, set it to {count}."
        )


def check_ports(services: dict[str, Service], at: KeyPath) -> None:
    started = {name: service for name, service in services.items() if service.desired.is_deployed}
    holders: dict[int, str] = {}
    for name, service in started.items():
        if not service.part.has_api or (holder := holders.setdefault(service.port, name)) == name:
            continue
        if not (service.is_on_demand and started[holder].is_on_demand):
            (at / name / "args.port").error(
                f"{service.port} is also the port of {shown(holder)}. Choose another, or set state: stopped on one. "
                "With state: on_demand on both, they share it."
            )
        elif service.host != started[holder].host:
            (at / name / "args.host").error(
                f"differs from the host of {shown(holder)}, which has the same port. "
                "Give both the same host, or another port."
            )
    for name, service in started.items():
        port = service.as_its_server.port
        if service.is_on_demand and port in holders:
            (at / name / "private_port").error(f"is {port}, which {shown(holders[port])} uses. Set another.")
        holders.update({port: name} if service.is_on_demand else {})
    for name, service in started.items():
        own = ports(service)
        if holder := next((holders[port] for port in own if port in holders), ""):
            (at / name / "args.master-port").error(
                f"takes the ports {own[0]} to {own[-1]}, one of which {shown(holder)} uses. Choose another."
            )
        holders.update(dict.fromkeys(own, name))
