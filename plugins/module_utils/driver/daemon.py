"""Telling Docker of the toolkit.

A reload suffices for `runtimes`. But dockerd looks for the toolkit's hook only as it starts, so `--gpus` needs one
restart after the first installation (moby, daemon/nvidia_linux.go).
"""

from __future__ import annotations

import json
import shutil
import time
from pathlib import Path
from typing import Any

from ..artifacts import Progress
from ..errors import FleetError, caution
from ..node import commands, docker, docker_setup, files, processes
from ..node.layout import Node
from . import boot

CONFIG = Path("/etc/docker/daemon.json")
UNAWARE = Path("/run/vllm-fleet-docker-without-toolkit")  # names a run of dockerd that began before the toolkit came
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
    return None if _has_runtime() else text


def has_hook() -> bool:
    return shutil.which("nvidia-container-runtime-hook") is not None


def expect_toolkit() -> None:
    if docker.version() and not has_hook():
        files.write(UNAWARE, _invocation())


def needs_restart() -> bool:
    return bool(docker.version()) and (not has_hook() or (UNAWARE.exists() and files.read(UNAWARE) == _invocation()))


def require_restartable(allow_downtime: bool) -> None:
    if not _invocation():
        raise FleetError(
            "Docker does not run as docker.service; it may be a snap. Give it the toolkit yourself, and set "
            "nvidia_container_toolkit_manage: false."
        )
    running = _interrupted()
    names = {item["Name"].lstrip("/"): item for item in running}
    must = "Docker must restart once before it can hand out GPUs"
    if lost := sorted(name for name, item in names.items() if item["HostConfig"]["AutoRemove"]):
        raise FleetError(f"{must}, which would delete {', '.join(lost)}, started with --rm. Stop them yourself first.")
    if running and not allow_downtime:
        raise FleetError(
            f"{must}, which restarts {', '.join(sorted(names))}. Stop them, or pass -e vllm_allow_downtime=true."
        )


def configure(node: Node, allow_downtime: bool, progress: Progress) -> None:
    if not docker.version():
        progress("installing Docker")
        docker_setup.provide(node)
    verb = "restart" if needs_restart() else "reload"
    if verb == "restart":
        require_restartable(allow_downtime)  # again: the installation took a while
    backup = CONFIG.with_name(f"{CONFIG.name}.{time.strftime('%Y%m%d-%H%M%S')}.bak")
    if text := wanted_config():
        if CONFIG.exists():
            shutil.copy2(CONFIG, backup)
        files.write(CONFIG.resolve(), text, backup.stat().st_mode & 0o777 if backup.exists() else 0o644)
    elif verb == "reload" and _has_runtime():
        return
    progress(f"telling Docker to {verb}")
    stopped = _interrupted() if verb == "restart" else []
    try:
        commands.run(["systemctl", verb, "docker"])
        if not processes.wait_until(_has_runtime, 30):
            raise FleetError("it does not list the runtime")
    except FleetError as error:
        if text:
            shutil.copy2(backup, CONFIG) if backup.exists() else CONFIG.unlink()
            commands.run(["systemctl", "reset-failed", "docker"])
            commands.run(["systemctl", "start", "--no-block", "docker"])
        raise FleetError(
            f"Docker did not take the nvidia runtime, and {CONFIG} is as before: {error}\nSee `journalctl -u docker`."
        ) from None
    finally:
        _start_again(stopped)


def prepare_devices() -> None:
    boot.keep(boot.DEVICES, boot.devices())
    commands.run(["systemctl", "start", boot.DEVICES.name])


def _interrupted() -> list[Any]:
    """The containers that a restart of the daemon stops, the oldest first."""
    if docker.call("GET", "/info").get("LiveRestoreEnabled"):
        return []
    found = (docker.inspect("containers", item["Id"]) for item in docker.call("GET", "/containers/json"))
    return sorted(filter(None, found), key=lambda item: item["State"]["StartedAt"])


def _start_again(containers: list[Any]) -> None:
    """Docker itself starts only those with a restart policy."""
    if containers:
        processes.wait_until(docker.version, 60)
    for item in containers:
        try:
            docker.call("POST", f"/containers/{item['Id']}/start")
        except docker.DockerError as error:
            caution(f"The container {item['Name'].lstrip('/')} did not start again: {error}")


def _has_runtime() -> bool:
    return bool(docker.version()) and "nvidia" in docker.call("GET", "/info").get("Runtimes", {})


def _invocation() -> str:
    return commands.run(["systemctl", "show", "--value", "--property=InvocationID", "docker"]).strip()
