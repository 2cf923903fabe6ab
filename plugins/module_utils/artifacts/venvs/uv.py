"""Package sets: from requirements to hashes, and from hashes to an environment."""

from __future__ import annotations

import contextlib
import json
import os
import re
import tempfile
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...common import commands, files
from ...common.errors import FleetError
from ...common.humanize import Progress
from ...system import headroom, jobs, processes, tools
from ...system.layout import Node
from .. import download
from . import indexes
from .indexes import NO_SOLUTION
from .pins import JIT_CACHE, KERNELS, EnvironmentPin, PackagePin

# Stands for vllm_home in a lock, so that a wheel from the controller is found on a node with another one.
HOME_MARK = "file:///$VLLM_HOME"
LACKING = (
    r"(?:no versions? of|only|Hash mismatch for) `?([\w.-]+)(?:\[[^\]]*\])?(?:\{[^}]*\})?[=<>]=?([\w.+!]+)",
    r"([\w.-]+)(?:\[[^\]]*\])?(?:\{[^}]*\})? ()was not found in the",
    r"([\w.-]+)(?:\{[^}]*\})?==([\w.+!]+) has no (?:usable )?wheels",
)
SHADOWED = re.compile(r"hint: `([\w.-]+)` was found on (\S+), but not at the requested version.*", re.DOTALL)
# From source, FlashInfer would otherwise install packages of its own choice and compile its expert-parallel backends.
FLASHINFER_PACKAGING = {"FLASHINFER_BUILD_NO_PIP": "1", "BUILD_NVEP": "0"}
OTHER_KERNELS = (
    "If this node cannot reach FlashInfer's kernels, name a mirror as the runtime's flashinfer_index, or set that to "
    "none and let the first start compile them."
)
TOML_TO_JSON = "import json, sys, tomli; json.dump(tomli.loads(sys.stdin.read()), sys.stdout, default=str)"


class Unsatisfiable(FleetError):
    """The indexes have answered, and no set of their packages fits."""


def environment(node: Node) -> dict[str, str]:
    own = {"UV_CACHE_DIR": str(node.home / "uv" / "cache"), "UV_PYTHON_INSTALL_DIR": str(node.home / "uv" / "python")}
    own.update(FLASHINFER_PACKAGING)
    # Copies, because an edit to a linked file would reach every environment that shares it.
    return {**own, **tools.index_environment(node), "UV_LINK_MODE": "copy", "UV_NO_PROGRESS": "1", "NO_COLOR": "1"}


@contextlib.contextmanager
def sources_of(node: Node, pin: EnvironmentPin) -> Iterator[indexes.Sources]:
    with tempfile.TemporaryDirectory() as scratch:
        yield indexes.Sources(node, pin, environment(node), Path(scratch))


def resolve(
    node: Node, pin: EnvironmentPin, requirements: list[str], overrides: Sequence[str] = ()
) -> tuple[dict[str, PackagePin], int]:
    """The packages, and the bytes to download for them where the index says. Leaves nothing on the node."""
    with sources_of(node, pin) as sources:
        files.write(sources.scratch / "overrides.txt", "\n".join([*pin.wanted.overrides, *overrides]))
        sources.add_pytorchs(indexes.BUILT_BY_PYTORCH)
        options = ["--overrides", f"{sources.scratch}/overrides.txt"]
        entries = _solve(sources, requirements, options)
        if torch := _pytorchs_own(sources, entries):
            with contextlib.suppress(Unsatisfiable):
                entries = _solve(sources, [*requirements, torch], options)
        packages = {entry["name"]: _package(sources, entry) for entry in entries}
        return packages, sum(_size(sources, entry) for entry in entries)


def _solve(sources: indexes.Sources, requirements: list[str], options: list[str]) -> list[dict[str, Any]]:
    """PyTorch's index is also asked for what no other has, as a nightly's libraries."""
    try:
        return _compile(sources.node, sources.pin, requirements, options, sources.variables)
    except commands.CommandError as error:
        lacking = _lacking(error)
        # The torch that the runtime's cuda has chosen can need a build of Triton that exists only beside it.
        own = [name for name, version in lacking.items() if name in indexes.BUILT_BY_PYTORCH and "+" in version]
        if sources.add_pytorchs(lacking) or (sources.pin.wanted.cuda and sources.add_pytorchs(own, True)):
            return _solve(sources, requirements, options)
        named = ", ".join(requirements if len(requirements) <= 6 else ["the runtime's packages"])
        fix = "Check the runtime's versions, its python, and its indexes."
        if shadowed := SHADOWED.search(error.full_output):
            origin = "find_links" if str(sources.scratch) in shadowed[2] else shadowed[2]
            fix = (
                f"{shadowed[1]} is in {origin}, so no other index is asked for it. Put a matching version there, or "
                f'name a wheel in the runtime\'s overrides: "{shadowed[1]} @ URL".'
            )
        raise (Unsatisfiable if NO_SOLUTION in error.full_output else FleetError)(
            f"Cannot resolve {named} for Python {sources.pin.python}:\n{SHADOWED.sub('', error.output).strip()}\n{fix}"
        ) from None


def _pytorchs_own(sources: indexes.Sources, entries: list[dict[str, Any]]) -> str:
    """uv falls back to the default index's torch if the one in a named index needs a library that it has not seen."""
    version = next((entry.get("version", "") for entry in entries if entry["name"] == "torch"), "")
    for index in sources.indexes.pytorch if version and "+" not in version else ():
        if "+" in (build := offered(sources.node, sources.pin, index, f"torch=={version}")):
            return f"torch=={build}"
    return ""


def offered(node: Node, pin: EnvironmentPin, index: str, requirement: str, *options: str) -> str:
    """The version that this one index has for the node, or nothing."""
    env = indexes.without_sources(environment(node))
    alone = ["--no-deps", "--no-config", "--only-binary=:all:", f"--default-index={index}", *options]
    try:
        return str(_compile(node, pin, [requirement], alone, env)[0]["version"])
    except commands.CommandError as error:
        if NO_SOLUTION in error.full_output:
            return ""
        raise FleetError(
            f"Cannot read {index}:\n{error.output}\nCheck the node's network, or name a mirror as torch_index."
        ) from None


def _compile(
    node: Node, pin: EnvironmentPin, requirements: list[str], options: list[str], env: dict[str, str]
) -> list[dict[str, Any]]:
    command: list[str | Path] = [node.tool("uv"), "pip", "compile", "-", "--quiet", "--no-cache", *options]
    command += ["--format", "pylock.toml", "--python", node.tool("python"), "--python-version", pin.python]
    pylock = commands.run(command, env, Path("/"), "\n".join(requirements), timeout=3600)
    return list(json.loads(commands.run([node.tool("python"), "-c", TOML_TO_JSON], stdin=pylock)).get("packages", []))


def create(
    node: Node,
    pin: EnvironmentPin,
    folder: Path,
    packages: dict[str, PackagePin],
    progress: Progress,
    bytecode: bool = True,
) -> None:
    env = environment(node)
    # Not the first on the PATH: that may be in a home that the server's user cannot enter.
    own = commands.run([node.python, "-c", "import sys; print(*sys.version_info[:2], sep='.')"]).strip()
    python = node.python.readlink() if own == pin.python else pin.python
    try:
        commands.run([node.tool("uv"), "venv", "--no-project", "--relocatable", "--python", python, folder], env)
    except commands.CommandError as error:
        raise FleetError(
            f"This node has Python {own}, and uv cannot get {pin.python}:\n{error.output}\nInstall that version, "
            "set UV_PYTHON_INSTALL_MIRROR in vllm_environment, or change the runtime's python."
        ) from None
    if packages:
        install(node, pin, folder, [_requirement(node, *item) for item in packages.items()], progress, bytecode)


def install(
    node: Node, pin: EnvironmentPin, folder: Path, requirements: list[str], progress: Progress, bytecode: bool = True
) -> None:
    """Just these, each checked against the hashes that it names. A server's user could not write the bytecode."""
    bytecode = bytecode and node.environment.get("UV_COMPILE_BYTECODE", "").lower() not in ("0", "false")

    def show(line: str) -> None:
        jobs.log_line(node, line)
        if line.startswith(("Downloading", "Building", "Prepared", "Installed")):
            progress("compiling bytecode" if bytecode and line.startswith("Installed") else line[0].lower() + line[1:])

    command: list[str | Path] = [node.tool("uv"), "pip", "install", "--no-deps", "-r", "-"]
    command += ["--compile-bytecode"] if bytecode else []
    command += ["--python", folder / "bin" / "python"]
    if processes.available_memory() < headroom.AMPLE:  # uv starts a Python for each core to compile bytecode
        command = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *command]
    rest, elsewhere = {indexes.name_in(item): item for item in requirements}, list[str]()
    try:
        with sources_of(node, pin) as sources:
            sources.add_pytorchs(name for name in indexes.BUILT_BY_PYTORCH if "+" in rest.get(name, ""))
            while rest:
                try:
                    commands.follow(command, show, sources.variables, Path("/"), "\n".join(rest.values()))
                    break
                except commands.CommandError as error:
                    # A pin stays good when a private index gains the name.
                    if not (moved := [name for name in _lacking(error) if "--hash" in rest.get(name, "")]):
                        raise
                    if any(name.startswith(JIT_CACHE) for name in moved):  # uv would name one of its parts each time
                        moved = list({*moved, *(name for name in rest if name.startswith(JIT_CACHE))})
                    elsewhere += map(rest.pop, moved)
        if elsewhere:
            command += _from_any_index(node, pin, elsewhere)
            commands.follow(command, show, environment(node), Path("/"), "\n".join(elsewhere))
    except commands.CommandError as error:
        if "No space left" in error.output:
            raise FleetError(f"The disk that holds {node.home} is full. Free some space, or move vllm_home.") from None
        is_about_kernels = "flashinfer" in error.output and any(item.startswith(KERNELS) for item in elsewhere)
        raise FleetError(
            f"Cannot install the pinned packages:\n{error.output}\n{OTHER_KERNELS + ' ' if is_about_kernels else ''}"
            "If a file is gone or has changed, -e vllm_update=SERVICE.runtime resolves the runtime afresh."
        ) from None


def _from_any_index(node: Node, pin: EnvironmentPin, requirements: list[str]) -> list[str]:
    """For pinned wheels only: their hashes decide, and nothing is built, which would fetch packages without hashes."""
    wanted = pin.wanted
    urls = [*([pin.torch_index] if wanted.cuda else []), *wanted.indexes]
    urls += filter(None, (pin.kernel_index(item.split()[0]) for item in requirements if item.startswith(KERNELS)))
    # A flag would hide the variable.
    inherited = tools.index_environment(node).get("UV_FIND_LINKS", "").split(",") if wanted.find_links else []
    links = [link if "://" in link else str(node.path(link)) for link in (*wanted.find_links, *inherited) if link]
    options = [*(f"--index={url}" for url in dict.fromkeys(urls)), *(f"--find-links={link}" for link in links)]
    # A page in uv's cache can be older than the pin. Offline, uv refuses the option.
    if environment(node).get("UV_OFFLINE", "").lower() in ("", "0", "false"):
        options += [f"--refresh-package={indexes.name_in(item)}" for item in requirements]
    return [*options, "--index-strategy=unsafe-best-match", "--require-hashes", "--no-build"]


def _lacking(error: commands.CommandError) -> dict[str, str]:
    """The names that uv could not get, each with the version if it tells one."""
    found = (re.findall(pattern, " ".join(error.full_output.split())) for pattern in LACKING)
    return {indexes.name_in(name): version for matches in found for name, version in matches}


def _files(entry: dict[str, Any]) -> list[dict[str, Any]]:
    return entry.get("wheels") or [entry[key] for key in ("archive", "sdist") if key in entry]


def _size(sources: indexes.Sources, entry: dict[str, Any]) -> int:
    """FlashInfer's index tells no sizes. Its kernels count double, as they unpack to four times their size, not two."""
    if entry["name"].startswith(KERNELS) and (found := _files(entry)):
        return 2 * int(found[0].get("size") or download.size(sources.node, sources.with_login(_url(found[0]))))
    return int(max((file.get("size", 0) for file in _files(entry)), default=0))


def _url(file: dict[str, Any]) -> str:
    return str(file.get("url") or Path("/", file["path"]).as_uri())


def _package(sources: indexes.Sources, entry: dict[str, Any]) -> PackagePin:
    node, version = sources.node, entry.get("version", "")
    if vcs := entry.get("vcs"):
        folder = f"#subdirectory={vcs['subdirectory']}" if "subdirectory" in vcs else ""
        return PackagePin(version, f"git+{vcs['url']}@{vcs['commit-id']}{folder}")
    if not _files(entry):
        raise FleetError(
            f"{entry['name']} is a folder, which cannot be pinned by a hash. Name a wheel, or use a source runtime."
        )
    hashes = sorted(file.get("hashes", {}).get("sha256") or _hash(sources, _url(file)) for file in _files(entry))
    url = _url(entry["archive"]).replace(node.home.as_uri() + "/", HOME_MARK + "/") if "archive" in entry else ""
    return PackagePin(version, url, hashes)


def _hash(sources: indexes.Sources, url: str) -> str:
    """For an index that publishes none."""
    if url.startswith("file:"):
        return files.sha256(Path(urllib.parse.unquote(urllib.parse.urlsplit(url).path)))
    download.fetch(sources.node, sources.with_login(url), sources.scratch / "file")
    return files.sha256(sources.scratch / "file")


def _requirement(node: Node, name: str, package: PackagePin) -> str:
    origin = f" @ {package.url.replace(HOME_MARK, node.home.as_uri())}" if package.url else f"=={package.version}"
    return " ".join([name + origin, *(f"--hash=sha256:{digest}" for digest in package.sha256)])
