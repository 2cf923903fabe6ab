"""The manual as a site, in a real browser."""

import functools
import http.server
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser import chromium

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The build is strict, so it fails on a broken link."""
    folder = tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT / "docs", folder / "docs")
    shutil.copy(ROOT / "mkdocs.yml", folder)
    subprocess.run([Path(sys.executable).with_name("zensical"), "build", "--strict"], check=True, cwd=folder)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder / ".site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_a_search_finds_a_symptom_without_the_internet(site):
    asked = []
    with chromium.started() as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.on("request", lambda request: asked.append(request.url))
        page.goto(site)
        page.locator(".md-search__button").click()
        page.get_by_placeholder("Search").fill("OOM")
        page.locator("a[href*=out-of-memory]").first.click(timeout=120_000)
        expect(page.get_by_role("heading", name="Out of memory").first).to_be_in_viewport(timeout=60_000)
    assert [url for url in asked if not url.startswith((site, "data:", "blob:"))] == []
