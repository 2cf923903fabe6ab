import errno
import os
import pwd
import subprocess
from dataclasses import replace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.models import model, sharing
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.models.pin import ModelPin, location
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import files, serialize
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import NodeWarning
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.spec import ModelSpec
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving import staging
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.control import access
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.state import journal

from tests.unit.models.world import REPOSITORY, make_node
from tests.unit.serving.world import IMAGE, by_name, entry, site_of

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="It takes the place of other accounts.")
ACCOUNTS = ("daemon", "bin", "nobody")


@pytest.fixture(autouse=True)
def unshared(monkeypatch):
    monkeypatch.setattr(sharing, "reason", lambda node: "")


@pytest.fixture
def node(tmp_path, hub):
    return make_node(tmp_path, {"HF_ENDPOINT": hub.url}, hf_token="hf_mine")


@pytest.fixture
def folder(node):
    """As an earlier release has left it, while the account daemon serves from it."""
    files.write(node.model_dir / "org/model/.lock", "")
    journal.commit(node, by_name(entry(site=site_of(node), user="daemon")), "")
    return node.model_dir / "org/model"


def readers(folder):
    def can_read(account):
        ids = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        return not subprocess.run(["test", "-r", ".lock"], cwd=folder, **ids).returncode

    return [name for name in ACCOUNTS if can_read(pwd.getpwnam(name))]


@pytest.mark.programs
@pytest.mark.parametrize(("kind", "expected"), [("gated", []), ("private", []), ("public", list(ACCOUNTS))])
def test_the_hub_says_which_models_are_closed(node, hub, kind, expected):
    hub.set(**({} if kind == "public" else {kind: {REPOSITORY: "hf_mine"}}))
    pin = model.resolve(node, ModelPin(ModelSpec(REPOSITORY)))
    staging.stage(node, staging.StagingRequest(serialize.dump(pin)), lambda text: None)
    assert readers(location(node.model_dir, pin).parent) == expected


def test_an_old_pin_is_closed_where_a_token_is_set_and_its_server_keeps_reading(node, folder):
    access.protect_served(replace(node, settings=replace(node.settings, hf_token="")))
    assert readers(folder) == list(ACCOUNTS)
    access.protect_served(node)
    assert readers(folder) == ["daemon"]


@pytest.mark.parametrize(("volume", "expected"), [("", ["daemon"]), ("org", ["daemon", "bin"])])
def test_a_containers_user_is_let_in_only_if_a_volume_leads_through_the_folder(node, folder, volume, expected):
    access.protect_served(node)
    options = {"user": f"{pwd.getpwnam('bin').pw_uid}:0", "volumes": [f"{node.model_dir / volume}:/m"] * bool(volume)}
    access.admit(node, entry(site=site_of(node), runtime=IMAGE, container=options).launch)
    assert readers(folder) == expected


def test_a_group_that_the_owner_has_let_in_stays(node, folder):
    os.chown(folder, -1, pwd.getpwnam("nobody").pw_gid)
    folder.chmod(0o750)
    access.admit(node, entry(site=site_of(node), user="bin").launch)
    assert readers(folder) == ["bin", "nobody"]


def test_a_shared_folder_keeps_its_modes(node, folder, monkeypatch):
    monkeypatch.setattr(sharing, "reason", lambda node: "it is on nfs4")
    access.protect_served(node)
    assert readers(folder) == list(ACCOUNTS)


def test_without_access_lists_a_group_serves_and_no_server_is_shut_out(node, folder, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(os, "setxattr", refuse)
    access.protect_served(node)
    assert readers(folder) == ["daemon"]
    with pytest.warns(NodeWarning, match="no ACLs"):
        access.admit(node, entry(site=site_of(node), user="bin").launch)
    assert "bin" in readers(folder)


def test_a_disk_without_owners_fails_no_run(node, folder, monkeypatch):
    def refusing(number):
        def refuse(*_):
            raise OSError(number, os.strerror(number))

        return refuse

    monkeypatch.setattr(os, "setxattr", refusing(errno.EOPNOTSUPP))
    monkeypatch.setattr(os, "chown", refusing(errno.EPERM))
    with pytest.warns(NodeWarning, match="does not store file owners"):
        access.protect_served(node)
    assert "daemon" in readers(folder)


@pytest.mark.parametrize("user", [{}, {"user": "vllm"}], ids=["the image's own", "by name"])
def test_a_user_that_only_the_image_knows_is_let_in(node, folder, tmp_path, monkeypatch, user):
    files.write(tmp_path / "bin/docker", f"#!/bin/sh\necho {pwd.getpwnam('bin').pw_uid}\n", 0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    access.protect_served(node)
    options = {**user, "volumes": [f"{node.model_dir}:{node.model_dir}"]}
    access.admit(node, entry(site=site_of(node), runtime=IMAGE, container=options).launch)
    assert readers(folder) == ["daemon", "bin"]
