"""The front's HTTP side. It runs in the Python of the node's tools, which has aiohttp."""

from __future__ import annotations

import asyncio
import contextlib
import json
import signal
from collections.abc import Iterator
from functools import partial
from typing import Any

import vllm_fleet_http as http
import vllm_fleet_upstream as upstream
from aiohttp import web
from vllm_fleet_http import Refusal

from ...common.humanize import to_log
from ...common.serialize import digest
from ...schema.spec import Address
from ...scripts import vllm_fleet_routes as routes
from ...scripts.vllm_fleet_key import GATEWAY_HEADER, fitting
from ...system import socket_store
from ...system.layout import Layout
from ..gateway import out_of_rotation
from .dispatcher import Dispatcher, Slot, Ticket, Unavailable

COMMENT_EVERY = 5
REFUSED_PAUSE = 0.1  # a launcher notices within this that its server has died
METRICS_SECONDS = 5
EVENTS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", **http.ANY_ORIGIN}
DO_NOT_RETRY = {"x-should-retry": "false"}  # or the SDKs would evict the other model twice more
Keys = dict[Slot, str]  # the services that a request may use, each with the key that fits


def run(layout: Layout) -> None:
    asyncio.run(_run(layout))


async def _run(layout: Layout) -> None:
    front, ending = Front(layout), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, ending.set)
    async with front.session:
        while not ending.is_set():
            await front.dispatcher.step()
            await front.listen_at({slot.listing.address for slot in front.dispatcher.slots.values()})
            await front.dispatcher.pause()
        front.dispatcher.close()
        await asyncio.gather(*front.closing, *(listener.aclose() for listener in front.listeners.values()))


class Front:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.dispatcher = layout, Dispatcher(layout)
        # A connection that stayed open would look like a request to the drain of a server without a key.
        self.session, self.bodies = upstream.new_session(), http.Bodies()
        self.listeners: dict[Address, contextlib.AsyncExitStack] = {}
        self.closing: set[asyncio.Task[None]] = set()
        self.inherited = socket_store.inherited()
        self.troubles: dict[Address, str] = {}

    async def listen_at(self, addresses: set[Address]) -> None:
        """A port that is taken is tried again at each step."""
        for name in self.inherited.keys() - set(map(digest, addresses)):
            socket_store.release(name)
            self.inherited.pop(name).close()
        for address in self.listeners.keys() - addresses:
            socket_store.release(digest(address))
            self.closing.add(task := asyncio.create_task(self.listeners.pop(address).aclose()))
            task.add_done_callback(self.closing.discard)
        for address in addresses - self.listeners.keys():
            try:
                listening = self.inherited.pop(digest(address), None) or http.listener(address.host, address.port)
            except OSError as error:
                said = f"cannot listen on {address}: {error}"
            else:
                socket_store.keep(digest(address), listening)
                self.listeners[address], said = contextlib.AsyncExitStack(), f"listening on {address}"
                await self.listeners[address].enter_async_context(
                    http.serving(partial(self.handle, address), listening)
                )
            if self.troubles.get(address) != said:
                self.troubles[address] = said
                to_log(said)

    async def handle(self, address: Address, request: web.BaseRequest) -> Any:
        here = [slot for slot in self.dispatcher.slots.values() if slot.listing.address == address]
        if (origin := request.headers.get("Origin")) and here:
            here = [slot for slot in here if slot.listing.origins is None or origin in slot.listing.origins]
            if not here:
                raise Refusal(403, "This page's origin is not in allowed-origins.")
        method, path, is_gateway = http.method_of(request), request.path, GATEWAY_HEADER in request.headers
        if (preflight := http.preflight(request)) is not None:
            return preflight
        if method == "GET" and path in ("/health", "/ping") and not is_gateway:
            return web.Response()
        if method == "GET" and path == "/metrics":
            return await self._metrics(here, request.query.get("service"))
        if not (keys := dict(_fitting(here, http.offered_keys(request)))):
            raise Refusal(401, "Unauthorized", {"WWW-Authenticate": "Bearer"})
        if method == "GET" and path == "/health":
            return web.json_response(self._for_gateway(keys))
        if method == "GET" and path == "/v1/models":
            return web.json_response({"object": "list", "data": _cards(keys)}, headers=http.ANY_ORIGIN)
        if not routes.is_relayed(method, path):
            raise Refusal(404, f"An on-demand service supports only {routes.described()}.")
        async with self.bodies.read(request) as body:
            if routes.names_stored_response(path):
                return await self._find_stored(request, body, keys)
            wanted = await http.wanted_by(request, body)
            slot = _choose(keys, wanted)
            if is_gateway and self._is_out_of_rotation(slot):
                raise Refusal(503, f"{slot.model.name} is being changed.", http.TRY_AGAIN)
            return await _Exchange(self, request, body, wanted.stream).run(slot, keys[slot])

    async def _find_stored(self, request: web.BaseRequest, body: bytes, keys: Keys) -> Any:
        """A server that has stopped has forgotten its responses, so none is woken."""
        for slot in (slot for slot in keys if slot.is_open):
            with contextlib.suppress(upstream.Unreachable, upstream.BrokeOff), self.dispatcher.request(slot):
                async with await upstream.send(
                    self.session, request, body, slot.listing.url, _login(keys[slot])
                ) as answer:
                    if answer.status != 404:
                        return await answer.pass_on()
        raise Refusal(404, "No running server has this response.")

    def _is_out_of_rotation(self, slot: Slot) -> bool:
        is_held = out_of_rotation.is_held(self.layout, slot.model.name, slot.listing.revision)
        return is_held or (slot.signals.phase == "away" and (self.dispatcher.has_job or slot.listing.is_paused))

    def _for_gateway(self, keys: Keys) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {"ready": [], "idle": [], "failed": []}
        for slot in keys:
            if not self._is_out_of_rotation(slot):
                found["ready" if slot.is_open else "idle"] += slot.listing.names
                found["failed"] += slot.listing.names if slot.signals.activity.failure else []
        return found

    async def _metrics(self, here: list[Slot], service: str | None) -> web.Response:
        """With `service`, its server's own too, while that runs."""
        if not (chosen := [slot for slot in here if service in (None, slot.model.name)]):
            raise Refusal(404, "No on-demand service of that name has this port.")
        values = {
            "running gauge": lambda slot: slot.signals.phase == "ready",
            "unit_up gauge": lambda slot: slot.signals.phase != "away",
            "start_failed gauge": lambda slot: bool(slot.signals.activity.failure),
            "requests_waiting gauge": lambda slot: len(slot.waiting),
            "starts_total counter": lambda slot: slot.starts,
        }
        text = ""
        for title, value in values.items():
            text += f"# TYPE vllm_fleet_on_demand_{title}\n"
            for slot in chosen:
                text += f'vllm_fleet_on_demand_{title.split()[0]}{{name="{slot.model.name}"}} {int(value(slot))}\n'
        if service and chosen[0].signals.phase == "ready":
            with contextlib.suppress(*upstream.FAILURES):
                text += await asyncio.wait_for(self._text_at(f"{chosen[0].listing.url}/metrics"), METRICS_SECONDS)
        return web.Response(text=text, headers={"Content-Type": "text/plain; version=0.0.4"})

    async def _text_at(self, url: str) -> str:
        async with self.session.get(url, raise_for_status=True) as reply:
            return str(await reply.text())


class _Exchange:
    """One request, from its wait to its last byte."""

    def __init__(self, front: Front, request: web.BaseRequest, body: bytes, is_stream: bool) -> None:
        self.front, self.request, self.body, self.is_stream = front, request, body, is_stream
        self.begun: web.StreamResponse | None = None  # for the comments

    async def run(self, slot: Slot, key: str) -> Any:
        try:
            with self.front.dispatcher.request(slot) as ticket:
                return await self._pass_on(ticket, _login(key))
        except Unavailable as error:
            headers = http.TRY_AGAIN if error.reason in ("full", "gone") else DO_NOT_RETRY
            return await self._refuse(Refusal(503, str(error), headers))
        except upstream.BrokeOff as error:
            return await self._refuse(Refusal(502, f"{slot.model.name} stopped without an answer: {error}"))
        except ConnectionError:  # the client has gone
            return self.begun

    async def _refuse(self, refusal: Refusal) -> Any:
        return refusal.response() if self.begun is None else await self._end(self.begun, refusal.content["error"])

    async def _pass_on(self, ticket: Ticket, headers: dict[str, str]) -> Any:
        while True:
            await self._wait(ticket)
            listing = ticket.slot.listing
            try:
                answer = await upstream.send(self.front.session, self.request, self.body, listing.url, headers)
                break
            except upstream.Unreachable as error:
                if asyncio.get_running_loop().time() - ticket.since > listing.max_wait:
                    raise upstream.BrokeOff(error) from None
                await asyncio.sleep(REFUSED_PAUSE)
                self.front.dispatcher.enqueue(ticket)
        async with answer:
            if self.begun is None or answer.status == 200:
                return await answer.pass_on(self.begun)
            return await self._end(self.begun, _error_in(await answer.read(), answer.status))

    async def _wait(self, ticket: Ticket) -> None:
        """Comments keep a client and the proxies on its way from giving up. Every reader of events passes over them."""
        while not ticket.is_answered.is_set():
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(ticket.is_answered.wait(), COMMENT_EVERY)
            if self.is_stream and not ticket.is_answered.is_set():
                self.begun = web.StreamResponse(headers=EVENTS) if self.begun is None else self.begun
                await self.begun.prepare(self.request)
                await self.begun.write(f": waiting for {ticket.slot.model.name}\n\n".encode())
        if ticket.refusal:
            raise ticket.refusal

    async def _end(self, begun: web.StreamResponse, error: Any) -> web.StreamResponse:
        """Its status has been sent. OpenAI's clients raise at the key, and Anthropic's at the event's name."""
        with contextlib.suppress(ConnectionError):
            await begun.write(f"event: error\ndata: {json.dumps({'type': 'error', 'error': error})}\n\n".encode())
        return begun


def _fitting(slots: list[Slot], offered: list[str]) -> Iterator[tuple[Slot, str]]:
    for slot in slots:
        digests = [bytes.fromhex(own) for own in slot.listing.key_digests]
        if (key := fitting(offered, digests)) or not digests:
            yield slot, key


def _login(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def _choose(keys: Keys, wanted: Any) -> Slot:
    """As with vLLM itself, a request need not name the only model."""
    name = wanted.model if len(keys) == 1 else wanted.required_model()
    if not (found := [slot for slot in keys if name is None or name in slot.listing.names]):
        names = sorted({name for slot in keys for name in slot.listing.names})
        raise Refusal(
            404, f"The model {name} does not exist, or needs another API key. This key can use: {', '.join(names)}."
        )
    return min(found, key=lambda slot: (not slot.is_open, slot.model.phase == "away", not slot.waiting))


def _cards(keys: Keys) -> list[Any]:
    cards = {}
    for slot in keys:
        known = {card.get("id"): card for card in slot.listing.footprint.cards}
        for name in slot.listing.names:
            cards[name] = known.get(name) or {"id": name, "object": "model", "created": 0, "owned_by": "vllm"}
    return list(cards.values())


def _error_in(body: bytes, status: int) -> Any:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        if isinstance(error := json.loads(body)["error"], dict):
            return error
    return {"message": body.decode(errors="replace")[:2000], "code": status}
