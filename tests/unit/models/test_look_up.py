import sys

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.models.pin import contents
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.spec import ModelSpec, Settings
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.checks import hub_lookup
from huggingface_hub import constants

from tests.standins.hub import Hub
from tests.unit.models.world import MODEL, REPOSITORY, WEIGHTS, index, write

TOKEN, INDEX = "hf_rightToken", "model.safetensors.index.json"
FILES = {**MODEL, "config.json": b'{"model_type": "llama"}', INDEX: index(WEIGHTS).encode()}
SIZES = {name: len(content) for name, content in FILES.items()}


@pytest.fixture(autouse=True)
def controller(monkeypatch, tmp_path, hub):
    for name in ("HF_TOKEN", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"HF_HOME": tmp_path / "hf", "HF_ENDPOINT": hub.url, "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf/hub"))
    hub.add(REPOSITORY, {**FILES, "pytorch_model.bin": "other", "README.md": "hi"})


def look_up(*given):
    return hub_lookup.look_up(*given).pin


def sizes(pin):
    return {file.name: file.size for file in contents(pin)}


def test_the_hub_gives_sizes_and_configuration_over_several_pages(hub, tmp_path):
    hub.set(page_size=2)
    pin = look_up(ModelSpec(REPOSITORY), Settings(), False)
    assert (sizes(pin), pin.config, pin.commit) == (SIZES, {"model_type": "llama"}, hub.commit(REPOSITORY)[0])
    assert not any(request["path"].endswith(WEIGHTS) for request in hub.requests)
    assert not (tmp_path / "hf").exists()


def test_a_whole_model_in_the_cache_needs_no_hub(hub, tmp_path):
    root, commit = tmp_path / "hf/hub/models--acme--tiny", "a" * 40
    write(root, {"refs/main": commit, **{f"snapshots/{commit}/{name}": content for name, content in FILES.items()}})
    pin = look_up(ModelSpec(REPOSITORY), Settings(), True)
    assert (sizes(pin), pin.config, hub.requests) == (SIZES, {"model_type": "llama"}, [])
    (root / "snapshots" / commit / WEIGHTS).unlink()
    assert sizes(look_up(ModelSpec(REPOSITORY), Settings(), False)) == SIZES


@pytest.mark.parametrize(("offline", "environment"), [(True, {}), (False, {"HF_HUB_OFFLINE": "1"})])
def test_offline_asks_nobody(hub, offline, environment):
    with pytest.raises(FleetError, match="the hub is not asked"):
        look_up(ModelSpec(REPOSITORY), Settings(environment=environment), offline)
    assert hub.requests == []


def test_the_token_follows_a_redirect_only_within_the_hub(hub, tmp_path):
    with Hub(tmp_path / "mirror") as mirror:
        settings = Settings(hf_token=TOKEN, environment={"HF_ENDPOINT": mirror.url})
        mirror.set(moved_to=hub.url)
        assert sizes(look_up(ModelSpec(REPOSITORY), settings, False)) == SIZES
        assert {request["authorized"] for request in mirror.requests} == {True}
        assert {request["authorized"] for request in hub.requests} == {False}
    hub.set(private={REPOSITORY: TOKEN}, renamed={"acme/old": REPOSITORY})
    assert sizes(look_up(ModelSpec("acme/old"), Settings(hf_token=TOKEN), False)) == SIZES


@pytest.mark.parametrize(
    ("want", "settings", "message"),
    [
        (ModelSpec("acme/typo"), {}, "does not have the model"),
        (ModelSpec(REPOSITORY, "v9"), {}, "has no revision v9"),
        (ModelSpec(REPOSITORY), {"gated": {REPOSITORY: TOKEN}}, "gated"),
        (ModelSpec(REPOSITORY), {"status": 503}, "HTTP 503"),
        (ModelSpec(REPOSITORY), {"status": 200}, "like a Hugging Face hub"),
        (ModelSpec("/models/own"), {}, "folder on the node"),
    ],
)
def test_a_failure_has_a_short_reason(hub, want, settings, message):
    hub.set(**settings)
    with pytest.raises(FleetError, match=message):
        look_up(want, Settings(), False)


def test_without_the_library_the_reason_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(FleetError, match="pip install huggingface_hub"):
        look_up(ModelSpec(REPOSITORY), Settings(), False)


def test_an_unreachable_hub_is_named_without_its_password(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(FleetError, match=r"^http://\*+@127.0.0.1:\d+ cannot be reached.*refused"):
        look_up(ModelSpec(REPOSITORY), Settings(environment={"HF_ENDPOINT": hub.url.replace("//", "//me:pw@")}), False)
