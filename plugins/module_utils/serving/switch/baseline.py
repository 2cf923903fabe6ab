"""The short measurement after a change."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, replace

from ...client.bench import bench, ranking
from ...client.bench.results import Baseline, Load, Measurement, Metric
from ...client.health import metrics
from ...client.health.client import Client
from ...client.health.verify import is_ready
from ...common import files, serialize
from ...common.errors import FleetError, explain_any, redact, warn_user
from ...common.humanize import Progress
from ...schema.spec import Speed
from ...system import processes
from ...system.layout import Node
from .. import staging
from ..control.startup import server_processes
from ..state import journal
from ..state.journal import Entry, State
from ..state.on_demand import Signals
from ..state.revisions import Revision
from ..supervisors.choice import supervisor_of

# Baselines are compared across years, so these never change.
LOAD = Load([512], [1], rounds=5, output_tokens=64, seconds=10)
LIGHT = Load([64], [1], rounds=3, output_tokens=16)
LONGEST_ROUND = 15  # seconds; a server that would take longer for one of LOAD gets only LIGHT
MOST_ATTEMPTS = 5
PAUSE_SECONDS = 2


class SpeedCheck:
    def __init__(self, node: Node, services: dict[str, Entry], progress: Progress) -> None:
        self.node, self.services, self.progress = node, services, progress
        self.measured: set[str] = set()
        self.lost: list[str] = []

    def measure(self, entry: Entry, load: Load) -> Measurement:
        """Other work on the node disturbs it too."""
        launch, revision = entry.launch, self._revision(entry)
        client = Client(launch.url, launch.health.request_timeout, revision.api_key, launch.expectation.own_certificate)
        before = node_activity(self.node, self.services, launch.name)
        try:
            taken = bench.measure(
                client, load, launch.expectation.names[0], lambda text: self.progress(f"{launch.name}: {text}")
            )
        except bench.NotMeasurable:
            raise
        except FleetError as error:
            raise FleetError(redact(str(error), revision.secrets.values)) from None
        busy = neighbours_were_busy(before, node_activity(self.node, self.services, launch.name))
        points = [
            point if busy is False or point.is_disturbed else replace(point, is_disturbed=busy)
            for point in taken.points
        ]
        return replace(taken, points=points)

    def briefly(self, entry: Entry) -> Measurement:
        light = self.measure(entry, LIGHT)
        prefill, decode = (light.points[0].median(metric) for metric in ("prefill", "decode"))
        seconds = LOAD.depths[0] / prefill + (LOAD.output_tokens / decode if decode else 0)
        return light if seconds > LONGEST_ROUND and not light.points[0].is_disturbed else self.measure(entry, LOAD)

    def take_baseline(self, entry: Entry, is_new: bool) -> list[str]:
        """Notes. The service is verified and enabled by now, so nothing here may fail the switch."""
        name = entry.launch.name
        if name in self.measured or (not is_new and self._revision(entry).baseline.exists()):
            return []
        try:
            self._keep(entry, self.briefly(entry))
        except bench.NotMeasurable:
            return []
        except Exception as error:
            if not is_ready(entry.launch.url):
                self.lost.append(
                    f"{name} passed its checks, but crashed when its speed was measured. See `vllm-fleet logs {name}`."
                )
            return [f"{name}: its speed could not be measured: {explain_any(error)}"]
        return []

    def hold_to_floor(self, entry: Entry, speed: Speed) -> list[str]:
        """Raises for a server that is certainly too slow, and gives notes where that stays open."""
        given: dict[Metric, float] = {"decode": speed.floor, "prefill": speed.prefill_floor}
        name, floors = entry.launch.name, {metric: least for metric, least in given.items() if least}
        attempts: list[Measurement] = []
        while floors and len(attempts) < MOST_ATTEMPTS:
            time.sleep(PAUSE_SECONDS * len(attempts))
            try:
                attempts.append(self.measure(entry, LOAD))
            except FleetError as error:
                if not is_ready(entry.launch.url):
                    raise FleetError(f"{name} crashed while its speed was measured: {error}") from None
                return [f"{name}: its speed floor was not checked: {error}"]  # as behind a backlog of clients
            points = [point for attempt in attempts for point in attempt.points]
            for metric, least in list(floors.items()):
                verdict = ranking.check_floor(points, metric, least)
                if verdict == "missed":
                    best = max(figure for point in points for figure in getattr(point, metric))
                    key = "floor" if metric == "decode" else "prefill_floor"
                    raise FleetError(
                        f"{name} is under its speed floor: {best:.1f} tokens/s ({metric}) in the best round of "
                        f"{len(attempts)} measurements, and speed.{key} is {least:g}. Undo the change, or lower that."
                    )
                if verdict == "reached":
                    del floors[metric]
        if attempts:
            self._keep(entry, attempts[-1])
        return [
            f"{name} did not reach its speed floor of {least:g} tokens/s ({metric}). It is kept: "
            f"{ranking.why_undecided(points)}."
            for metric, least in floors.items()
        ]

    def _keep(self, entry: Entry, measurement: Measurement) -> None:
        files.write_json(self._revision(entry).baseline, serialize.dump(_baseline(entry, measurement)))
        self.measured.add(entry.launch.name)

    def _revision(self, entry: Entry) -> Revision:
        return Revision.of(self.node, entry.launch.name, entry.revision)


def kept(node: Node, state: State) -> dict[str, Baseline]:
    found = {name: Revision.of(node, name, entry.revision).baseline for name, entry in state.started.items()}
    return {name: serialize.load(Baseline, data) for name, path in found.items() if (data := files.read_json(path))}


def again(node: Node) -> dict[str, Baseline]:
    """Each verified service's speed now. It writes nothing."""
    started = journal.read(node).current.servers
    speed_check, speeds = SpeedCheck(node, started, lambda text: None), {}
    for name, entry in started.items():
        if entry.launch.front and Signals(node, name, entry.revision).phase != "ready":
            warn_user(f"{name} was not measured, since it is idle. vllm-fleet start {name} starts it.")
            continue
        try:
            speeds[name] = _baseline(entry, speed_check.briefly(entry))
        except FleetError as error:
            warn_user(f"{name} was not measured: {error}")
    return speeds


def _baseline(entry: Entry, measurement: Measurement) -> Baseline:
    pins = (entry.record.runtime, entry.record.models["model"])
    return Baseline(measurement, entry.launch.revision, ", ".join(map(staging.label, pins)))


# Whether the rest of a node was at work while one of its servers was measured.

BUSY_SHARE = 0.5  # of all cores


@dataclass(frozen=True)
class NodeActivity:
    time: float
    servers: dict[str, dict[str, float]]  # the other servers' metrics
    cpu_seconds: dict[tuple[int, int], float]  # of the other processes, by pid and start


def node_activity(node: Node, services: dict[str, Entry], measured: str) -> NodeActivity:
    pids = {name: status.pid for name, status in supervisor_of(node).statuses().items()}
    own = {os.getpid(), *(item.pid for item in server_processes(measured, pids.get(measured, 0)))}
    return NodeActivity(
        time.monotonic(),
        {
            name: metrics.read(entry.launch.url)
            for name, entry in services.items()
            if pids.get(name) and name != measured and (not entry.launch.front or is_ready(entry.launch.url))
        },
        {(item.pid, item.started): item.cpu_seconds for item in processes.every() if item.pid not in own},
    )


def neighbours_were_busy(before: NodeActivity, after: NodeActivity, cores: int = os.cpu_count() or 1) -> bool | None:
    """None if a server does not tell."""
    used = sum(seconds - before.cpu_seconds.get(process, 0) for process, seconds in after.cpu_seconds.items())
    if used > 1 + BUSY_SHARE * cores * (after.time - before.time):  # the run's own looks at its job take a moment too
        return True
    pairs = [(before.servers.get(name, {}), after.servers.get(name, {})) for name in {*before.servers, *after.servers}]
    if any(metrics.open_requests(now) or metrics.work_done(then) != metrics.work_done(now) for then, now in pairs):
        return True
    return False if all("generation_tokens_total" in now for __, now in pairs) else None
