"""What has to happen to a VM. Every refusal comes before the first change."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from ...common import humanize
from ...common.errors import FleetError, warn_user
from . import host as hosts
from . import host_keys, values, vm_config
from .mappings import Mapper
from .pve import Guest, Pve
from .spec import Vm
from .values import TAG, Config

NEW = {
    **{"machine": "q35", "bios": "ovmf", "ostype": "l26", "scsihw": "virtio-scsi-single", "serial0": "socket"},
    **{"onboot": "1", "tags": TAG, "ciupgrade": "0"},
}
CORES, MEMORY, DISK, STORAGE, BRIDGE = 8, 32 << 10, 200 << 10, "local-lvm", "vmbr0"
JUST_STARTED = 900  # seconds


@dataclass(frozen=True)
class VmRequest:
    vm: Vm
    allow_restart: bool = False
    allow_console_gpu: bool = False
    # How Ansible will reach the guest, which is what a new one gets by default.
    address: str = ""
    user: str = ""
    ssh_keys: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class VmPlan:
    guest: Guest
    is_ours: bool
    settings: dict[str, str | None] = field(default_factory=dict)  # None deletes
    storage: str = ""  # for the disks of a VM that has none yet
    disk: str = ""
    size: int = 0  # MiB to grow it to
    restarts: bool = False
    due: list[str] = field(default_factory=list)  # the keys that a start brings into effect, pending ones too
    mappings: dict[str, list[str]] = field(default_factory=dict)  # to write, each with its entries
    vendor_data: str = ""  # the volume of the snippet that keeps its host keys
    before: str = ""
    after: str = ""

    @property
    def starts(self) -> bool:
        return self.restarts or not self.guest.is_running

    @property
    def changes(self) -> bool:
        return self.starts or bool(self.settings or self.size or self.mappings)

    @property
    def boots(self) -> bool:
        return self.starts or self.guest.uptime < JUST_STARTED


def make(request: VmRequest, pve: Pve, host: hosts.HypervisorFacts, is_prediction: bool = False) -> VmPlan:
    vm, actual = request.vm, pve.guest(request.vm.id) or Guest()
    _require_same(vm, actual.coming or {"name": vm.name})
    # A mapping in place of an address gives the guest the same device, so that change needs no restart.
    mapper = Mapper(vm, pve, host.bus)
    guest = replace(actual, current=mapper.secured(actual.current), coming=mapper.secured(actual.coming))
    mapped = {key: guest.coming[key] for key in _differing(actual.coming, guest.coming)}
    base = guest.coming or {**NEW, "name": vm.name}
    is_ours = values.is_tagged(base)
    is_new = is_ours and not values.disks(base) and "unused0" not in base
    if not guest.coming:
        pve.require_unused(vm.id)
    vm = _completed(request, pve, host) if is_new else _adopted(vm, base)

    def wanted(config: Config) -> Config:
        return mapper.secured(vm_config.wanted(vm, config, host, pve.passed(config)))

    new = wanted(base)
    settings = {key: new.get(key) for key in _differing(guest.coming, new)}
    _require_consistent(vm, new, settings)
    # A pending change of ours is already set, and still needs the restart. The owner's other ones ask for none.
    unsettled = {*settings, *_differing(guest.current, wanted(guest.current) if guest.is_running else new)}
    due = sorted(key for key in _differing(guest.current, new) if key in unsettled)
    if guest.is_running and due and not request.allow_restart:
        warn_user(f"VM {vm.id} has to restart for changes to {', '.join(due)}. Pass -e vllm_allow_vm_restart=true.")
        settings, due, new = {}, [], base
    disk, size = ("scsi0", vm.disk or 0) if is_new else _growth(vm, base, pve, is_ours and not guest.is_running)
    plan = VmPlan(
        guest, is_ours, settings, vm.storage if is_new else "", disk, size, guest.is_running and bool(due), due
    )
    if "lock" in base:
        if plan.changes:
            raise FleetError(
                f"VM {vm.id} is locked ({base['lock']}). Wait, or if nothing works on it: qm unlock {vm.id}"
            )
        return plan  # as during a backup. A later run maps its GPUs.
    if plan.restarts and pve.is_highly_available(vm.id):
        raise FleetError(
            f"VM {vm.id} has to restart, but is managed by HA, which powers off a guest that is slow to shut down. "
            f"Run `ha-manager set vm:{vm.id} --state ignored` first, and set it to started afterwards."
        )
    if plan.starts:
        mapper.require_no_stray(actual.coming, new)
        _require_hardware(request, new, pve, host, is_prediction)
        hosts.require_memory(vm, guest, new, pve, host, is_new)
    if plan.restarts and (others := set(_differing(guest.current, guest.coming)) - set(due)):
        warn_user(f"The restart also applies VM {vm.id}'s pending changes to {', '.join(sorted(others))}.")
    if not is_new and set(settings) & set(vm_config.CLOUD_INIT):
        _require_reachable(request, base, new)
        plan = replace(plan, vendor_data=host_keys.volume_for(vm.id, base, pve))
    used = {
        values.properties(config, key).get("mapping")
        for config in (guest.current, base, new)
        for key in values.devices(config)
    }
    mappings = {name: entries for name, entries in mapper.unwritten.items() if name in used}
    return _described(replace(plan, settings={**mapped, **settings}, mappings=mappings), actual, new)


def _described(plan: VmPlan, actual: Guest, new: Config) -> VmPlan:
    others = [key for key in plan.settings if key not in plan.due]
    before = values.shown(actual.current, plan.due) + values.shown(actual.coming, others)
    after = values.shown(new, plan.due) + values.shown(new, others)
    after += "".join(f"mapping {name}: {entries[-1]}\n" for name, entries in plan.mappings.items())
    if plan.size:
        before += "" if plan.storage else f"disk {plan.disk}: {values.disk_size(actual.coming, plan.disk)} MiB\n"
        after += f"disk {plan.disk}: {plan.size} MiB{f' on {plan.storage}, from the image' if plan.storage else ''}\n"
    if plan.starts:
        before += f"state: {'running' if actual.is_running else 'stopped' if actual.current else 'absent'}\n"
        after += f"state: {'restarted' if plan.restarts else 'running'}\n"
    return replace(plan, before=before, after=after)


def _differing(old: Config, new: Config) -> list[str]:
    return [key for key in {**old, **new} if values.meaning(old, key) != values.meaning(new, key)]


def _require_same(vm: Vm, config: Config) -> None:
    if "name" not in config and config.get("lock") == "create":
        raise FleetError(f"VM {vm.id} is being created. If that has died: qm unlock {vm.id} && qm destroy {vm.id}")
    if config.get("name", "").lower() != vm.name.lower():
        raise FleetError(
            f"VM {vm.id} is named {config.get('name') or 'nothing'}, not {vm.name}. Choose another proxmox_vm_id, "
            "or if it is this host, give its name in proxmox_vm_name."
        )
    if config.get("template", "0") != "0":
        raise FleetError(f"VM {vm.id} is a template. Choose another proxmox_vm_id.")


def _require_consistent(vm: Vm, new: Config, changed: Collection[str]) -> None:
    """With the owner's keys that repeat what is about to change."""
    nodes = [values.properties(new, key) for key in new if re.fullmatch(r"numa\d+", key)]
    clashes = {
        "memory": nodes and sum(float(node.get("memory", 0)) for node in nodes) != values.memory(new) and "numaN",
        "cores": int(new.get("vcpus", 0)) > values.cores(new) and "vcpus",
    }
    for key, other in clashes.items():
        if other and key in changed:
            raise FleetError(f"VM {vm.id} would not start with other {key}, because of its {other}. Change that first.")


def _completed(request: VmRequest, pve: Pve, host: hosts.HypervisorFacts) -> Vm:
    """With a default for all that a new VM needs."""
    vm = request.vm
    vm = replace(vm, cores=vm.cores or min(CORES, len(host.cpus)), memory=vm.memory or MEMORY)
    vm = replace(vm, storage=vm.storage or STORAGE, bridge=vm.bridge or BRIDGE)
    vm = replace(vm, user=vm.user or request.user, ssh_keys=vm.ssh_keys or request.ssh_keys)
    if lacking := [name for name in ("image", "user", "ssh_keys") if not getattr(vm, name)]:
        raise FleetError(f"VM {vm.id} has to be created, which needs proxmox_vm_{lacking[0]}.")
    if vm.storage not in pve.storages:
        known = humanize.listed(list(pve.storages)) or "none"
        raise FleetError(f"proxmox_vm_storage: {vm.storage} takes no disks on the hypervisor. These do: {known}.")
    vm = replace(vm, disk=hosts.disk_size(vm, pve, vm.storage, 0, DISK))
    subnets, gateway = hosts.bridge_network(vm.bridge)
    address = (vm.address or request.address).partition("/")[0]
    if not re.fullmatch(r"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(\.(?!$)|$)){4}", address):
        return replace(vm, address="dhcp", gateway="")
    subnet = None if vm.vlan else next((item for item in subnets if ipaddress.IPv4Address(address) in item), None)
    if not (subnet or vm.address):
        raise FleetError(f"{address} is in no subnet of {vm.bridge}. Set proxmox_vm_address and proxmox_vm_gateway.")
    if hosts.has_ssh(address):
        raise FleetError(f"VM {vm.id} is new, but a machine already answers at {address}. Give it another address.")
    vm = replace(vm, address=vm.address or f"{address}/{subnet and subnet.prefixlen}")
    if not (gateway := vm.gateway or (gateway if subnet else "")):
        warn_user(f"VM {vm.id} gets no gateway, so it cannot download. Set proxmox_vm_gateway.")
    return replace(vm, gateway=gateway)


def _adopted(vm: Vm, config: Config) -> Vm:
    """Without what cannot be changed under an installed system."""
    for is_off, what, risk in (
        (config.get("bios") != "ovmf", "boots with SeaBIOS, so large BARs may not fit", "make it unbootable"),
        (
            not vm_config.is_q35(config),
            "is not a q35 machine, so its GPUs are not on PCIe",
            "rename its network devices",
        ),
        (
            values.properties(config, "efidisk0").get("pre-enrolled-keys") == "1",
            "has Secure Boot keys, so it may refuse NVIDIA's modules",
            "lose its boot entries",
        ),
    ):
        if is_off:
            warn_user(f"VM {vm.id} {what}. That is left as it is, because a change could {risk}.")
    if vm_config.cloud_init(vm, config) and not values.has_cloud_init(config):
        warn_user(f"VM {vm.id} has no cloud-init drive, so its address, user and keys are left as they are.")
        return replace(vm, address="", gateway="", nameservers=[], user="", ssh_keys=[])
    return vm


def _growth(vm: Vm, config: Config, pve: Pve, may_be_unfinished: bool) -> tuple[str, int]:
    disk = next(iter(values.disks(config)), "")
    has = values.disk_size(config, disk)
    is_bare = may_be_unfinished and not vm.disk and has < 10 << 10  # still of the image's size
    if has and (is_bare or has < (vm.disk or 0)):
        return disk, hosts.disk_size(vm, pve, values.properties(config, disk)["file"].partition(":")[0], has, DISK)
    if vm.disk and has >> 10 > (vm.disk >> 10) + 1:  # storages round up
        warn_user(f"VM {vm.id}'s disk stays at {has >> 10}G, because a disk is never shrunk. Raise proxmox_vm_disk.")
    return disk, 0


def _require_hardware(
    request: VmRequest, new: Config, pve: Pve, host: hosts.HypervisorFacts, is_prediction: bool
) -> None:
    vm = request.vm
    if vm.gpus:
        holders = pve.holders(vm.id)
        if taken := [card for card in vm.gpus if card in holders]:
            raise FleetError(f"The running {holders[taken[0]]} uses the GPU {taken[0]}. Stop it, or name another GPU.")
        host.bus.require_free(dict.fromkeys(vm.gpus, vm.name), request.allow_console_gpu)
        if not (host.bus.has_iommu or is_prediction):
            raise FleetError("The hypervisor's IOMMU is off. Apply the role proxmox_host, and reboot it.")
    if values.cores(new) > len(host.cpus):
        raise FleetError(f"proxmox_vm_cores: the hypervisor has only {len(host.cpus)} CPUs.")


def _require_reachable(request: VmRequest, old: Config, new: Config) -> None:
    was, will_be = (values.properties(config, "ipconfig0").get("ip", "").partition("/")[0] for config in (old, new))
    if request.address and request.address == was != will_be:
        raise FleetError(
            f"VM {request.vm.id} would move to {will_be}, while Ansible reaches it at {was}. "
            "Change ansible_host together with proxmox_vm_address."
        )
