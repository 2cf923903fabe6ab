"""Units under systemd."""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import shlex
import time
from pathlib import Path

from ...common import commands, files
from ...common.errors import FleetError
from ...system import device_access, processes
from ...system.layout import Layout
from ...system.root_socket import RootSocket
from ..launch.launch import UNIT_PREFIX
from ..state import journal, retries
from ..state.journal import Entry
from ..state.units import HEADER, exec_word
from .base import LogPart, Status

KEPT = Path("/etc/systemd/system")
AT_BOOT = KEPT / "multi-user.target.wants"
# The one folder for units that outranks /etc, is empty after a boot, and is not cleared by a reload.
CANDIDATES = Path("/run/systemd/system.control")
OWN_STOPS = Path("/run/vllm-fleet-stopped")  # by service, the time of our last stop, which tells it from one by hand
USERS = Path("/run/user")
LONGEST_START = 3600
ROOM_FOR_UNITS = 1_000_000
STOPPED_AT = "InactiveEnterTimestampMonotonic"  # 0 until it first stops after a boot
STARTED_AT = "ActiveEnterTimestampMonotonic"
WORDS = {"active": "running", "deactivating": "stopping", "activating": "retried"}


def systemctl(*words: str, uid: int | None = None) -> str:
    """With a uid, for that user's own units."""
    if uid is None:
        return commands.run(["systemctl", *words])
    as_user = ["setpriv", f"--reuid={uid}", f"--regid={pwd.getpwuid(uid).pw_gid}", "--clear-groups", "--reset-env"]
    return commands.run([*as_user, "env", f"XDG_RUNTIME_DIR={USERS / str(uid)}", "systemctl", "--user", *words])


def show(units: list[str], *properties: str, uid: int | None = None) -> list[dict[str, str]]:
    listing = systemctl("show", "--property", ",".join(properties), "--", *units, uid=uid) if units else ""
    blocks = listing.strip().split("\n\n") if listing else []
    return [dict(line.split("=", 1) for line in block.splitlines()) for block in blocks]


def is_running(unit: str, uid: int | None = None) -> bool:
    if uid is not None and not (USERS / f"{uid}/systemd/private").exists():  # the user has logged out
        return False
    return show([unit], "ActiveState", uid=uid)[0]["ActiveState"] not in ("inactive", "failed")


def stop(unit: str, uid: int | None = None) -> None:
    if is_running(unit, uid):
        systemctl("stop", unit, uid=uid)


def reload() -> None:
    device_access.protect()
    systemctl("daemon-reload")


def install(unit: str, text: str) -> None:
    """For the next boot."""
    files.write(KEPT / unit, text)
    AT_BOOT.mkdir(exist_ok=True)
    files.link(AT_BOOT / unit, str(KEPT / unit))
    files.sync_folders(AT_BOOT)


def uninstall(unit: str) -> None:
    (AT_BOOT / unit).unlink(missing_ok=True)
    (KEPT / unit).unlink(missing_ok=True)
    files.sync_folders(KEPT, AT_BOOT)


class Systemd:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def statuses(self) -> dict[str, Status]:
        ours, asked = {*self._kept(), *_names(CANDIDATES)}, ("Id", "MainPID", "NRestarts", "ActiveState", STOPPED_AT)
        # The pattern finds no inactive unit, but one that still runs although its file was deleted.
        units = {_name(unit["Id"]): unit for unit in show([_unit("*")], *asked)}
        inactive = sorted(ours - units.keys())
        units.update(zip(inactive, show([_unit(name) for name in inactive], *asked), strict=True))
        return {
            name: Status.of(int(unit["MainPID"]), int(unit["NRestarts"]), _word(name, unit))
            for name, unit in sorted(units.items())
            if name in ours or (unit["ActiveState"] == "active" and _is_launcher(int(unit["MainPID"])))
        }

    def start(self, entry: Entry) -> None:
        unit = _unit(entry.launch.name)
        files.write(CANDIDATES / unit, entry.unit)
        reload()
        _forget_failures(unit)
        retries.forget(self.layout.revision(entry.launch.name, entry.revision))
        systemctl("start", unit)

    def stop(self, name: str) -> None:
        unit = _unit(name)
        stop(unit)
        _forget_failures(unit)
        with contextlib.suppress(OSError):
            files.write(OWN_STOPS / name, show([unit], STOPPED_AT)[0][STOPPED_AT])
        if (CANDIDATES / unit).exists():
            (CANDIDATES / unit).unlink()
            reload()

    def keep(self, entries: dict[str, Entry]) -> None:
        unkept = self.unkept(entries)
        for name in sorted(unkept, key=entries.__contains__):  # first those that go, so a power cut never leaves both
            unit = _unit(name)
            if name in entries:
                install(unit, entries[name].unit)
                (CANDIDATES / unit).unlink(missing_ok=True)
            else:
                uninstall(unit)
        if unkept:
            reload()

    def unkept(self, entries: dict[str, Entry]) -> dict[str, str]:
        reasons = {name: f"{KEPT / _unit(name)} is left over" for name in self._kept() if name not in entries}
        for name, entry in entries.items():
            unit = _unit(name)
            if files.read(KEPT / unit) != entry.unit:
                reasons[name] = f"{KEPT / unit} was {'edited' if os.path.lexists(KEPT / unit) else 'deleted'}"
            elif not (AT_BOOT / unit).is_symlink():
                reasons[name] = f"{unit} is disabled"
            elif (CANDIDATES / unit).exists():
                reasons[name] = f"{CANDIDATES / unit} overrides the verified unit"
        return reasons

    def candidates(self) -> list[str]:
        return _names(CANDIDATES)

    def rival(self, name: str) -> str:
        path = "" if name in self.statuses() else show([_unit(name)], "FragmentPath")[0]["FragmentPath"]
        return path if os.path.lexists(path) else ""  # until a reload, systemd remembers a deleted file

    def check(self, will_start: bool) -> None:
        for folder in (KEPT, CANDIDATES):
            if will_start and files.free_space(folder) < ROOM_FOR_UNITS:
                raise FleetError(f"The disk that holds {folder} is full, so no unit can be written. Free some space.")
        device_access.require_protected()

    def overrides(self, name: str) -> list[str]:
        folders = (KEPT, KEPT.with_name("system.control"), CANDIDATES, CANDIDATES.with_name("system"))
        return sorted(str(path) for folder in folders for path in folder.glob(f"{_unit(name)}.d/*.conf"))

    def log_mark(self, name: str) -> str:
        return f"@{time.time():.6f}"

    def log(self, name: str, mark: str = "", lines: int = 5000) -> str:
        # Some versions count --lines from the start when --since is given.
        text = _journal(name, f"--since={mark}" if mark else f"--lines={lines}")
        return "\n".join(text.split("\n")[-lines - 1 :])

    def log_part(self, name: str, after: str | None, lines: int) -> LogPart:
        """An end is journald's cursor, or empty while the log is."""
        choice = [f"--lines={max(lines, 1)}"] if after is None else [f"--after-cursor={after}"] if after else []
        listing = _journal(name, "--output=json", "--output-fields=MESSAGE", *choice)
        entries = [json.loads(line) for line in listing.split("\n") if line.startswith("{")]
        shown = [entry for entry in entries if entry["__CURSOR"] != after] if lines or after is not None else []
        text = "".join(f"{_message(entry.get('MESSAGE'))}\n" for entry in shown)
        return LogPart(text, entries[-1]["__CURSOR"] if entries else after or "")

    def start_log(self, name: str) -> str:
        began = processes.start_time(int(show([_unit(name)], "MainPID")[0]["MainPID"]))
        return _journal(name, f"--since=@{began:.2f}", f"--until=@{began + LONGEST_START:.0f}")

    def _kept(self) -> list[str]:
        """Without people's own units that only have such a name. One of ours may have been edited."""
        unmarked = {name for name in _names(KEPT) if not _is_marked(name)}
        others = unmarked and unmarked - set(journal.read(self.layout).current.started)
        return [name for name in _names(KEPT) if name not in others]


def _word(name: str, unit: dict[str, str]) -> str:
    """With Restart=always, a unit that has run becomes inactive only when it is told to."""
    if unit["ActiveState"] == "inactive" and unit[STOPPED_AT] not in ("0", files.read(OWN_STOPS / name)):
        return "stopped" if _has_lost_a_mount(name, int(unit[STOPPED_AT])) else "paused"
    return WORDS.get(unit["ActiveState"], "stopped")


def _has_lost_a_mount(name: str, stopped_at: int) -> bool:
    """systemd stops a unit with a mount that it requires, and does not start it when that is back."""
    required = shlex.split(show([_unit(name)], "Requires")[0]["Requires"])
    mounts = show([unit for unit in required if unit.endswith(".mount")], "ActiveState", STARTED_AT)
    return any(mount["ActiveState"] != "active" or int(mount[STARTED_AT]) > stopped_at for mount in mounts)


def _is_marked(name: str) -> bool:
    text = files.read(KEPT / _unit(name))
    return HEADER in text and f"\nSyslogIdentifier={UNIT_PREFIX}{name}\n" in text


def _is_launcher(pid: int) -> bool:
    return "/agent/current\0serve\0" in processes.text(pid, "cmdline")


def _journal(name: str, *options: str) -> str:
    """By identifier: journald cannot always tell the unit of a process's very last lines."""
    return commands.run(
        ["journalctl", "--quiet", "--all", "--output=cat", f"--identifier={UNIT_PREFIX}{name}", *options]
    )


def _message(value: str | list[int] | None) -> str:
    """In JSON, a line with a colour or a carriage return is a list of bytes."""
    return bytes(value).decode(errors="replace") if isinstance(value, list) else value or ""


def _forget_failures(unit: str) -> None:
    with contextlib.suppress(commands.CommandError):  # it fails for a unit that is not loaded
        systemctl("reset-failed", unit)


def _unit(name: str) -> str:
    return f"{UNIT_PREFIX}{name}.service"


def _name(unit: str) -> str:
    return unit.removeprefix(UNIT_PREFIX).removesuffix(".service")


def _names(folder: Path) -> list[str]:
    return [_name(path.name) for path in folder.glob(_unit("*"))]


# The two units behind a RootSocket.


def socket_texts(socket: RootSocket, layout: Layout, wanted: bool) -> dict[Path, str]:
    """Empty for a file that should not be there."""
    about = f"# {HEADER}\n[Unit]\nDescription={socket.description}\n"
    listen = f"[Socket]\nListenStream={socket.path}\nAccept=yes\nRemoveOnStop=yes\n\n"
    listen += "[Install]\nWantedBy=sockets.target\n"
    command = " ".join(map(exec_word, layout.agent_command(socket.command)))
    serve = f"CollectMode=inactive-or-failed\n\n[Service]\nExecStart={command}\nStandardInput=socket\n"
    units = {".socket": f"{about}\n{listen}", "@.service": f"{about}{serve}StandardOutput=journal\n"}
    return {KEPT / (socket.unit + suffix): text if wanted else "" for suffix, text in units.items()}


def is_owned_by_root(layout: Layout) -> bool:
    """Otherwise root would run code that another user can replace."""
    return not any(path.exists() and path.stat().st_uid for path in (layout.home, *layout.home.resolve().parents))


def socket_differs(socket: RootSocket, layout: Layout, wanted: bool) -> bool:
    is_listening = socket.path.exists() and (KEPT / "sockets.target.wants" / f"{socket.unit}.socket").is_symlink()
    units = socket_texts(socket, layout, wanted)
    return is_listening != wanted or any(files.read(path) != text for path, text in units.items())


def apply_socket(socket: RootSocket, layout: Layout, wanted: bool) -> None:
    """A daemon-reload takes the GPUs from other people's containers, and new units need none."""
    units, listener = socket_texts(socket, layout, wanted), f"{socket.unit}.socket"
    is_edited = wanted and any(files.read(path) not in ("", text) for path, text in units.items())
    if not wanted and (KEPT / listener).exists():
        systemctl("disable", "--now", "--no-reload", listener)
    for path, text in units.items():
        files.write_or_remove(path, text)
    if is_edited:
        reload()
    if wanted:
        systemctl("enable", "--no-reload", listener)
        systemctl("restart", listener)
