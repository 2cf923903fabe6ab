"""A container's options as a service's `container`, its GPUs and its address on the node."""

from __future__ import annotations

import posixpath
import re
from typing import Any

from ...config.container import FORMS, PORT, ULIMIT, VOLUME
from ..paste_context import MAX_DEPTH, PastedContainer, Scope, is_known, lacking, shown, target_of, unknown, with_tilde

# A managed container has its own answer to these.
REPLACED = (
    *("detach", "interactive", "tty", "rm", "init", "name", "restart", "pull", "replace", "quiet", "log-driver"),
    *("log-opt", "env", "env-file", "entrypoint", "gpus", "expose", "attach"),
)
PASSED_ON = (
    *("privileged", "cap-add", "cap-drop", "security-opt", "device", "group-add", "tmpfs", "cpus", "cpuset-cpus"),
    *("cpuset-mems", "add-host", "dns", "pid", "workdir", "hostname", "runtime", "oom-score-adj", "platform", "sysctl"),
)
CDI = "nvidia.com/gpu="


def on_node(path: str, folder: str) -> str:
    """A path from the root or from ~. The home folder stands in for a working folder that the paste does not give."""
    path = with_tilde(path.replace(unknown("PWD"), "."))
    if path.startswith(("/", "~/")) or path == "~" or not is_known(path):
        return path
    base = with_tilde(folder).replace(unknown("PWD"), "~")
    joined = posixpath.normpath(posixpath.join("/", base if is_known(base) else "~", path))
    return joined[1:] if joined.startswith("/~") else joined if base.startswith("/") else f"~/..{joined}"


def options(container: PastedContainer, scope: Scope, replaced: set[str], notes: list[str]) -> dict[str, Any]:
    """Without the volumes whose targets are in `replaced`."""
    found: dict[str, Any] = {"network": "bridge"}
    folder = _starting_folder(container, replaced, notes)
    for name, value in container.options:
        if name == "volume" and ":" in value and target_of(value) in replaced:
            continue
        key = name.replace("-", "_")
        is_gpu = value == "nvidia" or value.startswith((CDI, "/dev/nvidia"))
        is_ours = scope.is_ours and name in ("label", "mount")  # the models and the caches are mounted anew
        if name in REPLACED or is_ours or (name in ("runtime", "device") and is_gpu):
            continue
        limit, __, size = value.partition("=")
        if name in ("volume", "mount"):
            found.setdefault("volumes", []).extend(_volume(name, value, folder, notes))
        elif not is_known(value):
            notes.append(f"Not given: {lacking(value)} for the container's --{shown(name)}.")
        elif key in FORMS and FORMS[key].fits(value) and not value.startswith(("service:", "container:")):
            found[key] = value
        elif name == "pids-limit" and re.fullmatch(r"-1|[0-9]{1,6}", value):
            found[key] = int(value)
        elif name == "ulimit" and limit.isalpha() and ULIMIT.fits(size):
            found.setdefault("ulimits", {})[limit] = size if ":" in size or len(size) > 18 else int(size)
        elif name == "publish" and PORT.fits(value):
            found.setdefault("ports", []).append(value)
        elif name in PASSED_ON or scope.is_ours:
            found.setdefault("options", []).append(f"--{name}={value}" if value else f"--{name}")
        else:
            notes.append(f"Not carried over: the container's --{shown(name)[:40]}.")
    return found


def _starting_folder(container: PastedContainer, replaced: set[str], notes: list[str]) -> str:
    """Where the paste gives none, one that is deep enough for the volumes to keep their places among each other."""
    if not container.folder.startswith(unknown("PWD")):
        return container.folder
    way = container.folder.replace(unknown("PWD"), ".")
    sources = (source for target, source in container.relative.items() if target not in replaced)
    if not (
        depth := max((posixpath.normpath(f"{way}/{source}").split("/").count("..") for source in sources), default=0)
    ):
        return container.folder
    guess = "~" + "".join(f"/folder{level + 1}" for level in range(min(depth, MAX_DEPTH)))
    notes.append(f"Not given: the folder in which the volumes start, so {guess} is used. Name it with --folder.")
    return container.folder.replace(unknown("PWD"), guess)


def _volume(option: str, value: str, folder: str, notes: list[str]) -> list[str]:
    if option == "mount":
        fields = dict(field.strip('"').partition("=")[::2] for field in value.split(","))
        source = fields.get("source") or fields.get("src") or ""
        target = fields.get("target") or fields.get("dst") or fields.get("destination") or ""
        value = f"{source}:{target}" + (":ro" if {"readonly", "ro"} & fields.keys() else "")
    source, __, rest = value.partition(":")
    placed = source if re.fullmatch(r"\w[\w.-]*", source) else on_node(source, folder)
    if placed == "~" != with_tilde(source):  # a guess must not hand over the whole home folder
        placed = f"~/{posixpath.basename(rest.partition(':')[0].rstrip('/'))}"
    if not source or not is_known(placed + rest) or not VOLUME.fits(f"{placed}:{rest}"):
        notes.append(f"Not carried over: the volume {shown(value)[:200]}, which needs a full path on both sides.")
        return []
    if placed != with_tilde(source):
        notes.append(f"Guessed: the volume {shown(source)[:200]} is {placed[:200]} on the node.")
    return [f"{placed}:{rest}"]


def address(found: dict[str, Any], host: Any, port: Any, notes: list[str]) -> tuple[Any, Any]:
    """The node's address for a server that listens at `host` and `port` inside. Takes that entry out of the ports."""
    entries = [(entry, entry.removesuffix("/tcp").rsplit(":", 2)) for entry in found.pop("ports", [])]
    if found["network"] == "host":
        return host, port
    own = [parts for __, parts in entries if parts[-1] == str(port)]
    *place, outer = (own[0][:-1] if own else []) or [""]
    outer_port = int(outer) if re.fullmatch("[0-9]{1,5}", outer) else port
    if others := [entry for entry, parts in entries if not {str(port), str(outer_port)} & set(parts[-2:])]:
        found["ports"] = others
    if len(others) + len(own[:1]) < len(entries):
        notes.append("Not carried over: a second way to publish the server's port.")
    if not own:
        notes.append(f"Guessed: the container does not publish port {port}, so only the node itself can reach it.")
        return "127.0.0.1", port
    if outer_port != port:
        notes.append(f"Changed: port is {outer_port}, which the container published for its own {port}.")
    return place[0].strip("[]") if place else "0.0.0.0", outer_port


def gpus(container: PastedContainer, env: dict[str, str], notes: list[str]) -> list[str] | None:
    """Those that the container gets. None: all."""
    given = re.sub("[\"'\u201c\u201d\\\\]", "", container.last("gpus"))
    visible = env.pop("NVIDIA_VISIBLE_DEVICES", "all")
    chosen = [device.removeprefix(CDI) for device in container.all("device") if device.startswith(CDI)]
    if not is_known(given):
        notes.append(f"Not given: {lacking(given)} for the container's GPUs, so it gets all.")
    elif "device=" in given:
        chosen = [word for word in given.partition("device=")[2].split(",") if "=" not in word]
    elif count := re.fullmatch(r"(?:count=)?([1-9][0-9]?)", given):
        chosen = [str(index) for index in range(int(count[1]))]
    chosen = chosen or visible.split(",")
    return None if "all" in chosen else [] if chosen in (["none"], ["void"], [""]) else chosen


def hub_caches(volumes: list[str], env: dict[str, str]) -> list[str]:
    """The node's folders behind the Hugging Face cache of a container."""
    wanted = [env.get("HF_HUB_CACHE", ""), env.get("HF_HOME", ""), "/root/.cache/huggingface"]
    found = []
    for source, target, *__ in (volume.split(":") for volume in volumes if volume.startswith(("/", "~"))):
        target = target.rstrip("/")
        inside = [path[len(target) :] for path in wanted if path and f"{path}/".startswith(f"{target}/")]
        if inside or re.search(r"/huggingface(?:/hub)?$", target):
            found.append(source.rstrip("/") + "".join(inside[:1]))
    return found
