"""What can be known to fail while the old servers still run."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from ...artifacts.models.pin import ModelPin
from ...common import commands, files, humanize, serialize
from ...common.errors import FleetError
from ...common.humanize import GIB
from ...common.text import numbers
from ...schema.parts import GATEWAY
from ...schema.spec import Service
from ...system import docker, gpus, ports, processes
from ...system.gpus import DEFAULT_SHARE, Gpu
from ...system.layout import Node
from .. import sandbox
from ..control import front, unmanaged
from ..control.changes import Changes
from ..control.startup import server_processes
from ..launch.launch import FRONT, Launch
from ..multinode import protocol
from ..sizing import options, overhead, shape, sizing
from ..sizing.sizing import SizingInput
from ..sizing.values import CannotEstimate
from ..state import journal
from ..state.journal import Entry
from ..state.revisions import Revision
from ..supervisors import own_container
from ..supervisors.base import Supervisor
from . import readable

OVERRIDING = re.compile(r"^\s*(ExecStart|Environment|EnvironmentFile)\s*=", re.MULTILINE)
ROOM_FOR_CACHES = 100_000_000


@dataclass(frozen=True)
class ResourceHolder:
    other: unmanaged.UnmanagedServer
    what: str
    is_vllm: bool
    memory: int = 0  # of a GPU


@dataclass(frozen=True)
class Consent:
    replace: bool = False  # vLLM servers
    named: list[str] = field(default_factory=list)
    no_way_back: bool = False

    def covers(self, holder: ResourceHolder) -> bool:
        return (self.replace and holder.is_vllm) or bool(set(holder.other.names) & set(self.named))


def check(
    node: Node, supervisor: Supervisor, wanted: dict[str, Entry], changes: Changes, consent: Consent
) -> list[unmanaged.UnmanagedServer]:
    """Other people's servers that have to go."""
    known = {name for state in journal.read(node).states for name in state.services}
    if (strangers := sorted(set(supervisor.unkept({})) - known - {FRONT})) and not consent.replace:
        raise FleetError(
            f"The units of {', '.join(strangers)} are not in the journal in {node.home}, so they could not be "
            "restored if this change failed. Restore vllm_home or the journal, or pass -e vllm_replace=true to "
            "replace them for good."
        )
    supervisor.check(will_start=bool(changes.start))
    if not changes.start:
        return []
    files.require_space(node.home, ROOM_FOR_CACHES, "a start's logs and caches", "point vllm_home at a larger disk")
    statuses = supervisor.statuses()
    own = {item.pid: name for name, status in statuses.items() for item in server_processes(name, status.pid)}
    own_pids = set(own)
    if not consent.no_way_back:
        _require_way_back(node, wanted, [name for name in changes.stop if name in statuses and statuses[name].pid])
    in_the_way: list[tuple[str, ResourceHolder]] = []
    going = {*changes.stop, *front.served(journal.read(node).current.started)}  # those make room
    for name in changes.start:
        launch = wanted[name].launch
        _require_parts(node, wanted[name])
        readable.require(node, wanted[name])
        _require_room(wanted[name], {pid: owner for pid, owner in own.items() if owner not in going})
        if path := supervisor.rival(name):
            raise FleetError(f"{name}: {path} was not written by vllm-fleet. Rename that unit, or the service.")
        if own_container.is_taken(launch.container):
            raise FleetError(
                f"{name}: the container {launch.container} was not made by vllm-fleet. "
                "Rename it with `docker rename`, or rename the service."
            )
        for path in supervisor.overrides(name):
            if OVERRIDING.search(files.read(Path(path))):
                raise FleetError(f"{name}: {path} overrides its command or environment. Move that into the inventory.")
        on_ports = [found for place in _ports(launch) for found in _on_port(name, *place, own_pids)]
        in_the_way += [(name, holder) for holder in (*on_ports, *_on_gpus(wanted[name], own_pids, consent))]
    if refused := [(name, holder) for name, holder in in_the_way if not consent.covers(holder)]:
        raise FleetError(_refusal(refused, consent))
    return list({holder.other.label: holder.other for __, holder in in_the_way}.values())


def check_without_consent(node: Node, supervisor: Supervisor, wanted: dict[str, Entry], changes: Changes) -> None:
    """For a start that is no switch, and so never stops other people's servers."""
    try:
        check(node, supervisor, wanted, changes, Consent())
    except FleetError as error:
        raise FleetError(f"{error}{' (Only site.yml takes that variable.)' * (' -e vllm_' in str(error))}") from None


def overbooked(gpu: Gpu, share: float, foreign_memory: int, host_memory: int) -> bool:
    """Sharing a GPU is fine as long as vLLM's own part is free. A desktop's small part is vLLM's to judge."""
    total = gpu.memory or host_memory
    return foreign_memory > max(total * (1 - share), GIB)


def missing_parts(node: Node, entry: Entry) -> list[str]:
    launch = entry.launch
    there = docker.inspect("images", launch.runtime) if launch.container else Path(launch.runtime).exists()
    paths = [*launch.reads, str(Revision.of(node, launch.name, entry.revision).folder)]
    return [*([] if there else [launch.runtime]), *(path for path in paths if not Path(path).exists())]


def lost_address(launch: Launch) -> list[str]:
    return [f"the address {launch.span.address}"] if launch.span and not protocol.is_own(launch.span.address) else []


def _require_way_back(node: Node, wanted: dict[str, Entry], outgoing: list[str]) -> None:
    """To servers that answer now. The loss of any other is no loss."""
    for name, old in journal.read(node).current.started.items():
        if name not in outgoing:
            continue
        # A hub's model is in a folder named by its content, so only a local one can be found here.
        changed = [
            path
            for slot, path in old.launch.models.items()
            for new in wanted.values()
            for new_slot, new_path in new.launch.models.items()
            if new.started and new_path == path
            if new.record.models[new_slot].get("files") != old.record.models[slot].get("files")
        ]
        gone = missing_parts(node, old)
        if (gone or changed) and front.answers(node, old):
            why = f"{', '.join(gone)} is gone" if gone else f"{changed[0]} was changed in place"
            raise FleetError(
                f"{name}: {why}, so the running server could not be started again if this change failed. Nothing was "
                "stopped. Put that back, or pass -e vllm_allow_no_way_back=true."
            )


def _refusal(holders: list[tuple[str, ResourceHolder]], consent: Consent) -> str:
    lines = {holder.other.label: f"{name}: {holder.other.label} holds {holder.what}" for name, holder in holders}
    others = list(dict.fromkeys(holder.other.names[0] for __, holder in holders if not holder.is_vllm))
    value = ",".join([*consent.named, *others]) or "true"
    return (
        f"{'; '.join(lines.values())}. Nothing was changed. Stop it, choose another port or GPU, or pass "
        f"-e vllm_replace={value}, which stops it and brings it back if the new server fails."
        + (" Only vLLM servers are stopped without being named." if others and consent.replace else "")
    )


def _require_room(entry: Entry, staying: dict[int, str]) -> None:
    """Beside our own servers that stay, by what they really hold."""
    launch, host_memory = entry.launch, processes.memory("MemTotal")
    if not staying or launch.gpu_share is None or launch.gpus == []:
        return
    tenants = [tenant for tenant in gpus.tenants() if tenant.pid in staying]
    for gpu in gpus.chosen(gpus.present(), launch.gpus):
        here = [tenant for tenant in tenants if tenant.gpu_uuid == gpu.uuid]
        held = sum(tenant.memory for tenant in here)
        if not overbooked(gpu, launch.gpu_share, held, host_memory):
            continue
        if overbooked(gpu, least_share(entry, gpu), held, host_memory):
            raise FleetError(
                f"{launch.name} asks for {launch.gpu_share:g} of GPU {gpu.index}, of which "
                f"{', '.join(sorted({staying[tenant.pid] for tenant in here}))} holds {humanize.size(held)}. "
                "Lower gpu-memory-utilization, or choose other gpus."
            )


def _require_parts(node: Node, entry: Entry) -> None:
    launch = entry.launch
    if launch.part is GATEWAY and (gone := [path for path in launch.reads if not Path(path).exists()]):
        raise FleetError(f"{launch.name}: this node has no {', '.join(gone)}. Put it there, or correct tls.")
    if gone := lost_address(launch):
        raise FleetError(f"{launch.name}: this node no longer has {gone[0]}. Check the cable, or put the address back.")
    own = (path for path in launch.reads if path not in launch.models.values() and any(path in w for w in launch.argv))
    if gone := [path for path in own if not Path(path).is_relative_to(node.home) and not Path(path).exists()]:
        raise FleetError(f"{launch.name}: this node has no {gone[0]}. {readable.PUT_IT_THERE}")
    if gone := missing_parts(node, entry):
        raise FleetError(f"{launch.name}: {', '.join(gone)} is no longer on this node. Run site.yml to stage it again.")
    present = gpus.present() if launch.gpus != [] else []
    if launch.front and launch.sleep_level and (why := gpus.cannot_sleep(gpus.chosen(present, launch.gpus))):
        raise FleetError(f"{launch.name}: sleep_level {why}")
    if launch.gpus == []:
        return
    if not present:
        raise FleetError(
            f"{launch.name}: nvidia-smi finds no GPU. Repair the driver (a reboot may be due), or set gpus: none."
        )
    for word in launch.gpus or []:
        if not word.startswith("MIG-") and not any(gpus.names(word, gpu) for gpu in present):
            raise FleetError(
                f"{launch.name}: this node has no GPU {word}, only {', '.join(gpu.index for gpu in present)}."
            )
    if launch.container and not any(map(shutil.which, ("nvidia-container-runtime-hook", "nvidia-ctk"))):
        raise FleetError(f"{launch.name}: Docker cannot hand GPUs to a container. Install nvidia-container-toolkit.")


def _ports(launch: Launch) -> list[tuple[str, int, str]]:
    """Where it will listen, each with the key that moves it."""
    if launch.front:
        return [(launch.front.host, launch.front.port, "args.port"), (launch.host, launch.port, "private_port")]
    own = (launch.host, launch.port, "args.port" if launch.part.has_api else "args.master-port")
    if not (span := launch.span) or not launch.part.has_api:
        return [own]
    return [own, ("0.0.0.0", span.port, "args.master-port"), (span.address, span.heartbeat_port, "args.master-port")]


def _on_port(name: str, host: str, port: int, flag: str, own_pids: set[int]) -> list[ResourceHolder]:
    what = f"port {port}"
    if published := ports.published_by(host, port):
        containers = (details for details in published if details["State"]["Pid"] not in own_pids)
        return [
            ResourceHolder(unmanaged.running(details), what, bool(unmanaged.servers_in(details)))
            for details in containers
        ]
    if ports.is_free(host, port):
        return []
    listeners = ports.listeners(host, port)
    if own_pids.intersection(listeners) and set(listeners) <= {1, *own_pids}:  # systemd keeps the front's sockets
        return []
    others = sorted(set(listeners) - own_pids)
    holder = unmanaged.owning(others[0]) if others and not set(others) & set(processes.ancestors(os.getpid())) else None
    if not holder or holder.label in (unmanaged.Unit("ssh.service").label, unmanaged.Unit("sshd.service").label):
        raise FleetError(f"{name}: port {port} is in use by the system or another user. Change {flag}.")
    return [ResourceHolder(holder, what, unmanaged.is_vllm(others[0]))]


def _on_gpus(entry: Entry, own_pids: set[int], consent: Consent) -> list[ResourceHolder]:
    """No more than it takes: first what may be stopped, then vLLM servers, and only then other programs."""
    if (launch := entry.launch).gpus == []:
        return []
    found: list[ResourceHolder] = []
    others = [tenant for tenant in gpus.tenants() if tenant.pid not in own_pids]
    share, host_memory = asked_share(launch), processes.memory("MemTotal")
    for gpu in gpus.chosen(gpus.present(), launch.gpus):
        here = [tenant for tenant in others if tenant.gpu_uuid == gpu.uuid]
        held = sum(tenant.memory for tenant in here)
        if not overbooked(gpu, share, held, host_memory):
            continue
        holders = [
            ResourceHolder(other, f"{humanize.size(memory)} of GPU {gpu.index}", unmanaged.is_vllm(tenant.pid), memory)
            for tenant in here
            if (memory := tenant.memory) > GIB and (other := unmanaged.owning(tenant.pid))
        ]
        holders.sort(key=lambda holder: (not consent.covers(holder), not holder.is_vllm, -holder.memory))
        # What may be stopped makes room for the whole share. Anything else is in the way only if it prevents a start.
        least = share if all(map(consent.covers, holders)) else least_share(entry, gpu)
        for holder in holders:
            is_in_the_way = overbooked(gpu, share if consent.covers(holder) else least, held, host_memory)
            # What shares a unit or a container with one that goes is stopped with it.
            if is_in_the_way or holder.other.label in {item.other.label for item in found}:
                found.append(holder)
                held -= holder.memory
    return found


# The part of a GPU that must be free for a server to start.

PRINT_VERSION = "import importlib.metadata as metadata; print(metadata.version('vllm'))"


def asked_share(launch: Launch) -> float:
    return launch.gpu_share or DEFAULT_SHARE


def least_share(entry: Entry, gpu: Gpu) -> float:
    """From vLLM 0.34 the share is only a cap, and the cache takes what is free. This can start a container."""
    launch = entry.launch
    # On a Spark, what is free includes the host's reserve.
    if not gpu.memory or not (version := _version(launch)):
        return asked_share(launch)
    service = Service(launch.name, args=entry.record.settings["args"], env=launch.env)
    flags = options.of(service, version, [gpu])
    if not flags.is_extensible:
        return flags.share
    least = overhead.RESERVED + overhead.CONTEXT + overhead.MARGIN
    pins = {slot: serialize.load(ModelPin, pin) for slot, pin in entry.record.models.items()}
    if "model" in pins and shape.read(pins["model"].config, flags.args):
        with contextlib.suppress(CannotEstimate):
            sized = sizing.of(SizingInput(service, pins), flags, gpu.memory, 1 / flags.size("pipeline"))
            least += sized.weights.least + sized.least_cache
    return min(least / gpu.memory, asked_share(launch))


def _version(launch: Launch) -> tuple[int, ...]:
    """The runtime's own word, since a tag such as latest tells nothing."""
    if not launch.container:
        folders = Path(launch.runtime).glob("lib/python*/site-packages/vllm-*.dist-info")
        return next((numbers(folder.name)[:3] for folder in folders), ())
    python = sandbox.python_in_container(launch, sandbox.MEMORY_CAP, sandbox.NO_DEVICES)
    try:
        return numbers(commands.run([*python, "-c", PRINT_VERSION], timeout=sandbox.TIMEOUT))[:3]
    except FleetError:
        return ()
