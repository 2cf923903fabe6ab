"""status, stop, start, restart and trials on fake nodes. tests/unit/cli/test_daily.py has them with real processes."""

import itertools
import json
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.health.report import Check, Report
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.operations import trial
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.checks import room
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.control.servers import Servers
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.state import journal
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.layout import Layout
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.actions import direct
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.cli import control, main, nodes
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.workflows.host import Host

from tests.unit.workflows.fleet import service
from tests.unit.workflows.nodes import places_of
from tests.unit.workflows.playbook import Run, on_fake_nodes


@pytest.fixture
def cli(fleet, monkeypatch, capsys):
    """Only Ansible is left out."""

    def variables(host):
        return fleet.inventory[host] | {"groups": {"all": list(fleet.inventory)}}

    def matching(pattern):
        return list(fleet.inventory) if pattern == "all" else pattern.split(",")

    def each(_, hosts, step, has_jobs=False):
        found = {}
        for host in hosts:
            task = on_fake_nodes("_operate")(Run({}, fleet, (), False, {}), {}, None)
            task._name, task.say = host, print
            found[host] = direct.outcome_of(step, Host(host, variables, task))
        return found

    def run(*words, status=0):
        fleet.forget()
        fleet.connections.clear()
        ended, output = main.main(words), "".join(capsys.readouterr())
        assert ended == status, output
        return output

    monkeypatch.setattr(nodes, "open_inventory", lambda _: SimpleNamespace(variables=variables, matching=matching))
    monkeypatch.setattr(nodes.Nodes, "each", each)
    return run


def records(fleet, host="a"):
    return journal.read(Layout(fleet.nodes[host].home)), fleet.lock_path(host).read_text()


def two_services(fleet):
    node = fleet.host("a", vllm_services={"chat": service(), "coder": service("org/coder", args={"port": 8001})})
    fleet.succeed("site")
    return node


def test_status_fails_for_whatever_should_serve_and_does_not(fleet, cli):
    _, b, c = fleet.serving("a", "b", "c")
    assert json.loads(cli("status", "--json"))["ok"]
    fleet.reboot("b")
    c.is_lost = True
    fleet.host("d", vllm_services={"chat": service(), "old": service(state="stopped")})
    hosts = json.loads(cli("status", "--json", status=1))["hosts"]
    states = {host: {name: item["state"] for name, item in own["services"].items()} for host, own in hosts.items()}
    assert states == {"a": {"chat": "ready"}, "b": {"chat": "starting"}, "c": {}, "d": {"chat": "down"}}
    assert [own["ok"] for own in hosts.values()] == [True, False, False, False]
    assert "c is unreachable: No route to host" in cli("status", status=1)
    b.servers["chat"].is_ready = True
    cli("status", "-l", "a,b")


def test_a_stop_lasts_until_the_next_run_and_is_no_history(fleet, cli):
    node = two_services(fleet)
    before = records(fleet)
    cli("stop", "chat")
    assert fleet.did("drain", "stop") == ["a drain chat", "a stop chat"]
    cli("stop", "chat")
    cli("restart", "coder")
    fleet.reboot("a")
    assert list(node.servers) == ["coder"]
    assert "chat: It was stopped by hand" in cli("status", status=1)
    assert "unit" not in fleet.run("drift").failed["a"]
    fleet.succeed("site")
    assert (sorted(node.kept), fleet.did("start"), records(fleet)) == (["chat", "coder"], ["a start chat"], before)
    node.servers.pop("chat")
    assert "by hand" not in cli("status", status=1)


def test_a_comparison_leaves_a_stopped_service_stopped(fleet, cli):
    (node,) = fleet.serving("a")
    cli("stop", "chat")
    fleet.succeed("compare", vllm_comparisons={"seeds": {"grid": {"seed": [1]}}}, vllm_allow_downtime=True)
    assert (node.servers, node.kept) == ({}, {})


def test_after_a_start_a_run_changes_nothing(fleet, cli):
    fleet.serving("a")
    cli("stop", "chat")
    assert "chat serves at http://127.0.0.1:8000/v1" in cli("start", "chat")
    assert ("was serving already" in cli("start", "chat"), fleet.did("stop", "start")) == (True, [])
    assert not fleet.succeed("site").changed


def test_a_start_that_fails_leaves_it_stopped(fleet, cli):
    (node,) = fleet.serving("a", args={"seed": 1})
    cli("stop", "chat")
    node.dies_with = "--seed"
    assert "chat died while starting" in cli("start", "chat", status=1)
    assert (node.servers, node.kept, "by hand" in cli("status", status=1)) == ({}, {}, True)


def test_a_start_that_fails_its_checks_leaves_it_stopped(fleet, cli, monkeypatch):
    (node,) = fleet.serving("a")
    cli("stop", "chat")
    for owner, attribute in places_of("client.health.verify.verify")[1]:
        monkeypatch.setattr(owner, attribute, lambda *_, **__: Report([Check("completion", "failed", "gibberish")]))
    assert ("gibberish" in cli("start", "chat", status=1), node.servers, node.kept) == (True, {}, {})


def test_a_restart_that_fails_after_its_stop_leaves_it_to_its_supervisor(fleet, cli, monkeypatch):
    (node,) = fleet.serving("a")
    monkeypatch.setattr(Servers, "start", lambda *_: Path("/no/such/file").read_text())
    cli("restart", "chat", status=1)
    assert (fleet.did("stop", "start"), list(node.servers)) == (["a stop chat", "a start chat"], ["chat"])


def test_a_restart_stops_nothing_that_could_not_start_again(fleet, cli):
    (node,) = fleet.serving("a")
    next(node.home.glob("models/*")).rename(node.home / "elsewhere")
    assert "could not be started again" in cli("restart", "chat", status=1)
    assert fleet.events == []


def test_replicas_restart_in_turn_and_a_failure_spares_the_rest(fleet, cli):
    a, b, c = fleet.serving("a", "b", "c", args={"seed": 1})
    c.servers.clear()
    cli("restart", "chat")
    assert (fleet.did("start"), fleet.fewest_ready) == (["c start chat", "a start chat", "b start chat"], 2)
    a.dies_with = "--seed"
    assert "chat was not restarted on b, c" in cli("restart", "chat", status=1)
    b.is_lost = True
    assert ("Nothing was restarted" in cli("restart", "chat", status=1), fleet.events) == (True, [])


def test_stopping_replicas_takes_a_limit(fleet, cli):
    a, b = fleet.serving("a", "b")
    assert ("Pass -l a for one, or -l all" in cli("stop", "chat", status=1), fleet.events) == (True, [])
    cli("stop", "chat", "-l", "b")
    assert (list(a.servers), list(b.servers)) == (["chat"], [])


def test_ranks_act_together(fleet, cli):
    fleet.host("a", vllm_services={"chat": service(nodes=["a", "b"], args={"tensor-parallel-size": 2})})
    b = fleet.host("b")
    fleet.succeed("site")
    assert "Pass -l a,b" in cli("stop", "chat", "-l", "b", status=1)
    cli("restart", "chat")
    assert [step.split()[1] for step in fleet.did("stop", "start")] == ["stop", "stop", "start", "start"]
    cli("stop", "chat")
    assert fleet.did("stop") == ["a stop chat", "b stop chat"]
    b.dies_with = "--headless"
    assert "failed on b" in cli("start", "chat", status=1)
    b.dies_with = None
    cli("start", "chat")
    assert not fleet.succeed("site").changed
    b.is_lost = True
    assert ("needs all its ranks" in cli("restart", "chat", status=1), fleet.events) == (True, [])
    cli("stop", "chat", status=1)
    assert fleet.did("stop") == ["a stop chat"]


def test_what_is_not_deployed_is_not_started(fleet, cli):
    fleet.serving("a")
    fleet.inventory["a"]["vllm_services"] = {"chat": service(state="stopped")}
    fleet.succeed("site")
    fleet.inventory["a"]["vllm_services"]["new"] = service()
    for name, message in {"chat": "has state: stopped", "new": "not been deployed", "cht": "Did you mean chat"}.items():
        assert message in cli("start", name, status=1)


# Trials


@pytest.fixture
def meanwhile(fleet, monkeypatch):
    """The functions in it are called while a trial serves, in which each look takes ten seconds."""
    steps = []
    clock = SimpleNamespace(monotonic=itertools.count(0, 5).__next__, time=time.time)
    clock.sleep = lambda _: [step() for step in steps]
    monkeypatch.setattr(trial, "time", clock)
    return steps


def guest(**keys):
    return {"vllm_try_service": service("org/guest", **keys), "vllm_try_seconds": 30}


def test_a_trial_that_fits_stops_nothing_and_records_nothing(fleet, meanwhile, monkeypatch):
    node, ports = two_services(fleet), []
    before = records(fleet)
    monkeypatch.setattr(room.processes, "available_memory", lambda: 64 << 30)
    meanwhile.append(lambda: ports.append((node.flag("port", "trial"), sorted(node.kept))))
    output = fleet.succeed("try", **guest()).output
    assert ("time is over" in output, ports[0]) == (True, ("8002", ["chat", "coder"]))
    assert (fleet.did("start", "stop"), records(fleet)) == (["a start trial", "a stop trial"], before)
    assert (list(node.home.glob("services/trial/*")), fleet.succeed("site").changed) == ([], set())


def test_a_trial_stops_others_only_with_consent_and_says_so_first(fleet, meanwhile, monkeypatch):
    node = two_services(fleet)
    monkeypatch.setattr(room, "in_the_way", lambda *_: ["coder"])
    assert "needs the memory of coder. Nothing was stopped" in fleet.run("try", **guest()).failed["a"]
    assert "trial stops coder" in fleet.succeed("try", check_mode=True, **guest()).output
    assert fleet.events == []
    node.dies_with = "--seed"
    failure = fleet.run("try", vllm_allow_downtime=True, **guest(args={"seed": 1})).failed["a"]
    assert ("trial died while starting" in failure, "Restored and verified coder" in failure) == (True, True)
    assert fleet.did("drain", "stop", "start") == ["a drain coder", "a stop coder", "a start trial", "a start coder"]


def test_a_stop_that_ctrl_c_broke_off_is_ended_and_undone(fleet, monkeypatch):
    node = two_services(fleet)
    monkeypatch.setattr(room, "in_the_way", lambda *_: ["coder"])
    running = node.statuses

    def broken_off(_):
        del node.stop
        node.statuses = lambda: running() | ({} if fleet.did("stop") else {"coder": stopping})
        raise FleetError("The job was told to stop.")

    node.stop, stopping = broken_off, replace(running()["coder"], word="stopping")
    fleet.run("try", vllm_allow_downtime=True, **guest())
    assert fleet.did("stop", "start") == ["a stop coder", "a start coder"]


def test_stopping_a_trial_spares_another_hosts_service_of_that_name(fleet, cli, monkeypatch):
    fleet.serving("a")
    fleet.host("spare")
    monkeypatch.setattr(control, "_on_trial", lambda host: ["chat"] * (host.name == "spare"))
    look = control.control.look
    on_trial = control.Placement("trial", ["spare"])
    monkeypatch.setattr(
        control.control, "look", lambda host, service: look(host, service) if host.name == "a" else on_trial
    )
    assert ("Pass -l spare" in cli("stop", "chat", status=1), fleet.events) == (True, [])


@pytest.mark.parametrize(
    ("dying", "message"), [("trial", "trial has died"), ("chat", "chat went down"), ("", "`vllm-fleet try` was lost")]
)
def test_a_trial_ends_early(fleet, meanwhile, monkeypatch, dying, message):
    (node,) = fleet.serving("a")
    monkeypatch.setattr(room, "in_the_way", lambda *_: [])
    meanwhile.append(lambda: node.servers.pop(dying, None))
    run = fleet.run("try", **guest() | {"vllm_try_seconds": 3600})
    assert (message in run.output, bool(run.failed), list(node.servers)) == (True, bool(dying), ["chat"])


def test_a_trial_on_a_bare_host_makes_its_key_and_no_lock(fleet, meanwhile):
    node = fleet.host("a")
    fleet.upstream.token = "hf_secret"
    fleet.succeed("try", **guest(api_key="auto", env={"HF_TOKEN": "hf_secret"}))
    assert (fleet.inventory_dir / ".locks/keys/a/trial").read_text().startswith("sk-fleet-")
    assert (fleet.did("ready"), node.servers, fleet.lock_path("a").exists()) == (["a ready trial"], {}, False)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({}, "vllm_try_service: is missing"),
        ({"vllm_try_service": "org/model"}, "vllm_try_service: should be"),
        (guest(gups="all"), "vllm_try_service.gups"),
        (guest(nodes=["a", "b"]), "cannot be tried"),
        (guest() | {"vllm_try_name": "chat"}, "another name"),
        (guest() | {"vllm_try_seconds": "soon"}, "vllm_try_seconds"),
    ],
)
def test_a_mistake_in_a_trial_is_named(fleet, variables, message):
    fleet.serving("a")
    assert (message in (failure := fleet.run("try", **variables).failed["a"]), fleet.events) == (True, []), failure
