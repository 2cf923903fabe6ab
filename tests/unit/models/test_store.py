import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.models import hub as client
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.models import model, parallel
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.models.pin import location
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import files
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError

from tests.unit.models.world import MODEL, REPOSITORY, WEIGHTS, bytes_read, make_node, read, safetensors

pytestmark = pytest.mark.programs

SIZE = len(MODEL[WEIGHTS])
UPLOAD_TO_XET = """
import sys, hf_xet
with hf_xet.XetSession().new_upload_commit(endpoint=sys.argv[1]) as commit:
    upload = commit.start_upload_file(sys.argv[2])
print(upload.result().xet_info.hash)
"""


def downloads(hub):
    """The range of each request for a large file's bytes."""
    return [request["range"] for request in hub.requests if request["path"].startswith("/cdn/")]


def test_a_model_arrives_readable_and_is_never_read_again(node, hub, locked):
    extra = {"__init__.py": b"", "1_Pooling/a b#%.json": b"{}\n"}
    hub.add(REPOSITORY, extra)
    pin = locked()
    assert model.find(node, pin) is None
    umask = os.umask(0o077)
    try:
        staged = model.stage(node, pin, print)
    finally:
        os.umask(umask)
    folder = location(node.model_dir, pin)
    assert (staged.location, staged.repaired, read(folder)) == (str(folder), [], {**MODEL, **extra})
    modes = {path.stat().st_mode & 0o777 for path in (node.model_dir, folder.parent, folder, *folder.rglob("*"))}
    assert modes == {0o644, 0o755}
    assert sorted(path.name for path in folder.parent.iterdir()) == [".lock", folder.name]
    hub.forget_requests()
    before = bytes_read()
    assert model.find(node, pin) == model.stage(node, pin, print) == staged
    assert bytes_read() - before < SIZE / 10
    assert hub.requests == []


def test_only_damaged_files_are_replaced(node, hub, locked):
    hub.add(REPOSITORY, {"vocab.json": "{}"})
    pin = locked()
    folder = Path(model.stage(node, pin, print).location)
    whole = read(folder)
    (folder / "vocab.json").touch()
    assert model.damaged(node, pin, rehash=False) == []
    assert model.find(node, pin) is None
    assert model.stage(node, pin, print).repaired == []

    status = (folder / WEIGHTS).stat()
    (folder / WEIGHTS).write_bytes(safetensors(600_000, seed=1))
    os.utime(folder / WEIGHTS, ns=(status.st_atime_ns, status.st_mtime_ns))
    os.truncate(folder / "tokenizer.json", 4)
    (folder / "config.json").unlink()
    hub.forget_requests()
    assert model.find(node, pin) is None
    assert model.damaged(node, pin, rehash=False) == sorted(MODEL)
    assert model.stage(node, pin, print).repaired == sorted(MODEL)
    assert read(folder) == whole
    assert not any("vocab" in request["path"] for request in hub.requests)
    before = bytes_read()
    assert model.damaged(node, pin, rehash=True) == []
    assert bytes_read() - before >= SIZE


def test_a_killed_download_resumes_in_mid_file(node, hub, locked):
    pin = locked()
    hub.set(stall_after=250_000)
    job = multiprocessing.get_context("fork").Process(target=model.stage, args=(node, pin, print))
    job.start()
    deadline = time.monotonic() + 30
    while 250_000 not in [part.stat().st_size for part in node.model_dir.glob("*/*/.partial/*") if part.exists()]:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    job.kill()
    job.join()
    assert not location(node.model_dir, pin).exists()
    hub.set(stall_after=None)
    assert read(model.stage(node, pin, print).location) == MODEL
    assert set(downloads(hub)[1:]) == {f"bytes=250000-{SIZE - 1}"}


def test_a_connection_that_keeps_breaking_still_gets_there(node, hub, locked, monkeypatch):
    monkeypatch.setattr(parallel, "INTERVAL", 0)
    hub.set(cut_after=200_000)
    lines = []
    assert read(model.stage(node, locked(), lines.append).location) == MODEL
    assert downloads(hub) == [None, *(f"bytes={start}-{SIZE - 1}" for start in (200_000, 400_000, 600_000))]
    assert any(re.fullmatch(r"downloading 600 kB of 600 kB at [\d.]+ \w+/s", line) for line in lines)


def test_a_file_too_large_for_one_request_comes_in_spans(node, hub, locked, monkeypatch):
    monkeypatch.setattr(client, "SPAN", 400_000)
    assert read(model.stage(node, locked(), print).location) == MODEL
    assert downloads(hub) == ["bytes=0-399999", f"bytes=400000-{SIZE - 1}"]


def test_the_disk_check_counts_only_what_is_missing(node, hub, locked, monkeypatch):
    pin = locked()
    hub.set(cut_after=400_000, ignore_range=True)
    with pytest.raises(FleetError, match="Cannot get it from"):
        model.stage(node, pin, print)
    hub.set(cut_after=None)
    hub.forget_requests()
    monkeypatch.setattr(files, "free_space", lambda path: files.DISK_RESERVE + 100_000)
    with pytest.raises(FleetError, match=r"^Model acme/tiny: Not enough disk space.* needs 200 kB .*vllm_model_dir"):
        model.stage(node, pin, print)
    assert hub.requests == []
    monkeypatch.setattr(files, "free_space", lambda path: files.DISK_RESERVE + 300_000)
    assert read(model.stage(node, pin, print).location) == MODEL


def test_a_wrong_hash_is_never_published(node, hub, locked):
    hub.set(corrupt=[WEIGHTS])
    with pytest.raises(FleetError, match=r"model\.safetensors was downloaded 2 times, and its checksum never"):
        model.stage(node, locked(), print)
    assert not location(node.model_dir, locked()).exists()
    assert max(len(content) for content in read(node.model_dir).values()) < 100


def test_two_jobs_download_once_and_from_the_locked_commit(node, hub, locked):
    pin = locked()
    hub.add(REPOSITORY, {WEIGHTS: safetensors(10)})
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: model.stage(node, pin, print), range(2))
    assert first == second
    assert read(first.location) == MODEL
    assert downloads(hub) == [None]


def test_a_new_revision_shares_files_with_the_old_one(node, hub, locked):
    old = locked()
    before = Path(model.stage(node, old, print).location)
    hub.add(REPOSITORY, {"config.json": '{"new": 1}'})
    after = Path(model.stage(node, locked(), print).location)
    assert (after / WEIGHTS).samefile(before / WEIGHTS)
    assert (after / "config.json").read_text() == '{"new": 1}'
    assert downloads(hub) == [None]
    assert model.find(node, old).location == str(before)


def test_xet_resumes_a_part_and_http_takes_over_when_it_fails(hub, locked, tmp_path):
    node = make_node(tmp_path, {"HF_ENDPOINT": hub.url, "HF_HUB_DISABLE_XET": "1"})
    weights, store = safetensors(10_000_000), f"local://{tmp_path}/xet"
    hub.add(REPOSITORY, {WEIGHTS: weights})
    upload = [sys.executable, "-c", UPLOAD_TO_XET, store, hub.root / REPOSITORY / WEIGHTS]
    xet_hash = subprocess.check_output(upload, env={"HF_HOME": tmp_path, "HF_XET_TELEMETRY_ENABLED": "0"}, text=True)
    pin = locked()
    hub.set(cut_after=3_000_000, ignore_range=True)
    with pytest.raises(FleetError):
        model.stage(node, pin, print)

    node = make_node(tmp_path, {"HF_ENDPOINT": hub.url, "HF_HUB_DISABLE_XET": "0"})
    hub.set(cut_after=None, xet={"url": store, "files": {WEIGHTS: xet_hash.strip()}})
    hub.forget_requests()
    assert read(model.stage(node, pin, print).location)[WEIGHTS] == weights
    assert downloads(hub) == []
    assert [request["method"] for request in hub.requests if request["path"].endswith(WEIGHTS)] == ["HEAD"]

    shutil.rmtree(node.model_dir)
    hub.set(xet={"url": store, "files": {WEIGHTS: "0" * 64}})
    assert read(model.stage(node, pin, print).location)[WEIGHTS] == weights
    assert downloads(hub) == [None]
