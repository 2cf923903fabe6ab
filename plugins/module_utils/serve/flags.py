"""Letting the staged vLLM judge a service's flags, without a GPU and without a model."""

from __future__ import annotations

import itertools
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from .. import records
from ..errors import FleetError
from ..node import commands, files, processes
from ..node.layout import Node, own_scope
from .launch import Launch
from .revisions import account

MEMORY_CAP = 3 * processes.GIB  # importing vLLM takes about half of it
HEADROOM = MEMORY_CAP + 2 * processes.GIB
TIMEOUT = 300
BLIND = {"CUDA_VISIBLE_DEVICES": "", "VLLM_TARGET_DEVICE": "cpu"}
FILE_OPTIONS = ("-v", "--volume", "--mount", "--user", "-w", "--workdir")  # flags can name files in the container
MARK = "VERDICT "  # before the script's answer, among whatever vLLM prints


@dataclass(frozen=True)
class Verdict:
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    skipped: str = ""


def is_affordable(node: Node, launch: Launch) -> bool:
    return _remembered(node, launch).exists() or processes.available_memory() >= HEADROOM


def check(node: Node, launch: Launch) -> list[str]:
    """The warnings."""
    path = _remembered(node, launch)
    known = files.read_json(path)
    verdict = _ask(node, launch) if known is None else records.load(Verdict, known)
    if known is None and not (verdict.skipped or verdict.errors):  # a refusal can be about a file that comes later
        files.write_json(path, records.dump(verdict))
    if verdict.errors:
        raise FleetError(
            f"{launch.name}: its vLLM refuses the flags: {' '.join(verdict.errors)}\nCorrect the service's args."
        )
    skipped = [f"The flags were not checked beforehand: {verdict.skipped}"] if verdict.skipped else []
    return [f"{launch.name}: {warning}" for warning in (*verdict.warnings, *skipped)]


def _remembered(node: Node, launch: Launch) -> Path:
    return node.home / "verdicts" / records.digest([node.agent.resolve().name, launch.runtime, launch.argv, launch.env])


def _ask(node: Node, launch: Launch) -> Verdict:
    script = node.script("judge_flags.py").read_text()
    if launch.container:
        command = ["docker", "run", "--rm", "--interactive", "--pull=never", "--network=none", f"--memory={MEMORY_CAP}"]
        own = launch.command[: launch.command.index(launch.runtime)]
        for word, value in itertools.pairwise([*own, ""]):
            command += (
                [word, value] if word in FILE_OPTIONS else [word] if word.partition("=")[0] in FILE_OPTIONS else []
            )
        command += [
            f"--env={name}={value}" for name, value in {**launch.env, **BLIND, "NVIDIA_VISIBLE_DEVICES": "void"}.items()
        ]
        command += ["--entrypoint=python3", launch.runtime, "-c", script]
        env = None
    else:
        user = account(launch)
        become = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--init-groups"]
        command = [
            *own_scope(MEMORY_CAP),
            *(become if user.pw_uid != os.geteuid() else []),
            f"{launch.runtime}/bin/python",
            "-c",
            script,
        ]
        env = {**launch.env, **BLIND}
    request = {"argv": launch.argv, "variables": sorted(launch.env)}
    try:
        output = commands.run(command, env, Path(launch.cache), json.dumps(request), TIMEOUT)
    except commands.CommandError as error:
        return Verdict(skipped=str(error).splitlines()[-1])
    answers = [line.removeprefix(MARK) for line in output.splitlines() if line.startswith(MARK)]
    return records.load(Verdict, json.loads(answers[-1])) if answers else Verdict(skipped="its Python gave no answer.")
