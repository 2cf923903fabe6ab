"""One run of the proof's script in a service's runtime. It ends in time even if a process cannot be killed."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

from ...common import commands, files, humanize
from ...common.humanize import GIB
from ...serving import sandbox
from ...serving.launch.launch import UNIT_PREFIX, Launch
from ...serving.launch.tuning import ENABLED, NCCL_CHOICES
from ...serving.state.revisions import account
from ...system import gpus, processes
from ...system.gpus import Gpu
from ...system.layout import Node
from ...system.p2p.proof import Proof

CONTAINER = UNIT_PREFIX + "p2p.proof"  # no service's name has a dot
MEMORY_PER_PROCESS = 2 * GIB
IMPORT_SECONDS = 300
MARK = "VLLM_FLEET_PROOF"  # a variable that finds every process again, orphans too


def run(node: Node, launch: Launch, own: list[Gpu], timeout: int) -> Proof:
    group, cap = ",".join(gpu.index for gpu in own), MEMORY_PER_PROCESS * (len(own) + 1)
    if processes.available_memory() < cap:
        return Proof(group, "skipped", [f"It needs {humanize.size(cap)} of free memory."])
    request = {"devices": [f"cuda:{index}" for index in range(len(own))], "backend": "nccl", "timeout": timeout}
    with tempfile.TemporaryDirectory(prefix="vllm-fleet-", ignore_cleanup_errors=True) as scratch:
        env = {**variables(launch, own, "/tmp" if launch.container else scratch), MARK: scratch}
        if launch.container:
            _remove_container()
            python = in_container(launch, own, env, cap)
        else:
            python = sandbox.python_in_environment(launch, cap, env)
            os.chown(scratch, account(launch).pw_uid, -1)
        command = [*python, "-c", node.script("prove_p2p.py").read_text()]
        try:
            output, ended = _output(command, request, IMPORT_SECONDS + 3 * timeout)
        finally:
            if launch.container:
                _remove_container()
            left = [item for item in processes.every() if processes.environment(item.pid).get(MARK) == scratch]
            processes.send(left, signal.SIGKILL)
            is_clean = processes.wait_until(lambda: not any(map(processes.is_alive, left)), 30)
    if not is_clean:
        return Proof(group, "failed", ["Its processes hang in the driver and cannot be killed. Reboot the node."])
    if not ended:
        return Proof(group, "failed", ["It hung."])
    if answers := [line.removeprefix(sandbox.MARK) for line in output.splitlines() if line.startswith(sandbox.MARK)]:
        return Proof(group, **json.loads(answers[-1]))
    return Proof(group, "skipped", [f"The runtime of {launch.name} gave no answer:", *output.splitlines()[-3:]])


def variables(launch: Launch, own: list[Gpu], home: str) -> dict[str, str]:
    """The service's, as they would be after a pass. Its cache may not exist yet."""
    kept = {name: value for name, value in launch.env.items() if not value.startswith(launch.cache)}
    return {
        **{name: value for name, value in kept.items() if name not in NCCL_CHOICES},
        **ENABLED,
        **dict.fromkeys(("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"), "lo"),
        **dict.fromkeys(("HOME", "TMPDIR"), home),
        "CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in own),
    }


def in_container(launch: Launch, own: list[Gpu], env: dict[str, str], cap: int) -> list[str]:
    options = [f"--name={CONTAINER}", "--init", "--ipc=host", f'--gpus="device={env["CUDA_VISIBLE_DEVICES"]}"']
    options += [f"--device={path}" for path in gpus.device_files(own)]
    command = sandbox.python_in_container(launch, cap, env, options)
    return [word for word in command if not (word.startswith("--mount=") and launch.cache in word)]


def _output(command: list[str], request: object, seconds: int) -> tuple[str, bool]:
    """And whether it has ended. Files stand in for pipes, which a hung child would hold open."""
    with tempfile.NamedTemporaryFile() as log, tempfile.TemporaryFile() as stdin:
        stdin.write(json.dumps(request).encode())
        stdin.seek(0)
        # pylint: disable-next=ansible-bad-function  # run_command needs a module, and waits for the end
        process = subprocess.Popen(command, cwd="/", stdin=stdin, stdout=log, stderr=log)
        try:
            ended = processes.wait_until(lambda: process.poll() is not None, seconds)
        finally:
            process.kill()
        return files.read(Path(log.name)), ended


def _remove_container() -> None:
    with contextlib.suppress(commands.CommandError):
        commands.run(["docker", "rm", "--force", CONTAINER], timeout=30)
