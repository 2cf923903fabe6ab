"""Settles the keys that `api_key: auto` stands for. The node's key wins, since its clients have that one."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...module_utils.operations import checking
from ...module_utils.operations.inspection import Inspection
from ...module_utils.schema.validator import Finding
from ...module_utils.serving.state.journal import Entry
from .. import shared
from ..config.settings import RESTART, Variables
from ..inventory import keys
from .host import Host

RENEW = "vllm_new_key"


def settle(host: Host, node: Inspection) -> bool:
    """Whether any key is now another than the HostConfig had."""
    is_changed = False
    by_port: dict[int, str] = {}  # on-demand services that share a port share their key too
    copies = {
        name: key
        for name, secrets in host.described[0].secrets.items()
        for key in secrets.api_keys
        if isinstance(key, keys.AutoKey) and shared.is_first("keys", [host.name, name])
    }
    renewed = _renewed(host, node, copies) if copies else set()
    for name, ours in copies.items():
        renews = name in renewed
        if node.settled and ours != keys.UNKNOWN and not renews:
            continue
        theirs = "" if renews else _on_node(host, name, node, ours)
        service = host.described[0].services[name]
        made = by_port.setdefault(service.port, keys.new()) if service.is_on_demand else keys.new()
        key = theirs or (made if renews or ours == keys.UNKNOWN else ours)
        if key != ours:
            _keep(host, name, key, "the node's key" if theirs else "a new key")
            is_changed = True
    if is_changed:
        del host.described
    return is_changed


def _renewed(host: Host, node: Inspection, copies: Mapping[str, str]) -> set[str]:
    """The named services, and those that have the key of one, where it would stay valid."""
    asked = host.read([RENEW], _read_names)
    if not (named := {name for name in copies if name in asked or "all" in asked}):
        return named
    now = {name: _on_node(host, name, node, ours) or ours for name, ours in copies.items()}
    replaced = {now[name] for name in named}
    return {name for name in copies if now[name] in replaced}


def _read_names(host: str, variables: Mapping[str, Any]) -> tuple[list[str], list[Finding]]:
    given = Variables(host, variables)
    return given.names(RENEW, RESTART), given.root.findings


def _on_node(host: Host, name: str, node: Inspection, ours: str) -> str:
    """A service without a key of its own takes over that of the one whose port it gets, as after a rename."""
    port, is_new = host.described[0].services[name].port, ours == keys.UNKNOWN
    before = [entry for entry in node.current.started.values() if entry.launch.address.port == port and is_new]
    entries = filter(None, [node.current.services.get(name), *before])
    return next(filter(None, (_key_of(host, entry) for entry in entries)), "")


def _key_of(host: Host, entry: Entry) -> str:
    """Only one that we made: a key that the user has replaced by auto must not stay."""
    own = replace(host.node, is_secret=True).call(checking.api_keys, entry.launch.name, entry.revision)
    return next(filter(keys.MADE.fullmatch, own), "")


def _keep(host: Host, name: str, key: str, what: str) -> None:
    path = keys.path_of(host.name, name, host.variables)
    if not host.check_mode:
        keys.write(path, key)
    keys.WRITTEN.post(f"{host.name}/{name}", key if host.check_mode else "")
    host.say(f"{host.name}: {name}: {'would write' if host.check_mode else 'wrote'} {what} to {os.path.relpath(path)}")
