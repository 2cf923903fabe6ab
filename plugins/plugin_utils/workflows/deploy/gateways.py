"""Tells each gateway of a host's switch, and has it forget what the inventory no longer has."""

from __future__ import annotations

from dataclasses import replace

from ....module_utils.common.errors import FleetError, required
from ....module_utils.operations import deployment
from ....module_utils.operations.inspection import Inspection
from ....module_utils.schema.parts import GATEWAY
from ....module_utils.serving.gateway import routes
from ....module_utils.serving.gateway.routes import RouteTable, Update
from ... import shared
from ...planning import rollout
from ...planning.routing import GatewayRoutes, lacking
from ..host import Host
from ..remote import Remote, Unreachable
from .state import FINISHED, Change


def hosts(host: Host) -> list[str]:
    """Those of the inventory that have a gateway, also outside the run."""

    def find() -> list[str]:
        return [name for name in host.inventory_hosts if "vllm_gateway" in host.variables["hostvars"][name]]

    own = [host.name] if "vllm_gateway" in host.variables else []  # as from the play's vars
    return sorted({*shared.once("gateways", "", find), *own})


def route_inventory(host: Host) -> None:
    """This host's gateway gets the inventory's routes before any host switches."""
    service = host.host_config.services.get(routes.NAME)
    if not (service and service.part is GATEWAY and service.desired.is_deployed):
        return
    routing = GatewayRoutes(host.name, host.lookup)
    routed = _send(host, host.node, routing.of_inventory(), routing.hosts)
    if not routed.is_tidy:
        rollout.UNTIDY.post(host.name, True)
    if routed.is_change:
        host.get(Change).notes.append("gateway: the routes or keys of its replicas were updated")


def add_routes(host: Host) -> None:
    """Delegated to a gateway, before the switch."""
    _update(host, is_over=False)


def confirm_routes(host: Host) -> None:
    """Delegated to a gateway, after the switch."""
    FINISHED.post(host.name, True)
    _update(host, is_over=True)


def tidy_routes(host: Host) -> None:
    if (routing := GatewayRoutes(host.name, host.lookup)).is_started:
        _send(host, host.node, replace(routing.of_inventory(), finished=list(FINISHED.all()), hosts=routing.hosts))


def _update(host: Host, is_over: bool) -> None:
    routing, change = GatewayRoutes(host.delegate or host.name, host.lookup), host.get(Change)
    sides = (host.get(Inspection).current.services, required(change.request).services)
    old, new = (routing.of_entries(host.name, side) for side in sides)
    rekeyed = {f"{host.name}/{name}" for name in change.rekeyed} & {item.label for item in new}
    if not routing.is_started or (sorted(old, key=str) == sorted(new, key=str) and not rekeyed):
        return
    given = RouteTable(new, routing.keys(host.name, host.described[0]))
    if is_over:
        removed = sorted({item.label for item in old} - {item.label for item in new})
        _tell(host, routing.host, Update(given, removed, finished=[host.name]), is_needed=False)
        return
    # Without the key's middleware a server cannot turn the gateway away. One that starts here comes after it.
    is_last = routing.host == host.name and change.starts_gateway
    withheld = [item for item in lacking(new, old) if not (item.has_key or is_last)]
    is_needed = bool(rekeyed or (lacking(new, old) and lacking(old, new)))
    _tell(host, routing.host, Update(given, withheld=withheld), is_needed)


def _tell(host: Host, gateway: str, update: Update, is_needed: bool) -> None:
    """`is_needed`: the gateway would lose a server that goes on serving."""
    node = host.delegated()
    try:
        if not _send(host, node, update).needs_restart or gateway in host.run_hosts:
            return
        problem = f"The gateway on {gateway} is from an earlier release, and must restart to load new routes."
    except (Unreachable, FleetError) as error:
        problem = f"The gateway on {gateway} cannot be given this host's new routes: {str(error).strip()}"
    if is_needed:
        raise FleetError(
            f"{problem}\nNothing was changed here, because the gateway could not reach a service whose address, name "
            f"or key is new. Run site.yml with {gateway} among the hosts, or set state: stopped in its vllm_gateway."
        )
    host.warn(f"{problem}\nRun site.yml on {gateway} to bring it up to date.")


def _send(host: Host, node: Remote, update: Update, all_hosts: list[str] | None = None) -> deployment.Routed:
    routed = node.call(deployment.update_routes, update, all_hosts)
    host.report(routed.diff)
    host.changed |= routed.is_change
    return routed
