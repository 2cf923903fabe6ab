"""The passwords for sudo and the vault. A command asks for each once, however many steps need it."""

from __future__ import annotations

import argparse
import contextlib
import functools
import getpass
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from ...module_utils.common.errors import FleetError
from . import own_inventory


def for_sudo(arguments: argparse.Namespace) -> str:
    """On the inventory for this machine it is asked for whenever sudo needs it, without -K."""
    is_own = own_inventory.sources(arguments.inventory) == [str(own_inventory.hosts_file())]
    is_here = is_own and arguments.limit in ("", "all", own_inventory.this_host())
    return _asked("sudo") if arguments.ask_become_pass or (is_here and own_inventory.sudo_needs_password()) else ""


@contextlib.contextmanager
def vault_files(arguments: argparse.Namespace) -> Iterator[list[str]]:
    """For one reader. A password that was typed is in a named pipe, which keeps it off the disk."""
    if not arguments.ask_vault_pass:
        yield arguments.vault_password_file
        return
    password = _asked("the vault")
    with tempfile.TemporaryDirectory() as folder:
        os.mkfifo(pipe := Path(folder, "password"), 0o600)
        threading.Thread(target=pipe.write_text, args=[password], daemon=True).start()
        yield [*arguments.vault_password_file, str(pipe)]


@functools.cache
def _asked(purpose: str) -> str:
    try:
        return getpass.getpass(f"Password for {purpose}: ")
    except EOFError:
        raise FleetError(f"No password for {purpose} was given. Run the command in a terminal.") from None
