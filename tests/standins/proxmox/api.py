"""qm, pvesh and pvesm over a state of plain data.

The behaviour follows proxmox/qemu-server (API2/Qemu.pm, QemuServer/PCI.pm, QemuServer/Cloudinit.pm), pve-guest-common
(Mapping/PCI.pm), pve-manager (API2/Cluster/Mapping/PCI.pm) and pve-storage (Storage/LvmThinPlugin.pm).
"""

import json
import re
import shlex
import urllib.parse
from pathlib import Path

from .schema import Rejected, parse

CLOUD_INIT = ("name", "ciuser", "sshkeys", "ipconfig0", "nameserver")
AT_ONCE = (*CLOUD_INIT, "cicustom", "onboot", "tags", "description", "lock")
MAPPINGS = "/cluster/mapping/pci"
IMAGE_MIB = 3072


def empty(node):
    """`faults` maps a pattern of qm's words to the complaint that the next such call fails with.

    `pci` has each function's id, subsystem-id and iommugroup, by its address.
    """
    lists = {name: [] for name in ("mappings", "elsewhere", "volumes", "calls", "containers")}
    pool = {"total": 900 << 30, "used": 0}
    return {"node": node, "vms": {}, **lists, "faults": {}, "pci": {}, "pool": pool, "local": "/var/lib/vz"}


def mib(text):
    return int(text[:-1]) << (10 if text[-1] == "G" else 0)


def spelt(first, properties):
    return ",".join([first, *(f"{name}={value}" for name, value in sorted(properties.items()))])


def size(count):
    return f"{count >> 10}G" if count % 1024 == 0 else f"{count}M"


class Api:
    def __init__(self, state, power=lambda vmid, config: None):
        """`power` hears of each start with the configuration, and of each shutdown with None."""
        self.state, self.vms, self.power = state, state["vms"], power

    def pvesh(self, verb, path, *options):
        if verb in ("create", "set") and path.startswith(MAPPINGS):
            return self._map(verb, path.removeprefix(MAPPINGS).lstrip("/"), options)
        if verb != "get" or options[-2:] != ("--output-format", "json"):
            raise Rejected("The stand-in answers only in JSON.")
        node = self.state["node"]
        listed = [
            {"vmid": int(vmid), "name": vm["config"].get("name", f"VM {vmid}"), "status": vm["status"], "uptime": 5000}
            | {key: vm["config"][key] for key in ("tags",) if key in vm["config"]}
            for vmid, vm in self.vms.items()
        ]
        match path.removeprefix(f"/nodes/{node}/").split("/"), options[:-2]:
            case ["qemu"], ():
                answer = listed
            case ["qemu", vmid, "pending"], ():
                answer = self._rows(self._vm(vmid))
            case ["lxc"], ():
                answer = self.state["containers"]
            case ["storage"], ("--content", "images") | () as only:
                pool = {**self.state["pool"], "avail": self.state["pool"]["total"] - self.state["pool"]["used"]}
                answer = [{"storage": "local-lvm", "type": "lvmthin", "content": "rootdir,images", "active": 1, **pool}]
                answer += [] if only else [{"storage": "local", "type": "dir", "content": "iso,backup", "active": 1}]
            case ["storage", "local-lvm", "content"], ():
                answer = [
                    {"volid": found[1], "content": "images", "vmid": int(vmid), "size": mib(found[2]) << 20}
                    for vmid, vm in self.vms.items()
                    for text in vm["config"].values()
                    if (found := re.match(r"(local-lvm:[^,]+).*size=(\w+)", text))
                ]
            case ["", "cluster", "resources"], ("--type", "vm"):
                answer = [
                    *({**vm, "id": f"qemu/{vm['vmid']}", "node": node} for vm in listed),
                    *self.state["elsewhere"],
                ]
            case ["", "cluster", "mapping", "pci"], ():
                answer = self.state["mappings"]
            case _:
                raise Rejected(f"No 'get' handler defined for '{path}'")
        return json.dumps(answer)

    def pvesm(self, verb, volume):
        if verb != "path" or not volume.startswith("local:snippets/"):
            raise Rejected(f"unable to parse volume ID '{volume}'")
        return f"{self.state['local']}/{volume.removeprefix('local:')}\n"

    def _map(self, verb, name, options):
        if verb == "create" and options[0] == "--id":
            name, options = options[1], options[2:]
        entries = list(options[1::2])
        if set(options[::2]) != {"--map"} or not re.fullmatch(r"(?i)[a-z][a-z0-9_-]+", name):
            raise Rejected("400 Parameter verification failed.")
        if any({"node", "id", "path"} - set(parse("map", entry)) for entry in entries):
            raise Rejected("400 Parameter verification failed.\nmap: property is missing and it is not optional")
        others = [row for row in self.state["mappings"] if row["id"] != name]
        if (others == self.state["mappings"]) != (verb == "create"):
            raise Rejected(f"pci ID '{name}' {'already defined' if verb == 'create' else 'does not exist'}")
        self.state["mappings"] = [*others, {"id": name, "map": entries}]
        return ""

    def _paths(self, device):
        """A bare address is taken as it is. A mapping has to fit the hardware."""
        if "host" in device:
            return device["host"].split(";")
        rows = (row for row in self.state["mappings"] if row["id"] == device["mapping"])
        entries = [parse("map", text) for row in rows for text in row["map"]]
        if not (entries := [entry for entry in entries if entry["node"] == self.state["node"]]):
            raise Rejected(f"PCI device mapping not found for '{device['mapping']}'")
        for entry in entries:
            for path in entry["path"].split(";"):
                found = self.state["pci"].get(path if "." in path else f"{path}.0", {})
                if any(entry.get(key) != found.get(key) for key in ("id", "subsystem-id", "iommugroup")):
                    raise Rejected("PCI device mapping invalid (hardware probably changed)")
        return entries[0]["path"].split(";")

    def _run_cloud_init(self, vm):
        """`host_keys` counts the sets of keys that the guest has had."""
        vendor = parse("cicustom", vm["config"]["cicustom"]).get("vendor") if "cicustom" in vm["config"] else None
        keeps = vendor and "ssh_deletekeys: false" in Path(self.pvesm("path", vendor).strip()).read_text()
        instance = [vm["config"].get(key) for key in CLOUD_INIT]
        if instance != vm.get("instance") and not keeps:
            vm["host_keys"] = vm.get("host_keys", 0) + 1
        vm["instance"] = instance

    def qm(self, *words):
        self.state["calls"].append(" ".join(words))
        for pattern in self.state["faults"]:
            if re.search(pattern, " ".join(words)):
                raise Rejected(self.state["faults"].pop(pattern))
        match words:
            case ("create", vmid, *options):
                if vmid in self.vms or not 100 <= int(vmid) <= 999_999_999:
                    raise Rejected(f"unable to create VM {vmid}")
                self.vms[vmid] = {"config": self._values(vmid, options), "pending": {}, "status": "stopped"}
            case ("set", vmid, *options) if options:
                self._set(vmid, list(options))
            case ("disk", "resize", vmid, disk, wanted) if re.fullmatch(r"\d+[MG]", wanted):
                config = self._unlocked(vmid)["config"]
                drive = parse(disk, config[disk])
                old, new = mib(drive["size"]), mib(wanted)
                if new < old:
                    raise Rejected("shrinking disks is not supported")
                config[disk] = spelt(drive.pop("file"), {**drive, "size": size(new)})
            case ("start", vmid):
                self._start(vmid, self._unlocked(vmid))
            case ("shutdown", vmid, "--timeout", seconds) if seconds.isdigit():
                self._unlocked(vmid)["status"] = "stopped"
                self.power(vmid, None)
            case _:
                raise Rejected(f"unknown command 'qm {' '.join(words)}'")
        return ""

    def _vm(self, vmid):
        if vmid not in self.vms:
            raise Rejected(f"Configuration file 'nodes/{self.state['node']}/qemu-server/{vmid}.conf' does not exist")
        return self.vms[vmid]

    def _unlocked(self, vmid):
        if lock := self._vm(vmid)["config"].get("lock"):
            raise Rejected(f"VM is locked ({lock})")
        return self.vms[vmid]

    def _rows(self, vm):
        rows = {key: {"key": key, "value": int(text) if text.isdigit() else text} for key, text in vm["config"].items()}
        for key, text in vm["pending"].items():
            rows.setdefault(key, {"key": key}).update({"delete": 1} if text is None else {"pending": text})
        return [*rows.values(), {"key": "digest", "value": f"{len(self.state['calls']):040x}"}]

    def _values(self, vmid, options):
        given = {name.removeprefix("--"): text for name, text in zip(options[::2], options[1::2], strict=True)}
        if "sshkeys" in given:
            given["sshkeys"] = urllib.parse.quote(Path(given["sshkeys"]).read_text(), safe="")
        for key, value in {key: parse(key, text) for key, text in given.items()}.items():
            if key.startswith("net"):
                if model := value.pop("model", None):  # without an address, it gets a new one
                    value[model] = value.pop("macaddr", f"BC:24:11:00:00:{len(self.state['calls']) % 256:02X}")
                model = next(name for name in value if name in ("virtio", "e1000"))
                given[key] = spelt(f"{model}={value.pop(model)}", value)
            elif isinstance(value, dict) and "file" in value:
                given[key] = self._drive(vmid, key, value)
        return given

    def _drive(self, vmid, key, drive):
        storage, _, name = drive.pop("file").partition(":")
        source = drive.pop("import-from", None)
        if storage != "local-lvm":
            raise Rejected(f"storage '{storage}' does not exist")
        if source and not (name == "0" and Path(source).is_file()):
            raise Rejected("'import-from' requires special syntax, and an existing file")
        if name == "cloudinit":
            name, drive["media"] = f"vm-{vmid}-cloudinit", "cdrom"
        elif name.isdigit():
            drive["size"] = size(4 if key == "efidisk0" else IMAGE_MIB if source else int(name) << 10)
            name = f"vm-{vmid}-disk-{len(self.state['volumes'])}"
        self.state["volumes"].append(name)
        return spelt(f"{storage}:{name}", drive)

    def _set(self, vmid, options):
        vm, deleted = self._unlocked(vmid), []
        if "--delete" in options:
            at = options.index("--delete")
            deleted, options = options[at + 1].split(","), options[:at] + options[at + 2 :]
        for key, text in {**dict.fromkeys(deleted), **self._values(vmid, options)}.items():
            vm["pending"][key] = text
            if text == vm["config"].get(key):
                del vm["pending"][key]
        self._apply(vm, [key for key in vm["pending"] if vm["status"] == "stopped" or key in AT_ONCE])

    def _apply(self, vm, keys):
        vm["config"].update({key: vm["pending"].pop(key) for key in keys})
        vm["config"] = {key: text for key, text in vm["config"].items() if text is not None}

    def _start(self, vmid, vm):
        if vm["status"] == "running":
            raise Rejected(f"VM {vmid} already running")
        self._apply(vm, list(vm["pending"]))
        config = vm["config"]
        devices = {key: parse(key, text) for key, text in config.items() if key.startswith("hostpci")}
        for device in devices.values():
            if ("host" in device) == ("mapping" in device):
                raise Rejected("Either 'host' or 'mapping' must be set.")
            if device.get("pcie") == "1" and "q35" not in config.get("machine", ""):
                raise Rejected("q35 machine model is not enabled")
        paths = {key: self._paths(device) for key, device in devices.items()}
        names = [key if len(found) == 1 and "." in found[0] else f"{key}.0" for key, found in paths.items()]
        for word in shlex.split(config.get("args", "")):
            if word.startswith("device.") and word.split(".")[1] not in names:
                raise Rejected(f'kvm: -set {word}: there is no device "{word.split(".")[1]}" defined')
        if "numa0" in config and parse("numa0", config["numa0"])["memory"] != config["memory"]:
            raise Rejected("total memory for NUMA nodes must be equal to vm static memory")
        vm.update(status="running", taken=sorted(path for found in paths.values() for path in found))
        self._run_cloud_init(vm)
        self.power(vmid, {**config, "host_keys": vm.get("host_keys", 0)})
