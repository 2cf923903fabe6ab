"""soak.yml, with the stand-in in vLLM's place and a file in that of /proc/meminfo."""

import contextlib
import json
import time

import pytest

from tests.rig import fleet, machine, views

MEMINFO = "MemTotal: 125000000 kB\nMemAvailable: {:9} kB\nSwapTotal: 16000000 kB\nSwapFree: {} kB\n"
OUTCOME = f"{views.HOME}/soak/outcome.json"
ARGS = {"max-model-len": 4096, "max-num-seqs": 4, "gpu-memory-utilization": 0.9, "max-num-batched-tokens": 131072}


@pytest.fixture(scope="module")
def host(scenario, own_fleet, hub, standin_runtime):
    host = scenario.add_host("soaked", has="tools", fleet=own_fleet, hub=hub)
    service = {
        "runtime": standin_runtime,
        "model": "acme/small",
        "args": ARGS,
        "env": {"STANDIN_REPLY_SECONDS": "0.2"},
        "speed": {"baseline": False},
        "api_key": "sk-soak-77c1",
        "health": {"memory_guard": True, "freeze_timeout": 8},
    }
    own_fleet.set(host, vllm_services={"app": service})
    own_fleet.run("site")
    return host


def saved(own_fleet, host):
    return own_fleet.measurements(host)["soaks"]["app"]


def launched(own_fleet, host):
    """A long soak, once it has written its first reading."""
    host.run(f"rm -f {OUTCOME}")
    process = own_fleet.launch("soak", vllm_allow_downtime=True, vllm_soak_seconds=600)
    machine.wait_until(lambda: not host.run(f"test -e {OUTCOME}", check=False).rc, "The soak did not begin.", 90)
    return process


def ended(process):
    return fleet.Run(*reversed((process.communicate(timeout=120)[0], process.returncode)))


@contextlib.contextmanager
def resting_spark(host, free_swap=12_500_000):
    """Yields a way to set the available memory. The file is overwritten in place, so it is never empty."""
    host.put(MEMINFO.format(3_000_000, free_swap), "/run/meminfo")
    host.run("mount --bind /run/meminfo /proc/meminfo")
    try:
        yield lambda left: host.run(f"printf '{MEMINFO.format(left, free_swap)}' | dd of=/run/meminfo conv=notrunc")
    finally:
        host.run("umount -l /proc/meminfo")


def test_a_short_soak_on_a_resting_spark_completes_and_is_saved(own_fleet, host):
    with resting_spark(host):
        run = own_fleet.run("soak", vllm_allow_downtime=True, vllm_soak_seconds=7)
    soak = saved(own_fleet, host)
    assert soak["ending"] == "completed"
    assert soak["summary"] in run
    assert "Held 4 x 4096 tokens" in run
    assert "At least 3.1 GB of memory stayed available" in run
    assert "vllm_services.app.args.gpu-memory-utilization from 0.9 to 0.87" in run
    assert 3900 < int(soak["summary"].partition("the longest of ")[2].split()[0]) <= 4096
    assert "sk-soak-77c1" not in run.output + json.dumps(soak)


@pytest.mark.slow
def test_it_stops_before_the_memory_guard_and_a_later_run_picks_that_up(own_fleet, host):
    pid = views.main_pid(host, "app")
    with resting_spark(host) as leave:
        fleet.kill(launched(own_fleet, host))
        for left in (2_750_000, 2_500_000, 2_250_000, 1_900_000):  # the guard kills at a fall of 1 GiB a second
            time.sleep(0.7)
            leave(left)
        run = own_fleet.run("soak", fails=True)
    assert "because the host had 1.9 GB of memory left" in run
    assert "max-num-batched-tokens from 131072 to 32768" in run
    assert "Serving: app" in run
    soak = saved(own_fleet, host)
    assert soak["ending"] == "stopped", run
    assert min(item["available"] for item in soak["readings"]) == 1_900_000 * 1024
    assert views.main_pid(host, "app") == pid


@pytest.mark.slow
def test_a_server_that_dies_is_a_result_and_comes_back(own_fleet, host):
    process, pid = launched(own_fleet, host), views.main_pid(host, "app")
    host.run(f"kill -9 {views.engine_pid(host, 'app')}")
    run = ended(process)
    assert run.rc, run
    assert "the server exited with status 0" in run
    assert "Restored and verified app." in run
    assert saved(own_fleet, host)["ending"] == "failed"
    assert views.main_pid(host, "app") != pid
    assert views.complete(host, 8000, "sk-soak-77c1")


@pytest.mark.slow
def test_a_frozen_server_is_a_result_and_comes_back(own_fleet, host):
    process = launched(own_fleet, host)
    host.run(f"kill -STOP {views.engine_pid(host, 'app')}")
    run = ended(process)
    assert run.rc, run
    assert "its engine was frozen" in run
    assert "GET /metrics" not in run
    assert views.complete(host, 8000, "sk-soak-77c1")


@pytest.mark.slow
def test_it_ends_early_on_request_and_for_a_switch(own_fleet, host):
    fleet.kill(launched(own_fleet, host))
    assert "because vllm_soak_stop asked for it" in own_fleet.run("soak", vllm_soak_stop=True)
    process = launched(own_fleet, host)
    own_fleet.run("site", vllm_restart="app")
    assert "because a run started to change this node" in ended(process)


@pytest.mark.slow
def test_the_last_readings_outlast_a_power_cut(own_fleet, host):
    fleet.kill(launched(own_fleet, host))
    host.power_cut()
    assert "the node froze or restarted" in own_fleet.run("soak", fails=True)
    assert saved(own_fleet, host)["readings"]
    assert "vllm_allow_downtime=true" in own_fleet.run("soak", fails=True)


@pytest.mark.slow
def test_a_server_that_the_guard_kills_and_that_cannot_come_back_is_said_to_be_down(own_fleet, host):
    views.await_serving(host, 8000, 60)
    with resting_spark(host, free_swap=0) as leave:  # with swap, the guard gives a start time enough for the stand-in
        process = launched(own_fleet, host)
        leave(500_000)
        run = ended(process)
        # The launcher that systemd starts next counts as starting, until it pauses for memory.
        pauses = f"""grep -qE '"pausing": ?[1-9]' {views.HOME}/services/app/*/run/retries.json"""
        machine.wait_until(lambda: not host.run(pauses, check=False).rc, "The launcher did not pause.", 60)
        assert "app was not soaked. It is down." in own_fleet.run("soak", fails=True, vllm_allow_downtime=True)
    assert "the memory guard killed the server" in run
    assert "Nothing is serving on this node." in run
