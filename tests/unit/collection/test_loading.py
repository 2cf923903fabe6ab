import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.programs

ROOT = Path(__file__).parents[3]
LOAD = """
import sys
from ansible.plugins import loader
loader.init_plugin_loader([sys.argv[1]])
assert loader.action_loader.get("gpufleet.vllm._run", class_only=True)
"""


def test_a_run_keeps_bytecode_for_the_next(tmp_path):
    plugins = tmp_path / "ansible_collections/gpufleet/vllm/plugins"
    shutil.copytree(ROOT / "plugins", plugins, ignore=shutil.ignore_patterns("__pycache__"))
    env = {name: value for name, value in os.environ.items() if not name.startswith(("ANSIBLE_", "PYTHON"))}
    subprocess.run([sys.executable, "-c", LOAD, tmp_path], env=env, check=True)
    assert {"host", "journal"} <= {path.name.partition(".")[0] for path in plugins.rglob("__pycache__/*")}
