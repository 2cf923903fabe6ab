import pytest

PAIR = {"tensor-parallel-size": 2}


@pytest.mark.parametrize(
    ("keys", "start"),
    [
        ({"args": {"enable-auto-tool-choice": True}}, "error: args.enable-auto-tool-choice: needs a tool-call-parser"),
        ({"args": {"tool-call-parser": "hermes"}}, "warning: args.tool-call-parser: is not used"),
        ({"args": {"enable-log-outputs": True}}, "error: args.enable-log-outputs"),
        ({"args": {"gpu-memory-utilization": 85}}, "error: args.gpu-memory-utilization: should be a fraction"),
        ({"args": {"max-num-batched-tokens": "1k", "max-num-seqs": 1024}}, "error: args.max-num-batched-tokens"),
        (
            {"args": {"max-num-batched-tokens": "1K", "max-model-len": "2K", "enable-chunked-prefill": False}},
            "warning: args.max-num-batched-tokens: is below max-model-len",
        ),
        ({"args": PAIR, "gpus": 0}, "error: args.tensor-parallel-size: 2 GPUs are needed"),
        ({"args": PAIR, "env": {"CUDA_VISIBLE_DEVICES": "1"}}, "error: args.tensor-parallel-size"),
        ({"args": PAIR, "vllm_hardware": "DGX Spark"}, "error: args.tensor-parallel-size"),
        ({"args": {**PAIR, "-dp": 2}, "vllm_hardware": "2x 3090"}, "error: args.tensor-parallel-size: 4 GPUs"),
        ({"gpus": [0, 1]}, "warning: gpus: names 2 GPUs, of which vLLM uses 1"),
        ({"args": {"dtype": "bfloat16"}, "vllm_hardware": "Tesla T4"}, "error: args.dtype: bfloat16 needs"),
        ({"args": {"quantization": "mxfp4"}, "vllm_hardware": "T4"}, "error: args.quantization: mxfp4 needs"),
        ({"version": "0.13.0", "args": {"-q": "fp8"}, "vllm_hardware": "T4"}, "error: args.quantization: fp8 needs"),
        ({"args": {"kv-cache-dtype": "fp8"}, "vllm_hardware": "T4"}, "warning: args.kv-cache-dtype"),
        (
            {"args": {"kv-cache-dtype": "fp8", "attention-backend": "triton_attn"}, "vllm_hardware": "RTX 3090"},
            "warning: args.kv-cache-dtype: Triton attention needs compute capability 8.9",
        ),
        (
            {"args": {"kv-cache-dtype": "fp8", "attention-backend": "FLASH_ATTN"}, "vllm_hardware": "RTX 5090"},
            "warning: args.kv-cache-dtype: FlashAttention has no fp8",
        ),
        ({"version": "0.10.2", "args": {"enable-log-outputs": True}}, "warning: args.enable-log-outputs"),
        ({"vllm_hardware": "2x DGX Spark"}, "error: vllm_hardware: names a Spark beside another GPU"),
        ({"args": {"max-model-len": "32,768"}}, "error: args.max-model-len: should be a number"),
        ({"args": {"max-num-batched-tokens": "8 K"}}, "error: args.max-num-batched-tokens: should be a number"),
        ({"args": {"gpu-memory-utilization": "90%"}}, "error: args.gpu-memory-utilization: should be a fraction"),
        ({"vllm_hardware": "0x RTX 3090"}, "error: vllm_hardware"),
        ({"vllm_hardware": "RTX 3090 0GB"}, "error: vllm_hardware"),
        ({"vllm_hardware": "RTX 3900"}, "error: vllm_hardware: is not a GPU that the collection knows. Give another"),
        ({"vllm_hardware": [{"name": "X", "memory_mib": 24}]}, "error: vllm_hardware[0].compute_capability"),
    ],
)
def test_known_failures(said, keys, start):
    assert said(**keys).startswith(start)


@pytest.mark.parametrize(
    "keys",
    [
        {"args": PAIR},
        {"args": "--gpu-memory-utilization .95"},
        {"args": PAIR, "gpus": "none"},
        {"args": {**PAIR, "kv-cache-dtype": "fp8_e4m3"}, "vllm_hardware": "2 x NVIDIA GeForce RTX 3090 24GB"},
        {"args": PAIR, "vllm_hardware": ["rtx-5060-ti 8GB", {"memory_mib": 8192, "compute_capability": 8.6}]},
        {"args": {**PAIR, "nnodes": 2}, "vllm_hardware": "H100"},
        {"args": {"-dp": 4, "-dpl": 1}, "vllm_hardware": "H100"},
        {"args": {"-dp": 4, "-dpl": 0}, "vllm_hardware": "NVIDIA H100 80GB HBM3"},
        {"args": {"max-model-len": "auto", "cpu-offload-gb": ".5"}, "vllm_hardware": "NVIDIA A100 80GB PCIe"},
        {"args": {"max-model-len": -1, "kv-cache-memory-bytes": "1.5G"}, "vllm_hardware": "NVIDIA H100 NVL"},
        {"vllm_hardware": ["NVIDIA A100-SXM4-40GB", "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition"]},
        {"args": {"quantization": "fp8"}, "vllm_hardware": "T4"},
        {"args": {"dtype": "bfloat16"}, "vllm_hardware": ["RTX 3090", "T4"]},
        {"args": {"dtype": "bfloat16"}, "vllm_hardware": ["T4", "RTX 3090"], "gpus": 1},
    ],
)
def test_what_works_passes(said, keys):
    assert said(**keys, engine_ports_open_to="127.0.0.1") == ""


def test_a_service_with_a_mistake_draws_no_further_findings(said):
    assert said(args={"enable-auto-tool-choice": True, "tool-call-parser": True}).count("\n") == 0


def test_a_service_can_ask_for_warnings_only(said):
    assert said(args={"swap-space": 4}, check="warn").startswith("warning: args.swap-space")


RAY = {**PAIR, "distributed-executor-backend": "ray"}
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:512,expandable_segments:True"}
IMAGE = {"image": "vllm/vllm-openai:v0.35.0"}


@pytest.mark.parametrize("alone", ["127.0.0.1", ["::1", "127.0.0.0/8"]])
def test_ray_with_nothing_to_join_is_an_error(said, alone):
    found = said(args=RAY, vllm_hardware="DGX Spark", engine_ports_open_to=alone)
    assert found.startswith("error: args.tensor-parallel-size: 2 GPUs") and "name the hosts in nodes" in found


def test_ray_may_stay_on_one_host_or_be_joined_by_hand(said):
    assert said(args=RAY, vllm_hardware="2x RTX 3090", engine_ports_open_to="127.0.0.1") == ""
    assert said(args=RAY, vllm_hardware="DGX Spark", engine_ports_open_to=["127.0.0.1", "192.0.2.7"]) == ""


def test_a_spark_is_pointed_to_nodes(said):
    assert "name 2 Sparks in nodes" in said(args=PAIR, vllm_hardware="DGX Spark")
    assert said(args=PAIR, vllm_hardware="RTX 3090").endswith("Lower it.")


@pytest.mark.parametrize(
    ("keys", "is_warned"),
    [
        ({}, True),
        ({"vllm_hardware": "2x RTX 3090"}, True),
        ({"env": {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}}, True),
        ({"args": {"-tp": 4}, "vllm_hardware": "4x H100"}, True),
        ({"args": {"-tp": 4}, "vllm_hardware": "4x RTX 3090"}, False),
        ({"args": {"-pp": 2}}, False),
        ({"args": {**PAIR, "disable-custom-all-reduce": True}}, False),
        ({"args": {**PAIR, "enforce-eager": True}}, False),
        ({"args": {**PAIR, "nnodes": 2}}, False),
        ({"gpus": "none"}, False),
        ({"env": {**EXPANDABLE, "NCCL_P2P_DISABLE": "1"}}, True),
        ({"env": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:False"}}, False),
    ],
)
def test_expandable_segments_with_the_custom_all_reduce(said, keys, is_warned):
    found = said(**{"args": PAIR, "env": EXPANDABLE, **keys})
    assert ("ALLOC_CONF: has expandable_segments:True" in found) == is_warned


def test_the_old_form_of_limits(said):
    old = {"limit-mm-per-prompt": "image=4,audio=1"}
    assert said("0.10.0", args=old).startswith("error: args.limit-mm-per-prompt")
    assert said(args=old).endswith("Write {image: 4, audio: 1}.")
    assert said(args=old, runtime={"wheel": "vllm"}).startswith("warning: args.limit-mm-per-prompt")
    assert said("0.9.2", args=old) == said(args={"limit-mm-per-prompt": '{"image": 4}'}) == ""


@pytest.mark.parametrize(("flag", "name"), [("chat-template", "fixed.jinja"), ("tool-parser-plugin", "parsers/my.py")])
def test_a_file_that_only_the_image_could_have(said, tmp_path, flag, name):
    assert said(runtime=IMAGE, args={flag: name}).startswith(f"warning: args.{flag}: ")
    assert said(args={flag: name}).startswith(f"error: args.{flag}: ")
    assert said(runtime={"build": {"base": IMAGE["image"], "packages": ["templates"]}}, args={flag: name}) == ""
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("text")
    assert said(runtime=IMAGE, args={flag: name}) == ""


@pytest.mark.parametrize("name", ["examples/a.jinja", "./examples/a.jinja", "/srv/a.jinja", "model:a.jinja"])
def test_a_file_with_a_known_place(said, name):
    assert said(runtime=IMAGE, args={"chat-template": name}) == said(args={"chat-template": name}) == ""


def test_offline_a_parser_is_judged_by_the_recipe_for_another_size(said):
    def found(model, parser):
        return said(model=model, args={"enable-auto-tool-choice": True, "tool-call-parser": parser})

    assert "Write qwen3_coder" in found("Qwen/Qwen3-Coder-30B-A3B-Instruct", "hermes")
    assert found("Qwen/Qwen3-Coder-30B-A3B-Instruct", "qwen3_coder") == ""
    assert found("someone/Qwen3-Coder-30B-A3B-Instruct", "hermes") == ""
