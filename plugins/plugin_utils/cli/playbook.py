"""Running one of the collection's playbooks for a subcommand, which has the options of `add_node_options`."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from ...module_utils.common.errors import required
from . import own_inventory, passwords, progress
from .init import STARTER

# As `python -m ansible`, which answers Ctrl-C with a traceback until its imports are done.
ANSIBLE = """
try:
    import runpy
    runpy.run_module("ansible", run_name="__main__", alter_sys=True)
except KeyboardInterrupt:
    raise SystemExit(130)
"""


def run(
    name: str,
    arguments: argparse.Namespace,
    limit: str = "",
    variables: Mapping[str, Any] | None = None,
    *,
    flags: tuple[str, ...] = (),
    output: list[str] | None = None,
) -> int:
    """Returns the exit status. `limit` replaces the user's, and `variables` are added to those of -e.

    `output` gets a copy of the lines. After Ctrl-C it waits for Ansible to end, and raises KeyboardInterrupt.
    """
    sys.stdout.flush()
    words = [sys.executable, "-c", ANSIBLE, "playbook", f"gpufleet.vllm.{name}", *flags]
    words += [f"--inventory={path}" for path in own_inventory.sources(arguments.inventory)]
    words += [f"--extra-vars={text}" for text in (*arguments.extra_vars, json.dumps(variables or {}))]
    words += [f"--vault-id={text}" for text in arguments.vault_id] + ["--verbose"] * arguments.verbose
    words += [f"--limit={hosts}" for hosts in [limit or arguments.limit] if hosts]
    words += ["--become-password-file=-"] * bool(password := passwords.for_sudo(arguments))
    with passwords.vault_files(arguments) as files, progress.screen() as show, _interrupt_afterwards():
        words += [f"--vault-password-file={path}" for path in files]
        # A bar would draw over a warning. A play in this process has kept descriptor 2 from being inherited.
        # pylint: disable-next=ansible-bad-function  # there is no module here, and the lines are shown as they come
        with subprocess.Popen(
            words,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if sys.stdout.isatty() else 2,
            env=_environment(),
            text=True,
            errors="replace",
        ) as process:
            with required(process.stdin) as stdin:
                stdin.write(password)
            for line in required(process.stdout):
                with contextlib.suppress(OSError):  # the node goes on without a reader, so its outcome still counts
                    show(line.removesuffix("\n"))
                if output is not None:
                    output.append(line)
        return process.returncode


def _environment() -> dict[str, str]:
    """Without an ansible.cfg, a run goes as with the one from `init`."""
    from ansible import constants

    colour = {"ANSIBLE_FORCE_COLOR": "1"} if sys.stdout.isatty() and "NO_COLOR" not in os.environ else {}
    config = {} if constants.CONFIG_FILE else {"ANSIBLE_CONFIG": str(STARTER / "ansible.cfg")}  # type: ignore[attr-defined]
    return {**colour, **config, **os.environ, "PYTHONUNBUFFERED": "1"}


@contextlib.contextmanager
def _interrupt_afterwards() -> Iterator[None]:
    """The terminal sends Ctrl-C to Ansible too, which has last words to say."""
    caught: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, __: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
    if caught:
        raise KeyboardInterrupt
