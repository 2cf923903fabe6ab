"""The roles nvidia_driver and nvidia_container_toolkit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ....module_utils.common.errors import FleetError
from ....module_utils.provision.changes import MachineChanges
from ....module_utils.provision.driver import run
from ....module_utils.provision.driver.spec import DriverSpec
from ...config.machine import driver
from ..host import Host
from . import changes


def provide_driver(host: Host) -> dict[str, bool]:
    """An installation or a reboot is left for the host's turn."""
    spec = host.read(driver.VARIABLES, driver.read)
    found = _ask_driver(host, spec) if spec.driver.manage else MachineChanges()
    if not found.job:
        changes.report(host, found)
    return {"needs_turn": bool(found.job or found.reboot)}


def install_driver(host: Host, rebooted: bool = False) -> dict[str, bool]:
    spec = host.read(driver.VARIABLES, driver.read)
    reboot = _converge(host, replace(spec, update=spec.update and not rebooted), _ask_driver).reboot
    if reboot and rebooted:
        raise FleetError(f"A reboot did not help: {reboot}. See `dmesg | grep -E 'NVRM|nouveau'`.")
    if reboot and host.check_mode:
        host.warn(f"A reboot would be due, because {reboot}.")
    return changes.note_reboot(host, reboot)


def install_toolkit(host: Host) -> None:
    spec = host.read(driver.VARIABLES, driver.read)
    if spec.toolkit.manage:
        _converge(host, spec, _ask_toolkit)


def _converge(host: Host, spec: DriverSpec, ask: Callable[[Host, DriverSpec], MachineChanges]) -> MachineChanges:
    changes.report(host, found := ask(host, spec))
    if found.job and not host.check_mode:
        changes.run(host.node, found.job)
        changes.report(host, found := ask(host, replace(spec, update=False)))  # the job has taken what there was
        if found.job:
            raise FleetError(
                "The installation finished but is incomplete. Run with --check --diff to see what is missing."
            )
    return found


def _ask_driver(host: Host, spec: DriverSpec) -> MachineChanges:
    return changes.ask(host.node, run.provide_driver, spec, _locked_driver(host), host.run_options)


def _ask_toolkit(host: Host, spec: DriverSpec) -> MachineChanges:
    return changes.ask(host.node, run.provide_toolkit, spec.toolkit)


def _locked_driver(host: Host) -> str:
    names = [host.name, host.host_config.like] if "vllm_like" in host.variables else [host.name]
    locks = (host.lock(name) for name in names if name)
    return next((found.observed.driver for found in locks if found and found.observed.driver), "")
