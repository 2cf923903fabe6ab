"""The patched modules as a DKMS package that never touches a file of the stock driver.

On Debian and Ubuntu, DKMS puts every package into updates/dkms, where two nvidia.ko would overwrite or delete each
other. So ours is nvidia.p2p.ko: another file to DKMS, but the module nvidia to kmod, which reads up to the first dot.
depmod chooses between modules of one name by their folder, so a hook links ours into a folder of their own.
"""

from __future__ import annotations

import os
import platform
import re
import shutil
from pathlib import Path

from ...common import commands, files
from ...common.errors import FleetError
from ...common.text import numbers

NAME = "nvidia-p2p"
MODULES = ("nvidia", "nvidia-uvm", "nvidia-modeset", "nvidia-drm", "nvidia-peermem")
SOURCES, STATE, KERNELS = Path("/usr/src"), Path("/var/lib/dkms", NAME), Path("/lib/modules")
FOLDER = f"updates/{NAME}"
PREFERENCE_FILE = Path("/etc/depmod.d/vllm-fleet-p2p.conf")
OPTIONS_FILE = Path("/etc/modprobe.d/vllm-fleet-p2p.conf")
PREFERENCE = "".join(f"override {module} * {FOLDER}\n" for module in MODULES)
# The container toolkit writes its CDI file at a boot only if modules.dep names a file nvidia.ko, and ours hides that.
CDI_DROP_IN = Path("/etc/systemd/system/nvidia-cdi-refresh.service.d/vllm-fleet-p2p.conf")
CDI_ALWAYS = "[Service]\nExecCondition=\n"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
HOOK = "vllm-fleet-link"
# DKMS also runs it when an inactive version goes, so it only mirrors what is installed.
HOOK_SCRIPT = f"""#!/bin/sh
set -e
for kernel in {KERNELS}/*; do
    rm -rf "$kernel/{FOLDER}"
    for module in "$kernel"/updates/dkms/nvidia*.p2p.ko*; do
        [ -e "$module" ] || continue
        mkdir -p "$kernel/{FOLDER}"
        ln -L "$module" "$kernel/{FOLDER}/" || cp "$module" "$kernel/{FOLDER}/"
    done
done
"""
# Not AUTOINSTALL: there a failed build ends the kernel's hooks before its initramfs is made. These follow DKMS's own.
KERNEL_HOOKS = [Path("/etc/kernel", name, "dkms-vllm-fleet-p2p") for name in ("postinst.d", "header_postinst.d")]


def kernel_hook(version: str) -> str:
    return f"""#!/bin/sh
# Written by vllm-fleet.
[ -d "{KERNELS}/$1/build" ] || exit 0
dkms install "{NAME}/{version}" -k "$1" --force >&2 || echo "{NAME} was not built, so $1 has the stock modules." >&2
"""


def undoing(version: str, pin: Path) -> str:
    """A line of shell that removes the modules once the libraries are of another release, and never fails.

    modprobe would go on preferring them, and no reboot would bring the GPUs back. apt's files cannot hold a `"`.
    The link is followed because packages in Debian's style keep the library itself in a folder of their own.
    """
    library, release = "/usr/lib/*-linux-gnu/libnvidia-ml.so", version.partition("+")[0]
    ours = " ".join(map(str, [PREFERENCE_FILE, OPTIONS_FILE, CDI_DROP_IN, *KERNEL_HOOKS, pin]))
    return (
        f"if [ -e {PREFERENCE_FILE} ] && ls -L {library}.1 >/dev/null 2>&1 && "
        f"! readlink -f {library}.1 | grep -q '[.]so[.]{release}$'; then "
        f"echo The driver has left {release}, so its patched P2P modules are removed.; PATH=$PATH:{PATH}; "
        f"rm -f {ours}; dkms remove {NAME}/{version} --all; rm -rf {source_of(version)}; "
        "update-initramfs -u -k all; fi; true"
    )


def configuration(version: str, modules: list[str]) -> str:
    lines = [f'PACKAGE_NAME="{NAME}"', f'PACKAGE_VERSION="{version}"', 'CLEAN="true"']
    # The quotes keep DKMS from adding KERNELRELEASE, which NVIDIA's Makefile takes for a call from Kbuild.
    lines += ["MAKE[0]=\"'make' -j${parallel_jobs:-1} modules KERNEL_UNAME=${kernelver}\""]
    lines += [f'POST_INSTALL="{HOOK}"', f'POST_REMOVE="{HOOK}"']
    for index, module in enumerate(modules):
        lines += [f'BUILT_MODULE_NAME[{index}]="{module}"', f'BUILT_MODULE_LOCATION[{index}]="kernel-open"']
        lines += [f'DEST_MODULE_NAME[{index}]="{module}.p2p"', f'DEST_MODULE_LOCATION[{index}]="/updates/dkms"']
    return "\n".join([*lines, ""])


def release_of(tree: Path) -> str:
    found = re.search(r"^NVIDIA_VERSION\s*[:?]?=\s*(\d[\d.]*)\s*$", files.read(tree / "version.mk"), re.MULTILINE)
    if not (found and (tree / "Makefile").exists() and (tree / "kernel-open" / "nvidia").is_dir()):
        raise FleetError(
            "The commit is not a checkout of NVIDIA's open kernel modules, which has version.mk, Makefile and "
            "kernel-open/. Check nvidia_p2p_repo and nvidia_p2p_commit."
        )
    return found[1]


def source_of(version: str) -> Path:
    return SOURCES / f"{NAME}-{version}"


def add(tree: Path, version: str) -> None:
    with files.draft_of(source_of(version)) as draft:
        shutil.copytree(tree, draft, symlinks=True, ignore=shutil.ignore_patterns(".git"), dirs_exist_ok=True)
        modules = [module for module in MODULES if (tree / "kernel-open" / module).is_dir()]
        files.write(draft / "dkms.conf", configuration(version, modules))
        files.write(draft / HOOK, HOOK_SCRIPT, 0o755)


def remove(version: str) -> None:
    if (STATE / version).exists():
        run("dkms", "remove", f"{NAME}/{version}", "--all")
    files.remove(source_of(version))


def versions() -> list[str]:
    """Those that this collection has added."""
    return sorted(hook.parent.name.removeprefix(f"{NAME}-") for hook in SOURCES.glob(f"{NAME}-*/{HOOK}"))


def active() -> dict[str, str]:
    """The installed version, by kernel."""
    targets = (link.readlink().parts for link in STATE.glob("kernel-*") if link.exists())
    return {parts[-2]: parts[-3] for parts in targets}


def installed_version() -> str:
    ours = versions()
    return max((version for version in active().values() if version in ours), default="")


def is_built(version: str, kernel: str) -> bool:
    return any((STATE / version / kernel).glob("*/module/nvidia.p2p.ko*"))


def kernels() -> list[str]:
    """The one that runs, and the newest, which the next boot takes."""
    names = [path.name for path in sorted(KERNELS.glob("*")) if (path / "kernel").is_dir() or (path / "build").is_dir()]
    names.sort(key=numbers)
    running = platform.release()
    # Another flavour, such as rt or cloud, is not where this machine is heading.
    alike = [name for name in names if _flavour(name) == _flavour(running)] or names
    return [name for name in alike if name in (running, alike[-1])]


def wins(kernel: str) -> bool:
    """Whether modprobe would take ours."""
    return f"/{FOLDER}/" in _ask("modinfo", "-k", kernel, "-n", "nvidia")


def refresh_initramfs(kernel: str) -> None:
    """It may hold a copy of the modules and of their options."""
    if Path(f"/boot/initrd.img-{kernel}").exists() and shutil.which("update-initramfs", path=PATH):
        run("update-initramfs", "-u", "-k", kernel)


def require_no_rival() -> None:
    if others := {link.parent.name for link in STATE.glob("*/source")} - set(versions()):
        raise FleetError(f"DKMS has someone else's {NAME}/{min(others)}. Remove it with dkms remove --all.")
    renamed = r"^(?:install|alias) nvidia\s.*nvidia[-_](?:current|tesla|legacy).*"
    if rule := re.search(renamed, _ask("modprobe", "--showconfig"), re.MULTILINE):
        raise FleetError(
            f"Debian's own driver packages load their module under another name ({rule[0].strip()}), so the patched "
            "one would never run. Install the driver from NVIDIA's repository, with nvidia_driver_version."
        )


def libraries_release(folder: Path = Path("/usr/lib")) -> str:
    """From the disk, since nvidia-smi says nothing while the loaded module is of another release."""
    names = (path.resolve().name for path in folder.glob("*-linux-gnu/libnvidia-ml.so.1"))
    return next((found[1] for name in names if (found := re.search(r"\.so\.(\d+\.[\d.]+)$", name))), "")


def run(*words: str) -> str:
    return commands.run(words, {**os.environ, "PATH": f"{os.environ.get('PATH', PATH)}:{PATH}", "LC_ALL": "C"})


def _ask(*words: str) -> str:
    try:
        return run(*words)
    except commands.CommandError as error:
        return error.output


def _flavour(kernel: str) -> list[str]:
    return [word for word in kernel.split("-") if not word[:1].isdigit()]
