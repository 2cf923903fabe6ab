"""The search and the verdicts, on simulated starts."""

import random
from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.bench.results import (
    CandidateResult,
    Measurement,
    Point,
)
from ansible_collections.gpufleet.vllm.plugins.module_utils.operations.compare import regression, trials, versions


def start(speed, chance):
    """Each measure has 7% of noise of its own."""
    decode, prefill = ([speed * chance.lognormvariate(0, 0.07)] for _ in range(2))
    measurement = Measurement("noon", "model", [Point(512, 1, decode=decode, prefill=prefill)])
    return CandidateResult("", {}, "measured", measurement=measurement, passed=["completion"])


def at(*speeds):
    points = (Point(512, 1, decode=[speed]) for speed in speeds)
    return [CandidateResult("", {}, "measured", "", Measurement("", "", [item]), ["completion"]) for item in points]


def ended(status, cause, passed=()):
    return [CandidateResult("", {}, status, cause, passed=[*passed])]


@pytest.fixture(autouse=True)
def same_answers(monkeypatch):
    monkeypatch.setattr(regression.quality, "judge", lambda *_: SimpleNamespace(verdict="same", reason=""))


def upgrades(speed, runs):
    """The shares that are called slower, and not known."""
    chance = random.Random(1)
    pairs = (versions._until_clear(lambda side, _: start(speed if side else 1, chance)) for _ in range(runs))
    found = [regression.judge(*pair) for pair in pairs]
    slower = sum(item.symptom == "is slower" for item in found)
    return slower / runs, sum(bool(item.unknown and not item.symptom) for item in found) / runs


def bisection(speed, fault, chance):
    class Simulated(versions._Bisection):
        def _kept(self, name, number):
            return start(speed if int(name) >= fault else 1, chance)

        def _key(self, name, number):
            return name

    builds = versions.Builds([str(number) for number in range(64)], {})
    return Simulated(SimpleNamespace(node=None, began=0), None, builds, None).run()


def test_noise_seldom_refuses_an_upgrade_and_seldom_hides_a_clear_loss():
    slower, unknown = upgrades(1, 300)
    assert (slower <= 0.03, unknown <= 0.12) == (True, True)
    assert upgrades(0.75, 300)[0] >= 0.95


def test_a_loss_that_four_starts_do_not_settle_is_not_known():
    found = regression.judge(at(100, 108, 93, 101), at(76, 98, 72, 85))
    assert (found.symptom, found.is_open, "decode is slower" in found.unknown) == ("", False, True)


def test_a_small_loss_gives_a_range_and_no_wrong_culprit_within_the_agreed_starts():
    chance = random.Random(1)
    runs = [(fault, bisection(0.9, fault, chance)) for fault in [*range(1, 64)] * 3]
    right = [int(item.last_good) < fault <= int(item.first_bad) for fault, item in runs if item.first_bad]
    assert sum(right) >= 0.8 * len(right) > 0
    assert max(len(item.trials) for _, item in runs) == regression.bisection_starts(64)[1]


def test_a_build_that_froze_the_host_is_neither_installed_nor_started_again(tmp_path):
    node = SimpleNamespace(home=tmp_path)
    template = SimpleNamespace(prepared=SimpleNamespace(launch="launch"))
    search = versions._Bisection(SimpleNamespace(node=node), template, versions.Builds(["1", "2"], {}), None)
    trials.files.write_json(trials.kept_at(node, key := search._key("2", 0)), {"boot": "an earlier one"})
    found = search._start("2", 0)
    assert (found.name, found.cause, search.keys) == ("2", trials.WENT_DOWN, [key])


DOWN = ended("not measured", trials.WENT_DOWN)
NO_MEMORY = ended("failed to start", "chat died while starting. No memory. [gpu-memory-in-use]\n  ValueError: 1")
NO_KERNEL = ended("failed to start", "chat died while starting. No kernel. [no-kernel]\n  ValueError: 2")
NO_CALL = ended("failed its checks", "tools: no call\nchat's log: x")


@pytest.mark.parametrize(
    ("bad", "own", "mark"),
    [
        (NO_KERNEL, DOWN, "skip"),
        (NO_CALL, DOWN, "skip"),
        (at(50), [*at(75), *DOWN], "skip"),
        (DOWN, DOWN, "bad"),
        (DOWN, ended("not measured", "other went down while it ran."), "skip"),
        (ended("not measured", "It closed the connection.", ["completion"]), DOWN, "skip"),
        (NO_KERNEL, ended("not measured", "It closed the connection.", ["completion"]), "good"),
        (NO_KERNEL, NO_MEMORY, "skip"),
        (NO_KERNEL, ended("failed to start", "chat died while starting. No kernel. [no-kernel]\n  KeyError"), "bad"),
        (ended("failed to start", "KeyError: 1"), ended("failed to start", "ImportError: 1"), "skip"),
        (ended("failed to start", "KeyError: 1"), ended("failed to start", "KeyError: 2"), "bad"),
        (NO_CALL, ended("failed its checks", "completion: empty\nchat's log: x"), "skip"),
        (NO_CALL, ended("failed its checks", "completion: empty\ntools: bad JSON"), "bad"),
        (NO_CALL, ended("failed its checks", "It does not pass tools, as the service does now."), "bad"),
    ],
)
def test_only_the_same_fault_is_bad_and_only_what_has_passed_is_good(bad, own, mark):
    assert regression.mark(regression.judge(at(100), bad), at(100), bad, own) == mark


def test_a_build_that_passed_no_check_is_more_than_a_doubt():
    embedding = ended("not measured", "It generates no text.", ["embedding"])
    assert [bool(regression.judge(embedding, own).symptom) for own in (embedding, DOWN)] == [False, True]


@pytest.mark.parametrize("share_missing", [0, 0.2, 0.7])
def test_62_builds_between_the_ends_take_6_starts_wherever_the_fault_is(share_missing):
    chance = random.Random(2)
    for fault in range(1, 64):
        missing, asked = {index for index in range(1, 63) if chance.random() < share_missing}, []

        def test(index, missing=missing, asked=asked, fault=fault):
            asked.append(index)
            return "skip" if index in missing else "bad" if index >= fault else "good"

        good, bad = regression.search(64, test)
        assert good < fault <= bad
        assert set(range(good + 1, bad)) <= missing
        assert (len(set(asked) - missing) <= 6, len(set(asked))) == (True, len(asked))


def test_a_speed_between_the_two_ends_is_measured_again():
    ends = at(100), at(60)
    marks = [regression.mark(regression.judge(*ends), *ends, own) for own in (at(95), at(75), at(75, 100), at(62))]
    assert marks == ["good", None, "good", "bad"]
    assert regression.mark(regression.judge(*ends), *ends, at(75, 76, 78, 79)) == "skip"
