"""Telling Docker of the toolkit, by a reload. system/docker.py says how servers then get their GPUs."""

from __future__ import annotations

import json
import shutil
import time
from pathlib import Path

from ...common import commands, files
from ...common.errors import FleetError, warn_user
from ...common.humanize import Progress
from ...system import docker, docker_setup, processes
from ...system.layout import Node
from . import boot

CONFIG = Path("/etc/docker/daemon.json")
RUNTIME = {"args": [], "path": "nvidia-container-runtime"}


def merged(old: bytes) -> str | None:
    """None if it has the runtime already."""
    try:
        config = json.loads(old.decode("utf-8-sig").strip() or "{}")
        if not isinstance(config, dict) or not isinstance(runtimes := config.get("runtimes") or {}, dict):
            raise ValueError("it and its runtimes should be objects")
    except (ValueError, RecursionError) as error:
        raise FleetError(f"{CONFIG} is not valid ({error}), and was left as it is. Repair it and run again.") from None
    if "nvidia" in runtimes:
        return None
    return json.dumps({**config, "runtimes": {**runtimes, "nvidia": RUNTIME}}, indent=4, ensure_ascii=False) + "\n"


def wanted_config() -> str | None:
    """A runtime that dockerd has from its command line must not be in the file too."""
    text = merged(CONFIG.read_bytes() if CONFIG.exists() else b"")
    return None if docker.has_nvidia_runtime() else text


def has_hook() -> bool:
    return shutil.which("nvidia-container-runtime-hook") is not None


def expect_toolkit() -> None:
    if docker.version() and not has_hook():
        files.write(docker.TOOLKIT_CAME_LATE, "")
        warn_user("Docker is not restarted. Until it is, your own containers need --runtime=nvidia in place of --gpus.")


def require_reloadable() -> None:
    if commands.attempt(["systemctl", "is-active", "docker"]).returncode:
        raise FleetError(
            "Docker does not run as docker.service, so it cannot be told of the container toolkit. Give it the toolkit "
            "yourself, and set nvidia_container_toolkit_manage: false."
        )


def configure(node: Node, progress: Progress) -> None:
    if not docker.version():
        progress("installing Docker")
        docker_setup.provide(node)
    backup = CONFIG.with_name(f"{CONFIG.name}.{time.strftime('%Y%m%d-%H%M%S')}.bak")
    if text := wanted_config():
        if CONFIG.exists():
            shutil.copy2(CONFIG, backup)
        files.write(CONFIG.resolve(), text, backup.stat().st_mode & 0o777 if backup.exists() else 0o644)
    elif docker.has_nvidia_runtime():
        return
    progress("telling Docker to reload")
    try:
        commands.run(["systemctl", "reload", "docker"])
        if not processes.wait_until(docker.has_nvidia_runtime, 30):
            raise FleetError("it does not list the runtime")
    except FleetError as error:
        if text:
            shutil.copy2(backup, CONFIG) if backup.exists() else CONFIG.unlink()
        raise FleetError(
            f"Docker did not accept the nvidia runtime, and {CONFIG} is as before: {error}\nSee `journalctl -u docker`."
        ) from None


def prepare_devices() -> None:
    boot.keep(boot.DEVICES, boot.devices())
    commands.run(["systemctl", "start", boot.DEVICES.name])
