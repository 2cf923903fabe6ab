"""vllm-fleet status: what each service is doing."""

from __future__ import annotations

import argparse
import json
from dataclasses import replace
from typing import Any

from ...module_utils.common import serialize
from ...module_utils.common.humanize import timestamp
from ...module_utils.operations.status import ServiceStatus
from ...module_utils.schema.states import AS_DESIRED
from ...module_utils.schema.validator import errors_in
from ..actions.direct import Failure
from ..summary import table
from ..workflows.host import Host
from ..workflows.operate import status
from ..workflows.operate.status import HostStatus
from .nodes import Nodes, explained
from .options import add_node_options

HELP = "Show each service's state, uptime, memory and load."
DETAILS = """
Exits with 0 if every host answers and every service is ready, idle, stopped or on trial, and otherwise with 1. MEMORY
is what nvidia-smi shows for the server, or else its private RAM.

--json prints `{ok, hosts: {HOST: {ok, reachable, error, jobs, services: {NAME: ...}}}}`. A service has `state`,
`detail`, `url`, `model`, `pin`, `uptime_seconds`, `memory_bytes`, `gpu_memory_bytes`, `requests_running`,
`requests_waiting`, `cache_usage` (0 to 1), `restarts` (each with `time` and `reason`) and `starts` (the last ten,
each with `time` and its `seconds` by phase). What is not known is null.
"""
COLUMNS = ("host", "service", "state", "uptime", "memory", "load", "url", "model")
NOT_DEPLOYED = "It is in the inventory, but has not been deployed. Run vllm-fleet apply."
MOST_INCIDENTS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_node_options(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    nodes = Nodes(arguments)
    found = nodes.each(nodes.asked, _look)
    is_ok = all(map(_is_ok, found.values()))
    if arguments.json:
        print(json.dumps({"ok": is_ok, "hosts": {host: _data(host, own) for host, own in found.items()}}, indent=2))
    else:
        print(_text(found) or "No host of the inventory has a service.")
    return 0 if is_ok else 1


def _look(host: Host) -> HostStatus:
    """With what the inventory starts, and the node does not."""
    found = status.look(host)
    host_config, findings = host.described
    described = {} if errors_in(findings) else host_config.services  # a mistake must not hide what runs
    wanted = [name for name, service in described.items() if service.desired.is_deployed]
    missing = [name for name in wanted if name not in found.services or found.services[name].condition == "stopped"]
    rows = {name: {**found.rows.get(name, {}), "host": host.name, "service": name, "state": "down"} for name in missing}
    services = dict.fromkeys(missing, ServiceStatus("down", NOT_DEPLOYED, []))
    return replace(found, services=found.services | services, rows=found.rows | rows)


def _is_ok(found: HostStatus | Failure) -> bool:
    return not isinstance(found, Failure) and all(
        service.condition in (*AS_DESIRED, "trial") for service in found.services.values()
    )


def _text(found: dict[str, HostStatus | Failure]) -> str:
    rows, notes = [], []
    for host, own in found.items():
        if isinstance(own, Failure):
            rows.append({"host": host, "state": "unreachable" if own.is_unreachable else "unknown"})
            notes.append(explained(host, own))
        else:
            rows += own.rows.values() or [{"host": host, "service": "(none)"}]
            notes += [f"{host}: {note}" for note in own.notes(MOST_INCIDENTS)]
    shown = [{column: row.get(column, "") for column in COLUMNS} for row in rows]
    return "\n".join([table.render(shown), "", *notes]).strip() if rows else ""


def _data(host: str, found: HostStatus | Failure) -> dict[str, Any]:
    if isinstance(found, Failure):
        return {
            "ok": False,
            "reachable": not found.is_unreachable,
            "error": explained(host, found),
            "services": {},
            "jobs": [],
        }
    services = {name: _service_data(service, found.rows[name]) for name, service in found.services.items()}
    return {"ok": _is_ok(found), "reachable": True, "error": None, "services": services, "jobs": found.jobs}


def _service_data(service: ServiceStatus, row: table.Row) -> dict[str, Any]:
    used, load = service.usage, service.load
    return {
        "state": service.condition,
        "detail": service.detail,
        "url": url if (url := row.get("url", "")).startswith("http") else None,  # a further rank has none
        "model": row.get("model"),
        "pin": row.get("pin"),
        "uptime_seconds": used and used.uptime,
        "memory_bytes": used and used.memory,
        "gpu_memory_bytes": used and used.gpu_memory,
        "requests_running": load and load.running,
        "requests_waiting": load and load.waiting,
        "cache_usage": load and load.cache_usage,
        "restarts": serialize.dump(service.incidents),
        "starts": [{"time": timestamp(item.ready_at), "seconds": item.seconds} for item in service.starts],
    }
