"""scripts/validate_args.py, run as on a node, against a vLLM that has little more than a parser."""

import contextlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import files
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.scripts import validate_args
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving import sandbox
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.checks import flags
from ansible_collections.gpufleet.vllm.plugins.module_utils.system import docker, processes

from tests.unit.serving.world import IMAGE, launch_of, site_of
from tests.unit.system.machine import program

pytestmark = pytest.mark.programs

SERVE = """
import json, os

print("INFO chatter on standard output")
assert (os.environ["CUDA_VISIBLE_DEVICES"], os.environ["VLLM_TARGET_DEVICE"]) == ("", "cpu")


class ServeSubcommand:
    def subparser_init(self, subparsers):
        parser = subparsers.add_parser("serve")
        parser.add_argument("model_tag")
        for flag in "host port served-model-name tool-call-parser tool-parser-plugin attention-backend".split():
            parser.add_argument("--" + flag)
        parser.add_argument("--kv-cache-dtype", default="auto")
        parser.add_argument("--enable-auto-tool-choice", action="store_true")
        parser.add_argument("--gpu-memory-utilization", type=float)
        parser.add_argument("--speculative-config", type=json.loads)
        return parser

    def validate(self, parsed):
        if parsed.enable_auto_tool_choice and not parsed.tool_call_parser:
            raise TypeError("--enable-auto-tool-choice requires --tool-call-parser")
"""
VLLM = {
    "entrypoints/cli/serve.py": SERVE,
    "utils/argparse_utils.py": "from argparse import ArgumentParser as FlexibleArgumentParser",
    "tool_parsers.py": "class ToolParserManager:\n    list_registered = lambda: ['hermes', 'qwen3_coder']",
    "config/__init__.py": "import dataclasses\nSpeculativeConfig = dataclasses.make_dataclass('S', ['method'])",
    "config/cache.py": "import typing\nCacheDType = typing.Literal['auto', 'fp8']",
    "v1/attention/backends/registry.py": "import enum\nAttentionBackendEnum = enum.Enum('A', 'FLASHINFER')",
    "envs.py": "environment_variables = ['VLLM_CACHE_ROOT', 'VLLM_NO_USAGE_STATS']",
}
GIB = 1 << 30
TOOLS = "--enable-auto-tool-choice --tool-call-parser"


@pytest.fixture
def check(node):
    node.script("validate_args.py").parent.mkdir(parents=True)
    node.script("validate_args.py").symlink_to(validate_args.__file__)

    def run(args="", vllm=VLLM, warns_only=False, **keys):
        launch = launch_of(site=site_of(node), args=args or {}, **keys)
        runtime = Path(launch.runtime)
        for name, text in vllm.items():
            (runtime / "vllm" / name).parent.mkdir(parents=True, exist_ok=True)
            (runtime / "vllm" / name).write_text(text)
        python = shlex.join(["env", f"PYTHONPATH={runtime}", sys.executable, "-S"])
        program(runtime / "bin" / "python", f'echo >> {shlex.quote(str(node.home / "asked"))}; exec {python} "$@"')
        Path(launch.cache).mkdir(parents=True, exist_ok=True)
        return flags.check(node, launch, warns_only)

    return run


def without(name):
    return {path: text for path, text in VLLM.items() if path != name}


@pytest.mark.parametrize(
    "args",
    [
        f"{TOOLS} hermes --kv-cache-dtype fp8 --attention-backend flashinfer --gpu-memory-utilization 1",
        f"{TOOLS} qwen3_coder",
    ],
)
def test_good_flags_pass(check, args):
    assert check(args) == []


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--swap-space 4", "unrecognized arguments: --swap-space 4"),
        (f"{TOOLS} qwen_coder", "--tool-call-parser qwen_coder is unknown. Did you mean qwen3_coder?"),
        ("--enable-auto-tool-choice", "requires --tool-call-parser"),
        ("--gpu-memory-utilization 7", "a fraction such as 0.8, not 7"),
        ("--kv-cache-dtype int3", "--kv-cache-dtype int3 is unknown. It has: auto, fp8."),
        ("--attention-backend xformers", "--attention-backend xformers is unknown"),
        ("--speculative-config.metod mtp", "key metod is unknown. Did you mean method?"),
    ],
)
def test_bad_flags_are_refused_with_the_reason(check, args, message):
    with pytest.raises(FleetError, match="chat: its vLLM refuses the flags") as caught:
        check(args)
    assert message in str(caught.value)


def test_a_variable_that_is_not_read_draws_a_warning(check):
    assert check(env={"VLLM_NOVELTY": 1, "NCCL_DEBUG": "INFO"}) == ["chat: This version of vLLM ignores VLLM_NOVELTY."]


def test_a_list_of_names_that_has_moved_refuses_nothing(check):
    (warning,) = check(f"{TOOLS} novel", without("tool_parsers.py"))
    assert "--tool-call-parser was not checked" in warning


def test_a_parser_out_of_reach_is_said_to_be_skipped_and_is_tried_again(check):
    (warning,) = check("--swap-space 4", without("entrypoints/cli/serve.py"))
    assert warning.startswith("chat: The flags were not checked")
    with pytest.raises(FleetError, match="--swap-space"):
        check("--swap-space 4")


def test_a_verdict_is_kept_by_runtime_and_arguments(check, node):
    asked = []
    for keys in ({}, {}, {"args": "--kv-cache-dtype fp8"}, {"edition": 2, "model_edition": 1}):
        check(**keys)
        asked.append(len((node.home / "asked").read_text()))
    assert asked == [1, 1, 2, 3]


def test_check_warn_turns_a_refusal_into_a_warning(check):
    (warning,) = check("--swap-space 4", warns_only=True)
    assert "unrecognized arguments: --swap-space 4" in warning
    with pytest.raises(FleetError, match="set check: warn"):
        check("--swap-space 4")


def test_a_cache_type_that_a_plugin_adds_is_known(check):
    plugin = "from .config import cache\nload_general_plugins = lambda: cache.KV_CACHE_DTYPES.append('int3')"
    cache = VLLM["config/cache.py"] + "\nKV_CACHE_DTYPES = ['auto', 'fp8']"
    assert check("--kv-cache-dtype int3", {**VLLM, "plugins.py": plugin, "config/cache.py": cache}) == []


def test_a_library_that_vllm_lacks_is_named(check):
    (warning,) = check(vllm={**VLLM, "entrypoints/cli/serve.py": "import gguf"})
    assert "importing vllm.entrypoints.cli.serve failed: No module named 'gguf'" in warning


@pytest.mark.parametrize(
    ("available", "keys", "cap"),
    [
        (20 * GIB, {"runtime": IMAGE}, 3 * GIB),
        (3 * 10**9, {"runtime": IMAGE}, 3 * 10**9 - GIB),
        (7 * GIB // 4, {"runtime": IMAGE}, 3 * GIB // 4),
        (3 * GIB // 2, {"runtime": IMAGE}, None),
        (3 * 10**9, {}, 3 * 10**9 - 7 * GIB // 4),
        (2 * GIB, {}, None),
    ],
)
def test_beside_a_full_spark_it_runs_under_a_cap_that_spares_the_server(node, monkeypatch, available, keys, cap):
    """Without systemd nothing enforces an environment's cap, so that needs more room."""
    caps = []
    for name in ("python_in_container", "python_in_environment"):
        monkeypatch.setattr(sandbox, name, lambda _, given, *__: caps.append(given) or ["true"])
    monkeypatch.setattr(sandbox, "can_use_systemd", lambda: False)
    monkeypatch.setattr(processes, "available_memory", lambda: available)
    launch = launch_of(site=site_of(node), **keys)
    files.write(node.script("validate_args.py"), "")
    Path(launch.cache).mkdir(parents=True)
    with contextlib.suppress(sandbox.NoRoomError):
        flags.check(node, launch)
    assert caps == [cap] * bool(cap)


def test_a_judge_that_a_tight_cap_has_killed_is_to_be_asked_again(check, monkeypatch):
    killed = {**VLLM, "entrypoints/cli/serve.py": "import os\nos.kill(os.getpid(), 9)"}
    monkeypatch.setattr(processes, "available_memory", lambda: 3 * 10**9)
    with pytest.raises(sandbox.NoRoomError):
        check(vllm=killed)


def test_it_is_killed_before_a_server_that_needs_the_memory_meanwhile(check, monkeypatch, tmp_path):
    begun = tmp_path / "begun"
    slow = f"import pathlib, time\npathlib.Path({str(begun)!r}).touch()\ntime.sleep(30)"
    monkeypatch.setattr(processes, "available_memory", lambda: 0.9 * GIB if begun.exists() else 20 * GIB)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        with pytest.raises(sandbox.NoRoomError):
            check(vllm={**VLLM, "entrypoints/cli/serve.py": slow})
        assert bystander.poll() is None


def test_its_container_does_not_outlive_the_docker_client(node, monkeypatch, tmp_path):
    calls, launch = [], launch_of(site=site_of(node), runtime=IMAGE)
    program(tmp_path / "bin" / "docker", f'echo "$@" > {shlex.quote(str(tmp_path / "words"))}; kill -9 $$')
    monkeypatch.setattr(docker, "call", lambda *words, **query: calls.append((*words, query)))
    monkeypatch.setattr(processes, "available_memory", lambda: 20 * GIB)
    files.write(node.script("validate_args.py"), "")
    Path(launch.cache).mkdir(parents=True)
    flags.check(node, launch)
    (name,) = re.findall(r"--name=(\S+)", (tmp_path / "words").read_text())
    assert calls == [("DELETE", f"/containers/{name}", {"force": 1})]
