"""Debian root file systems, made from Debian's packages so that no image registry is needed."""

import hashlib

from tests.rig import machine

USER = "operator1"
SUDO_PASSWORD = "rig-sudo-7f3a91"
PACKAGES = "systemd,systemd-sysv,dbus,openssh-server,python3,sudo,ca-certificates,iproute2,procps"
# A host shares the machine's kernel, clock and consoles, so whatever would change those stays off.
MASKED = """
    systemd-sysctl.service systemd-binfmt.service proc-sys-fs-binfmt_misc.automount proc-sys-fs-binfmt_misc.mount
    systemd-modules-load.service modprobe@.service kmod-static-nodes.service systemd-pstore.service
    systemd-random-seed.service systemd-timesyncd.service systemd-udevd.service systemd-udev-trigger.service
    sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount sys-fs-fuse-connections.mount
    dev-hugepages.mount getty.target console-getty.service fstrim.timer apt-daily.timer apt-daily-upgrade.timer
"""
SETUP = [
    f"systemctl mask {' '.join(MASKED.split())}",
    f"useradd --create-home --shell /bin/bash --groups sudo {USER}",
    f"sh -c 'echo {USER}:{SUDO_PASSWORD} | chpasswd'",
]


def archive(suite):
    """A tar file of a bare Debian with systemd, SSH, Python and sudo."""
    machine.client()  # installs mmdebstrap
    options = [
        "--variant=apt",
        "--components=main,contrib,non-free,non-free-firmware",
        f"--include={PACKAGES}",
        *(f'--customize-hook=chroot "$1" {command}' for command in SETUP),
    ]
    path = machine.STATE / "roots" / f"{suite}-{hashlib.sha256(repr(options).encode()).hexdigest()[:12]}.tar"
    with machine.locked(f"root-{suite}"):
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            partial = path.with_suffix(".partial")
            machine.run("mmdebstrap", "--format=tar", *options, suite, partial)
            partial.rename(path)
    return path


def image(suite):
    """The name of that root as an image of the machine's daemon."""
    path = archive(suite)
    name = f"vllm-fleet-host:{path.stem}"
    with machine.locked(f"root-{suite}"):
        if not machine.client().images.list(name):
            machine.client().api.import_image_from_file(str(path), *name.split(":"))
    return name
