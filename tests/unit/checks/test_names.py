import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema import flags
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.checks import history, names

NIGHTLY, COMMUNITY = {"image": "vllm/vllm-openai:nightly"}, {"image": "scitrera/dgx-spark-vllm:0.15.1-t5"}
GIT = "https://github.com/vllm-project/vllm.git"


@pytest.mark.parametrize(
    ("keys", "last", "level", "text"),
    [
        ({"args": {"swap-space": 4}}, "0.17.1", "error", "args.swap-space: was removed in vLLM 0.18.0"),
        ({"args": "--no-calculate-kv-scales"}, "0.27.1", "error", "calculate-kv-scales: was removed in vLLM 0.28.0"),
        ({"args": {"guided-decoding-backend": "xgrammar"}}, "0.11.2", "error", "Write structured-outputs-config"),
        ({"args": {"device": "cuda"}}, "0.9.2", "error", "args.device: was removed in vLLM 0.10.0"),
        ({"args": "--disable-log-requests"}, "0.16.0", "error", "logged only with enable-log-requests"),
        ({"args": {"task": "embed"}}, "0.12.0", "error", "Write runner"),
        ({"args": {"quantization": "gguf"}}, "0.23.0", "error", "gguf was removed in vLLM 0.24.0"),
        ({"env": {"VLLM_ATTENTION_BACKEND": "FLASHINFER"}}, "0.14.1", "warning", "Write attention-backend in args"),
        ({"env": {"VLLM_FLASHINFER_MOE_BACKEND": "latency"}}, "0.23.0", "warning", "Write moe-backend in args"),
        ({"env": {"VLLM_USE_FLASHINFER_MOE_FP4": 0}}, "0.23.0", "warning", "was removed in vLLM 0.24.0"),
        ({"env": {"VLLM_FLASHINFER_FORCE_TENSOR_CORES": 1}}, "0.10.1.1", "warning", "was removed in vLLM 0.10.2"),
        ({"env": {"VLLM_USE_V2_MODEL_RUNNER": 0}}, "0.33.0", "error", "was removed in vLLM 0.34.0"),
        ({"env": {"VLLM_USE_V2_MODEL_RUNNER": 1}}, "0.33.0", "warning", "was removed in vLLM 0.34.0"),
        ({"args": {"speculative-config.method": "qwen3_next_mtp"}}, "0.10.2", "warning", "Write method: mtp"),
        (
            {"args": {"tool-call-parser": "qwen3_xml", "enable-auto-tool-choice": True}},
            "0.23.0",
            "warning",
            "the same parser as qwen3_coder since vLLM 0.24.0",
        ),
    ],
)
def test_what_went_stale_is_found_from_that_release_on(said, keys, last, level, text):
    assert said(last, **keys) == ""
    for release in (history.RELEASES[history.RELEASES.index(last) + 1], history.NEWEST):
        assert said(release, **keys).startswith(level)
        assert text in said(release, **keys)
    assert said(runtime=NIGHTLY, **keys).startswith("warning")


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ({"args": {"max-model-length": 8}}, "error: args.max-model-length: is in no release"),
        ({"args": {"max-model-length": 8}}, "Did you mean max-model-len?"),
        ({"args": {"reasoning-parser": "qwen33"}}, "Did you mean qwen3?"),
        ({"env": {"VLLM_TORCH_COMPILE": 1}}, "warning: env.VLLM_TORCH_COMPILE: is in no release"),
        ({"env": {"VLLM_ENABLE_PREFIX_CACHING": 1}}, "Write enable-prefix-caching in args"),
        ({"env": {"VLLM_LOGING_LEVEL": "INFO"}}, "Did you mean VLLM_LOGGING_LEVEL?"),
        ({"version": "0.17.1", "args": {"linear-backend": "marlin"}}, "error: args.linear-backend: came with vLLM 0.2"),
        ({"runtime": COMMUNITY, "env": {"VLLM_USE_V2_MODEL_RUNNER": 0}}, "0.15.1. Keep it until you upgrade"),
        ({"version": "0.9.2", "env": {"VLLM_USE_V2_MODEL_RUNNER": 1}}, "Remove it, or choose a newer runtime"),
        ({"args": {"quantization": "auto-round"}}, "warning: args.quantization"),  # its checkpoints override it
        ({"runtime": NIGHTLY, "args": {"mxfp4-backend": "CUTLASS"}}, "vLLM itself checks the flag"),
        ({"state": "stopped", "args": {"swap-space": 4}}, "warning: args.swap-space"),
    ],
)
def test_the_way_out_is_named(said, keys, text):
    assert text in said(**keys)


@pytest.mark.parametrize(
    "runtime", [NIGHTLY, COMMUNITY, {"wheel": "vllm==0.99.0"}, {"wheel": "vllm==0.35.0", "packages": ["a-plugin"]}]
)
def test_an_unknown_flag_on_an_unknown_vllm_is_only_a_warning(said, runtime):
    assert said(runtime=runtime, args={"brand-new-flag": 1}).startswith("warning: args.brand-new-flag")


def test_abbreviations_and_a_plugins_parser_pass(said):
    tools = {"enable-auto-tool-choice": True, "tool-call-parser": "mine", "tool-parser-plugin": "/opt/mine.py"}
    assert said("0.17.1", args={"swap": 4, "quantization": "AWQ", "kv-cache-dtype": "auto", **tools}) == ""


def test_a_build_script_that_calls_the_moved_script(said, tmp_path):
    (tmp_path / "build.py").write_text("run(['python', 'use_existing_torch.py'])")
    source = {"repo": GIT, "build_script": "build.py"}
    assert "moved to tools/ in vLLM 0.31.0" in said(runtime={"source": source})
    assert said(runtime={"source": {**source, "ref": "v0.30.0"}}) == ""


def test_each_flag_since_the_release_whose_real_parser_was_read_has_its_kind():
    since = history.RELEASES[history.RELEASES.index("0.33.0") :]
    had = {flag for release in since for flag in history.names("flag", release)}
    assert (had ^ set(flags.KINDS)) - set(flags.ALIASES) == set(), "Put these into schema/flags.py."


def test_what_the_newest_release_brought_passes_only_there(said):
    keys = {"args": {"reasoning-parser": "qwen4", "release-weight-page-cache": "yes"}}
    assert said("0.36.0", **keys) == ""
    assert said("0.35.0", **keys).count("came with vLLM 0.36.0") == 2
    assert said("0.36.0", args={"swap-space": 4}).startswith("error")


@pytest.mark.parametrize("release", ["0.99.0", "1.0.0", f"{history.NEWEST}.1"])
def test_a_release_newer_than_the_table_is_refused_no_name(said, release):
    args = {"brand-new-flag": 1, "swap-space": 4, "reasoning-parser": "new", "kv-cache-dtype": "fp2", "-q": "gguf"}
    lines = said(release, args=args, env={"VLLM_USE_V2_MODEL_RUNNER": 0}).splitlines()
    assert [line.partition(":")[0] for line in lines] == ["warning"] * 6
    assert all("is newer than the releases that the collection knows" in line for line in lines)


def test_no_flag_of_any_release_is_taken_for_an_abbreviation_of_another():
    changed = {flag for flag in history.releases_by_name("flag") if flags.canonical(flag)[0] != flag}
    assert changed - set(flags.ALIASES) == set()


def test_each_replacement_is_for_what_is_gone_and_names_what_is_there():
    current = history.names("flag", history.NEWEST) | history.names("variable", history.NEWEST)
    assert not set(names.ADVICE) & current
    assert set(names.ADVICE) - {*history.releases_by_name("flag"), *history.releases_by_name("variable")} == {
        "VLLM_TORCH_COMPILE"
    }
    assert {name.split(":")[0].split(".")[0] for name in names.SUCCESSORS.values()} <= current
