"""What a service is doing, from what its supervisor says."""

from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.control import run_state
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.state import units
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.supervisors import supervisord, systemd
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.supervisors.base import Status

from tests.unit.serving.world import LAYOUT, by_name, entry

CHAT = entry()
RUNNING = Status(7, 0, "running")


@pytest.mark.parametrize(
    ("wanted", "unit", "answers", "condition", "fault"),
    [
        ([CHAT], RUNNING, True, "ready", ""),
        ([CHAT], RUNNING, False, "starting", ""),
        ([CHAT], Status(word="retried"), False, "failed", "it is not running"),
        ([CHAT], Status(word="paused"), False, "paused", "it is not running"),
        ([CHAT], None, True, "down", "it is not running"),
        ([CHAT.stopped()], Status(word="paused"), False, "stopped", ""),
        ([CHAT.stopped()], RUNNING, True, "unverified", "it should be stopped"),
        ([entry(args={"seed": 1})], RUNNING, True, "unverified", "it runs with other arguments"),
        ([], RUNNING, True, "unverified", "it has not been verified"),
    ],
)
def test_what_runs_is_held_against_what_is_wanted(monkeypatch, wanted, unit, answers, condition, fault):
    process = run_state.ServerProcess(units.command(CHAT.launch, LAYOUT, CHAT.revision), CHAT.launch.env)
    monkeypatch.setattr(run_state.ServerProcess, "of", lambda _: process)
    monkeypatch.setattr(run_state, "is_ready", lambda _: answers)
    supervisor = SimpleNamespace(statuses=lambda: {"chat": unit} if unit else {})
    seen = run_state.observe(supervisor, LAYOUT, by_name(*wanted))["chat"]
    assert (seen.condition, seen.fault) == (condition, fault)


@pytest.mark.parametrize(
    ("state", "stopped_at", "mount", "word"),
    [
        ("inactive", "9", ("active", "1"), "paused"),
        ("inactive", "9", ("inactive", "1"), "stopped"),
        ("inactive", "9", ("active", "12"), "stopped"),  # it is back
        ("inactive", "5", ("active", "1"), "stopped"),
        ("inactive", "0", ("active", "1"), "stopped"),
        ("activating", "9", ("active", "1"), "retried"),
    ],
)
def test_under_systemd_only_a_stop_by_someone_else_is_a_pause(monkeypatch, tmp_path, state, stopped_at, mount, word):
    shown = {
        "vllm-fleet-chat.service": {"Requires": r'system.slice "mnt-my\\x2ddisk.mount"'},
        r"mnt-my\x2ddisk.mount": {"ActiveState": mount[0], systemd.STARTED_AT: mount[1]},
    }
    monkeypatch.setattr(systemd, "show", lambda names, *_: [shown[name] for name in names])
    monkeypatch.setattr(systemd, "OWN_STOPS", tmp_path)
    (tmp_path / "chat").write_text("5")
    assert systemd._word("chat", {"ActiveState": state, systemd.STOPPED_AT: stopped_at}) == word


def test_under_supervisord_a_program_that_has_not_started_yet_is_not_paused():
    assert [supervisord._word({"statename": "STOPPED", "start": time}) for time in (0, 9)] == ["stopped", "paused"]
