"""The tutorials for a GPU, as they are written. Stand-ins take the place of the GPUs, vLLM and the model."""

import json
from pathlib import Path

import pytest
import yaml

from tests.rig import demo, fleet, hardware, hosts, machine, standin, tutorial, views
from tests.rig.cache_layouts import CONFIGS
from tests.rig.desk import HOME, INVENTORY

MODEL = "Qwen/Qwen3-0.6B"
CONFIG = CONFIGS["qwen3-8b"] | {"standin_with": {"pythonic": {"tools": "raw"}}}
TEMPLATE = '{% if tools %}<tool_call>{"name": ..., "arguments": ...}</tool_call>{% endif %}<think>'
WHEELS = "/srv/wheels"
GIT = "[user]\nname = reader\nemail = reader@example.invalid\n"


@pytest.fixture(scope="module")
def mirrors(hub):
    hub.add(MODEL, standin.model() | {"config.json": json.dumps(CONFIG), "chat_template.jinja": TEMPLATE})
    authorities = {"SSL_CERT_FILE": "/etc/ssl/certs/ca-certificates.crt"}  # for uv, behind this machine's mirror
    return hosts.node_environment() | authorities | {"HF_ENDPOINT": hub.url, "PIP_FIND_LINKS": WHEELS}


@pytest.fixture(scope="module")
def machines(scenario, scratch, own_fleet):
    wheel = standin.wheel(scratch / "wheels", version="0.36.0")
    first, second = (scenario.add_host(name, has="compiler", fleet=own_fleet) for name in ("gpu01", "gpu02"))
    for host in (first, second):
        hardware.become(host, "workstation")
        host.put(wheel.parent, WHEELS)
    first.install("curl", "openssh-client")
    first.put(Path(fleet.BIN, "uv"), "/usr/local/bin/uv")
    first.put(machine.ssh_key(), f"{HOME}/.ssh/id_ed25519")
    first.put(f"Host gpu02\nHostName {second.address}\nStrictHostKeyChecking accept-new\n", f"{HOME}/.ssh/config")
    first.put(GIT, f"{HOME}/.gitconfig")
    first.run(f"chown -R {hosts.USER}: {HOME}")
    demo.copy_working_tree(first)
    return first, second


def test_the_first_model(machines, mirrors):
    shown, contexts = {}, {}
    for command, run in tutorial.follow("first-model.md", machines[0], demo.CHECKOUT, mirrors):
        shown[command], contexts[command] = run, (views.served(machines[0], 8000) or {}).get("max_model_len")

    def of(results, words):
        return next(result for command, result in results.items() if words in command)

    assert json.loads(of(shown, "curl ").output)["choices"][0]["message"]["content"]
    assert "max-model-len: 8192" in of(shown, "cat ")
    assert "the tool parser pythonic is wrong" in of(shown, "pythonic")
    first = of(contexts, "--name chat")
    assert [of(contexts, words) for words in ("8192", "pythonic", "rollback")] == [8192, 8192, first]
    assert first > 8192


def test_a_second_machine(machines, mirrors):
    first, second = machines
    first.put(yaml.safe_dump({"vllm_environment": mirrors}), f"{INVENTORY}/group_vars/all.yml")
    shown = "".join(run.output for _, run in tutorial.follow("second-machine.md", first, HOME, mirrors))
    assert f"copies it from {first.name}" in shown
    assert views.served(second, 8000)["id"] == MODEL
    locks = [
        first.run(f"git -C {INVENTORY}/.locks show HEAD:./{name}.yml", user=hosts.USER)
        for name in (first.name, "gpu02")
    ]
    original, copy = (yaml.safe_load(lock.stdout)["pins"]["chat"] for lock in locks)
    assert (copy["runtime"], copy["models"]) == (original["runtime"], original["models"])
