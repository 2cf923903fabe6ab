"""serve and try, as typed."""

import io

import pytest
import yaml
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.health.report import Check, Report
from ansible_collections.gpufleet.vllm.plugins.module_utils.system import ports
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.hardware import facts
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.hardware.model import Hardware, PciDevice
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.checks import hub_lookup, model_files
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.cli import playbook, trial

from tests.rig import recipes
from tests.unit.suggest import world
from tests.unit.workflows import nodes

CHAT = """\
# What this machine serves
vllm_services:
  chat:  # for everyone
    runtime: old
    model: org/model
    api_key: my-own-key-1234
    args:
      max_model_len: "{{ length }}"
      host: 0.0.0.0
      port: 8000
      gpu-memory-utilization: 0.2
      seed: 1  # lucky
"""
SERVE = "serve --yes --runtime old"


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """A model's name says how large it is, and whether its template names the wrong format of calls."""

    def look_up(spec, *_):
        template = world.XML if "xml" in spec.name else world.HERMES
        gib = 500 if "huge" in spec.name else 1
        return model_files.of_folder(spec, world.model(tmp_path / ("a" * 40), "qwen3-0.6b", gib, template=template))

    monkeypatch.setattr(hub_lookup, "look_up", look_up)
    monkeypatch.setattr(ports, "_listening", lambda: [("127.0.0.1", 8001, "")])


def services(user):
    return yaml.safe_load(user.read())["vllm_services"]


def test_a_name_becomes_a_verified_service_that_site_leaves_alone(user):
    output = user.succeed(f"{SERVE} org/Small-1B")
    assert services(user)["small-1b"]["args"]["tool-call-parser"] == "hermes"
    assert "# download: 1.1 GB" in output
    assert output.splitlines()[-1].startswith("  curl http://127.0.0.1:")
    assert user.is_settled()
    before = user.read()
    assert "Its settings stay" in user.succeed("serve --yes https://huggingface.co/org/Small-1B")
    assert (user.read(), user.fleet.did("start", "stop")) == (before, [])


def test_a_second_service_takes_a_free_port_and_a_key_if_it_is_open(user):
    user.apply(CHAT)
    output = user.succeed(f"{SERVE} org/other -- --host 0.0.0.0")
    other = services(user)["other"]
    assert (other["args"]["port"], other["api_key"], user.fleet.did("stop")) == (8002, "auto", [])
    assert user.read().startswith(CHAT)
    assert ".locks/keys/a/other" in output


def test_flags_for_a_model_that_is_served_change_only_those(user):
    user.apply(CHAT)
    output = user.succeed("serve --yes org/model -- --seed 2")
    assert user.read() == CHAT.replace("seed: 1", "seed: 2")
    assert "my-own-key" not in output
    user.succeed("serve --yes org/model -- --max-model-len 2048")
    assert user.fleet.nodes["a"].flag("max-model-len") == "2048"


def test_a_stopped_service_is_started(user):
    user.apply(CHAT, CHAT + "    state: stopped\n")
    user.succeed("serve --yes org/model")
    assert user.fleet.did("start") == ["a start chat"]


def test_another_model_under_a_services_name_keeps_its_address_and_key(user):
    user.apply(CHAT.replace("8000", "9000"))
    output = user.succeed(f"{SERVE} org/other --name chat")
    (chat,) = services(user).values()
    assert (chat["model"], chat["api_key"]) == ("org/other", "my-own-key-1234")
    assert (chat["args"]["host"], chat["args"]["port"], "seed" in chat["args"]) == ("0.0.0.0", 9000, False)
    assert "my-own-key" not in output


FLAGS = "served-model-name: chat, root-path: /llm, seed: 1}"
KEYS = {
    "in args": "args: {api_key: '{{ key }}', " + FLAGS,
    "in secret_env": "secret_env: {VLLM_API_KEY: '{{ key }}'}\n    args: {" + FLAGS,
}
BARE = "key: my-own-key-1234\nvllm_services:\n  chat:\n    runtime: old\n    model: org/model\n    "


@pytest.mark.parametrize("rest", KEYS.values(), ids=KEYS)
def test_a_replacement_keeps_what_clients_rely_on_wherever_it_is_written(user, rest):
    user.apply(f"{BARE}{rest}\n")
    assert "It drops: seed." in user.succeed(f"{SERVE} org/other --name chat")
    assert (user.read().count("{{ key }}"), user.read().count("my-own-key"), "auto\n" in user.read()) == (1, 1, False)
    assert [user.fleet.nodes["a"].flag(flag) for flag in ("served-model-name", "root-path")] == ["chat", "/llm"]


@pytest.mark.parametrize(
    "rest",
    ["profiles: [keyed]\nvllm_profiles: {keyed: {api_key: '{{ key }}'}}", "args: --api-key {{ key }} --seed 1"],
)
def test_a_replacement_that_would_lose_the_key_is_refused(user, rest):
    user.apply(text := f"{BARE}{rest}\n")
    status, output = user.type(f"{SERVE} org/other --name chat")
    assert (status, "rely on its api_key" in output, user.read()) == (1, True, text)


def test_a_paste_neither_opens_the_service_that_it_replaces_nor_changes_its_runtime(user, tmp_path):
    user.apply(f"{BARE}args: {{seed: 1}}\n")
    (tmp_path / "post.txt").write_text("vllm serve org/model --seed 3\n")
    assert "# download: 1.1 GB" in user.succeed(f"serve --yes {tmp_path}/post.txt")
    assert services(user) == {"chat": {"runtime": "old", "model": "org/model", "args": {"seed": 3, "port": 8000}}}


def test_a_paste_without_a_version_gets_the_suggested_runtime(user, tmp_path):
    (tmp_path / "post.txt").write_text("vllm serve org/model --seed 3\n")
    runtimes = [user.type(f"serve {given}")[1].splitlines()[1] for given in (f"{tmp_path}/post.txt", "org/model")]
    assert (runtimes[0], "runtime:" in runtimes[0]) == (runtimes[1], True)


def test_a_served_model_is_found_and_left_alone_however_it_is_written(user):
    written = "secret_env: {VLLM_API_KEY: '{{ key }}'}\n    args: {model: org/model, host: 0.0.0.0}\n"
    user.apply(text := BARE.replace("model: org/model\n    ", "") + written)
    user.succeed("serve --yes org/model")
    assert (user.read(), user.fleet.did("start", "stop")) == (text, [])


def test_a_service_of_another_inventory_is_not_taken_over(user):
    user.succeed(f"{SERVE} org/model -- --seed 1")
    user.write("host_vars/a.yml", "")
    user.fleet.lock_path("a").unlink()
    status, output = user.type(f"{SERVE} org/model")
    assert (status, "another inventory" in output, user.fleet.did("start", "stop")) == (1, True, []), output


def test_a_port_that_is_taken_is_refused_before_the_question(user):
    user.apply(CHAT + "  idle: {runtime: old, model: org/other, state: stopped}\n")
    status, output = user.type("serve org/other")
    assert (status, "8000" in output, "--yes" in output) == (1, True, False)


def test_a_failed_start_leaves_the_inventory_as_it_was(user):
    user.apply(CHAT)
    user.fleet.nodes["a"].dies_with = "13"
    status, output = user.type(f"{SERVE} org/other -- --seed 13")
    assert (status, "died while starting" in output, "curl" in output) == (2, True, False)
    assert (user.read(), user.is_settled()) == (CHAT, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{SERVE} org/huge", "To replace a service, pass --name"),
        (f"{SERVE} org/other -- --api-key sk-mine", "plain text"),
        (f"{SERVE} org/other --name 'my model'", "--name should be"),
        (f"{SERVE} recipe.yaml/a/b", "is not a model"),
        ("serve --runtime old org/other", "Pass --yes"),
        ("try --yes org/other --name chat", "another --name"),
    ],
)
def test_refusals_touch_nothing(user, monkeypatch, line, message):
    user.apply(CHAT)
    monkeypatch.setattr("sys.stdin", io.StringIO())
    before = user.fleet.files()
    status, output = user.type(line)
    assert (status, message in output, user.fleet.files() == before) == (1, True, True), output


def test_one_of_several_hosts_must_be_named(user):
    user.add("b")
    assert "as in -l a" in user.type(f"{SERVE} org/other")[1]
    user.succeed(f"{SERVE} org/other -l b")
    assert user.fleet.did("start") == ["b start other"]


def test_the_plan_names_other_edits_that_the_run_applies(user):
    user.apply(CHAT)
    assert "your edits" not in user.succeed(f"{SERVE} org/other")
    user.write("host_vars/a.yml", user.read().replace("seed: 1", "seed: 2"))
    assert "also applies your edits of chat," in user.succeed(f"{SERVE} org/third")
    user.succeed("stop chat")
    assert "stopped by hand: chat." in user.succeed("serve --yes org/third")


@pytest.fixture
def calls_like_hermes(user, monkeypatch):
    node = user.fleet.nodes["a"]

    def verify(*_, **__):
        if (parser := node.flag("tool-call-parser", "xml")) == "hermes":
            return Report([Check("tools", "passed")])
        reply = '<tool_call> {"name": "get_weather", "arguments": {"city": "Paris"}} </tool_call>'
        evidence = f"the call stayed in the content as `{reply}`; set tool-call-parser to the one on the model's card"
        return Report([Check("tools", "failed", f"the tool parser {parser} is wrong for this model: {evidence}")])

    for owner, attribute in nodes.places_of("client.health.verify.verify")[1]:
        monkeypatch.setattr(owner, attribute, verify)


def test_a_suggested_parser_that_misses_the_call_is_replaced_and_a_named_one_is_not(user, calls_like_hermes):
    status, output = user.type(f"{SERVE} org/xml -- --tool-call-parser qwen3_coder")
    assert (status, "Trying that one" in output) == (2, False)
    assert "qwen3_coder is wrong" in user.succeed(f"{SERVE} org/xml")
    assert (services(user)["xml"]["args"]["tool-call-parser"], user.is_settled()) == ("hermes", True)


def test_a_paste_gets_a_free_port_and_none_of_its_authors_secrets(user, tmp_path):
    user.apply(CHAT)
    paste = "HF_TOKEN=hf_abcdefghijklmnopqrstuvwxyz vllm serve org/other \\\r\n  --api-key sk-theirs --seed 3\r\n"
    (tmp_path / "post.txt").write_bytes(paste.encode("utf-8-sig"))
    output = user.succeed(f"{SERVE} {tmp_path}/post.txt -- --seed 4")
    args = {"host": "0.0.0.0", "seed": 4, "port": 8002}
    assert services(user)["other"] == {"runtime": "old", "model": "org/other", "api_key": "auto", "args": args}
    assert ("sk-theirs" in output, "hf_abc" in output, user.is_settled()) == (False, False, True)


def test_one_of_a_pastes_launches_must_be_chosen(user, tmp_path):
    (tmp_path / "post.txt").write_text("vllm serve org/one --seed 1\nvllm serve org/two --seed 2\n")
    assert "several launches: 1. one, 2. two" in user.type(f"{SERVE} {tmp_path}/post.txt")[1]
    user.succeed(f"{SERVE} {tmp_path}/post.txt --launch 2")
    assert user.fleet.did("start") == ["a start two"]


def test_a_pastes_cache_is_searched_for_the_weights(user, tmp_path, monkeypatch):
    given = []
    monkeypatch.setattr(playbook, "run", lambda name, arguments, hosts, variables, **_: given.append(variables) or 2)
    (tmp_path / "post.txt").write_text("docker run -v /mnt/hf:/root/.cache/huggingface vllm/vllm-openai org/one")
    user.type(f"serve --yes {tmp_path}/post.txt")
    assert given == [{"vllm_hf_caches": ["/mnt/hf"]}]


def test_try_says_what_it_may_stop_and_writes_nothing(user, monkeypatch):
    user.apply(CHAT)
    asked = []
    monkeypatch.setattr(trial, "run", lambda _, *rest: asked.extend(rest) or 0)
    assert "the memory of chat" in user.succeed("try --yes --runtime old --for 20m org/model")
    host, name, service, seconds, *_ = asked
    assert (host, name, service["model"], seconds, user.read()) == ("a", "model", "org/model", 1200, CHAT)


@pytest.fixture
def recipe(tmp_path):
    mod = {"run.sh": "cp t.jinja $WORKSPACE_DIR/own.jinja\n", "t.jinja": "{{ messages }}"}
    return recipes.catalogue(tmp_path / "catalogue", "any/image:1", "org/model", "--chat-template own.jinja", own=mod)


def test_a_recipes_files_enter_the_inventory_only_with_its_service(user, recipe, monkeypatch):
    assert user.type(f"serve --runtime old {recipe}")[0] == 1
    with monkeypatch.context() as patch:
        patch.setattr(playbook, "run", lambda *_, **__: 2)
        assert user.type(f"{SERVE} {recipe}")[0] == 2
        patch.setattr(trial, "run", lambda _, host, name, service, *rest: print(service["args"]["chat-template"]) or 0)
        tried = user.succeed(f"try --yes --runtime old {recipe}").splitlines()[-1]
    assert (user.read(tried), list(user.folder.glob(".files/*"))) == ("{{ messages }}", [])
    user.succeed(f"{SERVE} {recipe}")
    assert (user.read(services(user)["imported"]["args"]["chat-template"]), user.is_settled()) == (
        "{{ messages }}",
        True,
    )


def test_a_recipe_is_not_served_without_its_mods_or_its_hosts(user, tmp_path):
    recipe = recipes.catalogue(tmp_path / "one", "any/image:1", "org/model", fix="patch -p1 < fix.diff")
    assert "adds mods to its image" in user.type(f"{SERVE} {recipe}")[1]
    plan = user.type(f"serve --runtime other/image:2 {recipe}")[1]
    assert ("base: other/image:2" in plan, "| patch -p1 < fix.diff" in plan, "Pass --yes" in plan) == (True,) * 3
    recipe = recipes.catalogue(tmp_path / "two", "any/image:1", "org/model", "-tp 2")
    assert "needs 2 hosts" in user.type(f"{SERVE} {recipe}")[1]
    user.add("b")
    assert "nodes: [b, a]" in user.type(f"serve --runtime old {recipe} --nodes b,a")[1]


def test_a_gpu_without_its_driver_gets_no_settings_for_a_cpu(user, monkeypatch):
    played = []
    monkeypatch.setattr(facts, "read", lambda: Hardware(pci_gpus=[PciDevice("0000:01:00.0")]))
    monkeypatch.setattr(playbook, "run", lambda name, *_, **__: played.append(name) or 2)
    assert (user.type("serve --yes org/small")[0], played) == (2, ["_driver"])
    status, output = user.type("try --yes org/small")
    assert (status, "without a working driver" in output, played) == (1, True, ["_driver"])
    user.type("serve --yes org/small --runtime vllm/vllm-openai-cpu:v0.36.0")
    assert played == ["_driver", "site"]
