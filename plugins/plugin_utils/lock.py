"""A host's lock: what exactly worked on it. Plain YAML in the inventory's folder, meant for git."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from ..module_utils import records, staging
from ..module_utils.errors import FleetError
from ..module_utils.node import files
from ..module_utils.node.facts import Observed
from ..module_utils.serve.journal import State
from ..module_utils.serve.record import Record

FORMAT = 1
LARGEST = 20_000_000
HEADER = "# Written by vllm-fleet after its checks passed. Commit it; move a pin with -e vllm_update=SERVICE.\n"
CONFLICT = re.compile(r"^(<{7}|>{7}) ", re.MULTILINE)
LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)

Records = dict[str, Record]


@dataclass(frozen=True)
class Lock:
    format: int
    observed: Observed
    pins: Records = field(default_factory=dict)


def path_of(host: str, inventory_dir: str | None) -> Path:
    if not inventory_dir:
        raise FleetError("It comes from no inventory file, so its lock has no place. Pass -i with a file or a folder.")
    return Path(inventory_dir, ".locks", host.replace("/", "_") + ".yml")


def read(path: Path) -> Lock | None:
    if not path.exists():
        return None
    if path.stat().st_size > LARGEST:
        raise FleetError(f"The lock {path} is larger than {LARGEST} bytes, so it is none of ours. Restore it from git.")
    try:
        return _parse(path.read_text(encoding="utf-8-sig"))
    except (FleetError, yaml.YAMLError, UnicodeError, RecursionError) as error:
        said = " ".join(str(error).split())
        raise FleetError(f"The lock {path} cannot be used, and nothing was changed: {said}") from None


def text(lock: Lock | None) -> str:
    if not lock:
        return ""
    data = records.dump(lock)
    data["format"] = data.pop("format")  # last, because YAML that is cut short is often still YAML
    return HEADER + to_yaml(data)


def to_yaml(data: Any) -> str:
    return str(yaml.dump(data, Dumper=DUMPER, sort_keys=False, allow_unicode=True, width=1000))


def write(path: Path, lock: Lock) -> None:
    files.write(path, text(lock))


def fingerprint(lock: Lock | None) -> str:
    return records.digest(lock.pins if lock else {})


def merged(earlier: Records, state: State, absent: list[str]) -> Records:
    """A node's state over earlier pins. A stopped service keeps its pins even where the node has forgotten it."""
    stopped = {name: replace(record, state="stopped") for name, record in {**state.records, **earlier}.items()}
    started = {name: entry.record for name, entry in state.started.items()}
    return {name: record for name, record in sorted({**stopped, **started}.items()) if name not in absent}


def _parse(source: str) -> Lock:
    restore = "Restore it from git, or delete it to take the pins from the node's journal."
    if CONFLICT.search(source):
        raise FleetError(
            "it has git's conflict markers. Keep one side whole, with `git checkout --ours` or `--theirs`."
        )
    if re.search(r"[\[{]{50}", source):  # libyaml would overflow its stack
        raise FleetError(f"it is nested too deeply. {restore}")
    data = yaml.load(source, LOADER)
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise FleetError(f"it has no format number, so it may have been cut short. {restore}")
    if data["format"] != FORMAT:
        raise FleetError(f"it has format {data['format']}, and this vllm-fleet reads {FORMAT}. Upgrade the collection.")
    try:
        lock = records.load(Lock, data, "lock")
        for name, record in lock.pins.items():
            if "model" not in record.models:
                raise FleetError(f"lock.pins.{name} lacks its model")
            for slot, pin in record.pins.items():
                if not staging.is_complete(pin, f"lock.pins.{name}.{slot}"):
                    raise FleetError(f"lock.pins.{name}.{slot} is incomplete")
    except FleetError as error:
        raise FleetError(f"{error}. {restore}") from None
    return lock
