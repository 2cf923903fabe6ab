"""With only the headers of fat binaries. tests/upstream/test_ptx.py reads real ones."""

import json
import struct
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.cuda import binaries
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.logs.diagnosis import diagnose
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import files
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.checks import loadable
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.state import journal
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.state.locked_service import LockedService
from ansible_collections.gpufleet.vllm.plugins.module_utils.system import gpus
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.hardware import smi

from tests.unit.serving.world import launch_of

SPARK, RTX_5090 = ("NVIDIA GB10", "12.1"), ("NVIDIA GeForce RTX 5090", "12.0")


def image(number, version=None, flags=0):
    kind, (major, minor) = (1, version) if version else (2, (1, 8))
    return struct.pack("<HHIQIIHHIIIQ16x", kind, 0x101, 64, 8, 0, 0, minor, major, number, 0, 0, flags) + bytes(8)


def fat(*images):
    return bytes.fromhex("50ed55ba01001000") + struct.pack("<Q", sum(map(len, images))) + b"".join(images)


PORTABLE = [image(80, (9, 2)), image(80)]
QWEN = {"architectures": ["Qwen3ForCausalLM"]}
AWQ = {"quantization_config": {"quant_method": "awq"}}
FLASHINFER = ["--attention-backend", "flashinfer"]


@pytest.fixture
def service(node, tmp_path, monkeypatch):
    def make(*argv, gpu=SPARK, cuda="13.0", images=PORTABLE, config=None, env=None, package="vllm"):
        monkeypatch.setattr(gpus, "present", lambda: [gpus.Gpu("0", "GPU-0", *gpu, 0)])
        monkeypatch.setattr(gpus, "driver_version", lambda: "580.95.05")
        monkeypatch.setattr(smi, "ask", lambda *_: smi.SmiOutput(f"<cuda_version>{cuda}</cuda_version>"))
        folder = tmp_path / "env/lib/python3.12/site-packages" / package
        for name in ("vllm_flash_attn/_vllm_fa2_C", "_moe_C_stable_libtorch"):
            files.write(folder / f"{name}.abi3.so", b"\x7fELF" + fat(image(120)) + fat(*images))
        files.write(tmp_path / "model/config.json", json.dumps({**QWEN, **(config or {})}))
        places = {"runtime": str(tmp_path / "env"), "models": {"model": str(tmp_path / "model")}}
        return replace(launch_of(), argv=list(argv), env=env or {}, gpus=None, **places)

    return make


@pytest.mark.parametrize(
    ("argv", "keys", "why"),
    [
        ([], {}, "uses these kernels for attention"),
        ([], {"package": "editable/vllm"}, "uses these kernels for attention"),
        (["--attention-backend", "flash_attn"], {}, "uses these kernels for attention"),
        (["--attention-backend", "auto"], {}, "uses these kernels for attention"),
        ([*FLASHINFER, "--moe-backend", "marlin"], {"config": {**AWQ, "num_experts": 8}}, "with moe-backend: marlin"),
        ([*FLASHINFER, "--linear-backend", "marlin"], {"config": AWQ}, "with linear-backend: marlin"),
    ],
)
def test_a_service_that_would_run_them_is_refused(node, service, argv, keys, why):
    with pytest.raises(FleetError, match=rf"^chat: .*PTX of CUDA 13\.2.*580\.95\.05.*{why}.*=chat\.runtime"):
        loadable.check(node, service(*argv, **keys))


@pytest.mark.parametrize(("gpu", "is_advised"), [(SPARK, False), (RTX_5090, True)])
def test_a_spark_is_not_told_to_change_its_driver(node, service, gpu, is_advised):
    with pytest.raises(FleetError) as caught:
        loadable.check(node, service(gpu=gpu))
    assert ("nvidia_driver_version" in str(caught.value)) == is_advised


def test_the_diagnosis_names_what_helps_on_a_spark():
    found = diagnose("torch.AcceleratorError: CUDA error: the provided PTX was compiled with an unsupported toolchain.")
    assert found.cause == "driver-too-old"
    assert found.fix.startswith("A `source` runtime") and "Except on a Spark" in found.fix


@pytest.mark.parametrize(
    ("argv", "keys"),
    [
        (["--attention-backend", "FLASHINFER"], {}),
        (["--attention-config", '{"backend":"TRITON_ATTN"}'], {}),
        (["--attention-config.backend", "TRITON_ATTN"], {}),
        (["--kv-cache-dtype", "fp8"], {}),
        ([], {"env": {"VLLM_ATTENTION_BACKEND": "FLASHINFER"}}),
        ([], {"config": {"quantization_config": {"kv_cache_scheme": {"num_bits": 8}}}}),
        (["--dtype", "float"], {}),
        (["--hf-overrides", '{"architectures":["Other"]}'], {}),
        ([], {"config": {"architectures": ["Glm4MoeLiteForCausalLM"], "kv_lora_rank": 512}}),
        ([], {"config": {"architectures": ["NemotronLabsDiffusionModel"]}}),
        ([], {"config": {"architectures": ["Qwen3_5ForSlotDecision"]}}),
        ([*FLASHINFER, "--moe-backend", "marlin"], {"config": AWQ}),
        ([*FLASHINFER, "--linear-backend", "marlin"], {}),
        ([], {"gpu": ("NVIDIA H100", "9.0")}),
    ],
)
def test_a_service_that_may_do_without_them_starts(node, service, argv, keys):
    (warning,) = loadable.check(node, service(*argv, **keys))
    assert "some kernels in _moe_C_stable_libtorch, _vllm_fa2_C are only PTX" in warning


@pytest.mark.parametrize(
    "keys",
    [
        {"images": [*PORTABLE, image(120)]},
        {"images": [image(80, (9, 0)), image(80)]},
        {"images": [image(75), image(75, (9, 2))]},
        {"images": [image(90, flags=0x100000)]},
        {"gpu": ("NVIDIA GeForce RTX 3090", "8.6")},
        {"gpu": ("NVIDIA GB10", "[N/A]")},
        {"cuda": "13.2"},
        {"cuda": ""},
        {"env": {"VLLM_ENABLE_CUDA_COMPATIBILITY": "1"}},
    ],
)
def test_nothing_is_said_of_kernels_that_load(node, service, keys):
    assert loadable.check(node, service(**keys)) == []


def test_what_has_been_verified_is_not_refused_and_says_nothing_of_other_flags(node, service):
    def verify(made):
        journal.commit(
            node,
            {"chat": journal.Entry(made, made.revision + str(made.argv), "", LockedService("started", {}, {}, {}))},
            "",
        )

    verify(service("--kv-cache-dtype", "fp8"))
    with pytest.raises(FleetError):
        loadable.check(node, service())
    verify(service())
    assert len(loadable.check(node, service("--max-model-len", "8192"))) == 1


def test_odd_files_neither_stop_the_check_nor_hide_a_library(node, service):
    launch = service(*FLASHINFER)
    top = Path(launch.runtime, "lib/python3.12/site-packages/vllm")
    (top / "gone.so").symlink_to("nowhere")
    (top / "folder.so").mkdir()
    files.write(top / "_C.abi3.so", fat(*PORTABLE))
    files.write(top / "third_party/deep_gemm/_C.cpython-312-x86_64-linux-gnu.so", b"\x7fELF")
    (warning,) = loadable.check(node, launch)
    assert "some kernels in _C, _moe_C" in warning


def test_code_for_one_gpu_does_not_serve_the_next(tmp_path):
    files.write(library := tmp_path / "a.so", fat(image(80, (8, 8)), image(120, flags=0x100000)))
    assert [binaries.needed_cuda(library, gpu) for gpu in ("7.5", "12.0", "12.1")] == ["", "", "12.9"]


def test_a_cut_or_empty_file_has_no_kernels(tmp_path):
    whole = fat(*PORTABLE)
    for content in (*(whole[:length] for length in range(88)), whole[:16] + bytes(200)):
        Path(tmp_path, "a.so").write_bytes(content)
        assert binaries.needed_cuda(tmp_path / "a.so", "12.1") == ""
