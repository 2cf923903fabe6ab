"""From an inventory to the gateway's command and its clients' settings."""

import json
import subprocess

import pytest

from tests.unit.controller.inventories import cli, inventory  # noqa: F401

GATEWAY = {"api_key": "sk-front"}
ADAPTER = {"enable-lora": True, "lora-modules": ["sql=org/sql"]}
TOOLS = {"enable-auto-tool-choice": True, "tool-call-parser": "hermes"}


def service(args=None, **keys):
    common = {"runtime": {"wheel": "vllm"}, "model": "org/m", "api_key": "sk-back"}
    return {**common, "args": {"host": "0.0.0.0", **(args or {})}, **keys}


def fleet(gateway=GATEWAY, **services):
    """A host for each service, and one for the gateway alone."""
    return {"gw": {"vllm_gateway": gateway}, **{host: {"vllm_services": {"s": own}} for host, own in services.items()}}


@pytest.fixture
def run(cli, inventory):  # noqa: F811
    def command(name, hosts, *words):
        status, out, err = cli(name, inventory(hosts), *words, *["--offline"] * (name == "check"))
        assert "sk-front" not in out + err
        assert "sk-back" not in out + err
        return status, out if status == 0 and name != "check" else out + err

    return command


@pytest.fixture
def rendered(run):
    return lambda hosts: json.loads(run("render", hosts, "gw", "--json")[1])["gateway"]


def test_no_change_of_a_replica_changes_the_gateways_unit(rendered):
    unit = rendered(fleet(a=service()))["unit"]
    other = service({**TOOLS, "port": 1234, "served-model-name": "n"}, runtime={"image": "vllm:1"})
    assert rendered(fleet(b=other))["unit"] == rendered(fleet(a=service(state="stopped")))["unit"] == unit


@pytest.mark.parametrize(
    ("hosts", "complaint"),
    [
        (fleet(a=service({"host": "127.0.0.1"})), "a/s listens only on loopback. Set its host to 0.0.0.0"),
        (fleet(a=service({"host": "localhost"})), "or list a/s in vllm_gateway.exclude"),
        ({**fleet(), "a": {"ansible_host": "127.0.0.1", "vllm_services": {"s": service()}}}, "Set its vllm_address"),
        ({**fleet(), "a": {"ansible_host": "2001:db8::1", "vllm_services": {"s": service()}}}, "only on IPv4"),
        (fleet(a=service(ADAPTER), b=service(ADAPTER, model="org/n")), "a/s and b/s are different models"),
        (fleet(a=service(), b=service(api_key=None, allow_unauthenticated=True)), "b/s has no api_key"),
        (fleet(a=service({"port": "x"})), "cannot route to a, which has a mistake: vllm_services.s.args.port"),
        (fleet({**GATEWAY, "exclude": "a/t"}, a=service()), "Did you mean a/s?"),
        (fleet({**GATEWAY, "exclude": "s"}, a=service()), "s is neither a host nor a HOST/SERVICE"),
        (fleet({}, a=service()), "vllm_gateway.api_key: is missing"),
        (fleet({"api_key": ""}, a=service()), "vllm_gateway.api_key: is empty"),
        (fleet(True, a=service()), "vllm_gateway: should be a mapping"),
        (fleet({**GATEWAY, "prot": 1}, a=service()), "Did you mean port?"),
        (fleet({**GATEWAY, "port": 0}, a=service()), "vllm_gateway.port: should be a whole number"),
        (fleet({**GATEWAY, "tls": {"certificate": "/c"}}, a=service()), "vllm_gateway.tls.key: is missing"),
        (fleet({**GATEWAY, "tls": {"certificate": "c", "key": "/k"}}, a=service()), "a file on the node"),
        (fleet({**GATEWAY, "runtime": {"image": "x"}}, a=service()), "vllm_gateway.runtime.image: is not a known"),
        ({"gw": {"vllm_gateway": GATEWAY, "vllm_services": {"s": service({"port": 4000})}}}, "also a port of s"),
        ({"gw": {"vllm_gateway": GATEWAY, "vllm_services": {"gateway": service()}}}, "Rename that one"),
    ],
)
def test_check_refuses(run, hosts, complaint):
    status, said = run("check", hosts, "--offline")
    assert (status, complaint in said) == (1, True), said


@pytest.mark.parametrize(
    ("hosts", "remark"),
    [
        (fleet(a=service()), "2 services on 2 hosts: 0 errors, 0 warnings"),
        (fleet(a=service(ADAPTER), b=service(ADAPTER)), "0 errors"),
        (fleet(a=service(state="stopped")), "0 errors"),
        (fleet({"state": "absent"}), "0 errors"),
        (fleet({**GATEWAY, "state": "stopped"}), "0 errors"),
        (fleet(a=service(api_key=None, allow_unauthenticated=True)), "warning: gw: vllm_gateway: a/s has no api_key"),
        (fleet({**GATEWAY, "exclude": "a/s"}, a=service(state="stopped")), "0 errors, 0 warnings"),
        (fleet({**GATEWAY, "exclude": ["a", "a/s"]}, a=service()), "0 errors, 0 warnings"),
    ],
)
def test_check_accepts(run, hosts, remark):
    status, said = run("check", hosts, "--offline")
    assert (status, remark in said) == (0, True), said


def test_the_settings_for_clients(run):
    hosts = fleet(
        {**GATEWAY, "port": 443, "tls": {"certificate": "/c", "key": "/k"}},
        a=service({**TOOLS, "max-model-len": "128K"}),
        b=service({**TOOLS, "max-model-len": "32K"}),
        c=service({"served-model-name": "embedder"}),
    )
    script = run("clients", hosts, "--only", "openai")[1] + 'echo "$OPENAI_BASE_URL $OPENAI_API_KEY"'
    shell = subprocess.run(["/bin/sh", "-c", script], env={"VLLM_FLEET_KEY": "k"}, capture_output=True, text=True)
    assert shell.stdout == "https://gw:443/v1 k\n"
    provider = json.loads(run("clients", hosts, "--only", "opencode")[1])["provider"]["vllm-fleet"]
    assert provider["options"] == {"baseURL": "https://gw:443/v1", "apiKey": "{env:VLLM_FLEET_KEY}"}
    assert provider["models"] == {"org/m": {"name": "org/m", "limit": {"context": 32768, "output": 8192}}}
    assert "gw/gateway serves: org/m, embedder\n" in run("clients", hosts)[1]
