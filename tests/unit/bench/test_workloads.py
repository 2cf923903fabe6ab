"""What tuning sends, and which settings it tries."""

import json
from dataclasses import replace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.bench import bench, workloads
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.bench.results import Measurement, Point
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.health.client import Client
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.spec import Service
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.gpus import Gpu
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.checks import history
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.config.tune import prompts_in
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.suggest import steps

from tests.standins.vllm.vllm.api import Refusal
from tests.standins.vllm.vllm.server import running

HOURS = 4 * 3600
SPARK, AMPERE = Gpu("0", "GPU-0", "NVIDIA GB10", "12.1", 0), Gpu("0", "GPU-0", "RTX 3090", "8.6", 24 << 30)
MIXTURE = {"model_type": "qwen3_next", "num_experts": 512, "num_nextn_predict_layers": 1}
MIXTURE["quantization_config"] = {"quant_method": "modelopt", "quant_algo": "NVFP4"}


def asked(*texts):
    return [{"messages": [{"role": "user", "content": text}]} for text in texts]


def sent(server, load):
    server.api.requests.clear()
    measurement = bench.measure(Client(server.url, 60), replace(load, output_tokens=16, rounds=2))
    return measurement, [body for _, body in server.api.requests if "cache_salt" in body and body["max_tokens"] > 1]


def test_every_start_gets_the_same_prompts_of_each_kind_and_none_from_the_cache():
    load = workloads.load_for("agent", [], True, HOURS, None)
    with running("--enable-auto-tool-choice", "--tool-call-parser", "hermes") as server:
        (measurement, first), (_, second) = sent(server, load), sent(server, load)
    assert [point.kind for point in measurement.points] == ["tool use", "code", "long context"]
    assert [body["messages"] for body in first] == [body["messages"] for body in second]
    assert len({body["cache_salt"] for body in first + second}) == 12
    assert ["tools" in body for body in first] == [True] * 2 + [False] * 4
    assert ["chat_template_kwargs" in body for body in first] == [True] * 4 + [False] * 2, "thinking is off for code"
    assert (measurement.context, "cut down" in measurement.notes[-1]) == (2048, True)
    assert "tool use" not in workloads.load_for("agent", [], False, HOURS, None).kinds


def test_own_prompts_that_fit_are_sent_and_no_error_quotes_one():
    load = workloads.load_for("chat", asked("heron " * 40, "long " * 3000), False, HOURS, None)
    with running() as server:
        measurement, bodies = sent(server, load)
        assert [body["messages"] for body in bodies] == [load.prompts[0]["messages"]] * 2
        assert "1 of your prompts" in measurement.notes[0]

        def chat(request):
            if "heron" in json.dumps(request):
                raise Refusal(400, f"Bad input: {request}")
            return server.api.chat(request)

        server.api.routes["/v1/chat/completions"] = chat
        with pytest.raises(FleetError, match="refused one of your prompts") as raised:
            sent(server, load)
    assert "heron" not in str(raised.value)


def test_a_slow_server_gets_less_work_in_the_same_proportions():
    fast, slow = (Point(512, 1, prefill=[20.0 * times], decode=[8.0 * times]) for times in (100, 1))
    assert workloads.load_for("chat", [], False, HOURS, fast) == workloads.LOADS["chat"]
    load = workloads.load_for("chat", [], False, 1200, slow)
    assert (load.kinds["prose"], load.output_tokens, load.rounds) == (128, 32, 2)


def test_a_longer_answer_at_the_same_pace_is_no_gain():
    short = Measurement("", "", [Point(64, 1, 64, 11, ttft=[1], decode=[10], throughput=[5.5], kind="prose")])
    long = replace(short, points=[replace(short.points[0], output_tokens=101, throughput=[9.2])])
    assert workloads.speeds(short, long) == (5.5, {"prose": 5.5})


LINES = '{"prompt": "Grüße"}\n\n{"messages": [{"role": "user", "content": "two"}]}\n'
CHAT = [{"role": "user", "content": [{"type": "text", "text": "two"}]}, {"role": "assistant", "content": "Yes."}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", LINES),
        ("a.txt", "\ufeff" + LINES.replace("\n", "\r\n")),
        ("a.json", json.dumps(["Grüße", {"body": {"model": "other", "messages": CHAT}}], indent=2)),
        ("a.txt", "\ufeffGrüße\r\n\r\ntwo"),
        ("a.md", "---\nGrüße\n\n--- \rtwo\r"),
    ],
)
def test_prompts_are_read_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert prompts_in(tmp_path / name) == asked("Grüße", "two")


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b'{"prompt": "heron"}\n{"prompt": "heron}', "Line 2"),
        (b'{"question": "heron"}', "Prompt 1 .* has no text"),
        (b'{"messages": "heron"}', "no list of messages"),
        (b'{"messages": [{"role": "user", "content": [{"image_url": "heron"}]}]}', "other than text"),
        ("heron".encode("utf-16"), "not UTF-8"),
        ("heron".encode("utf-16-le"), "not UTF-8"),
        (b" \n", "no prompt"),
        pytest.param(b"heron " * 200_000, "longer than", id="long"),
        pytest.param(b"heron\n" * 3_400_000, "larger than", id="large"),
    ],
)
def test_a_mistake_in_the_prompts_is_named_and_not_quoted(tmp_path, data, said):
    (tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(FleetError, match=said) as raised:
        prompts_in(tmp_path / "a.txt")
    assert "heron" not in str(raised.value).replace(str(tmp_path), "")


def tried(gpus, config, workload="chat", release="0.36.0", **args):
    service = Service("chat", args={flag.replace("_", "-"): value for flag, value in args.items()})
    pins = {"runtime": {"wanted": {"image": f"vllm/vllm-openai:v{release}"}}}
    pins["model"] = {"wanted": {"name": "org/model"}, "config": config}
    return [step.name for step in steps.of(service, pins, gpus, workload)]


def test_the_steps_follow_the_model_the_gpu_and_the_release():
    spark = tried([SPARK], MIXTURE, "agent")
    assert spark[0] == "mtp depth 2"
    assert {"moe-backend=marlin", "attention-backend=FLASHINFER", "kv-cache-dtype=fp8"} <= set(spark)
    assert not [name for name in tried([SPARK], MIXTURE, release="0.11.0") if "backend" in name]
    assert not [name for name in tried([AMPERE], MIXTURE) if "marlin" in name]
    assert tried([AMPERE], {"model_type": "llama"})[0] == "ngram depth 3"
    assert tried([], {"model_type": "llama"}, enforce_eager=True)[:2] == ["dtype=float32", "ngram depth 3"]
    assert all(item.flag in history.names("flag", history.NEWEST) for item in (*steps.FIRST, *steps.LATER))


def test_no_backend_is_tried_that_vllm_takes_anyway_or_refuses():
    def backends(gpu, config, **args):
        return [name for name in tried([gpu], config, **args) if name.startswith(("attention", "linear"))]

    dense, sinks = {"model_type": "llama"}, {"model_type": "gpt_oss", "quantization_config": {"quant_method": "mxfp4"}}
    for gpu in (SPARK, AMPERE):
        assert backends(gpu, dense, kv_cache_dtype="fp8") == backends(gpu, sinks) == []
        assert backends(gpu, dense, kv_cache_dtype="fp8", attention_backend="FLASHINFER") == []
    own = {"kv_cache_dtype": "fp8", "attention_backend": "TRITON_ATTN"}
    assert backends(SPARK, dense, **own) == ["attention-backend=FLASHINFER"]
    assert "linear-backend=marlin" in backends(SPARK, dense | {"quantization_config": {"quant_algo": "NVFP4"}})


@pytest.mark.parametrize(
    "given", [{"quant_algo": "MIXED_PRECISION"}, {"quant_method": "compressed-tensors", "format": "float-quantized"}]
)
def test_marlin_is_tried_for_experts_whose_format_has_another_name(given):
    assert "moe-backend=marlin" in tried([SPARK], MIXTURE | {"quantization_config": given})


def test_no_step_is_what_the_service_has_already():
    own = {"attention_backend": "flashinfer", "speculative_config": {"method": "mtp", "num_speculative_tokens": 3}}
    names = tried([SPARK], MIXTURE, enforce_eager=True, **own)
    assert {"mtp depth 4", "mtp depth 2", "no speculation", "attention-backend=FLASH_ATTN"} <= set(names)
    assert "enforce-eager unset" in names
    assert not {"mtp depth 3", "attention-backend=FLASHINFER"} & set(names)
