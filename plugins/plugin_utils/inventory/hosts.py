"""From Ansible's view of a host to its HostConfig. A play and the command line both come through here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ansible.errors import AnsibleError

from ...module_utils.schema.spec import HostConfig
from ...module_utils.schema.validator import Finding, KeyPath, errors_in, no_such_host
from ..config.host import DEFINITIONS, describe, misspelt_variables
from ..config.settings import ORDERS, SETTINGS
from ..config.uploads import inventory_folder
from . import keys, spans, values
from .loader import cause_of
from .spans import Lookup


def is_node(variables: Mapping[str, Any]) -> bool:
    return "vllm_services" in variables or "vllm_like" in variables


def serves(host: str, lookup: Lookup) -> bool:
    """By variables of its own, or as a rank of another host's service."""
    return is_node(variables := lookup(host)) or "vllm_gateway" in variables or bool(spans.naming(host, lookup))


def plain_variables(
    variables: Mapping[str, Any], names: Iterable[str], host: str
) -> tuple[dict[str, Any], list[Finding]]:
    """Those of `names` that are set: templated, decrypted and of Python's own types, or marked as values.py says."""
    root = KeyPath(host)
    plain = {}
    for name in names:
        try:
            if name in variables:
                plain[name] = values.read(variables, name, root / name)
        except AnsibleError as error:
            (root / name).error(f"cannot be read: {cause_of(error)}")
        except RecursionError:
            (root / name).error("contains itself, or is nested too deeply.")
    return plain, root.findings


def describe_host(host: str, lookup: Lookup, *on_top: Any) -> tuple[HostConfig, list[Finding]]:
    """`on_top` are further values of vllm_services."""
    host_config, findings = _describe_own(host, lookup, *on_top)
    if not errors_in(findings):
        at = KeyPath(host, "vllm_services", findings)
        host_config = spans.completed(host, host_config, lookup, lambda other: _describe_own(other, lookup), at)
        if "vllm_gateway" in lookup(host):
            host_config = _with_gateway(host_config, lookup, KeyPath(host, findings=findings))
        host_config = keys.filled(host, host_config, lookup(host), at)
    return host_config, findings


def _with_gateway(own: HostConfig, lookup: Lookup, root: KeyPath) -> HostConfig:
    from . import gateway  # a fleet without one does not pay for it

    def plain(host: str, names: Iterable[str]) -> tuple[dict[str, Any], list[Finding]]:
        return plain_variables(lookup(host), names, host)

    def services(host: str) -> tuple[HostConfig, list[Finding]]:
        """Where another host describes a service that spans nodes, its head has it too."""
        host_config, findings = _describe_own(host, lookup) if serves(host, lookup) else (HostConfig(), [])
        at = KeyPath(host, "vllm_services", findings)
        host_config = spans.completed(host, host_config, lookup, lambda other: _describe_own(other, lookup), at)
        return keys.filled(host, host_config, lookup(host), at), findings

    return gateway.added(own, list(lookup(root.host)["groups"]["all"]), plain, services, root)


@dataclass(frozen=True)
class Written:
    """All that describes a host's services, as plain data."""

    host: str
    variables: dict[str, Any]  # with the runtimes and profiles of the hosts that it is like
    layers: list[Any]  # each vllm_services along vllm_like, its own last
    folder: str  # where relative paths start


def written(host: str, lookup: Lookup) -> tuple[Written, list[Finding]]:
    names = (*DEFINITIONS, *SETTINGS, *ORDERS, "vllm_like", "inventory_dir")
    own, findings = plain_variables(lookup(host), names, host)
    chain = _follow(host, own, lookup, KeyPath(host, "vllm_like", findings))
    for name in () if errors_in(findings) else ("vllm_runtimes", "vllm_profiles"):
        own = {**own, name: _pool([link.get(name) for link in chain], KeyPath(host, name, findings))}
    layers = [link.get("vllm_services") for link in reversed(chain)]
    return Written(host, own, layers, inventory_folder(chain[-1]) or "."), findings


def _describe_own(host: str, lookup: Lookup, *on_top: Any) -> tuple[HostConfig, list[Finding]]:
    given, findings = written(host, lookup)
    if errors_in(findings):
        return HostConfig(), findings  # whatever else we said would only follow from these
    first, *overlays = *given.layers, *on_top
    host_config, found = describe(host, {**given.variables, "vllm_services": first}, given.folder, overlays)
    host_config = replace(host_config, like=given.variables.get("vllm_like") or "")
    return host_config, [*findings, *found, *misspelt_variables(host, lookup(host))]


def _follow(host: str, own: dict[str, Any], lookup: Lookup, at: KeyPath) -> list[dict[str, Any]]:
    """This host's variables, then those of the host that it is like, and so on."""
    names, chain = [host], [own]
    while other := at.text(chain[-1].get("vllm_like")):
        if other in names:
            at.error(f"forms a cycle: {' -> '.join([*names, other])}. One of them must not have vllm_like.")
            break
        try:
            variables = lookup(other)
        except (KeyError, ReferenceError):  # the latter is how Ansible's hostvars says it outside a template
            variables = None
        if not isinstance(variables, Mapping):
            at.error(no_such_host(other, lookup(host).get("groups", {}).get("all", [])))
            break
        if not is_node(variables):
            at.error(f"{other} has no vllm_services. Name a host that has services.")
            break
        plain, findings = plain_variables(variables, (*DEFINITIONS, "vllm_like", "inventory_dir"), other)
        for finding in findings:
            at.error(str(finding))
        names.append(other)
        chain.append(plain)
    return chain


def _pool(definitions: list[Any], at: KeyPath) -> dict[str, Any]:
    """A follower may add runtimes and profiles. A name that both have means what it means on the host it is like."""
    pooled: dict[str, Any] = {}
    for mapping in map(at.mapping, definitions):
        for name in mapping:
            if name in pooled and pooled[name] != mapping[name]:
                (at / str(name)).warn("is taken from the host in vllm_like. To use this host's, give it another name.")
        pooled.update(mapping)
    return pooled
