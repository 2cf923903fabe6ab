"""Someone else's server: naming it, stopping it with consent, and bringing it back."""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from ...common import files
from ...system import device_access, docker, processes
from ...system.layout import can_use_systemd
from ..state.units import STOP_GRACE
from ..supervisors import systemd

CONTAINER_ID = re.compile(r"docker[-/]([0-9a-f]{64})")
SERVICE = re.compile(r"(?m)/(?:system\.slice|user@(\d+)\.service)/(?:[^/\n]+\.slice/)*([^/\n]+\.service)$")
WRAPPERS = ("sh", "bash", "dash", "env", "uv", "sudo", "nohup", "tee")
VLLM = re.compile(r"(^|/)vllm$|^vllm\.entrypoints\.|^VLLM::")


class UnmanagedServer(Protocol):
    @property
    def label(self) -> str:
        """Without its arguments, which may hold a key."""

    @property
    def names(self) -> list[str]:
        """What vllm_replace may call it. The first is the most exact."""

    def is_running(self) -> bool: ...

    def preserve(self) -> None:
        """Save what a stop would destroy."""

    def stop(self) -> None:
        """It may have stopped already."""

    def bring_back(self) -> None: ...

    def retire(self) -> bool:
        """Keep it from returning at the next boot. False if something unknown, such as a script, may start it."""


@dataclass(frozen=True)
class Unit:
    name: str
    transient: Command | None = None  # systemd forgets a unit of systemd-run's once it stops
    uid: int | None = None  # for one of `systemctl --user`

    @property
    def label(self) -> str:
        return f"the unit {self.name}" + ("" if self.uid is None else f" of user {self.uid}")

    @property
    def names(self) -> list[str]:
        return [self.name, self.name.removesuffix(".service")]

    def is_running(self) -> bool:
        return systemd.is_running(self.name, self.uid)

    def preserve(self) -> None:
        """A unit is made to be stopped and started."""

    def stop(self) -> None:
        systemd.stop(self.name, self.uid)

    def bring_back(self) -> None:
        if self.transient:
            self.transient.bring_back()
        else:
            systemd.systemctl("start", "--no-block", self.name, uid=self.uid)

    def retire(self) -> bool:
        if not self.transient:
            device_access.protect()  # disabling reloads
            systemd.systemctl("disable", self.name, uid=self.uid)
        return not self.transient


@dataclass(frozen=True)
class Container:
    """Docker deletes one with --rm as it stops. A stopped copy then holds its files and its anonymous volumes."""

    details: Any
    by_hand: list[Command] = field(default_factory=list)  # servers that `docker exec` has started in it

    @property
    def label(self) -> str:
        return f"the container {self.names[0]}"

    @property
    def names(self) -> list[str]:
        return [self.details["Name"].lstrip("/"), self.details["Id"][:12]]

    def is_running(self) -> bool:
        return bool(docker.main_pid(self.names[0]))

    def preserve(self) -> None:
        if not self.details["HostConfig"]["AutoRemove"] or docker.inspect("containers", self._copy):
            return
        identity, store = self.details["Id"], docker.root_folder()
        size = docker.call("GET", f"/containers/{identity}/json", size=1).get("SizeRw", 0)
        files.require_space(store, size, f"a copy of {self.label}, which has --rm", "stop it yourself")
        (image,) = docker.stream("/commit", None, container=identity)
        docker.call("POST", "/containers/create", self._recipe(image["Id"], False), name=self._copy)
        os.sync()

    def stop(self) -> None:
        identity = self.details["Id"]
        if docker.main_pid(identity):
            docker.call("POST", f"/containers/{identity}/stop", t=STOP_GRACE)
        if self.details["HostConfig"]["AutoRemove"]:
            processes.wait_until(lambda: not docker.inspect("containers", identity), STOP_GRACE)

    def bring_back(self) -> None:
        name, copy = self.names[0], docker.inspect("containers", self._copy)
        if copy and not docker.inspect("containers", name):
            docker.call("POST", "/containers/create", self._recipe(copy["Image"], True), name=name)
        docker.call("POST", f"/containers/{name}/start")
        if copy:
            docker.call("DELETE", f"/containers/{self._copy}")
        for server in [] if servers_in(docker.inspect("containers", name)) else self.by_hand:
            env = [f"{key}={value}" for key, value in server.env.items()]
            words = server.again(server.output if server.output.startswith("/") else os.devnull)
            request = {"Cmd": words, "Env": env, "WorkingDir": server.folder, "User": f"{server.uid}:{server.gid}"}
            made = docker.call("POST", f"/containers/{name}/exec", request)
            docker.call("POST", f"/exec/{made['Id']}/start", {"Detach": True})

    def retire(self) -> bool:
        # Docker's own start revives both after a `docker stop`: the second unless its status was 0.
        if self.details["HostConfig"]["RestartPolicy"]["Name"] in ("always", "on-failure"):
            policy = {"RestartPolicy": {"Name": "unless-stopped"}}
            docker.call("POST", f"/containers/{self.details['Id']}/update", policy)
        if docker.inspect("containers", self._copy) and not docker.inspect("containers", self.names[0]):
            docker.call("POST", f"/containers/{self._copy}/rename", name=self.names[0])
        return False

    @property
    def _copy(self) -> str:
        return "-copy-".join(self.names)

    def _recipe(self, image: str, is_removed: bool) -> dict[str, Any]:
        """The same container from another image, with its anonymous volumes given by name."""
        host = self.details["HostConfig"]
        volumes = {mount["Destination"]: mount for mount in self.details["Mounts"] if mount["Type"] == "volume"}
        binds, mounts = list(host.get("Binds") or []), []
        for mount in host.get("Mounts") or []:
            volume = volumes.pop(posixpath.normpath(mount["Target"]), None)
            mounts.append({**mount, "Source": volume["Name"]} if volume else mount)
        bound = {posixpath.normpath(bind.split(":")[1]) for bind in binds if ":" in bind}
        binds += [
            f"{volume['Name']}:{target}:{'rw' if volume['RW'] else 'ro'}"
            for target, volume in volumes.items()
            if target not in bound
        ]
        host = {**host, "Binds": binds, "Mounts": mounts, "AutoRemove": is_removed}
        return {**self.details["Config"], "Image": image, "HostConfig": host}


@dataclass(frozen=True)
class Command:
    pid: int
    argv: list[str]
    program: str
    env: dict[str, str]
    folder: str
    output: str
    uid: int
    gid: int
    groups: list[int]
    birth: str  # tells it from a later process with its pid

    @classmethod
    def of(cls, pid: int) -> Command:
        status = dict(line.split(":", 1) for line in processes.text(pid, "status").splitlines())
        uid, gid, groups = ([int(number) for number in status[key].split()] for key in ("Uid", "Gid", "Groups"))
        program, folder, output = (processes.links(pid, name)[0] for name in ("exe", "cwd", "fd/1"))
        argv, env = processes.argv(pid), processes.environment(pid)
        return cls(pid, argv, program, env, folder, output, uid[0], gid[0], groups, _birth(pid))

    @property
    def label(self) -> str:
        words = [Path(word).name for word in self.argv[:3] if not word.startswith("-")]
        shown = words if any(map(VLLM.search, self.argv[:3])) else words[:1]
        return f"the process {self.pid} ({' '.join(shown)})"

    @property
    def names(self) -> list[str]:
        return [str(self.pid), *(Path(word).name for word in self.argv[:1])]

    def is_running(self) -> bool:
        return _birth(self.pid) == self.birth

    def preserve(self) -> None:
        """`of` has read all that it takes."""

    def stop(self) -> None:
        if self.is_running():
            processes.end(processes.tree([self.pid]), STOP_GRACE)

    def again(self, log: str) -> list[str]:
        """The shell opens the log, so that happens as the server's user and not as root."""
        return ["/bin/bash", "-c", 'exec -a "$3" "$2" "${@:4}" >>"$1" 2>&1', "bash", log, self.program, *self.argv]

    def bring_back(self) -> None:
        if any(processes.argv(process.pid) == self.argv for process in processes.every()):  # as from its own @reboot
            return
        command = self.again(self.output if Path(self.output).is_file() else os.devnull)
        # Root is given up before anything runs with this environment.
        identity: Any = {"user": self.uid, "group": self.gid, "extra_groups": self.groups} if os.geteuid() == 0 else {}
        quiet: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        # pylint: disable-next=ansible-bad-function  # run_command needs a module, and waits for the end
        subprocess.Popen(command, env=self.env, cwd=self.folder, start_new_session=True, **identity, **quiet)

    def retire(self) -> bool:
        return False


def server_arguments(argv: list[str]) -> list[str] | None:
    """What follows `vllm serve`. None for any other process, a shell or a docker client that names it included."""
    if not argv or not re.fullmatch(r"python[\d.]*|vllm", Path(argv[0]).name):
        return None
    for index, word in enumerate(argv[:6]):
        if re.fullmatch(r"(.*/)?vllm[./]entrypoints[./][\w./]*api_server(\.py)?", word):
            return argv[index + 1 :]
        if (Path(word).name == "vllm" or word == "vllm.entrypoints.cli.main") and argv[index + 1 :][:1] == ["serve"]:
            return argv[index + 2 :]
    return None


def is_vllm(pid: int) -> bool:
    """A server, a part of one, or an engine that has outlived it. Not a training job that uses vLLM."""
    chain = [processes.argv(each) or [""] for each in processes.ancestors(pid)]
    above = [argv for argv in chain if not argv[0].startswith("VLLM::")]
    is_orphan = len(above) == 1 < len(chain) and Path(above[0][0]).name in ("init", "systemd")
    return is_orphan or any(server_arguments(argv) is not None for argv in chain)


def servers_in(details: Any) -> list[int]:
    """A container's vLLM servers, without their forked workers."""
    inside = (item for item in processes.every() if details and details["Id"] in processes.text(item.pid, "cgroup"))
    found = {item.pid: item.parent for item in inside if server_arguments(processes.argv(item.pid)) is not None}
    return [pid for pid, parent in found.items() if parent not in found]


def owning(pid: int) -> UnmanagedServer | None:
    """What must be stopped to end this process for good. None if it is gone, or this user may not see it."""
    match = CONTAINER_ID.search(processes.text(pid, "cgroup"))
    if match and (details := docker.inspect("containers", match[1])):
        return running(details)
    chain = processes.ancestors(pid)
    while len(chain) > 1 and any(map(VLLM.search, processes.argv(chain[1])[:3])):  # from a worker up to its server
        chain = chain[1:]
    with contextlib.suppress(OSError, KeyError, IndexError):
        return _unit(chain) or Command.of(chain[0])
    return None


def running(details: Any) -> UnmanagedServer:
    """The container, or the unit that runs it and would only start it again."""
    name = details["Name"].lstrip("/")
    by_hand = [pid for pid in servers_in(details) if details["State"]["Pid"] not in processes.ancestors(pid)]
    container = Container(details, [Command.of(pid) for pid in by_hand])
    for process in processes.every():
        words = processes.argv(process.pid)
        is_client = words and Path(words[0]).name == "docker"
        if is_client and {"run", "start"} & set(words) and {name, f"--name={name}"} & set(words):
            return _unit(processes.ancestors(process.pid)) or container
    return container


def _birth(pid: int) -> str:
    process = processes.get(pid)
    return f"{processes.boot_id()} {process.started}" if process else ""


def _unit(chain: list[int]) -> Unit | None:
    """Only if the unit exists to run this process. What is started from sshd or cron runs in their units too."""
    match = SERVICE.search(processes.text(chain[0], "cgroup"))
    if not match or not can_use_systemd():
        return None
    name, uid = match[2], int(match[1]) if match[1] else None
    if not systemd.is_running(name, uid):  # as when it is a unit inside a container
        return None
    shown = systemd.show([name], "MainPID", "Transient", uid=uid)[0]
    main = int(shown["MainPID"])
    between = chain[1 : chain.index(main) + 1] if main in chain else None
    if between is None or any(Path(next(iter(processes.argv(pid)), "")).name not in WRAPPERS for pid in between):
        return None
    return Unit(name, Command.of(main) if shown["Transient"] == "yes" else None, uid)
