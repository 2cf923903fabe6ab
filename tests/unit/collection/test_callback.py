import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.programs

ROOT = Path(__file__).parents[3]
PLAY = """
- hosts: localhost
  gather_facts: false
  vars: {ansible_python_interpreter: "{{ ansible_playbook_python }}"}
  tasks:
    - {name: Rest, debug: {msg: quiet}}
    - {name: Work, debug: {msg: busy}, changed_when: true, loop: [1, 2]}
    - block: [{name: Refuse, fail: {msg: "The cause.\\nThe way out."}}]
      rescue: [{name: Crash, command: ls /no-such-folder}]
"""


def output(tmp_path, *options):
    (tmp_path / "play.yml").write_text(PLAY)
    env = {name: value for name, value in os.environ.items() if not name.startswith("ANSIBLE_")}
    env.update(ANSIBLE_HOME=str(tmp_path), ANSIBLE_CONFIG=str(ROOT / "ansible.cfg"), ANSIBLE_NOCOLOR="1")
    command = [Path(sys.executable).with_name("ansible-playbook"), "-i", "localhost,", "-c", "local", "play.yml"]
    return subprocess.run([*command, *options], cwd=tmp_path, env=env, input="", capture_output=True, text=True).stdout


def test_a_change_is_a_line_and_a_failure_its_message_unless_it_has_more_to_say(tmp_path):
    said = output(tmp_path)
    assert said.startswith("changed: [localhost] Work\n\nfatal: [localhost] Refuse\nThe cause.\nThe way out.\n")
    assert "TASK [Refuse]" not in said and "No such file" in said and "failed=1" in said


def test_verbose_output_is_ansibles_own(tmp_path):
    assert "TASK [Refuse]" in output(tmp_path, "-v")
