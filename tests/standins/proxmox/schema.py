"""What Proxmox VE's API accepts in a VM's configuration, for the keys that the tests meet.

Sources: proxmox/pve-docs generated/qm.conf.5-opts.adoc and qm.1-synopsis.adoc at 2748240, which are generated from the
API schema, proxmox/qemu-server src/PVE/QemuServer/PCI.pm and proxmox/pve-guest-common src/PVE/Mapping/PCI.pm.
A text is a pattern and a range holds whole numbers. A
dict is a property string, whose first property may go without its name.
"""

import re

BOOLEAN = r"(?i)[01]|on|off|yes|no|true|false"
LABEL = r"[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?"
IDS = r"\d+(-\d+)?(;\d+(-\d+)?)*"
IPV4 = r"\d{1,3}(\.\d{1,3}){3}"
PCI = r"([a-f0-9]{4,}:)?[a-f0-9]{2}:[a-f0-9]{2}(\.[a-f0-9])?"
MAC = r"(?i)[0-9a-f]{2}(:[0-9a-f]{2}){5}"
MANY = 1 << 40
DRIVE = {"file": r".+", "import-from": r".+", "size": r"\d+(\.\d+)?[KMGT]?", "media": "cdrom|disk"}
DRIVE |= {"discard": "ignore|on", "backup": BOOLEAN}
KEYS = {
    "affinity": r"\d+(-\d+)?(,\d+(-\d+)?)*",
    "args": r".*",
    "balloon": range(MANY),
    "bios": "ovmf|seabios",
    "boot": {"legacy": "[acdn]{1,4}", "order": r"[a-z]+\d+(;[a-z]+\d+)*"},
    "cicustom": dict.fromkeys(("meta", "network", "user", "vendor"), r"[\w.-]+:snippets/[^,]+"),
    "ciupgrade": BOOLEAN,
    "ciuser": r".*",
    "cores": range(1, MANY),
    "cpu": {
        "cputype": r"[\w.-]+",
        "flags": r"[+-][\w;+-]+",
        "hidden": BOOLEAN,
        "phys-bits": r"[89]|[1-5]\d|6[0-4]|host",
    },
    "description": r"(?s).*",
    "efidisk0": {"file": r".+", "efitype": "2m|4m", "pre-enrolled-keys": BOOLEAN, "size": DRIVE["size"]},
    "hostpci([0-9]|1[0-5])": {
        **{"host": f"{PCI}(;{PCI})*", "mapping": r"[a-z][\w-]+"},
        **dict.fromkeys(("pcie", "rombar", "x-vga"), BOOLEAN),
    },
    "ide[0-3]": DRIVE,
    r"ipconfig([12]?\d|3[01])": {"ip": rf"dhcp|{IPV4}/\d\d?", "gw": IPV4, "ip6": r".+", "gw6": r".+"},
    "lock": "backup|clone|create|import|migrate|rollback|snapshot|snapshot-delete|suspended|suspending",
    "map": {  # no key of a VM: an entry of a resource mapping
        **{"node": LABEL, "path": f"{PCI}(;{PCI})*", "iommugroup": range(MANY)},
        **dict.fromkeys(("id", "subsystem-id"), "[0-9A-Fa-f]{4}:[0-9A-Fa-f]{4}"),
    },
    "machine": {"type": r"pc|q35|pc-(i440fx|q35)-\d+(\.\d+)+(\+pve\d+)?", "viommu": "intel|virtio"},
    "memory": {"current": range(16, MANY)},
    "name": rf"({LABEL}\.)*{LABEL}",
    "nameserver": r"[0-9a-f.: ]+",
    r"net([12]?\d|3[01])": {
        **{"model": "virtio|e1000|e1000e|vmxnet3|rtl8139", "virtio": MAC, "e1000": MAC, "macaddr": MAC},
        **{"bridge": r"[\w.-]+", "firewall": BOOLEAN, "tag": range(1, 4095), "mtu": range(1, 65521)},
    },
    "numa": BOOLEAN,
    "numa[0-7]": {"cpus": IDS, "hostnodes": IDS, "memory": r"[\d.]+", "policy": "preferred|bind|interleave"},
    "onboot": BOOLEAN,
    "ostype": "l24|l26|other|solaris|w2k|w2k3|w2k8|win10|win11|win7|win8|wvista|wxp",
    r"scsi([12]?\d|30)": {**DRIVE, "iothread": BOOLEAN},
    "scsihw": "lsi|lsi53c810|megasas|pvscsi|virtio-scsi-pci|virtio-scsi-single",
    "serial[0-3]": "/dev/[^,]+|socket",
    "sockets": range(1, MANY),
    "sshkeys": r"[-%a-zA-Z0-9_.!~*'()]*",
    "tags": r"[\w+.;, -]*",
    "template": BOOLEAN,
}


class Rejected(Exception):
    pass


def parse(key, text):
    """A property string as a dict, and any other value as it is."""
    rule = next((rule for pattern, rule in KEYS.items() if re.fullmatch(pattern, key)), None)
    if rule is None:
        raise Rejected(f"Unknown option: {key}")
    if not isinstance(rule, dict):
        return _checked(key, rule, text)
    found = {}
    for part in text.split(","):
        name, value = part.split("=", 1) if "=" in part else (next(iter(rule)), part)
        if name not in rule or name in found:
            raise Rejected(f"400 Parameter verification failed.\n{key}.{name}: duplicate, or not defined in schema")
        found[name] = _checked(f"{key}.{name}", rule[name], value)
    if "gw" in found and found.get("ip", "dhcp") == "dhcp":
        raise Rejected(f"400 Parameter verification failed.\n{key}: a gateway needs a static address")
    return found


def _checked(where, rule, text):
    if not (text.isdigit() and int(text) in rule if isinstance(rule, range) else re.fullmatch(rule, text)):
        raise Rejected(f"400 Parameter verification failed.\n{where}: invalid format")
    return text
