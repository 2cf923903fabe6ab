"""vllm-fleet completion: the script that a shell needs, and the answer to each Tab."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...module_utils.common.errors import FleetError

if TYPE_CHECKING:
    from ..inventory.loader import Inventory

HELP = "Print the script that completes commands, hosts and services in a shell."
DETAILS = """
  eval "$(vllm-fleet completion bash)"   # in ~/.bashrc
  eval "$(vllm-fleet completion zsh)"    # in ~/.zshrc, after compinit
  vllm-fleet completion fish | source    # in config.fish

Completion opens no vault and runs no inventory script or template.
"""
Names = Callable[[list[str]], Iterator[str]]  # from an inventory's sources
# Whatever else Ansible would do to read an inventory can run a program, ask for a password or use the network.
ONLY_PLAIN_FILES = {
    "DEFAULT_VAULT_PASSWORD_FILE": None,
    "DEFAULT_VAULT_IDENTITY_LIST": [],
    "INVENTORY_ENABLED": ["host_list", "yaml", "ini", "toml"],
    "VARIABLE_PLUGINS_ENABLED": ["host_group_vars"],
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="your shell")


def run(arguments: argparse.Namespace) -> int:
    try:
        from argcomplete.shell_integration import shellcode
    except ImportError:
        raise FleetError("Completion needs the Python package argcomplete: pip install argcomplete") from None
    print(shellcode(["vllm-fleet"], shell=arguments.shell))
    return 0


def answer(parser: argparse.ArgumentParser) -> None:
    """It ends the process. An argument gets its names by its dest, so a new command needs nothing for that."""
    from argcomplete import autocomplete

    for action in _actions(parser):
        if finders := FINDERS.get(action.dest):
            action.completer = _completer(finders)  # type: ignore[attr-defined]
    autocomplete(parser, always_complete_options=False)


def _actions(parser: argparse.ArgumentParser) -> Iterator[argparse.Action]:
    for action in parser._actions:
        yield action
        for command in action.choices.values() if isinstance(action, argparse._SubParsersAction) else ():
            yield from _actions(command)


def _completer(finders: tuple[Names, ...]) -> Callable[..., list[str]]:
    def complete(parsed_args: argparse.Namespace, **__: Any) -> list[str]:
        from ansible import constants

        from . import own_inventory

        vars(constants).update(ONLY_PLAIN_FILES)
        names: set[str] = set()
        for find in finders:
            with contextlib.suppress(Exception):  # a Tab is no place for a message, and what was found still counts
                given = [str(Path(path).expanduser()) for path in getattr(parsed_args, "inventory", [])]
                names.update(find(own_inventory.sources(given)))
        return sorted(names)

    return complete


def _open(sources: list[str]) -> Inventory:
    from ..inventory.loader import Inventory

    return Inventory(sources)


def _hosts(sources: list[str]) -> Iterator[str]:
    yield from _open(sources).hosts


def _groups(sources: list[str]) -> Iterator[str]:
    yield from _open(sources).groups


def _services(sources: list[str]) -> Iterator[str]:
    """As they are written. A template is not evaluated, since a lookup in it can do anything."""
    inventory = _open(sources)
    for host in inventory.hosts:
        with contextlib.suppress(Exception):  # such as a file in a vault
            variables = inventory.definitions(host).variables
            if isinstance(written := variables.get("vllm_services"), Mapping):
                yield from map(str, written)
            if "vllm_gateway" in variables:
                yield "gateway"


def _locks(sources: list[str]) -> list[Path]:
    """They know the names that a vault, a template or an inventory script hides."""
    from ..lockfile import lock

    return [path for folder in lock.folders_of(sources) for path in folder.glob(".locks/*.yml")]


def _locked_hosts(sources: list[str]) -> Iterator[str]:
    return (path.stem for path in _locks(sources))


def _locked_services(sources: list[str]) -> Iterator[str]:
    from ..lockfile import lock

    for path in _locks(sources):
        with contextlib.suppress(FleetError):
            if found := lock.read(path):
                yield from found.pins


HOSTS, SERVICES = (_hosts, _locked_hosts), (_services, _locked_services)
FINDERS: dict[str, tuple[Names, ...]] = {
    **dict.fromkeys(("host", "first", "second", "on", "markdown"), HOSTS),
    **dict.fromkeys(("service", "services"), SERVICES),
    "limit": (*HOSTS, _groups),
    "host_or_service": (*HOSTS, *SERVICES),
}
