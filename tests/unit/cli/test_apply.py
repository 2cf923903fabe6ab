"""Running a playbook for a subcommand, and the inventory of a user who has none."""

import os
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.cli import own_inventory, passwords

pytestmark = pytest.mark.programs


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "my config"))

    def run(*words, typed="", **variables):
        """Without a terminal, getpass reads the standard input."""
        result = subprocess.run(
            [Path(sys.executable).with_name("vllm-fleet"), *words],
            cwd=tmp_path,
            env={name: value for name, value in os.environ.items() if not name.startswith("ANSIBLE_")} | variables,
            input=typed,
            capture_output=True,
            text=True,
            start_new_session=True,
        )
        return result.returncode, result.stdout + result.stderr

    return run


def describe(text):
    own_inventory.create()
    (folder := own_inventory.hosts_file().with_name("host_vars")).mkdir()
    (folder / f"{own_inventory.this_host()}.yml").write_bytes(text)


def test_without_any_inventory_the_error_names_serve(command):
    status, output = command("check")
    assert (status, "vllm-fleet serve MODEL" in output) == (1, True)


def test_this_machines_inventory_is_the_last_resort(command, tmp_path):
    describe(b"vllm_services: {chat: {runtime: {wheel: vllm}, model: org/model}}")
    assert "1 service on 1 host" in command("check")[1]
    (tmp_path / "other.ini").write_text("other")
    assert "0 services" in command("check", "-i", "other.ini")[1]
    assert "0 services" in command("check", ANSIBLE_INVENTORY="other.ini")[1]
    (tmp_path / "ansible.cfg").write_text("[defaults]\ninventory = other.ini")
    assert "0 services" in command("check")[1]


def test_a_proxy_that_is_set_after_the_first_serve_reaches_the_downloads(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for name in filter(own_inventory.FOR_DOWNLOADS.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    own_inventory.create()
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:3128")
    monkeypatch.setenv("ANSIBLE_CALLBACK_RESULT_FORMAT", "json")
    show = ["all", "-i", own_inventory.hosts_file(), "-m", "debug", "-a", "var=vllm_environment"]
    shown = subprocess.check_output([Path(sys.executable).with_name("ansible"), *show], text=True, input="")
    assert '"https_proxy": "http://127.0.0.1:3128"' in shown
    assert '"HF_ENDPOINT": null' in shown


@pytest.mark.parametrize(("limit", "expected"), [("", "typed"), ("all", "typed"), ("here", "typed"), ("gpu02", "")])
def test_this_machines_password_is_asked_for_when_a_command_includes_it(tmp_path, monkeypatch, limit, expected):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(own_inventory, "this_host", lambda: "here")
    monkeypatch.setattr(own_inventory, "sudo_needs_password", lambda: True)
    monkeypatch.setattr(passwords, "_asked", lambda purpose: "typed")
    arguments = Namespace(inventory=[str(own_inventory.hosts_file())], limit=limit, ask_become_pass=False)
    assert passwords.for_sudo(arguments) == expected


def test_apply_runs_the_playbook_briefly_with_the_typed_password_of_the_vault(command):
    # Newer releases of Ansible hide each value of an encrypted file wherever it is printed, even a bare vllm.
    services = b"vllm_services: {chat: {runtime: {wheel: vllm==0.36.0}, modle: org/model}}"
    describe(VaultLib().encrypt(services, VaultSecret(b"open sesame")))
    status, output = command("apply", "--check", "-J", typed="open sesame\n")
    assert (status, "vllm_services.chat.modle" in output) == (2, True), output
    assert "TASK [" not in output
    assert "sesame" not in output
