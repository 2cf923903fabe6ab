import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.humanize import GIB
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.launch import jit
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.launcher import image_probe, start_settings
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.gpus import Gpu

from tests.unit.serving.world import IMAGE, launch_of
from tests.unit.system.machine import program

SPARK = [Gpu("0", "GPU-0", "NVIDIA GB10", "12.1", 0)]
OF_FLASHINFER = {"FLASHINFER_WORKSPACE_BASE"}
UNDER_DOT_CACHE = {name for name, folder in jit.CACHE_DEFAULTS.items() if folder.startswith("~/.cache/")}


@pytest.fixture
def start(tmp_path, monkeypatch):
    """A container's variables and limits, on a machine with 20 cores and 121 GiB."""
    monkeypatch.setattr(start_settings.os, "cpu_count", lambda: 20)
    monkeypatch.setattr(start_settings.processes, "memory", lambda _: 121 * GIB)

    def run(shown="1024 524288 /root", of_image=(), gpus=(), **keys):
        program(tmp_path / "bin" / "docker", f"printf '%s\\n' {shown}")
        monkeypatch.setattr(start_settings.docker, "inspect", lambda *_: {"Config": {"Env": list(of_image)}})
        launch = launch_of(runtime=IMAGE, **keys)
        command, _ = start_settings.apply(launch, launch.command, list(gpus))
        options = command[: command.index(launch.runtime)]
        assert command[len(options) :] == launch.command[launch.command.index(launch.runtime) :]
        env = dict(word.split("=", 2)[1:] for word in options if word.startswith("--env="))
        left = {name for name in jit.CACHE_DEFAULTS if not env.get(name, "").startswith(f"{launch.cache}/")}
        return env, [word for word in options if word.startswith("--ulimit")], left

    return run


@pytest.mark.parametrize(
    ("keys", "jobs"),
    [
        ({}, "8"),
        ({"container": {"memory": "32g"}}, "3"),
        ({"container": {"options": "-m 24576MB"}}, "2"),
        ({"gpus": SPARK, "args": {"gpu-memory-utilization": 0.86}}, "1"),
        ({"gpus": SPARK, "args": {"gpu-memory-utilization": 0.7}, "of_image": ["MAX_JOBS=16"]}, "2"),
        ({"env": {"MAX_JOBS": 12}}, "12"),
        ({"container": {"options": "-e MAX_JOBS=12"}}, None),
        ({"container": {"options": "-eMAX_JOBS=12"}}, None),
        ({"container": {"options": "-m16g"}}, "1"),
    ],
)
def test_the_jobs_fit_in_memory(start, keys, jobs):
    assert start(**keys)[0].get("MAX_JOBS") == jobs


@pytest.mark.parametrize(
    ("keys", "limits"),
    [
        ({}, ["--ulimit=nofile=524288:524288"]),
        ({"shown": "1024 1073741816 /root"}, ["--ulimit=nofile=1048576:1073741816"]),
        ({"shown": "1048576 1048576 /root"}, []),
        ({"shown": "no shell"}, []),
        ({"container": {"ulimits": {"nofile": 2048}}}, ["--ulimit=nofile=2048"]),
    ],
)
def test_open_files_are_raised_and_never_lowered(start, keys, limits):
    assert start(**keys)[1] == limits


@pytest.mark.parametrize(
    ("container", "keys", "left"),
    [
        ({}, {}, set()),
        ({"volumes": ["~/.cache/huggingface:/root/.cache/huggingface", "/tmp:/tmp"]}, {}, set()),
        ({"volumes": ["~/.cache:/root/.cache/"]}, {}, UNDER_DOT_CACHE),
        ({"volumes": ["~/.cache:/root/.cache:z,ro"]}, {}, set()),
        ({"volumes": ["/a:/root/.cache/flashinfer", "b:/root/.tilelang"]}, {}, {*OF_FLASHINFER, "TILELANG_CACHE_DIR"}),
        ({"volumes": ["/a:/root/.cache/vllm/torch_compile_cache"]}, {}, {"VLLM_CACHE_ROOT"}),
        ({"options": "--mount type=bind,src=/a,dst=/root/.cache/flashinfer"}, {}, OF_FLASHINFER),
        ({"options": "--mount type=bind,src=/a,dst=/root/.cache,readonly -v /root/.triton"}, {}, set()),
        ({"volumes": ["/a:/root/.cache"]}, {"shown": "1 1 /home/vllm"}, set()),
        ({"volumes": ["/a:/home/vllm/.cache"]}, {"shown": "1 1 /home/vllm"}, UNDER_DOT_CACHE),
        ({"volumes": ["/a:/.cache"]}, {"shown": "1 1 /"}, UNDER_DOT_CACHE),
        ({"volumes": ["/a:/jit"]}, {"of_image": ["FLASHINFER_WORKSPACE_BASE=/jit"]}, OF_FLASHINFER),
        ({"volumes": ["/a:/xdg/vllm"]}, {"env": {"XDG_CACHE_HOME": "/xdg"}}, {"VLLM_CACHE_ROOT"}),
        ({}, {"env": {"HUMMING_CACHE_DIR": "/mine"}}, {"HUMMING_CACHE_DIR"}),
    ],
)
def test_each_cache_is_kept_by_the_node_unless_the_service_has_a_place_for_it(start, container, keys, left):
    assert start(container=container, **keys)[2] == left


@pytest.mark.parametrize(
    ("keys", "is_kept"),
    [
        ({}, True),
        ({"of_image": ["PYTHONDONTWRITEBYTECODE=1"]}, True),
        ({"of_image": ["PYTHONPYCACHEPREFIX=/pyc"]}, False),
        ({"env": {"PYTHONDONTWRITEBYTECODE": "1"}}, False),
        ({"shown": "1 1 /root"}, False),
    ],
)
def test_bytecode_is_kept_for_an_image_that_lacks_it(start, keys, is_kept):
    env = start(**{"shown": "1 1 /root 'lacks bytecode'"} | keys)[0]
    assert ("PYTHONPYCACHEPREFIX" in env, env.get("PYTHONDONTWRITEBYTECODE") == "") == (is_kept, is_kept)


def test_the_probe_tells_a_compiled_image_from_one_that_has_only_imported_vllm(tmp_path):
    (folder := tmp_path / "vllm" / "engine").mkdir(parents=True)
    for path in (folder.parent / "__init__.py", folder / "a.py", folder / "b.py"):
        path.touch()

    def lacks_after(compiled):
        subprocess.run([sys.executable, "-m", "compileall", "-q", compiled], check=True)
        env = {"PYTHONPATH": str(tmp_path), "PATH": str(Path(sys.executable).parent)}
        return "lacks bytecode" in subprocess.check_output(["/bin/sh", "-c", image_probe.SCRIPT], env=env, text=True)

    assert (lacks_after(folder / "a.py"), lacks_after(folder)) == (True, False)


def test_an_image_is_asked_once_for_each_daemon_and_user(tmp_path, monkeypatch):
    monkeypatch.setattr(image_probe, "DOCKER_PID", daemon := tmp_path / "docker.pid")
    launch = replace(launch_of(runtime=IMAGE), cache=str(tmp_path / "home"))

    def limit(now, users=()):
        program(tmp_path / "bin" / "docker", f"printf '%s\\n' 1 {now} /root")
        return image_probe.of(launch, list(users)).hard_files

    assert (limit(10), limit(20), limit(30, ["me"])) == (10, 10, 30)
    daemon.write_text("4711")
    assert (limit("no answer", ["me"]), image_probe.has_answered(launch), limit(40, ["me"])) == (0, False, 40)


def test_the_variables_of_an_env_file_are_kept(start, tmp_path):
    (own := tmp_path / "own.env").write_text(
        "\ufeffMAX_JOBS=12\r\n# TVM_FFI_CACHE_DIR=/old\r\n  TRITON_CACHE_DIR=/mine"
    )
    env, _, left = start(container={"options": ["--env-file", str(own)]})
    assert (env.get("MAX_JOBS"), left) == (None, {"TRITON_CACHE_DIR"})


@pytest.mark.parametrize("script", ["exit 125", "exec sleep 600"])
def test_a_docker_that_cannot_tell_its_defaults_stops_no_start(start, monkeypatch, script):
    monkeypatch.setattr(image_probe, "PROBE_SECONDS", 0.2)
    env, limits, left = start(shown=f"; {script}", container={"volumes": ["/a:/root/.cache"]})
    assert (env["MAX_JOBS"], limits, left) == ("8", [], UNDER_DOT_CACHE)


@pytest.mark.parametrize(("own", "added"), [({}, "2"), ({"MAX_JOBS": 12}, None)])
def test_an_environment_without_a_toolkit_has_its_jobs_capped_too(start, monkeypatch, own, added):
    """FlashInfer then takes the node's nvcc."""
    monkeypatch.setattr(start_settings.processes, "memory", lambda _: 31 * GIB)
    launch = launch_of(env=own)
    assert (launch.cuda, start_settings.apply(launch, launch.command, [])[1].get("MAX_JOBS")) == ("", added)


def test_an_environment_keeps_what_would_go_to_tmp():
    launch = launch_of(env={"QUACK_CACHE_DIR": "/mine", "MAX_JOBS": 1})
    command, env = start_settings.apply(launch, launch.command, [])
    assert (command, set(env)) == (launch.command, {"CUTE_DSL_CACHE_DIR", "FLASH_ATTENTION_CUTE_DSL_CACHE_DIR"})
    assert all(folder.startswith(f"{launch.cache}/") for folder in env.values())


def test_several_api_servers_wait_for_an_engine_that_compiles(start):
    name = "VLLM_ENGINE_READY_TIMEOUT_S"
    assert [start(args=args)[0].get(name) for args in ({}, {"data-parallel-size": 2})] == [None, "86400"]


@pytest.mark.parametrize(
    ("args", "compiler", "value"),
    [({"enforce-eager": True}, "", "1"), ({"enforce-eager": True}, "g++", None), ({}, "", None)],
)
def test_an_eager_server_on_a_cpu_does_not_compile_without_a_compiler(tmp_path, args, compiler, value):
    if compiler:
        program(tmp_path / compiler, "")
    launch = launch_of(args=args)
    launch = replace(launch, env=launch.env | {"PATH": str(tmp_path)})
    assert start_settings.apply(launch, launch.command, [])[1].get("TORCHDYNAMO_DISABLE") == value


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        ({}, "1"),
        ({"shown": "1024 524288 /root"}, None),
        ({"args": {}}, None),
        ({"gpus": SPARK}, None),
        ({"env": {"CXX": "clang++"}}, None),
        ({"env": {"TORCHDYNAMO_DISABLE": "0"}}, "0"),
    ],
)
def test_nor_does_one_in_an_image_without_a_compiler(start, keys, value):
    eager = {"shown": "1024 524288 /root 'lacks compiler'", "args": {"enforce-eager": True}}
    assert start(**eager | keys)[0].get("TORCHDYNAMO_DISABLE") == value


def test_the_probe_tells_whether_an_image_has_a_compiler(tmp_path):
    def lacks():
        env = {"PATH": str(tmp_path)}
        return "lacks compiler" in subprocess.check_output(["/bin/sh", "-c", image_probe.SCRIPT], env=env, text=True)

    assert lacks()
    program(tmp_path / "g++", "")
    assert not lacks()
