"""What a switch does with an on-demand server that has passed its checks: it is measured, and then stopped."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...client.health import metrics
from ...client.health.client import Client
from ...client.health.outcomes import Failed
from ...client.health.verify import verify
from ...common import humanize
from ...common.errors import FleetError, redact
from ...system import gpus, pressure, processes
from ..checks import preflight
from ..control import footprint, front
from ..control.servers import Servers
from ..state.journal import Entry
from ..state.on_demand import HOST, POLL, Footprint, Memory, Want
from ..state.revisions import Revision

# Any drafter can guess how it goes on, and it is too short for the prefix cache.
QUESTION = {"prompt": "1 2 3 1 2 3 1", "temperature": 0, "max_tokens": 32}
ACCEPTED = "spec_decode_num_accepted_tokens_total"
KEEP_DRAFTER = "With level 2, add sleep-preserve-parameter-names: draft.* to its args"


@dataclass(frozen=True)
class Answer:
    text: str
    accepted: float  # of its drafts


class Newcomer:
    def __init__(self, servers: Servers, entry: Entry) -> None:
        """Made before it starts, once the others have made room."""
        self.servers, self.node, self.entry, self.launch = servers, servers.node, entry, entry.launch
        self.revision, self.signals = Revision.of(self.node, self.launch.name, entry.revision), servers.signals(entry)
        self.client = Client(self.launch.url, self.launch.health.request_timeout, self.revision.api_key)
        self.free_before = footprint.free_and_total()[0]

    def settle(self, seconds: float) -> list[str]:
        """Notes. `seconds` is how long its start took."""
        held = self._held()
        measured = Footprint(held, self._to_start(held), None, round(seconds, 1), self._cards())
        footprint.write(self.node, self.entry, measured)
        self._ask_through_front()
        notes = []
        try:
            if self.launch.sleep_level:
                self.servers.close(self.entry)
                footprint.write(self.node, self.entry, self._rehearse(measured))
        except (FleetError, Failed) as error:
            why = redact(str(error), self.revision.secrets.values)
            notes.append(f"{self.launch.name} will be stopped instead of put to sleep: {why}.")
        self.servers.rest(self.entry)
        return notes

    def _held(self) -> Memory:
        return footprint.held(self.launch, self.signals.activity.launcher, self.free_before)

    def _to_start(self, held: Memory) -> Memory:
        """On a GPU of its own, vLLM can do with a smaller cache. In the host's memory, that would cost the reserve."""
        total, present = footprint.free_and_total()[1], gpus.present()
        is_in_host = HOST in footprint.pools(self.launch, present)
        proven = int(self.free_before[HOST] * (1 - footprint.NOISE / 4))  # it has just started in that
        least = {HOST: min(held.get(HOST, 0) + int(pressure.STARTING_SERVER.floor), proven)} if is_in_host else {}
        for gpu in gpus.chosen(present, self.launch.gpus):
            pool = gpu.uuid if gpu.memory else HOST
            least[pool] = max(least.get(pool, 0), int(preflight.least_share(self.entry, gpu) * total[pool]))
        return least

    def _cards(self) -> list[dict[str, object]]:
        try:
            return list(self.client.request("/v1/models").json()["data"])
        except Failed as error:
            raise FleetError(f"{self.launch.name} has stopped answering: {error}") from None

    def _ask_through_front(self) -> None:
        self.servers.progress(f"{self.launch.name}: verifying through the on-demand proxy")
        front.require(self.node, self.servers.supervisor, self.entry)
        self.signals.set_open(True)
        report = verify(self.launch.client_url, self.launch.expectation, self.revision.api_key, quick=True)
        if report.failures:
            raise FleetError(f"{self.launch.name} does not answer through the on-demand proxy: {report.failures[0]}")

    def _rehearse(self, measured: Footprint) -> Footprint:
        """Sleep mode has known ways to free nothing, to wake with garbage, and to lose the drafter."""
        self.servers.progress(f"{self.launch.name}: testing sleep and wake")
        before, available = self._answer(), processes.available_memory()
        self._go("asleep")
        asleep, taken = self._held(), available - processes.available_memory()  # pinned pages are in no process's count
        asleep[HOST] = max(asleep.get(HOST, 0), measured.holds.get(HOST, 0) + taken)
        for pool in measured.holds.keys() - {HOST}:
            if asleep.get(pool, 0) > measured.holds[pool] / 2:
                kept, had = humanize.size(asleep[pool]), humanize.size(measured.holds[pool])
                raise FleetError(f"asleep, it still held {kept} of its {had} on the GPU")
        self._go("awake")
        after = self._answer()
        if after.text != before.text:
            raise FleetError(f"it answered {before.text[:40]!r} before its sleep, and {after.text[:40]!r} after it")
        if after.accepted < before.accepted / 2:
            counts = (
                f"{before.accepted:g} of its drafts were accepted before its sleep, and {after.accepted:g} after it"
            )
            raise FleetError(f"{counts}. {KEEP_DRAFTER}")
        if failures := verify(self.launch.url, self.launch.expectation, self.revision.api_key).failures:
            raise FleetError(f"after its sleep it failed a check ({failures[0]})")
        # The host's memory that level 1 takes is not given back.
        holds = {pool: max(size, asleep.get(pool, 0)) for pool, size in {HOST: 0, **measured.holds}.items()}
        return replace(measured, holds=holds, asleep=asleep)

    def _go(self, want: Want) -> None:
        incidents, goal = self.revision.incidents, "ready" if want == "awake" else want
        self.signals.ask(want)

        def has_ended() -> bool:
            return self.revision.incidents != incidents or self.signals.phase in (goal, "stopped", "away")

        processes.wait_until(has_ended, 4 * self.launch.health.stall_timeout, POLL)
        if new := [incident.reason for incident in self.revision.incidents if incident not in incidents]:
            raise FleetError(new[0])
        if self.signals.phase != goal:
            raise FleetError(f"it was asked to be {want}, and is {self.signals.phase}")

    def _answer(self) -> Answer:
        """Empty for a model that writes no text. Its checks must do."""
        before = metrics.read(self.launch.url).get(ACCEPTED, 0)
        reply = self.client.request("/v1/completions", {**QUESTION, "model": self.launch.expectation.names[0]})
        text = "" if reply.is_absent else reply.json()["choices"][0]["text"]
        return Answer(text, metrics.read(self.launch.url).get(ACCEPTED, 0) - before)
