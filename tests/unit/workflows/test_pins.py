"""Reproducing a node, and fetching once for all peers."""

import pytest

from tests.unit.workflows.fleet import service


def move_on(upstream):
    upstream.commit, upstream.torch = "b" * 40, "2.9.1"


def test_a_new_machine_gets_what_the_lock_pins(fleet):
    (old,) = fleet.serving("a")
    pinned = fleet.pins("a")
    move_on(fleet.upstream)
    new = fleet.reinstall("a")
    fleet.succeed("site", vllm_locked=True)
    assert sorted(fleet.did("download")) == ["a download environment", "a download model"]
    assert (fleet.pins("a"), new.servers["chat"].entry) == (pinned, old.servers["chat"].entry)


def test_vllm_locked_refuses_what_the_lock_does_not_pin(fleet):
    fleet.serving("a")
    fleet.inventory["a"]["vllm_services"]["chat"].update(revision="other", args={"seed": 1})
    refusal = fleet.run("site", vllm_locked=True).failed["a"]
    assert "chat.model (org/model) is not pinned" in refusal
    assert "chat.args.seed is 1" in refusal
    assert fleet.events == []


def test_a_host_that_is_like_another_gets_its_pins_and_flags(fleet):
    fleet.serving("a", args={"seed": 7})
    move_on(fleet.upstream)
    follower = fleet.host("b", vllm_like="a", vllm_peers=False)
    fleet.host("c", vllm_services={"chat": service()}, vllm_peers=False)
    fleet.succeed("site", limit=["b", "c"])
    assert (fleet.pins("b").pins, follower.flag("seed")) == (fleet.pins("a").pins, "7")
    assert fleet.pins("c").models["model"]["commit"] == "b" * 40


def test_peers_fetch_a_model_once_and_copy_it(fleet):
    fleet.serving("a", "b", "c")
    steps = [step for step in fleet.did("download", "copy") if step.endswith("model")]
    assert [step.split()[1] for step in steps] == ["download", "copy", "copy"]
    assert {step.split()[0] for step in steps} == {"a", "b", "c"}


@pytest.mark.parametrize(("is_lost", "way"), [(False, "copy"), (True, "download")])
def test_a_peer_outside_the_run_gives_its_copy_if_it_can_be_reached(fleet, is_lost, way):
    (a,) = fleet.serving("a")
    a.is_lost = is_lost
    fleet.host("b", vllm_like="a")
    run = fleet.succeed("site", limit=["b"])
    assert [step for step in fleet.did("download", "copy") if step.endswith("model")] == [f"b {way} model"]
    assert ("This host cannot copy from a" in run.output) == is_lost


def test_an_offline_node_takes_everything_from_a_peer(fleet):
    fleet.host("b", vllm_like="a", vllm_offline=True)
    fleet.serving("a")
    assert sorted(fleet.did("download", "copy")) == [
        *("a download environment", "a download model"),
        *("b copy environment", "b copy model"),
    ]
