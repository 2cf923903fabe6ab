"""The Ansible that a subcommand starts."""

import argparse

from ansible_collections.gpufleet.vllm.plugins.plugin_utils.cli import playbook
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.cli.options import add_node_options


def test_ctrl_c_while_ansible_starts_shows_no_traceback(tmp_path, monkeypatch, capfd):
    (tmp_path / "ansible.py").write_text("raise KeyboardInterrupt\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    add_node_options(parser := argparse.ArgumentParser())
    assert playbook.run("site", parser.parse_args(["-i", "a,"])) == 130
    assert "Traceback" not in capfd.readouterr().err
