import pytest

from tests.unit.workflows.fleet import REBOOT, service


@pytest.fixture
def ranks(fleet):
    """Only the head's inventory describes the service."""
    chat = service(nodes=["a", "b"], args={"tensor-parallel-size": 2})
    nodes = [fleet.host("a", vllm_services={"chat": chat}), fleet.host("b")]
    fleet.succeed("site")
    fleet.set_flag("seed", 7, "a")
    return nodes


def test_all_ranks_stop_before_any_starts(fleet, ranks):
    fleet.succeed("site")
    assert [step.split()[1] for step in fleet.did("drain", "stop", "start")] == 2 * ["drain"] + 2 * ["stop"] + 2 * [
        "start"
    ]
    assert [(node.flag("seed"), node.flag("node-rank")) for node in ranks] == [("7", "0"), ("7", "1")]


def test_a_rank_that_fails_takes_the_other_back_too(fleet, ranks):
    ranks[1].dies_with = "--seed"
    run = fleet.run("site")
    assert "The switch failed on b" in run.failed["a"]
    assert [(node.flag("seed"), node.servers["chat"].is_ready) for node in ranks] == [(None, True)] * 2
    assert not any("seed" in fleet.pins(host).settings["args"] for host in "ab")


def test_nothing_changes_without_all_ranks(fleet, ranks):
    assert "Pass -l a,b" in fleet.run("site", limit=["a"]).failed["a"]
    assert fleet.events == []
    for moment in ("render", "inspect"):
        ranks[1].is_lost, ranks[1].is_lost_at = False, moment
        assert "chat needs b, which failed or was unreachable" in fleet.run("site").failed["a"]
        assert fleet.events == []


def test_a_rank_that_is_down_restarts_the_others(fleet, ranks):
    fleet.succeed("site")
    ranks[1].servers.clear()
    assert "its rank on b restarts" in fleet.succeed("site").output
    assert sorted(fleet.did("ready")) == ["a ready chat", "b ready chat"]


def test_ranks_roll_back_together(fleet, ranks):
    fleet.succeed("site")
    refusal = fleet.run("rollback", limit=["b"]).failed["b"]
    assert "can only start, stop and roll back together" in refusal and "Pass -l b,a" in refusal
    fleet.succeed("rollback")
    assert [node.flag("seed") for node in ranks] == [None, None]
    assert [step.split()[1] for step in fleet.did("stop", "start")] == ["stop", "stop", "start", "start"]


def test_the_step_to_two_nodes_can_be_taken_back(fleet):
    (head,), rank = fleet.serving("a"), fleet.host("b")
    fleet.inventory["a"]["vllm_services"]["chat"] |= {"nodes": ["a", "b"], "args": {"tensor-parallel-size": 2}}
    fleet.succeed("site")
    assert "it only stops its rank of chat" in fleet.succeed("rollback").output
    assert (head.flag("nnodes"), head.servers["chat"].is_ready, rank.servers) == (None, True, {})
    fleet.succeed("site")
    assert (head.flag("node-rank"), rank.flag("node-rank")) == ("0", "1")


def test_ranks_reboot_together_while_their_replica_serves(fleet, ranks):
    fleet.serving("c")
    run = fleet.succeed(REBOOT)
    steps = fleet.did("drain", "reboot", "ready")
    assert (steps[0], steps[-3:]) == ("a drain chat", ["c drain chat", "c reboot itself", "c ready chat"])
    assert steps.index("b reboot itself") < steps.index("a ready chat")
    assert "c: its reboot waits for a, b" in run.output and "b: its reboot waits" not in run.output
