import errno
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.models import model
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import files

from tests.unit.models.world import MODEL, WEIGHTS, make_node, read, safetensors, write

CACHED = "models--acme--tiny"


def fill_cache(hub_folder, contents):
    """As huggingface_hub leaves it: a snapshot's link leads to the model's blob, and that to a shared one."""
    for number, (name, content) in enumerate(contents.items()):
        write(hub_folder, {f"blobs/ab/{number}": content})
        links = {f"blobs/{number}": f"../../blobs/ab/{number}", f"snapshots/old/{name}": f"../../blobs/{number}"}
        for link, target in links.items():
            (hub_folder / CACHED / link).parent.mkdir(parents=True, exist_ok=True)
            (hub_folder / CACHED / link).symlink_to(target)
    return hub_folder / CACHED / "snapshots/old"


@pytest.fixture
def snapshot(node):
    return fill_cache(node.login_home / ".cache/huggingface/hub", MODEL)


def test_a_cache_is_linked_without_the_network_or_free_space(node, hub, locked, snapshot, monkeypatch):
    monkeypatch.setattr(files, "free_space", lambda path: 0)
    staged = model.stage(node, locked(), print)
    assert Path(staged.location, WEIGHTS).samefile(snapshot / WEIGHTS)
    assert not Path(staged.location, WEIGHTS).is_symlink()
    assert read(staged.location) == read(snapshot) == MODEL
    assert model.find(node, locked()) == staged
    assert hub.requests == []


@pytest.mark.parametrize(
    ("variables", "caches"),
    [({"HF_HOME": "~/hf"}, []), ({"HF_HUB_CACHE": "~/hf/hub"}, []), ({}, ["~/hf"]), ({}, ["~/gone", "~/hf/hub"])],
)
def test_other_caches_can_be_named(tmp_path, hub, locked, variables, caches):
    node = make_node(tmp_path, {"HF_ENDPOINT": hub.url, **variables}, hf_caches=caches)
    fill_cache(node.login_home / "hf/hub", MODEL)
    assert read(model.stage(node, locked(), print).location) == MODEL
    assert hub.requests == []


def test_blobs_of_another_repository_match_by_hash(node, hub, locked):
    blobs = {entry.rpartition(":")[2]: MODEL[name] for name, entry in locked().files.items()}
    write(node.login_home / ".cache/huggingface/hub/models--other--name/blobs", blobs)
    assert read(model.stage(node, locked(), print).location) == MODEL
    assert hub.requests == []


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_a_private_or_unprotected_file_is_copied_and_keeps_its_mode(node, hub, locked, snapshot, mode):
    (snapshot / WEIGHTS).chmod(mode)
    ours = Path(model.stage(node, locked(), print).location, WEIGHTS)
    assert (ours.stat().st_mode & 0o777, (snapshot / WEIGHTS).stat().st_mode & 0o777) == (0o644, mode)
    assert hub.requests == []


def test_another_file_system_means_a_copy(node, hub, locked, snapshot, monkeypatch):
    def across(*_, **__):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", across)
    staged = model.stage(node, locked(), print)
    assert read(staged.location) == MODEL
    assert model.find(node, locked()) == staged
    assert hub.requests == []


def test_a_linked_file_that_its_owner_hides_is_replaced_by_a_copy(node, locked, snapshot):
    model.stage(node, locked(), print)
    (snapshot / WEIGHTS).chmod(0o600)
    assert model.find(node, locked()) is None
    assert Path(model.stage(node, locked(), print).location, WEIGHTS).stat().st_mode & 0o777 == 0o644


def test_what_does_not_match_is_left_alone(node, locked, snapshot, tmp_path):
    corrupt = safetensors(600_000, seed=1)
    (snapshot / WEIGHTS).write_bytes(corrupt)
    (tmp_path / "secret").write_bytes(b"abc")
    (tmp_path / "secret").chmod(0o600)
    (snapshot / "config.json").unlink()
    (snapshot / "config.json").symlink_to(tmp_path / "secret")
    (snapshot / "tokenizer.json").unlink()
    os.mkfifo(snapshot / "tokenizer.json")
    assert read(model.stage(node, locked(), print).location) == MODEL
    assert read(snapshot) == {WEIGHTS: corrupt, "config.json": b"abc"}
    assert (snapshot / WEIGHTS).stat().st_nlink == 1
    assert not {corrupt, b"abc"} & set(read(node.model_dir).values())


def test_a_new_model_dir_takes_the_weights_from_the_default_one(tmp_path, node, hub, locked):
    before = model.stage(node, pin := locked(), print)
    asked = hub.requests
    moved = replace(node, settings=replace(node.settings, model_dir=str(tmp_path / "larger disk")))
    after = model.stage(moved, pin, print)
    assert (read(before.location), hub.requests) == (MODEL, asked)
    shutil.rmtree(node.model_dir)
    assert read(after.location) == MODEL
