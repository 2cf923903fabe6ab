"""The tags that a registry has for an image. Docker itself cannot list them."""

from __future__ import annotations

import base64
import re
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...common.errors import FleetError
from ...system import docker
from ...system.layout import Node
from .. import download
from .image import login_for
from .pin import DOCKER_HUB, ImageName

HUB_REGISTRY, HUB_API = "https://registry-1.docker.io", "https://hub.docker.com"
CERTIFICATES = Path("/etc/docker/certs.d")
MOST_PAGES = 100


def every(node: Node, name: ImageName) -> list[str]:
    """In no order."""
    failures = []
    for address, login in _addresses(node, name.registry):
        try:
            return list(_listed(node, f"{address}/v2/{_path(name)}/tags/list?n=1000", login))
        except download.DownloadRefused as error:
            failures.append(error)
    is_denied = failures[0].status in (401, 403)
    advice = f" If the image is private, put a login for {name.registry} in vllm_registries." if is_denied else ""
    raise FleetError(f"{failures[0]}{advice}")


def by_age(node: Node, name: ImageName, part: str) -> list[str]:
    """Those that contain `part`, oldest first."""
    if name.registry != DOCKER_HUB:
        raise FleetError(
            f"{name.registry} lists no dates for its tags, so tags that name commits cannot be put in order."
        )
    owner, repository = _path(name).split("/", 1)
    query = urllib.parse.urlencode({"page_size": 100, "name": part})
    url, pushed = f"{HUB_API}/v2/namespaces/{owner}/repositories/{repository}/tags?{query}", dict[str, str]()
    for __ in range(MOST_PAGES):
        page = _read(node, url)[0]
        pushed |= {tag["name"]: tag.get("last_updated") or "" for tag in page.get("results") or []}
        if not (url := page.get("next")):
            return sorted(pushed, key=pushed.__getitem__)
    raise FleetError(f"{name.repository} has too many tags to list.")


def _read(node: Node, url: str, authorization: str = "") -> tuple[Any, str]:
    authorities = (CERTIFICATES / urllib.parse.urlsplit(url).netloc).glob("*.crt")
    page, link = download.read_json(node, url, authorization, authorities)
    if not isinstance(page, dict):
        raise FleetError(f"{url} did not answer like a Docker registry. Check the image's name.")
    return page, link


def _path(name: ImageName) -> str:
    path = name.repository.removeprefix(f"{name.registry}/")
    return f"library/{path}" if name.registry == DOCKER_HUB and "/" not in path else path


def _addresses(node: Node, registry: str) -> list[tuple[str, str]]:
    """Each with its login. No mirror, which may list only what it has cached."""
    known, config = login_for(node, registry), docker.call("GET", "/info").get("RegistryConfig") or {}
    login = "Basic " + base64.b64encode(f"{known['username']}:{known['password']}".encode()).decode() if known else ""
    if registry == DOCKER_HUB:
        return [(HUB_REGISTRY, login)]
    is_secure = (config.get("IndexConfigs") or {}).get(registry, {}).get("Secure", True)
    is_local = re.fullmatch(r"(localhost|127(\.\d+){3})(:\d+)?", registry)
    return [(f"{scheme}://{registry}", login) for scheme in ("https", *(["http"] if is_local or not is_secure else []))]


def _listed(node: Node, url: str, login: str) -> Iterator[str]:
    authorization = ""
    for __ in range(MOST_PAGES):
        try:
            page, link = _read(node, url, authorization)
        except download.DownloadRefused as error:
            if error.status != 401 or authorization or not (authorization := _answer(node, url, error, login)):
                raise
            continue
        yield from page.get("tags") or []
        if not (following := re.search(r'<[^>?]*(\?[^>]*)>;\s*rel="?next', link)):
            return
        url = url.partition("?")[0] + following[1]  # the login must not follow a link to another host
    raise FleetError(f"{url.partition('?')[0]} has too many tags to list.")


def _answer(node: Node, url: str, refusal: download.DownloadRefused, login: str) -> str:
    """Only the registry itself may say where its login goes, and not a host to which it redirects."""
    registry = urllib.parse.urlsplit(url)
    if urllib.parse.urlsplit(refusal.url)[:2] != registry[:2]:
        return ""
    asked = dict(re.findall(r'(\w+)="([^"]*)"', refusal.challenge))
    if not refusal.challenge.lower().startswith("bearer") or not (realm := asked.get("realm", "")).startswith("http"):
        return login
    if urllib.parse.urlsplit(realm).scheme not in ("https", registry.scheme):
        raise FleetError(f"{registry.netloc} asks for a login at {realm}, without HTTPS. Correct its token realm.")
    query = urllib.parse.urlencode({key: asked[key] for key in ("service", "scope") if key in asked})
    given = _read(node, f"{realm}{'&' if '?' in realm else '?'}{query}", login)[0]
    return f"Bearer {given.get('token') or given.get('access_token')}"
