import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ansible_collections.gpufleet.vllm.plugins.module_utils import adapter

ROOT = Path(__file__).parents[3]
MODULES = sorted(path.stem for path in (ROOT / "plugins" / "modules").glob("[!_]*.py"))
WITHOUT_ACTION = {
    name: importlib.import_module(f"ansible_collections.gpufleet.vllm.plugins.modules.{name}")
    for name in MODULES
    if not (ROOT / "plugins" / "action" / f"{name}.py").exists()
}


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("doc")
    env = {name: value for name, value in os.environ.items() if not name.startswith("ANSIBLE_")}
    env.update(ANSIBLE_HOME=str(folder), ANSIBLE_COLLECTIONS_PATH=str(ROOT / "collections"))
    command = [Path(sys.executable).with_name("ansible-doc"), "--json", *(f"gpufleet.vllm.{name}" for name in MODULES)]
    done = subprocess.run(command, cwd=folder, env=env, input="", capture_output=True, text=True)
    assert (done.returncode, "[WARNING]" in done.stderr) == (0, False), done.stderr
    return {name.removeprefix("gpufleet.vllm."): page for name, page in json.loads(done.stdout).items()}


@pytest.mark.parametrize("name", MODULES)
def test_every_module_has_its_page(pages, name):
    page = pages[name]
    doc = page["doc"]
    assert (doc["module"], bool(doc["short_description"]), bool(doc["description"])) == (name, True, True)
    assert [doc["attributes"][mode]["support"] for mode in ("check_mode", "diff_mode")] == ["full", "full"]
    for item in (*doc["options"].values(), *page["return"].values()):
        assert {"description", "type"} <= set(item)


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_use_the_documented_options(pages, name):
    options, full_name = pages[name]["doc"]["options"], f"gpufleet.vllm.{name}"
    calls = [task[full_name] or {} for task in yaml.safe_load(pages[name]["examples"]) if full_name in task]
    assert calls
    for call in calls:
        assert {key for key, option in options.items() if option.get("required")} <= set(call) <= set(options)


def essence(options):
    defaults = {"type": "str", "elements": None, "required": False, "default": None, "choices": None}
    return {name: {key: option.get(key, value) for key, value in defaults.items()} for name, option in options.items()}


@pytest.mark.parametrize("name", WITHOUT_ACTION)
def test_the_page_matches_the_argument_spec(pages, name, monkeypatch):
    def declare(argument_spec, supports_check_mode, **rules):
        assert supports_check_mode
        raise SystemExit(argument_spec)

    monkeypatch.setattr(adapter, "AnsibleModule", declare)
    source = (ROOT / "plugins" / "modules" / f"{name}.py").read_text()
    with pytest.raises(SystemExit) as declared:
        exec(source, {"__name__": "__main__", "__package__": WITHOUT_ACTION[name].__package__})
    assert essence(pages[name]["doc"]["options"]) == essence(declared.value.code)


def test_a_module_without_an_action_of_its_own_still_gets_the_hosts_settings():
    routes = yaml.safe_load((ROOT / "meta" / "runtime.yml").read_text())["plugin_routing"]["modules"]
    assert routes == {name: {"action_plugin": "gpufleet.vllm.on_node"} for name in WITHOUT_ACTION}
