"""Demands an API key on every route of a vLLM server: --middleware vllm_fleet_key.RequireKey

vLLM's own key guards a few prefixes only, and leaves /invocations and /tokenize open.
This file runs inside the server, so it imports nothing from the collection.
"""

from __future__ import annotations

import hashlib
import hmac
import json
import os
from collections.abc import Awaitable, Callable
from typing import Any

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

VARIABLE = "FLEET_API_KEYS"
OPEN_PATHS = ("/health", "/ping", "/metrics", "/version")
REFUSAL = b'{"error":"Unauthorized"}'


def _key_digests() -> list[bytes]:
    try:
        keys = json.loads(os.environ.get(VARIABLE, ""))
    except ValueError:
        keys = None
    if not (isinstance(keys, list) and keys and all(isinstance(key, str) and key for key in keys)):
        raise RuntimeError(f"{VARIABLE} holds no API key. Set it to a JSON list of keys, or drop this middleware.")
    # Digests are of one length, so the time of a comparison does not give away a key's length either.
    return [hashlib.sha256(key.encode()).digest() for key in keys]


class RequireKey:
    def __init__(self, app: Callable[[Message, Receive, Send], Awaitable[None]]) -> None:
        self.app = app
        self.digests = _key_digests()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _is_open(scope) or self._has_key(scope):
            await self.app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            headers = [
                (b"content-type", b"application/json"),
                (b"content-length", b"%d" % len(REFUSAL)),
                (b"www-authenticate", b"Bearer"),
            ]
            await send({"type": "http.response.start", "status": 401, "headers": headers})
            await send({"type": "http.response.body", "body": REFUSAL})

    def _has_key(self, scope: Message) -> bool:
        scheme, _, key = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        offered = hashlib.sha256(key).digest()
        matches = [hmac.compare_digest(offered, digest) for digest in self.digests]
        return scheme.lower() == b"bearer" and any(matches)


def _is_open(scope: Message) -> bool:
    if scope.get("method") == "OPTIONS":  # a browser sends no key with its CORS preflight
        return {b"origin", b"access-control-request-method"} <= dict(scope["headers"]).keys()
    root = scope.get("root_path", "")
    return scope.get("method") == "GET" and any(scope["path"] in (path, root + path) for path in OPEN_PATHS)


if __name__ == "vllm_fleet_key":
    # The class is instantiated late, where an error leaves a server up that answers 500. An import error ends it.
    _key_digests()
