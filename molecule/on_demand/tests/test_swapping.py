"""Three models on a GPU that holds one large and one small one. The stand-in takes vLLM's place."""

import http.client
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.rig import fleet, hardware, machine, standin, views
from tests.rig import on_demand as demand
from tests.rig.on_demand import FRONT, KEY, PORT, answer, await_running, essay, running

PACED = {"STANDIN_TOKENS_PER_SECOND": 40, "STANDIN_PAUSE_AT": "start"}


@pytest.fixture(scope="module")
def services(standin_runtime):
    sizes = {"big": 16, "other": 16, "small": 4}
    found = {name: demand.service(standin_runtime, name, size, env=PACED, idle="never") for name, size in sizes.items()}
    return found | {"small": found["small"] | {"idle": "4s", "api_key": [KEY, "sk-small-only"]}}


@pytest.fixture(scope="module")
def host(scenario, own_fleet, hub, services):
    host = scenario.add_host("swap", has="compiler", fleet=own_fleet, hub=hub)
    hardware.become(host, "workstation")
    own_fleet.set(host, vllm_services=services)
    assert own_fleet.run("site").table.count("verified") == 3
    yield host
    assert not demand.overbooked(host)
    host.remove()


@pytest.fixture
def client(host):
    with demand.client(host) as client:
        yield client


@pytest.fixture
def change(own_fleet, host, services):
    def run(fails=False, **changed):
        own_fleet.set(host, vllm_services={name: item for name, item in (services | changed).items() if item})
        return own_fleet.run("site", fails=fails)

    return run


def test_they_are_locked_and_nothing_but_a_request_wakes_one(own_fleet, host, client):
    assert {pin["state"] for pin in own_fleet.lock(host)["pins"].values()} == {"on_demand"}
    assert [(card.id, card.max_model_len) for card in client.models.list()] == [
        (name, 2048) for name in ("big", "other", "small")
    ]
    assert [card.id for card in demand.client(host, "sk-small-only").models.list()] == ["small"]
    body = {"model": "big", "prompt": "Hi"}
    for key, path, sent, status in (
        ("", "/health", None, 200),
        ("", "/metrics", None, 200),
        ("", "/v1/models", None, 401),
        ("sk-wrong", "/v1/completions", body, 401),
        ("sk-small-only", "/v1/completions", body, 404),
        (KEY, "/v1/completions", {"prompt": "Hi"}, 400),
        (KEY, "/sleep", body, 404),
        (KEY, "/v1/responses/resp_1", None, 404),
    ):
        assert views.request(host, PORT, path, sent, key)[0] == status, (key, path)
    assert {item["state"] for item in demand.status(own_fleet, host).values()} == {"idle"}
    run = own_fleet.run("site")
    assert (run.changed, run.table.count("idle, and not woken")) == (0, 3)
    assert (running(host), [demand.metric(host, "starts_total", name) for name in ("big", "small")]) == (set(), [0, 0])


def test_those_that_fit_run_together_and_an_idle_one_stops(host, client):
    assert "Paris" in answer(client, "big")
    assert "Paris" in answer(client, "small")
    assert running(host) == {"big", "small"}
    assert "vllm:generation_tokens_total" in views.request(host, PORT, "/metrics?service=big")[1]
    await_running(host, {"big"})


def test_a_swap_lets_the_running_stream_finish(host, client):
    stream = client.chat.completions.create(model="big", messages=demand.ESSAY, max_tokens=280, stream=True)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(answer, client, "other")
        assert len("".join(chunk.choices[0].delta.content or "" for chunk in stream).split()) == 280
        assert "Paris" in waiting.result()
    assert running(host) == {"other"}


def test_a_waiting_stream_gets_comments_and_one_that_leaves_is_forgotten(host):
    def ask():
        connection = http.client.HTTPConnection(host.address, PORT, timeout=60)
        body = {"model": "big", "messages": demand.QUESTION, "stream": True}
        connection.request("POST", "/v1/chat/completions", json.dumps(body), {"Authorization": f"Bearer {KEY}"})
        return connection

    with standin.paused(host, "start"):
        staying, leaving = ask(), ask()
        reply = staying.getresponse()
        assert (reply.status, reply.readline()) == (200, b": waiting for big\n")
        assert demand.metric(host, "requests_waiting", "big") == 2
        leaving.close()
        machine.wait_until(lambda: demand.metric(host, "requests_waiting", "big") == 1, "it is still waited for.")
    events = [line for line in reply.read().decode().splitlines() if line and not line.startswith(":")]
    assert (events[-1], "Paris" in "".join(events)) == ("data: [DONE]", True)


def test_a_failed_start_tells_its_cause_and_the_evicted_model_comes_back(own_fleet, host, client):
    assert "Paris" in answer(client, "big")
    host.run("touch /run/standin-dies-other")
    with pytest.raises(openai.InternalServerError, match=r"other failed to start.*out of memory"):
        answer(client, "other")
    await_running(host, {"big"})
    other = demand.status(own_fleet, host)["other"]
    assert (other["state"], "out of memory" in other["detail"]) == ("failed", True)
    assert demand.metric(host, "start_failed", "other") == 1
    host.run("rm /run/standin-dies-other")
    assert "Paris" in answer(client, "other")
    assert demand.metric(host, "start_failed", "other") == 0


def test_a_killed_front_leaves_the_server_running_and_refuses_no_connection(host, client):
    assert "Paris" in answer(client, "other")
    engine = views.engine_pid(host, "other")
    host.run(f"kill -9 {views.main_pid(host, FRONT)}")
    with demand.client(host) as fresh:
        assert "Paris" in answer(fresh, "other")
    assert views.engine_pid(host, "other") == engine


def test_requests_wait_through_a_change_that_fails(own_fleet, host, client, change, services):
    lock, done = own_fleet.lock_path(host).read_bytes(), threading.Event()

    def keep_asking(model):
        return [len(essay(client, model, 20)) for _ in iter(done.is_set, True)]

    with ThreadPoolExecutor() as pool:
        asked = [pool.submit(keep_asking, model) for model in ("big", "other")]
        try:
            broken = services["big"] | {"env": services["big"]["env"] | {"STANDIN_FAULT": "garbage"}}
            run = change(big=broken, fails=True)
        finally:
            done.set()
    assert "Restored big, which starts at its next request" in run
    assert [set(lengths.result()) for lengths in asked] == [{20}, {20}]
    assert own_fleet.lock_path(host).read_bytes() == lock
    assert change().changed == 0


def test_after_a_power_cut_nothing_runs_until_it_is_asked(host, client):
    assert "Paris" in answer(client, "big")
    host.power_cut()
    views.await_serving(host, PORT, 60)
    machine.wait_until(lambda: demand.metric(host, "unit_up", "big"), "its launcher did not start.")
    assert running(host) == set()
    with demand.client(host) as fresh:
        assert "Paris" in answer(fresh, "other")


@pytest.mark.slow
def test_by_hand_it_is_started_stopped_and_restarted(own_fleet, host, client):
    own_fleet.cli("start", "big")
    assert running(host) == {"big"}
    assert "verified" in own_fleet.cli("start", "small")
    assert "big" in running(host)
    own_fleet.cli("stop", "big")
    with pytest.raises(openai.InternalServerError, match="vllm-fleet start big"):
        answer(client, "big")
    assert demand.status(own_fleet, host)["big"]["state"] == "paused"
    assert "Paris" in answer(client, "other")
    own_fleet.cli("restart", "big")
    assert "Paris" in answer(client, "big")
    assert running(host) == {"big"}
    assert "asking other to be awake" in own_fleet.cli("logs", FRONT)
    own_fleet.run("drift")


@pytest.mark.slow
def test_a_program_on_the_private_port_gets_no_request(host, client):
    assert "Paris" in answer(client, "big")
    port = json.loads(host.run(f"cat {views.HOME}/services/other/*/launch.json").stdout)["port"]
    host.run(f"systemd-run --unit squatter python3 -m http.server -b 127.0.0.1 {port}")
    machine.wait_until(lambda: views.request(host, port, "/")[0] == 200, "the other program did not start.")
    with pytest.raises(openai.InternalServerError, match=f"Its port {port} is already in use"):
        answer(client, "other")
    assert "POST" not in host.run("journalctl -u squatter; systemctl stop squatter").stdout
    assert "Paris" in answer(client, "other")


@pytest.mark.slow
def test_a_launcher_that_could_not_write_tells_the_front_later(host, client):
    folders = f"{views.HOME}/services/big/*/activity"
    with ThreadPoolExecutor() as pool:
        host.run(f"chmod 555 {folders}")
        waiting = pool.submit(answer, client, "big")
        told = "journalctl -t vllm-fleet-big | grep -q 'cannot yet tell the on-demand proxy that it is ready'"
        machine.wait_until(lambda: not host.run(told, check=False).rc, "it did not start.")
        host.run(f"chmod 755 {folders}")
        assert "Paris" in waiting.result()


@pytest.mark.slow
def test_a_request_waits_no_longer_than_its_limit_and_a_new_limit_restarts_nothing(host, client, change, services):
    assert "Paris" in answer(client, "big")
    engine = views.engine_pid(host, "big")
    change(other=services["other"] | {"max_wait": "7s"})
    assert views.engine_pid(host, "big") == engine
    with standin.paused(host, "start"), pytest.raises(openai.APIError, match="within its max_wait of 7s"):
        essay(client, "other", 5)


@pytest.mark.slow
def test_a_started_service_is_never_evicted_and_keeps_its_room_while_it_is_down(
    own_fleet, host, client, change, services
):
    fixed = demand.service(services["big"]["runtime"], "fixed", 5, port=8001, state="started")
    change(fixed=fixed)
    engine = views.engine_pid(host, "fixed")
    for model in ("big", "small"):
        assert "Paris" in answer(client, model)
    assert (running(host), views.engine_pid(host, "fixed")) == ({"fixed", "small"}, engine)
    host.run("systemctl stop vllm-fleet-fixed")
    for model in ("small", "other", "small"):
        assert "Paris" in answer(client, model)
    assert running(host) == {"small"}


@pytest.mark.slow
def test_the_gateway_wakes_none_for_its_checks_and_reaches_each(own_fleet, host, change):
    own_fleet.set(host, vllm_gateway={"api_key": "sk-the-gateway"})
    change()
    await_running(host, set())
    assert change().changed == 0
    with demand.client(host, "sk-the-gateway", 4000) as gateway:
        assert [card.id for card in gateway.models.list()] == ["big", "other", "small"]
        assert running(host) == set()
        assert [len(essay(gateway, model, 20)) for model in ("big", "other")] == [20, 20]
    own_fleet.set(host, vllm_gateway={"state": "absent"})


@pytest.mark.slow
def test_a_killed_change_and_a_power_cut_in_one_leave_the_verified_services(own_fleet, host, services):
    for kill in (lambda: host.run("pkill -9 -f 'agent/current job switch-'"), host.power_cut):
        own_fleet.set(host, vllm_services=services | {"big": services["big"] | {"api_key": "sk-unverified"}})
        with standin.paused(host, "start") as is_waiting:
            process = own_fleet.launch("site")
            machine.wait_until(is_waiting, "the candidate did not start.")
            fleet.kill(process)
            kill()
        machine.wait_until(
            lambda: (
                len(
                    views.request(host, PORT, "/v1/models", key=KEY)[1]["data"] if views.served(host, PORT, KEY) else []
                )
                == 3
            ),
            "big is not back.",
        )
        with demand.client(host) as fresh:
            assert "Paris" in answer(fresh, "big")
        assert views.served(host, PORT, "sk-unverified") is None


@pytest.mark.slow
def test_the_port_goes_from_the_front_to_a_started_service_and_back(own_fleet, host, client, change, services):
    alone = {"big": services["big"] | {"state": "started", "idle": None}, "other": None, "small": None}
    broken = alone["big"] | {"env": {"STANDIN_FAULT": "die"}}
    change(**alone | {"big": broken}, fails=True)
    assert "Paris" in answer(client, "other")
    change(**alone)
    assert (running(host), views.main_pid(host, FRONT)) == ({"big"}, 0)
    own_fleet.cli("rollback", "--node-only")
    assert change().table.count("idle, and not woken") == 3
    with demand.client(host) as fresh:
        assert [card.id for card in fresh.models.list()] == ["big", "other", "small"]
    assert running(host) == set()


@pytest.mark.slow
def test_an_idle_service_is_compared_and_soaked(own_fleet, host, client):
    comparison = {"service": "big", "candidates": {"seeded": {"args": {"seed": 1}}}, "rounds": 3, "output_tokens": 8}
    own_fleet.set(host, vllm_comparisons={"seeds": comparison})
    assert "Paris" in answer(client, "other")
    own_fleet.run("compare", vllm_allow_downtime=True)
    trials = own_fleet.measurements(host)["comparisons"]["seeds"]["trials"]
    assert [trial["status"] for trial in trials] == ["measured"] * 2
    run = own_fleet.run("soak", vllm_allow_downtime=True, vllm_soak_service="other", vllm_soak_seconds=10)
    assert own_fleet.measurements(host)["soaks"]["other"]["ending"] == "completed", run
    assert "Paris" in answer(client, "big")


@pytest.mark.slow
def test_a_replaced_key_opens_no_model_of_the_port(own_fleet, host, change, services):
    change(**{name: item | {"api_key": "auto"} for name, item in services.items()})
    old = (copy := own_fleet.folder / ".locks/keys" / host.name / "big").read_text().strip()
    assert views.served(host, PORT, old)
    own_fleet.run("site", vllm_new_key="big")
    assert views.request(host, PORT, "/v1/models", key=old)[0] == 401
    with demand.client(host, copy.read_text().strip()) as fresh:
        assert [card.id for card in fresh.models.list()] == ["big", "other", "small"]
        assert "Paris" in answer(fresh, "other")
