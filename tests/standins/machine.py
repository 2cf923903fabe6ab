#!/usr/bin/python3
"""Covers parts of a test host's /sys and /proc with those of the machine that nvidia-smi.json describes.

`machine.py boot` runs at each boot, and `machine.py refresh` after an edit. Under the names modprobe and modinfo it
stands in for those, and never loads anything into the real kernel.

A stand-in package supplies the driver with two files:

    /usr/lib/nvidia-standin/version   such as 595.58.03; the libraries' version, and that of the module on disk
    /usr/bin/nvidia-smi               a link to /opt/standin/nvidia_smi.py

A boot or `modprobe nvidia` loads that version, and `modprobe -r nvidia` unloads it. So nvidia-smi finds no driver after
the first installation, and a mismatch after an upgrade. What -pl and -pm set lasts until then too.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

RUN = Path("/run/standin")
INSTALLED = Path("/usr/lib/nvidia-standin/version")
FOLDERS = ["sys/bus/pci", "sys/module", "sys/firmware", "sys/kernel/iommu_groups", "sys/class/iommu", "proc/driver"]
FOLDERS += ["sys/devices/system/node", "sys/devices/system/cpu/cpu0"]
FILES = ["proc/cpuinfo", "proc/meminfo", "proc/cmdline", "proc/sys/vm/drop_caches"]
SPEEDS = {1: "2.5", 2: "5.0", 3: "8.0", 4: "16.0", 5: "32.0"}
DOMAINS = {"passthrough": "identity", "translated": "DMA-FQ"}
SECURE_BOOT = "SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"


def write(path, content):
    """In place and never empty, because a file may be mounted and in use."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
        file.write(content if isinstance(content, bytes) else f"{content}\n".encode())
        file.truncate()


def link(path, target):
    for folder in (path.parent, target):
        folder.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def bridge_config(redirects):
    """Error reporting at 0x100 leads on to ACS at 0x2a0."""
    config = bytearray(4096)
    config[0x100:0x104] = (0x2A020001).to_bytes(4, "little")
    config[0x2A0:0x2A8] = bytes([0x0D, 0, 0x01, 0, 0x5F, 0, 0x1D if redirects else 0, 0])
    return bytes(config)


def add_device(root, node, folder, group, driver, files):
    for name, content in files.items():
        write(folder / name, content)
    link(root / "sys/bus/pci/devices" / folder.name, folder)
    if driver:
        link(folder / "driver", root / "sys/bus/pci/drivers" / driver)
    if node["iommu"] != "off":
        members = root / f"sys/kernel/iommu_groups/{group}"
        write(members / "type", DOMAINS[node["iommu"]])
        link(folder / "iommu_group", members)
        link(members / "devices" / folder.name, folder)
        (root / "sys/class/iommu/ivhd0").mkdir(exist_ok=True)


def add_gpu(root, node, index, gpu, loaded):
    domain = gpu["address"][:4]
    bridge = root / f"sys/devices/pci{domain}:00/{domain}:00:03.{index + 1}"
    port = {"vendor": "0x1022", "device": "0x1483", "class": "0x060400", "config": bridge_config(node["acs"])}
    add_device(root, node, bridge, 2 * index, "pcieport", port)
    regions = [(0xFB000000, 16 << 20, 0x40200), (0x7000000000, (gpu["bar1"] or 0) << 20, 0x14220C), *[(0, 0, 0)] * 11]
    numbers = [(start, start + size - 1, flags) if size else (0, 0, 0) for start, size, flags in regions]
    files = {
        "vendor": "0x10de",
        "device": f"0x{gpu['device']}",
        "class": "0x030000",
        "resource": "\n".join(" ".join(f"0x{number:016x}" for number in line) for line in numbers),
        "current_link_width": gpu["width"],
        "max_link_width": 16,  # the card's own, whatever its slot
        "current_link_speed": f"{SPEEDS[gpu['generation']]} GT/s PCIe",
        "max_link_speed": f"{SPEEDS[gpu['max_generation']]} GT/s PCIe",
        "numa_node": gpu["numa_node"],
        "boot_vga": int(gpu["console"]),
    }
    add_device(root, node, bridge / gpu["address"], 2 * index + 1, gpu.get("bound", loaded and "nvidia"), files)
    audio = {"vendor": "0x10de", "device": "0x1aef", "class": "0x040300"}
    add_device(root, node, bridge / f"{gpu['address'][:-1]}1", 2 * index + 1, "snd_hda_intel", audio)


def cpuinfo(node):
    if not node["cpu"]:
        return "\n".join(
            f"processor\t: {index}\nFeatures\t: fp asimd sve2\nCPU implementer\t: 0x41\nCPU part\t: {part}\n"
            for index, part in enumerate(["0xd87", "0xd85"])
        )
    return (
        f"processor\t: 0\nvendor_id\t: {node['cpu_vendor']}\nmodel name\t: {node['cpu']}\nflags\t\t: {node['flags']}\n"
    )


def render(root, node, loaded):
    for folder in (root / name for name in FOLDERS):
        folder.mkdir(parents=True, exist_ok=True)
        for entry in folder.iterdir():
            shutil.rmtree(entry)
    for bus in root.glob("sys/devices/pci*"):
        shutil.rmtree(bus)
    for index, gpu in enumerate(node["gpus"]):
        add_gpu(root, node, index, gpu, loaded)
    if loaded:
        kind = "Open Kernel Module for x86_64" if node["flavour"] == "open" else "x86_64 Kernel Module"
        write(root / "sys/module/nvidia/version", loaded)
        write(root / "proc/driver/nvidia/version", f"NVRM version: NVIDIA UNIX {kind}  {loaded}  Release Build")
    write(root / "sys/firmware/efi/efivars" / SECURE_BOOT, bytes([6, 0, 0, 0, node["secure_boot"]]))
    for number, cpus in node["numa_nodes"].items():
        write(root / f"sys/devices/system/node/node{number}/cpulist", cpus)
    if node["governor"]:
        write(root / "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", node["governor"])
    write(root / "proc/cpuinfo", cpuinfo(node))
    write(root / "proc/meminfo", "\n".join(f"{key + ':':16}{mib << 10:9} kB" for key, mib in node["meminfo"].items()))
    write(root / "proc/cmdline", f"BOOT_IMAGE=/boot/vmlinuz root=/dev/sda2 ro quiet {node['cmdline']}".strip())


def read(path):
    return path.read_text().strip() if path.exists() else ""


def refresh(node):
    render(RUN / "root", node, "" if node["state"] == "unloaded" else read(RUN / "loaded"))
    Path("/etc/dgx-release").unlink(missing_ok=True)
    if node["dgx_release"]:
        write(Path("/etc/dgx-release"), node["dgx_release"])


def load(node, version):
    write(RUN / "loaded", version)
    (RUN / "settings.json").unlink(missing_ok=True)
    refresh(node)


def loads(node):
    return node["loads"] and read(INSTALLED) != node["rejects"]


def boot(node):
    if "container=docker" not in Path("/proc/1/environ").read_text():
        sys.exit("This belongs in a test host.")
    load(node, read(INSTALLED) if loads(node) else "")
    write(RUN / "root/proc/sys/vm/drop_caches", b"")
    write(RUN / "calls", b"")
    (RUN / "calls").chmod(0o666)
    if not (RUN / "mounted").exists():
        for name in FOLDERS + FILES:
            if Path("/", name).exists():
                subprocess.run(["mount", "--bind", RUN / "root" / name, f"/{name}"], check=True)
        (RUN / "mounted").touch()
    for mark in ("/.dockerenv", "/run/systemd/container"):
        Path(mark).unlink(missing_ok=True)


def modprobe(node, words):
    names = [word for word in words if not word.startswith("-")]
    if not names or not names[0].startswith("nvidia") or not (read(INSTALLED) or "-r" in words):
        sys.exit(f"modprobe: FATAL: Module {''.join(names[:1])} not found in directory /lib/modules")
    if "-r" in words:
        if node["apps"]:
            sys.exit("modprobe: FATAL: Module nvidia is in use.")
        if "nvidia" in names:
            load(node, "")
    elif not loads(node):
        sys.exit("modprobe: ERROR: could not insert 'nvidia': Key was rejected by service")
    elif not read(RUN / "loaded"):
        load(node, read(INSTALLED))


def modinfo(words):
    """A module that has really been built comes first."""
    if Path("/sbin/modinfo").exists():
        real = subprocess.run(["/sbin/modinfo", *words], capture_output=True, text=True)
        if not real.returncode:
            print(real.stdout, end="")
            return
    if words[-1] != "nvidia" or not read(INSTALLED):
        sys.exit(f"modinfo: ERROR: Module {words[-1]} not found.")
    fields = {"filename": INSTALLED, "version": read(INSTALLED), "license": "Dual MIT/GPL"}
    only = "filename" if "-n" in words else words[words.index("-F") + 1] if "-F" in words else None
    print(fields.get(only, "") if only else "\n".join(f"{key + ':':16}{value}" for key, value in fields.items()))


if __name__ == "__main__":
    described = json.loads(Path(__file__).resolve().with_name("nvidia-smi.json").read_text())
    if sys.argv[0].endswith("modprobe"):
        modprobe(described, sys.argv[1:])
    elif sys.argv[0].endswith("modinfo"):
        modinfo(sys.argv[1:])
    else:
        {"boot": boot, "refresh": refresh}[sys.argv[1]](described)
