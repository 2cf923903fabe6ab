"""history, rollback, disk and remove, as typed: on real inventory files, and with fake nodes."""

import functools
import json
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.gateway import routes
from ansible_collections.gpufleet.vllm.plugins.module_utils.system import facts, gpus
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.layout import Layout
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.inventory import yaml_text

from tests.unit.workflows.nodes import places_of
from tests.unit.workflows.user import COMMON

CHAT = """\
vllm_services:
  chat:  # for everyone
    runtime: old
    model: org/model
    gpus: none
    api_key: auto
    args:
      max_model_len: "{{ length }}"
      seed: 1  # lucky
"""
EMBED = "  embed: {runtime: old, model: org/embed, gpus: none, args: {port: 8001}}\n"


def seed(number, text=CHAT):
    return text.replace("seed: 1", f"seed: {number}")


@pytest.mark.parametrize(
    "later",
    [
        seed(2),
        CHAT.replace("runtime: old", "runtime: new").replace("org/model", "org/other"),
        CHAT + "      port: 8005\n      compilation-config.mode: 3\n    env: {A: b}\n    health: {memory_guard: 1G}\n",
        CHAT + "    state: stopped\n",
    ],
    ids=["flag", "runtime and model", "added keys", "stopped"],
)
def test_a_rollback_gives_the_file_back_as_it_was(user, later):
    user.apply(CHAT, later)
    assert "host_vars/a.yml" in user.succeed("rollback")
    assert user.read() == CHAT
    assert user.is_settled()


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (CHAT, CHAT.replace("      seed: 1  # lucky\n", "    profiles: [eager]\n")),
        (CHAT, CHAT[: CHAT.index("    args")] + "    args: --max-model-len 4096 --seed 2\n"),
        (CHAT + "      compilation-config: {mode: 3}\n", CHAT + """      compilation-config: '{"mode": 2}'\n"""),
        (CHAT + """      hf-overrides: '{"a": null, "b": {"c": 1}}'\n""", CHAT),
        (CHAT.replace("old", "{wheel: vllm==0.12.0}"), CHAT),
        (CHAT + EMBED, "vllm_services:\n" + EMBED),
        (CHAT, CHAT + EMBED),
        (CHAT + "      host: 0.0.0.0\n", "vllm_services: {}\n"),
    ],
    ids=["profile", "command line", "JSON", "null", "unnamed runtime", "removed", "added", "none left"],
)
def test_after_a_rollback_site_changes_nothing(user, first, later):
    user.apply(first)
    servers = {name: server.entry for name, server in user.fleet.nodes["a"].servers.items()}
    user.apply(later)
    user.succeed("rollback")
    assert {name: server.entry for name, server in user.fleet.nodes["a"].servers.items()} == servers
    assert user.is_settled()


def test_an_edited_runtime_that_another_host_shares_is_left_alone(user):
    user.add("b")
    user.write("host_vars/b.yml", CHAT)
    user.apply(CHAT)
    user.apply(edited := COMMON.replace("0.13.0", "0.15.0"), file="group_vars/all.yml")
    user.succeed("rollback -l a")
    assert (user.read("group_vars/all.yml"), user.read("host_vars/b.yml")) == (edited, CHAT)
    assert user.read() == CHAT.replace("old", "{wheel: vllm==0.13.0}")
    assert user.is_settled()


def test_a_moved_tag_goes_back_without_an_edit_and_a_follower_only_with_its_original(user):
    user.add("b")
    user.write("host_vars/b.yml", "vllm_like: a\n")
    user.apply(CHAT)
    user.fleet.upstream.commit = "b" * 40
    assert not user.play("site", ["a"], vllm_update="chat").failed
    user.apply(CHAT)
    status, output = user.type("rollback -l b")
    assert (status, "-l a,b" in output, user.fleet.events) == (1, True, [])
    user.succeed("rollback -l a,b")
    assert (user.read(), user.read("host_vars/b.yml")) == (CHAT, "vllm_like: a\n")
    assert user.is_settled()
    assert user.fleet.pins("b").models["model"]["commit"] == "a" * 40


def test_replicas_from_a_group_go_back_together_or_not_at_all(user):
    user.add("b")
    user.apply(COMMON + CHAT, COMMON + seed(2), file="group_vars/all.yml")
    status, output = user.type("rollback -l a")
    assert (status, "b would change too" in output, "seed: 1" in output, user.fleet.events) == (1, True, True, [])
    user.succeed("rollback")
    assert user.read("group_vars/all.yml") == COMMON + CHAT
    assert user.is_settled()
    user.succeed("rollback -l a --node-only")
    assert (user.fleet.nodes["a"].flag("seed"), user.read("group_vars/all.yml")) == ("2", COMMON + CHAT)


def test_one_service_goes_back_past_the_changes_of_others_whose_edits_wait(user):
    other = EMBED.replace("8001", "8002")
    user.apply(CHAT + EMBED, seed(2) + EMBED, seed(2) + other, seed(2) + EMBED)
    user.write("host_vars/a.yml", seed(2) + other)
    user.succeed("rollback chat")
    assert user.fleet.did("stop", "start") == ["a stop chat", "a start chat"]
    assert user.read() == CHAT + other


def test_an_old_state_gets_todays_key(user):
    keyed = CHAT.replace("auto", "leaked-key")
    user.apply(keyed, *(seed(number, keyed).replace("leaked", "fresh") for number in (2, 3, 4)))
    user.succeed("rollback --to 1")
    node = user.fleet.nodes["a"]
    assert (node.flag("seed"), user.read()) == ("1", keyed.replace("leaked", "fresh"))
    assert not any("leaked-key" in path.read_text() for path in node.home.rglob("secrets.json"))
    assert user.is_settled()


def test_a_rollback_that_cannot_last_or_fails_leaves_everything(user):
    user.apply(CHAT.replace("auto", "my-own-key"), "vllm_services: {}\n")
    status, output = user.type("rollback")
    assert (status, "Also give chat its api_key" in output, "my-own-key" in output) == (1, True, False)
    user.apply(CHAT.replace("auto", "my-own-key"), later := seed(2).replace("auto", "my-own-key"))
    user.fleet.nodes["a"].dies_with = "1"
    status, output = user.type("rollback")
    assert (status, "was taken back" in output, user.read()) == (2, True, later)
    for line, cause in [("--to 9", "no state 9. It keeps 1 to 4"), ("--to 0", "--to should"), ("chta", "no service")]:
        assert cause in user.type(f"rollback {line}")[1]


def test_the_edit_stays_when_the_node_is_lost_in_its_switch(user):
    user.apply(CHAT, seed(2))
    user.fleet.nodes["a"].is_lost_at = "watch"
    assert "The edit stays" in user.type("rollback")[1]
    user.fleet.nodes["a"].is_lost, user.fleet.nodes["a"].is_lost_at = False, None
    assert not user.play("site").failed
    assert (user.fleet.nodes["a"].flag("seed"), user.fleet.did("stop")) == ("1", [])


def test_a_state_whose_port_another_service_has_now_is_refused(user):
    user.apply(CHAT, "vllm_services:\n" + EMBED.replace("8001", "8000"))
    assert "both have port 8000" in user.type("rollback chat")[1]


def test_a_share_that_a_spark_no_longer_has_is_refused(user, monkeypatch):
    observe, found = facts.observe, [gpus.Gpu("0", "GPU-0", "NVIDIA GB10", "12.1", 0)]

    @functools.wraps(observe)
    def on_a_spark(node, hardware=None):
        seen = observe(node, hardware)
        return replace(seen, gpus=found, site=replace(seen.site, has_gpus=True))

    for owner, attribute in places_of("system.facts.observe")[1]:
        monkeypatch.setattr(owner, attribute, on_a_spark)
    monkeypatch.setattr(gpus, "present", lambda: found)
    chat = "vllm_services:\n  chat: {runtime: old, model: org/model, args: {gpu-memory-utilization: 0.7}}\n"
    embed = "  embed: {runtime: old, model: org/embed, args: {port: 8001, gpu-memory-utilization: 0.29}}\n"
    user.apply(chat, later := chat.replace("0.7", "0.4") + embed)
    status, output = user.type("rollback chat")
    assert (status, "a Spark freezes when" in output, user.fleet.did("stop"), user.read()) == (2, True, [], later)


def test_history_hides_what_has_become_a_secret(user):
    user.apply(CHAT + "    env: {DB_LOGIN: open-sesame}\n", CHAT + "    secret_env: {DB_LOGIN: open-sesame}\n")
    assert "open-sesame" not in user.succeed("history") + user.succeed("history --json")


@pytest.mark.parametrize("how", ["text", "command"])
def test_the_playbooks_advice_can_be_pasted(user, how):
    user.apply(CHAT, seed(2), CHAT.replace("      seed: 1  # lucky\n", "    profiles: [eager]\n").replace("old", "new"))
    advice = user.play("rollback", vllm_rollback_service="chat", vllm_rollback_to=1).output
    text, rest = advice.split("other services:\n")[1].split("\na: ", 1)
    if how == "text":
        user.write("host_vars/a.yml", text)
        assert yaml_text.load(text)["vllm_services"]["chat"]["runtime"] == "old"
    else:
        user.succeed(rest.splitlines()[1])
        assert user.fleet.did("stop") == []
    assert user.is_settled()


def test_history_says_what_changed_and_what_is_gone(user):
    user.apply(CHAT.replace("org/model", "org/first"), CHAT + EMBED, seed(2) + EMBED)
    user.succeed("remove org/first --delete-weights --yes")
    states = json.loads(user.succeed("history --json"))["a"]
    assert [(item["number"], item["missing"], item["current"]) for item in states] == [
        (1, ["org/first"], False),
        (2, [], False),
        (3, [], True),
    ]
    assert states[2]["changes"] == ["chat: seed 1 -> 2"]
    assert [item["number"] for item in json.loads(user.succeed("history embed --json"))["a"]] == [2]
    assert "lacks org/first" in user.succeed("history")
    assert "Did you mean chat" in user.type("history chta")[1]


def test_remove_applies_no_other_edit_and_can_be_undone(user):
    user.apply(CHAT + EMBED)
    user.write("host_vars/a.yml", seed(2) + EMBED)
    assert "Pass --yes" in user.type("remove embed")[1]
    user.succeed("remove embed --yes")
    assert (user.fleet.did("stop", "start"), user.read(), user.weights()) == (
        ["a stop embed"],
        seed(2),
        ["embed", "model"],
    )
    user.write("host_vars/a.yml", CHAT)
    assert user.is_settled()
    user.succeed("rollback")
    assert user.fleet.did("download", "start") == ["a start embed"]
    assert user.is_settled()


def test_deleted_weights_come_back_with_a_rollback(user):
    user.apply(CHAT)
    assert "downloads them again" in user.succeed("remove chat --delete-weights --yes")
    assert (user.weights(), user.read(), user.fleet.nodes["a"].servers) == ([], "vllm_services: {}\n", {})
    assert user.is_settled()
    user.succeed("rollback")
    assert user.fleet.did("download", "start") == ["a download model", "a start chat"]
    assert user.is_settled()


@pytest.mark.parametrize(
    ("applied", "waiting", "holder"),
    [
        (EMBED.replace("org/embed", "org/model"), "", "embed"),
        ("", EMBED.replace("org/embed", "org/model"), "embed (not applied yet)"),
        ("", "vllm_models: [org/model]\n", "vllm_models"),
    ],
)
def test_weights_that_something_else_needs_stay(user, applied, waiting, holder):
    user.apply(CHAT + applied)
    user.write("host_vars/a.yml", CHAT + applied + waiting)
    assert f"it is held by {holder}." in user.succeed("remove chat --delete-weights --yes")
    assert user.type("remove org/model --delete-weights --yes")[0] == 1
    assert user.weights() == ["model"]


def test_weights_can_be_deleted_after_their_service_has_gone(user):
    user.apply(CHAT + EMBED)
    user.succeed("remove embed --yes")
    user.succeed("remove embed --delete-weights --yes")
    assert user.weights() == ["model"]


def test_remove_takes_replicas_only_by_name_and_ranks_together(user):
    user.add("b")
    user.write("host_vars/b.yml", CHAT)
    user.apply(CHAT)
    assert "-l a,b" in user.type("remove chat --yes")[1]
    user.succeed("remove chat --yes -l a,b")
    spanning = CHAT + "      tensor-parallel-size: 2\n    nodes: [a, b]\n"
    user.apply(spanning, seed(2, spanning))
    user.succeed("rollback chat")
    assert ([node.flag("seed") for node in user.fleet.nodes.values()], user.is_settled()) == (["1", "1"], True)
    assert "stop together" in user.type("remove chat --yes -l a")[1]
    user.succeed("remove chat --yes")
    assert (sorted(user.fleet.did("stop")), user.is_settled()) == (["a stop chat", "b stop chat"], True)


def test_disk_names_what_holds_each_model(user):
    user.apply(*(CHAT.replace("org/model", f"org/{name}") for name in ("first", "second", "third")))
    items = json.loads(user.succeed("disk --json"))["a"]["items"]
    models = {Path(item["name"]).parent.name: item for item in items if item["kind"] == "model"}
    assert {name: (item["size"], item["holders"]) for name, item in models.items()} == {
        "first": (9, []),
        "second": (9, [{"name": "chat", "why": "for a rollback"}]),
        "third": (9, [{"name": "chat", "why": "started"}]),
    }
    advice = next(line for line in user.succeed("disk").splitlines() if "one model" in line)
    user.succeed(advice.partition("model: ")[2] + " --yes")
    assert user.weights() == ["second", "third"]


def test_a_change_that_was_kept_although_it_failed_leaves_the_inventory_too(user):
    floored = CHAT + "    speed: {floor: 100}\n" + EMBED  # a fake server is as fast as its seed
    user.apply(fast := seed(200, floored))
    user.write("host_vars/a.yml", floored)
    assert user.play("site", vllm_keep_failed=True).failed
    user.succeed("rollback")
    assert (user.read(), user.fleet.nodes["a"].flag("seed"), user.is_settled()) == (fast, "200", True)


def test_a_host_that_another_is_like_can_change_and_go_back(user):
    user.add("b")
    user.write("host_vars/b.yml", "vllm_like: a\n")
    user.apply(CHAT)
    user.write("host_vars/a.yml", seed(2, CHAT))
    user.succeed("apply -l a")
    assert "which b will follow at the next apply" in user.succeed("rollback chat")
    assert (user.read(), user.fleet.did("start"), user.is_settled()) == (CHAT, ["a start chat"], True)


def test_a_follower_can_lose_a_service_alone_and_get_it_back(user):
    user.add("b")
    user.write("host_vars/b.yml", "vllm_like: a\n")
    user.apply(CHAT + EMBED)
    assert "b has vllm_like: a" in user.type("remove embed --yes -l a")[1]
    user.succeed("remove embed --yes -l b")
    assert (user.fleet.did("stop"), user.read(), user.is_settled()) == (["b stop embed"], CHAT + EMBED, True)
    user.succeed("rollback -l b")
    assert (user.fleet.did("start"), user.is_settled()) == (["b start embed"], True)
    assert "embed" not in user.read("host_vars/b.yml")


def test_a_key_in_a_command_line_is_neither_spelt_out_nor_shown(user):
    line = CHAT[: CHAT.index("    api_key")] + '    args: "--api-key {{ key }} --seed: 1"\nkey: sk-hidden-1234\n'
    user.apply(*(seed(number, line).replace("seed:", "seed") for number in (1, 2)))
    status, output = user.type("rollback")
    assert (status, "as a mapping" in output, "sk-hidden" in output + "".join(user.read().splitlines()[:-1])) == (
        1,
        True,
        False,
    )


def test_the_gateway_forgets_a_removed_service(user):
    user.apply(CHAT + EMBED + "vllm_gateway: {api_key: gateway-key-1234}\n")
    assert "vllm_gateway: {state: absent}" in user.type("remove gateway --yes")[1]
    user.succeed("remove embed --yes")
    assert [item.label for item in routes.read(Layout(user.fleet.nodes["a"].home)).replicas] == ["a/chat"]
    assert (user.fleet.did("stop"), user.is_settled()) == (["a stop embed"], True)
