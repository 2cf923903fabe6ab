"""Files that keep apt's upgrades from restarting servers, and from parting the kernel, the driver and P2P modules."""

from __future__ import annotations

import platform
import re
import time
from pathlib import Path

from ...common import commands, files
from ...system import apt, gpus
from ...system.apt import AptPackage
from ...system.layout import Node, can_use_systemd
from ...system.p2p import dkms
from . import packages
from .repository import APT, own_file
from .spec import DRIVER

TITLE = "rules for apt's upgrades"
HEADER = "Written by vllm-fleet."
NEEDRESTART = Path("/etc/needrestart/conf.d/vllm-fleet.conf")
UNATTENDED = APT / "apt.conf.d/90vllm-fleet-unattended"
DRIVER_PIN, KERNEL_PIN = own_file("preferences.d", DRIVER), own_file("preferences.d", "kernel")
P2P_PIN = own_file("preferences.d", "for-p2p")  # sorts before the driver's, which may allow a whole branch
P2P_HOOK = APT / "apt.conf.d/90vllm-fleet-p2p"
KEPT_BACK = Path("/var/lib/unattended-upgrades/kept-back")
DPKG_STATUS = Path("/var/lib/dpkg/status")
# Not the container toolkit, nouveau's firmware, or the kernel flavour that is called nvidia.
DRIVER_NAMES = (
    "(?!linux-|.*container|firmware-nvidia-graphics).*nvidia",
    "linux-(modules|objects|signatures)-nvidia-[0-9]{3}",
    "libcuda(1|debugger)|libnv(cuvid|optix)|cuda-drivers",
)
KERNEL_NAMES = "(linux-(image|headers|modules)|proxmox-(kernel|headers))-(unsigned-)?"  # before the version
KERNEL_META = re.compile(r"linux-(image|headers)-(?!unsigned-)\D|proxmox-default-(kernel|headers)")
HEADERS_META = re.compile(r"linux-headers-\D.*|proxmox-(default-headers|headers-\d+\.\d+)")
OLD_KERNEL_SECONDS = 30 * 86400


def of_servers(node: Node) -> dict[Path, str]:
    """For every node that serves, whoever installed its driver. Empty text: the file should not be there."""
    if not (node.supervisor == "systemd" and can_use_systemd() and APT.is_dir() and apt.is_present()):
        return {}
    held = [*DRIVER_NAMES, _unfit_kernels()] if gpus.driver_is_installed() else []
    listed = "".join(f'    "{pattern}";\n' for pattern in held)
    return {
        NEEDRESTART: f"# {HEADER}\n$nrconf{{override_rc}}{{qr(^vllm-fleet-)}} = 0;\n",
        UNATTENDED: f"// {HEADER}\nUnattended-Upgrade::Package-Blacklist {{\n{listed}}};\n" if held else "",
        **of_pins(),
    }


def of_pins() -> dict[Path, str]:
    """Patched modules fit one release of the driver, and one release need not compile for the next kernel series."""
    patched = dkms.installed_version()
    is_frozen = patched or "." in packages.pinned(files.read(DRIVER_PIN))
    installed = apt.installed() if is_frozen else {}
    release = patched.partition("+")[0]
    names = [name for name, item in installed.items() if packages.is_of_driver(name, item.version)]
    names = [name for name in names if packages.release(installed[name].version) == release]
    return {
        KERNEL_PIN: kernel_pin(installed),
        P2P_PIN: packages.pin(release, names) if names else "",
        dkms.CDI_DROP_IN: f"# {HEADER}\n{dkms.CDI_ALWAYS}" if patched else "",
        P2P_HOOK: f'// {HEADER}\nDPkg::Post-Invoke {{ "{dkms.undoing(patched, P2P_PIN)}"; }};\n' if patched else "",
    }


def outdated(texts: dict[Path, str]) -> dict[Path, str]:
    return {path: text for path, text in texts.items() if files.read(path) != text}


def lacking(node: Node) -> list[str]:
    return [TITLE] if outdated(of_servers(node)) else []


def write(texts: dict[Path, str]) -> None:
    for path, text in outdated(texts).items():
        files.write_or_remove(path, text)


def kernel_metas(installed: dict[str, AptPackage]) -> list[str]:
    """The packages that bring the next kernel."""
    return sorted(filter(KERNEL_META.match, installed))


def kernel_pin(installed: dict[str, AptPackage]) -> str:
    """A negative pin leaves the priorities of backports as they are. The pattern means "does not start so"."""
    records = []
    for name in kernel_metas(installed):
        version = installed[name].version
        # Proxmox's meta-package has a number of its own, and the package of each series brings that one's fixes.
        start = version if name.startswith("proxmox") else f"{series(version)}."
        others = "|".join(f"{re.sub(r'[.+]', _literally, start[:end])}[^{start[end]}]" for end in range(len(start)))
        records.append(f"Package: {name}\nPin: version /^({others})/\nPin-Priority: -1\n")
    return f"# {HEADER}\n" + "\n".join(records) if records else ""


def series(version: str) -> str:
    return ".".join(re.findall(r"\d+", version)[:2])


def waiting() -> list[str]:
    """Warnings about the fixes that these files keep back, so that none is forgotten."""
    found = []
    update = "with -e nvidia_driver_update=true -e vllm_allow_driver_change=true -e vllm_allow_reboot=true."
    if names := _kept_back():
        fix = "Run `apt-get upgrade --with-new-pkgs` there, or a Spark's own updater, and reboot."
        if KERNEL_PIN.exists():  # apt by hand would keep them back too
            fix = f"Name a newer nvidia_driver_version, or run {update}"
        found.append(
            f"Unattended upgrades have left out {', '.join(names[:5])}, because upgrading them would break the driver "
            "under the running servers. " + fix
        )
    if newer := _later_series():
        found.append(
            f"{newer} is kept back by the driver's pin, and the installed series may get no more fixes. Run {update}"
        )
    return found


def _literally(sign: re.Match[str]) -> str:
    return f"[{sign[0]}]"


def _unfit_kernels() -> str:
    """DKMS follows a series' fixes. Prebuilt modules come only with their driver, and a runfile's not at all."""
    if not _is_rebuilt():
        return f"{KERNEL_NAMES}[0-9]"
    kernels = [platform.release(), *(path.parent.name for path in dkms.KERNELS.glob("*/kernel"))]
    known = "|".join(sorted({series(kernel).replace(".", "[.]") for kernel in kernels}))
    return f"{KERNEL_NAMES}(?!({known})([.-]|$))[0-9]"


def _is_rebuilt() -> bool:
    """DKMS needs each new kernel's headers. Beside Ubuntu's prebuilt modules, Secure Boot may reject its own."""
    sources = dkms.STATE.parent.glob("nvidia*/[0-9][0-9][0-9].*/source")  # by the version, not nvidia-fs
    is_prebuilt = any((dkms.KERNELS / platform.release()).glob("kernel/nvidia-[0-9]*/nvidia.ko*"))
    lists = (DPKG_STATUS.parent / "info").glob("*-headers*.list")  # cheaper than asking dpkg at every run
    gets_headers = any(HEADERS_META.fullmatch(path.stem) for path in lists)
    is_registered = any(path.exists() and dkms.STATE not in path.parents for path in sources)
    return is_registered and gets_headers and not is_prebuilt


def _kept_back() -> list[str]:
    """A list from before dpkg's last change may be out of date."""
    if not (UNATTENDED.exists() and KEPT_BACK.exists() and KEPT_BACK.stat().st_mtime >= DPKG_STATUS.stat().st_mtime):
        return []
    patterns = (*DRIVER_NAMES, KERNEL_META.pattern)
    return [name for name in files.read(KEPT_BACK).split() if any(re.match(pattern, name) for pattern in patterns)]


def _later_series() -> str:
    """apt takes a while, so it is asked only once the kernel has gone without a fix for a month."""
    names = re.findall(r"(?m)^Package: (\S+)", files.read(KERNEL_PIN))
    built = max((path.stat().st_mtime for path in Path("/boot").glob("vmlinuz-*") if path.exists()), default=0)
    if not names or time.time() - built < OLD_KERNEL_SECONDS:
        return ""
    with apt.pinning({KERNEL_PIN: ""}) as options:
        free = _candidate(names[-1], options)
    return f"{names[-1]} {free}" if free != _candidate(names[-1], []) else ""


def _candidate(name: str, options: list[str]) -> str:
    output = commands.attempt(["apt-cache", *options, "policy", name], {"LC_ALL": "C", "PATH": dkms.PATH}).stdout
    return "".join(re.findall(r"Candidate: (\S+)", output))
