"""Carrying out a VM's plan, detached, so that neither a download nor a restart ends with the controller."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

from ...artifacts import download
from ...common import commands, files, serialize
from ...common.errors import FleetError, redact, warn_user
from ...common.humanize import Progress
from ...common.serialize import Diff
from ...system.layout import Node
from ..changes import DueJob, MachineChanges
from . import host, host_keys, hypervisor, pve, values
from .plan import VmPlan, VmRequest, make
from .spec import Vm

SHUTDOWN_SECONDS = 300
IMAGE_ROOM = 2_000_000_000


@dataclass(frozen=True)
class VmChanges(MachineChanges):
    is_running: bool = False
    is_ours: bool = False  # the collection created it
    boots: bool = False  # so it may take no logins yet
    restarts: bool = False


def look(node: Node, request: VmRequest, is_prediction: bool) -> VmChanges:
    plan, title = plan_for(request, is_prediction), f"VM {request.vm.id} on {request.vm.host}"
    return VmChanges(
        changed=plan.changes,
        diffs=[Diff(title, plan.before, plan.after)],
        job=DueJob("proxmox", request, title) if plan.changes else None,
        is_running=plan.guest.is_running,
        is_ours=plan.is_ours,
        boots=plan.boots,
        restarts=plan.restarts,
    )


def plan_for(request: VmRequest, is_prediction: bool = False) -> VmPlan:
    return make(request, pve.Pve(), host.look(request.vm.gpus or []), is_prediction)


def work(node: Node, request: serialize.Data, progress: Progress) -> None:
    asked = serialize.load(VmRequest, request)
    vm = asked.vm
    progress("waiting for its turn")
    # One VM at a time, or two would count the same free memory.
    with files.locked(hypervisor.LOCK):
        plan = plan_for(asked)
        image = _image(node, vm, progress) if plan.storage else None
        progress("configuring")
        pve.write_mappings(plan.mappings)
        if plan.vendor_data:
            host_keys.keep(vm.id, plan.guest.coming, plan.vendor_data)
        pve.configure("set" if plan.guest.current else "create", vm.id, plan.settings)
        if image:
            progress("importing the image")
            _add_disks(vm, plan, image)
        if plan.size:
            _grow(vm, plan)
        if plan.restarts:
            progress("shutting down")
            _shut_down(vm)
        if plan.starts:
            progress("starting")
            _start(vm, plan)
            host_keys.release(vm.id, plan.guest.coming, plan.vendor_data)


def _image(node: Node, vm: Vm, progress: Progress) -> Path:
    is_local = vm.image.startswith("/")
    path = Path(vm.image) if is_local else node.home / "cloud-images" / vm.checksum[:32]
    if path.exists() and _digest(path, vm) == vm.checksum:
        return path
    draft = path if is_local else path.with_suffix(".partial")
    try:
        if not is_local:
            progress(f"downloading {redact(vm.image)}")
            files.require_space(path, IMAGE_ROOM, "the image", "point the hypervisor's vllm_home at a larger disk")
            path.parent.mkdir(exist_ok=True)
            download.fetch(node, vm.image, draft)
        if (found := _digest(draft, vm)) != vm.checksum:
            raise FleetError(
                f"{redact(vm.image)} has the checksum {found}, not that of proxmox_vm_image. "
                "A `latest` or `current` URL changes over time: name a dated one, with its published checksum."
            )
        return draft.replace(path)
    finally:
        if not is_local:
            draft.unlink(missing_ok=True)


def _digest(path: Path, vm: Vm) -> str:
    hasher = hashlib.sha256() if len(vm.checksum) == 64 else hashlib.sha512()
    with path.open("rb") as stream:
        while chunk := stream.read(files.CHUNK):
            hasher.update(chunk)
    return hasher.hexdigest()


def _add_disks(vm: Vm, plan: VmPlan, image: Path) -> None:
    """The system's disk comes last: for as long as it is missing, the next run knows that the VM is unfinished."""
    small = {"efidisk0": f"{plan.storage}:1,efitype=4m,pre-enrolled-keys=0"}
    if not values.has_cloud_init(plan.guest.coming):  # under q35 and OVMF, guests often miss one on ide2
        small["scsi1"] = f"{plan.storage}:cloudinit"
    pve.configure("set", vm.id, {key: value for key, value in small.items() if key not in plan.guest.coming})
    disk = f"{plan.storage}:0,import-from={image},discard=on,iothread=1"
    pve.configure("set", vm.id, {plan.disk: disk, "boot": f"order={plan.disk}"})


def _grow(vm: Vm, plan: VmPlan) -> None:
    def size() -> int:
        return values.disk_size((pve.Pve().guest(vm.id) or pve.Guest()).coming, plan.disk)

    if plan.storage and size() >= plan.size:  # a large image
        return
    pve.qm("disk", "resize", vm.id, plan.disk, f"{plan.size}M")
    if size() < plan.size:
        raise FleetError(f"VM {vm.id}'s disk did not grow. See its task log in Proxmox, and the storage's free space.")
    if not plan.starts:
        warn_user(f"VM {vm.id}'s disk has grown. cloud-init grows its file system at the next boot.")


def _shut_down(vm: Vm) -> None:
    """A guest that does not shut down is never switched off."""
    try:
        pve.qm("shutdown", vm.id, "--timeout", SHUTDOWN_SECONDS)
    except commands.CommandError as error:
        raise FleetError(f"VM {vm.id} did not shut down, and its changes are pending. {error}") from None


def _start(vm: Vm, plan: VmPlan) -> None:
    old = {key: plan.guest.current.get(key) for key in (*plan.settings, *plan.due)}
    try:
        pve.qm("start", vm.id)
    except commands.CommandError as error:
        if plan.storage or not old:  # it has no earlier settings
            raise
        try:
            pve.configure("set", vm.id, old)
            pve.qm("start", vm.id)
        except commands.CommandError:
            raise FleetError(
                f"VM {vm.id} is down: it starts with neither its new nor its old settings. {error}"
            ) from None
        raise FleetError(
            f"VM {vm.id} did not start with its new settings, and runs with the old ones. {error}"
        ) from None
