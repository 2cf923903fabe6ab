"""What only a container of an image can tell. It is remembered, since a container delays each start."""

from __future__ import annotations

import contextlib
import json
import re
import shlex
from dataclasses import astuple, dataclass
from pathlib import Path

from ...common import commands, files
from ...common.text import bytes_or_empty
from ...system import processes
from ..launch.launch import Launch

PROBE_SECONDS = 60  # well within a start's stall_timeout
DOCKER_PID = Path("/var/run/docker.pid")
# An image that has only imported vLLM once has a little bytecode.
COUNT_BYTECODE = """
import glob, importlib.util
tops = [spec.submodule_search_locations[0] for spec in map(importlib.util.find_spec, ("vllm", "torch")) if spec]
def count(pattern): return sum(len(glob.glob(top + pattern)) for top in tops)
print("lacks bytecode" * (count("/*/__pycache__/*.pyc") < 0.9 * count("/*/*.py")))
"""
SCRIPT = (
    f'ulimit -Sn; ulimit -Hn; echo "$HOME"; python3 -B -c {shlex.quote(COUNT_BYTECODE)} 2>/dev/null; '
    'command -v "${CXX:-g++}" >/dev/null || echo lacks compiler'
)


@dataclass(frozen=True)
class ImageFacts:
    soft_files: int = 0  # Docker's limits on open files
    hard_files: int = 0
    home: str = ""
    lacks_bytecode: bool = False
    lacks_compiler: bool = False


def of(launch: Launch, users: list[str]) -> ImageFacts:
    """The defaults without a shell or an answer. The limits are the daemon's, so a new one is asked again."""
    key = [launch.runtime, users, processes.boot_id(), bytes_or_empty(DOCKER_PID).hex()]
    kept = files.read_json(_file(launch)) or {}
    if kept.get("key") == key:
        return ImageFacts(*kept["facts"])
    forget(launch)
    probe = ["docker", "run", "--rm", "--pull=never", "--network=none", *(f"--user={user}" for user in users)]
    try:
        output = commands.run([*probe, "--entrypoint=/bin/sh", launch.runtime, "-c", SCRIPT], timeout=PROBE_SECONDS)
    except commands.CommandError:
        output = ""
    if not (found := re.search(r"^(\d+)\n(\d+)\n(.*)", output, re.MULTILINE)):
        return ImageFacts()
    facts = ImageFacts(int(found[1]), int(found[2]), found[3], "lacks bytecode" in output, "lacks compiler" in output)
    with contextlib.suppress(OSError):  # it need not outlast a power cut
        _file(launch).write_text(json.dumps({"key": key, "facts": astuple(facts)}))
    return facts


def has_answered(launch: Launch) -> bool:
    return _file(launch).exists()


def forget(launch: Launch) -> None:
    files.discard(_file(launch))


def _file(launch: Launch) -> Path:
    """Beside the cache, where the container cannot write."""
    return Path(launch.cache).with_name("image.json")
