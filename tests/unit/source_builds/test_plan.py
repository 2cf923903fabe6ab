"""tests/upstream has the same against real releases."""

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.source_builds import plan
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import files
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError


def test_the_oldest_layout_as_windows_saves_it(tmp_path):
    files.write(tmp_path / "requirements-build.txt", "\ufeffninja\r\ntorch == 2.5.1 # pinned\r\n-r more.txt\r\n")
    files.write(tmp_path / "more.txt", "--extra-index-url https://x.invalid\nwheel>=0.4, \\\n <1\ntorchao\n")
    files.write(tmp_path / "requirements-cuda.txt", "torchvision>=0.20\nray\n")
    files.write(tmp_path / "use_existing_torch.py", "")
    assert plan.read(tmp_path) == plan.BuildPlan(
        ["ninja", "wheel>=0.4,   <1", "torchao"], {"torch": "2.5.1", "torchvision": ""}, ["use_existing_torch.py"], ()
    )


def test_only_a_compiler_that_cmake_refuses_counts(tmp_path):
    files.write(tmp_path / "requirements/build.txt", "")
    guard = 'if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS "{}")\n  message({} "old")\nendif()\n'
    guards = [("9.4", "FATAL_ERROR"), ("11.3", "FATAL_ERROR"), ("15", "WARNING")]
    files.write(tmp_path / "CMakeLists.txt", "".join(guard.format(*item) for item in guards))
    assert plan.read(tmp_path).oldest_gcc == (11, 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "not a vLLM checkout"), ("-r gone.txt", "gone.txt, which is missing"), ("-r build.txt", "includes itself")],
)
def test_mistakes(tmp_path, content, message):
    if content:
        files.write(tmp_path / "requirements/build.txt", content)
    with pytest.raises(FleetError, match=message):
        plan.read(tmp_path)
