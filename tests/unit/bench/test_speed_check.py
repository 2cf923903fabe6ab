"""What a floor makes of the measurements that it gets."""

from pathlib import Path

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.bench.results import Measurement, Point
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.spec import Speed
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.switch import baseline
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.layout import Layout

from tests.unit.serving.world import entry

ENTRY = entry("app")


@pytest.fixture
def speed_check(tmp_path, monkeypatch):
    def make(rate=None, disturbed=False, is_up=True):
        def measure(_, load):
            if rate is None:
                raise FleetError("no token came")
            point = Point(load.depths[0], 1, prefill=[rate * 3] * 3, decode=[rate] * 3, is_disturbed=disturbed)
            return Measurement("2030-01-02T03:04:05Z", "m", [point])

        made = baseline.SpeedCheck(Layout(Path(tmp_path)), {}, lambda text: None)
        monkeypatch.setattr(made, "measure", measure)
        monkeypatch.setattr(baseline, "is_ready", lambda url: is_up)
        monkeypatch.setattr(baseline, "PAUSE_SECONDS", 0)
        return made

    return make


def test_a_slow_server_alone_misses_its_floor(speed_check):
    assert speed_check(31).hold_to_floor(ENTRY, Speed(floor=30)) == []
    with pytest.raises(FleetError, match=r"speed\.prefill_floor is 100"):
        speed_check(31).hold_to_floor(ENTRY, Speed(floor=30, prefill_floor=100))


def test_traffic_undoes_nothing_even_if_it_leaves_no_room_to_measure(speed_check):
    assert "busy with other work" in speed_check(5, disturbed=True).hold_to_floor(ENTRY, Speed(floor=30))[0]
    assert "was not checked: no token came" in speed_check().hold_to_floor(ENTRY, Speed(floor=30))[0]


def test_a_server_that_dies_of_the_measurement_is_a_failure(speed_check):
    with pytest.raises(FleetError, match="crashed"):
        speed_check(is_up=False).hold_to_floor(ENTRY, Speed(floor=30))
    for is_up in (True, False):
        made = speed_check(is_up=is_up)
        assert "could not be measured" in made.take_baseline(ENTRY, is_new=True)[0]
        assert bool(made.lost) != is_up


@pytest.mark.parametrize(("rate", "disturbed", "depth"), [(50, False, 512), (5, False, 64), (5, True, 512)])
def test_only_a_server_that_is_slow_by_itself_gets_the_light_load(speed_check, rate, disturbed, depth):
    assert speed_check(rate, disturbed).briefly(ENTRY).points[0].depth == depth
