"""Listing builds, against a server on loopback that answers as the registries and vLLM's wheel index do."""

import base64
import contextlib
import http.server
import json
import platform
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts import builds, download
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.images import tags
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.images.image import login_for
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.venvs import uv
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.operations import outdated
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.spec import Login
from ansible_collections.gpufleet.vllm.plugins.module_utils.system import docker
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.cli import bisect, upgrade

from tests.unit.system.machine import node
from tests.unit.venvs.test_tree import commit, git, upstream

__all__ = ["node", "upstream"]

IMAGE, DIGEST = "vllm/vllm-openai", "sha256:" + "1" * 64
NIGHTLIES = [f"nightly-{letter * 40}" for letter in "cab"]  # oldest first
TAGS = [
    *("latest", "nightly", "nightly-x86_64", "nightly-20260704", "nightly-20261016", "cu130-nightly-" + "d" * 40),
    *("v0.9.2", "v0.10.0", "v0.10.1.1", "v0.11.0rc1", "v0.10.0-cu130", "v0.12.0-cu130", "v0.13.0-cu132", *NIGHTLIES),
    *("cuda13.0-0.15.1", "cuda13.0-0.16.0", "cuda13.2-0.17.0", "0.15.1-abc1234", "0.16.0-0123def"),
    *("latest-cuda13.0", "latest-cuda13.2"),
]


@pytest.fixture
def site(monkeypatch):
    known = SimpleNamespace(pages={}, login=None, moved="", logins=[])

    class Site(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            given, headers, status = self.headers["Authorization"], {}, 200
            known.logins.append(given)
            if known.moved and not self.headers["Host"].startswith("localhost"):
                status, body, headers = 302, "", {"Location": known.moved + self.path}
            elif self.path.startswith("/token?service=registry&scope="):
                status, body = (200, {"token": "t"}) if given == known.login else (401, {})
            elif self.path.startswith("/v2/namespaces/vllm/repositories/vllm-openai/tags?"):
                own = [
                    {"name": name, "last_updated": f"2026-10-{TAGS.index(name):02}T01:00:00Z"} for name in TAGS[::-1]
                ]
                first = {"next": f"{known.url}{self.path}&page=2", "results": own[:6]}
                body = {"next": None, "results": own[6:]} if "page=2" in self.path else first
            elif self.path.startswith(f"/v2/{IMAGE}/tags/list") and given != "Bearer t":
                own = known.moved or known.url
                challenge = f'Bearer realm="{own}/token",service="registry",scope="repository:{IMAGE}:pull"'
                status, body, headers = 401, {}, {"WWW-Authenticate": challenge}
            elif self.path.startswith(f"/v2/{IMAGE}/tags/list"):
                body = {"name": IMAGE, "tags": TAGS[8:] if "last=" in self.path else TAGS[:8]}
                headers = {} if "last=" in self.path else {"Link": f'</v2/{IMAGE}/tags/list?last=x&n=8>; rel="next"'}
            else:
                status, body = known.pages.get(self.path, (404, ""))
            self.send_response(status)
            for item in headers.items():
                self.send_header(*item)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        known.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(tags, "HUB_REGISTRY", known.url)
        monkeypatch.setattr(tags, "HUB_API", known.url)
        monkeypatch.setattr(tags, "login_for", lambda node, registry: None)
        monkeypatch.setattr(docker, "inspect", lambda *_: {})
        monkeypatch.setattr(docker, "call", lambda *_, **__: {"Descriptor": {"digest": DIGEST}})
        yield known
        server.shutdown()


def image(tag, digest=DIGEST):
    return {"wanted": {"image": f"{IMAGE}:{tag}"}, "digest": digest}


@pytest.mark.parametrize(
    ("tag", "newest"),
    [
        ("v0.9.2", "v0.10.1.1"),
        ("v0.10.1.1rc2", "v0.10.1.1"),
        ("v0.10.1.1", ""),
        ("v0.10.0-cu130", "v0.12.0-cu130"),
        ("cuda13.0-0.15.1", "cuda13.0-0.16.0"),
        ("0.15.1-abc1234", "0.16.0-0123def"),
        ("nightly-20260704", "nightly-20261016"),
        (NIGHTLIES[0], NIGHTLIES[2]),
        (NIGHTLIES[2], ""),
        ("latest", ""),
        ("latest-cuda13.0", ""),
    ],
)
def test_a_tag_is_followed_only_by_those_of_its_own_series(node, site, tag, newest):
    found = outdated.look(node, image(tag))
    assert (found.status, found.newest) == ("newer" if newest else "current", newest), found.why
    assert found.pin == ({"wanted": image(newest)["wanted"]} if newest else None)
    assert bool(found.warning) == ("nightly" in tag)


def test_a_moved_tag_a_dropped_nightly_and_a_digest(node, site):
    assert outdated.look(node, image("nightly", "sha256:" + "2" * 64)).pin == image("nightly")
    dropped = outdated.look(node, image("nightly-" + "e" * 40))
    assert (dropped.newest, "has dropped" in dropped.warning) == (NIGHTLIES[2], True)
    assert outdated.look(node, {"wanted": {"image": f"{IMAGE}@{DIGEST}"}, "digest": DIGEST}).status == "fixed"
    assert builds.between(node, image("nightly"), NIGHTLIES[0], NIGHTLIES[2]) == NIGHTLIES
    for ends, words in ((NIGHTLIES[1::-1], "come after"), (["v0.9.2", NIGHTLIES[0]], "same way")):
        with pytest.raises(FleetError, match=words):
            builds.between(node, image("nightly"), *ends)


def test_a_private_repository_takes_the_inventorys_login(node, site, monkeypatch):
    site.login = "Basic " + base64.b64encode(b"ada:pass-word").decode()
    found = outdated.look(node, image("v0.9.2"))
    assert (found.status, "vllm_registries" in found.why) == ("not known", True)
    monkeypatch.setattr(tags, "login_for", login_for)
    node = replace(node, settings=replace(node.settings, registries={"docker.io": Login("ada", "pass-word")}))
    assert outdated.look(node, image("v0.9.2")).status == "newer"


def test_the_login_goes_neither_where_another_host_says_nor_in_the_clear(node, site, monkeypatch):
    monkeypatch.setattr(tags, "login_for", lambda *_: {"username": "ada", "password": "pass-word"})
    site.moved = site.url.replace("127.0.0.1", "localhost")
    assert (outdated.look(node, image("v0.9.2")).status, set(site.logins)) == ("not known", {None})
    secure = site.url.replace("http", "https")
    refusal = download.DownloadRefused("", 401, f'Bearer realm="{site.url}/token"', secure)
    with pytest.raises(FleetError, match="without HTTPS"):
        tags._answer(node, secure, refusal, "Basic x")


def test_a_mirrors_tags_are_not_taken_for_all(node, site, monkeypatch):
    monkeypatch.setattr(tags, "HUB_REGISTRY", f"{site.url}/down")
    told = {"Descriptor": {"digest": DIGEST}, "RegistryConfig": {"Mirrors": [site.url]}}
    monkeypatch.setattr(docker, "call", lambda *_, **__: told)
    assert outdated.look(node, image("v0.10.1.1")).status == "not known"


def test_an_index_of_one_version_moves_with_the_version(node, monkeypatch):
    monkeypatch.setattr(builds, "_releases", lambda node, pin: ["0.33.0", *["0.35.0"] * (not pin.wanted.indexes)])
    old, new = (
        {"wheel": f"vllm=={name}", "indexes": [f"{builds.WHEELS}/{name}/cu130"]} for name in ("0.33.0", "0.35.0")
    )
    assert outdated.look(node, {"wanted": old}).pin == {"wanted": new}
    unnamed = {"wanted": {**old, "wheel": "vllm"}, "packages": {"vllm": {"version": "0.33.0+cu130"}}}
    found = outdated.look(node, unnamed)
    assert (found.status, "Name that version" in found.why) == ("not known", True)


@pytest.mark.parametrize("local", ["", "+gabc1234"])
def test_nightly_wheels_have_an_order(node, monkeypatch, local):
    names = ["0.36.0", "0.36.1.dev5", "0.36.1rc1.dev9", "0.36.1rc1.dev10", "0.36.1rc1", "0.36.1rc2.dev1", "0.36.1"]
    assert sorted([*names[3:], *names[:3]], key=builds.order) == names
    monkeypatch.setattr(builds, "_releases", lambda *_: ["0.36.1rc1.dev10+gdef1234", "0.36.1rc1.dev10"])
    found = [outdated.look(node, {"wanted": {"wheel": f"vllm=={name}{local}"}}) for name in names[2:4]]
    assert [(item.status, item.newest) for item in found] == [("newer", names[3]), ("current", "")]


@pytest.fixture
def index(site, monkeypatch, tmp_path):
    sources = SimpleNamespace(scratch=tmp_path, index_of=lambda name: f"{site.url}/simple", with_login=str)
    monkeypatch.setattr(uv, "sources_of", lambda *_: contextlib.nullcontext(sources))
    return site


def test_releases_that_the_node_cannot_install_are_not_newer(node, index):
    here = f"cp38-abi3-manylinux_2_28_{platform.machine()}.whl"
    names = [f"0.9.2-{here}", f"0.10.0%2Bcpu-{here}", "0.11.0.tar.gz", "0.12.0-cp38-abi3-manylinux_2_28_s390x.whl"]
    links = [f'<a href="/f/vllm-{name}#sha256=0">x</a>' for name in [*names, f"0.13.0rc1-{here}"]]
    index.pages["/simple/vllm/"] = 200, "".join([*links, f'<a href="/f/vllm-0.14.0-{here}" data-yanked="">x</a>'])
    assert outdated.look(node, {"wanted": {"wheel": "vllm[audio] == 0.9.2"}}).pin == {
        "wanted": {"wheel": "vllm[audio]==0.10.0"}
    }
    source = {"wanted": {"source": {"archive": "vllm==0.9.2", "sha256": "0" * 64}}}
    assert outdated.look(node, source).pin == {"wanted": {"source": {"archive": "vllm==0.11.0"}}}


def test_a_commits_wheel_is_found_and_an_outage_is_not_taken_for_a_missing_one(node, index):
    names = [f"vllm-0.36.1.dev9%2Bgabc.cpu-cp38-abi3-manylinux_2_28_{cpu}.whl" for cpu in ("arm", platform.machine())]
    index.pages["/abc/cpu/vllm/"] = 200, "".join(f'<a href="../../{name}">{name}</a><br/>' for name in names)
    index.pages["/down/cpu/vllm/"] = 503, ""
    pin, pattern = {"wanted": {"wheel": "vllm==0.36.0"}}, index.url + "/{commit}/cpu"
    assert builds.at_commit(node, pin, pattern, "abc") == {"wanted": {"wheel": f"vllm @ {index.url}/abc/{names[1]}"}}
    for name, is_missing in (("def", True), ("down", False)):
        with pytest.raises(FleetError) as raised:
            builds.at_commit(node, pin, pattern, name)
        assert isinstance(raised.value, builds.Missing) == is_missing
        assert (f"/{name}/cpu/vllm/" in str(raised.value), "--wheels" in str(raised.value)) == (True, is_missing)


@pytest.mark.programs
def test_commits_and_tags_come_from_git(node, upstream):
    git(upstream, "tag", "v0.1.0")
    names = [git(upstream, "rev-parse", "HEAD"), commit(upstream, "third"), commit(upstream, "fourth")]
    git(upstream, "tag", "v0.2.0")
    listed = bisect.commits(str(upstream), "0.1.0", names[2][:9])
    assert list(listed.items()) == list(zip(names, ("second", "third", "fourth"), strict=True))
    for ends, words in ((("main", "v1"), "does not come after"), (("--all", "main"), "has no commit")):
        with pytest.raises(FleetError, match=words):
            bisect.commits(str(upstream), *ends)
    pins = (
        {"wanted": {"source": {"repo": str(upstream), "ref": ref}}, "commit": names[0]} for ref in ("v0.1.0", "main")
    )
    assert [outdated.look(node, pin).newest for pin in pins] == ["v0.2.0", f"main ({names[2][:12]})"]


def test_a_mod_is_judged_by_what_it_changed_and_said():
    mods = [
        {"name": "a", "changed": {"x": "1"}},
        {"name": "b", "skipped": ["Patch already applied, skipping"]},
        {"name": "c", "skipped": ["Hunk #1 FAILED"]},
    ]
    said = upgrade._carried({"wanted": {"build": {"base": IMAGE}}, "mods": mods})
    assert [line.partition(":")[0][8:] for line in said] == ["a applies.", "b is already upstream", "c is broken"]
