"""Deciding which proofs can run, and running them on idle GPUs."""

from __future__ import annotations

from dataclasses import replace

from ...common.errors import FleetError, warn_user
from ...common.humanize import Progress, timestamp
from ...serving.control import run_state
from ...serving.control.startup import server_processes
from ...serving.control.undo import servers_paused
from ...serving.launch.launch import Launch
from ...serving.state import journal
from ...serving.supervisors.choice import supervisor_of
from ...system import gpus
from ...system.hardware import facts
from ...system.hardware.model import Hardware
from ...system.layout import Node
from ...system.p2p import proof
from ...system.p2p.proof import Proof, ProofResult
from . import attempt, state

WITHOUT_P2P = "Their services run without P2P. After a repair, pass -e nvidia_p2p_prove=again."


def choose(node: Node, groups: list[str], again: bool, allow_downtime: bool) -> tuple[list[str], list[str]]:
    """The groups to prove now, and the warnings about the others."""
    hardware = facts.read()
    known = {item.gpus: item for item in proof.latest(node, hardware)}
    due, warnings = [], []
    for group in groups:
        last = known.get(group)
        if last and last.is_current and not again:
            warnings += [f"{last} {WITHOUT_P2P}"] if last.verdict == "failed" else []
        elif reason := _hindrance(node, hardware, group, allow_downtime):
            warnings.append(_skipped(group, reason, last))
        else:
            due.append(group)
    return due, warnings


def run(node: Node, groups: dict[str, Launch], timeout: int, allow_downtime: bool, progress: Progress) -> ProofResult:
    notes = []
    in_the_way = {name for group in groups for name in _servers_on(node, group)}
    if in_the_way and not allow_downtime:
        raise FleetError(f"{', '.join(sorted(in_the_way))} has started in the meantime. Run the playbook again.")
    with servers_paused(node, progress, allow_downtime, only=in_the_way):
        hardware = facts.read()
        known = {item.gpus: item for item in proof.latest(node, hardware)}
        for group, launch in groups.items():
            progress(f"proving GPUs {group}")
            if reason := _hindrance(node, hardware, group, False):
                result = Proof(group, "skipped", [reason])
            else:
                result = attempt.run(node, launch, gpus.chosen(gpus.present(), group.split(",")), timeout)
            if result.verdict == "skipped":
                warn_user(_skipped(group, " ".join(result.evidence), known.get(group)))
                continue
            proof.remember(node, replace(result, time=timestamp(), conditions=proof.conditions(hardware)))
            notes.append(str(result))
            if result.verdict == "failed":
                warn_user(f"{result} {WITHOUT_P2P}")
    return ProofResult(proof.settings(node, hardware), notes)


def _hindrance(node: Node, hardware: Hardware, group: str, allow_downtime: bool) -> str:
    own = gpus.chosen(gpus.present(), group.split(","))
    if hardware.driver.state != "working" or len(own) != len(group.split(",")):
        return f"The driver ({hardware.driver.state}) does not show all of these GPUs."
    if state.reboot_is_due():
        return "The modules have changed, and a reboot is due."
    servers = _servers_on(node, group)
    ours = {process.pid for name, pid in servers.items() for process in server_processes(name, pid)}
    uuids = {gpu.uuid for gpu in own}
    if others := sorted({item.pid for item in gpus.tenants() if item.gpu_uuid in uuids} - ours):
        return f"Another process uses these GPUs (PID {', '.join(map(str, others))}). Run again when it has ended."
    if servers and not allow_downtime:
        return f"{', '.join(servers)} runs on these GPUs. Pass -e vllm_allow_downtime=true to stop it for the proof."
    return ""


def _servers_on(node: Node, group: str) -> dict[str, int]:
    """With the process of each."""
    own = gpus.chosen(gpus.present(), group.split(","))
    started = journal.read(node).current.started
    now = run_state.observe(supervisor_of(node), node, started) if started else {}
    running = (name for name in started if now[name].has_server and gpus.chosen(own, started[name].launch.gpus))
    return {name: now[name].pid for name in running}


def _skipped(group: str, reason: str, last: Proof | None) -> str:
    if not last:
        return f"P2P between GPUs {group} is unproven, so their services run without it. {reason}"
    if last.is_current:
        return f"The P2P proof of GPUs {group} was not repeated. {reason}"
    return (
        f"P2P between GPUs {group} is unproven since the {' and the '.join(last.outdated_by)} changed, so their "
        f"services run without it. {reason}"
    )
