"""Hardware that a test host only seems to have. tests/standins/machine.py says how a package supplies its driver."""

import copy
import json

from tests.rig import machine

FOLDER = "/usr/local/bin"
HOME = "/opt/standin"
DESCRIPTION = f"{HOME}/nvidia-smi.json"
NVIDIA_SMI = f"{HOME}/nvidia_smi.py"  # what a package's /usr/bin/nvidia-smi links to
VERSION_FILE = "/usr/lib/nvidia-standin/version"
CALLS = "/run/standin/calls"  # a line for each call of nvidia-smi since the boot
UNIT = f"""\
[Unit]
DefaultDependencies=no
Before=sysinit.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart={HOME}/machine.py boot
[Install]
WantedBy=sysinit.target
"""

# Sizes are in MiB. None is [N/A].
RTX_3090 = {
    "capability": "8.6",
    "name": "NVIDIA GeForce RTX 3090",
    "device": "2204",
    "memory": 24576,
    "memory_used": 1,
    "bar1": 32768,
    "width": 16,
    "max_width": 16,
    "generation": 1,
    "max_generation": 4,
    "utilization": 0,
    "clock": 210,
    "max_clock": 2100,
    "clock_limits": ["gpu_idle"],
    "temperature": 37,
    "power": 27.23,
    "power_limit": 350,
    "default_power_limit": 350,
    "min_power_limit": 100,
    "max_power_limit": 375,
    "persistence": False,
    "numa_node": -1,
    "console": False,
    "lost": False,  # fallen off the bus
}
GB10 = {
    **RTX_3090,
    **dict.fromkeys(["memory", "memory_used", "bar1", *(key for key in RTX_3090 if key.endswith("power_limit"))]),
    **{"capability": "12.1", "name": "NVIDIA GB10", "device": "2e12", "address": "000f:01:00.0", "power": 10},
    **{"width": 1, "max_generation": 1, "max_clock": 3003, "persistence": True},
}


def _meminfo(total, available, swap, swap_used=0):
    sizes = {"MemTotal": total, "MemFree": available - 2048, "MemAvailable": available, "Cached": 2048}
    return {**sizes, "SwapTotal": swap, "SwapFree": swap - swap_used}


WORKSTATION = {
    "gpus": [{**RTX_3090, "address": "0000:01:00.0"}, {**RTX_3090, "address": "0000:02:00.0"}],
    "state": None,  # or nvidia-smi is "hanging", "failing", "mismatched" or "unloaded", whatever is installed
    "loads": True,  # False: the kernel rejects the module, at boot too
    "rejects": "",  # the same for this version alone
    "flavour": "open",
    "link": "PHB",  # in topo -m
    "p2p": "CNS",  # in topo -p2p
    "apps": [],  # as in {"pid": 41, "gpu": 0, "memory": 22246}
    "secure_boot": False,
    "iommu": "passthrough",  # or "translated" or "off"
    "acs": False,
    "cmdline": "amd_iommu=on iommu=pt",
    "cpu": "AMD Ryzen 9 5950X 16-Core Processor",
    "cpu_vendor": "AuthenticAMD",
    "flags": "fpu sse2 sse4_2 avx avx2 svm",
    "governor": "performance",
    "numa_nodes": {"0": "0-31"},
    "meminfo": _meminfo(128000, 120000, 8192),
    "dgx_release": "",
}
MACHINES = {
    "workstation": WORKSTATION,
    "spark": {
        **WORKSTATION,
        **{"gpus": [GB10], "iommu": "translated", "cmdline": "", "cpu": "", "numa_nodes": {"0": "0-19"}},
        "meminfo": _meminfo(122500, 117000, 16384),
        "dgx_release": 'DGX_NAME="DGX Spark"\nDGX_PRETTY_NAME="NVIDIA DGX Spark"\nDGX_SWBUILD_VERSION="7.2.3"',
    },
    "vm": {
        **WORKSTATION,
        "gpus": [
            {**RTX_3090, "address": "0000:01:00.0", "bar1": 256, "power_limit": 200},
            {**RTX_3090, "address": "0000:02:00.0", "bar1": 256, "power_limit": 200, "width": 4, "max_width": 4},
        ],
        **{"secure_boot": True, "iommu": "off", "cmdline": "", "governor": "", "numa_nodes": {"0": "0-7"}},
        **{"cpu": "QEMU Virtual CPU version 2.5+", "flags": "fpu sse2 sse4_2 hypervisor"},
        "meminfo": _meminfo(32000, 20000, 8192, swap_used=6144),
    },
}


def give_gpus(host, capabilities, driver="595.58.03"):
    """One GPU for each compute capability. With none, nvidia-smi fails as it does under a broken driver."""
    gpus = [{"capability": capability} for capability in capabilities]
    host.put(json.dumps({"gpus": gpus, "driver": driver}), f"{FOLDER}/nvidia-smi.json")
    host.put(_standin("nvidia_smi.py"), f"{FOLDER}/nvidia-smi", mode=0o755)


def become(host, kind, driver="595.58.03", **keys):
    """Make it one of MACHINES, freshly booted, now and at each boot. `keys` are those of `change`.

    With driver=None it has no nvidia-smi and no module. /proc/sys/vm/drop_caches is a file that each boot empties.
    """
    host.put(json.dumps(edited(MACHINES[kind], **keys)), DESCRIPTION)
    for name in ("nvidia_smi.py", "machine.py"):
        host.put(_standin(name), f"{HOME}/{name}", mode=0o755)
    host.put(UNIT, "/etc/systemd/system/standin-machine.service")
    links = [f"ln -sf {HOME}/machine.py /usr/local/sbin/{name}" for name in ("modprobe", "modinfo")]
    enabling = "systemctl -q enable --no-reload standin-machine"
    host.run("; ".join(["set -e", _installing(driver), *links, enabling, f"{HOME}/machine.py boot"]))


def change(host, **keys):
    """Edit the machine, at once and for later boots.

    A key of WORKSTATION replaces that value, but `meminfo` is merged. A key of RTX_3090 goes to every GPU, or with
    gpu=1 to that one: change(host, gpu=1, utilization=95, width=4). `driver="610.57.04"` installs that version without
    loading it, as an upgrade does, and None removes it; `loaded="610.57.04"` or None says which module runs.
    """
    steps = [_installing(keys.pop("driver"))] if "driver" in keys else []
    if "loaded" in keys:
        steps.append(f"echo {keys.pop('loaded') or ''} >/run/standin/loaded")
    host.put(json.dumps(edited(json.loads(host.run(f"cat {DESCRIPTION}").stdout), **keys)), DESCRIPTION)
    host.run("; ".join(["set -e", *steps, f"{HOME}/machine.py refresh"]))


def edited(description, gpu=None, **keys):
    result = copy.deepcopy(description)
    for key, value in keys.items():
        if key == "meminfo":
            result[key].update(value)
        elif key in WORKSTATION:
            result[key] = value
        else:
            assert key in (*RTX_3090, "address", "bound"), f"A machine has no {key}."  # bound: its PCI driver
            for card in result["gpus"] if gpu is None else [result["gpus"][gpu]]:
                card[key] = value
    return result


def _installing(driver):
    if not driver:
        return f"rm -f {VERSION_FILE} /usr/bin/nvidia-smi"
    return f"mkdir -p $(dirname {VERSION_FILE}); echo {driver} >{VERSION_FILE}; ln -sf {NVIDIA_SMI} /usr/bin/nvidia-smi"


def _standin(name):
    return (machine.CHECKOUT / "tests/standins" / name).read_text()
