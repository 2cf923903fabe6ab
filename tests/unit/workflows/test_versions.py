"""`outdated`, `upgrade` and `bisect`, with servers whose builds say how they behave."""

import json
from dataclasses import dataclass, field

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts import builds, kinds
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.images import buildkit, image
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.bench import answers
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.bench.results import (
    Answers,
    Measurement,
    Point,
    Tokens,
)
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import files
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving import staging
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.control.servers import FailedChecks, Servers
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.switch.baseline import SpeedCheck
from ansible_collections.gpufleet.vllm.plugins.module_utils.system import headroom
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.cli import bisect

from tests.unit.workflows.test_on_demand import without_a_front

__all__ = ["without_a_front"]

SERVICE = "vllm_services:\n  chat:\n    runtime: old  # mine\n    model: org/model\n"
MOVING = SERVICE.replace("old", "{wheel: vllm}")
COMMITS = [f"{number:02}" + "c" * 38 for number in range(64)]
BISECT = f"vllm-fleet bisect chat --good {COMMITS[0]} --bad {COMMITS[-1]} --yes"


@dataclass
class Builds:
    releases: list = field(default_factory=lambda: ["0.12.0", "0.13.0", "0.14.0"])
    faults: dict = field(default_factory=dict)  # by version: dies, check, worse, mute, or its speeds start by start
    missing: set = field(default_factory=set)
    most_environments: int = 0

    def plant(self, first, fault):
        self.faults |= {f"0.14.0.dev{number}": fault for number in range(first, 64)}


def version_of(entry):
    return kinds.load(entry.record.runtime).versions["vllm"]


@pytest.fixture
def index(fleet, monkeypatch):
    made, start = Builds(), Servers.start

    def releases(node, pin):
        if not made.releases:
            raise FleetError("The index is down.")
        return made.releases

    def at_commit(node, pin, index, commit):
        if (number := int(commit[:2])) in made.missing:
            raise builds.Missing("The commit has no wheel.")
        return builds.at(pin, f"0.14.0.dev{number}")

    def started(servers, entry, *more, **options):
        made.most_environments = max(made.most_environments, len(environments(fleet)))
        report, fault = start(servers, entry, *more, **options), made.faults.get(version_of(entry))
        if fault == "dies":
            raise FleetError("KeyError on gpu01.corp.example in /home/ada/private/x.py, with key-of-the-user")
        if fault == "check":
            raise FailedChecks("chat", "tools: no call")
        return report

    def measure(check, entry, load):
        fault = made.faults.get(version_of(entry))
        speeds = [float((fault.pop(0) if fault[1:] else fault[0]) if isinstance(fault, list) else 100)] * 3
        return Measurement("noon", "org/model", [Point(512, 1, decode=speeds, is_disturbed=False)])

    def ask(server, weights):
        fault = made.faults.get(version_of(fleet.node.servers["chat"].entry))
        said = Tokens(["a"], [{"a": -2 if fault == "worse" else -1}])
        return Answers(lacks="it gives no log-probabilities") if fault == "mute" else Answers(read=[said])

    monkeypatch.setattr(builds, "_releases", releases)
    monkeypatch.setattr(builds, "at_commit", at_commit)
    monkeypatch.setattr(bisect, "commits", lambda *_: {name: f"Change {name[:2]} (#1)" for name in COMMITS})
    monkeypatch.setattr(Servers, "start", started)
    monkeypatch.setattr(Servers, "start_idle", lambda servers, entry: servers.supervisor.start(entry))
    monkeypatch.setattr(SpeedCheck, "measure", measure)
    monkeypatch.setattr(answers, "ask", ask)
    return made


@pytest.fixture
def starts(fleet, monkeypatch):
    """Of every playbook of a command."""
    seen, note = [], fleet.note
    monkeypatch.setattr(fleet, "note", lambda verb, what: (verb == "start" and seen.append(what), note(verb, what)))
    return seen


def environments(fleet):
    return [path for path in (fleet.nodes["a"].home / "envs").iterdir() if path.is_dir()]


def serving(fleet, host="a"):
    return version_of(fleet.nodes[host].servers["chat"].entry)


def state(user):
    return {path: path.read_bytes() for path in user.folder.rglob("*.yml")}, user.fleet.nodes["a"].kept.copy()


def test_outdated_names_what_is_newer_and_the_flags_that_it_breaks(user, fleet, index):
    user.apply(SERVICE + "    args: {swap-space: 4, max-model-len: 2048}\n")
    index.releases.remove("0.14.0")
    assert "All is current." in user.succeed("vllm-fleet outdated")
    index.releases += ["0.36.0", "0.9.2", "0.37.0rc1"]
    fleet.upstream.commit = "b" * 40
    runtime, model = json.loads(user.succeed("vllm-fleet outdated --json"))["a"]
    assert [(item["now"], item["newest"]) for item in (runtime, model)] == [("0.13.0", "0.36.0"), ("a" * 12, "b" * 12)]
    assert [line.partition(":")[0] for line in runtime["breaks"]] == ["args.swap-space"]


def test_what_could_not_be_asked_is_not_called_current(user, index):
    user.apply(SERVICE)
    index.releases = []
    status, said = user.type("vllm-fleet outdated")
    assert (status, "The index is down." in said, "All is current" in said) == (1, True, False)
    assert "not known" in user.type("vllm-fleet upgrade chat --yes")[1]


@pytest.mark.parametrize("extra", ["", "    state: on_demand\n"])
def test_a_named_runtime_with_one_user_is_edited_where_it_stands(user, fleet, index, extra):
    user.apply(SERVICE + extra)
    common = user.read("group_vars/all.yml")
    user.succeed("vllm-fleet upgrade chat --yes")
    assert (user.read(), user.read("group_vars/all.yml")) == (SERVICE + extra, common.replace("0.13.0", "0.14.0"))
    assert (serving(fleet), user.is_settled()) == ("0.14.0", True)
    assert "nothing newer" in user.succeed("vllm-fleet upgrade chat")
    user.succeed("vllm-fleet rollback chat")
    assert (serving(fleet), user.is_settled()) == ("0.13.0", True)


def test_other_users_of_a_named_runtime_keep_it_and_a_copy_of_the_host_follows(user, fleet, index):
    user.add("b", "c")
    user.write("host_vars/b.yml", SERVICE.replace("org/model", "org/other"))
    user.write("host_vars/c.yml", "vllm_like: a\n")
    user.apply(SERVICE)
    assert "follows the lock of a" in user.succeed("vllm-fleet upgrade chat -l c --yes")
    user.succeed("vllm-fleet upgrade chat -l a --yes")
    user.apply(user.read())
    assert [serving(fleet, host) for host in "abc"] == ["0.14.0", "0.13.0", "0.14.0"]
    assert user.read("host_vars/c.yml") == "vllm_like: a\n"


def test_a_moving_name_gets_the_pins_that_were_judged_and_no_edit(user, fleet, index, monkeypatch):
    user.apply(MOVING)
    fleet.upstream.vllm, fleet.upstream.commit, ask = "0.15.0", "b" * 40, answers.ask

    def moving_on(*given):
        fleet.upstream.vllm, fleet.upstream.commit, fleet.upstream.torch = "0.16.0", "c" * 40, "3.0"
        return ask(*given)

    monkeypatch.setattr(answers, "ask", moving_on)
    user.succeed("vllm-fleet upgrade chat --yes")
    pins = fleet.pins("a")
    assert kinds.load(pins.runtime).versions == {"vllm": "0.15.0", "torch": "2.9.0"}
    assert (pins.models["model"]["commit"], user.read(), user.is_settled()) == ("b" * 40, MOVING, True)


def test_a_models_commit_is_edited_and_the_runtime_left(user, fleet, index, monkeypatch):
    user.apply(text := f"{SERVICE}    revision: {'a' * 40}\n")
    fleet.upstream.commit = "b" * 40
    user.succeed("vllm-fleet upgrade chat.model --yes")
    assert (user.read(), serving(fleet)) == (text.replace("a" * 40, "b" * 40), "0.13.0")


@pytest.mark.parametrize(
    ("fault", "words", "count"),
    [
        ([50], "is slower", 2),
        ([85, 86], "is slower", 4),
        ([75, 95, 75, 95], "could not be compared", 8),
        ("dies", "fails to start", 2),
        ("check", "fails a check", 2),
        ("worse", "answers worse", 2),
        ("mute", "could not be compared", 2),
    ],
)
def test_a_worse_build_leaves_all_as_it_was(user, fleet, index, starts, fault, words, count):
    user.apply(SERVICE)
    index.faults["0.14.0"], before = fault, state(user)
    starts.clear()
    status, said = user.type("vllm-fleet upgrade chat --yes")
    assert (status, words in said, len(starts)) == (1, True, count), said
    assert (state(user), serving(fleet), user.is_settled()) == (before, "0.13.0", True)


@pytest.mark.parametrize(("fault", "option"), [([88, 103], ""), ("mute", "--accept-unknown")])
def test_one_slow_start_is_no_reason_to_refuse_nor_is_a_doubt_that_the_user_accepts(user, fleet, index, fault, option):
    user.apply(SERVICE)
    index.faults["0.14.0"] = fault
    user.succeed(f"vllm-fleet upgrade chat --yes {option}")
    assert serving(fleet) == "0.14.0"


def test_an_edit_during_the_trials_is_not_applied_as_judged(user, fleet, index, monkeypatch):
    user.apply(SERVICE)
    ask, common = answers.ask, user.read("group_vars/all.yml")
    edited = SERVICE + "    args: {seed: 3}\n"
    monkeypatch.setattr(answers, "ask", lambda *given: user.write("host_vars/a.yml", edited) or ask(*given))
    assert user.type("vllm-fleet upgrade chat --yes")[0] == 1
    assert (serving(fleet), user.read("group_vars/all.yml")) == ("0.13.0", common)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("upgrade chat", "Pass --yes"),
        ("upgrade chat.flags --yes", "chat.runtime or chat.model"),
        ("upgrade chat --without x.patch --yes", "no patch or mod"),
        ("upgrade chat --depth lots --yes", "--depth should be"),
        ("bisect chat --good 0.12.0 --bad 0.14.0", "Pass --yes"),
        ("bisect chat --good 0.14.0 --bad 0.12.0 --yes", "does not come after"),
        ("bisect chat --good 0.14.0 --bad 0.14.0 --yes", "does not come after"),
        ("bisect chat --good 0.12.0 --bad main --yes", "pass --commits"),
        (f"{BISECT} --wheels https://example.org/x", "--wheels should be"),
        (BISECT, "cannot be installed"),
    ],
)
def test_a_mistake_stops_nothing(user, index, starts, line, words):
    user.apply(SERVICE)
    index.missing = {63}
    starts.clear()
    status, said = user.type(line)
    assert (status, words in said, starts) == (1, True, []), said


@pytest.mark.parametrize(
    ("fault", "words", "extra"),
    [
        ("dies", "fails to start", ""),
        ("check", "fails a check", "    state: on_demand\n"),
        ("worse", "answers worse", ""),
        ([50], "is slower", ""),
    ],
)
def test_a_fault_among_64_wheels_takes_9_starts_at_most(user, fleet, index, starts, fault, words, extra):
    user.apply(SERVICE + "    api_key: key-of-the-user\n    env: {HF_TOKEN: hf_abcdefghijklmnop}\n" + extra)
    index.plant(41, fault)
    index.missing, before = {5, 31, 32, 33, 47, 48}, state(user)
    starts.clear()
    report = user.succeed(BISECT).partition("## vLLM ")[2]
    assert report.startswith(f"{words} since {COMMITS[41][:12]}\n")
    assert f"Last good: {COMMITS[40]} Change 40" in report
    assert [
        word for word in ("corp", "ada", "private", "key-of", "hf\\_a", "hf_a", str(fleet.folder)) if word in report
    ] == []
    assert len(starts) <= 9
    assert (index.most_environments, len(environments(fleet))) == (3, 1), "the service's, and the two ends"
    assert (state(user), serving(fleet), user.is_settled()) == (before, "0.13.0", True)


def test_builds_that_hide_the_culprit_are_named(user, index):
    user.apply(SERVICE)
    index.plant(20, "worse")
    index.missing, index.faults["0.14.0.dev21"] = {19, 20}, "dies"
    report = user.succeed(BISECT).partition("## vLLM ")[2]
    assert [number for number, name in enumerate(COMMITS) if name in report] == [18, 19, 20, 21, 22]
    assert "or earlier" in report


def test_a_new_run_neither_starts_nor_downloads_what_has_a_result(user, fleet, index, starts):
    user.apply(SERVICE)
    index.plant(7, "dies")
    fleet.nodes["a"].is_lost_at = "watch"
    assert user.type(BISECT)[0]
    assert serving(fleet) == "0.13.0"
    fleet.nodes["a"].is_lost, fleet.nodes["a"].is_lost_at = False, None
    starts.clear()
    assert f"First bad: {COMMITS[7]}" in user.succeed(BISECT)
    assert (starts, fleet.did("download")) == ([], [])


def test_releases_are_bisected_and_the_services_own_stays_on_the_disk(user, fleet, index):
    user.apply(SERVICE)
    assert "showed no fault" in user.type("vllm-fleet bisect chat --good v0.12.0 --bad v0.14.0 --yes")[1]
    index.faults["0.14.0"] = "check"
    said = user.succeed("vllm-fleet bisect chat --good v0.12.0 --bad v0.14.0 --yes")
    assert ("--good 0.13.0 --bad 0.14.0 --commits" in said, user.is_settled()) == (True, True)
    assert (
        "0.14.0 was given as the good build" in user.type("vllm-fleet bisect chat --good 0.14.0 --bad 0.15.0 --yes")[1]
    )
    index.faults = {"0.15.0": "check"}
    assert "First bad: 0.15.0" in user.succeed("vllm-fleet bisect chat --good 0.14.0 --bad 0.15.0 --yes")


def failed_step(script, word):
    watcher = buildkit.Watcher(str)
    watcher.see(f'#7 [2/3] RUN --mount=type=bind,source=x ["python3", "/run/vllm-fleet/{script}", "{word}"]')
    watcher.see("#7 ERROR: exit code 1")
    raise FleetError(watcher.verdict(""))


def no_headroom():
    raise headroom.NoHeadroom("Another run is building.")


@pytest.mark.parametrize(
    ("fail", "words"),
    [
        (lambda home: image._require_platform("vllm", ["s390x"]), "First bad"),
        (lambda home: failed_step("amend_image.py", "patches"), "First bad"),
        (lambda home: failed_step("run_mod.py", "mine"), "First bad"),
        (lambda home: files.require_space(home, 10**18, "it", ""), "Not enough disk space"),
        (lambda home: no_headroom(), "Another run is building"),
    ],
)
def test_builds_that_do_not_fit_are_skipped_and_the_nodes_trouble_ends_it(user, fleet, index, monkeypatch, fail, words):
    user.apply(SERVICE)
    index.plant(55, "dies")
    resolve, unfit = staging.resolve, range(28, 36) if words == "First bad" else [32]

    def resolved(node, pin):
        if pin["wanted"].get("wheel") in [f"vllm==0.14.0.dev{number}" for number in unfit]:
            fail(node.home)
        return resolve(node, pin)

    monkeypatch.setattr(staging, "resolve", resolved)
    assert (words in user.type(BISECT)[1], serving(fleet)) == (True, "0.13.0")


def test_a_build_that_needs_the_services_memory_gets_it(user, fleet, index, monkeypatch):
    user.apply(SERVICE)
    index.plant(55, "dies")
    stage, stop, steps = staging.stage, Servers.stop, []

    def staged(node, request, progress, make_room):
        with make_room():
            steps.append("build")
            return stage(node, request, progress)

    monkeypatch.setattr(staging, "stage", staged)
    monkeypatch.setattr(Servers, "drain", lambda *_: steps.append("drain"))
    monkeypatch.setattr(Servers, "stop", lambda *given: steps.append("stop") or stop(*given))
    user.succeed(BISECT)
    assert (steps[:3], serving(fleet)) == (["drain", "stop", "build"], "0.13.0")


@pytest.mark.parametrize(("line", "words"), [("upgrade chat", "up to 10"), (BISECT.removesuffix("--yes"), "up to 33")])
def test_the_question_tells_all_the_downtime(user, index, line, words):
    user.apply(SERVICE + "  other: {runtime: old, model: org/other, state: on_demand, args: {port: 8001}}\n")
    said = user.type(line)[1]
    assert (words in said, "other cannot start meanwhile" in said) == (True, True)


@pytest.mark.parametrize("place", ["named", "inline", "alias"])
def test_an_edit_that_cannot_be_made_is_refused_before_the_trials(user, fleet, index, starts, place):
    template, text = "\"vllm=={{ '0.13.0' }}\"", SERVICE
    if place == "named":
        user.write("group_vars/all.yml", f"vllm_runtimes:\n  old: {{wheel: {template}}}\n")
    elif place == "inline":
        text = SERVICE.replace("old", f"{{wheel: {template}}}")
    else:
        user.add("b")
        user.write("host_vars/b.yml", SERVICE.replace("old", '"{{ vllm_runtimes.old }}"').replace("/model", "/other"))
    user.apply(text)
    before = state(user)
    starts.clear()
    status, said = user.type("vllm-fleet upgrade chat -l a --yes")
    assert (status, "a template" in said, starts, state(user)) == (1, True, [], before), said
