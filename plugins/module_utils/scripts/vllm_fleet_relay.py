"""Offers a request to one replica after another, until one takes it. It runs in the gateway's environment."""

from __future__ import annotations

import asyncio

from aiohttp import web
from vllm_fleet_http import Refusal, method_of
from vllm_fleet_key import HELD
from vllm_fleet_replicas import Replica, Replicas, Target, headers_for
from vllm_fleet_routes import FORMS
from vllm_fleet_upstream import Answer, BrokeOff, Unreachable, send

REPLICA_HEADER = "x-vllm-fleet-replica"
IS_HELD = HELD["error"]["message"].encode()  # the gateway says that itself, for each replica
NOT_HERE = (404, 501)  # another replica may have that route, or that stored response


class Relay:
    """`name` is empty for a stored response, which is on the server that wrote it."""

    def __init__(self, replicas: Replicas, request: web.BaseRequest, body: bytes, name: str) -> None:
        self.replicas, self.request, self.body, self.name = replicas, request, body, name
        self.tried: set[Target] = set()
        self.absent: list[web.Response] = []
        self.cause: web.Response | None = None  # such as a start that failed, or a full queue
        self.broke_off: Refusal | None = None
        # vLLM refuses what `curl -d` sends. The body has been read as JSON.
        self.headers = {"Content-Type": "application/json"} if name and body and request.path not in FORMS else {}

    async def run(self) -> web.StreamResponse:
        # Once a server has said 404, a start of another would be for nothing.
        while replica := await self.replicas.choose(self.name, self.tried, may_wake=not self.absent):
            url, key = replica.target
            self.tried.add((url, key))
            try:
                async with await send(
                    self.replicas.session, self.request, self.body, url, self.headers | headers_for(key)
                ) as answer:
                    answer.headers.append((REPLICA_HEADER, replica.label))
                    if await self._is_taken(replica, key, answer):
                        response: web.StreamResponse = await answer.pass_on()
                        return response
            except Unreachable:
                continue
            except BrokeOff as error:
                is_second = self.broke_off is not None  # then it may be this request that kills them
                self.broke_off = Refusal(502, f"{replica.label} stopped without an answer: {error}")
                if is_second or isinstance(error.__cause__, asyncio.TimeoutError):
                    break
        if self.broke_off is not None:
            raise self.broke_off
        if self.absent and len(self.absent) == len(self.tried):
            return self.absent[-1]
        if self.cause is not None:
            return self.cause
        raise Refusal(
            503, self.replicas.why_not(self.name) if self.name else "A server is unavailable at the moment. Try again."
        )

    async def _is_taken(self, replica: Replica, key: str, answer: Answer) -> bool:
        if answer.status in NOT_HERE:
            self.absent.append(await answer.whole())
        elif answer.status == 503:
            said = await answer.read()
            if b'"error"' in said and IS_HELD not in said:
                self.cause = await answer.whole()
        elif answer.status == 401 or (answer.status == 403 and method_of(self.request) == "WEBSOCKET"):
            await self.replicas.ask([replica])  # its next key may fit
            # vLLM declines a WebSocket with 403, both for a wrong key and for a route that it lacks.
            if answer.status == 403 and replica.probe.key == key and not replica.trouble():
                self.absent.append(Refusal(404, f"The model {self.name} has no {self.request.path}.").response())
        else:
            return True
        return False
