"""The roles proxmox_host and proxmox_vm. All steps but `await_login` are delegated to the hypervisor."""

from __future__ import annotations

import getpass
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

from ....module_utils.common import files, humanize
from ....module_utils.common.errors import FleetError
from ....module_utils.provision.proxmox import hypervisor, job
from ....module_utils.provision.proxmox.plan import VmRequest
from ....module_utils.provision.proxmox.spec import Hypervisor
from ....module_utils.schema.validator import no_such_host, valid
from ....module_utils.system.jobs import REPEAT_SECONDS
from ... import shared
from ...config.machine import proxmox
from ...config.settings import ORDERS, read_run_options
from ...inventory.hosts import plain_variables
from ..host import Host
from ..remote import Remote, Unreachable
from . import changes

T = TypeVar("T")
SETTINGS = ("vllm_home", "vllm_environment")  # a hypervisor has no use for the secrets
# Status 2 means mere warnings, which Proxmox's own user data draws.
CLOUD_INIT_STATUS = "if command -v cloud-init; then timeout 1800 cloud-init status --wait; fi"
LOGIN_SECONDS = 600
PAUSE = 2


class VmLogin(Protocol):
    """What a new VM needs of the Ansible task, beyond `remote.Task`."""

    def default(self, option: str) -> str:
        """A connection's option as the command line or ansible.cfg has it."""

    def run_raw(self, command: str, *, accept_new_key: bool) -> int:
        """Without Python and without become."""


@dataclass(frozen=True)
class CutOffGuest:
    hypervisor: str  # the guest could not reach it


@dataclass(frozen=True)
class VmState:
    """Without defaults, since a field at its default is not registered."""

    is_checked: bool  # its hypervisor has answered
    is_ours: bool
    needs_wait: bool  # it may take no logins yet
    needs_turn: bool  # for a restart
    is_down: bool  # which it can be only in check mode


def prepare_hypervisor(host: Host, rebooted: bool = False) -> dict[str, bool]:
    """Of the hosts that share a hypervisor, one gets `reboots`."""
    vm = host.read(proxmox.VARIABLES, proxmox.read).vm  # a mistake in a guest should not cost a reboot first
    name, spec = _hypervisor(host), _wanted(host)
    if found := _if_reachable(host, lambda node: node.call(hypervisor.prepare, spec, rebooted)):
        changes.report(host, found)
    if not (found and found.reboot):
        return {"reboots": False, "looks_again": False}
    reason, guests = found.reboot, found.running_guests
    if guests:
        reason += f" (it stops the running guests: {humanize.listed(guests, 20)})"
    # The consent is the hypervisor's: one in a guest's variables is meant for that guest.
    run_options = valid(*read_run_options(name, _plain(host, name, ORDERS)))
    consents = {"reboot": run_options.allow_reboot, **({"vm_restart": run_options.allow_vm_restart} if guests else {})}
    words = " ".join(f"-e vllm_allow_{consent}=true" for consent in consents)
    due = f"{name} is due for a reboot, because {reason}."
    if host.check_mode:
        host.warn(due if all(consents.values()) else f"{due} A real run stops here without {words}.")
    elif rebooted or not all(consents.values()):
        raise FleetError(f"{due} Reboot it and run again, or pass {words}.")
    reboots = shared.once("reboots", [name, found.boot_id], lambda: host.name) == host.name
    if vm and vm.host == name and not host.check_mode:
        _look_at_vm(host, is_prediction=True)  # after the reboot it is too late to see that a running VM has the GPU
    if reboots and not host.check_mode:
        host.say(f"{name}: it will reboot, because {reason}")
    return {"reboots": reboots, "looks_again": not host.check_mode}


def provide_vm(host: Host, in_turn: bool = False) -> VmState:
    """A restart is left for the host's turn."""
    if not (found := _look_at_vm(host, host.check_mode)):
        return host.keep(VmState(is_checked=False, is_ours=False, needs_wait=True, needs_turn=False, is_down=False))
    needs_turn, is_down = found.restarts and not (in_turn or host.check_mode), host.check_mode and not found.is_running
    state = host.keep(VmState(True, found.is_ours, found.boots and not needs_turn, needs_turn, is_down))
    if needs_turn:
        return state
    changes.report(host, found)
    if found.job and not host.check_mode:
        changes.run(host.delegated(SETTINGS), found.job)
    if is_down:
        host.summarise_as("its VM is not up yet, so --check cannot predict the rest")
    return state


def await_login(host: Host) -> None:
    """Until cloud-init has finished too. A host key that has changed ends the wait at once."""
    vm, login = host.get(VmState), cast(VmLogin, host.task)
    began, shown_at = time.monotonic(), 0.0
    while True:
        try:
            if login.run_raw(CLOUD_INIT_STATUS, accept_new_key=vm.is_ours and not host.check_mode) not in (0, 2):
                host.warn("cloud-init did not finish successfully. See `cloud-init status --long` in the VM.")
            return
        except Unreachable as error:
            complaint, seconds = str(error).strip(), time.monotonic() - began
        if "Host key verification failed" in complaint:
            raise FleetError(
                "SSH does not trust the VM's host key. A VM gets a new one when it is created and when you "
                "change its cloud-init settings in Proxmox. If that is why, remove the old one with "
                f"ssh-keygen -R.\n{complaint}"
            )
        if seconds >= LOGIN_SECONDS or not vm.is_checked:
            raise FleetError(f"Cannot log in to the VM. See its console in Proxmox, and its address.\n{complaint}")
        if seconds - shown_at >= REPEAT_SECONDS:
            shown_at = seconds
            host.say(f"{host.name}: waiting for SSH ({humanize.duration(seconds)})")
        time.sleep(PAUSE)


def _look_at_vm(host: Host, is_prediction: bool) -> job.VmChanges | None:
    request = _vm_request(host)
    return _if_reachable(host, lambda node: changes.ask(node, job.look, request, is_prediction))


def _if_reachable(host: Host, ask: Callable[[Remote], T]) -> T | None:
    """None where a guest cannot reach its hypervisor. That is tried and said once."""
    name = _hypervisor(host)
    if host.find(CutOffGuest) == CutOffGuest(name):
        return None
    try:
        return ask(host.delegated(SETTINGS))
    except Unreachable as error:
        if name == host.name:
            raise
        host.keep(CutOffGuest(name))
        host.warn(f"The hypervisor {name} is unreachable, so it and the VM go unchecked. {error}".strip())
        return None


def _hypervisor(host: Host) -> str:
    name = host.delegate or host.name
    if name != host.name and name not in host.inventory_hosts:
        raise FleetError(f"proxmox_vm_host: {no_such_host(name, host.inventory_hosts)}")
    return name


def _wanted(host: Host) -> Hypervisor:
    """With the GPUs of all its guests in the inventory, whatever the run is limited to."""
    name = _hypervisor(host)
    own = valid(*proxmox.read(name, _plain(host, name, proxmox.HOST_VARIABLES))).hypervisor
    guests = [guest for guest in host.inventory_hosts if host.lookup(guest).get("proxmox_vm_host") == name]
    claimed = valid(*proxmox.claims({guest: _plain(host, guest, proxmox.CLAIMS) for guest in guests}))
    return replace(own, gpus={**own.gpus, **claimed})


def _vm_request(host: Host) -> VmRequest:
    vm = host.read(proxmox.VM_VARIABLES, proxmox.read).vm
    if vm is None or vm.host != _hypervisor(host):
        raise FleetError("proxmox_vm_host must name the hypervisor, and the task must be delegated to it.")
    # In a delegated task, Ansible fills the gaps in the host's connection variables with the hypervisor's.
    own, login = host.variables["hostvars"][host.name], cast(VmLogin, host.task)

    def first(*names: str) -> str:
        return next((str(own[name]) for name in names if own.get(name)), "")

    user = first("ansible_ssh_user", "ansible_user") or login.default("remote_user") or getpass.getuser()
    key = first("ansible_ssh_private_key_file", "ansible_private_key_file") or login.default("private_key_file")
    paths = [Path(f"{key}.pub").expanduser()] if key else sorted(Path.home().glob(".ssh/id_*.pub"))
    keys = [text for path in paths if proxmox.KEY.fits(text := files.read(path).strip())]
    address = first("ansible_ssh_host", "ansible_host") or host.name
    return VmRequest(vm, host.run_options.allow_vm_restart, _wanted(host).allow_console_gpu, address, user, keys)


def _plain(host: Host, name: str, variables: Iterable[str]) -> dict[str, Any]:
    return valid(*plain_variables(host.lookup(name), variables, name))
