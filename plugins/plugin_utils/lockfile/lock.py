"""A host's lock: what exactly worked on it. Plain YAML in the inventory's folder, meant for git."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...module_utils.artifacts import kinds
from ...module_utils.common import files, serialize
from ...module_utils.common.errors import FleetError
from ...module_utils.common.serialize import Data
from ...module_utils.schema.credentials import holds_secret, is_secret, is_secret_flag
from ...module_utils.schema.spec import Secrets
from ...module_utils.serving.state.journal import State
from ...module_utils.serving.state.locked_service import LockedService
from ...module_utils.system.facts import Observed
from ..config.uploads import inventory_folder
from . import repeats, stored

FORMAT = 2
FILE = stored.FileFormat(
    "lock",
    FORMAT,
    "# Written by vllm-fleet after its checks passed. Commit it; move a pin with -e vllm_update=SERVICE.\n",
    "Restore it from git, or delete it to take the pins from the node's journal.",
    repeats.fold,
    repeats.unfold,
)

LockedServices = dict[str, LockedService]


@dataclass(frozen=True)
class Lock:
    format: int
    observed: Observed
    pins: LockedServices = field(default_factory=dict)
    described_in: dict[str, str] = field(default_factory=dict)  # the place in the inventory of each started service
    checksum: str = ""  # of the pins


def path_of(host: str, variables: Mapping[str, Any]) -> Path:
    """Beside the first source that names the host, unless another has its lock: the order of -i must not lose it."""
    if not (first := inventory_folder(variables)):
        raise FleetError(
            "This host is in no inventory file, so its lock cannot be saved. Pass -i with a file or a folder."
        )
    folders = [Path(first), *folders_of(variables.get("ansible_inventory_sources", ()))]
    paths = [Path(folder, ".locks", host.replace("/", "_") + ".yml") for folder in folders]
    return next((path for path in paths if path.exists()), paths[0])


def folders_of(sources: Iterable[str]) -> list[Path]:
    paths = [Path(source).resolve() for source in sources if "," not in source]  # else it is a list of hosts
    return [path if path.is_dir() else path.parent for path in paths]


def read(path: Path) -> Lock | None:
    return stored.read(path, FILE, Lock, _require_pins)


def text(lock: Lock | None) -> str:
    return stored.text(lock, FILE) if lock else ""


def write(path: Path, lock: Lock) -> None:
    files.write(path, text(lock))


def fingerprint(lock: Lock | None) -> str:
    return serialize.digest(lock.pins if lock else {})


def updated(before: Lock | None, observed: Observed, pins: LockedServices, described_in: dict[str, str]) -> Lock | None:
    """`before` itself, where a run has changed nothing. So a lock gets the newest format with its next change."""
    if not (pins or before):
        return None
    if before and before.pins == pins:  # it does not matter who has logged in
        observed = replace(observed, site=replace(observed.site, login_home=before.observed.site.login_home))
        if before.observed == observed and not before.checksum:
            return before
    places = {**(before.described_in if before else {}), **described_in}
    started = {name: places[name] for name in sorted(places) if name in pins and pins[name].desired.is_deployed}
    after = Lock(FORMAT, observed, pins, started, serialize.digest(pins))
    return before if before and replace(before, format=FORMAT) == after else after


def merged(earlier: LockedServices, state: State, absent: list[str]) -> LockedServices:
    """A node's state over earlier pins. A stopped service keeps its pins even where the node has forgotten it."""
    stopped = {name: replace(record, state="stopped") for name, record in {**state.records, **earlier}.items()}
    started = {name: entry.record for name, entry in state.started.items()}
    return {name: record for name, record in sorted({**stopped, **started}.items()) if name not in absent}


def _require_pins(lock: Lock) -> None:
    for name, record in lock.pins.items():
        if "model" not in record.models and record.part.runs_vllm:
            raise FleetError(f"lock.pins.{name} lacks its model")
        for slot, pin in record.pins.items():
            if not kinds.load(pin, f"lock.pins.{name}.{slot}").complete:
                raise FleetError(f"lock.pins.{name}.{slot} is incomplete")
    if lock.checksum and lock.checksum != fingerprint(lock):
        raise FleetError("its pins were edited or merged by hand, so no node has verified them")


# Takes out of a service's record what has become a secret since it was made, as a stopped service keeps its record.

SCRUBBED_NAMES = ("host", "served-model-name")


def without_secrets(pins: LockedServices, secrets: dict[str, Secrets]) -> LockedServices:
    return {name: _scrubbed(record, secrets.get(name, Secrets())) for name, record in pins.items()}


def _scrubbed(record: LockedService, own: Secrets) -> LockedService:
    settings, final = dict(record.settings), dict(record.final)
    env = settings.get("env", {})
    if gone := {name for name in env if name in own.env or is_secret(name, env[name])}:
        settings["env"], final["env"] = _without(env, gone), _without(final.get("env", {}), gone)
    args = settings.get("args", {})
    if gone := {flag for flag in args if flag not in SCRUBBED_NAMES and is_secret_flag(flag, args[flag])}:
        settings["args"], final["argv"] = _without(args, gone), []
    container = settings.get("container", {})
    if gone := {key for key in ("options", "command") if holds_secret(" ".join(container.get(key) or ()))}:
        settings["container"] = _without(container, gone)
    return replace(record, settings=settings, final=final)


def _without(data: Data, keys: set[str]) -> Data:
    return {key: value for key, value in data.items() if key not in keys}
