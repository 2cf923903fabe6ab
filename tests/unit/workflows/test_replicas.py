import pytest

from tests.unit.workflows.fleet import REBOOT, service


def seeds(nodes):
    return [node.flag("seed") for node in nodes]


def test_replicas_take_turns(fleet):
    fleet.serving("a", "b")
    fleet.set_flag("seed", 7)
    fleet.succeed("site")
    steps = ["drain", "stop", "ready"]
    assert fleet.did(*steps) == [f"{host} {step} chat" for host in "ab" for step in steps]
    assert [fleet.pins(host).settings["args"]["seed"] for host in "ab"] == [7, 7]


def test_hosts_with_different_models_switch_at_once(fleet):
    for host in "ab":
        fleet.host(host, vllm_services={"chat": service(f"org/{host}")})
    fleet.succeed("site")
    fleet.set_flag("seed", 7)
    fleet.succeed("site")
    assert fleet.did("stop", "ready") == ["a stop chat", "b stop chat", "a ready chat", "b ready chat"]


def test_a_replica_that_serves_nobody_goes_first(fleet):
    _, b = fleet.serving("a", "b")
    b.servers["chat"].is_ready = False
    fleet.set_flag("seed", 7)
    fleet.succeed("site")
    assert (fleet.did("stop"), fleet.fewest_ready) == (["b stop chat", "a stop chat"], 1)


def test_a_failed_change_ends_the_rollout(fleet):
    nodes = fleet.serving("a", "b", "c")
    nodes[1].dies_with = "--seed"
    fleet.set_flag("seed", 7)
    run = fleet.run("site")
    assert (run.failed.keys(), seeds(nodes), fleet.fewest_ready) == ({"b"}, ["7", None, None], 2)
    assert "c stop chat" not in fleet.did("stop")
    assert "(unchanged; its turn did not come)" in run.output


def test_a_failed_repair_keeps_the_change_from_the_last_replica(fleet):
    a, _ = fleet.serving("a", "b")
    a.servers.clear()
    a.dies_with = "--seed"
    fleet.set_flag("seed", 7)
    assert "its replica on a has failed" in fleet.run("site").output
    assert "b stop chat" not in fleet.did("stop")


def test_a_host_that_is_lost_from_the_start_holds_nobody_back(fleet):
    nodes = fleet.serving("a", "b", "c")
    nodes[0].is_lost = True
    fleet.set_flag("seed", 7)
    run = fleet.run("site")
    assert (run.unreachable, run.failed, seeds(nodes)) == ({"a"}, {}, [None, "7", "7"])
    assert "(unreachable)" in run.output


@pytest.mark.parametrize(("moment", "seed"), [("start_switch", None), ("watch", "7")])
def test_a_host_that_is_lost_in_its_turn_holds_back_only_its_replicas(fleet, moment, seed):
    others = [fleet.host(host, vllm_services={"chat": service("org/other")}) for host in "cd"]
    a, b = fleet.serving("a", "b")
    fleet.inventory = dict(sorted(fleet.inventory.items()))
    a.is_lost_at = moment
    fleet.set_flag("seed", 7)
    run = fleet.run("site")
    assert (run.failed.keys(), seeds([a, b, *others])) == ({"a"}, [seed, None, "7", "7"])
    assert "because its replica on a is cut off" in run.output

    a.is_lost, a.is_lost_at = False, None
    fleet.succeed("site", limit=["a", "b"])
    assert [fleet.pins(host).settings["args"]["seed"] for host in "ab"] == [7, 7]
    assert ("a stop chat" in fleet.did("stop")) == (seed is None)


def test_replicas_reboot_in_turn_and_other_hosts_at_once(fleet):
    fleet.host("c", vllm_services={"chat": service("org/other")})
    fleet.serving("a", "b")
    fleet.succeed(REBOOT)
    steps = fleet.did("drain", "reboot", "ready")
    assert steps.index("c reboot itself") < steps.index("a ready chat")
    expected = [f"{host} {step}" for host in "ab" for step in ("drain chat", "reboot itself", "ready chat")]
    assert [step for step in steps if not step.startswith("c")] == expected


def test_a_replica_that_does_not_come_back_keeps_the_next_from_rebooting(fleet):
    a, _ = fleet.serving("a", "b")
    a.dies_with = "--port"
    run = fleet.run(REBOOT)
    assert "is not serving again after the reboot" in run.failed["a"]
    assert "This host was left as it is" in run.failed["b"]
    assert fleet.did("reboot") == ["a reboot itself"]


def test_the_last_replica_that_answers_is_not_rebooted(fleet):
    _, b = fleet.serving("a", "b")
    b.is_lost = True
    assert "would stop the last replica of org/model" in fleet.run(REBOOT).failed["a"]
    assert "a reboot itself" not in fleet.did("reboot")
