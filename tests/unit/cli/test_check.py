import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import serialize
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.cli.main import main
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.inventory.hosts import describe_host
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.inventory.loader import Inventory

LAB = str(Path(__file__).parents[3] / "inventories" / "lab")
SERVICE = "vllm_services:\n  s:\n    runtime: {wheel: vllm}\n    model: org/m\n"


@pytest.fixture
def write(tmp_path):
    """An inventory with the hosts a and b in the group g."""

    def run(group="", **hosts):
        files = {"hosts.yml": "g: {hosts: {a: , b: }}", "group_vars/g.yml": group}
        for name, text in {**files, **{f"host_vars/{host}.yml": text for host, text in hosts.items()}}.items():
            (tmp_path / "inventory" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "inventory" / name).write_text(text)
        return str(tmp_path / "inventory")

    return run


@pytest.fixture
def check(capsys):
    def run(inventory, *options):
        status = main(["check", "--offline", "-i", inventory, *options])
        return status, "".join(capsys.readouterr())

    return run


def test_the_lab_passes(check):
    status, output = check(LAB, "--json")
    report = json.loads(output)
    assert (status, report["ok"], report["hosts"]["spark01"], len(report["hosts"])) == (0, True, ["coder"], 6)


def test_a_groups_mistake_is_reported_once(write, check):
    status, output = check(write(SERVICE + "    port: 1"))
    assert status == 1
    assert output.splitlines() == [
        "error: a, b: vllm_services.s.port: is a flag of vLLM, and belongs in args.",
        "2 services on 2 hosts: 1 error, 0 warnings.",
    ]


def test_a_hidden_dictionary_is_pointed_out(write, check):
    status, output = check(write("vllm_profiles: {p: {}, q: {}}", a=SERVICE + "vllm_profiles: {q: {}}"))
    assert status == 0
    assert "warning: a: vllm_profiles: the value in host_vars/a.yml hides p in group_vars/g.yml" in output


def test_hosts_without_services_are_checked_too(write, check):
    status, output = check(write(a="vllm_service: {}", b="vllm_models: [./m]"))
    assert status == 1
    assert "Did you mean vllm_services?" in output
    assert "error: b: vllm_models[0]: should be a hub repository" in output


def test_the_address_and_the_soak_are_checked(write, check):
    output = check(write(a=SERVICE + "vllm_address: http://box:8000\nvllm_soak_seconds: 1h"))[1]
    assert "error: a: vllm_address: should be" in output
    assert "error: a: vllm_soak_seconds: should be" in output


def test_services_that_no_run_would_read_are_pointed_out(write, check, tmp_path, monkeypatch):
    inventory = write(aa=SERVICE, elsewhere="ansible_user: me")
    (tmp_path / "host_vars").mkdir()
    (tmp_path / "host_vars/b.yml").write_text(SERVICE)
    monkeypatch.chdir(tmp_path)
    lines = check(inventory)[1].splitlines()
    assert lines[0].startswith("warning: aa: inventory/host_vars/aa.yml: is not read by site.yml, since aa is not")
    assert lines[1].startswith("warning: b: host_vars/b.yml: is not read by site.yml, since its host_vars is not")
    assert lines[-1] == "0 services on 0 hosts: 0 errors, 2 warnings."


def test_the_order_of_sources_does_not_lose_the_lock(write, check, tmp_path):
    inventory, groups = write(a=SERVICE), tmp_path / "groups.ini"
    groups.write_text("[more]\na")
    Path(inventory, ".locks").mkdir()
    Path(inventory, ".locks/a.yml").write_text("torn")
    assert "a.yml cannot be used" in check(inventory, "-i", str(groups))[1]
    assert "a.yml cannot be used" in check(str(groups), "-i", inventory)[1]


def test_a_missing_file_of_extra_variables_is_named(write, check):
    status, output = check(write(a=SERVICE), "-e", "@nope.yml")
    assert (status, "nope.yml" in output, "as an inventory" in output) == (1, True, False)


def test_templates_and_extra_variables(write, check):
    inventory = write(a=SERVICE + "    args: {port: '{{ base | int + 1 }}'}\n    env: {A: !unsafe '{{ a }}'}")
    status, output = check(inventory)
    assert status == 1
    assert "a: vllm_services: cannot be read: 'base' is undefined" in output
    assert "a.yml:5" in output
    service = describe_host("a", Inventory([inventory], ["base=9000"]).variables)[0].services["s"]
    assert (service.port, service.env) == (9001, {"A": "{{ a }}"})
    assert {type(value) for value in (*service.env, *service.env.values(), serialize.dump(service)["name"])} == {str}


def test_vaulted_values(write, check, tmp_path):
    vaulted = VaultLib().encrypt("the-key", VaultSecret(b"pass")).decode().replace("\n", "\n      ")
    inventory = write(a=f"{SERVICE}    api_key: !vault |\n      {vaulted}")
    status, output = check(inventory)
    assert status == 1
    assert "a: vllm_services: cannot be read" in output
    assert "--ask-vault-pass" in output
    (tmp_path / "password").write_text("pass")
    opened = Inventory([inventory], vault_password_files=[str(tmp_path / "password")])
    (key,) = describe_host("a", opened.variables)[0].secrets["s"].api_keys
    assert (type(key), key) == (str, "the-key")


def test_like_takes_another_hosts_services_and_merges_its_own_on_top(write):
    origin = """
vllm_home: /origin
vllm_profiles: {p: {args: {enforce-eager: true}}}
vllm_services:
  s: {runtime: {wheel: vllm}, model: org/m, profiles: [p], args: {max-model-len: 1, seed: 1}}
  t: {state: absent}
"""
    follower = "vllm_like: a\nvllm_services: {s: {args: {max_model_len: 2, enforce_eager: null}}, t: null}"
    host_config, findings = describe_host("b", Inventory([write(a=origin, b=follower)]).variables)
    assert (findings, host_config.like, host_config.settings.home, list(host_config.services)) == ([], "a", "", ["s"])
    assert host_config.services["s"].args == {"max-model-len": 2, "seed": 1}


def test_an_unknown_host_in_ansibles_own_hostvars(write):
    hostvars = Inventory([write(a="vllm_like: c")])._hostvars
    (finding,) = describe_host("a", hostvars.__getitem__)[1]
    assert str(finding).startswith("a: vllm_like: c is not a host of the inventory")


@pytest.mark.parametrize(
    ("hosts", "message"),
    [
        ({"a": "vllm_like: b", "b": "vllm_like: a"}, "a -> b -> a"),
        ({"a": "vllm_like: c"}, "c is not a host of the inventory"),
        ({"a": "vllm_like: b"}, "b has no vllm_services"),
        ({"a": "vllm_like: [b]"}, "vllm_like: should be text"),
        ({"a": "vllm_services: &loop {s: *loop}"}, "itself"),
        ({"a": "api_key: hunter2\nb: [\n"}, "a.yml:3"),
    ],
)
def test_mistakes(write, check, hosts, message):
    status, output = check(write(**hosts))
    assert status == 1
    assert message in output
    assert "hunter2" not in output


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "There is no inventory at"), ("all: [hunter2\n", "hosts.yml:2"), ("all: {}", "has no hosts")],
)
def test_an_unreadable_inventory_is_one_line_of_error(tmp_path, check, text, message):
    if text is not None:
        (tmp_path / "hosts.yml").write_text(text)
    status, output = check(str(tmp_path / "hosts.yml"))
    assert (status, len(output.splitlines())) == (1, 1)
    assert message in output


def test_lookups_of_other_collections_work(write, tmp_path):
    folder = tmp_path / "installed/ansible_collections/other/things/plugins/filter"
    folder.mkdir(parents=True)
    (folder / "f.py").write_text(
        "class FilterModule:\n    def filters(self):\n        return {'twice': lambda n: 2 * n}"
    )
    inventory = write(a=SERVICE + "    args: {port: '{{ 40000 | other.things.twice }}'}")
    result = subprocess.run(
        [Path(sys.executable).with_name("vllm-fleet"), "check", "--offline", "-i", inventory],
        env={**os.environ, "ANSIBLE_COLLECTIONS_PATH": str(tmp_path / "installed")},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (1, "")
    assert "args.port: should be a whole number from 1 to 65535" in result.stdout


def test_a_limit_leaves_out_the_other_hosts(write, check):
    inventory = write(a=SERVICE, b=SERVICE.replace("model", "modle"))
    assert [check(inventory, "-l", host)[0] for host in "ab"] == [0, 1]
