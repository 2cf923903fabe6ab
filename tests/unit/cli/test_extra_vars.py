"""An unknown -e vllm_..., for the command and for real runs of the playbooks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.config.host import KNOWN_VARIABLES

from scripts import reference
from tests.unit.controller.inventories import cli, inventory

__all__ = ["cli", "inventory"]

ROOT = Path(__file__).parents[3]
CHAT = {"runtime": {"image": "vllm/vllm-openai:{{ vllm_tag | default('v1') }}"}, "model": "org/m"}
HOSTS = {"a": {"vllm_services": {"chat": CHAT}}, "b": {"vllm_mine": None, "note": "vllm_prose is no template"}}
TYPO = "-e vllm_udpate is not a variable of this collection. Did you mean vllm_update?"


def test_every_documented_variable_is_known():
    assert {name for name in reference.options() if name.startswith("vllm_")} <= set(KNOWN_VARIABLES)


@pytest.mark.parametrize("words", [["check", "--offline"], ["render", "a"], ["clients"], ["diff", "a", "b"]])
def test_a_subcommand_refuses_it(inventory, cli, words):
    status, out, err = cli(words[0], inventory(HOSTS), *words[1:], "-e", "vllm_udpate=chat")
    assert (status, out, TYPO in err) == (1, "", True)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ('{"vllm_udpate": "sk-secret"}', TYPO),
        ("vllm_locked=true vllm_prose=sk-secret", "-e vllm_prose is not"),
        ("VLLM_LOCKED=true", "Did you mean vllm_locked?"),
        ("vllm_zzz=1", "docs/reference/variables.md"),
        ("vllm_ta=v2", "-e vllm_ta is not"),
    ],
)
def test_the_error_has_the_name_and_not_the_value(inventory, cli, given, said):
    status, _, err = cli("render", inventory(HOSTS), "a", "-e", given)
    assert (status, said in err, "sk-secret" in err) == (1, True, False), err


@pytest.mark.parametrize(
    "given",
    [
        "vllm_tag=v2",
        "vllm_tag=v2 vllm_mine=1 other=1",
        '{"vllm_tag": "v{{ vllm_number }}", "vllm_number": 2}',
    ],
)
def test_a_variable_of_the_users_own_works(inventory, cli, given):
    status, out, err = cli("render", inventory(HOSTS), "a", "-e", given)
    assert (status, "vllm-openai:v2" in out) == (0, True), err


@pytest.fixture
def play(inventory, tmp_path):
    """The node's Python only notes that it was reached."""
    python, reached = tmp_path / "python", tmp_path / "reached"
    python.write_text(f"#!/bin/sh\ntouch {reached}\nexit 1\n")
    python.chmod(0o755)
    local = {"ansible_connection": "local", "ansible_become": False, "ansible_python_interpreter": str(python)}

    def run(playbook, given):
        words = ["-m", "ansible", "playbook", playbook, "-i", inventory({"a": HOSTS["a"] | local}), "-e", given]
        env = {**os.environ, "ANSIBLE_REMOTE_TMP": str(tmp_path / "remote")}
        done = subprocess.run([sys.executable, *words], cwd=ROOT, env=env, input="", capture_output=True, text=True)
        assert done.returncode
        return done.stdout + done.stderr, reached.exists()

    return run


OTHERS = sorted({path.stem for path in ROOT.glob("playbooks/[!_]*.yml")} - {"site", "rollout", "proxmox", "logs"})


@pytest.mark.programs
@pytest.mark.parametrize(
    "playbook",
    ["site.yml", "gpufleet.vllm.logs", *(f"playbooks/{name}.yml" for name in OTHERS)],
)
def test_a_playbook_refuses_it_before_it_reaches_a_node(play, playbook):
    said, is_reached = play(playbook, "vllm_udpate=chat")
    assert (TYPO in said, is_reached) == (True, False), said


@pytest.mark.programs
def test_a_users_playbook_has_variables_of_its_own(play, tmp_path):
    own = {"hosts": "all", "gather_facts": False, "tasks": [{"debug": {"var": "vllm_greeting"}}]}
    (tmp_path / "own.yml").write_text(yaml.safe_dump([own, {"import_playbook": "gpufleet.vllm.logs"}]))
    said, is_reached = play(tmp_path / "own.yml", "vllm_greeting=hello vllm_tag=v2")
    assert is_reached, said
