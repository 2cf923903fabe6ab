"""The commands with on-demand services. The launcher and the front do not run here; molecule/on_demand has them."""

import shutil

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.health.report import Check
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.control import front
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.state.revisions import Revision
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.switch.on_demand import Newcomer
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.layout import Layout

from tests.unit.workflows.test_serve import CHAT, SERVE, hub, services

__all__ = ["hub"]


@pytest.fixture(autouse=True)
def without_a_front(monkeypatch):
    monkeypatch.setattr(Newcomer, "settle", lambda *_: [])
    monkeypatch.setattr(front, "check", lambda *_: Check("model", "passed"))
    monkeypatch.setattr(front, "_runs_as", lambda *_: True)


def keys(user):
    return {path.name: path.read_text() for path in user.folder.glob(".locks/keys/a/*")}


def test_serve_gives_a_further_model_the_same_address_and_key(user):
    user.succeed(f"{SERVE} org/One --on-demand -- --host 0.0.0.0 --port 9000")
    output = user.succeed(f"{SERVE} org/Two --on-demand")
    found = [(item["state"], item["args"]["host"], item["args"]["port"]) for item in services(user).values()]
    assert found == [("on_demand", "0.0.0.0", 9000)] * 2
    assert (user.fleet.did("start"), ":9000/v1" in output.splitlines()[-1]) == (["a start two"], True)
    assert keys(user) == dict.fromkeys(("one", "two"), keys(user)["one"])
    assert user.is_settled()
    assert user.succeed("status").count(" idle ") == 2
    assert "does not open it" not in output


def test_a_model_in_the_place_of_another_stays_on_demand(user):
    user.succeed(f"{SERVE} org/One --on-demand")
    user.succeed(f"{SERVE} org/Two --name one")
    assert (services(user)["one"]["state"], services(user)["one"]["model"]) == ("on_demand", "org/Two")


def test_a_rollback_takes_back_the_state_and_the_idle_time(user):
    user.apply(CHAT + "    state: on_demand\n    idle: 5m\n", CHAT)
    assert front.FRONT not in user.fleet.nodes["a"].kept
    user.succeed("rollback")
    assert (services(user)["chat"]["state"], services(user)["chat"]["idle"]) == ("on_demand", "300s")
    assert front.FRONT in user.fleet.nodes["a"].kept
    assert user.is_settled()
    user.succeed("rollback")
    assert services(user)["chat"].get("state", "started") == "started"
    assert user.is_settled()


def test_history_names_a_change_of_state_or_of_idle(user):
    on_demand = CHAT + "    state: on_demand\n"
    user.apply(CHAT, on_demand, on_demand + "    idle: never\n")
    output = user.succeed("history")
    assert "chat: state started -> on_demand" in output
    assert "chat: idle 1800s -> never" in output


def test_a_locked_run_refuses_another_state(user):
    user.apply(CHAT)
    user.write("host_vars/a.yml", CHAT + "    state: on_demand\n")
    assert "chat is started in the lock, but not in the inventory" in user.play("site", vllm_locked=True).failed["a"]


def test_a_removed_service_comes_back_with_its_own_key_and_not_its_neighbours(user):
    alone = CHAT + "    state: on_demand\n"
    other = "  other: {state: on_demand, runtime: old, model: org/other, api_key: its-own-key, args: {host: 0.0.0.0}}\n"
    user.apply(alone + other, alone)
    user.succeed("rollback --node-only")
    node = user.fleet.nodes["a"]
    assert Revision.of(Layout(node.home), "other", node.kept["other"].revision).secrets.api_keys == ["its-own-key"]


@pytest.mark.parametrize("has_copies", [True, False])
def test_a_replaced_key_is_gone_from_every_service_that_had_it(user, has_copies):
    user.succeed(f"{SERVE} org/Apart -- --host 0.0.0.0 --port 9100")
    user.succeed(f"{SERVE} org/One --on-demand -- --host 0.0.0.0 --port 9000")
    user.succeed(f"{SERVE} org/Two --on-demand")
    user.succeed(f"{SERVE} org/Moved --on-demand")
    user.succeed("serve --yes org/Moved -- --port 9200")
    before = keys(user)
    assert before["one"] == before["two"] == before["moved"]
    if not has_copies:
        shutil.rmtree(user.folder / ".locks/keys")
    assert not user.play("site", ["a"], vllm_new_key="two").failed
    after = keys(user)
    assert before["two"] not in after.values()
    assert (after["one"], after["apart"]) == (after["two"], before["apart"])
    assert user.is_settled()


def test_serve_says_that_a_key_of_your_own_does_not_open_a_further_model(user):
    user.apply(CHAT + "    state: on_demand\n")
    assert "your own key of chat does not open it" in user.succeed(f"{SERVE} org/Two --on-demand")
