from dataclasses import replace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.source_builds import targets
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.venvs.pins import EnvironmentPin
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import serialize
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.spec import EnvironmentSpec, Runtime, Service, Source
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.facts import Observed
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.gpus import Gpu
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.planning.pins import planners, suitability


def cards(*capabilities):
    return [Gpu(str(index), f"GPU-{index}", "card", item, 1) for index, item in enumerate(capabilities)]


def pin(cuda="13.2", **source):
    return EnvironmentPin(EnvironmentSpec(source=Source(repo="/r", **source), cuda=cuda))


def check(runtime, *capabilities, driver="595.58.03", gpus=None, is_staged=False):
    service = Service("chat", runtime=Runtime(environment=runtime.wanted), gpus=gpus)
    observed = Observed(driver=driver, gpus=cards(*capabilities))
    return suitability.check(service, serialize.dump(runtime), observed, is_staged)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({}, ["8.6", "12.0"]),
        ({"architectures": ["9.0", "12.0"]}, ["9.0", "12.0"]),
        ({"build_env": {"TORCH_CUDA_ARCH_LIST": "8.0;12.0a+PTX"}}, ["8.0", "12.0"]),
    ],
)
def test_the_targets_are_the_users_or_the_gpus_that_the_toolkit_knows(source, expected):
    assert (
        targets.with_architectures(pin(**source), cards("12.0", "6.1", "8.6", "12.0", "[N/A]")).capabilities == expected
    )


@pytest.mark.parametrize(
    ("runtime", "here", "message"),
    [
        (pin(), [], "no GPU to build for"),
        (pin("12.8"), ["12.1"], r"12\.9"),
        (pin(), ["6.1", "12.0"], r"6\.1"),
        (pin(architectures=["8.9"]), ["8.6"], r"is for 8\.9, and GPU 0 \(card\) is 8\.6"),
        (replace(pin(), capabilities=["8.6"]), ["12.0"], r"vllm_update=chat\.runtime"),
    ],
)
def test_a_build_that_would_not_run_is_refused_beforehand(runtime, here, message):
    with pytest.raises(FleetError, match=f"^chat: .*{message}"):
        check(runtime, *here)


def test_only_the_gpus_of_the_service_count():
    assert check(pin(), "6.1", "12.0", gpus=["1"]) == []
    assert check(pin(architectures=["8.0"]), "8.9") == []


def test_the_driver():
    with pytest.raises(FleetError, match="needs driver 580"):
        check(pin(), "8.6", driver="570.86.16")
    assert check(pin(), "12.1", driver="580.95.05") == []


def test_a_new_build_is_not_taken_for_one_that_left_ptx_and_a_locked_one_keeps_its_name():
    locked, new = replace(pin(), capabilities=["12.1"]), targets.with_architectures(pin(), cards("12.1"))
    assert targets.with_architectures(locked, cards("12.1")) == locked
    assert locked.build_name != new.build_name
    assert planners.SourceBuild(replace(new, commit="c")).built_like(replace(locked, commit="c"), afresh=True) is None
    assert not targets.with_architectures(pin(precompiled=True), cards("12.1")).is_native


def test_warnings():
    assert "Set cuda" in check(pin(""), "8.6")[0]
    assert "a rollback cannot undo" in check(pin(editable=True), "8.6", is_staged=True)[0]


def test_each_essential_library_needs_code_for_each_gpu():
    built = replace(pin(), capabilities=["8.6", "12.0"])
    code = {"vllm/_C.abi3.so": ["8.0", "12.0"], "vllm/_moe_C.abi3.so": ["8.6", "12.0a"], "vllm/_fa3_C.so": ["9.0a"]}
    targets.require_code(built, code, cards("8.9", "12.0", "6.1"))
    with pytest.raises(FleetError, match=r"capability 12\.1: vllm/_moe_C\.abi3\.so has code for 8\.6, 12\.0a\. "):
        targets.require_code(built, code, cards("12.1"))
    with pytest.raises(FleetError, match="the wheel has code for no GPU"):
        targets.require_code(built, {}, [])
