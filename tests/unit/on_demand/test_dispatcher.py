"""The front's queue on real files. The test plays the launchers, and owns the clock and the memory."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import files
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.spec import Address
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.front import dispatcher, memory
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.state import on_demand
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.state.on_demand import Footprint, Listing, Table
from ansible_collections.gpufleet.vllm.plugins.module_utils.system import processes
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.layout import Layout


def table(*names, **keys):
    footprint = Footprint({"gpu": 10}, {"gpu": 8}, seconds=4)
    listed = {name: Listing("r", Address("::", 1), "", [name], footprint, max_wait=100) for name in names}
    return Table(listed, **keys)


class World:
    def __init__(self, layout, stack):
        self.layout, self.stack, self.now, self.free = layout, stack, 1000.0, 24
        layout.switch_lock.touch()
        layout.start_lock.touch()
        files.write_json(on_demand.table_file(layout), table("a", "b", "c"))
        self.signals = {name: on_demand.Signals(layout, name, "r") for name in "abc"}
        for signals in self.signals.values():
            signals.tell("stopped", "")
        self.front = dispatcher.Dispatcher(layout)
        self.step()

    def step(self, seconds=0):
        """What is asked of the launchers then."""
        self.now += seconds
        asyncio.run(self.front.step())
        return {name: signals.demand.want for name, signals in self.signals.items() if signals.demand.want != "stopped"}

    def ask(self, name):
        return self.stack.enter_context(self.front.request(self.front.slots[name]))

    def become(self, name, phase, failure=""):
        self.signals[name].tell(phase, self.signals[name].demand.token, failure)

    def serve(self, name):
        with self.front.request(self.front.slots[name]) as ticket:
            self.step()
            self.become(name, "ready")
            self.free -= 10
            self.step()
            assert (ticket.is_answered.is_set(), ticket.refusal) == (True, None)


@pytest.fixture
def world(tmp_path, monkeypatch):
    made = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(dispatcher, "time", SimpleNamespace(monotonic=lambda: made.now))
    monkeypatch.setattr(memory.footprint, "free_and_total", lambda: ({"gpu": made.free}, {"gpu": 24}))
    monkeypatch.setattr(memory, "is_ready", lambda url: url == "up")
    with contextlib.ExitStack() as stack:
        made = World(Layout(tmp_path), stack)
        yield made


def test_another_programs_memory_counts(world):
    world.serve("a")
    world.free -= 5
    world.ask("b")
    assert world.step(2) == {}


def test_a_start_waits_until_the_memory_shows_as_free_but_not_for_ever(world):
    world.free = 14
    world.serve("a")
    world.ask("b")
    assert world.step(2) == {}
    world.become("a", "stopped")
    assert [world.step(seconds) for seconds in (0, 9)] == [{}, {}]
    world.free = 9
    assert world.step(2) == {"b": "awake"}


def test_nothing_is_stopped_for_one_that_could_not_start_even_alone(world):
    world.serve("a")
    world.free = -3
    ticket = world.ask("b")
    assert world.step(2) == {"a": "awake"}
    assert "cannot start: it needs 8 B of GPU memory, and other programs and services leave 7 B" in str(ticket.refusal)


def test_an_evicted_one_that_cannot_start_either_is_not_tried(world):
    world.free = 14
    world.serve("a")
    ticket = world.ask("b")
    world.step(2)
    world.become("a", "stopped")
    assert [world.step(seconds) for seconds in (0, 11, 2)] == [{}] * 3
    assert "cannot start" in str(ticket.refusal)


def test_the_evicted_one_waits_for_the_memory_of_the_start_that_failed(world):
    world.free = 14
    world.serve("a")
    world.ask("b")
    world.step(2)
    world.become("a", "stopped")
    world.free = 14
    assert (world.step(), world.step()) == ({"b": "awake"}, {"b": "awake"})
    world.free = 4
    world.become("b", "stopped", "It failed.")
    assert "a" not in world.step(1)
    world.free = 14
    assert "a" in world.step(2)


def test_none_starts_in_the_memory_of_a_started_service_that_is_down(world):
    files.write_json(on_demand.table_file(world.layout), table("a", reserved={"down": {"gpu": 10}}))
    world.free = 15
    ticket = world.ask("a")
    assert (world.step(), "cannot start" in str(ticket.refusal)) == ({}, True)


def test_a_driver_that_fails_costs_no_running_server(world, monkeypatch):
    world.serve("a")
    monkeypatch.setattr(memory.footprint, "free_and_total", lambda: ({}, {}))
    world.now += 250
    ticket = world.ask("b")
    assert (world.step(2), ticket.refusal) == ({"a": "awake"}, None)  # it may still be loading
    assert world.step(60) == {"a": "awake"}
    assert "nvidia-smi does not show its GPU" in str(ticket.refusal)


def test_nothing_stops_while_a_started_service_starts(world):
    world.free = 14
    world.serve("a")
    world.ask("b")
    with files.locked(world.layout.start_lock):
        assert world.step(2) == {"a": "awake"}
    assert world.step() == {}


@pytest.mark.parametrize(("url", "asked"), [("up", {"a": "awake", "b": "awake"}), ("down", {})])
def test_the_memory_of_a_started_service_that_is_down_is_not_given_away(world, url, asked):
    files.write_json(on_demand.table_file(world.layout), table("a", "b", reserved={url: {"gpu": 3}}))
    world.free = 21
    world.serve("a")
    world.ask("b")
    assert world.step(2) == asked


def test_nothing_starts_while_a_job_holds_the_node_and_the_wait_has_a_limit(world):
    with files.locked(world.layout.switch_lock):
        early = world.ask("a")
        assert world.step(60) == {}
        late = world.ask("a")
        assert world.step(41) == {}
    assert "within its max_wait of 1m40s: a run is changing this node" in str(early.refusal)
    assert (world.step(), late.refusal) == ({"a": "awake"}, None)


def test_a_candidates_table_counts_only_while_its_job_lives(world):
    files.write_json(on_demand.table_file(world.layout, True), table("a", boot=processes.boot_id()))
    ticket = world.ask("b")
    with files.locked(world.layout.switch_lock):
        world.step()
        assert (list(world.front.slots), ticket.refusal.reason) == (["a"], "gone")
    world.step()
    assert sorted(world.front.slots) == ["a", "b", "c"]


def test_the_queue_has_a_limit_that_a_ready_model_does_not_feel(world):
    world.serve("a")
    for _ in range(dispatcher.MOST_WAITING):
        world.ask("b")
    with pytest.raises(dispatcher.Unavailable, match="512 requests are waiting"):
        world.ask("c")
    assert world.ask("a").is_answered.is_set()


def test_a_model_that_keeps_failing_is_refused_at_once_for_a_growing_while(world):
    def fail():
        ticket = world.ask("a")
        world.step()
        token = world.signals["a"].demand.token
        world.become("a", "stopped", "It ran out of memory.")
        world.step()
        assert str(ticket.refusal) == "a failed to start. It ran out of memory."
        return token

    tokens = [fail(), fail(), fail()]
    world.step(10)
    assert len({*tokens, fail()}) == 3
    assert tokens[1] == tokens[2]


def test_a_service_without_its_launcher_is_waited_for_as_long_as_a_boot_takes(world):
    world.signals["a"].activity_file.unlink()
    world.step(240)
    ticket = world.ask("a")
    assert (world.step(59), ticket.refusal) == ({}, None)
    world.step(2)
    assert "vllm-fleet start a" in str(ticket.refusal)


def test_a_full_disk_is_told_to_the_waiting(world, monkeypatch):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(on_demand.files, "write_json", refuse)
    ticket = world.ask("a")
    world.step()
    assert "No space left on device" in str(ticket.refusal)
