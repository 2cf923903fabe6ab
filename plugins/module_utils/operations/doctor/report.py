"""The doctor's findings in order, and in words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ...system.hardware.model import Hardware
from ...system.layout import Node
from . import examination, findings, slow_starts
from .causes import CAUSES, Evidence, Symptom


@dataclass(frozen=True)
class DoctorReport:
    cause: str
    title: str
    evidence: list[str]
    fix: str
    is_minor: bool


@dataclass(frozen=True)
class Examination:
    """Registered as vllm_doctor."""

    findings: list[DoctorReport]
    unjudged: list[str]
    hardware: Hardware


def of_node(node: Node, load_seconds: int, reserve_gib: int | None) -> Examination:
    seen = examination.examine(node, load_seconds)
    return Examination(diagnose(seen, reserve_gib), list(unjudged(seen)), seen.hardware)


def diagnose(seen: Evidence, reserve_gib: int | None) -> list[DoctorReport]:
    """One for each cause, the most likely first."""
    by_cause: dict[str, list[Symptom]] = {}
    found = [*findings.of_machine(seen), *findings.of_servers(seen, reserve_gib), *slow_starts.of_starts(seen)]
    for finding in sorted(found, key=lambda finding: -finding.weight):
        by_cause.setdefault(finding.cause, []).append(finding)
    return [
        DoctorReport(cause, CAUSES[cause].title, [item.evidence for item in own], _fix(own), own[0].is_minor)
        for cause, own in by_cause.items()
    ]


def _fix(symptoms: list[Symptom]) -> str:
    return " ".join(dict.fromkeys(item.fix or CAUSES[item.cause].fix for item in symptoms))


def unjudged(seen: Evidence) -> Iterator[str]:
    if idle := [card.index for card in seen.hardware.cards if not seen.under_load(card)]:
        yield f"the clocks and the link under load of GPU {', '.join(idle)}, which was not busy"
    if not seen.servers:
        yield "any server's settings, because none is running"
    for server in seen.servers:
        drafts = server.metrics.get("spec_decode_num_drafts_total", 0)
        if "speculative-config" in server.args and drafts < findings.FEWEST_DRAFTS:
            yield f"the speculation of {server.name}, which has made only {drafts:.0f} drafts"
        if server.gpus and not (server.graph_lines or server.args.get("enforce-eager")):
            yield f"the CUDA graphs that {server.name} really uses, which its log no longer shows"


def lines(diagnoses: list[DoctorReport], left_out: list[str]) -> Iterator[str]:
    for number, item in enumerate(diagnoses, 1):
        yield f"  {number}. {item.title}{' (minor here)' if item.is_minor else ''}."
        yield from (f"     Evidence: {text}" for text in item.evidence)
        yield f"     Fix: {item.fix}"
    yield from (f"  Not checked: {text}." for text in left_out)
