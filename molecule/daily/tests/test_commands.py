"""From the install to a tool call of real vLLM, and then each daily command. Each test builds on those before it."""

import json
import shlex

import pytest
import yaml

from tests.rig import hosts, machine, real_vllm, standin, views
from tests.rig.desk import HOME, INVENTORY, Desk

CTRL_C = "\x03"
GRANITE = "granite-4-0-350m"
TOOL_CALL = """
import openai, sys
client = openai.OpenAI(base_url="http://127.0.0.1:8000/v1", api_key=open(sys.argv[1]).read().strip())
city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
tool = {"type": "function", "function": {"name": "get_weather", "description": "Get the weather", "parameters": city}}
question = {"messages": [{"role": "user", "content": "What is the weather in Paris?"}], "temperature": 0}
reply = client.chat.completions.create(model=client.models.list().data[0].id, tools=[tool], **question)
print(reply.choices[0].message.tool_calls[0].function.model_dump_json())
"""


@pytest.fixture(scope="module")
def desk(scenario, scratch):
    vllm = real_vllm.get()
    desk = Desk(hosts.start(f"{scenario.prefix}desk", mounts=vllm.mounts))
    runtimes = {
        "cpu": vllm.mounted_runtime(scratch / "real"),
        "quick": {"wheel": str(standin.wheel(scratch / "quick"))},
    }
    for name, runtime in runtimes.items():
        runtime["wheel"] = f"{HOME}/{name}/{(wheel := scratch / runtime['wheel']).name}"
        desk.write(runtime["wheel"], wheel)
    desk.write(f"{INVENTORY}/group_vars/all.yml", yaml.safe_dump({"vllm_runtimes": runtimes}))
    for name, content in standin.model().items():
        desk.write(f"{HOME}/small/{name}", content)
    return desk


def services(desk, status=0):
    return desk.json(f"status -l {desk.host.name}", status)["hosts"][desk.host.name]["services"]


def written(desk, host=None):
    return desk.shell(f"cat {INVENTORY}/host_vars/{(host or desk.host).name}.yml").stdout


def records(desk):
    return desk.shell(f"cd {INVENTORY} && cat host_vars/*.yml .locks/*.yml").stdout, desk.json("history")


def test_one_command_ends_in_a_tool_call(desk):
    with desk.terminal("serve ibm-granite/granite-4.0-350m --runtime cpu -- --host 0.0.0.0") as terminal:
        terminal.expect("tool-call-parser: ")
        terminal.expect("# download: 7")
        terminal.answer("Go ahead? [y/N] ", "y\n")
        run = terminal.end()
    assert (run.rc, "━" in run, run.output.count("Password")) == (0, True, 1), run
    key = f"{INVENTORY}/.locks/keys/{desk.host.name}/{GRANITE}"
    assert f"Key: in {key}" in run
    assert json.loads(desk.shell(run.output.splitlines()[-1]).stdout)["choices"][0]["message"]["content"]
    call = json.loads(desk.shell(shlex.join([f"{real_vllm.PREFIX}/bin/python", "-c", TOOL_CALL, key])).stdout)
    assert (call["name"], json.loads(call["arguments"])) == ("get_weather", {"city": "Paris"})
    assert "ANTHROPIC_BASE_URL" in desk.type("clients")
    assert "POST /v1/chat/completions" in desk.type(f"logs {GRANITE}")
    granite = services(desk)[GRANITE]
    assert (granite["state"], granite["memory_bytes"] > 2e8, granite["requests_running"]) == ("ready", True, 0)


def test_a_second_model_gets_the_next_port_and_a_failure_leaves_nothing(desk):
    pid = views.main_pid(desk.host, GRANITE)
    run = desk.type("serve ~/small --runtime quick --yes -- --seed 1")
    assert ("URL: http://127.0.0.1:8001/v1" in run, "\x1b" in run.output) == (True, False), run
    before = records(desk)
    assert "--swap-space" in desk.type("serve ~/small --yes -- --swap-space 4", status=2)
    assert (records(desk), views.main_pid(desk.host, GRANITE)) == (before, pid)


def test_remove_frees_the_weights(desk):
    assert "ibm-granite/granite-4.0-350m" in desk.type("disk")
    pid = views.main_pid(desk.host, "small")
    desk.type(f"remove {GRANITE} --delete-weights --yes")
    assert not desk.host.run(f"find {views.HOME}/models -name '*.safetensors'").stdout
    assert (list(services(desk)), GRANITE in written(desk), views.main_pid(desk.host, "small")) == (
        ["small"],
        False,
        pid,
    )


def test_a_stop_outlasts_a_reboot_and_is_no_history(desk):
    before = records(desk)
    desk.type("stop small")
    desk.host.reboot()
    assert "stopped by hand" in desk.type("status", status=1)
    with desk.terminal("logs -f -n 1 small") as following:
        desk.type("start small")
        following.expect("Application startup complete")
        pid = views.main_pid(desk.host, "small")
        desk.type("restart small")
        following.answer("Application startup complete", CTRL_C)
        assert "Traceback" not in following.end()
    assert (views.main_pid(desk.host, "small") != pid, bool(views.complete(desk.host, 8001))) == (True, True)
    assert (desk.type("apply").changed, records(desk)) == (0, before)


def test_a_trial_leaves_no_trace(desk):
    before = records(desk)
    with desk.terminal("try ~/small --runtime quick --name guest --yes") as terminal:
        terminal.expect("Ctrl-C ends it")
        assert (services(desk)["guest"]["state"], bool(views.complete(desk.host, 8000))) == ("trial", True)
        terminal.answer("", CTRL_C)
        assert (run := terminal.end()).rc == 0, run
    assert (views.served(desk.host, 8000), list(services(desk)), records(desk)) == (None, ["small"], before)


def test_a_rollback_lasts(desk):
    first = written(desk)
    desk.type("serve ~/small --yes -- --seed 2 --max-num-seqs 3")
    assert "seed 1 -> 2" in desk.type("history small")
    desk.type("rollback small")
    assert (written(desk), desk.type("apply").changed) == (first, 0)
    assert "--seed 1" in desk.host.run("pgrep -af 'vllm serve'").stdout


def test_a_second_host_over_ssh(desk, scenario, own_fleet, hub, scratch):
    other = scenario.add_host("other", has="docker", fleet=own_fleet, hub=hub)
    standin.push(scenario.registry, "standin:1", scratch)
    variables = other.ansible_vars(hosts.USER) | {"ansible_ssh_private_key_file": f"{HOME}/key"}
    variables |= {name: own_fleet.get(other, name) for name in ("vllm_environment", "vllm_registries")}
    del variables["ansible_become_password"]
    desk.write(f"{HOME}/key", machine.ssh_key())
    inventory = yaml.safe_load(desk.shell(f"cat {INVENTORY}/hosts.yml").stdout)
    inventory["all"]["hosts"][other.name] = variables
    desk.write(f"{INVENTORY}/hosts.yml", yaml.safe_dump(inventory))

    line = f"serve acme/small --runtime {scenario.registry.address}/standin:1 --name far --yes -l {other.name}"
    assert "Pass -K" in desk.type(line, status=1)
    run = desk.type(f"{line} -K")
    tunnel, curl = (
        next(line for line in run.output.splitlines() if line.startswith(f"  {word} ")) for word in ("ssh", "curl")
    )
    asked = desk.shell(f"{{ {tunnel} >/dev/null 2>&1 & }}; trap 'kill $!' EXIT; {curl} --retry 9 --retry-connrefused")
    assert json.loads(asked.stdout)["model"] == "acme/small"
    desk.type("stop far")
    assert not other.run("docker ps -q").stdout
    desk.type("start far")
    assert [host["ok"] for host in desk.json("status")["hosts"].values()] == [True, True]


@pytest.mark.slow
def test_a_suggested_parser_that_misses_the_real_call_is_replaced(desk):
    desk.shell(f"cp -rL {real_vllm.MODEL} tuned && chmod -R u+w tuned")
    desk.shell("echo -n '{% if false %}<longcat_tool_call>{% endif %}' >>tuned/chat_template.jinja")
    run = desk.type(f"serve ~/tuned --runtime cpu --yes -l {desk.host.name}")
    assert "the tool parser longcat is wrong" in run
    assert yaml.safe_load(written(desk))["vllm_services"]["tuned"]["args"]["tool-call-parser"] == "hermes"
