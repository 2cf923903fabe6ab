import html
import json
import re
import time
from dataclasses import replace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.bench.results import (
    Baseline,
    CandidateResult,
    Comparison,
    Measurement,
    Point,
    Soak,
    SoakSample,
)
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import humanize
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.lockfile import last_status, lock, measurements
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.report import figures, labels, signals, tables
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.report.node import ReportedNode

from tests.unit.controller.inventories import cli
from tests.unit.report.fleets import TIME, Fleet, baselines, comparison, measurement
from tests.unit.serving.world import described

__all__ = ["cli"]


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)


@pytest.fixture
def text(cli, fleet):
    def read(start="<body>", end="</body>"):
        status, output, _ = cli("report", fleet.file, "-o", "-")
        assert status == 0
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", output.split(start)[1].split(end)[0])).split())

    return read


def test_a_node_with_everything(fleet, text):
    fleet.add_measured("one")
    page = text()
    for part in (
        "2 x RTX 3090 24 GiB",
        "org/model (111111111111)",
        "--tensor-parallel-size 2",
        "ready just now , by gpufleet.vllm.status",
        "driver was 580.95.05",
        "Fix: Move it to another slot.",
        "failed to start ValueError",
        "Lower max-num-seqs",
    ):
        assert part in page
    assert re.search("mtp-2 .* fastest .* mtp-3 .* within the noise .* plain .* 34% slower mtp-8", page)


def test_what_was_never_looked_at_names_its_playbook(fleet, text):
    fleet.add("new", is_locked=False)
    page = text()
    assert all(
        f"never checked Run ansible-playbook gpufleet.vllm.{name}" in page for name in ("status", "drift", "doctor")
    )
    assert "site.yml has not completed here" in page


def test_the_gravest_comes_first_and_shared_concerns_are_one(fleet, text):
    for host in ("a", "b"):
        last_status.note_drift(fleet.add(host), ["kernel was 1, and is 2"])
    last_status.note_health(fleet.add("c", baselines={"chat": baselines(100, 70)}), {"chat": ("down", "it crashed")})
    last_status.note_health(
        fleet.add("d", baselines={"chat": baselines(100, 99)}), {"chat": ("ready", "verified: 5 passed")}
    )
    found = text("Needs attention</h2>", "</section>")
    assert found.startswith(
        "Health c chat: down (it crashed) Drift a , b kernel was 1, and is 2 Speed c chat is clearly"
    )
    assert found.count("Speed") == 1
    assert "1 with errors 2 with warnings 0 health unknown 1 in order" in text()


def test_a_wiped_node_is_not_healthy_and_does_not_flood_the_list(fleet, text):
    path = fleet.add("one")
    last_status.note_health(path, {}, "status")
    last_status.note_drift(path, [f"file {index} is missing" for index in range(9)])
    assert text("Needs attention</h2>", "</section>") == (
        "Health one chat: not seen (the lock says it is started) Drift one file 0 is missing; and 8 more differences"
    )


def test_the_findings_are_those_of_check(cli, fleet, text):
    variables = {"vllm_servics": 1, "vllm_models": 3, "vllm_comparisons": {"x": {"service": "nope"}}}
    fleet.add("one", {"args": {"enforce-eager": None}}, variables=variables)
    findings = json.loads(cli("check", fleet.file, "--offline", "--json")[1])["findings"]
    page = text('<dl class="signals">', "</dl>")
    assert len(findings) >= 4
    assert [item for item in findings if f"{item['key']}: {item['message']}" not in page] == []


@pytest.mark.parametrize("content", ['{"time": "x", "findings": [{}], "lines": 1}', None])
@pytest.mark.parametrize("where", ["one.yml", "measurements/one.yml", "seen/one.status.json", "seen/one.doctor.json"])
def test_a_damaged_file_costs_only_its_part(fleet, text, where, content):
    path = fleet.add_measured("one").parent / where
    path.unlink()
    path.mkdir() if content is None else path.write_text(content)
    page = text()
    assert re.search(rf"Needs attention File one (The [a-z ]+)?{re.escape(str(path))}", page)
    assert "driver was 580.95.05" in page
    assert ("mtp-2" in page) == ("measurements" not in where)


@pytest.mark.parametrize("figure", [float("nan"), float("inf"), -1.0, 1e300])
def test_impossible_figures(fleet, text, figure):
    path = fleet.add("one", baselines={"chat": [Baseline(Measurement(TIME, "m", [Point(1, 1, decode=[figure])]), "r")]})
    assert f"{measurements.path_of(path)} holds a figure" in text()


def test_results_without_figures(fleet, text):
    bare, zero = Measurement("", "m"), Measurement(TIME, "m", [Point(0, 0), Point(9, 1, decode=[0])])
    trials = [CandidateResult("a", {}, "measured", measurement=zero), CandidateResult("b", {}, "not measured")]
    fleet.add(
        "one",
        baselines={"chat": [Baseline(bare, "r"), Baseline(zero, "r")], "gone": []},
        comparisons={"none": Comparison(TIME, "chat", "ttft", []), "zero": Comparison(TIME, "chat", "decode", trials)},
        soaks={
            "chat": Soak(TIME, "failed", "No answer."),
            "x": Soak(TIME, "completed", "", readings=[SoakSample(0, 0, 0, 0)]),
        },
    )
    assert "a no figures in common" in text()


def test_known_secrets_are_masked(fleet, text):
    path = fleet.add("one", {"api_key": "hush-hush"}, comparisons={"c": comparison("hush-hush was refused")})
    last_status.note_drift(path, ["it has hush-hush"])
    assert "hush" not in text()


def test_so_are_those_that_an_earlier_release_has_left_in_a_lock(fleet, text):
    path = fleet.add("one")
    locked = lock.read(path)
    settings = {"env": {"DB_PWD": "hush"}, "args": {"additional-config": {"password": "hush"}}}
    final = {"argv": ["--additional-config", '{"password":"hush"}']}
    pins = {name: replace(record, settings=settings, final=final) for name, record in locked.pins.items()}
    lock.write(path, replace(locked, pins=pins, checksum=""))
    assert ("org/model (111111111111)" in text(), "hush" in text()) == (True, False)


def test_the_file(cli, fleet, tmp_path, monkeypatch):
    fleet.add("one")
    monkeypatch.chdir(tmp_path)
    assert cli("report", fleet.file) == (0, "Wrote report.html, with 1 host.\n", "")
    assert (tmp_path / "report.html").read_text().startswith("<!doctype html>")
    (tmp_path / "report.html").unlink()
    assert "would read" in cli("report", tmp_path)[2]
    assert "would read" in cli("report", fleet.file, "-o", "hosts.yml")[2]
    assert "is not a file" in cli("report", fleet.file, "-o", str(tmp_path))[2]


def test_old_news():
    def state(**notes):
        found = signals.of_node(ReportedNode("one", described({"chat": {}}), notes=notes), time.time())
        return [(found[topic].level, found[topic].word) for topic in ("Health", "Drift")]

    now = humanize.timestamp()
    ready, down = {"chat": ["ready", ""]}, {"chat": ["down", ""]}
    assert state(status=last_status.Note(TIME, ready), drift=last_status.Note(now)) == [
        ("unknown", "ready"),
        ("ok", "none"),
    ]
    assert state(status=last_status.Note(TIME, down))[0] == ("bad", "down")
    assert state(site=last_status.Note(TIME, ready), status=last_status.Note(now, failure="no route"))[0] == (
        "bad",
        "could not check",
    )
    repaired = state(
        status=last_status.Note(TIME, down),
        drift=last_status.Note(TIME, lines=["x"]),
        site=last_status.Note(now, ready),
    )
    assert repaired == [("ok", "ready"), ("unknown", "1 difference")]


@pytest.mark.parametrize(("seconds", "age"), [(5, "just now"), (60, "1 minute ago"), (7200, "2 hours ago")])
def test_ages(seconds, age):
    assert labels.age("1970-01-01T00:00:00Z", seconds) == age


@pytest.mark.parametrize("most", [0, 0.003, 0.3, 1, 99.9, 100, 101, 262144, 3e7])
def test_an_axis_starts_at_zero_and_holds_its_figures(most):
    axis = figures.linear("x", most)
    assert (axis.ticks[0], axis.ticks[-1][0]) == ((0, "0"), 100)
    assert 3 <= len(axis.ticks) <= 6
    assert not most or 50 < axis.place(most) <= 100


def test_a_prompt_that_was_cut_is_drawn_where_it_was():
    whole = measurement(100, depths=(512, 32768))
    cut = replace(whole, points=[whole.points[0], replace(whole.points[1], prompt_tokens=5 * 4096)])
    trials = [
        CandidateResult("whole", {}, "measured", measurement=whole),
        CandidateResult("cut", {}, "measured", measurement=cut),
    ]
    lines = dict(figures.against_depth(tables.measured(Comparison(TIME, "chat", "decode", trials)))[0].lines)
    assert [[mark.x for mark in lines[name]] for name in ("whole", "cut")] == [[4, 96], [4, 50]]


def test_lines_past_the_styles_are_counted():
    drawn = figures.against_depth({str(index): measurement(100 + index) for index in range(9)})[0]
    assert (len(drawn.lines), drawn.left_out) == (6, 3)
