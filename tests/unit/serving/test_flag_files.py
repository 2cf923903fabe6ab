"""From a flag that names a file to the path that the server gets, and to the bytes behind it."""

import hashlib
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.venvs import tree
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.operations.prune import leftovers, usage
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.spec import Secrets
from ansible_collections.gpufleet.vllm.plugins.module_utils.scripts import read_examples
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving import staging
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.checks import readable
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.multinode.topology import Topology
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.rendering import launches
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.state import journal
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.switch import entries
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.config.host import describe
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.importer import paste
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.lockfile import copies, differences
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.planning.pins import planning

from tests.unit.serving import world
from tests.unit.serving.world import IMAGE, LAYOUT, MINIMAL, after, by_name, described, entry, launch_of, site_of
from tests.unit.system.machine import program

TEMPLATE = "{% for m in messages %}{{ lookup('env', 'HOME') }}{% endfor %}\r\n"
OWN = {"chat-template": ".files/t.jinja"}
RUNTIMES = pytest.mark.parametrize("runtime", [MINIMAL["runtime"], IMAGE])


@pytest.fixture(autouse=True)
def template(tmp_path, monkeypatch):
    """In the inventory's folder."""
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / ".files/t.jinja").parent.mkdir()
    path.write_bytes(TEMPLATE.encode())
    return path


def mounted(made):
    return [word.split("source=")[1].split(",")[0] for word in made.command if word.endswith(",readonly")]


def errors(args, **keys):
    findings = describe("node", {"vllm_services": {"chat": {**MINIMAL, "args": args, **keys}}}, ".")[1]
    return " ".join(finding.text for finding in findings if finding.level == "error")


def put_on(node, args, edition=1, **keys):
    made = entry(site=site_of(node), edition=edition, args=args, **keys)
    host_config = described({"chat": {"args": args, **keys}})
    contents = copies.contents(host_config.services["chat"], host_config.uploaded_files, [])
    return entries.entry_for(node, entries.WantedService(made.launch, made.record, contents), Secrets(), prepare=True)


@RUNTIMES
def test_a_file_on_the_controller_is_pinned_and_an_edit_restarts(template, runtime):
    first, digest = entry(runtime=runtime, args=OWN), hashlib.sha256(TEMPLATE.encode()).hexdigest()
    path = f"/fleet/files/{digest}/t.jinja"
    assert after(first.launch.argv, "--chat-template") == path
    assert (path in mounted(first.launch)) == (runtime == IMAGE)
    assert first.record.settings["files"] == {"chat-template": {"name": "t.jinja", "sha256": digest}}
    template.write_text("{{ other }}")
    second = entry(runtime=runtime, args=OWN)
    assert second.revision != first.revision
    assert differences.inventory_edit({"chat": second.record}, {"chat": first.record}) == (
        f"# Also put back the earlier chat-template of chat, from .locks/files/{digest}/t.jinja\n"
    )


def test_a_file_inside_json_is_replaced_too_and_the_profile_is_left_alone():
    made = entry(args={"logging-config": {"pylogging_config_file": ".files/t.jinja", "log_level": "INFO"}})
    given = json.loads(after(made.launch.argv, "--logging-config"))
    assert (given["log_level"], given["pylogging_config_file"][:13]) == ("INFO", "/fleet/files/")
    assert made.record.settings["args"]["logging-config"]["pylogging_config_file"] == ".files/t.jinja"


@RUNTIMES
def test_a_file_of_the_model(runtime):
    made = launch_of(runtime=runtime, args={"chat-template": "model:config.json"})
    assert after(made.argv, "--chat-template") == f"{made.models['model']}/config.json"
    assert made.reads == [made.models["model"]]
    with pytest.raises(FleetError, match=r"chat: args.chat-template names confg.json.*config.json\?.*model_files"):
        launch_of(runtime=runtime, args={"chat-template": "model:confg.json"})


@RUNTIMES
@pytest.mark.parametrize("written", ["~/t.jinja", "/home/me/t.jinja"])
def test_a_file_in_the_users_home_reaches_the_server(runtime, written):
    made = launch_of(runtime=runtime, args={"chat-template": written})
    assert after(made.argv, "--chat-template") == "/home/me/t.jinja"
    assert "/home/me/t.jinja" in (mounted(made) if made.container else made.outside(LAYOUT))


@pytest.mark.parametrize(
    ("args", "keys"),
    [
        ({"chat-template": TEMPLATE}, {}),
        ({"chat-template": "template_chatml.jinja", "tool-parser-plugin": "my.parsers"}, {}),
        ({"chat-template": "/srv/t.jinja", "generation-config": "vllm"}, {}),
        ({"chat-template": "examples/t.jinja", "tool-parser-plugin": "/app/p.py"}, {"runtime": IMAGE}),
        ({"chat-template": "/home/me/t.jinja"}, {"runtime": IMAGE, "container": {"volumes": ["/srv:/home/me"]}}),
        ({"chat-template": "/home/me/m/t.jinja"}, {"runtime": IMAGE, "model": "~/m"}),
    ],
)
def test_what_worked_without_help_keeps_its_command(args, keys):
    made, plain = launch_of(args=args, **keys), launch_of(**keys)
    assert {flag: after(made.argv, f"--{flag}") for flag in args} == args
    assert made.command[: -len(made.argv)] == plain.command[: -len(plain.argv)]


@pytest.mark.parametrize(
    ("args", "keys", "message"),
    [
        ({"chat-template": "t.jinja"}, {}, "t.jinja is not a file on the controller"),
        ({"tool-parser-plugin": "mine.py"}, {}, "model:NAME"),
        ({"chat-template": ".files/gone"}, {"runtime": IMAGE}, "is not a file on the controller"),
        ({"chat-template": "model:../x"}, {}, "inside the model"),
        ({"chat-template": "vllm:examples/../setup.py"}, {}, "example files"),
        ({"ssl-keyfile": ".files/t.jinja"}, {"runtime": IMAGE}, "holds a secret"),
    ],
)
def test_a_name_that_leads_nowhere_is_an_error_in_the_inventory(args, keys, message):
    assert message in errors(args, **keys)


def test_an_encrypted_file_is_not_served_as_it_is(template):
    template.write_text("$ANSIBLE_VAULT;1.1;AES256\n00")
    assert "is encrypted" in errors(OWN)


def test_a_file_that_the_node_lacks_is_refused_at_inspection(node):
    service = described({"chat": {"args": {"reasoning-parser-plugin": "/srv/none.py"}}}).services["chat"]
    with pytest.raises(FleetError, match=r"chat: this node has no /srv/none\.py"):
        readable.require_early(node, readable.ServiceFiles.of(service))


def test_ranks_agree_on_the_content_and_only_the_head_needs_the_apis_files(template):
    def rank(number):
        service = described({"chat": {"args": {**OWN, "ssl-keyfile": "/srv/key"}}}).services["chat"]
        service = replace(service, nodes=["a", "b"], rank=number)
        pins = {slot: world.resolved(want) for slot, want in planning.specs_of(service).items()}
        staged = {slot: staging.predicted(pin, world.SITE) for slot, pin in pins.items()}
        return launches.build(service, Secrets(), staged, world.Observed(site=world.SITE), Topology.unknown(service))

    head, worker = rank(0), rank(1)
    assert head.span.agreement == worker.span.agreement
    assert set(head.reads) - set(worker.reads) == {"/srv/key"}
    template.write_text("{{ other }}")
    assert rank(1).span.agreement != head.span.agreement


def test_the_node_gets_the_bytes_repairs_them_and_keeps_them_for_the_way_back(node, template):
    paths = []
    for text in (TEMPLATE, "{{ 2 }}", "{{ 3 }}"):
        template.write_bytes(text.encode())
        made = put_on(node, OWN)
        paths.append(Path(after(made.launch.argv, "--chat-template")))
        assert paths[-1].read_bytes() == text.encode()
        journal.commit(node, by_name(made), "")
    used = usage.own(node, [])
    unused = [path for kind, path in leftovers.in_home(node, lambda path: bool(used.user_of(path))) if kind == "file"]
    assert unused == [paths[0].parent]
    paths[-1].write_text("damaged")
    assert not entries.has_files(node, made)
    assert entries.has_files(node, put_on(node, OWN))
    assert paths[-1].read_text() == "{{ 3 }}"


def test_a_host_that_is_like_another_gets_the_bytes_that_worked_there(template, tmp_path):
    path, verified = tmp_path / ".locks/first.yml", entry(args=OWN)
    copies.keep({"chat": verified.record}, described({"chat": {"args": OWN}}).uploaded_files, path)
    template.write_text("{{ not verified yet }}")
    now = described({"chat": {"args": OWN}})
    service = copies.as_locked(now.services["chat"], verified.record)
    assert service.files == verified.record.files
    assert [*copies.contents(service, now.uploaded_files, [path])] == [hashlib.sha256(TEMPLATE.encode()).hexdigest()]
    shutil.rmtree(path.parent)
    with pytest.raises(FleetError, match=r"chat: args.chat-template is pinned to .*/\.locks/files/.*from git"):
        copies.contents(service, now.uploaded_files, [path])


@pytest.fixture
def index(tmp_path, monkeypatch):
    """What was asked of it. It answers with a source archive."""
    (example := tmp_path / "vllm-0/examples/tools.jinja").parent.mkdir(parents=True)
    example.write_text(TEMPLATE.strip())
    archive, asked = Path(shutil.make_archive(tmp_path / "sdist", "gztar", tmp_path, "vllm-0")), []
    monkeypatch.setattr(tree, "_on_index", lambda _, requirement, *__: asked.append(requirement) or "https://index")
    monkeypatch.setattr(tree.download, "fetch", lambda _, url, target: shutil.copyfile(archive, target))
    return asked


def test_a_wheel_gets_the_examples_of_its_own_release_once(node, index):
    for _ in range(2):
        made = put_on(node, {"chat-template": "examples/tools.jinja"}, edition=7)
    assert Path(after(made.launch.argv, "--chat-template")).read_text() == TEMPLATE.strip()
    assert index == ["vllm==0.7.0"]
    with pytest.raises(FleetError, match=r"chat: its vLLM has no examples/tool.jinja. Did you mean tools.jinja"):
        put_on(node, {"chat-template": "vllm:examples/tool.jinja"})
    assert [kind for kind, _ in leftovers.in_home(node, lambda _: False)].count("vLLM's examples") == 2


def test_a_source_gets_the_examples_of_its_own_tree(node, index, tmp_path):
    made = entry(
        site=site_of(node),
        runtime={"source": {"repo": str(repo := tmp_path / "vllm-0")}},
        args={"chat-template": "examples/tools.jinja"},
    )
    script = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a && git rev-parse HEAD"
    commit = subprocess.run(script, shell=True, cwd=repo, check=True, capture_output=True, text=True).stdout.strip()
    (repo / "examples/tools.jinja").write_text("later")
    record = replace(made.record, runtime={**made.record.runtime, "commit": commit})
    entries.entry_for(node, entries.WantedService(made.launch, record), Secrets(), prepare=True)
    assert Path(after(made.launch.argv, "--chat-template")).read_text() == TEMPLATE.strip()
    assert index == []


@pytest.mark.parametrize(
    ("version", "has_own"), [("0.9.1.dev3+gabc", True), ("0.9.0+cu130", False), ("0.9.dev3", False)]
)
def test_an_image_gets_its_own_examples_or_those_of_its_release(node, index, tmp_path, version, has_own):
    (metadata := tmp_path / "image/vllm-0.dist-info/METADATA").parent.mkdir(parents=True)
    metadata.write_text(f"Name: vllm\nVersion: {version}\n")
    if has_own:
        shutil.copytree(tmp_path / "vllm-0/examples", tmp_path / "image/examples")
    program(tmp_path / "bin/docker", f'shift 7; cd {tmp_path}/image; exec {sys.executable} -S "$@"')
    node.script("read_examples.py").parent.mkdir(parents=True)
    node.script("read_examples.py").symlink_to(read_examples.__file__)
    args = {"chat-template": "vllm:examples/tools.jinja"}
    if "dev" in version and not has_own:
        with pytest.raises(FleetError, match=r"(?s)0\.9\.dev3 is not a release.*\.files/NAME"):
            put_on(node, args, runtime=IMAGE)
        return
    made = put_on(node, args, runtime=IMAGE).launch
    assert Path(path := after(made.argv, "--chat-template")).read_text() == TEMPLATE.strip()
    assert path in " ".join(made.command[: -len(made.argv)])
    assert index == ([] if has_own else ["vllm==0.9.0"])


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("vllm serve o/m --chat-template ./examples/t.jinja", "examples/t.jinja"),
        ("vllm serve o/m --chat-template /home/x/vllm/examples/t.jinja", "examples/t.jinja"),
        ("docker run vllm/vllm-openai o/m --chat-template examples/t.jinja", "vllm:examples/t.jinja"),
        ("docker run -v /srv:/t vllm/vllm-openai o/m --chat-template /t/t.jinja", "/t/t.jinja"),
        ("vllm serve nvidia/nano --reasoning-parser-plugin nano_v3.py", "model:nano_v3.py"),
        ("vllm serve ./weights --chat-template weights/t.jinja", "model:t.jinja"),
        ("cd /srv/llm && vllm serve o/m --chat-template t.jinja", "/srv/llm/t.jinja"),
        ("vllm serve o/m --chat-template $HOME/t.jinja", "~/t.jinja"),
        ("vllm serve o/m --chat-template t.jinja", ".files/t.jinja"),
        ("docker run vllm/vllm-openai o/m --chat-template ../../private/t.jinja", ".files/t.jinja"),
    ],
)
def test_a_pasted_path_is_written_so_that_it_works(text, written):
    (imported,) = paste.read(text, "", None)
    assert written in imported.service["args"].values()
    assert [note for note in imported.notes if note.startswith("To fix")] == []
