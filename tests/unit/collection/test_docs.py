"""The manual's examples, names and links, held against the product."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml
from ansible.utils.vars import merge_hash
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.cli import main
from markdown_it import MarkdownIt

from scripts import reference

ROOT = Path(__file__).parents[3]
PAGES = {
    path: MarkdownIt().enable("table").parse(path.read_text())
    for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md"))
}
VARIABLES = set(reference.options())
OTHER_NAMES = {
    "vllm_fleet",
    "vllm_models_staged",
    "vllm_images_staged",
    "vllm_source_builds_staged",
    "vllm_doctor",
    "vllm_fleet_replica_up",
    "proxmox_vm_",
    "vllm_allow_",
    "vllm_udpate",
    "proxmox_host_name",
}  # facts, a metric, prefixes, an example of a typo, and one that the changelog calls gone
# What an example leaves to its reader.
BLANKS = {"ALL 40 DIGITS OF A COMMIT FOR THAT RELEASE": "a" * 40, "sha512:...": "sha512:" + "a" * 128}
FILES = ("inventory/.files/chat.jinja", "images/qwen/Dockerfile", "files/chat.jinja", "patches/tool-calls.patch")
SERVING = {"vllm_services": {"coder": {"runtime": {"wheel": "vllm"}, "model": "a/b", "api_key": "sk-1"}}}
SERVING["vllm_services"]["coder"]["args"] = {"host": "0.0.0.0"}
COMMON = {"vllm_profiles": {"mtp": {"args": {"seed": 1}}}, "vault_token": "t", "vault_gateway_key": "sk-2"}


def blocks(*languages):
    return [
        pytest.param(token.content, id=f"{path.name}:{token.map[0] + 1}")
        for path, tokens in sorted(PAGES.items())
        for token in tokens
        if token.type == "fence" and token.info in languages
    ]


def inline(path, kind):
    return [child for token in PAGES[path] for child in token.children or [] if child.type == kind]


def test_the_generated_pages_are_current():
    outdated = [path.name for path, text in reference.pages().items() if path.read_text() != text]
    assert not outdated, "Run python -m scripts.reference"


@pytest.mark.parametrize("text", [item for item in blocks("yaml") if re.search(r"(?m)^\w+_\w+:", item.values[0])])
def test_an_example_of_an_inventory_passes_check(text, tmp_path, capsys):
    for blank, value in BLANKS.items():
        text = text.replace(blank, value)
    parts = ["host_vars/spark02.yml", *re.split(r"(?m)^# (?:inventory/)?(\S+\.yml).*$", text)]
    files = {
        "hosts.yml": {"all": {"hosts": {name: {} for name in ("spark01", "spark02", "ws01")}}},
        "group_vars/all.yml": COMMON,
        "host_vars/spark01.yml": SERVING,
        "host_vars/spark02.yml": {} if "vllm_like" in text or not parts[1] else SERVING,
    }
    for name, part in zip(parts[::2], parts[1::2], strict=True):
        example = yaml.safe_load(part) or {}
        assert set(example) - {"all"} <= VARIABLES
        is_whole = "runtime:" in part
        files[name] = merge_hash({} if is_whole else files.get(name, {}), example)
    written = {f"inventory/{name}": yaml.safe_dump(data) for name, data in files.items()}
    for name, content in {**dict.fromkeys(FILES, "FROM scratch\n"), **written}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    main.main(["check", "-i", str(tmp_path / "inventory"), "--offline", "--json"])
    assert [item for item in json.loads(capsys.readouterr().out)["findings"] if item["level"] == "error"] == []


@pytest.mark.parametrize("text", blocks("sh", "console"))
def test_an_example_of_a_command_names_what_exists(text):
    for command in re.findall(r"(?<![\w./-]/)vllm-fleet ([a-z][^#|>&)\n]*)", text.replace("$(hostname -s)", "gpu01")):
        words = shlex.split(re.sub(r"[][]", "", command))
        main._parser(words).parse_args(words)
    for playbook in re.findall(r"ansible-playbook (\S+)", text):
        assert (ROOT / "playbooks" / playbook.removeprefix("gpufleet.vllm.")).with_suffix(".yml").exists()
    for target in re.findall(r"\bmake ([a-z-]+)", text):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
    assert set(re.findall(r" -e (\w+)=", text)) <= VARIABLES


@pytest.mark.parametrize("path", sorted(PAGES), ids=lambda path: path.name)
def test_a_page_names_only_variables_and_roles_that_exist(path):
    code = " ".join(token.content for token in inline(path, "code_inline"))
    named = re.findall(r"(?<![\w/.-])(?:vllm|nvidia_(?:driver|p2p)|proxmox|direct_link|spark)_\w+(?![\w*])", code)
    assert set(named) <= VARIABLES | OTHER_NAMES | {role.name for role in ROOT.glob("roles/*")}


@pytest.mark.parametrize("path", sorted(PAGES), ids=lambda path: path.name)
def test_its_links_lead_somewhere(path):
    for link in inline(path, "link_open"):
        if "://" not in (address := link.attrs["href"]):
            name, _, anchor = address.partition("#")
            target = (path.parent / name).resolve() if name else path
            assert target.exists(), address
            if anchor:
                headings = re.findall(r"(?m)^#+ (.+)$", target.read_text())
                assert anchor in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings}, (
                    address
                )


def test_the_first_page_and_the_menu_lead_to_every_page():
    start = ROOT / "docs/index.md"
    listed = {start.parent / link.attrs["href"] for link in inline(start, "link_open")}
    assert set(ROOT.glob("docs/**/*.md")) == {start, *listed}
    assert {start.parent / name for name in re.findall(r"[\w/-]+\.md", (ROOT / "mkdocs.yml").read_text())} == {
        start,
        *listed,
    }


def test_a_page_that_the_code_names_exists():
    sources = [path for folder in ("plugins", "roles", "inventories") for path in ROOT.glob(f"{folder}/**/*.[py][ym]*")]
    folders = "|".join(path.name for path in ROOT.glob("docs/*/"))
    text = " ".join(path.read_text() for path in sources if path.suffix in (".py", ".yml"))
    named = set(re.findall(rf"(?<!\d, )(?<!\d )(?<!/)docs/(?:(?:{folders})/)?[a-z0-9-]+\.md", text))
    assert (len(named) > 5, [name for name in named if not (ROOT / name).exists()]) == (True, [])
