"""A node's verified states, and what changed from each to the next."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...module_utils.common import serialize
from ...module_utils.operations.history import History, Lacking
from ...module_utils.schema.spec import Secrets
from ...module_utils.serving import staging
from ...module_utils.serving.state.journal import Entry, State
from ..config.on_demand import NEVER
from ..lockfile import differences, lock


def states(history: History, secrets: dict[str, Secrets], service: str = "") -> list[dict[str, Any]]:
    """Oldest first. For a service, only those that changed it."""
    kept, found = [_without_secrets(state, secrets) for state in history.journal.states], []
    for before, state, lacking in zip([State(), *kept], kept, history.lacking, strict=False):
        names = [name for name in {**state.services, **before.services} if service in ("", name)]
        is_oldest = state.number > before.number + 1
        changes = [line for name in names for line in _changes(name, before, state, is_oldest)]
        if changes or not service:
            found.append(
                {
                    "number": state.number,
                    "time": state.time,
                    "current": False,
                    "changes": changes,
                    "services": {name: _about(state.started[name]) for name in names if name in state.started},
                    "missing": [title for name in names if name in lacking for title in _titles(lacking[name])],
                }
            )
    for last in found[-1:]:
        last["current"] = True
    return found


def _without_secrets(state: State, secrets: dict[str, Secrets]) -> State:
    """A variable that is a secret today may have stood in env then."""
    records = lock.without_secrets({name: entry.record for name, entry in state.services.items()}, secrets)
    return replace(state, services={name: replace(state.services[name], record=records[name]) for name in records})


def _about(entry: Entry) -> dict[str, Any]:
    pins = {slot: {"name": staging.title(pin), "pin": staging.label(pin)} for slot, pin in entry.record.pins.items()}
    return {**pins, "settings": entry.record.settings}


def _titles(lacking: Lacking) -> list[str]:
    return [staging.title(pin) for pin in lacking.pins.values()] or lacking.paths


def _changes(name: str, before: State, state: State, is_oldest: bool) -> Iterator[str]:
    old, new = before.started.get(name), state.started.get(name)
    if new and not old:
        pins = ", ".join(f"{staging.title(pin)} {staging.label(pin)}".strip() for pin in new.record.pins.values())
        yield f"{name}: {'ran' if is_oldest else 'started'} with {pins}"
    elif name in before.services and name not in state.services:
        yield f"{name}: removed"
    elif old and not new:
        yield f"{name}: stopped"
    elif old and new and (old.record, old.revision, _settings(old)) != (new.record, new.revision, _settings(new)):
        yield from [f"{name}: {line}" for line in _differences(old, new)] or [f"{name}: {_invisible(old, new)}"]


def _differences(old: Entry, new: Entry) -> Iterator[str]:
    for slot, pin in new.record.pins.items():
        if (had := old.record.pins.get(slot, pin)) != pin:
            yield f"{slot} {differences.moved(had, pin)}"
    first, second = _settings(old), _settings(new)
    names = [[model["wanted"]["name"]] for entry in (old, new) if (model := entry.record.models.get("model"))]
    for key, was, now in serialize.differences(first, second):
        if key == "args.served-model-name" and [was, now] == names:  # it only follows the model
            continue
        yield f"{key.removeprefix('args.')} {shown(was)} -> {shown(now)}"


def _settings(entry: Entry) -> dict[str, Any]:
    """With those that only the node acts on."""
    launch = entry.launch
    times = {key: f"{time}s" if (time := getattr(launch, key)) else NEVER for key in ("idle", "max_wait")}
    return {"state": entry.record.state, **entry.record.settings, "health": serialize.dump(launch.health), **times}


def _invisible(old: Entry, new: Entry) -> str:
    return "new secrets" if old.launch.revision == new.launch.revision else "another command for the same settings"


def shown(value: Any) -> str:
    """On one line."""
    if value is None:
        return "(none)"
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value)
