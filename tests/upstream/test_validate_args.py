"""The flag judge on vLLM's published CUDA wheels. A verdict that was skipped, even in part, fails these tests."""

import json
import os
import shlex
from pathlib import Path

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import files
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.scripts import validate_args
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving import sandbox
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.checks import flags

from tests.rig import machine, vllm_environments
from tests.unit.serving.world import launch_of, site_of
from tests.unit.system.machine import node_at, program

TOOLS = "--enable-auto-tool-choice --tool-call-parser"
SOUND = [
    f"{TOOLS} qwen3_coder --reasoning-parser qwen3 --max-model-len 128K --gpu-memory-utilization 0.9",
    "--kv-cache-dtype fp8 --attention-backend flashinfer --quantization modelopt --load-format fastsafetensors",
    "--attention-backend FLASH_ATTN --quantization awq_marlin --tensor-parallel-size 2 --block-size 128",
    "--speculative-config.method mtp --speculative-config.num_speculative_tokens 2 --async-scheduling",
    """--compilation-config '{"max_cudagraph_capture_size": 512}' --no-enable-prefix-caching --trust-remote-code""",
]
# The files that these flags name are in the judge's working folder.
SOUND_FILES = [
    f"{TOOLS} mine --tool-parser-plugin tools.py",
    f"{TOOLS} noisy --tool-parser-plugin noisy.py",
    "--reasoning-parser mine --reasoning-parser-plugin thoughts.py",
    "--chat-template sound.jinja",
    "--chat-template template_chatml.jinja",
    "--chat-template '{{ messages[0].content }}'",
]
TOOL_PARSER = """
from vllm.tool_parsers import ToolParser, ToolParserManager
ToolParserManager.register_module(name=NAME, module=type("Mine", (ToolParser,), {}))
"""
FILES = {
    "tools.py": TOOL_PARSER.replace("NAME", "'mine'"),
    "noisy.py": TOOL_PARSER.replace("NAME", "'noisy'")
    + "import logging\nlogging.getLogger('vllm.utils').warning('Optional', exc_info=ImportError('deep_gemm'))",
    "thoughts.py": "from vllm.reasoning import ReasoningParser, ReasoningParserManager\n"
    "ReasoningParserManager.register_module(name='mine', module=type('Mine', (ReasoningParser,), {}))",
    "outdated.py": "import vllm.has_moved",
    "sound.jinja": "\ufeff{% for m in messages %}\r\n{%- generation %}{% endgeneration -%}{% break %}{% endfor %}",
    "broken.jinja": "Hello\n{% endfor %}",
}
WRONG = {
    f"{TOOLS} other --tool-parser-plugin tools.py": "other is unknown",
    f"{TOOLS} other --tool-parser-plugin outdated.py": "does not load: ModuleNotFoundError",
    "--reasoning-parser other --reasoning-parser-plugin absent.py": "does not load: FileNotFoundError",
    "--chat-template broken.jinja": "not valid Jinja, in line 2",
    "--chat-template absent.jinja": "absent.jinja",
    "--max-model-length 4096": "--max-model-length",
    "--max-num-seqs many": "--max-num-seqs",
    "--enable-auto-tool-choice": "requires --tool-call-parser",
    f"{TOOLS} qwen_coder": "Did you mean qwen3_coder",
    "--reasoning-parser qwen": "qwen3",
    "--kv-cache-dtype int3": "int3",
    "--attention-backend flashinfr": "flashinfr",
    "--quantization awk": "awk",
    "--load-format fast": "fast is unknown",
    "--speculative-config.metod mtp": "metod",
    "--gpu-memory-utilization 90": "not 90",
}
# Importing vLLM takes ten seconds, so one process judges them all.
JUDGE_EACH = """
import json, os, re, runpy, sys
os.chdir(sys.argv[3])
verdicts = {
    text: runpy.run_path(sys.argv[1])["validate"](argv, ["VLLM_CACHE_ROOT"])
    for text, argv in json.loads(sys.argv[2]).items()
}
held = re.search("RssAnon:(.*)kB", open("/proc/self/status").read())[1]
print("\\n" + json.dumps([verdicts, 1024 * int(held)]))
"""


@pytest.fixture(scope="module", params=vllm_environments.RELEASES)
def python(request):
    return vllm_environments.get(request.param)


@pytest.fixture(scope="module")
def judged(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    given = {text: launch_of(args=text, api_key="key").argv for text in SOUND}
    given |= {text: ["model", *shlex.split(text)] for text in (*SOUND_FILES, *WRONG)}
    command = [python, "-c", JUDGE_EACH, validate_args.__file__, json.dumps(given), folder]
    return json.loads(machine.run(*command, env={**os.environ, **sandbox.BLIND}).splitlines()[-1])


@pytest.mark.parametrize("args", [*SOUND, *SOUND_FILES])
def test_sound_flags_pass(judged, args):
    assert judged[0][args] == {"errors": [], "warnings": []}


@pytest.mark.parametrize("args", WRONG)
def test_wrong_flags_are_refused(judged, args):
    (error,) = judged[0][args]["errors"]
    assert WRONG[args] in error


def test_it_fits_into_the_least_memory_with_which_it_is_tried(judged):
    assert judged[1] < flags.LEAST_MEMORY


def test_a_node_reaches_the_parser_with_a_servers_variables(python, tmp_path):
    node = node_at(tmp_path / "fleet")
    files.write(node.script("validate_args.py"), Path(validate_args.__file__).read_text())
    launch = launch_of(site=site_of(node), args=f"{TOOLS} qwen_coder")
    program(Path(launch.runtime, "bin/python"), f'exec {shlex.quote(str(python))} "$@"')
    Path(launch.cache).mkdir(parents=True)
    with pytest.raises(FleetError, match="refuses the flags: --tool-call-parser qwen_coder is unknown"):
        flags.check(node, launch)
