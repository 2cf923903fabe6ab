"""The gateway: it checks a client's key, chooses a replica by the model's name, and passes the bytes.

It follows two files of its revision while it runs: its clients' keys, and its routes with the replicas' keys.
It runs in the gateway's environment, so it imports nothing from the collection but the scripts beside it.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import itertools
import json
import logging
import os
import signal
import ssl
import sys
import time
from pathlib import Path
from typing import Any

import vllm_fleet_http as http
import vllm_fleet_key as keys
import vllm_fleet_routes as routes
from aiohttp import web
from vllm_fleet_relay import Relay
from vllm_fleet_replicas import Replicas
from vllm_fleet_upstream import new_session

ASK_EVERY = 1


class Gateway:
    """To the node it is a server with the key middleware, and is drained like one."""

    def __init__(self, replicas: Replicas, folder: Path) -> None:
        self.replicas, self.folder, self.bodies = replicas, folder, http.Bodies()
        self.digests = keys.digests_of(json.loads(os.environ[keys.VARIABLE]))
        self.started, self.numbers = time.time(), itertools.count()
        self.requests: dict[int, web.BaseRequest] = {}
        self.seen: dict[str, tuple[int, int]] = {}

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self.refresh()  # so a run that has written the files need not wait
        method, path = http.method_of(request), request.path
        preflight: web.Response | None = http.preflight(request)
        if preflight is not None and routes.has(path):
            return preflight
        if method == "GET" and path in ("/health", "/metrics"):
            return web.Response(text=self._metrics() if path == "/metrics" else "")
        if not keys.fitting(http.offered_keys(request), self.digests):
            raise http.Refusal(401, "The gateway's API key is missing or wrong.", {"WWW-Authenticate": "Bearer"})
        if path == keys.REQUESTS_PATH:
            return web.json_response({number: _progress(item) for number, item in self.requests.items()})
        if keys._is_held(keys.CLOSED, self.started):
            return web.json_response(keys.HELD, status=503, headers={**http.ANY_ORIGIN, **http.TRY_AGAIN})
        if routes.is_relayed(method, path):
            return await self._relay(request)
        if (method, path) == ("GET", routes.MODELS):
            card = {"object": "model", "created": int(self.started), "owned_by": "vllm"}
            cards = [{"id": name, **card} for name in self.replicas.names]
            return web.json_response({"object": "list", "data": cards}, headers=http.ANY_ORIGIN)
        if (method, path) == ("GET", "/fleet/replicas"):
            await self.replicas.ask(self.replicas.live)
            found = self.replicas.all.values()
            return web.json_response([{"route": r.route, "trouble": r.trouble(), "idle": r.is_idle()} for r in found])
        raise http.Refusal(404, f"The gateway supports only {routes.described()}.")

    async def _relay(self, request: web.BaseRequest) -> web.StreamResponse:
        number, name = next(self.numbers), ""
        if http.method_of(request) != "WEBSOCKET":  # a drain would wait for ever
            self.requests[number] = request
        try:
            async with self.bodies.read(request) as body:
                if not routes.names_stored_response(request.path):
                    name = (await http.wanted_by(request, body)).required_model()
                if name and not self.replicas.of(name):
                    names = ", ".join(self.replicas.names) or "none"
                    raise http.Refusal(404, f"The model {name} does not exist. The gateway has: {names}.")
                response: web.StreamResponse = await Relay(self.replicas, request, body, name).run()
                return response
        finally:
            self.requests.pop(number, None)

    def _metrics(self) -> str:
        up = {replica.label for replica in self.replicas.live if not replica.trouble()}
        labels = dict.fromkeys(replica.label for replica in self.replicas.live)
        lines = (f"vllm_fleet_replica_up{{replica={json.dumps(label)}}} {int(label in up)}\n" for label in labels)
        return "# TYPE vllm_fleet_replica_up gauge\n" + "".join(lines)

    def refresh(self) -> None:
        if (own := self._changed("secrets.json")) is not None:
            self.digests = keys.digests_of(own.get("api_keys", []))
        if (table := self._changed("routes.json")) is not None:
            self.replicas.take(table)

    async def keep_asking(self) -> None:
        """A server that is slow to answer does not hold up the others."""
        asking: dict[tuple[str, ...], asyncio.Task[None]] = {}
        while True:
            self.refresh()
            asking = {identity: task for identity, task in asking.items() if not task.done()}
            for identity, replica in self.replicas.all.items():
                if identity not in asking and replica.state != "stopped":
                    asking[identity] = asyncio.create_task(self.replicas.ask([replica]))
            await asyncio.sleep(ASK_EVERY)

    def _changed(self, name: str) -> Any:
        with contextlib.suppress(OSError, ValueError):
            status = (self.folder / name).stat()
            if self.seen.get(name) != (mark := (status.st_ino, status.st_mtime_ns)):
                content = json.loads((self.folder / name).read_bytes())
                self.seen[name] = mark
                return content
        return None


def _progress(request: web.BaseRequest) -> int:
    return request.writer.output_size or (keys.UNANSWERED if request.content.is_eof() else 0)


def of_command(given: list[dict[str, Any]]) -> dict[str, Any]:
    """Earlier releases put the routes into the unit. They hold until the file of routes is there."""
    variables = {route["label"]: route.get("key_variable", "") for route in given}
    own = {label: [os.environ[name]] for label, name in variables.items() if name in os.environ}
    replicas = [{key: route[key] for key in ("label", "url", "names")} for route in given]
    return {"replicas": replicas, "keys": own}


async def serve(options: argparse.Namespace) -> None:
    tls, stop = None, asyncio.Event()
    if options.ssl_certfile:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(options.ssl_certfile, options.ssl_keyfile)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    # No connection is kept, since it would look like a client's to the drain of a server without a key.
    async with new_session() as session:
        gateway = Gateway(Replicas(session), Path(os.environ.get(keys.REVISION_VARIABLE, ".")))
        gateway.replicas.take(of_command(options.replica))
        asking = asyncio.create_task(gateway.keep_asking())
        async with http.serving(gateway.handle, http.listener(options.host, options.port), tls):
            await stop.wait()
        asking.cancel()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--replica", type=json.loads, action="append", default=[])
    parser.add_argument("--port", type=int, required=True)
    for flag in ("--host", "--ssl-certfile", "--ssl-keyfile"):
        parser.add_argument(flag)
    logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message)s")  # a line for each request
    asyncio.run(serve(parser.parse_args()))
