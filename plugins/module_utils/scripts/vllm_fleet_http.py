"""The clients' side of a proxy: listening, reading a request, and refusing it. It runs in a Python with aiohttp."""

from __future__ import annotations

import asyncio
import contextlib
import io
import json
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from ssl import SSLContext
from typing import Any

import aiohttp
from aiohttp import web
from aiohttp.base_protocol import BaseProtocol
from aiohttp.http import HttpProcessingError
from vllm_fleet_routes import FORMS

MIB = 2**20
LARGEST_BODY = 384 * MIB  # vLLM fetches 256 MiB of media for one request, and base64 adds a third
ALL_BODIES = 1024 * MIB
PARSED_SIZE = 10  # times its bytes, for token ids or a long text with one emoji
SPARE_MEMORY = 768 * MIB  # below this, the memory guard kills a server
MOST_FIELDS = 2000  # of a form, as in vLLM
KEEP_ALIVE = 95  # longer than clients keep an idle connection, so that they are the ones to close it
LAST_ANSWERS = 25  # aiohttp waits twice this long at its end, and a unit is killed after a minute
BACKLOG = 2048
ANY_ORIGIN = {"Access-Control-Allow-Origin": "*"}
TRY_AGAIN = {"Retry-After": "10", "x-should-retry": "true"}  # OpenAI's and Anthropic's SDKs obey the second


class Refusal(Exception):
    """A handler of `serving` raises it, unless it has begun its answer."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, {**ANY_ORIGIN, **(headers or {})}
        self.content = {"error": {"message": message, "code": status}}

    def response(self) -> web.Response:
        return web.json_response(self.content, status=self.status, headers=self.headers)


def listener(host: str, port: int) -> socket.socket:
    """On its own, asyncio takes "::" for IPv6 alone."""
    family, *__, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4, if a name has both
    return socket.create_server(address, family=family, backlog=BACKLOG, dualstack_ipv6=host == "::")


@contextlib.asynccontextmanager
async def serving(
    handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
    listening: socket.socket,
    tls: SSLContext | None = None,
) -> AsyncIterator[None]:
    """A handler is cancelled when its client hangs up. At the end, running answers may finish; WebSockets may not."""
    websockets: set[asyncio.Task[None]] = set()

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        if method_of(request) == "WEBSOCKET":
            websockets.add(request.task)
        try:
            return await handler(request)
        except Refusal as refusal:
            return refusal.response()
        finally:
            websockets.discard(request.task)

    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    server = web.Server(handle, handler_cancellation=True, keepalive_timeout=KEEP_ALIVE, auto_decompress=False)
    runner = web.ServerRunner(server, shutdown_timeout=LAST_ANSWERS)
    await runner.setup()
    try:
        await web.SockSite(runner, listening, ssl_context=tls, backlog=BACKLOG).start()
        yield
    finally:
        for task in websockets:
            task.cancel()
        await runner.cleanup()


def _is_our_fault(record: logging.LogRecord) -> bool:
    """For a malformed request, aiohttp would log a traceback with the line at fault, which can hold a key."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def method_of(request: web.BaseRequest) -> str:
    """As vllm_fleet_routes names it."""
    is_upgrade = request.method == "GET" and request.headers.get("Upgrade", "").lower() == "websocket"
    return "WEBSOCKET" if is_upgrade else request.method


def preflight(request: web.BaseRequest) -> web.Response | None:
    """The answer, if this is a browser's CORS preflight, which has no key."""
    given = request.headers
    if not (request.method == "OPTIONS" and "Origin" in given and "Access-Control-Request-Method" in given):
        return None
    allowed = {"Allow-Methods": "GET, POST", "Allow-Headers": given.get("Access-Control-Request-Headers", "")}
    headers = {f"Access-Control-{name}": value for name, value in {**allowed, "Max-Age": "600"}.items()}
    return web.Response(headers={**ANY_ORIGIN, **headers})


def offered_keys(request: web.BaseRequest) -> list[str]:
    """The clients of /v1/messages put theirs into x-api-key."""
    scheme, __, bearer = request.headers.get("Authorization", "").partition(" ")
    return [key for key in (bearer if scheme.lower() == "bearer" else "", request.headers.get("x-api-key")) if key]


class Bodies:
    """A body stays in memory while its request lasts, so that it can be sent later, or again."""

    def __init__(self, largest: int = LARGEST_BODY, total: int = ALL_BODIES) -> None:
        self.largest, self.total, self.held = largest, total, 0

    @contextlib.asynccontextmanager
    async def read(self, request: web.BaseRequest) -> AsyncIterator[bytes]:
        self._admit(request.content_length or 0, request.content_length or 0)
        if request.headers.get("Expect", "").lower() == "100-continue":  # or curl waits a second with a large file
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        body, size = io.BytesIO(), 0
        try:
            while piece := await _next_piece(request):
                self._admit(size + len(piece), len(piece))
                size += body.write(piece)
                self.held += len(piece)
            yield body.getvalue()
        finally:
            self.held -= size

    def _admit(self, size: int, more: int) -> None:
        if size > self.largest:
            fix = "Send less at once, or name images, audio and video by their URLs."
            raise Refusal(413, f"The request is larger than {self.largest // MIB} MiB. {fix}")
        if self.held + more > self.total:
            message = f"With this one, the open requests would be larger than {self.total // MIB} MiB. Try again soon."
            raise Refusal(413, message, TRY_AGAIN)


async def _next_piece(request: web.BaseRequest) -> bytes:
    try:
        return await request.content.readany()
    except (web.RequestPayloadError, HttpProcessingError):
        raise Refusal(400, "The request's body cannot be read.") from None


@dataclass(frozen=True)
class Wanted:
    model: str | None  # None: the request names none
    stream: bool = False
    fix: str = ""

    def required_model(self) -> str:
        if self.model is None:
            raise Refusal(400, f"The request names no model. {self.fix}".strip())
        return self.model


async def wanted_by(request: web.BaseRequest, body: bytes) -> Wanted:
    """Refuses a body that is not what its route takes."""
    if request.method != "POST":
        return Wanted(request.query.get("model") or None, fix="Add ?model=NAME to the URL.")
    if request.path in FORMS:
        form = await _form(request, body) if request.content_type == "multipart/form-data" else {}
        stream = form.get("stream", "").lower() in ("true", "1")
        return Wanted(form.get("model") or None, stream, "Send multipart/form-data with the fields model and file.")
    fields = _json(body) if body else {}
    model = fields.get("model")
    return Wanted(model if model and isinstance(model, str) else None, fields.get("stream") is True)


def _json(body: bytes) -> dict[str, Any]:
    if len(body) > MIB and PARSED_SIZE * len(body) + SPARE_MEMORY > _available_memory():
        message = (
            f"This host has too little memory free to read a request of {len(body) // MIB} MiB. Send less at once."
        )
        raise Refusal(413, message)
    try:
        found = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"The request is not JSON: {error}.") from None
    return found if isinstance(found, dict) else {}


def _available_memory() -> int:
    return 1024 * int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0])


async def _form(request: web.BaseRequest, body: bytes) -> dict[str, str]:
    loop, fields = asyncio.get_running_loop(), {}
    content = aiohttp.StreamReader(BaseProtocol(loop), limit=len(body) + 1, loop=loop)
    content.feed_data(body)
    content.feed_eof()
    try:
        reader = aiohttp.MultipartReader(request.headers, content)
        for __ in range(MOST_FIELDS):
            if (part := await reader.next()) is None:
                break
            if isinstance(part, aiohttp.BodyPartReader) and part.name in ("model", "stream"):
                fields[part.name] = (await part.read()).decode()
    except (ValueError, RuntimeError, AssertionError, HttpProcessingError) as error:
        raise Refusal(400, f"The request is not a form: {error}") from None
    return fields
