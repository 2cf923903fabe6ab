"""What each service is doing right now."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace

from ..client.health import metrics
from ..client.health.client import Client
from ..client.logs.phase import phase
from ..common import files, humanize
from ..schema.states import Condition
from ..serving.control import run_state, usage
from ..serving.control.run_state import RunState
from ..serving.control.usage import Usage
from ..serving.launch.launch import FRONT
from ..serving.state import journal, retries, starts, trial
from ..serving.state.journal import Entry
from ..serving.state.revisions import Incident, Revision
from ..serving.state.starts import Start
from ..serving.state.trial import Trial
from ..serving.supervisors.choice import supervisor_of
from ..system import gpus, jobs
from ..system.layout import Node
from . import logs

RECENT_LINES = 400
METRICS_SECONDS = 2
OUTLOOKS = {
    "paused": "It was stopped by hand. `vllm-fleet start {name}` or site.yml starts it.",
    "down": "It is not running, and nothing will start it by itself. `vllm-fleet start {name}` or site.yml starts it.",
}


@dataclass(frozen=True)
class RequestLoad:
    running: int
    waiting: int
    cache_usage: float  # from 0 to 1


@dataclass(frozen=True)
class ServiceStatus:
    condition: Condition
    detail: str
    incidents: list[Incident]
    usage: Usage | None = None  # while it has a process
    load: RequestLoad | None = None  # if it answers, and keeps statistics
    starts: list[Start] = field(default_factory=list)


@dataclass(frozen=True)
class Overview:
    services: dict[str, ServiceStatus]
    jobs: list[str]  # the downloads, builds and switches that are under way
    current: journal.State
    trial: Trial | None = None
    job_kinds: list[str] = field(default_factory=list)

    @property
    def entries(self) -> dict[str, Entry]:
        return _entries(self.current, self.trial)


def overview(node: Node) -> Overview:
    at_work = {name: jobs.look(node, name) for name in jobs.running(node)}
    state, tried = journal.read(node).current, trial.under_way(node)
    shown = (job for name, job in at_work.items() if not (tried and tried.job == name and _is_serving(tried)))
    lines = [": ".join(filter(None, [job.title, job.progress])) for job in shown]
    return Overview(_services(node, state, tried), lines, state, tried, [name.partition("-")[0] for name in at_work])


def of_node(node: Node) -> dict[str, ServiceStatus]:
    return _services(node, journal.read(node).current, None)


def _services(node: Node, state: journal.State, tried: Trial | None) -> dict[str, ServiceStatus]:
    entries = _entries(state, tried)
    now = run_state.observe(supervisor_of(node), node, entries)
    found = {name: ServiceStatus(seen.condition, seen.difference, []) for name, seen in now.items() if seen.difference}
    found |= {name: _of(node, entry, now[name], tried) for name, entry in entries.items()}
    running = {name: seen for name, seen in now.items() if seen.has_server and name in found}
    uses_gpus = any(not seen.entry or seen.entry.launch.gpus != [] for seen in running.values())
    tenants = gpus.tenants() if uses_gpus else []
    for name, seen in running.items():
        found[name] = replace(found[name], usage=usage.of(name, seen.pid, tenants), load=_load(seen))
    return found


def _entries(state: journal.State, tried: Trial | None) -> dict[str, Entry]:
    return {**state.services, **({tried.name: tried.entry} if tried else {})}


def _of(node: Node, entry: Entry, seen: RunState, tried: Trial | None) -> ServiceStatus:
    name, detail = entry.launch.name, seen.difference
    revision = Revision.of(node, name, entry.revision)
    if tried and name == tried.name:
        return ServiceStatus("trial", _about_trial(tried), [])
    if seen.is_down and tried and name in tried.stops:
        detail = f"It was stopped for the trial of {tried.name}, and comes back after it."
    elif seen.start_failure and not seen.is_paused:
        detail = f"Its last start failed, and the next request tries again. {seen.start_failure}"
    elif seen.is_down:
        detail = _why_down(node, name, revision, seen)
    elif seen.lacks_front:
        detail = f"No request reaches it, since {FRONT} is not running. Run vllm-fleet apply."
    elif seen.phase == "asleep":
        detail = "It is asleep."
    elif seen.condition == "starting":
        detail = files.read_foreign(revision.waiting) or phase(logs.of(node, name, RECENT_LINES))
        detail = "" if detail == "ready" else detail  # from the start before, while this one has logged nothing
    return ServiceStatus(seen.condition, detail, revision.incidents, starts=starts.read(revision))


def _is_serving(tried: Trial) -> bool:
    return bool(tried.ends_at) and not tried.is_over


def _about_trial(tried: Trial) -> str:
    if tried.is_over:
        return "Its trial is over."
    left = humanize.duration(max(tried.ends_at - time.time(), 0))
    stage = f"It is on trial for another {left}" if tried.ends_at else "Its trial is starting"
    return f"{stage}. `vllm-fleet stop {tried.name}` ends that."


def _why_down(node: Node, name: str, revision: Revision, seen: RunState) -> str:
    if seen.is_paused:  # what its log has is from before
        return OUTLOOKS["paused"].format(name=name)
    from ..client.logs.diagnosis import diagnose  # a sound node does not pay for its tables

    halt = files.read_foreign(revision.halt)
    found = diagnose(logs.of(node, name, RECENT_LINES), seen.has_failed)
    cause = f"The memory guard stopped it, because {halt}." if halt else str(found) if found.failed else ""
    if seen.has_failed:
        return f"{retries.read(revision.folder).outlook(bool(halt))} {cause}".strip()
    return f"{OUTLOOKS[seen.condition].format(name=name)} {cause}".strip()


def _load(seen: RunState) -> RequestLoad | None:
    if not (seen.entry and seen.entry.launch.part.serves_model and seen.condition == "ready"):
        return None
    if not (found := metrics.read_from(Client(seen.entry.launch.url, METRICS_SECONDS, own_certificate=True))):
        return None
    running, waiting = (int(found.get(name, 0)) for name in metrics.OPEN_REQUESTS)
    return RequestLoad(running, waiting, found.get("cache_usage", 0.0))
