"""Changing a service's runtime, wherever the inventory defines it."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

from ...module_utils.common.errors import FleetError
from ...module_utils.schema import marks
from ...module_utils.schema.validator import valid
from ..config.snippets import VaultReference
from . import editing, user_files, yaml_text
from .hosts import describe_host, serves, written
from .loader import Inventory
from .spans import Lookup
from .yaml_text import Changes

RUNTIMES = "vllm_runtimes"


def of_service(lookup: Lookup, host: str, service: str) -> tuple[str, dict[str, Any]]:
    """Its name, if it has one, and its keys. A rank has none where another host describes it."""
    given = valid(*written(host, lookup))
    profiles = valid(*describe_host(host, lookup)).services[service].profiles
    layers = [given.variables["vllm_profiles"].get(name) for name in profiles]
    layers += [(layer or {}).get(service) for layer in given.layers]
    value: Any = next((layer["runtime"] for layer in reversed(layers) if layer and layer.get("runtime")), {})
    return (str(value), given.variables[RUNTIMES][value]) if isinstance(value, str) else ("", value)


def plan(inventory: Inventory, host: str, service: str, of_runtime: Changes, own: Changes) -> editing.Edit:
    """A named runtime is edited only if nothing else uses it. Otherwise the service gets a copy of its own."""
    name, runtime = of_service(inventory.variables, host, service)
    in_place = _in_place(inventory, host, service, name, of_runtime) if name and of_runtime else None
    if of_runtime and not in_place:
        is_inline = isinstance(editing.services_of(inventory, host)[service].get("runtime"), dict)
        if not is_inline and any(isinstance(item, marks.Vaulted) for __, item in marks.leaves(runtime)):
            raise FleetError(
                f"A copy of its runtime would show values from the vault. Give {service} a runtime of its own."
            )
        whole = {("runtime",): yaml_text.with_changes(marks.removed(runtime), of_runtime)}
        own = {**own, **({("runtime", *keys): value for keys, value in of_runtime.items()} if is_inline else whole)}
    edit = editing.plan(inventory, host, {service: editing.entry_after(inventory, host, service, own)})
    if in_place:
        if same := next((file for file in edit.files if file.path == in_place.path), None):
            same.after = yaml_text.edited(same.after, {(RUNTIMES, name, *keys): to for keys, to in of_runtime.items()})
            same.entries += in_place.entries
        else:
            edit.files.append(in_place)
    for file in edit.files:
        _require_templates_kept(file)
    return edit


class _Rehearsed(Exception):
    pass


def rehearse(edit: editing.Edit) -> None:
    """Makes the edit and takes it back, since some refusals come only when Ansible reads the result."""
    with contextlib.suppress(_Rehearsed), edit.applied():
        raise _Rehearsed


def _require_templates_kept(file: editing.FileEdit) -> None:
    before = yaml_text.load(file.before)
    for keys, new in yaml_text.differences(before, yaml_text.load(file.after)):
        kept = [item for __, item in marks.leaves(new)]
        for __, item in marks.leaves(yaml_text.value_at(before, keys)):
            if isinstance(item, VaultReference) and item not in kept:
                raise FleetError(
                    f"{file.path.name}: {'.'.join(map(str, keys))} is a template, which the edit would overwrite. "
                    "Nothing was changed. Change its variable by hand, and run `vllm-fleet apply`."
                )


def _followers(inventory: Inventory, host: str) -> list[str]:
    direct = [other for other in inventory.hosts if inventory.variables(other).get("vllm_like") == host]
    return [*direct, *(further for other in direct for further in _followers(inventory, other))]


def _in_place(inventory: Inventory, host: str, service: str, name: str, changes: Changes) -> editing.FileEdit | None:
    found, allowed = inventory.definitions(host).strongest(RUNTIMES), [host, *_followers(inventory, host)]
    if not found or not found.path or found.owner:
        return None
    try:
        for other in (other for other in inventory.hosts if serves(other, inventory.variables)):
            for own in valid(*describe_host(other, inventory.variables)).services.values():
                is_another = (
                    own.runtime.wanted and own.part.runs_vllm and not (own.name == service and other in allowed)
                )
                if is_another and of_service(inventory.variables, other, own.name)[0] == name:
                    return None
        before = user_files.read(path := Path(found.path))
        if not isinstance(yaml_text.value_at(yaml_text.load(before), (RUNTIMES, name)), dict):
            return None
        after = yaml_text.edited(before, {(RUNTIMES, name, *keys): value for keys, value in changes.items()})
    except FleetError:  # who uses it cannot be told, or the file cannot take the edit
        return None
    return editing.FileEdit(path, before, after, True, [(RUNTIMES, name)])
