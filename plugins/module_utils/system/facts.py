"""What a lock observes about a node. Nothing here changes from one minute to the next."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..common import files, serialize
from ..common.humanize import GIB
from . import docker, gpus, processes
from .gpus import Gpu
from .hardware import facts, kernel, readout, smi
from .hardware.model import Card, Hardware
from .home import SYSTEM_HOME
from .layout import SYSTEM_USER, Node
from .p2p import proof

LAST_GPUS = "gpus.json"


@dataclass(frozen=True)
class Site:
    """What a unit depends on, besides its service. The defaults stand in for a node that nobody has seen yet."""

    home: str = SYSTEM_HOME
    model_dir: str = SYSTEM_HOME + "/models"
    login_home: str = "~"
    user: str = SYSTEM_USER
    supervisor: str = "systemd"
    has_gpus: bool = True


@dataclass(frozen=True)
class Observed:
    os: str = ""
    architecture: str = ""
    kernel: str = ""
    python: str = ""
    cpu: str = ""
    cores: int = 0
    memory_gib: int = 0
    driver: str = ""
    driver_module_sha256: str = ""  # patched modules carry the stock version
    cuda: str = ""  # the newest that the driver supports
    gpus: list[Gpu] = field(default_factory=list)
    last_gpus: list[Gpu] = field(default_factory=list)  # while the driver is broken: those it showed before
    gpu_links: dict[str, str] = field(default_factory=dict)
    docker: str = ""
    site: Site = field(default_factory=Site)
    kind: str = ""
    driver_flavour: str = ""
    p2p_claims: dict[str, str] = field(default_factory=dict)
    iommu: str = ""
    secure_boot: bool | None = None
    p2p: dict[str, str] = field(default_factory=dict)  # see proof.settings; as in {"0,1": "enabled"}

    @property
    def known_gpus(self) -> list[Gpu]:
        """Also those that a broken driver has lost."""
        return self.last_gpus or self.gpus


def site(node: Node) -> Site:
    return Site(
        str(node.home),
        str(node.model_dir),
        str(node.login_home),
        node.user,
        node.supervisor,
        gpus.driver_is_installed(),
    )


def observe(node: Node, hardware: Hardware | None = None) -> Observed:
    hardware = hardware or facts.read()
    driver = hardware.driver
    return Observed(
        os=kernel.first(r'^PRETTY_NAME="?([^"\n]+)', files.read(Path("/etc/os-release"))),
        architecture=platform.machine(),
        kernel=platform.release(),
        python=".".join(platform.python_version_tuple()[:2]),
        cpu=hardware.cpu.model,
        cores=os.cpu_count() or 0,
        memory_gib=round(hardware.memory / GIB),
        driver=driver.version,
        driver_module_sha256=driver.module_sha256 if hardware.cards else "",
        cuda=driver.cuda,
        gpus=[_lasting(card) for card in hardware.cards],
        last_gpus=[] if driver.state == "working" else _last_gpus(node),
        gpu_links=hardware.links,
        docker=docker.version(),
        site=site(node),
        kind=hardware.kind,
        driver_flavour=driver.flavour,
        p2p_claims=hardware.p2p,
        iommu=hardware.iommu,
        secure_boot=hardware.secure_boot,
        p2p=proof.settings(node, hardware),
    )


def has_unusable_gpu(node: Node) -> bool:
    """A container sees its host's PCI bus, and a GPU that vfio holds is a guest's."""
    hardware = facts.read()
    is_there = any(gpu.driver != "vfio-pci" for gpu in hardware.pci_gpus)
    return is_there and not hardware.cards and hardware.kind != "container"


def identity(node: Node) -> str:
    """The same only for one installation on one running system. Cloned systems share their machine-id."""
    root = Path("/").stat()  # containers share their kernel's boot
    return serialize.digest([processes.boot_id(), root.st_dev, root.st_ino, str(node.home)])


def remember_gpus(node: Node) -> None:
    """Units depend on the GPUs, and must not change because the driver failed to answer once."""
    answer = smi.cards()
    if answer.rows and not answer.complaint:
        files.write_json(node.home / LAST_GPUS, [gpus.of_card(readout.card(row)) for row in answer.rows])


def _lasting(card: Card) -> Gpu:
    link = f"gen{card.link.max_generation} x{card.link.max_width}" if card.link.max_width else ""
    return replace(gpus.of_card(card), bar1=card.bar1, max_link=link)


def _last_gpus(node: Node) -> list[Gpu]:
    kept = files.read_json(node.home / LAST_GPUS) if gpus.driver_is_installed() else None
    return [serialize.load(Gpu, item) for item in kept or []]
