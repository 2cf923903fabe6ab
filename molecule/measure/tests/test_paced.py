"""Floors, slowdowns and interrupted comparisons. The stand-in takes vLLM's place, at a pace that the test sets."""

import pytest

from tests.rig import fleet, machine, standin, views

PACE = "STANDIN_TOKENS_PER_SECOND"
QUICK = {"rounds": 3, "output_tokens": 16}


@pytest.fixture(scope="module")
def host(scenario, own_fleet, hub):
    return scenario.add_host("paced", has="tools", fleet=own_fleet, hub=hub)


@pytest.fixture
def converge(own_fleet, host, standin_runtime):
    def run(pace, *, fails=False, floor=None):
        service = {"runtime": standin_runtime, "model": "acme/small", "env": {PACE: pace}, "speed": {"floor": floor}}
        service["args"] = {"enable-auto-tool-choice": True, "tool-call-parser": "hermes"}
        own_fleet.set(host, vllm_services={"app": service})
        return own_fleet.run("site", host, fails=fails)

    return run


def pace_of(host):
    variables = host.run(f"cat /proc/{views.main_pid(host, 'app')}/environ").stdout.split("\0")
    return int(next(item for item in variables if item.startswith(PACE)).partition("=")[2])


def test_a_throttled_server_fails_its_floor_and_is_rolled_back(own_fleet, host, converge):
    assert "app: decode" in converge(2000, floor=200)
    kept = own_fleet.lock_path(host).read_bytes(), own_fleet.measurements(host)
    run = converge(100, floor=200, fails=True)
    assert "app is under its speed floor" in run
    assert "Restored and verified app" in run
    assert pace_of(host) == 2000
    assert (own_fleet.lock_path(host).read_bytes(), own_fleet.measurements(host)) == kept


def test_without_a_floor_a_slowdown_is_reported(own_fleet, host, converge):
    assert "app is clearly slower than before" in converge(100)
    assert len(own_fleet.measurements(host)["baselines"]["app"]) == 2


@pytest.mark.slow
def test_drift_measures_again(own_fleet, host):
    path = own_fleet.lock_path(host).parent / "measurements" / f"{host.name}.yml"
    kept = own_fleet.measurements(host)
    point = kept["baselines"]["app"][-1]["measurement"]["points"][0]
    point["decode"] = [rate * 3 for rate in point["decode"]]
    own_fleet.write(path, kept)
    assert "app is clearly slower than on" in own_fleet.run("drift", host, vllm_measure=True, fails=True)
    assert own_fleet.measurements(host) == kept


def test_a_comparison_names_the_fastest_and_the_report_shows_it(own_fleet, host, tmp_path):
    candidates = {"quickest": {"env": {PACE: 1000}}, "damaged": {"env": {PACE: 5000, "STANDIN_FAULT": "forgets"}}}
    own_fleet.set(host, vllm_comparisons={"short": {"candidates": candidates, **QUICK}})
    assert "To use quickest" in own_fleet.run("compare", host, vllm_allow_downtime=True)
    assert pace_of(host) == 100
    own_fleet.cli("report", "-o", page := tmp_path / "report.html")
    assert all(text in page.read_text() for text in (host.name, *candidates, "answers: same", "answers worse"))


@pytest.mark.slow
def test_a_killed_comparison_restores_the_service_and_a_new_run_goes_on(own_fleet, host):
    candidates = {
        "fast": {"env": {PACE: 400}},
        "no-tools": {"env": {PACE: 5000}, "args": {"enable-auto-tool-choice": None, "tool-call-parser": None}},
        "mute": {"env": {PACE: 5001, "STANDIN_TOOLS": "never"}},
        "slow-start": {"env": {"STANDIN_PAUSE_AT": "start"}},
        "stale": {"args": {"tensor-parallel-size": 2}, "gpus": 0},
    }
    own_fleet.set(host, vllm_comparisons={"pace": {"candidates": candidates, **QUICK}})
    with standin.paused(host, "start"):
        play = own_fleet.launch("compare", host, vllm_allow_downtime=True)
        seen = []
        assert any(seen.append(line) or "slow-start (5 of 5)" in line for line in play.stdout), "".join(seen)
        host.run("pkill -KILL -f 'job [c]ompare-'")
    rest = play.communicate(timeout=300)[0]
    assert (play.returncode != 0, "Restored and verified app" in rest, pace_of(host)) == (True, True, 100), rest

    starts = "journalctl -t vllm-fleet-app -o cat | grep -c 'Resolved architecture'"
    before = int(host.run(starts).stdout)
    run = own_fleet.run("compare", host, vllm_allow_downtime=True)
    assert int(host.run(starts).stdout) == before + 2, "the one that was left, and the service"
    trials = own_fleet.measurements(host)["comparisons"]["pace"]["trials"]
    statuses = [trial["status"] for trial in trials]
    assert statuses == ["measured", "measured", "failed its checks", "failed its checks", "measured", "refused"]
    assert f"To use fast, merge this into the inventory, and run site.yml: vllm_services: app: env: {PACE}: 400" in run
    assert own_fleet.run("site", host).changed == 0


@pytest.mark.slow
def test_the_node_finishes_a_comparison_without_its_controller(own_fleet, host):
    candidates = {"fast": {"env": {PACE: 400, "STANDIN_PAUSE_AT": "start"}}}
    own_fleet.set(host, vllm_comparisons={"alone": {"candidates": candidates, **QUICK}})
    with standin.paused(host, "start") as is_waiting:
        play = own_fleet.launch("compare", host, vllm_allow_downtime=True)
        machine.wait_until(is_waiting, "the candidate has not started.")
        fleet.kill(play)
    machine.wait_until(lambda: host.run("pgrep -f 'current [j]ob'", check=False).rc, "the job never ends.")
    pid = views.main_pid(host, "app")
    assert pace_of(host) == 100
    assert "To use fast" in own_fleet.run("compare", host, vllm_allow_downtime=True)
    assert views.main_pid(host, "app") == pid


@pytest.mark.slow
def test_a_comparison_can_be_ended(own_fleet, host):
    own_fleet.set(host, vllm_comparisons={"long": {"grid": {"env.STANDIN_START_SECONDS": 500}, **QUICK}})
    play = own_fleet.launch("compare", host, vllm_allow_downtime=True)
    assert any("loading shards" in line for line in play.stdout)
    assert "Restored and verified app" in own_fleet.run("compare", host, vllm_compare_stop=True)
    assert "told to stop" in play.communicate(timeout=300)[0]
    assert own_fleet.run("site", host).changed == 0


@pytest.mark.slow
def test_a_copy_is_compared_with_its_original(scenario, own_fleet, hub, host):
    copy = scenario.add_host("copy", has="tools", fleet=own_fleet, hub=hub)
    own_fleet.set(copy, vllm_like=host.name, vllm_services={"app": {"env": {PACE: 50}}})
    assert f"app against {host.name}: decode -" in own_fleet.run("site", copy)


@pytest.mark.slow
def test_live_traffic_causes_no_rollback(host, converge):
    with views.client(host, 8000):
        assert "It is kept: the node was busy with other work" in converge(101, floor=200)
