"""vllm-fleet render: what would run on a host."""

from __future__ import annotations

import argparse
import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...module_utils.common.errors import FleetError
from ...module_utils.schema.spec import Service, Settings
from ...module_utils.schema.validator import Finding, errors_in
from ...module_utils.serving import staging
from ...module_utils.serving.launch.tuning import in_force
from ...module_utils.serving.multinode import topology
from ...module_utils.serving.multinode.topology import Topology
from ...module_utils.serving.rendering import launches
from ...module_utils.serving.state import units
from ...module_utils.system.facts import Observed, Site
from ...module_utils.system.home import expand_home
from ...module_utils.system.layout import Layout
from ..checks import hardware
from ..config.machine import p2p
from ..inventory.hosts import describe_host, plain_variables
from ..inventory.loader import Inventory
from ..lockfile.lock import Lock
from ..planning import spark
from . import locks
from .options import add_inventory_options, open_inventory

HELP = "Show what would run on a host: each service's arguments, environment and unit."
DETAILS = """
It shows no secrets, and not the variables for caches and compile jobs that the launcher adds at each start.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_inventory_options(parser)
    parser.add_argument("host", metavar="HOST", help="a host of the inventory")
    parser.add_argument("--json", action="store_true", help="print {SERVICE: {argv, env, unit}}")


def run(arguments: argparse.Namespace) -> int:
    shown = render(open_inventory(arguments), arguments.host)
    if arguments.json:
        print(json.dumps(shown, indent=2))
        return 0
    for name, service in shown.items():
        program = "the router" if service["argv"][0].startswith("--") else "vllm serve"
        print(f"==> {name}: {program} {shlex.join(service['argv'])}\n\n{service['unit']}")
    if not shown:
        print(f"{arguments.host} has no started service.")
    return 0


def render(inventory: Inventory, host: str) -> dict[str, dict[str, Any]]:
    """What the lock does not pin yet goes by its name in the inventory. Secrets are left out."""
    inventory.require(host)
    host_config, findings = describe_host(host, inventory.variables)
    given, unreadable = plain_variables(inventory.variables(host), p2p.INPUTS, host)
    peers, mistakes = p2p.read(host, given)
    findings += [*unreadable, *mistakes]
    _report(findings)
    past = locks.of_host(host, host_config, inventory)
    variables = inventory.variables(host)
    named, findings = hardware.read(host, plain_variables(variables, [hardware.VARIABLE], host)[0])
    host_config, of_spark = spark.within_reserve(
        host, variables, host_config, past.pins, past.machine(named) or Observed()
    )
    _report(findings + of_spark)
    seen = past.own.observed if past.own else Observed()
    site = _site(host_config.settings, seen.site)
    machine = in_force(replace(seen, site=site), peers.prove)
    shown = {}
    for name, pins in past.pins.items():
        staged = {slot: staging.predicted(pin, site) for slot, pin in pins.items()}
        service = host_config.services[name]
        built = launches.build(service, host_config.secrets[name], staged, machine, _span(service, past.own))
        unit = units.render(built, Layout(Path(site.home)), built.revision, site.supervisor)
        shown[name] = {"argv": built.argv, "env": built.env, "unit": unit}
    return shown


def _report(findings: list[Finding]) -> None:
    if errors := [str(error) for error in errors_in(findings)]:
        raise FleetError("\n".join(errors))
    print(*(f"warning: {finding}\n" for finding in findings), sep="", end="", file=sys.stderr)


def _span(service: Service, locked: Lock | None) -> Topology | None:
    """Only a run can see which link the nodes share."""
    if not service.nodes:
        return None
    known = locked.pins[service.name].span if locked and service.name in locked.pins else None
    if known and known.hosts == service.nodes:
        return replace(known, port=topology.master_port(service))
    return Topology.unknown(service)


def _site(settings: Settings, seen: Site) -> Site:
    """The node as it was last seen, under what the inventory says now."""
    home = expand_home(settings.home, seen.login_home) or seen.home
    return replace(
        seen,
        home=home,
        model_dir=expand_home(settings.model_dir, seen.login_home) or f"{home}/models",
        user=settings.user or seen.user,
        supervisor=seen.supervisor if settings.supervisor == "auto" else settings.supervisor,
    )
