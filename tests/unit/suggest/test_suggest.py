"""Through the command, and held against `check`."""

import json
import os
from dataclasses import replace

import pytest
import yaml
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.spec import Settings
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.facts import Observed
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.cli.main import main
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.cli.suggest import named_hardware
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.suggest.suggestion import Surroundings, suggest
from huggingface_hub import constants

from tests.standins.hub import Hub
from tests.unit.suggest.world import GIB, THINKS, XML, files, model

SHARE, LENGTH = "gpu-memory-utilization", "max-model-len"
SPARK = ("--hardware", "DGX Spark")
MTP = {"template": XML + THINKS, "tensors": ("mtp.fc.weight",)}


@pytest.fixture(autouse=True)
def controller(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub(tmp_path / "hub") as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.delenv("HF_HUB_OFFLINE")
        server.add("acme/chat", files("qwen3-8b") | {"model.safetensors": "weights"})
        yield server


@pytest.fixture
def run(capsys):
    def command(name, *words):
        status = main([name, "--json", *map(str, words)])
        out, err = capsys.readouterr()
        return json.loads(out) if out else (status, err)

    return command


@pytest.fixture
def inventory(tmp_path):
    def write(hardware=None, **services):
        host = {"vllm_services": services} | ({"vllm_hardware": hardware} if hardware else {})
        (tmp_path / "hosts.yml").write_text(yaml.safe_dump({"all": {"hosts": {"node": host}}}))
        return "-i", tmp_path / "hosts.yml"

    return write


def service(name="acme/other", **args):
    return {"runtime": {"wheel": "vllm==0.34.0"}, "model": name, "args": args}


def test_a_nameless_folder_gets_a_whole_service_that_can_be_pasted(tmp_path, capsys, run):
    folder = model(tmp_path / "{{ final }}", "qwen3.5-35b", 36, **MTP)
    found = run("suggest", folder, *SPARK)
    args = found["service"]["args"]
    assert (args["tool-call-parser"], args["reasoning-parser"], args[LENGTH]) == ("qwen3_coder", "qwen3", 262144)
    assert (args["speculative-config"]["method"], found["fits"], found["problems"]) == ("mtp", True, [])
    assert 36 / 122 < args[SHARE] < 0.7  # it leaves room for another
    assert all(flag in " ".join(found["reasons"]) for flag in args.keys() - {"enable-auto-tool-choice"})
    assert main(["suggest", str(folder), *SPARK]) == 0
    (tmp_path / "host_vars").mkdir()
    (tmp_path / "host_vars/node.yml").write_text(capsys.readouterr().out)
    (tmp_path / "hosts").write_text("node\n")
    assert run("check", "-i", tmp_path / "hosts")["findings"] == []


def test_speculation_needs_the_tensors(tmp_path, run):
    found = run("suggest", model(tmp_path / "m", "qwen3.5-35b", 22), *SPARK)
    assert "speculative-config" not in found["service"]["args"]
    assert "has dropped their tensors" in str(found["reasons"])


@pytest.mark.parametrize(
    ("hardware", "gib", "gpus", "split"),
    [
        ("2x RTX 3090", 5, [0], {}),
        ("3x RTX 3090", 30, [0, 1], {"tensor-parallel-size": 2}),
        ("3x RTX 3090", 48, None, {"pipeline-parallel-size": 3}),
        ("RTX 4060,RTX 4090", 12, [1], {}),
    ],
)
def test_it_takes_as_few_gpus_as_will_do(tmp_path, run, hardware, gib, gpus, split):
    found = run("suggest", model(tmp_path / "m", "qwen3.5-27b", gib), "--hardware", hardware)
    assert (found["fits"], found["problems"], found["service"].get("gpus")) == (True, [], gpus)
    assert {flag: size for flag, size in found["service"]["args"].items() if "parallel" in flag} == split


def test_the_context_is_what_fits_with_the_users_flags(tmp_path, run):
    words = "suggest", model(tmp_path / "m", "qwen3-8b", 15.3), "--hardware", "RTX 3090"
    plain = run(*words)["service"]["args"][LENGTH]
    assert 16384 < plain < 40960
    assert run(*words, "--", "--kv-cache-dtype", "fp8")["service"]["args"][LENGTH] == 40960
    lower = run(*words, "--", "--gpu_memory_utilization=0.8")["service"]["args"]
    assert (lower[SHARE], lower[LENGTH] < plain) == (0.8, True)
    refused = run(*words, "--", "--max-model-len", "40960")
    assert (refused["service"]["args"][LENGTH], refused["fits"]) == (40960, False)
    assert f"a context of {plain} fits" in refused["problems"][0]


@pytest.mark.parametrize("hardware", ["DGX Spark", "RTX PRO 6000"])
def test_it_leaves_room_for_the_hosts_services(tmp_path, run, inventory, hardware):
    folder, other = model(tmp_path / "m", "qwen3-8b", 15.3), service(**{SHARE: 0.55})
    found = run("suggest", folder, *inventory(hardware, m=other))
    args = found["service"]["args"]
    assert (found["name"], args["port"], found["fits"], 0.2 < args[SHARE] <= 0.37) == ("m-2", 8001, True, True)
    assert run("check", *inventory(hardware, m=other, new=found["service"]))["findings"] == []
    crowded = run("suggest", folder, *inventory(hardware, all_of_it=service()))
    assert (crowded["fits"], "beside all_of_it" in crowded["problems"][0]) == (False, True)
    assert run("suggest", folder, *inventory(hardware, m=service() | {"state": "stopped"}))["fits"]


def test_a_free_gpu_is_preferred(tmp_path, run, inventory):
    found = run("suggest", model(tmp_path / "m", "qwen3-8b", 5), *inventory("2x RTX 3090", first=service()))
    assert found["service"]["gpus"] == [1]


def test_a_cpu_gets_a_small_cache_or_keeps_its_runtimes(tmp_path):
    words = str(model(tmp_path / "m", "qwen3-8b", 1)), Observed(architecture="aarch64", memory_gib=16), Settings()
    alone = suggest(*words).service
    assert alone["runtime"]["image"].endswith("-arm64")
    assert (alone["args"]["kv-cache-memory-bytes"], alone["args"][LENGTH]) == ("2304M", 8192)
    around = Surroundings(runtimes={"cpu": {"wheel": "vllm==0.33.0", "args": {"kv_cache_memory_bytes": "600M"}}})
    args = suggest(*words, around, "cpu").service["args"]
    assert (args[LENGTH], args["enforce-eager"], args.keys() & {SHARE, "kv-cache-memory-bytes"}) == (4096, True, set())


@pytest.mark.parametrize(
    ("name", "hardware", "driver", "runtime"),
    [
        ("Qwen/Qwen3-8B", "DGX Spark", "", {"wheel": "vllm==0.34.0"}),
        ("Qwen/Qwen3-8B", "RTX 5090", "580.95.05", {"wheel": "vllm==0.34.0"}),
        ("Qwen/Qwen3-8B", "RTX 5090", "595.58.03", {"wheel": "vllm==0.36.0"}),
        ("Qwen/Qwen3-8B", "RTX 3090", "580.95.05", {"wheel": "vllm==0.36.0"}),
        ("Qwen/Qwen4-35B-A3B-FP8", "DGX Spark", "", {"image": "vllm/vllm-openai:nightly"}),
        ("RedHatAI/Qwen4-35B-A3B-NVFP4", "RTX 5090", "", {"source": {"archive": "vllm==0.36.0"}, "cuda": "13.2"}),
    ],
)
def test_the_runtime_suits_the_driver_and_the_model(name, hardware, driver, runtime):
    assert suggest(name, replace(named_hardware(hardware), driver=driver), Settings()).service["runtime"] == runtime


def test_an_old_driver_and_an_old_runtime_are_named():
    machine = replace(named_hardware("H200"), driver="570.86.16")
    assert "need driver 580" in suggest("Qwen/Qwen3-8B", machine, Settings()).problems[0]
    old = suggest("Qwen/Qwen4-35B-A3B", machine, Settings(), runtime={"wheel": "vllm==0.33.0"})
    assert not old.service["args"].keys() & {"tool-call-parser", "enable-auto-tool-choice"}
    assert "runtime: may be too old" in str(old.reasons)


def test_the_architecture_chooses_the_release(tmp_path, run):
    for name, runtime in (("YoutuForCausalLM", "'source'"), ("BambaForCausalLM", "vllm==0.23.0")):
        folder = model(tmp_path / name, "qwen3-8b", 1, architectures=[name])
        assert runtime in str(run("suggest", folder, *SPARK)["service"]["runtime"])


def test_a_spark_gets_neither_a_data_centres_flags_nor_a_strangers_image(run):
    name = "Qwen/Qwen4-35B-A3B-FP8"
    assert run("suggest", name, "--hardware", "B200")["service"]["args"]["kv-cache-dtype"] == "nvfp4"
    assert "kv-cache-dtype" not in run("suggest", name, *SPARK)["service"]["args"]
    assert not any(word in str(run("suggest", "deepseek-ai/DeepSeek-V4-Flash", *SPARK)) for word in ("eugr", "b12x"))


def test_remote_code_is_never_trusted_unasked(tmp_path, run):
    folder = model(tmp_path / "m", "qwen3-8b", 1, architectures=["OwnModel"], auto_map={"AutoModel": "own.Model"})
    for name in (folder, "Qwen/Qwen3.6-27B"):
        found = run("suggest", name, *SPARK)
        assert ("trust-remote-code" in found["service"]["args"], "trust-remote" in str(found["reasons"])) == (0, 1)
        assert ("--trust-remote-code" in str(found["problems"])) == (name == folder)
    assert run("suggest", folder, *SPARK, "--", "--trust-remote-code")["service"]["args"]["trust-remote-code"]


def test_the_users_parser_switches_tools_on(run):
    assert run("suggest", "a/b", *SPARK, "--", "--tool-call-parser", "xlam")["service"]["args"][
        "enable-auto-tool-choice"
    ]


def test_a_secret_is_not_printed(run):
    found = run("suggest", "a/b", *SPARK, "--", "--api-key", "sk-secret", "--hf-token", "hf_secret")
    assert (found["service"]["model"], "-secret" in str(found), "_secret" in str(found)) == ("a/b", False, False)


def test_what_does_not_fit_names_a_variant_that_the_gpu_can_run(run):
    found = run("suggest", "nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-BF16", *SPARK)
    assert (found["fits"], found["variant"]) == (False, "nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-NVFP4")
    assert run("suggest", found["variant"], *SPARK)["problems"] == []
    assert run("suggest", "Qwen/Qwen3.6-35B-A3B", "--hardware", "RTX 4090")["variant"] == ""  # only NVFP4 would fit


@pytest.mark.parametrize(
    ("shape", "gib", "hardware", "reported"),
    [
        ("qwen3.5-35b", 22, "2x RTX 3090", 110),
        ("qwen3.5-27b", 20, "2x RTX 5060 Ti", 35),
        ("qwen3.5-122b", 67, "GB10", 28.6),
    ],
)
def test_the_speed_is_near_what_owners_report(tmp_path, run, shape, gib, hardware, reported):
    folder = model(tmp_path / "m", shape, gib, quantization_config={"quant_method": "awq", "bits": 4})
    assert 0.65 < run("suggest", folder, "--hardware", hardware)["speed"] / reported < 1.35


def test_a_hub_model_by_its_address(hub, run):
    found = run("suggest", "https://huggingface.co/acme/chat/tree/main?x=1", *SPARK)
    assert (found["service"]["model"], found["service"]["args"]["tool-call-parser"]) == ("acme/chat", "hermes")
    assert 7 < found["download"] < GIB
    assert not any(request["path"].endswith(".safetensors") for request in hub.requests)
    assert "does not have the model" in run("suggest", "acme/caht", *SPARK)[1]
    hub.forget_requests()
    assert "tool-call-parser" not in run("suggest", "acme/chat", *SPARK, "--offline")["service"]["args"]
    assert hub.requests == []


def test_a_fine_tune_takes_its_bases_parsers_only_for_want_of_a_template(tmp_path, run):
    for template, parser in ((XML, "qwen3_coder"), ("", "hermes")):
        folder = model(tmp_path / "m", "qwen3-8b", 1, template=template)
        (folder / "README.md").write_bytes(b"---\r\nbase_model:\r\n- Qwen/Qwen3-8B\r\n---\r\n")
        assert run("suggest", folder, *SPARK)["service"]["args"]["tool-call-parser"] == parser


def test_bad_input_gets_a_reason(tmp_path, run):
    (tmp_path / "gguf").mkdir()
    (tmp_path / "gguf/m.gguf").touch()
    (tmp_path / "pipe").mkdir()
    os.mkfifo(tmp_path / "pipe/config.json")
    for words, message in (
        ([tmp_path / "none"], "is not a folder on this machine"),
        ([tmp_path / "gguf"], "only GGUF"),
        ([tmp_path / "pipe"], "has no config.json"),
        (["two words"], "is not a model"),
        (["a/b", "--hardware", "DGX Sprak"], "Did you mean GB10?"),
        (["a/b", *SPARK, "--runtime", "cpu"], "is not in vllm_runtimes"),
        (["a/b", *SPARK, "--", "--port", "x"], "args.port"),
    ):
        status, said = run("suggest", *words)
        assert (status, message in said) == (1, True), said
    folder = model(tmp_path / "m", "qwen3-8b", 1)
    (folder / "config.json").write_text("{")
    assert "config.json cannot be read" in run("suggest", folder, *SPARK)["problems"][0]


def said(run, *words):
    return [f"{item['level']}: {item['key']}: {item['message']}" for item in run("check", *words)["findings"]]


def test_check_refuses_a_model_that_the_hub_lacks_and_no_other(hub, run, inventory):
    (found,) = said(run, *inventory(s=service("acme/caht")))
    assert found.startswith("error: vllm_services.s.model: acme/caht: http://127.0.0.1")
    assert said(run, *inventory(s=service("acme/chat") | {"revision": "v9"}))[0].startswith("error")
    assert said(run, *inventory(s=service("acme/caht")), "--offline") == []
    for status in (403, 503):
        hub.set(status=status)
        assert said(run, *inventory(s=service("acme/caht"))) == []


def test_check_names_a_parser_that_does_not_fit(hub, run, inventory, tmp_path):
    def judged(name, tool, **more):
        args = {"enable-auto-tool-choice": True, "tool-call-parser": tool} | more
        return "\n".join(said(run, *inventory(s=service(name, **args))))

    assert "Write hermes: the chat template has <tool_call>" in judged("acme/chat", "qwen3_coder")
    assert judged("acme/chat", "granite4") == ""
    folder = str(model(tmp_path / "m", "qwen3-8b", 1))
    assert "has no thinking mode" in judged(folder, "hermes", **{"reasoning-parser": "deepseek_r1"})
    assert judged(folder, "pythonic", **{"chat-template": "{{ messages }}"}).count("does not fit") == 0
    hub.set(status=503)
    assert "Write qwen3_coder: vLLM's recipe" in judged("Qwen/Qwen3.6-27B", "hermes")
    assert "Write gemma4" in judged("google/gemma-4-31B-it", "gemma4", **{"reasoning-parser": "qwen3"})
