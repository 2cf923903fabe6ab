"""vllm-fleet import, and its additions to a host's file."""

import io
import json
import subprocess
import sys

import pytest
import yaml
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.cli.main import main

from tests.rig import recipes

PASTE = "vllm serve org/m --port 9000"
SERVICE = {"runtime": {"wheel": "vllm"}, "model": "org/m", "api_key": "auto", "args": {"port": 9000, "host": "0.0.0.0"}}


@pytest.fixture
def run(capsys, monkeypatch):
    def command(*words, paste=PASTE):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(paste.encode())))
        return main(list(map(str, words))), *capsys.readouterr()

    return command


def test_inventory_goes_to_the_output_and_notes_beside_it(run):
    status, output, errors = run("import")
    assert (status, yaml.safe_load(output)) == (0, {"vllm_services": {"m": SERVICE}})
    assert "m: Guessed: the runtime" in errors


@pytest.mark.parametrize(
    ("paste", "key"),
    [
        (PASTE, "auto"),
        (f"{PASTE} --host 127.0.0.1", None),
        (f"{PASTE} --api-key sk-mine", "{{ vault_m_api_key }}"),
        ("docker run -p 80:8000 vllm/vllm-openai org/m", "auto"),
        ("docker run -p 127.0.0.1:80:8000 vllm/vllm-openai org/m", None),
        ("docker run --network lan vllm/vllm-openai org/m", "auto"),
    ],
)
def test_it_never_writes_an_open_server_and_says_what_that_means_for_clients(run, paste, key):
    _, output, errors = run("import", paste=paste)
    assert yaml.safe_load(output)["vllm_services"]["m"].get("api_key") == key
    assert ("Its clients will need the key" in errors, "To fix" in errors) == (key == "auto", False)


def test_a_service_that_its_user_has_opened_is_not_added_again(run, tmp_path):
    run("import", "--into", path := tmp_path / "host.yml")
    path.write_text(opened := path.read_text().replace("api_key: auto", "allow_unauthenticated: true"))
    run("import", "--into", path)
    assert path.read_text() == opened


def test_a_note_about_the_whole_paste_names_no_service(run):
    errors = run("import", paste=f"{PASTE}\n{PASTE}\nvllm serve org/other --port 9001")[2]
    assert "Left out: a launch that the paste repeats." in errors.splitlines()


@pytest.mark.parametrize(
    ("given", "runtime"), [("mine", "mine"), ("a/b:1", {"image": "a/b:1"}), ("vllm==1.0", {"wheel": "vllm==1.0"})]
)
def test_json_from_a_file_with_a_name_and_a_runtime(run, tmp_path, given, runtime):
    (tmp_path / "paste").write_text(PASTE)
    (entry,) = json.loads(
        run("import", tmp_path / "paste", "--json", "--name", "chat", "--runtime", given, paste="")[1]
    )
    assert (entry["model"], entry["image"], entry["args"], entry["env"]) == ("org/m", None, {"port": 9000}, {})
    assert (entry["name"], entry["service"]["runtime"]) == ("chat", runtime)


@pytest.mark.parametrize(
    ("paste", "runtime", "is_told"),
    [
        (PASTE, {"image": "a/b:1"}, False),
        ("docker run a/b:1 vllm serve org/m", {"image": "a/b:1"}, False),
        ("docker run vllm/vllm-openai:v0.33.0 org/m", {"image": "vllm/vllm-openai:v0.33.0"}, True),
        (f"pip install vllm==0.30.0\n{PASTE}", {"wheel": "vllm==0.30.0"}, True),
    ],
)
def test_it_says_when_the_paste_overrules_the_given_runtime(run, paste, runtime, is_told):
    _, output, errors = run("import", "--runtime", "a/b:1", paste=paste)
    assert yaml.safe_load(output)["vllm_services"]["m"]["runtime"] == runtime
    assert ("m: Left out: --runtime" in errors) == is_told


@pytest.mark.parametrize(("given", "is_told"), [("any/image:1", False), ("other/image:2", True)])
def test_the_given_runtime_is_compared_with_the_image_under_a_recipes_mods(run, tmp_path, given, is_told):
    recipe = recipes.catalogue(tmp_path, "any/image:1", "org/m", fix="patch -p1 < fix.diff")
    _, output, errors = run("import", recipe, "--runtime", given)
    assert ("base: any/image:1" in output, "Left out: --runtime" in errors) == (True, is_told)


@pytest.mark.parametrize(
    ("words", "paste", "cause"),
    [([], "hello", "no launch"), ([], "x" * 1_000_001, "over 1 MB"), (["--name", "a b"], PASTE, "a name of")],
    ids=["no launch", "large", "name"],
)
def test_a_refusal_names_its_cause(run, words, paste, cause):
    status, output, errors = run("import", *words, paste=paste)
    assert (status, output, cause in errors) == (1, "", True)


FILES = [
    "",
    "# only a comment",
    "---\n# nothing yet\n",
    "---\na: 1\n...\n",
    "\ufeffa: 1  # one\r\n# the end\r\n",
    "  a: 1\n  b: |+\n    text\n\n",
    "key: !vault |\n  $ANSIBLE_VAULT;1.1;AES256\n  6162\n",
    "vllm_services:  # none\nz: 1",
    "vllm_services: {}  # none\nz: 1\n",
    "vllm_services: ~\n",
    "vllm_services: {old: {model: a/b}}  # flow\n",
    '{"a": 1}',
    '{"vllm_services": {"old": {}}}',
    "x: &x {port: 1}\r\nvllm_services:\r\n    old:  # \u00e9\U0001f600\r\n"
    "        args: *x\r\n        # why\r\n\r\n# next\r\nz: 1",
    "vllm_services:\n  old:\n    api_key: !vault |\n      $ANSIBLE_VAULT;1.1;AES256\n      6162\nz: [\n 1]\n",
    "vllm_services:\n  old:\n    profiles:\n    - a\n    revision:\n",
]


@pytest.mark.parametrize("before", FILES)
def test_a_hosts_file_is_only_added_to_and_only_once(run, tmp_path, before):
    file = tmp_path / "node.yml"
    file.write_bytes(before.encode())
    file.chmod(0o600)
    assert run("import", "--into", file)[0] == 0
    after = file.read_bytes().decode()
    old, new = (yaml.safe_load(text.replace("!vault", "")) or {} for text in (before, after))
    assert new == {**old, "vllm_services": {**(old.get("vllm_services") or {}), "m": SERVICE}}
    letters = iter(after)
    assert all(letter in letters for letter in before.replace(" {}", "").replace(" ~", ""))
    assert "\r" not in before or after.count("\n") == after.count("\r\n")
    assert file.stat().st_mode & 0o777 == 0o600
    assert "has all of this already" in run("import", "--into", file)[1]
    assert file.read_bytes().decode() == after


def test_a_taken_name_and_port_make_way(run, tmp_path):
    file = tmp_path / "host_vars" / "node.yml"
    for paste in (PASTE, f"{PASTE} --seed 1", f"{PASTE} --seed 1"):
        run("import", "--into", file, paste=paste)
    services = yaml.safe_load(file.read_text())["vllm_services"]
    assert {name: service.get("state") for name, service in services.items()} == {"m": None, "m-2": "stopped"}


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        ("a: [", "not valid YAML"),
        ("- a", "mapping of variables"),
        ("all:\n  hosts: {}", "lists hosts"),
        ("$ANSIBLE_VAULT;1.1;AES256\n6162", "encrypted as a whole"),
        ("vllm_services: '{{ mine }}'", "not a mapping"),
        ("vllm_services: &x\n  a: {}\nother: *x", "anchor"),
    ],
)
def test_a_file_that_cannot_take_it_stays_as_it_is(run, tmp_path, before, cause):
    (file := tmp_path / "node.yml").write_text(before)
    status, _, errors = run("import", "--into", file)
    assert (status, cause in errors, file.read_text()) == (1, True, before)


def test_ansible_reads_templates_as_text_and_secrets_from_variables(run, tmp_path):
    template = "{% for m in messages %}\n{{ lookup('env', 'HOME') }}{% endfor %}"
    paste = (
        f"""A={{{{ a }}}} HF_TOKEN=$T vllm serve org/m --api-key k --chat-template "{template}" -sc '{{"x": "{{#"}}'"""
    )
    run("import", "--into", tmp_path / "host_vars" / "node.yml", paste=paste)
    (tmp_path / "hosts.yml").write_text("all: {hosts: {node: {vault_m_api_key: key}}}")
    status, output, errors = run("render", "-i", tmp_path / "hosts.yml", "node", "--json")
    assert status == 0, errors
    shown = json.loads(output)["m"]
    assert {template, '{"x":"{#"}', "--middleware"} <= set(shown["argv"])
    assert shown["env"]["A"] == "{{ a }}"


@pytest.mark.parametrize(("missing", "status"), [("ansible", 0), ("tree_sitter_bash", 1)])
def test_it_needs_no_ansible_and_names_a_missing_parser(missing, status):
    script = f"import sys; sys.modules['{missing}'] = None; from {main.__module__} import main; exit(main(['import']))"
    done = subprocess.run([sys.executable, "-c", script], input=PASTE, capture_output=True, text=True, check=False)
    assert (done.returncode, "pip install tree-sitter" in done.stderr) == (status, bool(status))
