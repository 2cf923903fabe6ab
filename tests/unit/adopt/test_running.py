import json
import subprocess
import sys

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.operations.adopt import container, running
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.importer import paste
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.inventory import user_files

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("/opt/env/bin/python3.12 /opt/env/bin/vllm serve org/m --port 1", ["org/m", "--port", "1"]),
        ("python3 -u -m vllm.entrypoints.openai.api_server --model org/m", ["--model", "org/m"]),
        ("docker run image vllm serve org/m", None),
        ("bash -c vllm serve org/m", None),
        ("python3 /opt/env/bin/vllm bench serve --model org/m", None),
    ],
)
def test_only_the_server_itself_counts(command, arguments):
    assert running.server_arguments(command.split()) == arguments


def test_secrets_are_masked_in_every_spelling():
    words = ["m", "--api_key", "S1", "-S2", "--hf-token=S3", "--otlp-traces-endpoint", "https://a:S4@b", "--port", "1"]
    config = "port: 1\napi-key:\n  - S5\n- S6\nhf_token: S7\nendpoint: https://a:S8@b\nseed: 2\n"
    masked = json.dumps(
        [running.masked_words(words), running.masked_config(config), running.masked_env({"MY_TOKEN": "S9"}, [])]
    )
    assert [number for number in range(1, 10) if f"S{number}" in masked] == []
    assert running.masked_words(words)[-2:] == ["--port", "1"]
    assert running.masked_config(config).endswith("seed: 2\n")


def test_secrets_are_masked_inside_values_comments_and_other_variables():
    words = ["--hf-token", "HIDDEN-001", "org/m", "--kv-transfer-config", '{"password": "HIDDEN"}', "--x.token=HIDDEN"]
    config = "# api-key: HIDDEN\napi-key:\n\n- HIDDEN\n- HIDDEN\nloader:\n  token: HIDDEN\nseed: 2"
    env = {"K": "HIDDEN-001", "OTEL_HEADERS": "Authorization=Basic HIDDEN", "VLLM_X": "hf_HIDDEN" + "a" * 20}
    masked = [running.masked_words(words), running.masked_config(config), running.masked_env(env, words)]
    assert "HIDDEN" not in json.dumps(masked)
    assert "org/m" in masked[0]
    assert running.masked_words(["--api-key", "k", "-tp", "2", "-O3"])[2:] == ["-tp", "2", "-O3"]
    assert running.masked_words(["--api-key", "k", "-O3"])[2:] == ["-O3"]
    assert masked[1].count(running.MASK) == 3
    assert running.masked_words(kept := ["--hf-overrides", '{"eos_token": "x"}', "--tokenizer", "a/b"]) == kept


def test_what_nvidias_runtime_adds_does_not_take_the_gpus_away():
    image = {"Config": {"Env": ["NVIDIA_VISIBLE_DEVICES=all"]}}
    seen = {"NVIDIA_VISIBLE_DEVICES": "void", "NVIDIA_CTK_LIBCUDA_DIR": "/usr/lib", "A": "1"}
    assert container.own_variables(image, image, seen) == {"A": "1"}
    chosen = {"Config": {"Env": ["NVIDIA_VISIBLE_DEVICES=1"]}}
    assert container.own_variables(chosen, image, seen) == {"A": "1", "NVIDIA_VISIBLE_DEVICES": "1"}


@pytest.mark.parametrize(
    ("flags", "model", "note"),
    [
        (["--config", "flags.yml"], "weights", "Secret: define vault_weights_api_key_2"),
        (["--model=./weights", "--headless"], "weights", "has no endpoint"),
        (["./weights"], "weights", "Changed: api_key is auto, because other machines can reach the server"),
        ([], None, "Not given: the model"),
    ],
)
def test_a_process_is_read_from_its_own_folder(tmp_path, flags, model, note):
    (tmp_path / "vllm").write_text("import sys\nprint(flush=True)\nsys.stdin.read()")
    (tmp_path / "flags.yml").write_text("model: ./weights\napi-key: [a, b]\n")
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/config.json").write_text("{}")
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "vllm", "serve", *flags], cwd=tmp_path, env={}, **pipes) as server:
        server.stdout.readline()
        (entry,) = paste.read_running([running.describe(server.pid)])
    assert entry.service.get("model") == (model and str(tmp_path / model))
    assert note in " ".join(entry.notes)


@pytest.mark.parametrize(
    ("asked", "digests", "name"),
    [
        ("vllm/vllm-openai", [f"vllm/vllm-openai@{DIGEST}"], f"vllm/vllm-openai:latest@{DIGEST}"),
        ("docker.io/vllm/vllm-openai:v1", [f"vllm/vllm-openai@{DIGEST}"], f"docker.io/vllm/vllm-openai:v1@{DIGEST}"),
        ("my-tag", [f"vllm/vllm-openai@{DIGEST}"], f"vllm/vllm-openai@{DIGEST}"),
        ("my-vllm", [f"vllm@{DIGEST}"], f"vllm@{DIGEST}"),
        ("my-build", [], "sha256:id"),
    ],
)
def test_the_image_is_the_one_that_runs(asked, digests, name):
    assert container.image_name({"Config": {"Image": asked}}, {"Id": "sha256:id", "RepoDigests": digests}) == name


@pytest.fixture
def environment(tmp_path):
    def install(name, version, origin=None):
        folder = tmp_path / f"env/lib/python3.12/site-packages/{name}-{version}.dist-info"
        folder.mkdir(parents=True)
        (tmp_path / "env/pyvenv.cfg").touch()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        if origin:
            (folder / "direct_url.json").write_text(json.dumps(origin))
        return running.runtime_of(["env/bin/python"], {}, str(tmp_path))

    return install


def test_an_environment_gives_its_release_and_what_people_replace(environment):
    environment("transformers", "5.2.0")
    assert environment("vllm", "0.17.1")[0] == {"wheel": "vllm==0.17.1", "overrides": ["transformers==5.2.0"]}


def test_a_git_install_gives_its_commit(environment):
    origin = {"url": "https://example.org/vllm.git", "vcs_info": {"commit_id": "c" * 40}}
    assert environment("vllm", "0.1.dev1", origin)[0] == {"source": {"repo": origin["url"], "ref": "c" * 40}}


def test_a_nightly_is_said_to_be_no_release(environment):
    assert "not a published release" in environment("vllm", "0.34.1rc1.dev7+g1234567")[1][0]


def test_a_real_process_with_a_config_file_becomes_a_service(tmp_path):
    (tmp_path / "vllm").write_text("import sys\nprint(flush=True)\nsys.stdin.read()")
    (tmp_path / "flags.yml").write_text("\ufeffapi-key: sk-secret-1\r\nmax_model_len: 2048\r\nport: 1\r\n")
    (tmp_path / "chat.jinja").write_text("{{ messages }}")
    flags = ["--config", "flags.yml", "--port", "9", "--chat-template", "chat.jinja"]
    env = {"NCCL_DEBUG": "INFO $HOME {{ x }}", "HF_TOKEN": "hf_secret2", "OWN": "1", "LANG": "C.UTF-8"}
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "vllm", "serve", "org/m", *flags], cwd=tmp_path, env=env, **pipes) as server:
        server.stdout.readline()
        found = running.describe(server.pid)
    assert "secret-1" not in repr(found)
    assert "secret2" not in repr(found)
    (entry,) = paste.read_running([found])
    assert entry.service["env"] == {"NCCL_DEBUG": env["NCCL_DEBUG"]}
    assert {"max-model-len": 2048, "port": 9, "chat-template": f"{tmp_path}/chat.jinja"}.items() <= entry.service[
        "args"
    ].items()
    assert len(entry.secrets) == 2
    assert "left out: OWN." in " ".join(entry.notes)


@pytest.mark.parametrize(
    ("there", "chosen"),
    [
        ({}, "a.yml"),
        ({"a.yaml": ""}, "a.yaml"),
        ({"a/vault.yml": "x: 1", "a.yml": ""}, "a/vllm_services.yml"),
        ({"a/vault.yml": "x: 1", "a/main.yml": "vllm_services: {}"}, "a/main.yml"),
    ],
)
def test_the_file_is_the_one_that_ansible_reads(tmp_path, there, chosen):
    for name, text in there.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert user_files.host_file_of(tmp_path, "a") == tmp_path / chosen
