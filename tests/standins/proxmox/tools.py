"""The hypervisor's programs, by the name that they are called under. `boot` follows machine.py's at each boot."""

import fcntl
import json
import re
import socket
import subprocess
import sys
from pathlib import Path

from .api import Api
from .schema import Rejected, parse

STATE = Path("/var/lib/standin-proxmox/state.json")
MACHINE = Path("/opt/standin/nvidia-smi.json")
SYS = Path("/run/standin/root/sys")
POWER_PORT = 7070
GRUB = 'for f in /etc/default/grub /etc/default/grub.d/*.cfg; do . "$f"; done; echo $GRUB_CMDLINE_LINUX_DEFAULT'
LOADERS = {
    "grub": "proxmox\tHD(2,GPT)/File(\\EFI\\proxmox\\grubx64.efi)",
    "systemd-boot": "Linux Boot Manager\tHD(2,GPT)/File(\\EFI\\systemd\\systemd-bootx64.efi)",
}


def power(state, vmid, config):
    """A VM comes to life if its address is that of one of the test hosts in `machines`."""
    pid = Path(f"/run/qemu-server/{vmid}.pid")
    pid.parent.mkdir(exist_ok=True)
    pid.write_text("1\n") if config else pid.unlink(missing_ok=True)
    network = parse("ipconfig0", state["vms"][vmid]["config"].get("ipconfig0", "ip=dhcp"))
    if (address := network["ip"].partition("/")[0]) in state["machines"]:
        with socket.create_connection((address, POWER_PORT)) as line:
            line.sendall(json.dumps(config).encode() + b"\n")
            line.recv(1)


def boot(state, api):
    state["boots"] += 1
    machine = json.loads(MACHINE.read_text())
    is_on = "intel_iommu=on" in state["cmdline"].split()
    MACHINE.write_text(json.dumps({**machine, "cmdline": state["cmdline"], "iommu": "translated" if is_on else "off"}))
    subprocess.run(["/opt/standin/machine.py", "refresh"], check=True)
    (SYS / "bus/pci/drivers/vfio-pci").mkdir(parents=True)
    for address in state["bound"] if is_on else []:
        link = SYS / "bus/pci/devices" / address / "driver"
        link.unlink(missing_ok=True)
        link.symlink_to(SYS / "bus/pci/drivers/vfio-pci")
    state["pci"] = devices()
    for vmid, vm in state["vms"].items():
        vm["status"] = "stopped"
        if vm["config"].get("onboot") == "1":
            api.qm("start", vmid)


def devices():
    def ids(folder, prefix):
        paths = [folder / f"{prefix}{part}" for part in ("vendor", "device")]
        return ":".join(path.read_text().strip()[2:] for path in paths) if paths[0].exists() else None

    return {
        folder.name: {"id": ids(folder, ""), "subsystem-id": ids(folder, "subsystem_")}
        | {"iommugroup": (folder / "iommu_group").resolve().name}
        for folder in SYS.glob("bus/pci/devices/*")
    }


def run(state, name, words):
    state["pci"] = devices()
    api = Api(state, lambda vmid, config: power(state, vmid, config))
    match name, words:
        case "qm" | "pvesh" | "pvesm", _:
            print(getattr(api, name)(*words))
        case "efibootmgr", ["-v"]:
            print(f"BootCurrent: 000{list(LOADERS).index(state['loader'])}")
            print(*(f"Boot000{number}* {entry}" for number, entry in enumerate(LOADERS.values())), sep="\n")
        case "update-initramfs", ["-u", "-k", "all"]:
            scripts = "".join(path.read_text() for path in sorted(Path("/etc/initramfs-tools/scripts").glob("*/*")))
            state["bound"] = re.findall(r"^bind (\S+)", scripts, re.MULTILINE)
        case "update-grub", []:
            if state["loader"] == "grub":
                state["cmdline"] = subprocess.check_output(["sh", "-c", GRUB], text=True).strip()
        case "proxmox-boot-tool", ["refresh"]:
            if state["loader"] == "systemd-boot":
                state["cmdline"] = Path("/etc/kernel/cmdline").read_text().splitlines()[0]
        case "standin-proxmox-boot", []:
            boot(state, api)
        case _:
            raise Rejected(f"{name}: unknown arguments")


def main():
    with STATE.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        state = json.loads(STATE.read_text())
        try:
            run(state, Path(sys.argv[0]).name, sys.argv[1:])
        except Rejected as error:
            print(error, file=sys.stderr)
            sys.exit(255)
        finally:
            STATE.write_text(json.dumps(state))
