"""The edit of a service's entry that makes a rollback last.

An entry is only the top layer, over its runtime, its profiles and vllm_like. So the real reader judges each edit.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...module_utils.artifacts.images import context
from ...module_utils.common import files, serialize
from ...module_utils.common.errors import FleetError
from ...module_utils.common.humanize import listed
from ...module_utils.operations import history
from ...module_utils.schema.args import read_args
from ...module_utils.schema.merging import settle
from ...module_utils.schema.spec import HostConfig, NodeOptions, Secrets, Service
from ...module_utils.schema.validator import Finding, KeyPath, errors_in
from ...module_utils.serving.launch.launch import RUNTIME
from ...module_utils.serving.state.journal import Entry
from ...module_utils.serving.state.locked_service import LockedService
from ...module_utils.system.ports import is_loopback
from ..config.exposure import AUTO, ENGINE_PORTS_KEY
from ..config.host import describe
from ..config.on_demand import NEVER
from ..inventory import keys as auto_keys
from ..inventory import pasting, yaml_text
from ..inventory.hosts import Written
from ..inventory.user_files import SERVICES
from ..inventory.yaml_text import REMOVED, Keys, NotEditable, value_at, with_changes
from ..lockfile import differences
from ..lockfile.records import settings_of
from .pins import planning

MOST_PASSES = 4  # a new model changes the default name, and a new value may merge with a profile's


@dataclass
class Lasting:
    changes: dict[Keys, Any] = field(default_factory=dict)  # within the host's own entry
    by_hand: list[str] = field(default_factory=list)  # what no edit of the entry can do
    notes: list[str] = field(default_factory=list)


def of_service(written: Written, name: str, target: Entry | None, now: Entry | None, had: Secrets | None) -> Lasting:
    """`target` is None for a service that is to stop. `had` are its secrets then, if the node still knows them."""
    draft = _Draft(written, name)
    before, service = draft.entry, draft.service
    if not target:
        return Lasting({("state",): "stopped"} if service and service.desired.is_deployed else {})
    if not draft.is_written and target.record.span and target.record.span.rank:
        return Lasting()  # another host describes it
    # A key that is forgotten is as good as one of ours: either way, auto gives the service the one that it will have.
    secrets = had or Secrets([auto_keys.new()] * history.had_key(target), draft.secrets.env)
    draft.restore(target, secrets)
    lasting = Lasting(dict(yaml_text.differences(before, draft.entry)), [*draft.left_over(target, now, secrets)])
    if not (service or lasting.changes):  # null has switched off what vllm_like gives
        lasting.changes[()] = {}
    if any(
        next(pasting.secrets_in(value, keys), None) for keys, value in lasting.changes.items() if value is not REMOVED
    ):
        # A command line would be spelt out, with what a template has taken from the vault.
        return Lasting(by_hand=[f"Write the args of {name} as a mapping, or take the secret out of them."])
    if added := sorted(draft.secrets.env.keys() - secrets.env.keys()):
        lasting.notes.append(f"{name} did not have the secret {listed(added)} then, so site.yml restarts it with that.")
    return lasting


class _Draft:
    def __init__(self, written: Written, name: str) -> None:
        self._written, self._name = written, name
        *lower, own = (value_at(layer, (name,)) for layer in written.layers)
        self._lower = [{} if entry is REMOVED else {name: entry} for entry in lower]
        self.is_written = any(isinstance(entry, dict) for entry in (*lower, own))
        self.entry: dict[str, Any] = own if isinstance(own, dict) else {}
        self._host_config, self._findings = self._read(self.entry)
        self._had = errors_in(self._findings) if self.is_written else []
        whole = self._describe(*written.layers)[0]
        self._uploads = [Path(path).parent for path in whole.uploaded_files.values()]
        self._is_off = not self.is_written or (own is None and bool(lower))

    @property
    def service(self) -> Service | None:
        return None if self._is_off else self._host_config.services.get(self._name)

    @property
    def secrets(self) -> Secrets:
        return self._host_config.secrets.get(self._name, Secrets())

    def restore(self, target: Entry, secrets: Secrets) -> None:
        self._is_off = False
        if self.service and self.service.state != target.record.state:
            self._choose([{("state",): REMOVED}, {("state",): target.record.state}], target)
        if self._runtime() != target.record.runtime["wanted"]:
            self._choose([{("runtime",): runtime} for runtime in self._runtimes(target.record)], target)
        for __ in range(MOST_PASSES):
            for keys in self._differing(target):
                if keys[0] != "runtime" and keys in (left := self._differing(target)):
                    self._choose([*self._ways(keys, left[keys]), *self._as_json(keys, target)], target)
        if not self.secrets.api_keys and secrets.api_keys and all(map(auto_keys.MADE.fullmatch, secrets.api_keys)):
            self._take({("api_key",): AUTO})
        elif not secrets.api_keys and not is_loopback(target.launch.address.host) and self._new_errors():
            self._take({("allow_unauthenticated",): True})

    def left_over(self, target: Entry, now: Entry | None, secrets: Secrets) -> Iterator[str]:
        name, record = self._name, target.record
        lacking = ["api_key"] * bool(secrets.api_keys and not self.secrets.api_keys)
        if lacking := [*lacking, *sorted(secrets.env.keys() - self.secrets.env.keys())]:
            yield f"Also give {name} its {listed(lacking)}. The history holds no secrets."
        elif errors := self._new_errors():
            yield f"Also correct this: {errors[0].text}"
        if self.service:
            described = {name: self._record(self.service, (now or target).record.runtime)} if self._runtime() else {}
            text = differences.inventory_edit(described, {name: record})
            yield from (line.removeprefix("# ") for line in text.splitlines() if line.startswith("#"))
        if left := [".".join(keys) for keys in self._differing(target)]:
            yield f"Also give {name} its earlier {listed(left)}, as `vllm-fleet history {name}` shows."

    def _read(self, entry: dict[str, Any]) -> tuple[HostConfig, list[Finding]]:
        return self._describe(*self._lower, {self._name: entry})

    def _describe(self, *layers: Any) -> tuple[HostConfig, list[Finding]]:
        written, (first, *overlays) = self._written, layers
        return describe(written.host, {**written.variables, SERVICES: first}, written.folder, overlays)

    def _take(self, changes: dict[Keys, Any]) -> None:
        self.entry = with_changes(self.entry, changes)
        for keys in changes:
            for depth in range(len(keys) - 1, 0, -1):
                if value_at(self.entry, keys[:depth]) == {}:
                    self.entry = with_changes(self.entry, {keys[:depth]: REMOVED})
        self._host_config, self._findings = self._read(self.entry)

    def _choose(self, ways: list[dict[Keys, Any]], target: Entry) -> None:
        """The first of those that come closest."""
        start, scores = (self.entry, self._host_config, self._findings), {}
        for index, way in enumerate(ways):
            with contextlib.suppress(NotEditable):
                self._take(way)
                is_off = not self.service or self.service.state != target.record.state
                is_other = self._runtime() != target.record.runtime["wanted"]
                scores[index] = (is_off, is_other, len(self._differing(target)))
            self.entry, self._host_config, self._findings = start
        if scores and not (ways[0].keys() == {("runtime",)} and min(scores.values())[1]):
            self._take(ways[min(scores, key=lambda index: scores[index])])

    def _new_errors(self) -> list[Finding]:
        own = (item for item in errors_in(self._findings) if f"{item.key}.".startswith(f"{SERVICES}.{self._name}."))
        return [item for item in own if item not in self._had]

    def _runtime(self) -> Any:
        return serialize.dump(self.service.runtime.wanted) if self.service else None

    def _runtimes(self, record: LockedService) -> list[Any]:
        """An inherited one, a name, or else spelt out. A named one that was edited may have other users."""
        named, own = self._written.variables.get("vllm_runtimes") or {}, self.entry.get("runtime")
        base = named.get(own) if isinstance(own, str) else own
        layer = {key: base[key] for key in ("args", "env") if isinstance(base, dict) and key in base}
        spelt = self._with_paths(record.runtime["wanted"])
        return [REMOVED, *named, *([{**spelt, **layer}] if isinstance(own, dict) else []), spelt]

    def _with_paths(self, value: Any) -> Any:
        """The lock has a file's name and hash. It may still lie beside the file that replaced it."""
        if isinstance(value, list):
            return [self._with_paths(item) for item in value]
        if not isinstance(value, dict):
            return value
        if value.keys() != {"name", "sha256"}:
            return {differences.FILE_KEYS.get(key, key): self._with_paths(item) for key, item in value.items()}
        root = Path(self._written.folder).absolute()
        paths = [*(folder / value["name"] for folder in self._uploads), *(root / ".files").rglob("*")]
        for path in paths:
            if path.name == value["name"] and _hash_of(path) == value["sha256"]:
                return str(path.relative_to(root) if path.is_relative_to(root) else path)
        return value["name"]

    def _record(self, service: Service, runtime: serialize.Data) -> LockedService:
        """As a run would lock it. `runtime` is a pin that it may keep."""
        pins = planning.specs_of(service)
        spec = pins.pop(RUNTIME)
        runtime = runtime if planning.fits(runtime, spec) else spec
        return LockedService(
            "on_demand" if service.is_on_demand else "started", settings_of(service), {}, runtime, pins
        )

    def _differing(self, target: Entry) -> dict[Keys, Any]:
        """The target's values. None where it has none."""
        if not (service := self.service) or "model" not in service.models:
            return {("model",): target.record.models["model"]["wanted"]["name"]}
        described = self._record(service, target.record.runtime) if self._runtime() else None
        text = differences.inventory_edit({self._name: described} if described else {}, {self._name: target.record})
        patch = value_at(yaml_text.load(text), (SERVICES, self._name))
        found = dict(_leaves({} if patch is REMOVED else patch))
        options = yaml_text.differences(_node_options(service), _node_options(target.launch))
        return found | {keys: None if value is REMOVED else value for keys, value in options}

    def _ways(self, keys: Keys, value: Any) -> list[dict[Keys, Any]]:
        """Leaving a key out is best. Only null takes away what a lower layer gives."""
        first, keys = self._respelt(keys) if keys[0] == "args" else ({}, keys)
        return [first | {keys: item} for item in (REMOVED, value)]

    def _as_json(self, keys: Keys, target: Entry) -> Iterator[dict[Keys, Any]]:
        """Only JSON text can give a flag a null."""
        whole = value_at(target.record.settings, keys[:2])
        if keys[0] == "args" and isinstance(whole, dict) and any(item is None for __, item in _leaves(whole, keys)):
            first, flag = self._respelt(keys[:2])
            yield first | {flag: json.dumps(whole)}

    def _respelt(self, keys: Keys) -> tuple[dict[Keys, Any], Keys]:
        """A flag may be in a command line or in JSON text, or have underscores or dots."""
        args, flag = self.entry.get("args") or {}, keys[1]
        if not isinstance(args, dict):
            return {("args",): settle(read_args(args, KeyPath("")))}, keys
        own = {key: item for key, item in args.items() if flag in read_args({key: item}, KeyPath(""))}
        key = next(iter(own), flag)
        is_plain = str(key).lstrip("-").replace("_", "-") == flag and (not keys[2:] or isinstance(own.get(key), dict))
        if not own or (len(own) == 1 and is_plain):
            return {}, ("args", key, *keys[2:])
        whole = settle(read_args(own, KeyPath(""))[flag])
        return {**{("args", key): REMOVED for key in own}, ("args", flag): whole}, keys


def _leaves(patch: dict[str, Any], keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    for key, value in patch.items():
        if value and isinstance(value, dict) and (keys or key != "runtime"):
            yield from _leaves(value, (*keys, key))
        else:
            yield (*keys, key), value


def _node_options(holder: NodeOptions) -> dict[str, Any]:
    subnets = {ENGINE_PORTS_KEY: holder.engine_ports_open_to} if holder.engine_ports_open_to else {}
    times = {key: getattr(holder, key) for key in ("idle", "max_wait")}
    written = {key: f"{time}s" if time else NEVER for key, time in times.items() if time != getattr(NodeOptions, key)}
    return {"health": serialize.dump(holder.health), **subnets, **written}


def _hash_of(path: Path) -> str:
    """A folder is a mod's."""
    try:
        return context.digest(path, None, context.ON_CONTROLLER) if path.is_dir() else files.sha256(path)
    except (FleetError, OSError):
        return ""
