import re
from pathlib import Path

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.logs import advice, signatures
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.logs.diagnosis import diagnose

ROOT = Path(__file__).parents[3]
SECTIONS = [part.splitlines() for part in re.split("(?m)^# ", (ROOT / "tests/fixtures/logs/wordings.txt").read_text())]
WORDINGS = {section[0]: [line.partition("  <- ")[0] for line in section[1:]] for section in SECTIONS if section}
CONTEXT = 'INFO: Directly load AOT compilation from path /a\n  File "a.py", line 1, in load_weights\n'
LOGGED = "(Worker pid=7) ERROR 03-01 10:00:00 [core.py:1] "


@pytest.mark.parametrize("cause", WORDINGS)
def test_each_wording_gives_its_cause_and_a_warning_gives_none(cause):
    for line in WORDINGS[cause]:
        if line.startswith("? "):
            assert signatures.recognise(line)[0].key == cause
            assert diagnose(line[2:]).cause == "unknown", line
        elif line.startswith("+ "):
            assert (diagnose(line[2:]).cause, diagnose(CONTEXT + line[2:]).cause) == ("unknown", cause), line
        else:
            assert (diagnose(line).cause, diagnose(LOGGED + line).cause) == (cause, cause), line


def test_each_signature_has_a_line_that_only_it_catches():
    caught = [signatures.recognise(line.strip()) for lines in WORDINGS.values() for line in lines]
    assert set(signatures.every()) - {found[0] for found in caught if found} == set()


def test_each_line_names_its_source():
    lines = [line for section in SECTIONS if section and section[0] != "unknown" for line in section[1:]]
    assert [line for line in lines if not line.partition("  <- ")[2]] == []


def test_each_cause_has_advice():
    assert {signature.key for signature in signatures.every()} == set(advice.ADVICE)


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        ("(20.1/23.56 GiB)", "enough for gpu-memory-utilization: 0.84."),
        ("stored in KV cache (12288)", "Set max-model-len: 12288 or less."),
        ("at most 91", "Set max-num-seqs: 91 or less."),
        ("cache blocks (300)", "Set max-num-seqs: 300 or less."),
        ("Too large swap", "Lower swap-space"),
        ("block_size (4176)", "Set max-num-batched-tokens: 8192 "),
        ("--swap-space 4", "Remove or rename --swap-space, --task."),
        ("attention heads (28)", "tensor-parallel-size that divides 28."),
        ("available GPUs (2)", "Lower tensor-parallel-size to 2,"),
        ("requires --tool-call-parser", "Add tool-call-parser, or remove enable-auto-tool-choice."),
        ("found version 12020", "up to CUDA 12.2."),
        ("kernel image is invalid", "TRITON_PTXAS_PATH"),
        ("libcudart.so.12", "needs CUDA 12."),
        ("('0.0.0.0', 8000)", "Port 8000 "),
        ("Bind for 0.0.0.0:8000", "Port 8000 "),
        ("port: 29501", "Port 29501 "),
        ("no socket interface found", "NCCL finds no interface with an address."),
        ("ibv_reg_mr_iova2", "kho=off"),
        ("until v0.10.2", "vLLM 0.10.2 is the last"),
    ],
)
def test_the_fix_uses_the_figures_in_the_line(words, fix):
    line = next(line for lines in WORDINGS.values() for line in lines if words in line)
    assert fix in diagnose(line).fix
