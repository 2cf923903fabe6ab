"""The playbooks for a node that serves."""

from pathlib import Path

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.state.revisions import Revision
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.layout import Layout
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.lockfile import last_status, measurements

from tests.unit.workflows.fleet import service


@pytest.mark.parametrize("playbook", ["status", "logs", "prune"])
def test_looking_leaves_a_bare_node_bare_and_other_hosts_alone(fleet, playbook):
    node, other = fleet.host("a", vllm_services={"chat": service(mistake=True)}), fleet.host("b")
    assert not fleet.succeed(playbook).changed
    assert (len(node.calls), node.home.exists(), other.calls) == (1, False, [])


def test_the_roles_print_their_tables_in_another_playbook_and_end_no_play(fleet, tmp_path):
    fleet.host("b")
    fleet.serving("a")
    roles = "[gpufleet.vllm.status, gpufleet.vllm.prune]"
    (tmp_path / "own.yml").write_text(f"- {{hosts: all, roles: {roles}, tasks: [ansible.builtin.fail: {{msg: last}}]}}")
    run = fleet.run(tmp_path / "own")
    assert run.failed == {"a": "last", "b": "last"}
    assert ("ready" in run.output, "(nothing unused)" in run.output) == (True, True)


def test_status_notes_restarts_and_a_node_that_is_gone(fleet):
    (node,) = fleet.serving("a")
    Revision.of(Layout(node.home), "chat", node.servers["chat"].entry.revision).note("it froze")
    fleet.succeed("status", check_mode=True)
    assert last_status.read(fleet.lock_path("a"), "status") is None
    assert fleet.succeed("status").hostvars["a"]["vllm_status"]["services"]["chat"]["condition"] == "ready"
    condition, detail = last_status.read(fleet.lock_path("a"), "status").services["chat"]
    assert (condition, detail.endswith("it froze")) == ("restarted", True)
    node.is_lost = True
    assert "(unreachable)" in fleet.run("status").output
    assert last_status.read(fleet.lock_path("a"), "status").failure == "No route to host"


def test_status_and_drift_fail_for_a_server_that_is_down(fleet):
    a, _ = fleet.serving("a", "b")
    a.servers.clear()
    run = fleet.run("status")
    assert run.failed == {"a": "a: down: chat. The table says why."}
    assert "site.yml starts it" in run.output
    run = fleet.run("drift")
    assert (run.failed.keys(), last_status.read(fleet.lock_path("a"), "drift").lines) == (
        {"a"},
        ["chat: it is not running"],
    )


def test_prune_spares_the_way_back_and_deletes_only_with_consent(fleet):
    (node,) = fleet.serving("a")
    environments = [Path(node.servers["chat"].entry.launch.runtime)]
    for fleet.upstream.torch in ("2.9.1", "2.9.2"):
        fleet.succeed("site", vllm_update="chat")
        environments.append(Path(node.servers["chat"].entry.launch.runtime))
    assert str(environments[0]) in fleet.succeed("prune").output
    assert fleet.succeed("prune", vllm_allow_delete=True, check_mode=True).changed
    assert all(map(Path.exists, environments))
    assert fleet.succeed("prune", vllm_allow_delete=True).changed
    assert list(map(Path.exists, environments)) == [False, True, True]


def test_prune_deletes_nothing_while_the_services_cannot_be_read(fleet):
    (node,) = fleet.serving("a")
    first = Path(node.servers["chat"].entry.launch.runtime)
    for fleet.upstream.torch in ("2.9.1", "2.9.2"):
        fleet.succeed("site", vllm_update="chat")
    fleet.inventory["a"]["vllm_like"] = "renamed"
    assert str(first) in fleet.succeed("prune").output
    assert "Nothing was deleted" in fleet.run("prune", vllm_allow_delete=True).failed["a"]
    assert first.exists()


def test_replicas_compare_in_turn_and_serve_as_before(fleet):
    nodes = fleet.serving("a", "b", args={"seed": 10})
    comparisons = {"seeds": {"grid": {"seed": [10, 30]}}}
    assert "vllm_allow_downtime" in fleet.run("compare", vllm_comparisons=comparisons).failed["a"]
    assert fleet.events == []
    run = fleet.succeed("compare", vllm_comparisons=comparisons, vllm_allow_downtime=True)
    assert [step[0] for step in fleet.did("start")] == ["a", "a", "b", "b"]
    assert [(node.flag("seed"), node.flag("port")) for node in nodes] == [("10", "8000")] * 2
    trials = measurements.read(fleet.lock_path("b")).comparisons["seeds"].trials
    assert [(trial.status, trial.is_current) for trial in trials] == [("measured", True), ("measured", False)]
    assert "fastest" in run.output


def test_a_candidates_model_is_fetched_with_the_services_token(fleet):
    fleet.upstream.token = "hf_secret"
    fleet.serving("a", env={"HF_TOKEN": "hf_secret"})
    candidates = {"own": {}, "other": {"model": "org/other"}}
    fleet.succeed("compare", vllm_comparisons={"models": {"candidates": candidates}}, vllm_allow_downtime=True)
    assert fleet.did("download") == ["a download model"]


def test_a_soak_needs_consent_and_begins_nothing_in_check_mode(fleet):
    (node,) = fleet.serving("a")
    before = fleet.files()
    assert "vllm_allow_downtime" in fleet.run("soak").failed["a"]
    assert fleet.succeed("soak", check_mode=True, vllm_allow_downtime=True).changed
    assert (fleet.files(), node.calls) == (before, ["operations.soak.runs.look"])
