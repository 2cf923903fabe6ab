import itertools
import re
from pathlib import Path

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.logs.cause import cause
from ansible_collections.gpufleet.vllm.plugins.module_utils.logs.phase import phase

FIXTURES = Path(__file__).parents[2] / "fixtures"
HEALTHY = (FIXTURES / "health/startup.log").read_text()
STARTING = HEALTHY[: HEALTHY.index("Loading weights took")] + "\n"
CAUSES = {
    "abi-undefined-symbol": "undefined symbol: _ZN5torch3jit",
    "arch-spark-ptxas": "Value 'sm_121a' is not defined",
    "block-size-pydantic": "block_size (2096) must be <= max_num_batched_tokens (2048)",
    "disk-weights-download": "No space left on device",
    "driver-old-container-hook": "unsatisfied condition: cuda>=12.9",
    "flag-removed-restart-loop": "unrecognized arguments: --disable-log-requests",
    "gated-401-no-token": "Cannot access gated repo",
    "gpu-busy-journal-loop": "Free memory on device cuda:0",
    "headers-proxmox-lxc-journal": "CUDA compiler and CUDA toolkit headers are incompatible",
    "host-oom-jit-killed": "\nKilled",
    "kv-max-seq-len": "24.0 GiB KV cache is needed",
    "mismatch-error-803": "Error 803: system has unsupported display driver",
    "model-transformers-too-old": "Transformers does not recognize this architecture",
    "nccl-spark-gid-index": "ibv_modify_qp failed with 61",
    "no-gpu-infer-device": "Failed to infer device type",
    "oom-loading-weights": "CUDA out of memory",
    "port-errno-98": "Address already in use",
    "shm-insufficient-space": "Insufficient space in /dev/shm",
    "starting-shm-broadcast": "No available shared memory broadcast block",
    "toolkit-could-not-find-nvcc": "Could not find nvcc",
}


def phases(log):
    prefixes = itertools.accumulate(log.splitlines(keepends=True))
    return [text for text, _ in itertools.groupby(map(phase, prefixes))]


@pytest.mark.parametrize("before", ["", STARTING], ids=["alone", "after-harmless-errors"])
@pytest.mark.parametrize("path", sorted(FIXTURES.glob("logs/*.log")), ids=lambda path: path.stem)
def test_the_cause_of_each_case(path, before):
    found = cause(before + path.read_text())
    assert CAUSES[path.stem] in found
    assert not re.search(r"pid=|\.py:\d+]|\x1b|coder-1|gpubox|root cause|Triton kernels|Traceback", found)
    assert len(found.splitlines()) <= 5


def test_colours_and_journal_prefixes_go():
    journal = "2026-03-01T10:00:00+0000 box vllm[7]: "
    logger = "\x1b[0;36m(Worker pid=9)\x1b[0;0m \x1b[31mERROR\x1b[0m 03-01 10:00:00 [a.py:1] "
    assert cause(f"{journal}{logger}ValueError: no\r\n") == "ValueError: no"


def test_an_exception_that_the_process_outlived_is_no_cause():
    log = """\
(Worker pid=9) ERROR 03-01 10:00:00 [a.py:1] ImportError: an optional kernel
(Worker pid=9) INFO 03-01 10:00:01 [a.py:1] Starting to load model
(Worker pid=9) ERROR 03-01 10:00:02 [a.py:1] ValueError: the real one
(Worker pid=9) INFO 03-01 10:00:03 [a.py:1] Parent process exited, terminating worker
"""
    assert cause(log) == "ValueError: the real one"


def test_a_chain_gives_its_start_and_its_end():
    log = "KeyError: 'x'\n\nDuring handling of the above exception, another exception occurred:\n\nValueError: no x\n"
    assert cause(log) == "KeyError: 'x'\nValueError: no x"


def test_the_last_lines_when_nothing_stands_out():
    assert cause("1\n2\n3\n\n4\n5\n") == "2\n3\n4\n5"
    assert cause("") == ""
    assert "Failed to import" not in cause(HEALTHY[: HEALTHY.index("triton_kernels.matmul")])


def test_the_phases_of_a_real_start():
    assert phases(HEALTHY) == [
        "starting",
        "starting the engine",
        "connecting workers",
        "loading weights",
        "loading shards 0/1",
        "loading shards 1/1",
        "preparing the model",
        "warming up",
        "starting the API",
        "ready",
    ]


def test_waiting_for_the_compiler_is_no_advance():
    log = (FIXTURES / "logs/starting-shm-broadcast.log").read_text()
    assert phases(log) == ["starting", "loading shards 11/11", "preparing the model", "compiling"]


def test_a_bar_counts_at_its_last_drawing():
    bar = "\rCapturing CUDA graphs (mixed prefill-decode, PIECEWISE): {:3}%|##   | 20/51 [00:02<00:03]"
    assert phase(STARTING + bar.format(2) + bar.format(40)) == "capturing graphs 40%"
