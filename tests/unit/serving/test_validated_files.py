"""Plugins and templates before the stop. The stand-in loads a plugin as vLLM 0.15.1 does, which only logs a failure."""

import shlex
from pathlib import Path

import jinja2
import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError

from tests.unit.serving.test_validate_args import TOOLS, VLLM, check

__all__ = ["check"]
pytestmark = pytest.mark.programs

MANAGER = """
import logging, runpy


class ToolParserManager:
    names = ["hermes"]
    list_registered = lambda: ToolParserManager.names

    def import_tool_parser(path):
        try:
            runpy.run_path(path)
        except Exception:
            logging.getLogger("vllm.tool_parsers").exception("Failed to load module")
"""
SERVE = VLLM["entrypoints/cli/serve.py"].replace('"host port', '"chat-template host port')
SERVE = f"import sys; sys.path.append({str(Path(jinja2.__file__).parents[1])!r})\n{SERVE}"
WITH_FILES = {**VLLM, "tool_parsers.py": MANAGER, "entrypoints/cli/serve.py": SERVE}
REGISTERS = "from vllm.tool_parsers import ToolParserManager\nToolParserManager.names.append('mine')"


@pytest.fixture
def judge(check, tmp_path):
    def run(flags, text):
        (tmp_path / "file").write_text(text)
        return check(f"{flags} {shlex.quote(str(tmp_path / 'file'))}", WITH_FILES)

    return run


def test_a_plugin_must_load_and_register_the_named_parser_also_after_an_edit(judge):
    flags = f"{TOOLS} mine --tool-parser-plugin"
    assert judge(flags, REGISTERS) == []
    with pytest.raises(FleetError, match=r"--tool-call-parser mine is unknown. Did you mean mine2"):
        judge(flags, REGISTERS.replace("mine", "mine2"))
    with pytest.raises(FleetError, match=r"file does not load: ModuleNotFoundError: No module named 'vllm.gone'"):
        judge(flags, "import vllm.gone")


def test_a_plugin_that_needs_the_gpu_is_not_refused(judge):
    (warning,) = judge(f"{TOOLS} mine --tool-parser-plugin", "raise RuntimeError('No CUDA GPUs are available')")
    assert "--tool-parser-plugin was not checked" in warning


def test_a_template_must_be_jinja(judge):
    sound = "{% for m in messages %}{%- generation %}{{ m | novel }}{% endgeneration %}{% break %}{% endfor %}"
    assert judge("--chat-template", sound) == []
    with pytest.raises(FleetError, match="--chat-template is not valid Jinja, in line 2"):
        judge("--chat-template", "\n{% for m in messages %}")
