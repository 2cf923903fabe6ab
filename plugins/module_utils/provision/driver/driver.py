"""Looking at a machine's driver, and working out the next step."""

from __future__ import annotations

import contextlib
import platform
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ...artifacts import kinds
from ...artifacts.cuda.driver import is_forward_compatible
from ...common import commands, files
from ...common.errors import FleetError
from ...schema.spec import RunOptions
from ...serving.state import journal
from ...system import apt, gpus
from ...system.hardware import facts, kernel
from ...system.layout import Node
from . import backup, boot, decision, holds, job, packages
from .decision import Machine
from .packages import Index, System
from .repository import Repository
from .spec import FOREIGN_DRIVERS, DriverSpec

PIN = holds.DRIVER_PIN
BLACKLIST = Path("/etc/modprobe.d/vllm-fleet-nouveau.conf")
NO_RIVALS = "# Written by vllm-fleet.\nblacklist nouveau\nblacklist nova_core\noptions nouveau modeset=0\n"
NOT_PINNED = "The driver is not pinned at a version, so nvidia_driver_update has no effect. apt upgrades it."


def system() -> System:
    name = packages.distribution_of(platform.freedesktop_os_release())
    return System(name, platform.machine(), platform.release(), apt.installed())


def look(node: Node) -> Machine:
    hardware, pin, has_runfile = facts.read(), files.read(PIN), shutil.which("nvidia-uninstall") is not None
    servers = {name: entry for name, entry in journal.read(node).current.started.items() if entry.launch.gpus != []}
    needs = {name: kinds.load(entry.record.runtime).cuda_needs for name, entry in servers.items()}
    tenants = gpus.tenants() if hardware.driver.state == "working" and not servers else []
    return Machine(
        hardware,
        system(),
        pinned=packages.pinned(pin),
        is_ours=packages.OURS in pin and not has_runfile,
        has_runfile=has_runfile,
        has_p2p=any(Path("/var/lib/dkms/nvidia-p2p").glob("*/source")),
        trusts_dkms=bool(hardware.secure_boot) and kernel.trusts_dkms(),
        has_desktop=Path("/etc/systemd/system/display-manager.service").exists(),
        cuda_in_use={
            name: item.version
            for name, item in needs.items()
            if not (item.has_compat or is_forward_compatible(servers[name].launch.env))
        },
        gpu_users=list(servers) or [f"process {tenant.pid}" for tenant in tenants],
    )


def plan(node: Node, machine: Machine, spec: DriverSpec, locked: str, run_options: RunOptions) -> Step:
    hardware, named = machine.hardware, spec.driver.version
    if hardware.kind in FOREIGN_DRIVERS:
        is_asked = named or spec.update or spec.power_limits or spec.persistence is not None
        ignored = f"A {hardware.kind}'s driver is left alone, so nvidia_driver_* has no effect here."
        return Step(warnings=[ignored] if is_asked else [])
    if not (hardware.pci_gpus or hardware.cards):
        return Step(warnings=["There is no NVIDIA GPU on the PCI bus, so no driver is installed."])
    kept = backup.read()
    is_dead = hardware.own_gpus and not hardware.cards and not machine.is_unfinished
    if is_dead and run_options.allow_driver_change and kept and kept.has_booted(machine.version):
        request = job.InstallRequest(Repository.of_driver(spec.driver, machine.system), kept.new, restores=True)
        return Step([DriverChange("driver", f"{kept.new}\n", f"{kept.old}\n")], job=request)
    if versions := decision.versions_to_try(machine, named, locked, spec.update):
        return _installation(node, machine, spec, versions, run_options)
    if spec.update and (machine.has_p2p or "." in machine.pinned):
        return _kernel_update(machine, spec)
    step = Step(warnings=[NOT_PINNED] if spec.update else [])
    if kept and hardware.driver.state == "working" and hardware.driver.version == machine.version:
        step.changes.append(DriverChange(str(backup.FOLDER), f"{kept.old}\n", "", backup.discard))
    if machine.is_ours and machine.system.distribution in packages.KEYS:
        step.changes += repository_changes(node, Repository.of_driver(spec.driver, machine.system))
    if not machine.system.modules:  # a pin would part prebuilt modules from their next kernel
        step.warnings += ["The driver is not a DKMS package, so it is not pinned."] if named else []
    elif (held := decision.pin_for(machine, named)) != machine.pinned:
        text = packages.pin(held, machine.system.driver, machine.is_ours)
        step.changes.append(DriverChange(str(PIN), files.read(PIN), text, partial(_pin, text)))
    remedy = decision.remedy(machine)
    if remedy.kind == "load":
        step.changes.append(DriverChange("kernel modules", "", "nvidia\n", partial(_load, machine)))
        step.look_again = True
    elif remedy.kind == "reboot":
        step.reboot = remedy.reason
        if any(gpu.driver in decision.RIVALS for gpu in hardware.pci_gpus) and not BLACKLIST.exists():
            step.changes.append(DriverChange(str(BLACKLIST), "", NO_RIVALS, _shut_out_rivals))
    elif remedy.reason:  # the settings would forget that GPU
        step.warnings.append(remedy.reason)
    else:
        step.changes += _settings(spec, machine)
    return step


def repository_changes(node: Node, repository: Repository) -> list[DriverChange]:
    change = DriverChange("repository", "", f"{repository.address}\n", partial(repository.add, node))
    return [change] if repository.is_outdated() else []


def _installation(node: Node, machine: Machine, spec: DriverSpec, to_try: list[str], run_options: RunOptions) -> Step:
    machine.system.require_support()
    warnings = decision.gpu_warnings(machine)
    repository = Repository.of_driver(spec.driver, machine.system)
    index = repository.index(node)
    version = packages.choose(machine.system.distribution, index, to_try)
    if version == machine.version and not machine.is_unfinished:
        return _kernel_update(machine, spec)
    if not packages.fits(version, to_try[0]):
        warnings.append(f"The repository lacks the lock's driver {to_try[0]}, so this machine gets {version}.")
    warnings += decision.check_change(machine, index, version, run_options)
    versions = [version]
    if not machine.version:  # the lock's driver may be too old for this kernel
        with contextlib.suppress(FleetError):
            versions.append(packages.choose(machine.system.distribution, index, to_try[-1:]))
    choices = [_choice(machine, index, item) for item in dict.fromkeys(versions)]
    before = "".join(f"{name}={package.version}\n" for name, package in machine.system.driver.items())
    after = "".join(f"{word}\n" for word in choices[0].words if not word.endswith("-"))
    changes = [DriverChange("driver packages", before, after), DriverChange(str(PIN), files.read(PIN), choices[0].pin)]
    is_held = machine.screens or any(gpu.driver in ("nvidia", *decision.RIVALS) for gpu in machine.hardware.pci_gpus)
    headers = packages.headers(machine.system)
    request = job.InstallRequest(repository, version, choices, machine.version, *headers, advances_kernel=spec.update)
    return Step(changes, warnings, request, reboot="another driver holds the GPU" if is_held else "")


def _choice(machine: Machine, index: Index, version: str) -> job.PackageChoice:
    is_first = machine.is_bare or machine.is_unfinished
    words = packages.transaction(machine.system, index, version, for_desktop=is_first and bool(machine.screens))
    names = [name for name in index if re.match(packages.NAMES, name) and packages.at(index, name, version)]
    return job.PackageChoice(version, words, packages.pin(version, names, is_ours=True))


def _kernel_update(machine: Machine, spec: DriverSpec) -> Step:
    machine.system.require_support()
    repository, later = Repository.of_driver(spec.driver, machine.system), packages.headers(machine.system)[1]
    request = job.InstallRequest(repository, machine.version, later_headers=later, advances_kernel=True)
    return Step([DriverChange("kernel", "", "the newest for which the driver compiles\n")], job=request)


def _settings(spec: DriverSpec, machine: Machine) -> list[DriverChange]:
    cards, old = machine.hardware.cards, files.read(boot.SETTINGS)
    watts = boot.limits(spec.power_limits, cards)
    # Without persistence, the driver forgets a limit as soon as no process uses the GPU.
    persistence = True if spec.persistence is None and (machine.is_ours or watts) else spec.persistence
    calls = [["nvidia-smi", *words] for words in boot.adjustments(old, persistence, watts, cards)]
    changes = [DriverChange("GPU settings", "", f"{' '.join(call)}\n", partial(commands.run, call)) for call in calls]
    if not boot.is_kept(boot.SETTINGS, text := boot.settings(persistence, watts)):
        changes.append(DriverChange(str(boot.SETTINGS), old, text, partial(boot.keep, boot.SETTINGS, text)))
    return changes


def _pin(text: str) -> None:
    files.write(PIN, text)
    holds.write(holds.of_pins())


def _load(machine: Machine) -> None:
    try:
        commands.run(["modprobe", "-a", "nvidia", "nvidia-uvm"], timeout=120)
    except commands.CommandError as error:
        if machine.hardware.secure_boot and re.search("Key was rejected|key not available|not permitted", str(error)):
            raise FleetError(f"Secure Boot rejects the driver's modules. {decision.SIGNING}") from None
        raise FleetError(f"The driver is installed, but {error}\nSee `dmesg | grep NVRM`.") from None


def _shut_out_rivals() -> None:
    files.write(BLACKLIST, NO_RIVALS)
    try:
        if shutil.which("update-initramfs"):
            commands.run(["update-initramfs", "-u", "-k", "all"])
    except commands.CommandError:
        BLACKLIST.unlink()  # so that the next run tries again
        raise


# What one call to the node does, or would do.


@dataclass(frozen=True)
class DriverChange:
    title: str
    before: str
    after: str
    make: Callable[[], object] | None = None  # None: the job makes it


@dataclass
class Step:
    changes: list[DriverChange] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    job: Any = None  # the request of one that has to run before anything else can be told
    reboot: str = ""  # why one is due
    look_again: bool = False  # after the changes, more can be told
