"""Other people's servers that a switch has stopped. Each is on disk first, so it comes back after a power cut too."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...common import files, serialize
from ...common.errors import explain_any, required
from ...common.humanize import to_log
from ...system.layout import Layout, Node
from ..state import journal, units
from ..supervisors import systemd
from .unmanaged import Command, Container, Unit, UnmanagedServer

BOOT_UNIT = "gpufleet-bring-back.service"  # not vllm-fleet-*, which are the servers
OWN_START = "If a cron job, a script or a unit of yours starts it at boot, remove that."


@dataclass(frozen=True)
class Stored:
    number: int  # of the verified state that it ran beside
    unit: Unit | None = None
    container: Container | None = None
    command: Command | None = None

    @property
    def other(self) -> UnmanagedServer:
        return required(self.unit or self.container or self.command)


def stop(node: Node, other: UnmanagedServer) -> None:
    other.preserve()
    stored = {"number": journal.read(node).current.number, type(other).__name__.lower(): other}
    # Its environment may hold keys.
    files.write_json(_folder(node) / f"{time.time_ns()}.json", stored, 0o600)
    if node.supervisor == "systemd":
        systemd.install(BOOT_UNIT, units.bring_back(node))
    other.stop()


def every(layout: Layout) -> list[UnmanagedServer]:
    return [stored.other for __, stored in _stored(layout)]


def forget_running(node: Node) -> None:
    """An earlier switch can have left some, as with vllm_keep_failed. Their owner may have started them since."""
    for path, stored in _stored(node):
        if stored.other.is_running():
            _forget(node, path)


def bring_back(node: Node) -> tuple[bool, list[str]]:
    """Whether any runs again, and notes. One that fails is tried once more at the next boot."""
    is_back, notes = False, []
    for path, stored in _stored(node):
        try:
            stored.other.bring_back()
        except Exception as error:
            notes.append(f"Bringing back {stored.other.label} failed too: {explain_any(error)}")
        else:
            is_back = True
            notes.append(f"Started {stored.other.label} again.")
            _forget(node, path)
    return is_back, notes


def retire(node: Node) -> list[str]:
    notes = []
    for path, stored in _stored(node):
        try:
            ending = ", which will not start at boot." if stored.other.retire() else f". {OWN_START}"
            notes.append(f"Stopped {stored.other.label}{ending}")
        except Exception as error:  # the new state is committed, and has to be reported
            notes.append(f"Stopped {stored.other.label}, but it may start again at boot: {explain_any(error)}")
        _forget(node, path)
    return notes


def at_boot(node: Node) -> None:
    with files.locked(node.switch_lock):
        number = journal.read(node).current.number
        is_undone = all(stored.number == number for __, stored in _stored(node))
        to_log("\n".join(bring_back(node)[1] if is_undone else retire(node)))
        for path, __ in _stored(node):
            _forget(node, path)


def _stored(layout: Layout) -> Iterator[tuple[Path, Stored]]:
    for path in sorted(_folder(layout).glob("*.json")):
        yield path, serialize.load(Stored, files.read_json(path), str(path))


def _forget(node: Node, path: Path) -> None:
    path.unlink()
    files.sync_folders(path.parent)
    if node.supervisor == "systemd" and not every(node):
        systemd.uninstall(BOOT_UNIT)


def _folder(layout: Layout) -> Path:
    return layout.home / "displaced"
