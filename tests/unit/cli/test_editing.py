"""A service's entry, edited in the user's own files."""

import json
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import yaml
from ansible.parsing.vault import VaultLib, VaultSecret
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.config.snippets import VaultReference
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.inventory import editing, user_files, yaml_text
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.inventory.loader import Inventory
from hypothesis import given, settings
from hypothesis import strategies as st

HOSTS = "all:\n  hosts:\n    a:\n    b:\n"
OWN = """\
# The Spark
length: 4096
vllm_services:  # all of them
  coder:
    model: 'org/coder'   # the good one
    args:
      max-model-len: "{{ length }}"
      gpu-memory-utilization: 0.80  # no more
      # enforce-eager: true

  # For search
  embed: {model: org/embed, args: {port: 8001}}
other: 1
"""
CODER = {"model": "org/coder", "args": {"max-model-len": 4096, "gpu-memory-utilization": 0.8}}
NEW = {"model": "org/new"}
GROUP = "vllm_services:\n  coder: {model: org/coder}\n"


@pytest.fixture
def opened(tmp_path):
    def write(files, **options):
        for name, text in {"hosts.yml": HOSTS, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        return Inventory([str(tmp_path / "hosts.yml")], **options)

    return write


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes().decode() for path in folder.rglob("*") if path.is_file()}


def apply(inventory, **services):
    with editing.plan(inventory, "a", services).applied():
        pass


SAVED = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "no last newline": lambda text: text.removesuffix("\nother: 1\n"),
    "tabs": lambda text: text.replace("   # the", "\t# the"),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize(
    ("services", "old", "new"),
    [
        ({"new": NEW}, "8001}}\n", "8001}}\n  new:\n    model: org/new\n"),
        ({"coder": CODER}, "", ""),
        ({"coder": CODER | {"model": "x/{{y}}"}}, "'org/coder'", "!unsafe 'x/{{y}}'"),
        ({"coder": CODER | {"args": {"max-model-len": 4096}}}, OWN[OWN.index("      gpu") : OWN.index("      #")], ""),
        ({"embed": {"model": "org/embed", "gpus": [1]}}, "args: {port: 8001}", "gpus: [1]"),
        ({"coder": None}, OWN[OWN.index("  coder") : OWN.index("\n  # For")], ""),
    ],
)
def test_only_what_differs_is_touched(opened, tmp_path, saved, services, old, new):
    apply(opened({"host_vars/a.yml": saved(OWN)}), **services)
    assert contents(tmp_path)["host_vars/a.yml"] == saved(OWN.replace(old, new))


def test_the_last_service_leaves_an_empty_mapping(opened, tmp_path):
    apply(opened({"host_vars/a.yml": OWN}), coder=None, embed=None)
    assert "vllm_services: {}  # all of them\n\n  # For search\nother" in contents(tmp_path)["host_vars/a.yml"]


@pytest.mark.parametrize(
    ("files", "written"),
    [
        ({}, "host_vars/a.yml"),
        ({"group_vars/all.yml": "vllm_services: {}"}, "host_vars/a.yml"),
        ({"host_vars/a.yml": "vllm_services:\n"}, "host_vars/a.yml"),
        ({"host_vars/a/ssh.yml": "x: 1"}, "host_vars/a/vllm_services.yml"),
        ({"host_vars/a/1.yml": GROUP, "host_vars/a/2.yml": "x: 1"}, "host_vars/a/1.yml"),
        ({"hosts.yml": HOSTS.replace("a:", "a:\n      vllm_services: {coder: {model: m}}")}, "hosts.yml"),
        ({"hosts.yml": HOSTS + "g:\n  hosts: {a: }\n  vars: {vllm_services: {coder: {model: m}}}"}, "hosts.yml"),
        ({"hosts.yml": HOSTS + "g:\n  hosts: {a: }\n", "group_vars/g.yml": GROUP}, "group_vars/g.yml"),
        ({"host_vars/a.yml": "base: &base {coder: {model: m}}\nvllm_services: *base\n"}, "host_vars/a.yml"),
    ],
)
def test_a_service_goes_where_ansible_reads_it(opened, tmp_path, files, written):
    inventory = opened(files)
    before, had = contents(tmp_path), editing.services_of(inventory, "a")
    apply(inventory, new=NEW)
    assert [name for name, text in contents(tmp_path).items() if text != before.get(name)] == [written]
    assert editing.services_of(inventory, "a") == {**had, "new": NEW}
    assert editing.services_of(inventory, "b") == {}


def test_json_stays_json(opened, tmp_path):
    apply(opened({"host_vars/a.json": '{"vllm_services": {"coder": {"model": "m"}}}'}), new=NEW, coder=None)
    assert json.loads(contents(tmp_path)["host_vars/a.json"]) == {"vllm_services": {"new": NEW}}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"group_vars/all.yml": GROUP}, "group_vars/all.yml, so b would change too"),
        ({"host_vars/a.yml": "mine: {}\nvllm_services: '{{ mine }}'"}, "is a template"),
        ({"host_vars/a.yml": "vllm_services: &s {x: {model: m}}\ncopy: *s"}, "anchor"),
        ({"hosts.yml": "all:\n  hosts:\n    a: &a {vllm_services: {x: {model: m}}}\n    b: *a"}, "b would change"),
        ({"hosts.yml": "all:\n  hosts:\n    '[a:b]': {vllm_services: {x: {model: m}}}"}, "b would change"),
        ({"host_vars/a.yml": GROUP, "host_vars/b.yml": "vllm_services: '{{ hostvars.a.vllm_services }}'"}, "give b"),
    ],
)
def test_what_cannot_be_done_for_one_host_is_refused_with_the_text_to_paste(opened, tmp_path, files, cause):
    inventory = opened(files)
    before = contents(tmp_path)
    with pytest.raises(FleetError, match=cause) as refusal:
        apply(inventory, new=NEW)
    assert str(refusal.value).endswith("vllm_services:\n  new:\n    model: org/new")
    assert contents(tmp_path) == before


def test_the_vault_is_neither_opened_nor_shown(opened, tmp_path):
    def sealed(text):
        return VaultLib().encrypt(text, VaultSecret(b"word")).decode()

    value = "".join(f"      {line}\n" for line in sealed("sk-hidden").splitlines())
    own = f"vllm_services:\n  coder:\n    api_key: !vault |\n{value}"
    files = {"word": "word", "host_vars/a.yml": own, "host_vars/b.yml": sealed(own)}
    inventory = opened(files, vault_password_files=[str(tmp_path / "word")])
    entry = editing.services_of(inventory, "a")["coder"] | NEW
    apply(inventory, coder=entry)
    assert contents(tmp_path)["host_vars/a.yml"] == own + "    model: org/new\n"
    with pytest.raises(FleetError, match="encrypted as a whole") as refusal:
        editing.plan(inventory, "b", {"coder": entry})
    assert "sk-hidden" not in str(refusal.value)


def test_a_reference_to_the_vault_stays_a_template(opened):
    inventory = opened({"host_vars/a.yml": "key: sk-1\n"})
    apply(inventory, new={"api_key": VaultReference("{{ key }}")})
    assert editing.services_of(inventory, "a") == {"new": {"api_key": "sk-1"}}


def test_hosts_that_all_change_alike_keep_sharing(opened, tmp_path):
    files = {
        "hosts.yml": HOSTS + "g: {hosts: {a: , c: }}",
        "group_vars/g.yml": GROUP,
        "host_vars/b.yml": "vllm_like: a",
    }
    with editing.plan_hosts(opened(files), {host: {"coder": NEW} for host in "abc"}).applied():
        assert contents(tmp_path) == {**files, "group_vars/g.yml": GROUP.replace("org/coder", "org/new")}


def test_a_follower_overrides_only_what_differs(opened, tmp_path):
    inventory = opened({"host_vars/b.yml": OWN, "host_vars/a.yml": "vllm_like: b\n"})
    apply(inventory, coder=CODER | {"args": {"max-model-len": 4096, "seed": 1}}, embed=None)
    assert yaml.safe_load(contents(tmp_path)["host_vars/a.yml"])["vllm_services"] == {
        "coder": {"args": {"seed": 1, "gpu-memory-utilization": None}},
        "embed": None,
    }


def test_a_service_that_a_hidden_group_has_too_is_marked_absent(opened):
    inventory = opened({"host_vars/a.yml": OWN, "group_vars/all.yml": GROUP})
    apply(inventory, coder=None)
    assert editing.services_of(inventory, "a")["coder"] == {"state": "absent"}


@pytest.mark.parametrize("files", [{}, {"host_vars/a.yml": OWN}])
def test_a_failure_puts_the_files_back(opened, tmp_path, files):
    edit = editing.plan(opened(files), "a", {"new": NEW})
    before = contents(tmp_path)
    with pytest.raises(FleetError, match="failed"), edit.applied():
        raise FleetError("failed")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("services", [{"new": NEW}, {"coder": None}])
def test_an_edit_made_during_the_run_survives_a_failure(opened, tmp_path, services):
    path = tmp_path / "host_vars/a.yml"
    with pytest.raises(FleetError), editing.plan(opened({"host_vars/a.yml": OWN}), "a", services).applied():
        path.write_text("# Mine\n" + path.read_text().replace("other: 1", "other: 2"))
        raise FleetError
    assert path.read_text() == "# Mine\n" + OWN.replace("other: 1", "other: 2")


def test_a_service_that_the_user_has_taken_over_stays(opened, tmp_path, capsys):
    path = tmp_path / "host_vars/a.yml"
    with pytest.raises(FleetError), editing.plan(opened({"host_vars/a.yml": OWN}), "a", {"new": NEW}).applied():
        path.write_text(mine := path.read_text().replace("org/new\n", "org/new\n    gpus: [1]\n"))
        raise FleetError
    assert path.read_text() == mine
    assert "still has the edit of new" in capsys.readouterr().err


def test_ctrl_c_keeps_the_edit(opened, tmp_path, capsys):
    with pytest.raises(KeyboardInterrupt), editing.plan(opened({}), "a", {"new": NEW}).applied():
        raise KeyboardInterrupt
    assert "org/new" in contents(tmp_path)["host_vars/a.yml"]
    assert "vllm-fleet apply" in capsys.readouterr().err


def test_an_edit_made_while_the_command_asks_is_not_overwritten(opened, tmp_path):
    edit = editing.plan(opened({"host_vars/a.yml": OWN}), "a", {"new": NEW})
    (tmp_path / "host_vars/a.yml").write_text(GROUP)
    with pytest.raises(FleetError, match="just been edited"), edit.applied():
        pass
    assert contents(tmp_path)["host_vars/a.yml"] == GROUP


@pytest.mark.parametrize("theirs", ["new", "another"])
def test_an_edit_made_since_the_inventory_was_read_is_not_overwritten(opened, tmp_path, theirs):
    inventory = opened({"host_vars/a.yml": GROUP})
    editing.services_of(inventory, "a")
    (tmp_path / "host_vars/a.yml").write_text(text := f"{GROUP}  {theirs}: {{model: org/theirs}}\n")
    with pytest.raises(FleetError, match="just been edited"):
        apply(inventory, new=NEW)
    assert contents(tmp_path)["host_vars/a.yml"] == text


def test_of_two_edits_at_the_same_moment_the_second_is_refused(opened, tmp_path, monkeypatch):
    inventory = opened({"host_vars/a.yml": GROUP})
    first, second = (editing.plan(inventory, "a", {name: NEW}) for name in ("first", "second"))
    save, rivals = user_files.save, []

    def make_second():
        with second.applied():
            pass

    def save_slowly(path, text):
        if text == first.files[0].after:
            rivals.append(pool.submit(make_second))
            wait(rivals, timeout=0.5)
        save(path, text)

    monkeypatch.setattr(user_files, "save", save_slowly)
    with ThreadPoolExecutor() as pool, first.applied():
        assert "just been edited" in str(rivals[0].exception())
    assert contents(tmp_path)["host_vars/a.yml"] == first.files[0].after


LEAVES = st.none() | st.booleans() | st.integers(0, 9) | st.text("a: #,'\né}", max_size=4)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("abc"), inner)
)
DOCUMENTS = st.fixed_dictionaries({"a": VALUES, "b": VALUES})


@settings(deadline=None, max_examples=150)
@given(DOCUMENTS, DOCUMENTS, st.sampled_from([True, False, None]))
def test_any_document_can_become_any_other(old, new, flow):
    text = "# top\n" + yaml.safe_dump(json.loads(json.dumps(old)), default_flow_style=flow, width=20)
    result = yaml_text.edited(text, dict(yaml_text.differences(old, new)))
    assert yaml.safe_load(result) == new
    assert result.startswith("# top\n")
