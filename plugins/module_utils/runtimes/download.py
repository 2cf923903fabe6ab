"""Fetching one file by its URL."""

from __future__ import annotations

import base64
import http.client
import shutil
import ssl
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from ..errors import FleetError, redact
from ..node.layout import Node


def fetch(node: Node, url: str, target: Path) -> None:
    env = node.environment
    parts = urllib.parse.urlsplit(url)
    request = urllib.request.Request(parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl())
    if parts.username:  # a mirror's
        login = urllib.parse.unquote(f"{parts.username}:{parts.password or ''}")
        request.add_unredirected_header("Authorization", "Basic " + base64.b64encode(login.encode()).decode())
    context = ssl.create_default_context(cafile=env.get("SSL_CERT_FILE"))
    try:
        with urllib.request.urlopen(request, timeout=300, context=context) as response, target.open("wb") as stream:
            shutil.copyfileobj(response, stream)
            if getattr(response, "length", 0):
                raise http.client.HTTPException("the connection closed early")
    except (urllib.error.URLError, http.client.HTTPException, TimeoutError, ConnectionError) as error:
        raise FleetError(f"Cannot download {redact(url)}: {error}. Check the address and the node's network.") from None
