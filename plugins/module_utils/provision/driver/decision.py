"""What a machine's driver needs next. Nothing is remembered between runs: the machine itself shows what is due."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

from ...artifacts.cuda import driver as cuda_driver
from ...common.errors import FleetError
from ...common.text import numbers
from ...schema.spec import RunOptions
from ...system.hardware.model import Hardware, PciDevice
from . import packages
from .packages import Index, System, fits, release

FIRST_TURING = 0x1E00  # of PCI device numbers; the open modules need its GSP
RIVALS = ("nouveau", "nova_core", "NovaCore")
SIGNING = (
    "Enrol DKMS's key with `mokutil --import /var/lib/dkms/mok.pub` (on Ubuntu /var/lib/shim-signed/mok/MOK.der) and "
    "confirm at the console during the next boot, or turn Secure Boot off. To make the key, see "
    "docs/machines/driver.md."
)


@dataclass(frozen=True)
class Machine:
    hardware: Hardware
    system: System
    pinned: str = ""  # by us
    is_ours: bool = False  # we installed it
    has_runfile: bool = False
    has_p2p: bool = False
    trusts_dkms: bool = False  # whether Secure Boot takes what DKMS signs
    has_desktop: bool = False
    cuda_in_use: dict[str, str] = field(default_factory=dict)  # by service
    gpu_users: list[str] = field(default_factory=list)

    @property
    def version(self) -> str:
        """The one that is installed, which need not be the one that runs."""
        driver, modules = self.hardware.driver, self.system.modules
        if modules:
            return release(modules.version)
        return driver.version if driver.state == "working" else driver.module_version or driver.version

    @property
    def is_bare(self) -> bool:
        """Stray libraries, as a desktop's nvidia-settings brings, are no driver."""
        return self.hardware.driver.state == "missing" and not (self.version or self.has_runfile)

    @property
    def screens(self) -> list[PciDevice]:
        """The GPUs that may draw a desktop. One on the firmware's framebuffer has no driver at all."""
        gpus = self.hardware.own_gpus if self.has_desktop else []
        return [gpu for gpu in gpus if gpu.is_console or gpu.driver in RIVALS]

    @property
    def is_unfinished(self) -> bool:
        """Our own installation broke off, or a new kernel came without its modules."""
        if not self.is_ours or self.version not in ("", self.pinned) or self.hardware.driver.state == "working":
            return False
        is_whole = self.system.modules and all(package.is_configured for package in self.system.driver.values())
        return not (is_whole and self.hardware.driver.module_version)


@dataclass(frozen=True)
class Remedy:
    kind: Literal["nothing", "load", "reboot"]
    reason: str = ""


def versions_to_try(machine: Machine, named: str, locked: str, update: bool = False) -> list[str]:
    """What to install, the best first. Empty: what is there stays."""
    if update and machine.is_ours and not machine.has_p2p and "." not in named:
        return [named or machine.pinned.partition(".")[0]]
    if machine.is_unfinished and (not named or fits(machine.pinned, named)):
        return [machine.pinned]
    if named:
        if fits(machine.version, named):
            return []
        return [locked, named] if fits(locked, named) else [named]
    if not machine.is_bare:
        return []
    return [locked, locked.partition(".")[0]] if locked else [packages.DEFAULT_BRANCH]


def gpu_warnings(machine: Machine) -> list[str]:
    """Warnings about the GPUs that a new driver will not serve."""
    gpus = machine.hardware.pci_gpus
    if not gpus:
        raise FleetError("There is no NVIDIA GPU on the PCI bus. Check the card, or a VM's passthrough.")
    passed = [gpu for gpu in gpus if gpu.driver == "vfio-pci"]
    old = [gpu for gpu in gpus if gpu not in passed and int(gpu.device, 16) < FIRST_TURING]
    found = [_passed_through(passed)] if passed else []
    if old:
        found.append(
            f"The open modules need Turing or newer, and the GPU at {_addresses(old)} is older. To use it, install the "
            "proprietary driver of branch 580 or before yourself, and set nvidia_driver_manage: false."
        )
    # The new driver shuts nouveau out, for the older GPU too.
    if len(passed) + len(old) == len(gpus) or any(gpu.driver == "nvidia" or gpu in machine.screens for gpu in old):
        raise FleetError("\n".join(found))
    return found


def check_change(machine: Machine, index: Index, version: str, run_options: RunOptions) -> list[str]:
    """Refuses what must not be replaced, and otherwise says what the change means."""
    old = machine.version or "an unknown version"
    has = f"This machine has driver {old}, and the inventory asks for {version}."
    again = "reboot and run again; or leave nvidia_driver_version out"
    if machine.has_p2p and old != version:
        raise FleetError(
            f"{has} Its patched P2P modules fit only the installed driver. Run with nvidia_p2p_state: absent, and "
            "without the new version, first."
        )
    modules, own = machine.system.modules, machine.system.driver
    never_ran = not (machine.hardware.driver.version or (modules and modules.is_configured))
    if machine.is_bare or (machine.is_unfinished and (version == machine.pinned or never_ran)):
        return _judge_first(machine, run_options)
    for service, cuda in machine.cuda_in_use.items():
        try:
            cuda_driver.require(cuda, version)
        except FleetError:
            raise FleetError(
                f"{has} {service} needs CUDA {cuda}, which the new driver cannot run. Change its runtime first."
            ) from None
    if machine.has_runfile:
        raise FleetError(f"{has} It came from NVIDIA's runfile. Remove it with nvidia-uninstall, {again}.")
    if not own:
        raise FleetError(f"{has} No package owns it. Remove it the way it came, {again}.")
    # Debian's own older branches have the very names and versions of NVIDIA's.
    is_nvidias = modules and numbers(old)[0] >= packages.OLDEST_BRANCH and modules.version in chain(*index.values())
    if not (modules and (machine.is_ours or is_nvidias)):
        raise FleetError(
            f"{has} Its packages are not from NVIDIA's repository, and the two kinds do not mix. "
            f"Run `apt-get purge {' '.join(own)}`, {again}."
        )
    if _is_locked_out(machine):
        raise FleetError(f"{has} Secure Boot would reject the new modules, so nothing was changed. {SIGNING}")
    risk = "A reboot follows, and the old driver comes back if the new one fails."
    if not run_options.allow_driver_change:
        raise FleetError(f"{has} {risk} Pass -e vllm_allow_driver_change=true -e vllm_allow_reboot=true.")
    lines = [f"Driver {version} replaces {old}. {risk}"]
    if machine.gpu_users and not run_options.allow_reboot:
        outage = f"From the installation until the reboot, {', '.join(machine.gpu_users)} could not start again."
        if not run_options.allow_downtime:
            raise FleetError(
                f"{has} {outage} Nothing was changed. Pass -e vllm_allow_reboot=true too, or "
                "-e vllm_allow_downtime=true if you will reboot it yourself."
            )
        lines.append(outage)
    return lines


def _judge_first(machine: Machine, run_options: RunOptions) -> list[str]:
    """The first driver of NVIDIA's takes the GPUs from nouveau or the firmware, which may be drawing the screen."""
    if _is_locked_out(machine):
        signed = " Or install Ubuntu's signed driver with `ubuntu-drivers install`, which is then left as it is."
        raise FleetError(
            f"Secure Boot would reject the driver's modules, so nothing was changed. {SIGNING}"
            + (signed if machine.system.distribution.startswith("ubuntu") else "")
        )
    if any(gpu.is_console for gpu in machine.screens) and not run_options.allow_driver_change:
        raise FleetError(
            "This GPU runs a desktop, which would change to NVIDIA's driver at a reboot. Pass "
            "-e vllm_allow_driver_change=true, or install your distribution's driver first."
        )
    return []


def pin_for(machine: Machine, named: str) -> str:
    """What an installed driver is pinned at. One that we did not install follows the fixes of a named branch."""
    held = named or machine.pinned
    is_branch = "." not in held and fits(machine.version, held) and not machine.is_ours
    return held if is_branch or not held else machine.version


def remedy(machine: Machine) -> Remedy:
    """For a driver that is installed."""
    driver, gpus = machine.hardware.driver, machine.hardware.pci_gpus
    if driver.state == "working":
        return Remedy("nothing")
    if driver.state == "failing" and machine.hardware.cards:  # the other GPUs can serve
        return Remedy("nothing", f"A GPU has failed: {driver.said}")
    if gpus and all(gpu.driver == "vfio-pci" for gpu in gpus):
        raise FleetError(_passed_through(gpus))
    if driver.state == "hanging":
        return Remedy("reboot", "nvidia-smi hangs")
    if not driver.module_version and driver.state != "failing":
        raise FleetError(
            f"The driver has no module for kernel {machine.system.kernel}: its headers are missing, or DKMS failed to "
            f"build it. Install {packages.headers(machine.system)[0]}, run `dkms autoinstall`, and read "
            "/var/lib/dkms/nvidia/*/build/make.log if that fails. Prebuilt modules need their package for this kernel."
        )
    if driver.version and driver.module_version not in ("", driver.version):
        return Remedy("reboot", f"driver {driver.module_version} is installed, and {driver.version} still runs")
    if rival := next((gpu.driver for gpu in gpus if gpu.driver in RIVALS), ""):
        return Remedy("reboot", f"{rival} holds the GPU")
    if not driver.version and driver.module_version:
        if machine.is_ours and machine.screens:  # nvidia-drm would take the framebuffer from under the session
            return Remedy("reboot", "the desktop runs without the driver")
        return Remedy("load")
    if driver.state == "mismatched":
        raise FleetError(
            f"The driver's libraries are not of version {driver.version}, which the next boot would load again. Two "
            "installations are mixed: compare `dpkg -l '*nvidia*'` with `dkms status`, and remove one."
        )
    if not driver.said:
        raise FleetError("nvidia-smi is missing. Install the package that has it, on Ubuntu nvidia-utils-BRANCH.")
    raise FleetError(f"The driver does not work: {driver.said}\nSee `dmesg | grep NVRM`.")


def _is_locked_out(machine: Machine) -> bool:
    return bool(machine.hardware.secure_boot) and not machine.trusts_dkms


def _passed_through(gpus: list[PciDevice]) -> str:
    return (
        f"The GPU at {_addresses(gpus)} is bound to vfio-pci, for a VM. Serve from that VM, or take the binding out of "
        "/etc/modprobe.d and the kernel command line and reboot."
    )


def _addresses(gpus: list[PciDevice]) -> str:
    return ", ".join(gpu.address for gpu in gpus)
