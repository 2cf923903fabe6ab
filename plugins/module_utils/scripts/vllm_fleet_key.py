"""Demands an API key on every route of a vLLM server: --middleware vllm_fleet_key.RequireKey

vLLM's own key guards a few prefixes only, and leaves /invocations and /tokenize open.
It also turns requests away while the node holds the server back, and lists the open ones for a drain.
This file runs inside the server, so it imports nothing from the collection.
"""

from __future__ import annotations

import hashlib
import hmac
import itertools
import json
import logging
import os
import re
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

VARIABLE = "FLEET_API_KEYS"
# With sleep mode, vLLM has routes that stop it or replace its weights. Only this key may use all routes then.
CONTROL_KEY_VARIABLE = "FLEET_CONTROL_KEY"
CLIENT_ROUTES_VARIABLE = "FLEET_CLIENT_ROUTES"  # a pattern for the paths to which clients may post
TELLS_SETTINGS = "/server_info"
OPEN_PATHS = ("/health", "/ping", "/metrics", "/version")
HOLD_VARIABLE = "FLEET_HOLD"  # names a file with the time until which the server is held back from the gateway
CLOSED = ".closed"  # that file's name with this ending: from all clients
REVISION_VARIABLE = "FLEET_REVISION"  # the folder in which a gateway finds its routes and keys
GATEWAY_HEADER = "x-vllm-fleet-gateway"
REQUESTS_PATH = "/fleet/requests"
UNANSWERED = -1  # a request that has arrived whole, and has got nothing yet
PROBE = "/health?from=gateway"  # it comes every second, and would drown the log
HELD = {"error": {"message": "This server is being changed.", "type": "ServiceUnavailable", "code": 503}}


def _key_digests() -> list[bytes]:
    try:
        keys = json.loads(os.environ.get(VARIABLE, ""))
    except ValueError:
        keys = None
    if not (isinstance(keys, list) and keys and all(isinstance(key, str) and key for key in keys)):
        raise RuntimeError(f"{VARIABLE} holds no API key. Set it to a JSON list of keys, or drop this middleware.")
    return digests_of(keys)


def digests_of(keys: list[str]) -> list[bytes]:
    return [_digest(key) for key in keys]


def _digest(key: str) -> bytes:
    """All are of one length, so the time of a comparison does not give away a key's length either."""
    return hashlib.sha256(key.encode(errors="surrogateescape")).digest()


def fitting(offered: list[str], digests: list[bytes]) -> str:
    """The first offered key that has one of `digests`, or an empty text. Every pair is compared."""
    matches = [key for key in offered for digest in digests if hmac.compare_digest(_digest(key), digest)]
    return "".join(matches[:1])


class RequireKey:
    def __init__(self, app: Callable[[Message, Receive, Send], Awaitable[None]]) -> None:
        self.app = app
        self.digests = _key_digests()
        self.control_digests = digests_of([key] if (key := os.environ.get(CONTROL_KEY_VARIABLE)) else [])
        self.started = time.time()
        self.numbers = itertools.count()
        self.requests: dict[int, int] = {}  # how many pieces of each open one's answer have been sent
        logging.getLogger("uvicorn.access").addFilter(_is_no_probe)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _is_open(scope) or fitting(_offered(scope), self.control_digests):
            await self.app(scope, receive, send)
        elif fitting(_offered(scope), self.digests):
            await self._admit(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            await answer(send, 401, {"error": "Unauthorized"}, (b"www-authenticate", b"Bearer"))

    async def _admit(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
        elif self.control_digests and not _is_for_clients(scope):
            await answer(send, 403, {"error": "This route controls the server, and is closed to clients."})
        elif scope["path"] == REQUESTS_PATH:
            await answer(send, 200, dict(self.requests))
        elif _is_held(CLOSED, self.started) or (_is_from_gateway(scope) and _is_held()):  # a restart opens it again
            await answer(send, 503, HELD, (b"retry-after", b"10"))
        else:
            await self._follow(scope, receive, send)

    async def _follow(self, scope: Message, receive: Receive, send: Send) -> None:
        number = next(self.numbers)
        self.requests[number] = 0

        async def receiving() -> Message:
            message = await receive()
            if self.requests.get(number) == 0 and not message.get("more_body"):
                self.requests[number] = UNANSWERED
            return message

        async def sending(message: Message) -> None:
            if number in self.requests:
                self.requests[number] = max(self.requests[number], 0) + 1
            await send(message)

        try:
            await self.app(scope, receiving, sending)
        finally:
            del self.requests[number]


async def answer(send: Send, status: int, content: Any, *more_headers: tuple[bytes, bytes]) -> None:
    """Text as it is, and anything else as JSON."""
    is_text = isinstance(content, str)
    body = (content if is_text else json.dumps(content, separators=(",", ":"))).encode()
    kind = b"text/plain; version=0.0.4" if is_text else b"application/json"
    headers = [(b"content-type", kind), (b"content-length", b"%d" % len(body)), *more_headers]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def _offered(scope: Message) -> list[str]:
    scheme, __, key = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
    return [key.decode(errors="surrogateescape")] if scheme.lower() == b"bearer" else []


def _is_no_probe(record: logging.LogRecord) -> bool:
    return f"GET {PROBE} " not in record.getMessage()


def _is_for_clients(scope: Message) -> bool:
    if scope["method"] == "GET":
        return TELLS_SETTINGS not in scope["path"]
    return bool(re.fullmatch(os.environ.get(CLIENT_ROUTES_VARIABLE, ""), scope["path"]))


def _is_from_gateway(scope: Message) -> bool:
    return GATEWAY_HEADER.encode() in dict(scope["headers"])


def _is_held(ending: str = "", since: float = 0) -> bool:
    try:
        file = Path(os.environ[HOLD_VARIABLE] + ending)
        return file.stat().st_mtime >= since and float(file.read_text()) > time.time()
    except (KeyError, OSError, ValueError):
        return False


def _is_open(scope: Message) -> bool:
    if _is_from_gateway(scope):  # its probe must tell whether its key fits
        return False
    if scope.get("method") == "OPTIONS":  # a browser sends no key with its CORS preflight
        return {b"origin", b"access-control-request-method"} <= dict(scope["headers"]).keys()
    root = scope.get("root_path", "")
    return scope.get("method") == "GET" and any(scope["path"] in (path, root + path) for path in OPEN_PATHS)


if __name__ == "vllm_fleet_key":
    # The class is instantiated late, where an error leaves a server up that answers 500. An import error ends it.
    _key_digests()
