"""Reaching nodes from a subcommand that has the options of `add_node_options`, without a playbook."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TypeVar

from ...module_utils.common.errors import FleetError
from ...module_utils.common.humanize import listed
from ...module_utils.schema.validator import choices_hint, errors_in, shown
from ..actions import direct
from ..actions.action import about_sudo
from ..actions.direct import Failure
from ..config.uploads import inventory_folder
from ..inventory.hosts import describe_host, plain_variables, serves
from ..inventory.loader import Inventory
from ..lockfile import lock
from ..workflows.host import Host
from . import passwords, progress
from .options import open_inventory

T = TypeVar("T")


class Nodes:
    """A step gets the same Host as in a playbook: `nodes.call("spark01", lambda host: host.node.call(function))`.

    It runs in a process of its own, so only what it returns comes back. It prints with `host.say`.
    """

    def __init__(self, arguments: argparse.Namespace, inventory: Inventory | None = None) -> None:
        self.inventory = inventory or open_inventory(arguments)
        self._arguments = arguments

    # Which hosts

    @cached_property
    def hosts(self) -> list[str]:
        """All that -l matches, also those that serve nothing yet."""
        return self.inventory.matching(self._arguments.limit or "all")

    @cached_property
    def serving(self) -> list[str]:
        """Those of `hosts` that have services or a lock."""
        return [host for host in self.hosts if self._has_lock(host) or serves(host, self.inventory.variables)]

    @cached_property
    def asked(self) -> list[str]:
        """`serving`, and a host without services if it is the only one: it may have a trial."""
        return self.hosts if len(self.hosts) == 1 else self.serving

    def services(self, host: str) -> list[str]:
        """By the inventory and the lock. A mistake in either hides nothing that the other has."""
        host_config, findings = describe_host(host, self.inventory.variables)
        names = [*host_config.services]
        if errors_in(findings):
            written = plain_variables(self.inventory.variables(host), ["vllm_services"], host)[0].get("vllm_services")
            names += map(str, written) if isinstance(written, Mapping) else []
        with contextlib.suppress(FleetError):
            locked = lock.read(lock.path_of(host, self.inventory.variables(host)))
            names += locked.pins if locked else []
        return list(dict.fromkeys(names))

    def hosts_of(self, service: str, on_node: Callable[[Host], list[str]] | None = None) -> list[str]:
        """Those within -l that have it: at least one. If the inventory knows of none, `on_node` asks the nodes."""
        known = {host: self.services(host) for host in self.serving}
        if found := [host for host, names in known.items() if service in names]:
            return found
        if on_node and (found := self.naming(service, on_node)):
            return found
        names = sorted({name for own in known.values() for name in own})
        where = f"on {listed(self.hosts)}" if self._arguments.limit else "in the inventory"
        raise FleetError(f"There is no service {shown(service)} {where}.{choices_hint(service, names)}")

    def only_host_of(self, service: str) -> str:
        host, *others = self.hosts_of(service)
        if others:
            raise FleetError(f"{service} is on {listed([host, *others])}. Name one host, as in -l {host}.")
        return host

    def naming(self, service: str, on_node: Callable[[Host], list[str]]) -> list[str]:
        """Those within -l whose own answer has it, whether or not the inventory gives them services."""
        answers = self.each(self.hosts, on_node)
        return [host for host, names in answers.items() if not isinstance(names, Failure) and service in names]

    def _has_lock(self, host: str) -> bool:
        variables = self.inventory.variables(host)
        return bool(inventory_folder(variables)) and lock.path_of(host, variables).exists()

    # Running steps

    @cached_property
    def _passwords(self) -> direct.Passwords:
        return direct.prepare(passwords.for_sudo(self._arguments), self._arguments.verbose)

    def each(self, hosts: Sequence[str], step: Callable[[Host], T], has_jobs: bool = False) -> dict[str, T | Failure]:
        """Side by side. A host that fails, or cannot be reached, does not stop the others.

        `has_jobs`: the step waits for some, which get bars on a terminal.
        """
        if not hosts:
            return {}
        known = self._passwords
        with progress.screen() if has_jobs else contextlib.nullcontext(partial(print, flush=True)) as show:
            return direct.run(self.inventory, hosts, step, known, show)

    def call(self, host: str, step: Callable[[Host], T], has_jobs: bool = False) -> T:
        if isinstance(outcome := self.each([host], step, has_jobs)[host], Failure):
            raise FleetError(explained(host, outcome))
        return outcome


def explained(host: str, failure: Failure) -> str:
    return f"{host}{' is unreachable' * failure.is_unreachable}: {about_sudo(failure.message)}"
