"""Reads a host's inventory and its lock, before any node is touched."""

from __future__ import annotations

from ....module_utils.common.errors import FleetError
from ....module_utils.schema.spec import HostConfig
from ....module_utils.schema.validator import valid
from ... import shared
from ...checks.safeguards import duplicate_hosts
from ...checks.safeguards.omissions import Omissions
from ...inventory import machine
from ...inventory.hosts import describe_host
from ...lockfile import lock
from ...planning import ranks
from .. import run
from ..host import Host
from .state import PLACES


def validate(host: Host, sums_up: bool = False) -> dict[str, bool]:
    has_link = any(name in host.variables for name in ("direct_link_addresses", "direct_link_state"))
    if not run.enter(host, sums_up, has_link):
        return {"is_node": False}
    host_config, findings = host.read_inventory()
    findings = [*findings, *machine.findings(host.name, host.variables)]
    valid(host_config, findings)
    locked = host.lock()
    _refuse_slips(host, host_config, locked)
    _require_all_ranks(host, host_config, locked)
    _require_known_names(host, host_config)
    for finding in findings:
        host.warn(finding.text)
    if not host.has_lock_path():
        host.warn("This host is not in an inventory file, so it gets no lock. The node's journal keeps its pins.")
    return {"is_node": True}


def _refuse_slips(host: Host, host_config: HostConfig, locked: lock.Lock | None) -> None:
    omissions, hosts = Omissions(host.name, host.lookup, host.task.definitions), host.inventory_hosts
    addresses = shared.once("addresses", hosts, lambda: duplicate_hosts.addresses(hosts, host.lookup))
    valid(None, [*omissions.findings(host_config, locked), *duplicate_hosts.findings(host.name, addresses)])
    PLACES.post(host.name, omissions.places(host_config))


def _require_all_ranks(host: Host, host_config: HostConfig, locked: lock.Lock | None) -> None:
    for name, service in ranks.spanning(host_config).items():
        ranks.require_in_run(name, service.nodes, host.variables)
    for name, record in locked.pins.items() if locked else ():
        if record.desired.is_deployed:
            ranks.require_in_run(name, record.settings.get("nodes", []), host.variables)


def _require_known_names(host: Host, host_config: HostConfig) -> None:
    for variable, names in (
        ("vllm_update", host_config.run_options.update),
        ("vllm_restart", host_config.run_options.restart),
    ):
        for name in {name.partition(".")[0] for name in names} - {"all", *host_config.services}:
            if not any(name in describe_host(other, host.lookup)[0].services for other in host.run_hosts):
                raise FleetError(f"{variable}: no host of this run has a service named {name}.")
