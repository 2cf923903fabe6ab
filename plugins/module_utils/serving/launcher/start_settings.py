"""What the launcher adds at each start: caches, a cap on compile jobs, open files, secrets and P2P settings.

None of it is in the launch, so a change here restarts no server. What the service sets itself always wins.
"""

from __future__ import annotations

import csv
import itertools
import os
import re
import shlex
import shutil
from pathlib import Path

from ...common import commands, files
from ...common.humanize import GIB
from ...system import docker, processes
from ...system.facts import Observed
from ...system.gpus import Gpu
from ...system.hardware import facts
from ...system.layout import Layout
from ...system.p2p import proof
from ..launch import jit
from ..launch.launch import CACHES, Launch
from ..launch.tuning import DISABLED, ENABLED
from . import image_probe

ENOUGH_FILES, MOST_FILES = 65535, 1 << 20
# API servers that run apart from the engines wait ten minutes for them. The service's health sets that limit.
ENGINE_WAIT = {"VLLM_ENGINE_READY_TIMEOUT_S": "86400"}
SEVERAL_API_SERVERS = ("--api-server-count", "--data-parallel-size")
# Even in eager mode, vLLM on a CPU compiles at the first request for log-probabilities, and crashes without g++.
NO_COMPILING = {"TORCHDYNAMO_DISABLE": "1"}
BYTECODE_FOLDER, NO_BYTECODE = "PYTHONPYCACHEPREFIX", "PYTHONDONTWRITEBYTECODE"
UNITS = "bkmgt"


def apply(launch: Launch, command: list[str], gpus: list[Gpu]) -> tuple[list[str], dict[str, str]]:
    """The command to run, and further variables for it."""
    if not launch.part.runs_vllm:
        return command, {}
    has_several = any(word.partition("=")[0] in SEVERAL_API_SERVERS for word in launch.argv)
    added = dict(ENGINE_WAIT if has_several or launch.env.get("VLLM_USE_RUST_FRONTEND") == "1" else {})
    is_eager_on_cpu = not gpus and "--enforce-eager" in launch.argv
    if not launch.container:
        added |= jit.cache_variables(launch.cache, jit.caches_outside_home()) | _jobs(launch, gpus)
        if is_eager_on_cpu and not shutil.which(launch.env.get("CXX", "g++"), path=launch.env.get("PATH")):
            added |= NO_COMPILING
        return command, {name: value for name, value in added.items() if name not in launch.env}

    options, rest = command[2 : command.index(launch.runtime)], command[command.index(launch.runtime) :]
    ours = {name: f"--env={name}={Path(launch.cache, folder)}" for name, folder in CACHES.items()}
    image, of_image = image_probe.of(launch, _values(options, "--user", "-u")), _image_variables(launch.runtime)
    soft, hard = image.soft_files, image.hard_files
    own = _variables([word for word in options if word not in ours.values()], launch.cache)
    mounted = jit.mounted_caches(_writable_targets(options), {"HOME": image.home, **of_image, **own})
    options = [word for word in options if word not in map(ours.get, [*mounted, *own])]

    added |= jit.cache_variables(launch.cache, (name for name in jit.CACHE_DEFAULTS if name not in {*mounted, *ours}))
    added |= _jobs(launch, gpus, _gib(_values(options, "--memory", "-m")))
    if is_eager_on_cpu and image.lacks_compiler and "CXX" not in own:
        added |= NO_COMPILING
    # Python then passes over the bytecode that an image has, so it is only for one that has little.
    if image.lacks_bytecode and BYTECODE_FOLDER not in of_image and NO_BYTECODE not in own:
        added |= {BYTECODE_FOLDER: f"{launch.cache}/bytecode", NO_BYTECODE: ""}
    options += [f"--env={name}={value}" for name, value in added.items() if name not in own]
    # Docker 29 gives 1024. Only the soft limit is raised: a daemon may have no right to raise the hard one.
    if soft < min(hard, ENOUGH_FILES) and not any(item.startswith("nofile=") for item in _values(options, "--ulimit")):
        options.append(f"--ulimit=nofile={min(hard, MOST_FILES)}:{hard}")
    return [*command[:2], *options, *rest], {}


def _jobs(launch: Launch, gpus: list[Gpu], limit_gib: float = 0) -> dict[str, str]:
    machine = Observed(cores=os.cpu_count() or 1, memory_gib=round(processes.memory("MemTotal") / GIB))
    return {"MAX_JOBS": str(jit.max_jobs(machine, gpus, launch.gpu_share, limit_gib))}


def _image_variables(image: str) -> dict[str, str]:
    listed = ((docker.inspect("images", image) or {}).get("Config") or {}).get("Env") or []
    return dict(item.partition("=")[::2] for item in listed)


def _variables(options: list[str], cwd: str) -> dict[str, str]:
    """As in Docker, --env wins over --env-file. One that takes its value from the launcher is empty."""
    texts = (files.read(Path(cwd, path)) for path in _values(options, "--env-file"))
    lines = [line.lstrip() for text in texts for line in text.splitlines()]
    return dict(item.partition("=")[::2] for item in (*lines, *_values(options, "--env", "-e")))


def _writable_targets(options: list[str]) -> list[str]:
    """Of the volumes that outlast the container."""
    found = []
    for parts in (volume.split(":") for volume in _values(options, "--volume", "-v")):
        if len(parts) > 1 and "ro" not in ",".join(parts[2:]).split(","):
            found.append(parts[1])
    for row in csv.reader(_values(options, "--mount")):
        fields = dict(field.partition("=")[::2] for field in row)
        is_read_only = fields.get("readonly", fields.get("ro", "0")) not in ("0", "false")
        if fields.keys() & {"source", "src"} and not is_read_only:
            found += [fields[key] for key in ("target", "dst", "destination") if key in fields]
    return found


def _values(options: list[str], *names: str) -> list[str]:
    """Docker takes --env=A, --env A, -e=A, -e A and -eA."""
    found = []
    for word, after in itertools.pairwise([*options, ""]):
        name, value = word.partition("=")[::2] if word.startswith("--") else (word[:2], word[2:].removeprefix("="))
        if name in names:
            found.append(after if word == name else value)
    return found


def _gib(sizes: list[str]) -> float:
    """The last of Docker's sizes, such as 110g. Zero: no limit."""
    found = re.match(rf"(\d+(?:\.\d+)?)([{UNITS}]?)", sizes[-1].lower()) if sizes else None
    return float(found[1]) * 1024.0 ** UNITS.index(found[2] or "b") / GIB if found else 0


# A boot can outdate a proof, with a new kernel or another card, long before a run sees it.

NO_CUSTOM_ALL_REDUCE = "--disable-custom-all-reduce"


def p2p_overrides(
    node: Layout, env: dict[str, str], command: list[str], own: list[Gpu]
) -> tuple[dict[str, str], list[str]]:
    """Variables and flags that turn P2P off for this start, if a proof turned it on and no longer holds."""
    if not ENABLED.items() <= env.items():
        return {}, []
    indexes = {gpu.index for gpu in own}
    proofs = [item for item in proof.latest(node, facts.read()) if indexes.issuperset(item.gpus.split(","))]
    if not proofs or any(item.is_current and item.verdict == "passed" for item in proofs):
        return {}, []
    return DISABLED, [] if NO_CUSTOM_ALL_REDUCE in command else [NO_CUSTOM_ALL_REDUCE]


# Handing secrets to a container on its input, because `docker inspect` prints its variables and gets pasted around.

SHELL = "/bin/sh"
# Only built-in commands: an image need not have others.
READ_AND_RUN = 'while IFS= read -r _line; do _all="$_all$_line\n"; done; eval "$_all"; exec "$@"'
TERMINAL = re.compile(r"--tty(=true)?|-[di]*t[di]*")


def secrets_on_input(
    command: list[str], image: str, secrets: dict[str, str], has_shell: bool = False
) -> tuple[list[str], str]:
    """The `docker run` to use in place of `command`, and its input. Without a shell in the image it stays as it is."""
    at = command.index(image)
    options = [word for word in command[:at] if word not in {f"--env={name}" for name in secrets}]
    if not secrets or any(map(TERMINAL.fullmatch, options)) or not (has_shell or _has_shell(image)):
        return command, ""
    start = [image, "-c", READ_AND_RUN, "sh", *_entrypoint(options, image)]
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in secrets.items())
    return [*options, "--interactive", f"--entrypoint={SHELL}", *start, *command[at + 1 :]], exports


def _entrypoint(options: list[str], image: str) -> list[str]:
    """Docker takes the last option, and otherwise the image's."""
    for before, word in reversed(list(itertools.pairwise(options))):
        if before == "--entrypoint" or word.startswith("--entrypoint="):
            return list(filter(None, [word.removeprefix("--entrypoint=")]))
    return list(docker.inspect("images", image)["Config"].get("Entrypoint") or [])


def _has_shell(image: str) -> bool:
    trial = ["docker", "run", "--rm", "--pull=never", "--network=none", f"--entrypoint={SHELL}", image, "-c", ":"]
    return commands.attempt(trial).returncode == 0
