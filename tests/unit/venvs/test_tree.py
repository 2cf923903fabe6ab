import hashlib
import shutil
import subprocess
from pathlib import Path

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.venvs import tree
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.spec import Source

from tests.unit.system.machine import attach

pytestmark = pytest.mark.programs

PATCH = b"--- a/file.txt\n+++ b/file.txt\n@@ -1 +1 @@\n-second\n+patched\n"


def git(folder, *words):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.test", *words]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, text):
    (folder / "file.txt").write_text(text + "\n")
    git(folder, "add", ".")
    git(folder, "commit", "-m", text)
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def upstream(tmp_path):
    """The tag v1 has "first", main has "second", and only a pull request has "proposed"."""
    folder = tmp_path / "upstream"
    git(tmp_path, "init", "--template=", "--initial-branch=main", folder)
    commit(folder, "first")
    git(folder, "tag", "--annotate", "-m", "release", "v1")
    git(folder, "branch", "feature/main")
    git(folder, "update-ref", "refs/pull/7/head", commit(folder, "proposed"))
    git(folder, "reset", "--hard", "v1")
    commit(folder, "second")
    return folder


def pinned(node, **keys):
    source = Source(**keys)
    commit = tree.remote_commit(node, source) if source.repo else ""
    return source, commit or source.sha256


def unpacked(node, pin):
    (node.home / "work").mkdir()
    return tree.unpack(node, pin[0], tree.fetch(node, *pin), node.home / "work")


def text(folder):
    return (folder / "file.txt").read_bytes().decode()


@pytest.mark.parametrize(
    ("ref", "content"),
    [
        ("", "second"),
        ("main", "second"),
        ("v1", "first"),
        ("pull/7/head", "proposed"),
        ("refs/pull/7/head", "proposed"),
    ],
)
def test_a_ref_becomes_a_commit_and_its_tree(node, upstream, ref, content):
    pin = pinned(node, repo=upstream.as_uri(), ref=ref)
    assert pin[1] == git(upstream, "rev-parse", f"{ref or 'HEAD'}^{{commit}}")
    assert text(unpacked(node, pin)) == content + "\n"


def test_git_has_finished_repacking_the_mirror_before_it_is_cloned(node, upstream):
    source, first = pinned(node, repo=upstream.as_uri(), ref="main")
    tree.fetch(node, source, first)
    mirror = tree.mirror(node, source)
    git(mirror, "repack", "-d")
    git(mirror, "config", "fetch.unpackLimit", "1")
    git(mirror, "config", "gc.autoPackLimit", "1")  # by default, after 50 fetches
    tree.fetch(node, source, commit(upstream, "third"))
    assert len(list(mirror.glob("objects/pack/*.pack"))) == 1


def test_a_short_commit_is_spelt_out(node, upstream):
    full = git(upstream, "rev-parse", "main~")
    assert tree.fetch(node, *pinned(node, repo=upstream.as_uri(), ref=full[:8])) == full


def test_the_pin_holds_when_the_branch_moves_and_the_tree_has_the_tags_for_its_version(node, upstream):
    pin = pinned(node, repo=upstream.as_uri(), ref="main")
    commit(upstream, "third")
    folder = unpacked(node, pin)
    assert (text(folder), git(folder, "describe")[:5]) == ("second\n", "v1-1-")


def test_what_was_fetched_needs_no_upstream(node, upstream):
    pin = pinned(node, repo=upstream.as_uri())
    tree.fetch(node, *pin)
    shutil.rmtree(upstream)
    assert text(unpacked(node, pin)) == "second\n"


def test_what_is_not_there_is_named(node, upstream):
    with pytest.raises(FleetError, match=r"no branch, tag or commit named mian\. Check source\.ref"):
        pinned(node, repo=upstream.as_uri(), ref="mian")
    with pytest.raises(FleetError, match=r"(?s)Cannot read .*upstream-not.*Check source\.repo"):
        pinned(node, repo=upstream.as_uri() + "-not")
    with pytest.raises(FleetError, match=f"(?s)Cannot fetch commit {'e' * 40}.*vllm_update"):
        tree.fetch(node, *pinned(node, repo=upstream.as_uri(), ref="e" * 40))


@pytest.fixture(params=["git", "archive", "archive below another checkout"])
def origin(request, node, upstream, tmp_path):
    if request.param == "git":
        return {"repo": upstream.as_uri()}
    if "below" in request.param:
        git(tmp_path, "init", "--template=")
    git(upstream, "archive", "--prefix=vllm-1/", "--output", tmp_path / "vllm.tar.gz", "main")
    return {"archive": str(tmp_path / "vllm.tar.gz")}


def test_patches_apply_in_order_and_from_windows_too(node, origin):
    second = b"diff --git a/file.txt b/file.txt\n" + PATCH.replace(b"patched", b"twice").replace(b"second", b"patched")
    contents = (PATCH.rstrip(), b"\xef\xbb\xbf" + second.replace(b"\n", b"\r\n"))
    patches = [attach(node, "fix.patch", content) for content in contents]
    assert text(unpacked(node, pinned(node, **origin, patches=patches))) == "twice\n"


def test_one_error_tells_what_became_of_each_patch(node, origin):
    texts = {
        "merged": PATCH.replace(b"second", b"first").replace(b"patched", b"second"),
        "fine": PATCH,
        "stale": PATCH[:-2],
    }
    patches = [attach(node, name, b"diff --git a/file.txt b/file.txt\n" + text) for name, text in texts.items()]
    with pytest.raises(FleetError, match=r"(?s)merged is already upstream.*stale does not apply.*Any other patch"):
        unpacked(node, pinned(node, **origin, patches=patches))


def test_a_patch_that_does_not_apply_is_named(node, origin):
    stale = attach(node, "stale.patch", b"diff --git a/file.txt b/file.txt\n" + PATCH.replace(b"second", b"other"))
    with pytest.raises(FleetError, match=r"(?s)The patch stale\.patch does not apply.*file\.txt"):
        unpacked(node, pinned(node, **origin, patches=[stale]))


def test_an_archive_is_pinned_by_its_hash(node, upstream, tmp_path):
    path = Path(tmp_path, "vllm.zip")
    git(upstream, "archive", "--output", path, "v1")
    actual, pin = hashlib.sha256(path.read_bytes()).hexdigest(), pinned(node, archive=str(path))
    with pytest.raises(FleetError, match=f"has the sha256 {actual}, not 0000"):
        tree.fetch(node, pin[0], "0" * 64)
    assert list((node.home / "sources").iterdir()) == []
    assert (tree.fetch(node, *pin), text(unpacked(node, pin))) == (actual, "first\n")
