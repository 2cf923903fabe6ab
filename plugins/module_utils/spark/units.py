"""The two units behind page_cache.py."""

from __future__ import annotations

from pathlib import Path

from ..node import commands, files
from ..node.layout import Layout
from ..serve.supervisors.systemd import KEPT, reload
from ..serve.units import HEADER, exec_word
from .page_cache import SOCKET, UNIT

LISTENER = f"{UNIT}.socket"


def texts(layout: Layout, wanted: bool) -> dict[Path, str]:
    """Empty for a file that should not be there."""
    about = f"# {HEADER}\n[Unit]\nDescription=Drop the page cache before a vLLM server starts\n"
    listen = f"[Socket]\nListenStream={SOCKET}\nAccept=yes\nRemoveOnStop=yes\n\n[Install]\nWantedBy=sockets.target\n"
    command = " ".join(map(exec_word, layout.agent_command("drop-page-cache")))
    serve = f"CollectMode=inactive-or-failed\n\n[Service]\nExecStart={command}\nStandardInput=socket\n"
    units = {LISTENER: f"{about}\n{listen}", f"{UNIT}@.service": f"{about}{serve}StandardOutput=journal\n"}
    return {KEPT / name: text if wanted else "" for name, text in units.items()}


def is_listening() -> bool:
    return SOCKET.exists() and (KEPT / "sockets.target.wants" / LISTENER).is_symlink()


def apply(units: dict[Path, str]) -> None:
    """New units need no reload."""
    wanted = any(units.values())
    is_edited = wanted and any(files.read(path) not in ("", text) for path, text in units.items())
    if not wanted and (KEPT / LISTENER).exists():
        commands.run(["systemctl", "disable", "--now", "--no-reload", LISTENER])
    for path, text in units.items():
        if text:
            files.write(path, text)
        else:
            path.unlink(missing_ok=True)
    if is_edited:
        reload()
    if wanted:
        commands.run(["systemctl", "enable", "--no-reload", LISTENER])
        commands.run(["systemctl", "restart", LISTENER])
