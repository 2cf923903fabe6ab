"""A step on some hosts, from the command's own process: a play of one task, so that Ansible connects and becomes root.

The task's processes are forks of this one. That is how they get the step, which may be any function.
"""

from __future__ import annotations

import argparse
import base64
import configparser
import contextlib
import multiprocessing
import os
import pickle
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, cast

from ansible import constants, context
from ansible.cli.arguments import option_helpers
from ansible.executor.task_queue_manager import TaskQueueManager
from ansible.playbook.play import Play
from ansible.utils.context_objects import CLIArgs
from ansible.utils.display import Display

from ...module_utils.common import serialize
from ...module_utils.common.errors import FleetError, explain
from ..inventory.loader import Inventory
from ..workflows.host import Host
from ..workflows.remote import Unreachable
from .action import Action, TaskFailed

PLUGIN = "gpufleet.vllm._command"  # the action and the callback
MOST_FORKS = 50
Passwords = dict[str, str | None]


@dataclass(frozen=True)
class Failure:
    message: str  # without the host's name
    is_unreachable: bool = False


class _Output:
    """Takes what the steps say to `show`. Ansible's own way neither flushes nor notices a closed pipe."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._reading, self._writing = os.pipe()
        self._show, self._error = show, cast(OSError | None, None)
        self._lock = multiprocessing.get_context("fork").Lock()
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._thread.start()

    def leave_reading(self) -> None:
        """For a fork, whose writes would otherwise not fail once the command reads no more."""
        if not self._error:  # or it was closed before the fork
            os.close(self._reading)

    def write(self, text: str) -> None:
        with self._lock, os.fdopen(self._writing, "wb", closefd=False) as stream:
            stream.write(f"{text}\n".encode(errors="replace"))

    def close(self) -> None:
        os.close(self._writing)
        self._thread.join()
        if self._error:
            raise self._error

    def _read(self) -> None:
        with os.fdopen(self._reading, "rb") as lines:
            try:
                for line in lines:
                    self._show(line.decode(errors="replace").removesuffix("\n"))
            except OSError as error:  # as under `| head`
                self._error = error


class Direct(Action):
    step: ClassVar[Callable[[Host], Any] | None] = None
    output: ClassVar[_Output]
    outcomes: ClassVar[dict[str, Any]] = {}

    def perform(self, host: Host) -> Any:
        if not Direct.step:
            raise FleetError("The step should be given by the vllm-fleet command. A playbook cannot use this module.")
        Direct.output.leave_reading()
        self._parent = os.getppid()
        return {"outcome": base64.b64encode(pickle.dumps(outcome_of(Direct.step, host))).decode()}

    def say(self, text: str) -> None:
        Direct.output.write(text)

    def send(self, call: serialize.Data, *, is_secret: bool) -> serialize.Data:
        """Ansible's processes outlive a command that is killed, and a step may follow a log for ever."""
        if os.getppid() != self._parent:
            raise FleetError("The vllm-fleet command that started this task has exited.")
        return super().send(call, is_secret=is_secret)


def outcome_of(step: Callable[[Host], Any], host: Host) -> Any:
    try:
        return step(host)
    except Unreachable as error:
        return Failure(str(error).strip(), is_unreachable=True)
    except (FleetError, OSError) as error:
        return Failure(_with_output(error.result) if isinstance(error, TaskFailed) else explain(error))


def note(host: str, result: Mapping[str, Any], is_unreachable: bool = False) -> None:
    """For the callback. A result has no outcome if Ansible failed before the step, as at an unknown connection."""
    if "outcome" in result:
        Direct.outcomes[host] = pickle.loads(base64.b64decode(result["outcome"]))
    else:
        Direct.outcomes[host] = Failure(_with_output(result), is_unreachable)


def prepare(become_pass: str, verbosity: int) -> Passwords:
    """Gives Ansible the defaults of its command line, which come from ansible.cfg and may ask for passwords."""
    with warnings.catch_warnings(action="ignore"):  # of what Ansible's own dependencies have deprecated
        from ansible.cli import CLI

    parser: Any = argparse.ArgumentParser()
    for add in (option_helpers.add_connect_options, option_helpers.add_runas_options, option_helpers.add_check_options):
        add(parser)
    defaults = vars(parser.parse_args([])) | ({"become_ask_pass": False} if become_pass else {})
    context.CLIARGS = CLIArgs({**context.CLIARGS, **defaults, "verbosity": verbosity})
    Display().verbosity = verbosity
    connection, become = CLI.ask_passwords()
    if not constants.CONFIG_FILE:  # type: ignore[attr-defined]
        _as_in_starter()
    return {"conn_pass": connection, "become_pass": become_pass or become}


def _as_in_starter() -> None:
    """Without an ansible.cfg, a node is reached as with the one from `init`."""
    (starter := configparser.ConfigParser()).read(Path(__file__).parents[1] / "starter/ansible.cfg")
    os.environ.setdefault("ANSIBLE_PIPELINING", starter["connection"]["pipelining"])
    os.environ.setdefault("ANSIBLE_SSH_ARGS", starter["ssh_connection"]["ssh_args"])
    vars(constants)["DEFAULT_INTERNAL_POLL_INTERVAL"] = starter.getfloat("defaults", "internal_poll_interval")


def run(
    inventory: Inventory,
    hosts: Sequence[str],
    step: Callable[[Host], Any],
    passwords: Passwords,
    show: Callable[[str], None],
) -> dict[str, Any]:
    """For each host, what the step returned or a Failure."""
    Direct.step, Direct.outcomes = step, {}
    source = {"hosts": "all", "gather_facts": False, "become": True, "strategy": "linear", "tasks": [{PLUGIN: {}}]}
    with inventory.only(hosts) as (manager, variables, loader), _own_signals():
        play = Play.load({"name": "vllm-fleet", **source}, variable_manager=variables, loader=loader)
        forks = min(len(hosts), MOST_FORKS)
        tasks = TaskQueueManager(manager, variables, loader, passwords, PLUGIN, False, forks=forks)
        Direct.output = _Output(show)
        try:
            tasks.run(play)
        finally:
            tasks.cleanup()
            Direct.output.close()
    return {host: Direct.outcomes.get(host, Failure("Ansible's process for it has died.")) for host in hosts}


def _with_output(result: Mapping[str, Any]) -> str:
    """What sudo or the shell has said is only in the module's output."""
    parts = (str(result.get(key) or "").strip() for key in ("msg", "module_stderr", "module_stdout"))
    return "\n".join(filter(None, parts))


@contextlib.contextmanager
def _own_signals() -> Iterator[None]:
    """Ansible sets its handlers, and leaves them."""
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
