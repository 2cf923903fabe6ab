"""The variables with which a server compiles kernels, and the check of them."""

import shlex
import sys
from pathlib import Path

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.scripts import compile_kernel
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving import staging
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.checks import kernel
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.rendering import launches
from ansible_collections.gpufleet.vllm.plugins.module_utils.system import facts
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.facts import Observed, Site
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.gpus import Gpu
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.planning.pins import planning

from tests.unit.serving.world import SITE, described, launch_of, resolved, site_of
from tests.unit.system.machine import RTX_3090, program

LISTS = ("TORCH_CUDA_ARCH_LIST", "FLASHINFER_CUDA_ARCH_LIST")


def machine(*capabilities, memory_gib=64, cores=16, site=SITE):
    names = {"12.1": "NVIDIA GB10"}
    gpus = [Gpu(str(i), f"GPU-{i}", names.get(item, "NVIDIA"), item, 0) for i, item in enumerate(capabilities)]
    return Observed(cores=cores, memory_gib=memory_gib, gpus=gpus, site=site)


def built(observed, cuda="13.2", **keys):
    host_config = described({"chat": keys})
    service = host_config.services["chat"]
    pins = {slot: resolved(want) for slot, want in planning.specs_of(service).items()}
    pins["runtime"]["cuda"] = cuda
    staged = {slot: staging.predicted(pin, observed.site) for slot, pin in pins.items()}
    return launches.build(service, host_config.secrets["chat"], staged, observed)


def test_a_runtime_without_a_toolkit_gets_nothing_new():
    assert built(machine("8.6"), cuda="").env == launch_of().env
    assert set(built(machine(site=Site(has_gpus=False))).env) == set(launch_of().env)


def test_the_toolkit_comes_first():
    made = built(machine("8.6"))
    assert made.env["CUDA_HOME"] == f"{made.runtime}/cuda"
    assert made.env["PATH"].startswith(f"{made.runtime}/cuda/bin:{made.runtime}/bin:")
    assert "stubs" in made.env["LIBRARY_PATH"] and "stubs" not in made.env["LD_LIBRARY_PATH"]


def test_a_users_toolkit_is_not_mixed_with_it():
    made = built(machine("8.6"), env={"CUDA_HOME": "/opt/cuda", "MAX_JOBS": 3})
    assert (made.env["PATH"].partition(":")[0], made.env["MAX_JOBS"]) == ("/opt/cuda/bin", "3")
    assert f"{made.runtime}/cuda" not in str(made.env)


@pytest.mark.parametrize(
    ("capabilities", "keys", "lists"),
    [
        (("12.0", "8.6"), {}, ["8.6 12.0", "8.6 12.0f"]),
        (("12.0", "8.6"), {"env": {"CUDA_VISIBLE_DEVICES": "1"}}, ["8.6", "8.6"]),
        (("9.0",), {"gpus": "MIG-1234"}, ["9.0a", "9.0a"]),
        (("12.0", "6.1"), {}, ["12.0", "12.0f"]),
        (("8.6",), {"gpus": "none"}, [None, None]),
        (("8.6", "14.0"), {}, [None, None]),
    ],
)
def test_the_lists_are_those_of_the_services_gpus(capabilities, keys, lists):
    assert [built(machine(*capabilities), **keys).env.get(name) for name in LISTS] == lists


def test_gpus_that_the_toolkit_cannot_serve_are_refused():
    with pytest.raises(FleetError, match=r"chat: CUDA 13\.2 is too new"):
        built(machine("6.1"))


@pytest.mark.parametrize(
    ("observed", "share", "jobs"),
    [
        (machine("8.6", memory_gib=32), 0.9, "3"),
        (machine("8.6", memory_gib=8), 0.9, "1"),
        (machine("8.6", memory_gib=512, cores=4), 0.9, "4"),
        (machine("12.1", memory_gib=120), 0.7, "2"),
        (machine("12.1", memory_gib=120), 0.88, "1"),
        (machine("12.1", memory_gib=120), None, "1"),
    ],
)
def test_the_jobs_fit_in_memory(observed, share, jobs):
    assert built(observed, args={"gpu-memory-utilization": share}).env["MAX_JOBS"] == jobs


def test_a_driver_that_fails_to_answer_changes_no_unit(node, nvidia_smi, tmp_path, monkeypatch):
    nvidia_smi(RTX_3090)
    facts.remember_gpus(node)
    monkeypatch.setattr(facts.gpus, "driver_version", str)
    before = built(facts.observe(node))
    program(tmp_path / "bin" / "nvidia-smi", "exit 18")
    facts.remember_gpus(node)
    assert (before.env[LISTS[0]], built(facts.observe(node)).revision) == ("8.6", before.revision)


@pytest.fixture
def check(node):
    """With an nvcc that is this shell script."""
    node.script("compile_kernel.py").parent.mkdir(parents=True)
    node.script("compile_kernel.py").symlink_to(compile_kernel.__file__)

    def run(nvcc=None, **keys):
        made = built(machine("12.0", site=site_of(node)), **keys)
        program(Path(made.runtime, "bin", "python"), f'exec {shlex.quote(sys.executable)} -S "$@"')
        if nvcc:
            program(Path(made.runtime, "cuda", "bin", "nvcc"), nvcc)
        Path(made.cache).mkdir(parents=True, exist_ok=True)
        return kernel.check(node, made)

    return run


def test_a_verdict_lasts_until_the_compiler_changes(check, tmp_path):
    assert check(f'echo "$@" >> {tmp_path}/calls') == check() == []
    (call,) = (tmp_path / "calls").read_text().splitlines()
    assert "code=sm_120f" in call
    with pytest.raises(FleetError, match="Correct what the compiler names"):
        check("echo 'ptxas fatal: something new'; exit 1")


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ('error: #error "CUDA compiler and CUDA toolkit headers are incompatible, please', "different versions"),
        ("#error -- unsupported GNU version! gcc versions later than 15 are not supported!", "GCC is too new"),
        ("gcc: fatal error: cannot execute 'cc1plus': execvp: No such file or directory", "Install g++"),
        ("gcc: No such file or directory", "Install g++"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_107a'", "does not know an architecture"),
        ("kernel.cu:1:10: fatal error: curand_kernel.h: No such file or directory", "incomplete"),
        (None, "There is no nvcc"),
    ],
)
def test_a_failure_names_its_cause(check, said, cause):
    with pytest.raises(FleetError) as caught:
        check(said and f"echo {shlex.quote(said)} >&2; exit 1")
    assert cause in str(caught.value) and (said or "") in str(caught.value)


def test_a_service_that_never_compiles_is_not_checked(check):
    assert check("exit 1", env={"FLASHINFER_DISABLE_JIT": 1}) == []


def test_a_users_own_cccl_switch_is_pointed_out():
    made = built(machine("8.6"), env={"NVCC_PREPEND_FLAGS": "-DCCCL_DISABLE_CTK_COMPATIBILITY_CHECK"})
    assert "remove that setting" in kernel.warnings_for(made)[0]


@pytest.mark.parametrize(
    ("listed", "is_left_out"), [("12.1a", True), ("8.9", True), ("8.0", False), ("8.6 9.0a", False)]
)
def test_a_list_for_other_gpus_is_pointed_out(nvidia_smi, listed, is_left_out):
    nvidia_smi(RTX_3090)
    said = " ".join(kernel.warnings_for(built(machine("8.6"), env={"FLASHINFER_CUDA_ARCH_LIST": listed})))
    assert (f"is {listed}, so FlashInfer's kernels will not run on compute capability 8.6." in said) == is_left_out
