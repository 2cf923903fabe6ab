"""A host's gateway, with a route to each service of the inventory."""

from __future__ import annotations

import collections
import ipaddress
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from ...module_utils.schema.spec import HostConfig, Route, Secrets
from ...module_utils.schema.validator import Finding, KeyPath, errors_in, shown, suggestion
from ...module_utils.serving.gateway.routes import NAME, host_of
from ...module_utils.serving.rendering.launches import expectation_of
from ..config import gateway, nodes
from ..config.uploads import Uploads, inventory_folder
from . import endpoints
from .endpoints import Endpoint

Plain = Callable[[str, Iterable[str]], tuple[Mapping[str, Any], list[Finding]]]
Describe = Callable[[str], tuple[HostConfig, list[Finding]]]


def added(own: HostConfig, hosts: list[str], plain: Plain, describe: Describe, root: KeyPath) -> HostConfig:
    """`plain` reads some of a host's variables, and `describe` gives its services without a gateway."""
    at = root / gateway.VARIABLE
    given, unreadable = plain(root.host, (gateway.VARIABLE, "inventory_dir", *endpoints.VARIABLES))
    root.findings.extend(unreadable)
    if given.get(gateway.VARIABLE) is None:
        return own
    if NAME in own.services:
        at.error(f"becomes the service {NAME}, and vllm_services has one of that name. Rename that one.")
        return own
    files = Uploads(inventory_folder(given) or ".")
    wanted = gateway.read(at.screened(given[gateway.VARIABLE]), at, files)
    service, secrets = wanted.service, wanted.secrets
    if service.desired.is_deployed:
        found = _gather([host for host in hosts if host not in wanted.exclude], plain, describe, at)
        _require_known(wanted.exclude, hosts, describe, at / "exclude")
        service = replace(service, routes=_routes([pair for pair in found if pair[0].label not in wanted.exclude], at))
        if not (service.args or wanted.names_host):
            _require_private(endpoints.node_address(given, root), at)
        for name, other in own.services.items():
            taken = [*nodes.ports(other), *([other.port, other.as_its_server.port] if other.part.has_api else [])]
            if other.desired.is_deployed and service.port in taken:
                (at / "port").error(f"{service.port} is also a port of {name}. Choose another.")
    return replace(
        own,
        services={**own.services, NAME: service},  # the last to start
        secrets={**own.secrets, NAME: secrets},
        uploaded_files={**own.uploaded_files, **files.paths},
    )


def _gather(hosts: list[str], plain: Plain, describe: Describe, at: KeyPath) -> list[tuple[Endpoint, Secrets]]:
    found = []
    for host in sorted(hosts):
        host_config, findings = describe(host)
        variables, unreadable = plain(host, endpoints.VARIABLES)
        address = endpoints.node_address(variables, KeyPath(host, findings=findings))
        if errors := errors_in([*findings, *unreadable]):
            at.error(f"cannot route to {host}, which has a mistake: {errors[0].text}")
            continue
        own = endpoints.of_host(host, address, host_config)
        found += [(endpoint, host_config.secrets[endpoint.service.name]) for endpoint in own]
    return found


def _require_known(excluded: list[str], hosts: list[str], describe: Describe, at: KeyPath) -> None:
    """After a typo or a rename, the gateway would publish the service that was meant to stay private."""
    for name in excluded:
        known = hosts
        if name not in hosts and (host := host_of(name)) in hosts:
            host_config, findings = describe(host)
            known = [name] if errors_in(findings) else [f"{host}/{service}" for service in host_config.services]
        if name not in known:
            at.error(
                f"{shown(name)} is neither a host nor a HOST/SERVICE, so it would exclude nothing. "
                f"Correct it or remove it.{suggestion(name, known)}"
            )


def _require_private(address: str, at: KeyPath) -> None:
    if _is_public(address):
        at.error(
            f"would receive its key over plain HTTP at {address}, a public address. Give it tls, or a host on a "
            "private network. Behind a firewall or a proxy that does TLS, say host: 0.0.0.0."
        )


def _is_public(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_global
    except ValueError:
        # Only the local network knows other names, and asking it for a machine that is off takes seconds.
        is_domain = "." in address and not address.endswith(".local")
        return is_domain and bool(found := endpoints.resolved(address)) and _is_public(found)


def _routes(found: list[tuple[Endpoint, Secrets]], at: KeyPath) -> list[Route]:
    routes = []
    served = collections.Counter(name for endpoint, __ in found for name in endpoint.service.served_names)
    for endpoint, secrets in found:
        fix = f"or list {endpoint.label} in {gateway.VARIABLE}.exclude."
        if obstacle := endpoint.obstacle(at.host):
            at.error(f"cannot reach a service: {obstacle}, {fix}")
        elif not secrets.api_keys:
            is_replica = any(served[name] > 1 for name in endpoint.service.served_names)
            at.note(
                is_replica,
                f"{endpoint.label} has no api_key, so the gateway could send it requests while it is draining or "
                f"unverified. Give it one, {fix}",
            )
        expected = expectation_of(endpoint.service)
        names, url = [*expected.names, *expected.adapters], endpoint.url(at.host)
        routes.append(Route(endpoint.label, url, names, tools=bool(expected.tools), context=max(expected.context, 0)))
    _require_own_adapters([endpoint for endpoint, __ in found], at)
    return routes


def _require_own_adapters(found: list[Endpoint], at: KeyPath) -> None:
    """Requests go by name, so only replicas may share an adapter's."""
    expected = {endpoint.label: expectation_of(endpoint.service) for endpoint in found}
    for (label, ours), (other, theirs) in itertools.combinations(expected.items(), 2):
        shared = {*ours.names, *ours.adapters} & {*theirs.names, *theirs.adapters}
        if shared and not set(ours.names) & set(theirs.names):
            at.error(
                f"{label} and {other} are different models, and both offer {shown(min(shared))}. Rename an adapter."
            )
