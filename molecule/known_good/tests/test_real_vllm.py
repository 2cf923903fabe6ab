"""Bad changes, a frozen engine and a copy, with real vLLM."""

import json

import pytest

from tests.rig import real_vllm, views

pytestmark = pytest.mark.slow

FLAGS = {"max-model-len": 2048, "enforce-eager": True, "enable-auto-tool-choice": True, "tool-call-parser": "hermes"}
FLAGS["dtype"] = "float32"  # a CPU without bfloat16 reads prompts eight times as fast in it


@pytest.fixture(scope="module")
def first(scenario):
    vllm, registry = real_vllm.get(), scenario.registry
    vllm.push(registry, "vllm:nightly")
    service = {
        "runtime": vllm.image_runtime(f"{registry.address}/vllm:nightly"),
        "model": vllm.model_name,
        "args": FLAGS,
        "speed": {"baseline": False},  # half a minute after each of many starts
    }
    # The real weights, from a hub whose branch the tests can move.
    host = scenario.add_host("first", has="docker", hub=scenario.start_hub({vllm.model_name: vllm.model}))
    scenario.fleet.set(host, vllm_services={"coder": service})
    scenario.fleet.run("site")
    yield host
    host.remove()


@pytest.fixture
def change(scenario, first):
    """Converge with other flags, for this run only."""

    def run(flags=None, *, fails, **keys):
        coder = scenario.fleet.get(first, "vllm_services")["coder"]
        services = {"coder": {**coder, **keys, "args": {**coder["args"], **(flags or {})}}}
        before = scenario.fleet.lock(first)
        result = scenario.fleet.run("site", first, fails=fails, vllm_services=services)
        after = scenario.fleet.lock(first)
        # A run that succeeds also notes that the services now come from -e.
        assert after == before if fails else after["pins"] == before["pins"]
        assert "Paris" in views.complete(first, 8000)
        return result

    return run


def test_a_removed_flag_is_refused_while_requests_go_on(first, change):
    pid = views.main_pid(first, "coder")
    with views.client(first, 8000) as outcomes:
        run = change({"swap-space": 4}, fails=True)
    assert "unrecognized arguments: --swap-space 4" in run
    assert "Serving: coder at http://127.0.0.1:8000" in run
    assert len(outcomes) > 5
    assert all(outcomes)
    assert views.main_pid(first, "coder") == pid


def test_a_context_that_cannot_start_ends_with_the_old_server(first, change):
    pid = views.main_pid(first, "coder")
    assert "args.max-model-len" in change({"max-model-len": 999999}, fails=True)
    assert views.main_pid(first, "coder") == pid, "that much is known without a start"
    run = change({"max-model-len": 999999}, fails=True, env={"VLLM_TORCH_COMPILE": 1}, check="warn")
    assert "coder died while starting" in run
    assert "max_model_len (999999)" in run
    assert "This version of vLLM ignores VLLM_TORCH_COMPILE" in run
    assert "Restored and verified coder" in run
    assert views.served(first, 8000)["max_model_len"] == 2048


def test_a_bare_host_reproduces_the_first_after_tag_and_branch_have_moved(scenario, first):
    fleet, coder = scenario.fleet, scenario.fleet.get(first, "vllm_services")["coder"]
    scenario.registry.move_tag("vllm:nightly")
    scenario.registry.host.put('{"temperature": 0.1}', f"{scenario.hub.root}/{coder['model']}/generation_config.json")
    second = scenario.add_host("second", "trixie", hub=scenario.hub)
    fleet.set(second, vllm_like=first.name, vllm_peers=False)  # from the upstreams that have moved
    fleet.run("site", second, vllm_locked=True)

    assert fleet.lock(second)["pins"] == fleet.lock(first)["pins"]
    differing = {item["key"] for item in json.loads(fleet.cli("diff", first.name, second.name, "--json"))}
    assert differing == {"observed.os", "observed.python", "observed.docker"}
    look = "docker inspect -f '{{.Config.Image}} {{.Args}}' vllm-fleet-coder"
    look += f"; sha256sum {views.HOME}/models/*/*/*/*"
    assert second.run(look).stdout == first.run(look).stdout
    assert views.complete(second, 8000) == views.complete(first, 8000)
    fleet.run("drift")
    second.remove()


def test_a_frozen_engine_is_replaced(scenario, first, change):
    pid = views.main_pid(first, "coder")
    change(fails=False, health={"freeze_timeout": 8})
    assert views.main_pid(first, "coder") == pid
    first.run(f"kill -STOP {views.engine_pid(first, 'coder')}")
    assert views.request(first, 8000, "/health")[0] == 200
    views.await_restart(first, "coder", pid)
    views.await_serving(first, 8000)
    assert "Paris" in views.complete(first, 8000)
    assert "the watchdog restarted the server: its engine was frozen" in scenario.fleet.run("status", first)
