"""Installing the driver or the container toolkit, detached."""

from __future__ import annotations

import contextlib
import platform
from dataclasses import dataclass, field
from pathlib import Path

from ...common import commands, files, serialize
from ...common.errors import FleetError, explain, warn_user
from ...common.humanize import Progress
from ...system import apt
from ...system.hardware import facts
from ...system.layout import Node
from . import backup, building, daemon, holds
from .installer import Installer, Simulation
from .repository import Repository, own_file
from .spec import DRIVER

ROOM = 4_000_000_000  # the new packages and the old, a compiler, the headers and the build


@dataclass(frozen=True)
class PackageChoice:
    version: str
    words: list[str]  # for apt-get install
    pin: str


@dataclass(frozen=True)
class InstallRequest:
    repository: Repository
    version: str
    choices: list[PackageChoice] = field(default_factory=list)  # of drivers, the first that compiles is taken
    old_version: str = ""
    headers: str = ""
    later_headers: list[str] = field(default_factory=list)
    advances_kernel: bool = False
    restores: bool = False


def work(node: Node, data: serialize.Data, progress: Progress) -> None:
    request, installer = serialize.load(InstallRequest, data), Installer(node, progress)
    if request.restores:
        _restore_unless_it_loads(installer, request.version)
        return
    if request.repository.role != DRIVER:
        _toolkit(installer, request)
        return
    files.require_space(Path("/usr"), ROOM, "the driver", "use a larger disk")
    if request.choices:
        _add(installer, request)
        version = _driver(installer, request)
    else:
        apt.update(node)
        version = request.version
    try:
        if request.advances_kernel:
            building.advance_kernel(installer, version, request.later_headers)
    except FleetError as error:  # a new driver still needs its reboot
        warn_user(f"The kernel could not be upgraded: {error}")
    holds.write(holds.of_pins())


def _toolkit(installer: Installer, request: InstallRequest) -> None:
    for choice in request.choices:
        pin = {own_file("preferences.d", request.repository.role): choice.pin}
        daemon.expect_toolkit()
        _add(installer, request)
        installer.simulate(choice.words, pin)
        installer.install(["--download-only", *choice.words], pin)
        holds.write(pin)
        installer.install(choice.words)
    daemon.configure(installer.node, installer.progress)


def _driver(installer: Installer, request: InstallRequest) -> str:
    """The version that was installed."""
    stuck: list[str] = []
    try:
        stuck = building.provide_headers(installer, request.headers, request.later_headers)
        choice, change = _first_that_compiles(installer, request.choices)
        backup.make(installer, change, request.old_version, choice.version)
        installer.install(["--download-only", *choice.words], {holds.DRIVER_PIN: choice.pin})
    except (FleetError, OSError) as error:
        building.take_back(installer, stuck)
        raise FleetError(f"The driver was not changed. {explain(error)}") from None
    try:
        files.write(holds.DRIVER_PIN, choice.pin)
        installer.install(choice.words)
        building.require_modules(installer, choice.version, building.kernels())
    except (FleetError, OSError) as error:
        cause = building.explained(FleetError(explain(error)), choice.version, platform.release())  # its log will go
        building.take_back(installer, stuck)
        raise FleetError(f"{cause}\n{backup.restore(installer)}") from None
    if request.old_version in ("", choice.version):
        backup.discard()
    return choice.version


def _first_that_compiles(installer: Installer, choices: list[PackageChoice]) -> tuple[PackageChoice, Simulation]:
    choice, *others = choices
    change = installer.simulate(choice.words, {holds.DRIVER_PIN: choice.pin})
    try:
        building.try_out(installer, change, choice.version)
    except building.BuildError:
        if not others:
            raise
        warn_user(
            f"The lock's driver {choice.version} does not compile here, so {others[0].version} is installed instead."
        )
        return _first_that_compiles(installer, others)
    return choice, change


def _restore_unless_it_loads(installer: Installer, version: str) -> None:
    def works() -> bool:
        with contextlib.suppress(commands.CommandError):
            commands.run(["modprobe", "-a", "nvidia", "nvidia-uvm"], timeout=120)
        return bool(facts.read().cards)

    if works():
        backup.discard()
        return
    output, outcome = facts.read().driver.said, backup.restore(installer)
    with contextlib.suppress(commands.CommandError):
        commands.run(["modprobe", "-r", "nvidia-drm", "nvidia-modeset", "nvidia-uvm", "nvidia"], timeout=120)
    raise FleetError(
        f"Driver {version} does not work after the reboot: {output}\n{outcome}"
        f"{'' if works() else ' It needs another reboot.'} See `dmesg | grep NVRM`, name another "
        "nvidia_driver_version or the old one, and run again."
    )


def _add(installer: Installer, request: InstallRequest) -> None:
    installer.progress(f"adding {request.repository.address}")
    request.repository.add(installer.node)
