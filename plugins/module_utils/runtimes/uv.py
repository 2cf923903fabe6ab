"""Package sets: from requirements to hashes, and from hashes to an environment."""

from __future__ import annotations

import json
import os
import tempfile
import urllib.parse
from pathlib import Path
from typing import Any

from ..artifacts import Progress
from ..errors import FleetError
from ..node import commands, files, headroom, jobs, processes, tools
from ..node.layout import Node
from . import download
from .pins import EnvironmentPin, Package

# Stands for vllm_home in a lock, so that a wheel from the controller is found on a node with another one.
HOME_MARK = "file:///$VLLM_HOME"
TOML_TO_JSON = "import json, sys, tomli; json.dump(tomli.loads(sys.stdin.read()), sys.stdout, default=str)"


def environment(node: Node) -> dict[str, str]:
    own = {"UV_CACHE_DIR": str(node.home / "uv" / "cache"), "UV_PYTHON_INSTALL_DIR": str(node.home / "uv" / "python")}
    # Copies, because an edit to a linked file would reach every environment that shares it.
    return {**own, **tools.index_environment(node), "UV_LINK_MODE": "copy", "UV_NO_PROGRESS": "1", "NO_COLOR": "1"}


def resolve(node: Node, pin: EnvironmentPin, requirements: list[str]) -> tuple[dict[str, Package], int]:
    """The packages, and the bytes to download for them where the index says. Leaves nothing on the node."""
    with tempfile.TemporaryDirectory() as scratch:
        overrides = Path(scratch, "overrides.txt")
        overrides.write_text("\n".join(pin.wanted.overrides))
        command: list[str | Path] = [node.tool("uv"), "pip", "compile", "-", "--quiet", "--no-cache"]
        command += ["--format", "pylock.toml", "--python", node.tool("python"), "--python-version", pin.python]
        command += ["--overrides", overrides, *_index_options(node, pin)]
        try:
            pylock = commands.run(command, environment(node), Path("/"), "\n".join(requirements), timeout=3600)
        except commands.CommandError as error:
            raise FleetError(
                f"Cannot resolve {', '.join(requirements)} for Python {pin.python}:\n{error.output}\n"
                "Check the runtime's versions, its python, and its indexes."
            ) from None
        entries = json.loads(commands.run([node.tool("python"), "-c", TOML_TO_JSON], stdin=pylock)).get("packages", [])
        packages = {entry["name"]: _package(node, entry, Path(scratch)) for entry in entries}
    return packages, sum(max((file.get("size", 0) for file in _files(entry)), default=0) for entry in entries)


def create(node: Node, pin: EnvironmentPin, folder: Path, packages: dict[str, Package], progress: Progress) -> None:
    env = environment(node)
    # Not the first on the PATH: that may be in a home that the server's user cannot enter.
    own = commands.run([node.python, "-c", "import sys; print(*sys.version_info[:2], sep='.')"]).strip()
    python = [str(node.python.readlink())] if own == pin.python else [pin.python]
    try:
        commands.run([node.tool("uv"), "venv", "--no-project", "--relocatable", "--python", *python, folder], env)
    except commands.CommandError as error:
        raise FleetError(
            f"This node has Python {own}, and uv cannot get {pin.python}:\n{error.output}\nInstall that version, "
            "set UV_PYTHON_INSTALL_MIRROR in vllm_environment, or change the runtime's python."
        ) from None
    if packages:
        install(node, pin, folder, [_requirement(node, *item) for item in packages.items()], progress)


def install(node: Node, pin: EnvironmentPin, folder: Path, requirements: list[str], progress: Progress) -> None:
    """Just these, each checked against the hashes that it names."""

    def show(line: str) -> None:
        jobs.log_line(node, line)
        if line.startswith(("Downloading", "Building", "Prepared", "Installed")):
            progress(line[0].lower() + line[1:])

    command: list[str | Path] = [node.tool("uv"), "pip", "install", "--no-deps", "--compile-bytecode", "-r", "-"]
    command += ["--python", folder / "bin" / "python", *_index_options(node, pin)]
    if processes.available_memory() < headroom.AMPLE:  # uv starts a Python for each core to compile bytecode
        command = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *command]
    try:
        commands.follow(command, show, environment(node), Path("/"), "\n".join(requirements))
    except commands.CommandError as error:
        if "No space left" in error.output:
            raise FleetError(f"The disk that holds {node.home} is full. Free some space, or move vllm_home.") from None
        raise FleetError(
            f"Cannot install the pinned packages:\n{error.output}\n"
            "If a file is gone or has changed, -e vllm_update=SERVICE.runtime resolves the runtime afresh."
        ) from None


def _index_options(node: Node, pin: EnvironmentPin) -> list[str]:
    wanted = pin.wanted
    options = [f"--index={url}" for url in wanted.indexes]
    # A flag would hide the variable.
    inherited = tools.index_environment(node).get("UV_FIND_LINKS", "").split(",") if wanted.find_links else []
    links = [link if "://" in link else str(node.path(link)) for link in (*wanted.find_links, *inherited) if link]
    # PyTorch's indexes hold old copies of common packages, at which uv would otherwise stop looking.
    strategy = ["--index-strategy=unsafe-best-match"] if wanted.indexes else []
    return [*options, *(f"--find-links={link}" for link in links), *strategy]


def _files(entry: dict[str, Any]) -> list[dict[str, Any]]:
    return entry.get("wheels") or [entry[key] for key in ("archive", "sdist") if key in entry]


def _url(file: dict[str, Any]) -> str:
    return str(file.get("url") or Path("/", file["path"]).as_uri())


def _package(node: Node, entry: dict[str, Any], scratch: Path) -> Package:
    version = entry.get("version", "")
    if vcs := entry.get("vcs"):
        folder = f"#subdirectory={vcs['subdirectory']}" if "subdirectory" in vcs else ""
        return Package(version, f"git+{vcs['url']}@{vcs['commit-id']}{folder}")
    if not _files(entry):
        raise FleetError(f"{entry['name']} is a folder, which no hash can pin. Name a wheel, or use a source runtime.")
    hashes = sorted(file.get("hashes", {}).get("sha256") or _hash(node, _url(file), scratch) for file in _files(entry))
    url = _url(entry["archive"]).replace(node.home.as_uri() + "/", HOME_MARK + "/") if "archive" in entry else ""
    return Package(version, url, hashes)


def _hash(node: Node, url: str, scratch: Path) -> str:
    """For an index that publishes none."""
    if url.startswith("file:"):
        return files.sha256(Path(urllib.parse.unquote(urllib.parse.urlsplit(url).path)))
    download.fetch(node, url, scratch / "file")
    return files.sha256(scratch / "file")


def _requirement(node: Node, name: str, package: Package) -> str:
    origin = f" @ {package.url.replace(HOME_MARK, node.home.as_uri())}" if package.url else f"=={package.version}"
    return " ".join([name + origin, *(f"--hash=sha256:{digest}" for digest in package.sha256)])
