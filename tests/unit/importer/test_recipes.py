"""Recipes in their checkouts: mods, files, images and nodes."""

import io
import json
import sys

import pytest
import yaml
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import files
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.cli.main import main
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.config.host import describe
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.importer import catalogues, paste

from tests.rig import machine, recipes, standin
from tests.unit.importer.pastes import one

IMAGE = "vllm/vllm-openai:v0.27.1"
PATCH = {"run.sh": "patch -p1 -d / < fix.diff\n", "fix.diff": "--- a\n"}
TEMPLATE = {"run.sh": '#!/bin/bash\nset -e\ncp t.jinja $WORKSPACE_DIR/own.jinja\necho "Done"\n', "t.jinja": "{{ x }}"}
COMPOSE = f"""
services:
  llm:
    image: ${{IMAGE:-{IMAGE}}}
    environment: [PASSED_ON, "PYTHONPATH=/etc/more:${{PYTHONPATH:-}}"]
    volumes:
      - ../../weights:/root/.cache/huggingface
      - ../../data:/data
      - ../cache/triton:/root/.triton/cache
      - ../chat.jinja:/etc/chat.jinja:ro
      - ../fix:/etc/fix:ro
      - ../more:/etc/more:ro
      - ../layer.py:/usr/lib/python3/dist-packages/vllm/layer.py:ro
      - ../plan.yml:/etc/plan.yml
      - ../settings.sh:/etc/settings.sh:ro
    entrypoint:
      - bash
      - -c
      - 'umask 2; pip install -U extra; bash /etc/fix/apply.sh || exit 1; . /etc/settings.sh; exec vllm serve "$$@"'
      - --
    command: [/root/.cache/huggingface/small, --chat-template, /etc/chat.jinja, --deploy-config, /etc/plan.yml]
"""
CHECKOUT = {
    "model/compose/one.yml": COMPOSE,
    "model/chat.jinja": "{{ messages }}",
    "model/fix/apply.sh": "python3 /etc/fix/edit.py\r\n",
    "model/fix/edit.py": "print(1)\n",
    "model/fix/secret.env": "ignored",
    "model/more/sitecustomize.py": "MORE = 1\n",
    "model/plan.yml": "stages: 2",
    "model/layer.py": "LAYER = 1\n",
    "model/settings.sh": "export FROM_SCRIPT=1\n",
    "data/private.txt": "stays",
    ".gitignore": "*.env\n",
    "scripts/lib/profiles/models/small.yml": "weights: {a: {local_subdir: small, hf_repo: org/small, revision: r1}}",
    "scripts/lib/profiles/registry.yaml": "entries: {vllm/short: {compose_path: model/compose/one.yml}}",
}


def committed(folder, *recipe, **mods):
    file = recipes.catalogue(folder, *recipe, **mods) if recipe else None
    machine.run("git", "init", "-q", folder)
    standin.commit(folder)
    return file


@pytest.fixture(autouse=True)
def catalogue(tmp_path, monkeypatch):
    """Every catalogue is this folder."""
    folder = tmp_path / "catalogue"
    monkeypatch.setattr(catalogues, "CATALOGUES", dict.fromkeys(("eugr", "club-3090"), (str(folder), "recipes")))
    monkeypatch.setenv("HOME", str(tmp_path))
    return folder


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    def command(*words, into=True, status=0):
        monkeypatch.setattr(sys, "stdin", io.StringIO())
        file = tmp_path / "inventory/host_vars/a.yml"
        found = main(["import", *map(str, words), *(["--into", str(file)] if into else ["--json"])])
        output, command.said = capsys.readouterr()
        assert found == status, command.said
        if not into or not file.exists():
            return output and json.loads(output)[0]
        (service,) = (services := yaml.safe_load(file.read_text()))["vllm_services"].values()
        assert [str(item) for item in describe("a", services, str(file.parents[1]))[1] if item.level == "error"] == []
        return service

    command.read = lambda path: (tmp_path / "inventory" / path).read_bytes().decode()
    return command


@pytest.fixture
def compose(catalogue):
    for name, text in CHECKOUT.items():
        files.write(catalogue / name, text)
    committed(catalogue)
    return catalogue / "model/compose/one.yml"


def test_a_mod_is_shown_and_agreed_to_once_for_each_content(run, catalogue, tmp_path):
    recipe = committed(catalogue, IMAGE, "org/m", fix=PATCH)
    run(recipe, status=1)
    assert ("| patch -p1 -d / < fix.diff" in run.said, "as root" in run.said, "Pass --yes" in run.said) == (True,) * 3
    assert not (tmp_path / "inventory").exists()
    (mod,) = run(recipe, "--yes")["runtime"]["build"]["mods"]
    commit = machine.run("git", "-C", catalogue, "rev-parse", "HEAD").strip()
    assert (run.read(f"{mod['folder']}/fix.diff"), mod["origin"]) == (PATCH["fix.diff"], f"@{commit}#mods/fix")
    run(recipe)
    assert "as root" not in run.said
    (catalogue / "mods/fix/fix.diff").write_text("--- b\n")
    run(recipe, status=1)
    assert "origin" not in run(recipe, into=False)["service"]["runtime"]["build"]["mods"][0]


def test_an_edited_copy_is_not_overwritten(run, catalogue, tmp_path):
    recipe = recipes.catalogue(catalogue, IMAGE, "org/m", fix=PATCH)
    script = run(recipe, "--yes")["runtime"]["build"]["mods"][0]["folder"] + "/run.sh"
    (tmp_path / "inventory" / script).write_text("mine")
    run(recipe, "--yes", status=1)
    assert (run.read(script), "has been edited" in run.said) == ("mine", True)


def test_a_script_cannot_hide_its_lines(run, catalogue):
    run(recipes.catalogue(catalogue, IMAGE, "org/m", fix="rm x \x1b[2K\rtrue"), status=1)
    assert "\x1b" not in run.said


def test_mods_that_are_no_patches_need_no_build(run, catalogue):
    mods = {
        "template": TEMPLATE,
        "plugin": "cd $WORKSPACE_DIR\nwget https://huggingface.co/org/m/resolve/main/p.py",
        "caches": "while true; do echo 3 > /proc/sys/vm/drop_caches; sleep 9; done &",
    }
    flags = "--chat-template own.jinja --reasoning-parser-plugin p.py"
    service = run(recipes.catalogue(catalogue, IMAGE, "org/m", flags, **mods))
    assert (service["runtime"], service["args"]["reasoning-parser-plugin"]) == ({"image": IMAGE}, "model:p.py")
    assert (run.read(service["args"]["chat-template"]), "spark_drop_page_cache" in run.said) == ("{{ x }}", True)


def test_a_mod_gets_the_variables_that_it_names_and_may_supply_a_flags_file(run, catalogue):
    mod = 'make $LEVEL > "$WORKSPACE_DIR/own.jinja"'
    recipe = recipes.catalogue(
        catalogue, IMAGE, "org/m", "--chat-template own.jinja", {"LEVEL": 2, "OTHER": 3}, fix=mod
    )
    service = run(recipe, "--yes")
    assert (service["runtime"]["build"]["mods"][0]["env"], service["args"]["chat-template"]) == (
        {"LEVEL": "2"},
        "own.jinja",
    )


def test_a_mod_is_borrowed_from_eugr_and_one_that_is_nowhere_is_missing(run, catalogue, tmp_path):
    text = committed(catalogue, IMAGE, "org/m", fix=PATCH).read_text()
    files.write(alone := tmp_path / "downloads/alone.yaml", text)
    assert run(alone, into=False)["service"]["runtime"]["build"]["mods"][0]["origin"].startswith(f"{catalogue}@")
    alone.write_text(text.replace("mods/fix", "mods/other"))
    assert "Missing: the mod mods/other" in " ".join(run(alone, into=False, status=3)["notes"])


@pytest.mark.parametrize("way", ["link", "path"])
def test_nothing_outside_the_checkout_is_copied(run, catalogue, tmp_path, way):
    files.write(tmp_path / "private/run.sh", "PRIVATE")
    recipe = recipes.catalogue(catalogue, IMAGE, "org/m", fix=PATCH)
    if way == "link":
        (catalogue / "mods/fix/key").symlink_to(tmp_path / "private/run.sh")
    else:
        recipe.write_text(recipe.read_text().replace("mods/fix", "../../private"))
    assert run(recipe, "--yes", status=3)["runtime"] == {"image": IMAGE}
    assert not (tmp_path / "inventory/.files").exists()


def test_pre_exec_becomes_a_mod(run, catalogue):
    recipe = recipes.catalogue(catalogue, IMAGE, "org/m")
    recipe.write_text(recipe.read_text() + "pre_exec: ['echo {port} | tee port']\n")
    (mod,) = run(recipe, "--yes")["runtime"]["build"]["mods"]
    assert run.read(f"{mod['folder']}/run.sh").endswith("\necho 8000 | tee port\n")


@pytest.mark.parametrize(
    ("tag", "more", "image"),
    [
        ("vllm-node", "", "ghcr.io/spark-arena/dgx-vllm-eugr-nightly:latest"),
        ("vllm-node", "build_args: [--exp-b12x]", "ghcr.io/spark-arena/dgx-vllm-eugr-nightly-b12x:latest"),
        ("vllm-node", "build_args: [--vllm-ref, mine]", ""),
        ("my-own", "", ""),
    ],
)
def test_a_local_tag_is_the_published_image_or_is_missing(tag, more, image):
    entry = one(f"recipe_version: 1\ncontainer: {tag}\ncommand: vllm serve org/m\n{more}")
    assert (entry.service["runtime"], bool(entry.missing)) == ({"image": image or tag}, not image)


def test_a_recipe_for_several_sparks_needs_its_hosts_named(run, catalogue):
    recipe = recipes.catalogue(catalogue, IMAGE, "org/m", "-tp 2 -pp 2 --distributed-executor-backend ray")
    entry = run(recipe, into=False)
    assert (entry["service"]["nodes"], "needs 4 hosts" in " ".join(entry["notes"])) == (4, True)
    run(recipe, "--nodes", "a,b", status=1)
    solo = run(recipe, "--nodes", "a", into=False)["service"]
    assert ("nodes" in solo, solo["args"].keys()) == (False, {"host", "port"})
    service = run(recipe, "--nodes", "a,b,c,d")
    assert (service["nodes"], "distributed-executor-backend" in service["args"]) == (list("abcd"), False)


def test_a_size_in_gib_counts_as_a_share_of_the_spark():
    entry = one(f"recipe_version: 1\ncontainer: {IMAGE}\ncommand: vllm serve org/m --gpu-memory-utilization-gb 61")
    assert entry.service["args"] == {"gpu-memory-utilization": 0.5, "host": "0.0.0.0"}


def test_ranks_that_are_started_by_hand_are_one_service():
    launch = "VLLM_HOST_IP=192.0.2.{0} vllm serve org/m -tp 2 --nnodes 2 --node-rank {0} --master-addr 192.0.2.0"
    service = one(f"{launch.format(1)} --headless\n{launch.format(0)}").service
    assert (service["nodes"], service["args"], "env" in service) == (
        2,
        {"tensor-parallel-size": 2, "host": "0.0.0.0"},
        False,
    )


def test_eugrs_launcher_gives_the_image_the_mods_and_the_nodes(run, catalogue):
    recipes.catalogue(catalogue, IMAGE, "org/m", fix=PATCH)
    line = f"./launch-cluster.sh -n 1,2 --nccl-debug -t {IMAGE} -e A=1 --apply-mod mods/fix exec vllm serve org/m -tp 2"
    files.write(catalogue / "start.sh", line)
    service = run(catalogue / "start.sh", "--yes", "--nodes", "a,b")
    assert (service["env"], service["runtime"]["build"]["base"]) == ({"NCCL_DEBUG": "INFO", "A": "1"}, IMAGE)
    assert (service["nodes"], "container" in service) == (["a", "b"], False)


@pytest.mark.parametrize("name", ["{file}", "@club-3090/vllm/short", "file://{root}#model/compose/one.yml"])
def test_a_compose_file_brings_what_it_uses_and_no_more(run, compose, catalogue, tmp_path, name):
    service = run(name.format(file=compose, root=catalogue), "--yes", status=0 if name == "{file}" else 3)
    assert ("Missing: the repository's files in the volume at /data" in run.said) == (name != "{file}")
    build = service["runtime"]["build"]
    assert (build["packages"], service["model"], service["revision"]) == (["extra"], "org/small", "r1")
    assert {place: run.read(path) for place, path in build["files"].items()} == {
        "/etc/plan.yml": "stages: 2",
        "/etc/more/sitecustomize.py": "MORE = 1\n",
        "/usr/lib/python3/dist-packages/vllm/layer.py": "LAYER = 1\n",
    }
    (mod,) = build["mods"]
    assert (mod["at"], mod["run"]) == ("/etc/fix", "bash /etc/fix/apply.sh")
    assert run.read(f"{mod['folder']}/apply.sh") == "python3 /etc/fix/edit.py\n"
    assert run.read(service["args"]["chat-template"]) == "{{ messages }}"
    assert service["env"] == {"PYTHONPATH": "/etc/more", "FROM_SCRIPT": "1"}
    assert service["container"]["volumes"] == ["~/catalogue/data:/data"]
    copied = {path.name for path in (tmp_path / "inventory/.files").rglob("*")}
    assert not copied & {"secret.env", "private.txt"}


def test_weights_that_the_checkout_has_stay_there_and_its_env_file_counts(run, compose, catalogue):
    files.write(catalogue / "weights/small/config.json", "{}")
    files.write(compose.with_name(".env"), "IMAGE=mine/vllm:1\n")
    service = run(compose, "--yes")
    assert (service["model"], service["runtime"]["build"]["base"]) == ("/root/.cache/huggingface/small", "mine/vllm:1")
    assert "~/catalogue/weights:/root/.cache/huggingface" in service["container"]["volumes"]


def test_without_its_checkout_a_compose_file_says_what_it_lacks():
    entry = one(COMPOSE)
    assert [note.split("`")[1] for note in entry.missing if "`bash" in note] == ["bash /etc/fix/apply.sh"]
    assert {"~/data:/data", "~/folder1/fix:/etc/fix:ro"} < set(entry.service["container"]["volumes"])
    placed = one(COMPOSE, setting=paste.Setting(folder="/srv/a/b")).service["container"]["volumes"]
    assert {"/srv/data:/data", "/srv/a/fix:/etc/fix:ro"} < set(placed)


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("@eugr/ours", ""),
        ("@eugr/our", "Name one of: @eugr/ours"),
        ("@other/ours", "There are @eugr, @club-3090"),
        ("file://{root}#../../etc/passwd", "has no file"),
        ("file://{root}/nowhere#a.yaml", "cannot be fetched"),
        ("https://me:secret-word@example.invalid/a.git#b", "holds a password"),
    ],
)
def test_a_recipe_by_its_name_or_its_address(run, catalogue, name, error):
    committed(catalogue, IMAGE, "org/m")
    run(name.format(root=catalogue), status=int(bool(error)))
    assert (error in run.said, "secret-word" in run.said) == (True, False)


@pytest.mark.parametrize(
    "address",
    [
        "https://github.com/org/repo/blob/v1/a/b%20c.yml?plain=1",
        "https://raw.githubusercontent.com/org/repo/refs/heads/v1/a/b%20c.yml",
    ],
)
def test_the_address_of_a_page(address):
    assert catalogues._address(address) == ("https://github.com/org/repo", "v1", "a/b c.yml")
    assert not catalogues.is_remote("https://huggingface.co/org/m/blob/main/config.json")


def test_llama_swap_gives_each_vllm_model_under_its_names():
    config = """
    startPort: 9000
    globalTTL: 600
    macros: {length: 4096, serve: "vllm serve --port ${PORT} --max-model-len ${length}"}
    models:
      b:
        cmd: |
          ${serve}
          # --seed 1
          --model org/b --served-model-name own --api-key ${env.KEY}
        macros: {length: 512}
        env: [CUDA_VISIBLE_DEVICES=1]
        aliases: ["${MODEL_ID}-2"]
        ttl: 90
      a: {cmd: "${serve} --model org/a", ttl: -1}
      c: {cmd: "${serve} --model org/c", ttl: 0}
      cpp: {cmd: "llama-server --port ${PORT}"}
      hidden: {cmd: "/opt/start.sh ${PORT}"}
    """
    first, *others = paste.read(config)
    names = ["b", "b-2", "own"]
    assert first.service["args"] == {"port": 8080, "max-model-len": 512, "served-model-name": names, "host": "0.0.0.0"}
    assert (first.service["gpus"], first.pasted["args"]["port"], first.secrets) == ([1], 9001, ["vault_b_api_key"])
    found = [(entry.name, entry.service["state"], entry.service["idle"]) for entry in (first, *others)]
    assert found == [("b", "on_demand", "90s"), ("a", "on_demand", "10m"), ("c", "on_demand", "never")]
    assert [(entry.service["args"]["port"], entry.service["api_key"]) for entry in others] == [(8080, "auto")] * 2
    assert ("the model hidden" in "".join(first.missing), "the model cpp" in "".join(first.notes)) == (True, True)


def test_kubernetes_fills_in_its_variables():
    manifest = f"""
    containers:
      - image: {IMAGE}
        env: [{{name: ORG, value: org}}, {{name: MODEL, value: $(ORG)/m}}]
        args: [$(MODEL), --served-model-name, $$(MODEL), $(other)]
    """
    pasted = one(manifest).pasted
    assert (pasted["model"], pasted["args"]["served-model-name"]) == ("org/m", ["$(MODEL)", "$(other)"])


def test_a_launch_that_is_left_out_is_named_and_sets_the_status(run, tmp_path):
    text = f"services:\n  a: {{image: {IMAGE}, command: org/m}}\n  b: {{image: {IMAGE}, entrypoint: /start.sh}}\n"
    files.write(tmp_path / "compose.yml", text + "  c: {image: nginx}\n")
    run(tmp_path / "compose.yml", status=3)
    assert run.said.splitlines()[-1].startswith(f"Missing: the container b of {IMAGE}")


def before_server(script, *volumes):
    service = {
        "image": IMAGE,
        "volumes": list(volumes),
        "entrypoint": ["bash", "-c", f"{script}\nvllm serve /models/m"],
    }
    return yaml.safe_dump({"services": {"a": service}})


@pytest.mark.parametrize(
    ("folder", "name", "content"),
    [
        ("catalogue", "mine.env", "A=1"),
        ("catalogue", "ignored", "x"),
        ("catalogue", "token", "hf_" + "a" * 34),
        ("catalogue", "key", "-----BEGIN EC PRIVATE KEY-----"),
        ("", "in-the-home", "x"),
    ],
)
def test_a_private_file_is_not_copied_for_a_script_that_names_it(run, catalogue, tmp_path, folder, name, content):
    compose = before_server("bash /app/setup.sh", "./setup.sh:/app/setup.sh", f"./{name}:/app/input")
    for file, text in {name: content, ".gitignore": "ignored", "setup.sh": "cat /app/input", "c.yml": compose}.items():
        files.write(tmp_path / folder / file, text)
    if folder:
        committed(catalogue)
    service = run(tmp_path / folder / "c.yml", "--yes", status=3)
    assert (list(tmp_path.glob(f"inventory/**/{name}")), "/app/input" in str(service["container"])) == ([], True)


def test_a_secret_of_the_env_file_enters_no_command(run, catalogue):
    compose = before_server("bash /s.sh ${ADMIN_PASSWORD}", "./s.sh:/s.sh")
    for file, text in {".env": "ADMIN_PASSWORD=hunter4hunter4", "s.sh": "true", "c.yml": compose}.items():
        files.write(catalogue / file, text)
    assert "hunter4" not in str(run(catalogue / "c.yml", "--yes", status=3)) + run.said


def test_each_script_of_a_folder_is_shown_and_the_models_volume_stays(run, catalogue):
    compose = before_server("bash /models/a.sh; bash /models/b.sh --more", "./p:/models")
    for file, text in {"p/a.sh": "first", "p/b.sh": "second", "c.yml": compose}.items():
        files.write(catalogue / file, text)
    assert run(catalogue / "c.yml", "--yes")["container"]["volumes"] == ["~/catalogue/p:/models"]
    assert [text for text in ("| first", "| second", "$ bash /models/b.sh --more") if text not in run.said] == []


@pytest.mark.parametrize(
    ("script", "is_missing"),
    [
        ("echo x >> /usr/lib/vllm/__init__.py", True),
        ("cat > /usr/lib/sitecustomize.py <<EOF\nx = 1\nEOF", True),
        ("sed s/a/b/ /t.jinja > /u.jinja", True),
        ("sed -i s/a/b/ /t.jinja", True),
        ("env X=1 python3 /opt/patch.py", True),
        ("source /opt/settings.sh", True),
        (
            "source ~/.bashrc; until curl -sf http://a/health; do sleep 5; done; hf download org/m; vllm --version",
            False,
        ),
        ("curl -O https://example.invalid/health", True),
        ("nvidia-smi > /tmp/gpus.log; echo hello >&2; env | grep VLLM; ulimit -n 9999", False),
    ],
)
def test_what_changes_the_container_before_the_server_is_never_lost_in_silence(script, is_missing):
    entry = one(before_server(script))
    assert bool({*entry.missing} - {*entry.general_notes}) == bool(entry.missing) == is_missing


@pytest.mark.parametrize(
    "text",
    [
        f"docker run -d --name v {IMAGE} sleep infinity\ndocker exec v vllm serve org/m",
        f"docker run -it --entrypoint /bin/bash {IMAGE}\nvllm serve org/m",
        f"docker run --entrypoint hf {IMAGE} download org/m\ndocker run {IMAGE} org/m",
        f"if [ -f t ]; then HF_TOKEN=$(cat t); fi\ndocker run -e HF_TOKEN=$HF_TOKEN {IMAGE} org/m",
        "if [ -f k ]; then K=$(cat k); else K=$(openssl rand -hex 9); fi\nvllm serve org/m --api-key $K",
        f'if [ -t 1 ]; then T=-it; else T=""; fi\ndocker run $T {IMAGE} org/m',
        'exec vllm serve org/m\necho "vllm serve is up"',
    ],
)
def test_common_habits_lose_nothing(text):
    entry = one(text)
    assert (entry.service["model"], entry.missing) == ("org/m", [])


def test_llama_swap_keeps_the_lines_of_a_script():
    cmd = f"docker run --entrypoint bash {IMAGE} -c '\nexport A=1\npython3 /p.py\nvllm serve \\\n org/m\n'"
    entry = one(yaml.safe_dump({"models": {"m": {"cmd": cmd}}}, default_style="|").replace('"', ""))
    assert (entry.service["env"], "`python3 /p.py`" in entry.missing[0]) == ({"A": "1"}, True)


@pytest.mark.parametrize(
    ("more", "size", "nodes", "is_missing"),
    [("solo_only: true", 2, None, False), ("cluster_only: true", 1, None, True), ("min_nodes: 2", 4, 4, False)],
)
def test_a_recipes_own_word_on_its_nodes_counts(more, size, nodes, is_missing):
    command = "command: vllm serve org/m -tp {tensor_parallel}"
    entry = one(f"container: {IMAGE}\ndefaults: {{tensor_parallel: {size}}}\n{command}\n{more}")
    assert (entry.service.get("nodes"), bool(entry.missing)) == (nodes, is_missing)


def test_a_document_marker_changes_nothing():
    marked, plain = one(f"---\n{COMPOSE}"), one(COMPOSE)
    assert (marked.service, marked.notes) == (plain.service, plain.notes)


def test_a_recipe_may_spell_vllm_as_the_project_does():
    assert one(f"container: {IMAGE}\nruntime: vLLM\ncommand: vllm serve org/m").service["model"] == "org/m"


def test_an_ipc_mode_that_docker_refuses_is_named():
    entry = one(f"docker run --ipc=Host {IMAGE} --model org/m")
    assert "Not carried over: the container's --ipc." in entry.notes


def test_a_web_pages_spaces_in_yaml_change_nothing():
    assert one(COMPOSE.replace(": ", ":\u00a0").replace("- ..", "-\u00a0..")).service == one(COMPOSE).service
