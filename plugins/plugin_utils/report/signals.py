"""How each node stands, and what needs attention. Pure."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from ...module_utils.common.humanize import count
from ...module_utils.schema import states
from ..lockfile.last_status import Note
from ..lockfile.measurements import Measurements
from ..summary import speed
from . import labels
from .node import ReportedNode

Level = Literal["bad", "warn", "unknown", "ok"]
LEVELS: tuple[Level, ...] = ("bad", "warn", "unknown", "ok")
CONDITIONS: dict[str, Level] = {**dict.fromkeys(states.DOWN, "bad"), **dict.fromkeys(states.AS_DESIRED, "ok")}
FRESH = 7 * labels.DAY  # older good news says little about today


@dataclass(frozen=True)
class Concern:
    level: Level
    text: str
    more: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Signal:
    level: Level
    word: str
    items: list[Concern] = field(default_factory=list)
    time: str = ""
    playbook: str = ""  # which looked, or would
    remark: str = ""


def worst(levels: list[Level]) -> Level:
    return min(levels, key=LEVELS.index, default="ok")


def of_node(node: ReportedNode, now: float) -> dict[str, Signal]:
    looked = [playbook for playbook in ("status", "site") if playbook in node.notes]
    latest = max(looked, key=lambda playbook: node.notes[playbook].time, default="status")
    signals = {"Health": _noted(node, latest, now), "Drift": _noted(node, "drift", now)} if node.host_config else {}
    return {**signals, "Check": _check(node), "Doctor": _noted(node, "doctor", now)}


def concerns(node: ReportedNode, signals: dict[str, Signal]) -> Iterator[tuple[str, Concern]]:
    """Each with its topic."""
    for topic, signal in signals.items():
        items = [item for item in signal.items if item.level in ("bad", "warn")]
        if topic == "Drift" and items[2:]:  # one lost model is a line for each of its files
            items = [Concern("warn", f"{items[0].text}; and {len(items) - 1} more differences")]
        yield from ((topic, item) for item in items)
    yield from (("File", Concern("bad", why)) for why in node.damage.values())
    if node.host_config and node.services and not node.lock and "lock" not in node.damage:
        yield "Lock", Concern("warn", "There is no lock: site.yml has not completed here yet.")
    for name, soak in node.measured.soaks.items():
        if soak.ending != "completed":
            level: Level = "bad" if soak.ending == "failed" else "warn"
            yield "Soak", Concern(level, f"{name}: {soak.summary}")
    for name, baselines in node.measured.baselines.items():
        earlier = Measurements(baselines={name: baselines[:-1]})
        # As site.yml said it then.
        remarks = speed.record(earlier, name, baselines[-1], None) if node.measured.latest(name) else []
        yield from (("Speed", Concern("warn", remark.text)) for remark in remarks if remark.is_slowdown)


def _noted(node: ReportedNode, playbook: str, now: float) -> Signal:
    note = node.notes.get(playbook)
    if playbook in node.damage or not note:
        return Signal("unknown", "unreadable" if playbook in node.damage else "never checked", playbook=playbook)
    if note.failure:
        signal = Signal(
            "bad",
            "could not check",
            [Concern("bad", f"gpufleet.vllm.{playbook} could not check the node: {note.failure}")],
        )
    else:
        signal = {"drift": _drift, "doctor": _doctor}.get(playbook, _health)(node, note)
    if signal.level == "ok" and (labels.seconds_since(note.time, now) or 0) > FRESH:
        signal = replace(
            signal, level="unknown", remark=f"This result is over a week old. Run gpufleet.vllm.{playbook}."
        )
    return replace(signal, time=note.time, playbook=playbook)


def _health(node: ReportedNode, note: Note) -> Signal:
    pins = node.lock.pins if node.lock else {}
    # Only a warning: the lock may have come through git since.
    lost = {
        name: ["not seen", "the lock says it is started"] for name, record in pins.items() if record.desired.is_deployed
    }
    items = []
    by_level: dict[Level, str] = {}
    for name, (condition, detail) in {**lost, **note.services}.items():
        level = CONDITIONS.get(condition, "warn")
        items.append(Concern(level, f"{name}: {condition}" + (f" ({detail})" if detail else "")))
        if level not in by_level or by_level[level] == "stopped":
            by_level[level] = condition
    level = worst([item.level for item in items])
    return Signal(level, by_level.get(level, "nothing runs"), items)


def _drift(node: ReportedNode, note: Note) -> Signal:
    if not note.lines:
        return Signal("ok", "none")
    word, site = count(len(note.lines), "difference"), node.notes.get("site")
    if site and site.time > note.time:
        remark = "site.yml has run since, and may have repaired this. Run gpufleet.vllm.drift again."
        return Signal("unknown", word, [Concern("unknown", line) for line in note.lines], remark=remark)
    return Signal("warn", word, [Concern("warn", line) for line in note.lines])


def _doctor(node: ReportedNode, note: Note) -> Signal:
    items = [
        Concern("unknown", f"{item.title} (minor here)", [*item.evidence, f"Fix: {item.fix}"])
        if item.is_minor
        else Concern("warn", item.title, [*item.evidence, f"Fix: {item.fix}"])
        for item in node.diagnoses
    ]
    weighty = sum(not item.is_minor for item in node.diagnoses)
    word = count(weighty, "finding") if weighty else f"{len(items)} minor" if items else "nothing found"
    remark = f"Not checked: {'; '.join(note.lines)}." if note.lines else ""
    return Signal("warn" if weighty else "ok", word, items, remark=remark)


def _check(node: ReportedNode) -> Signal:
    # A lock that cannot be read is told once, as a damaged file.
    findings = [item for item in node.findings if item.key != "lock" or "lock" not in node.damage]
    items = [Concern("bad" if item.level == "error" else "warn", item.text) for item in findings]
    errors = sum(item.level == "bad" for item in items)
    word = count(errors, "error") if errors else count(len(items), "warning") if items else "clean"
    return Signal(worst([item.level for item in items]), word, sorted(items, key=lambda item: item.level))
