"""`vllm-fleet tune --for chat` and its playbook, with servers whose flags say how fast they are."""

import json
from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.bench import answers
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.bench.results import (
    Answers,
    Measurement,
    Point,
    Tokens,
)
from ansible_collections.gpufleet.vllm.plugins.module_utils.operations.compare import tune as on_node
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.state import starts
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.switch.baseline import SpeedCheck
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.checks import combinations

SERVICE = "vllm_services:\n  chat:\n    runtime: new\n    model: org/model  # mine\n"
TUNE = "vllm-fleet tune chat --for chat --yes"


@pytest.fixture
def servers(fleet, monkeypatch):
    """What float32 does, and what any draft does. A measurement takes a minute."""
    known = SimpleNamespace(float32=2, drafts=0.5, context=4096, answer=-1, now=0, loads=[], meanwhile=lambda: None)

    def measure(speed_check, entry, load):
        known.now += 60
        known.loads.append(load)
        known.meanwhile()
        speed_check.progress("measuring")
        assert entry.launch.health.memory_guard
        is_float = fleet.node.flag("dtype") == "float32"
        speed = 10 * (known.float32 if is_float else 1) * (known.drafts if fleet.node.flag("speculative-config") else 1)
        points = [Point(64, 1, 64, 8, ttft=[1 / speed], decode=[speed], kind=kind) for kind in load.kinds]
        return Measurement("noon", "org/model", points, context=known.context if is_float else 4096)

    def ask(server, weights):
        value = known.answer if fleet.node.flag("dtype") else -1
        return Answers(read=[Tokens(["a"], [{"a": value}])]) if known.answer else Answers(lacks="it has none")

    monkeypatch.setattr(SpeedCheck, "measure", measure)
    monkeypatch.setattr(answers, "ask", ask)
    monkeypatch.setattr(on_node, "time", SimpleNamespace(monotonic=lambda: known.now))
    return known


def test_a_confirmed_gain_is_printed_reported_and_on_request_applied(user, fleet, servers):
    user.apply(SERVICE)
    said = user.succeed(TUNE)
    assert "dtype=float32 is 2.00 times as fast" in said
    assert "Its answers: same" in said
    assert (user.read(), fleet.nodes["a"].flag("dtype"), user.is_settled()) == (SERVICE, None, True)
    assert len(list(fleet.nodes["a"].home.glob("services/chat/*/secrets*"))) == 1, "no candidate's are left"
    user.succeed(f"vllm-fleet report -o {user.folder / 'report.html'}")
    assert "2.00 times as fast" in user.read("report.html")

    user.succeed(f"{TUNE} --apply")
    assert user.read() == f"{SERVICE}    args:\n      dtype: float32\n"
    assert (fleet.nodes["a"].flag("dtype"), user.is_settled()) == ("float32", True)


@pytest.mark.parametrize(
    ("change", "said"),
    [({"float32": 1.02}, "nothing to gain"), ({"answer": -3}, "worse"), ({"context": 2048}, "Its context is 2048")],
)
def test_what_is_no_gain_changes_nothing(user, fleet, servers, change, said):
    user.apply(SERVICE)
    vars(servers).update(change)
    lock, output = user.read(".locks/a.yml"), user.succeed(f"{TUNE} --apply")
    assert (said in output, "stays as it is" in output) == (True, True)
    assert (user.read(), user.read(".locks/a.yml"), user.is_settled()) == (SERVICE, lock, True)


def test_a_context_that_differs_as_between_any_two_starts_is_no_loss(user, servers):
    user.apply(SERVICE)
    servers.context = 4080
    assert "2.00 times as fast" in user.succeed(TUNE)


def test_a_service_without_the_memory_guard_is_not_stopped(user, fleet, servers):
    user.apply(f"{SERVICE}    health: {{memory_guard: false}}\n")
    fleet.forget()
    assert "memory_guard off" in user.type(TUNE)[1]
    assert fleet.did("start", "stop") == []


def test_the_question_names_what_cannot_start_on_demand_meanwhile(user, fleet, servers):
    user.apply(SERVICE)
    user.write(
        "host_vars/a.yml",
        f"{SERVICE}  rare: {{runtime: new, model: org/model, state: on_demand, args: {{port: 81}}}}\n",
    )
    assert "On demand, rare cannot start meanwhile" in user.type("vllm-fleet tune chat --for chat")[1]


def test_an_edit_that_is_not_applied_yet_is_not_tuned(user, fleet, servers):
    user.apply(SERVICE)
    user.write("host_vars/a.yml", SERVICE.replace("org/model", "org/other"))
    assert "apply` first" in user.type(TUNE)[1]


def test_a_gain_whose_answers_are_not_known_is_not_applied(user, servers):
    user.apply(SERVICE)
    servers.answer = 0
    status, said = user.type(f"{TUNE} --apply")
    assert (status, "2.00 times" in said, "Nothing was applied" in said, user.read()) == (1, True, True, SERVICE)


def test_a_service_that_was_edited_meanwhile_is_left_alone(user, servers):
    user.apply(SERVICE)
    servers.meanwhile = lambda: user.write("host_vars/a.yml", f"{SERVICE}    args: {{seed: 1}}\n")
    assert "has been edited" in user.type(f"{TUNE} --apply")[1]
    assert "float32" not in user.read()


def test_a_profiles_speculation_is_taken_away_and_a_flag_keeps_one_spelling(user, fleet, servers):
    profile = "vllm_profiles: {p: {args: {speculative-config: {method: ngram, num_speculative_tokens: 2}}}}\n"
    user.apply(f"{profile}{SERVICE}    profiles: [p]\n    args: {{--dtype: bfloat16}}\n")
    user.succeed(f"{TUNE} --apply")
    assert [fleet.nodes["a"].flag(name) for name in ("dtype", "speculative-config")] == ["float32", None]


def test_a_step_that_check_refuses_costs_no_start(user, fleet, servers, monkeypatch):
    def refuse(service, version, present, at):
        if "dtype" in service.args:
            at.error("cannot work.")

    user.apply(SERVICE)
    monkeypatch.setattr(combinations, "check_combinations", refuse)
    assert "dtype=float32 is left out" in user.succeed(TUNE)
    assert len(servers.loads) == 3, "the service twice, and one draft"


def test_a_later_run_takes_the_results_of_one_whose_controller_has_gone(user, fleet, servers):
    user.apply(SERVICE)
    node = fleet.nodes["a"]
    node.is_lost_at = "watch"
    assert user.type(TUNE)[0]
    fleet.end_jobs()
    assert node.servers["chat"].entry == node.kept["chat"]
    node.is_lost, node.is_lost_at = False, None
    fleet.forget()
    made = len(servers.loads)
    assert f"{made} starts took {made}m00s" in user.succeed(TUNE)
    assert fleet.did("start", "stop") == []


def test_a_start_that_would_overrun_the_budget_is_broken_off(user, fleet, servers):
    user.apply(SERVICE)
    said = user.type(f"{TUNE} --budget 90s")[1]
    assert ("within the time budget" in said, "Restored and verified chat" in said) == (True, True)


def test_nothing_stops_without_consent_in_check_mode_or_for_a_budget_that_cannot_do(user, fleet, servers, monkeypatch):
    fleet.serving("a")
    assert "vllm_allow_downtime=true" in fleet.run("tune").output
    assert "would try for chat: dtype=float32; ngram" in fleet.succeed("tune", check_mode=True).output
    assert "such as 90m" in fleet.run("tune", vllm_tune_budget=4, vllm_allow_downtime=True).output
    monkeypatch.setattr(starts, "read", lambda revision: [starts.Start(0, {"weights": 600})])
    assert "well above 104m" in fleet.run("tune", vllm_tune_budget="1h", vllm_allow_downtime=True).output
    assert fleet.events == []


def test_own_prompts_are_sent_and_written_nowhere(user, fleet, servers, tmp_path_factory):
    (path := tmp_path_factory.mktemp("own") / "mine.jsonl").write_text(json.dumps({"prompt": "heron {{ x }}"}))
    user.apply(SERVICE)
    said = user.succeed(f"{TUNE} --prompts {path}")
    assert servers.loads[0].prompts == [{"messages": [{"role": "user", "content": "heron {{ x }}"}]}]
    assert "heron" not in said
    assert not [file for file in fleet.folder.rglob("*") if file.is_file() and b"heron" in file.read_bytes()]
    user.apply(f"{SERVICE}    args: {{enable-log-requests: true}}\n")
    assert "into its log" in user.type(f"{TUNE} --prompts {path}")[1]


def test_a_service_that_apply_cannot_edit_is_refused_before_it_is_stopped(user, fleet, servers):
    user.add("b")
    user.apply(user.read("group_vars/all.yml") + SERVICE, file="group_vars/all.yml")
    fleet.forget()
    status, said = user.type(f"{TUNE} -l a --apply")
    assert (status, fleet.did("start", "stop")) == (1, [])
    assert ("b would change too" in said, "Leave --apply out" in said, "Add or change" in said) == (True, True, False)
