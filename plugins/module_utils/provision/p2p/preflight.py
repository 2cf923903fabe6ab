"""What keeps patched modules from working on a machine. Pure."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ...common.errors import FleetError
from ...common.humanize import MIB
from ...system.hardware.model import Hardware

UNRESIZED_BAR = 256 * MIB


@dataclass(frozen=True)
class Obstacle:
    subject: str  # machine, gpus, bar1, iommu, acs, secure boot, vm or versions
    blocks: bool
    evidence: str
    fix: str

    def __str__(self) -> str:
        return f"{self.evidence} {self.fix}"


def findings(hardware: Hardware, source: str = "", libraries: str = "", signed: bool = False) -> list[Obstacle]:
    """Those that block come first. `source` and `libraries` are versions; `signed`: DKMS's key is enrolled."""
    if hardware.kind == "spark":
        fix = "P2P needs two GPUs, and a Spark has one. Remove nvidia_p2p_* for this host."
        return [Obstacle("machine", True, "This is a DGX Spark.", fix)]
    if hardware.kind == "container":
        fix = "Kernel modules belong to its host. Install them there, and keep only nvidia_p2p_prove here."
        return [Obstacle("machine", True, "This is a container.", fix)]
    found = [*_of_gpus(hardware), *_of_platform(hardware, signed), *of_versions(hardware, source, libraries)]
    return sorted(found, key=lambda item: not item.blocks)


def require(found: list[Obstacle]) -> list[str]:
    """The warnings."""
    if blocking := [str(item) for item in found if item.blocks]:
        raise FleetError("\n".join(["The patched modules cannot work here:", *blocking]))
    return [str(item) for item in found]


def of_versions(hardware: Hardware, source: str, libraries: str) -> Iterator[Obstacle]:
    driver = hardware.driver
    libraries = libraries or (driver.version if driver.state == "working" else "")
    if not libraries and driver.state == "missing":
        fix = "The modules need the libraries and firmware of their release. Set nvidia_driver_version to it."
        yield Obstacle("versions", True, "No NVIDIA driver is installed.", fix)
    elif source and source != libraries:
        evidence = f"The source's version.mk says {source}, and the driver's libraries are {libraries or 'unknown'}."
        fix = f"Name a commit of the libraries' release, or set nvidia_driver_version to {source}."
        yield Obstacle("versions", True, evidence, fix)


def _of_gpus(hardware: Hardware) -> Iterator[Obstacle]:
    count = len(hardware.cards or hardware.pci_gpus)
    if count < 2:
        evidence = f"The machine has {count or 'no'} NVIDIA GPU."
        yield Obstacle("gpus", True, evidence, "P2P needs two. Remove nvidia_p2p_* for this host.")
    small = [
        f"GPU {card.index} has a BAR1 of {card.bar1 // MIB} MiB for {card.memory // MIB} MiB of memory"
        for card in hardware.cards
        if 0 < card.bar1 < card.memory
    ] or [
        f"{device.address} has a BAR1 of {device.bar1 // MIB} MiB"
        for device in hardware.pci_gpus
        if not hardware.cards and 0 < device.bar1 <= UNRESIZED_BAR
    ]
    if small:
        where = "the hypervisor's firmware, and boot the VM with OVMF" if hardware.kind == "vm" else "the firmware"
        fix = f"Turn on Above 4G Decoding and Resizable BAR in {where}. An early 3090 also needs a newer VBIOS."
        bridged = bool(hardware.links) and all(link.startswith("NV") for link in hardware.links.values())
        yield Obstacle("bar1", not bridged, f"{'; '.join(small)}.", fix)


def _of_platform(hardware: Hardware, signed: bool) -> Iterator[Obstacle]:
    domains = {device.iommu_domain for device in hardware.pci_gpus} - {""}  # a device's own outranks the default
    if any(domain.startswith("DMA") for domain in domains) if domains else hardware.iommu == "translated":
        evidence = "The IOMMU translates the GPUs' addresses, so peer copies can arrive as zeros."
        fix = "Add iommu=pt to the kernel's command line and reboot. That gives up protection from DMA."
        yield Obstacle("iommu", True, evidence, fix)
    if hardware.secure_boot and not signed:
        evidence = "Secure Boot is on, and the kernel would refuse the modules."
        fix = "Turn it off, or enrol DKMS's signing key with mokutil --import."
        yield Obstacle("secure boot", True, evidence, fix)
    bridges = sorted({bridge for device in hardware.pci_gpus for bridge in device.redirecting_bridges})
    if hardware.kind == "vm":
        evidence = "This is a VM, where P2P has been reported to claim success and deliver nothing."
        fix = "Try a GPUDirect clique with the stock driver first, and trust only the proof."
        yield Obstacle("vm", False, evidence, fix)
    elif bridges:
        evidence = f"ACS on {', '.join(bridges)} sends peer traffic through the CPU, which slows it."
        fix = f"Turn ACS off in the firmware, or boot with pci=disable_acs_redir={';'.join(bridges)}."
        yield Obstacle("acs", False, evidence, fix)
