"""One inventory, saved in the ways that people save them."""

import json

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.cli.main import main

HOSTS = "all:\n  hosts:\n    gpu01:\n"
SETTINGS = "vllm_supervisor: systemd\nvllm_offline: false\n"
SERVICES = """vllm_services:
  chat:
    runtime: {wheel: vllm==0.35.0, cuda: "13.0"}
    model: org/model
    state: started
    gpus: [0, 1]
    api_key: sk-1
    env: {TORCH_CUDA_ARCH_LIST: "12.0", VLLM_NO_USAGE_STATS: "1"}
    health: {drain_timeout: 30, memory_guard: false}
    args:
      port: 8001
      gpu-memory-utilization: 0.8
      tensor-parallel-size: 2
      enforce-eager: true
      enable-prefix-caching: false
"""
VARIABLES = SETTINGS + SERVICES
CLEAN = {"hosts.yml": HOSTS, "host_vars/gpu01.yml": VARIABLES}
ONE_LINE = (
    '{"chat": {"runtime": {"wheel": "vllm==0.35.0", "cuda": "13.0"}, "model": "org/model", "gpus": "0,1", '
    '"api_key": "sk-1", "env": ["TORCH_CUDA_ARCH_LIST=12.0", "VLLM_NO_USAGE_STATS=1"], '
    '"health": {"drain_timeout": 30, "memory_guard": False}, '
    '"args": "--port 8001 --gpu-memory-utilization 0.8 -tp 2 --enforce-eager --no-enable-prefix-caching"}}'
)


def vaulted(text):
    return VaultLib().encrypt(text, VaultSecret(b"password")).decode()


def indented(text, depth):
    return "".join(" " * depth + line for line in text.splitlines(keepends=True))


def spelt(*pairs):
    text = VARIABLES
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    return {**CLEAN, "host_vars/gpu01.yml": text}


FORMS = {
    "CRLF": {name: text.replace("\n", "\r\n") for name, text in CLEAN.items()},
    "a BOM": {name: "\ufeff" + text for name, text in CLEAN.items()},
    "quoted numbers": spelt(*((f": {n}", f': "{n}"') for n in ("8001", "0.8", "2", "30")), ("[0, 1]", '["0", "1"]')),
    "yes and no": spelt(("true", "yes"), ("false", "no")),
    "quoted yes and no": spelt(("true", '"yes"'), ("false", '"no"')),
    "quoted True and False": spelt(("true", '"True"'), ("false", '"False"')),
    "unquoted versions": spelt(('"13.0"', "13.0"), ('"12.0"', "12.0"), ('"1"', "1")),
    "other letter case": spelt(("started", "Started"), ("systemd", "SystemD")),
    "a single file": {"hosts.yml": HOSTS + indented(VARIABLES, 6)},
    "INI": {"hosts": "[gpus]\ngpu01 vllm_supervisor=systemd vllm_offline=no\n", "host_vars/gpu01.yml": SERVICES},
    "INI with CRLF": {"hosts.ini": "[gpus]\r\ngpu01\r\n", "group_vars/gpus.yml": VARIABLES},
    "INI alone": {"hosts.ini": f"gpu01\n[all:vars]\nvllm_supervisor=systemd\nvllm_services={ONE_LINE}\n"},
    "several inventories": {
        "a/hosts.yml": HOSTS,
        "a/group_vars/all.yml": SETTINGS,
        "b/more.yml": HOSTS + indented(SERVICES, 6),
    },
    "a vaulted file": {**CLEAN, "host_vars/gpu01.yml": vaulted(VARIABLES)},
    "vaulted values": spelt(("sk-1", "!vault |\n" + indented(vaulted("sk-1"), 8))),
}


@pytest.fixture
def rendered(tmp_path_factory, capsys):
    def render(files):
        folder = tmp_path_factory.mktemp("home") / "my fleet"
        for name, text in {**files, ".password": "password\r\n"}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode())
        sources = [f"--inventory={folder / name}" for name in files if "_vars/" not in name]
        status = main(["render", *sources, f"--vault-password-file={folder}/.password", "gpu01", "--json"])
        output, complaint = capsys.readouterr()
        return json.loads(output) if status == 0 else complaint

    return render


@pytest.mark.parametrize("form", FORMS)
def test_it_gives_the_same_unit(rendered, form):
    clean = rendered(CLEAN)
    assert "--no-enable-prefix-caching" in clean["chat"]["argv"]
    assert rendered(FORMS[form]) == clean


@pytest.mark.parametrize("text", ["[gpus]\ngpu01\n", "gpu01\n"])
def test_a_bom_that_ansible_stumbles_over_is_named(rendered, text):
    assert "hosts.ini starts with a byte order mark" in rendered({"hosts.ini": "\ufeff" + text})
