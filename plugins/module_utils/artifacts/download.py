"""Fetching one file by its URL."""

from __future__ import annotations

import contextlib
import http.client
import json
import netrc
import shutil
import ssl
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..common.errors import FleetError, redact
from ..system.layout import Node


class DownloadRefused(FleetError):
    def __init__(self, message: str, status: int, challenge: str = "", url: str = "") -> None:
        super().__init__(message)
        self.status = status  # 0: there was no answer
        self.challenge = challenge  # its WWW-Authenticate
        self.url = url  # that answered, after any redirects


def fetch(node: Node, url: str, target: Path) -> str:
    """The address at which it was found, after any redirects."""
    with _opened(node, url) as response, target.open("wb") as stream:
        shutil.copyfileobj(response, stream)
        if getattr(response, "length", 0):
            raise http.client.HTTPException("the connection closed early")
    given, found = urllib.parse.urlsplit(url).netloc, urllib.parse.urlsplit(str(response.url))
    return (found._replace(netloc=given) if found.netloc == given.rpartition("@")[2] else found).geturl()


def size(node: Node, url: str) -> int:
    """Without fetching it. Zero if the server does not tell."""
    with contextlib.suppress(DownloadRefused), _opened(node, url) as response:
        return int(response.headers.get("Content-Length") or 0)
    return 0


def read_json(node: Node, url: str, authorization: str = "", authorities: Iterable[Path] = ()) -> tuple[Any, str]:
    """An API's answer, and its Link header."""
    with _opened(node, url, authorization, authorities, timeout=30) as response:
        return json.load(response), response.headers.get("Link", "")


@contextlib.contextmanager
def _opened(
    node: Node, url: str, authorization: str | None = None, authorities: Iterable[Path] = (), timeout: int = 300
) -> Iterator[Any]:
    """With an `authorization`, even an empty one, the caller sees to the login."""
    env = node.environment
    parts = urllib.parse.urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    request = urllib.request.Request(parts._replace(netloc=host).geturl())
    if authorization:
        request.add_unredirected_header("Authorization", authorization)
    logins = urllib.request.HTTPPasswordMgrWithPriorAuth()  # it follows a redirect only within the host
    if login := _login(parts, env):  # a mirror's
        logins.add_password(None, f"{parts.scheme}://{host}/", *login, is_authenticated=True)
    proxies = {name.lower()[:-6]: value for name, value in sorted(env.items()) if name.lower().endswith("_proxy")}
    is_direct = urllib.request.proxy_bypass_environment(host, proxies)  # type: ignore[attr-defined]
    context = ssl.create_default_context(cafile=env.get("SSL_CERT_FILE"))
    for authority in authorities:
        context.load_verify_locations(authority)
    opener = urllib.request.build_opener(
        *([urllib.request.HTTPBasicAuthHandler(logins)] if authorization is None else []),
        urllib.request.ProxyHandler({} if is_direct else {scheme: to for scheme, to in proxies.items() if to}),
        urllib.request.HTTPSHandler(context=context),
    )
    try:
        with opener.open(request, timeout=timeout) as response:
            yield response
    except (urllib.error.URLError, http.client.HTTPException, TimeoutError, ConnectionError, ValueError) as error:
        message = f"Cannot download {redact(url)}: {error}. Check the address and the node's network."
        challenge = (getattr(error, "headers", None) or {}).get("WWW-Authenticate", "")
        raise DownloadRefused(message, getattr(error, "code", 0), challenge, getattr(error, "url", "")) from None


def _login(parts: urllib.parse.SplitResult, env: dict[str, str]) -> tuple[str, str] | None:
    if parts.username:
        return urllib.parse.unquote(parts.username), urllib.parse.unquote(parts.password or "")
    with contextlib.suppress(OSError, netrc.NetrcParseError):
        if known := netrc.netrc(env.get("NETRC")).hosts.get(parts.hostname or ""):
            return known[0], known[2] or ""
    return None
