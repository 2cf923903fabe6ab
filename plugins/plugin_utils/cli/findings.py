"""Everything that can be found about a host without a node, for `check` and `report`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...module_utils.common.errors import FleetError, explain
from ...module_utils.schema.spec import HostConfig
from ...module_utils.schema.validator import Finding, KeyPath, errors_in, no_such_host, shown
from ..checks.safeguards import duplicate_hosts
from ..checks.safeguards.omissions import Omissions
from ..config import standalone
from ..config.host import DEFINITIONS, misspelt_variables, read_models
from ..config.settings import SETTINGS, Variables, read_settings
from ..config.soak import VARIABLES, read
from ..config.uploads import Uploads, inventory_folder
from ..inventory import candidates, endpoints, machine
from ..inventory.definitions import OUTSIDE
from ..inventory.hosts import describe_host, plain_variables, serves
from ..inventory.loader import Inventory
from ..lockfile import lock
from ..planning.peers import peer_settings
from . import locks
from .preview import Preview

DICTIONARIES = (*DEFINITIONS, "vllm_environment", "vllm_registries")


def of_hosts(
    inventory: Inventory, preview: Preview, limit: str = ""
) -> Iterator[tuple[str, HostConfig | None, list[Finding]]]:
    """A host that is no node has no config."""
    of_guests = list(machine.of_guests(inventory.hosts, inventory.variables))
    addresses = duplicate_hosts.addresses(inventory.hosts, inventory.variables)
    for host in inventory.matching(limit) if limit else inventory.hosts:
        variables = inventory.variables(host)
        is_node = serves(host, inventory.variables)
        host_config, mistakes = describe_host(host, inventory.variables) if is_node else (None, [])
        found = [*mistakes, *(preview.findings(host, host_config, mistakes) if host_config else ())]
        if not errors_in(mistakes):
            found += [*_omitted(host, host_config, inventory), *duplicate_hosts.findings(host, addresses)]
        if host_config and not errors_in(mistakes):
            found += candidates.of_host(host, host_config, inventory.variables)[1]
        found += [*machine.findings(host, variables), *_check_unserved(host, variables), *_check_peers(host, variables)]
        found += [*misspelt_variables(host, variables), *_hidden(host, inventory), *_check_others(host, variables)]
        yield host, host_config, list(dict.fromkeys([*found, *(item for item in of_guests if item.host == host)]))


def _omitted(host: str, host_config: HostConfig | None, inventory: Inventory) -> list[Finding]:
    if not inventory_folder(inventory.variables(host)):
        return []
    try:
        locked = locks.read(host, inventory)
    except (FleetError, OSError) as error:  # preview names a node's damaged lock
        return [] if host_config else [Finding("error", host, "lock", explain(error))]
    if locked:  # only a run sees its play's variables
        unseen = {name for name, place in locked.described_in.items() if place.startswith(OUTSIDE)}
        locked = replace(locked, pins={name: record for name, record in locked.pins.items() if name not in unseen})
    omissions = Omissions(host, inventory.variables, inventory.definitions)
    return list(omissions.findings(host_config or HostConfig(), locked))


def _check_unserved(host: str, variables: Mapping[str, Any]) -> list[Finding]:
    if not any(name in variables for name in ("vllm_models", *standalone.LISTS)):
        return []
    plain, findings = plain_variables(variables, ("vllm_models", *standalone.LISTS, "vllm_runtimes", *SETTINGS), host)
    given, files = Variables(host, plain), Uploads(inventory_folder(variables) or ".", hashing=False)
    for name in standalone.LISTS:
        standalone.read_listed(given, name, files)
    return [*findings, *read_models(host, plain)[1], *given.root.findings, *read_settings(host, plain)[1]]


def _check_peers(host: str, variables: Mapping[str, Any]) -> list[Finding]:
    plain, findings = plain_variables(variables, peer_settings.VARIABLES, host)
    return [*findings, *peer_settings.read_terms(host, plain, variables["groups"])[1]] if plain else findings


def _check_others(host: str, variables: Mapping[str, Any]) -> list[Finding]:
    plain, findings = plain_variables(variables, ("vllm_address", *VARIABLES), host)
    endpoints.node_address(plain, KeyPath(host, findings=findings))
    return [*findings, *read(host, plain)[1]]


def unread_files(inventory: Inventory) -> Iterator[Finding]:
    """Services that someone wrote down, and that no run will see."""
    folders = lock.folders_of(inventory.sources)
    for folder in dict.fromkeys([*folders, Path.cwd()]):
        for path in sorted(folder.glob("host_vars/[!.]*")):
            host = path.stem if path.suffix in (".yml", ".yaml", ".json") else path.name
            if folder not in folders:
                why = "since its host_vars is not in the inventory's folder. Move it there."
            elif host not in inventory.hosts:
                why = f"since {no_such_host(host, inventory.hosts)}"
            else:
                continue
            parts = [part for part in (path, *path.glob("*")) if part.is_file() and os.access(part, os.R_OK)]
            if any(re.search(rb"\bvllm_(services|like)\b", part.read_bytes()) for part in parts):
                yield Finding("warning", host, os.path.relpath(path), f"is not read by site.yml, {why}")


def _hidden(host: str, inventory: Inventory) -> Iterator[Finding]:
    """Ansible replaces a group's dictionary with a stronger one, where people expect a merge."""
    definitions = inventory.definitions(host)
    for name in DICTIONARIES:
        if not (hidden := definitions.hidden(name)) or not (strongest := definitions.strongest(name)):
            continue
        final = plain_variables(inventory.variables(host), [name], host)[0].get(name)
        for item in hidden if isinstance(final, Mapping) else ():
            if lost := [shown(str(key)) for key in item.value if key not in (final or {})]:
                message = (
                    f"the value in {strongest.place} hides {', '.join(lost)} in {item.place}, since Ansible "
                    "replaces dictionaries and does not merge them. Define them in one place, or repeat the entries."
                )
                yield Finding("warning", host, name, message)
