"""Tuning on a host. The stand-in is three times as fast in float32."""

import json

import pytest

from tests.rig import fleet, machine, views

pytestmark = pytest.mark.slow

ENV = {"STANDIN_TOKENS_PER_SECOND": 1500, "STANDIN_WITH": json.dumps({"float32": {"tokens_per_second": 4500}})}
PRIVATE = "The unreleased product is called heron. " * 8


@pytest.fixture(scope="module")
def host(scenario, own_fleet, hub):
    return scenario.add_host("tuning", has="tools", fleet=own_fleet, hub=hub)


def test_the_node_tunes_without_its_controller_and_a_later_run_applies(own_fleet, host, standin_runtime, tmp_path):
    service = {"runtime": standin_runtime, "model": "acme/small", "env": ENV}
    own_fleet.set(host, vllm_services={"app": service})
    own_fleet.run("site", host)
    (path := tmp_path / "prompts.txt").write_text(PRIVATE)
    play = own_fleet.launch("tune", host, "-vvv", vllm_allow_downtime=True, vllm_tune_prompts=str(path))
    seen = []
    # Any start will do: progress is read every few seconds, and a given one can pass unseen.
    assert any(seen.append(line) or "% of the budget)" in line for line in play.stdout), "".join(seen)
    fleet.kill(play)
    find_job = "pgrep -f 'current [j]ob'"
    assert host.run(find_job, check=False).rc == 0, "the job did not outlive its controller"
    machine.wait_until(lambda: host.run(find_job, check=False).rc, "the job never ends.", 600)
    assert "Paris" in views.complete(host, 8000)

    starts = "journalctl -t vllm-fleet-app -o cat | grep -c 'Resolved architecture'"
    before = int(host.run(starts).stdout)
    run = own_fleet.command("tune", "app", "--for", "chat", "--prompts", path, "--apply", "--yes")
    assert (run.rc, "Its answers: same" in run) == (0, True), run
    assert int(host.run(starts).stdout) == before + 1, "only the change itself"
    assert "dtype: float32" in own_fleet.lock_path(host).read_text()
    assert "heron" not in "".join(seen) + run.output + host.run("journalctl -o cat").stdout
    assert host.run("grep -rl 'called heron' /var/lib/vllm-fleet/{jobs,services,trials}", check=False).stdout == ""


def test_an_on_demand_service_is_tuned_and_answers_afterwards(own_fleet, host, standin_runtime):
    service = {"runtime": standin_runtime, "model": "acme/small", "env": ENV, "state": "on_demand"}
    service["args"] = {"enable-auto-tool-choice": True, "tool-call-parser": "hermes"}
    own_fleet.set(host, vllm_services={"app": service})
    own_fleet.run("site", host)
    run = own_fleet.run("tune", host, vllm_allow_downtime=True, vllm_tune_for="agent", vllm_tune_budget="5m")
    assert "Restored app, which starts at its next request" in run
    assert "Paris" in views.complete(host, 8000)
    assert own_fleet.run("site", host).changed == 0
