import hashlib

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.models import model
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.models.pin import ModelPin
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import serialize
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.spec import ModelSpec

from tests.unit.models.world import MODEL, WEIGHTS, bytes_read, index, make_node, read, safetensors, write

WANTED = ModelPin(ModelSpec("~/mine"))


@pytest.fixture
def node(tmp_path):
    return make_node(tmp_path, {"HF_HUB_OFFLINE": "1"})


@pytest.fixture
def folder(node):
    write(node.login_home / "mine", MODEL)
    return node.login_home / "mine"


def test_a_folder_is_fingerprinted_once(node, folder):
    assert model.resolve(node, WANTED) == WANTED
    assert model.find(node, WANTED) is None
    staged = model.stage(node, WANTED, print)
    pin = serialize.load(ModelPin, staged.pin)
    assert pin.files == {name: f"{len(data)}/sha256:{hashlib.sha256(data).hexdigest()}" for name, data in MODEL.items()}
    assert (staged.location, staged.also_reads, pin.commit, len(pin.label)) == (str(folder), [], "", 12)
    assert read(folder) == MODEL
    write(folder, {"README.md": "notes", ".git/HEAD": "main"})
    before = bytes_read()
    assert model.find(node, pin) == model.find(node, WANTED) == staged
    assert bytes_read() - before < 10_000


def test_a_folder_that_left_its_pin_is_refused(node, folder):
    pin = serialize.load(ModelPin, model.stage(node, WANTED, print).pin)
    write(folder, {WEIGHTS: safetensors(600_000, seed=1), "chat_template.jinja": "x"})
    (folder / "tokenizer.json").unlink()
    assert model.find(node, pin) is None
    assert model.damaged(node, pin, rehash=False) == [WEIGHTS, "tokenizer.json"]
    with pytest.raises(FleetError) as caught:
        model.stage(node, pin, print)
    assert "(changed: model.safetensors; missing: tokenizer.json; new: chat_template.jinja)" in str(caught.value)
    assert "-e vllm_update=SERVICE.model" in str(caught.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({WEIGHTS: MODEL[WEIGHTS][:-2000]}, "model.safetensors is 2 kB shorter than its header says"),
        ({WEIGHTS: "version https://git-lfs.github.com/spec/v1\n"}, "model.safetensors is only a Git LFS pointer"),
        ({WEIGHTS: "<html>Not found</html>"}, "model.safetensors has no valid safetensors header"),
        ({"config.json": ""}, "config.json is empty"),
        ({"model.safetensors.index.json": index(WEIGHTS, "b.safetensors")}, "lacks b.safetensors"),
        ({"model.safetensors.index.json": index(WEIGHTS, "../x.safetensors")}, "lacks ../x.safetensors"),
        ({"model.safetensors.index.json": "{"}, "is not a valid index"),
    ],
)
def test_an_incomplete_folder_fails_at_once(node, folder, changes, message):
    write(folder, changes)
    with pytest.raises(FleetError, match=f"^Model ~/mine: .*{message}"):
        model.resolve(node, WANTED)


def test_a_missing_folder_and_a_dangling_link_are_named(node, folder):
    with pytest.raises(FleetError, match="login/other does not exist on the node"):
        model.resolve(node, ModelPin(ModelSpec("~/other")))
    (folder / WEIGHTS).unlink()
    (folder / WEIGHTS).symlink_to("../../blobs/gone")
    with pytest.raises(FleetError, match=r"model\.safetensors is a broken symlink"):
        model.resolve(node, WANTED)


def test_every_folder_that_links_lead_through_is_listed(node, tmp_path):
    cache = tmp_path / "cache"
    snapshot = cache / "model/snapshots/abc"
    write(cache, {"shared/ab/w": MODEL[WEIGHTS], "model/blobs/c": "{}", "pooling/config.json": "{}"})
    snapshot.mkdir(parents=True)
    node.login_home.mkdir()
    (node.login_home / "mine").symlink_to(snapshot)
    (cache / "model/blobs/w").symlink_to("../../shared/ab/w")
    (snapshot / WEIGHTS).symlink_to("../../blobs/w")
    (snapshot / "config.json").symlink_to("../../blobs/c")
    (snapshot / "1_Pooling").symlink_to(cache / "pooling")
    (snapshot / "loop").symlink_to(".")
    staged = model.stage(node, WANTED, print)
    assert staged.location == str(snapshot)
    assert staged.also_reads == [str(cache / name) for name in ("model/blobs", "pooling", "shared/ab")]


def test_the_fingerprint_covers_the_format_that_vllm_prefers(node, folder):
    write(folder, {"params.json": "{}", "consolidated.safetensors": safetensors(10)})
    assert "consolidated.safetensors" in model.stage(node, WANTED, print).pin["files"]


def test_a_single_file_is_a_model_too(node, folder):
    write(folder, {"q4.gguf": "GGUF1", "q8-00001-of-00002.gguf": "GGUF2"})
    staged = model.stage(node, ModelPin(ModelSpec("~/mine/q4.gguf")), print)
    assert (staged.location, list(staged.pin["files"]), staged.also_reads) == (str(folder / "q4.gguf"), ["q4.gguf"], [])
    assert model.damaged(node, serialize.load(ModelPin, staged.pin), rehash=True) == []
    split = ModelPin(ModelSpec("~/mine/q8-00001-of-00002.gguf"))
    with pytest.raises(FleetError, match=r"lacks q8-00002-of-00002\.gguf"):
        model.resolve(node, split)
    write(folder, {"q8-00002-of-00002.gguf": "GGUF3"})
    assert model.stage(node, split, print).also_reads == [str(folder)]
