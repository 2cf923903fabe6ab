"""The playbooks of docs/how-to/own-playbooks.md, outside the checkout. The stand-in takes vLLM's place."""

import re

import pytest
import yaml

from tests.rig import machine, views

WITH_ROLE, WITH_MODULES = re.findall(
    r"(?s)```yaml\n(.*?)```", (machine.CHECKOUT / "docs/how-to/own-playbooks.md").read_text()
)


@pytest.fixture(scope="module")
def host(scenario, own_fleet, hub):
    return scenario.add_host("own", has="tools", fleet=own_fleet, hub=hub)


@pytest.fixture(scope="module")
def playbook(scratch, standin_runtime):
    def write(text):
        runtime = yaml.safe_dump(standin_runtime, default_flow_style=True, width=999).strip()
        (path := scratch / "mine.yml").write_text(
            re.sub(r"\{image: .*\}", runtime, text).replace("Qwen/Qwen3-8B", "acme/small")
        )
        return path

    return write


def tasks(*modules):
    listed = [{f"gpufleet.vllm.{name}": options} for name, options in modules]
    return yaml.safe_dump([{"hosts": "all", "gather_facts": False, "become": True, "tasks": listed}])


def test_the_role_alone_serves_and_locks(own_fleet, host, playbook):
    assert "verified" in own_fleet.run(playbook(WITH_ROLE)).table
    assert views.served(host, 8000)["id"] == "acme/small"
    assert own_fleet.lock(host)["pins"]["chat"]["models"]["model"]["commit"]


def test_modules_alone_serve_beside_it_and_a_failed_change_is_undone(own_fleet, host, playbook, standin_runtime):
    bystander, lock = views.main_pid(host, "chat"), own_fleet.lock(host)
    mine = WITH_MODULES.replace("name: chat", "name: mine").replace("4096}", "4096, port: 8001}")
    assert "+ExecStart" in own_fleet.run(playbook(mine), "--check", "--diff")
    assert not views.served(host, 8001)
    assert own_fleet.run(playbook(mine)).changed
    assert not own_fleet.run(playbook(mine)).changed

    broken = {"name": "mine", "runtime": standin_runtime, "model": "acme/small", "args": {"port": 8001}}
    own_fleet.run(playbook(tasks(("serve_unit", {**broken, "env": {"STANDIN_FAULT": "die"}}))), fails=True)
    assert views.served(host, 8001)["id"] == "acme/small"
    assert "runs mine, which neither" in own_fleet.run(playbook(WITH_ROLE), fails=True)

    own_fleet.run(playbook(tasks(("serve_unit", {"name": "mine", "state": "absent"}))))
    assert not views.served(host, 8001)
    assert (views.main_pid(host, "chat"), own_fleet.lock(host)) == (bystander, lock)
