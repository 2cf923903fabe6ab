"""vllm-fleet monitoring: scrape targets and alert rules for the user's own Prometheus."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

import yaml

from ...module_utils.common import files
from ...module_utils.common.errors import FleetError
from ...module_utils.schema.validator import no_such_host
from ...module_utils.system.ports import is_loopback
from ..monitoring import prometheus
from ..monitoring.prometheus import alert_rules
from . import options
from .options import add_inventory_options, open_inventory

HELP = "Write scrape targets and alert rules for Prometheus."
DETAILS = """
It writes servers.json, hosts.json and rules.yml, and prints the lines to add to prometheus.yml. The jobs are
`vllm-fleet`, with the labels `host`, `service` and `role`, and `vllm-fleet-hosts` for node_exporter. The files hold
no secret. A server's TLS certificate is not verified unless you change `tls_config`.
"""
HEADER = "# Written by vllm-fleet monitoring.\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_inventory_options(parser)
    parser.add_argument("folder", type=Path, help="where the three files go")
    parser.add_argument(
        "--on",
        default="",
        metavar="HOST",
        help="the node that Prometheus runs on; its loopback services become targets",
    )
    parser.add_argument(
        "--start-minutes", type=int, default=20, metavar="N", help="minutes until a server counts as down (default: 20)"
    )
    parser.add_argument(
        "--exporter-port", type=int, default=9100, metavar="N", help="node_exporter's port (default: 9100)"
    )


def run(arguments: argparse.Namespace) -> int:
    if not 0 < arguments.start_minutes < 10_000:
        raise FleetError("--start-minutes should be from 1 to 9999.")
    if not 0 < arguments.exporter_port < 65536:
        raise FleetError("--exporter-port should be from 1 to 65535.")
    inventory, on, folder = open_inventory(arguments), arguments.on, arguments.folder.absolute()
    if on and on not in inventory.hosts:
        raise FleetError(f"--on: {no_such_host(on, inventory.hosts)}")
    for name in (prometheus.RULES_FILE, prometheus.SERVERS_FILE, prometheus.HOSTS_FILE):
        if (folder / name).exists() and not files.read(folder / prometheus.RULES_FILE).startswith(HEADER):
            raise FleetError(f"{folder / name} is not from this command. Name a folder of its own.")
    servers, hosts = [], []
    for host, address, endpoints in list(options.all_nodes(inventory)):
        if host == on or not is_loopback(address):
            hosts.append(prometheus.host_target(host, "127.0.0.1" if host == on else address, arguments.exporter_port))
        else:
            _warn(f"{host} is known only as {address}, so its memory is not watched. Set its vllm_address.")
        for endpoint in endpoints:
            if obstacle := endpoint.obstacle(on):
                _warn(f"left out: {obstacle}, or run Prometheus there and pass --on {host}.")
                continue
            servers.append(prometheus.server_target(endpoint, on))
            if endpoint.service.args.get("disable-log-stats"):
                _warn(f"{endpoint.label} has disable-log-stats, so it can be seen only as up or down.")
    if not servers:
        raise FleetError("No service of the inventory can be scraped, so nothing was written.")
    files.write(folder / prometheus.RULES_FILE, HEADER + _yaml(alert_rules(arguments.start_minutes)))
    for name, found in ((prometheus.SERVERS_FILE, servers), (prometheus.HOSTS_FILE, hosts)):
        files.write(folder / name, json.dumps(found, indent=2) + "\n")
    print(f"# For prometheus.yml:\n{_yaml(prometheus.configuration(folder))}", end="")
    return 0


def _yaml(data: object) -> str:
    return yaml.safe_dump(data, sort_keys=False, width=120)


def _warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)
