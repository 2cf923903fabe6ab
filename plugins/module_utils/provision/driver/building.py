"""Whether a driver compiles for the kernels that this machine boots."""

from __future__ import annotations

import os
import platform
import re
import shutil
from pathlib import Path

from ...artifacts.source_builds import build_dir
from ...common import commands, files
from ...common.errors import FleetError, warn_user
from ...common.humanize import GIB
from ...system import apt, processes
from ...system.p2p import dkms
from . import holds
from .installer import Installer, Simulation

TOOLS = re.compile(r"(dkms|make|patch|gcc|g\+\+|clang|lld|llvm)(-\d+)?")
SOURCES = re.compile(r"nvidia.*(dkms|kernel-source)")
HEADERS = re.compile(r"(?:linux|proxmox)-headers-(\d+\.\d+\.\d.*)")
KERNEL_GCC = re.compile(r'(?m)^CONFIG_CC_VERSION_TEXT="?(\S*(gcc-\d+)) ')
LOG_LINES = 12


class BuildError(FleetError):
    """The compiler has refused the source."""


def kernels() -> list[str]:
    """The one that runs, and the one that the next boot takes."""
    return list(dict.fromkeys([platform.release(), *dkms.kernels()]))


def job_count() -> int:
    """For a build of the kernel modules. 0: there is no room for one."""
    return build_dir.job_count(processes.available_memory(), len(os.sched_getaffinity(0)), GIB)


def provide_headers(installer: Installer, running: str, metas: list[str]) -> list[str]:
    """`running` is the package for the running kernel, and `metas` bring those of later ones.

    Returns the new packages that dpkg could not set up.
    """
    prefix = running.partition("-headers")[0]
    offered = set(commands.run(["apt-cache", "pkgnames", prefix]).split())
    names = [f"{prefix}-headers-{kernel}" for kernel in kernels() if not _has_headers(kernel)]
    if unknown := [name for name in names if name not in offered]:
        raise FleetError(
            f"apt has no {unknown[0]}, so no module can be built for that kernel. "
            "Upgrade the kernel, reboot and run again."
        )
    known = {holds.series(kernel) for kernel in kernels()}
    following = [
        name
        for name in metas
        if name in offered and known.issuperset(map(holds.series, _kernels_in(installer.simulate([name], {}))))
    ]
    if not following:
        warn_user(f"apt has no {metas[0]} for this kernel series. Install the headers of each new kernel yourself.")
    before = apt.installed()
    try:
        _install_headers(installer, apt.missing([*names, *following]), kernels())
    except commands.CommandError:  # new headers have DKMS build the old driver, whose failure may be why it must go
        stuck = [name for name, item in apt.installed().items() if name not in before and not item.is_configured]
        if not all(map(_has_headers, kernels())):
            take_back(installer, stuck)
            raise
        return stuck
    return []


def lacking_compilers(for_kernels: list[str]) -> list[str]:
    """Packages that apt offers. DKMS takes the GCC that built a kernel only if that is installed, and headers need not
    depend on it: Ubuntu 22.04 has GCC 11, which rejects the options of its HWE kernel.
    """
    configs = list(filter(None, (files.read(dkms.KERNELS / kernel / "build" / ".config") for kernel in for_kernels)))
    packages = {found[1]: found[2] for found in map(KERNEL_GCC.search, configs) if found}
    packages |= {"g++": "g++"} if configs else {}  # the open modules have C++ in them
    lacking = {package for program, package in packages.items() if not shutil.which(program)}
    return sorted(lacking.intersection(commands.run(["apt-cache", "pkgnames", "g"]).split())) if lacking else []


def take_back(installer: Installer, stuck: list[str]) -> None:
    """While the old driver stays, they would fail every run of apt. dpkg removes nothing that others need."""
    try:
        if stuck:
            installer.follow(["dpkg", "--purge", *stuck])
    except commands.CommandError as error:
        warn_user(f"apt may fail until you run `apt-get purge {' '.join(stuck)}`: {error}")


def try_out(installer: Installer, change: Simulation, version: str) -> None:
    """With the package's own dkms.conf, in a tree of its own, so that nothing is installed."""
    if not (sources := {name: found for name, found in change.coming.items() if SOURCES.match(name)}):
        return
    if tools := [name for name in change.coming if TOOLS.fullmatch(name) and name not in change.going]:
        installer.install(tools)
    with build_dir.opened(installer.node, installer.progress) as workspace:
        installer.download(sources, workspace.folder)
        for path in workspace.folder.glob("*.deb"):
            commands.run(["dpkg-deb", "--extract", path, workspace.folder])
        tree, trees = workspace.folder / "dkms", workspace.folder / "usr/src"
        if not (configuration := next(trees.glob("*/dkms.conf"), None)):
            warn_user(f"The packages of driver {version} have no dkms.conf, so it could not be compiled beforehand.")
            return
        name, __, number = configuration.parent.name.rpartition("-")
        tree.mkdir()
        workspace.env.update(PATH=dkms.PATH, LC_ALL="C")
        for kernel in kernels():
            installer.progress(f"compiling driver {version} for {kernel}")
            options = ["-m", name, "-v", number, "-k", kernel, "-j", str(max(1, job_count()))]
            try:
                workspace.run(
                    ["dkms", "build", *options, "--dkmstree", tree, "--sourcetree", trees], Path("/"), "nvidia"
                )
            except FleetError as error:
                raise explained(error, version, kernel, tree / name / number) from None


def require_modules(installer: Installer, version: str, needed: list[str]) -> None:
    for kernel in needed:
        if not _has_module(kernel, version):  # DKMS passes over a kernel whose headers came later
            installer.progress(f"building the modules for {kernel}")
            installer.follow(["dkms", "autoinstall", "-k", kernel])
        if not _has_module(kernel, version):
            raise FleetError(f"DKMS left no module for {kernel}.")


def advance_kernel(installer: Installer, version: str, header_metas: list[str]) -> None:
    """Past the kernel's pin. The headers come first, and go again unless the modules compile for them."""
    free = {holds.KERNEL_PIN: ""}
    if not (metas := holds.kernel_metas(apt.installed())):
        return
    metas += [name for name in header_metas if name in commands.run(["apt-cache", "pkgnames", name]).split()]
    if not (headers := [name for name in installer.simulate(metas, free).coming if HEADERS.fullmatch(name)]):
        return
    trial = installer.simulate(headers, {})
    new = _kernels_in(trial)
    try:
        _install_headers(installer, headers, new)
        new = list(filter(_has_headers, new)) or new  # not the part that all flavours share
        require_modules(installer, version, new)
        if dkms.installed_version() and not all(map(dkms.wins, new)):
            raise FleetError("The patched P2P modules do not compile for it.")
    except FleetError as error:
        warn_user(f"The kernel was not upgraded. {explained(error, version, new[0])}")
        added = [name for name in trial.coming if name not in trial.going and name.startswith(("linux-", "proxmox-"))]
        installer.install(["--purge", *(f"{name}-" for name in added)])  # on Debian 13, headers bring their image
        return
    installer.install(metas, free)
    warn_user(f"Kernel {new[-1]} is installed with its modules, and starts at the next boot.")


def explained(error: FleetError, version: str, kernel: str, tree: Path | None = None) -> FleetError:
    log = (tree or Path("/var/lib/dkms/nvidia", version)) / "build" / "make.log"
    if not (lines := files.read(log).splitlines()) or "was stopped" in str(error):
        return FleetError(f"Driver {version} could not be installed for kernel {kernel}. {error}")
    telling = [line for line in lines if re.search(r"(?i)\berror\b", line)][:LOG_LINES] or lines[-LOG_LINES:]
    return BuildError(
        "\n".join([f"DKMS failed to build driver {version} for kernel {kernel}. From {log}:", *telling])
        + "\nA kernel that is newer than the driver is the usual cause. Name a newer nvidia_driver_version."
    )


def _install_headers(installer: Installer, names: list[str], for_kernels: list[str]) -> None:
    """Only the headers tell which compiler they need, and by then DKMS may have tried without it."""
    try:
        if names:
            installer.install(names)
    except commands.CommandError:
        if not lacking_compilers(for_kernels):
            raise
    if compilers := lacking_compilers(for_kernels):
        installer.install([*compilers, *names])


def _kernels_in(change: Simulation) -> list[str]:
    return sorted(found[1] for name in change.coming if (found := HEADERS.fullmatch(name)))


def _has_headers(kernel: str) -> bool:
    return (dkms.KERNELS / kernel / "build" / "Makefile").exists()


def _has_module(kernel: str, version: str) -> bool:
    modinfo = shutil.which("modinfo") or "/sbin/modinfo"
    return commands.attempt([modinfo, "-k", kernel, "-F", "version", "nvidia"]).stdout.strip() == version
