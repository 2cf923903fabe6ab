"""Which of a gateway's replicas can take a request now. It runs in the gateway's environment.

A host that is switched off fails no request for minutes, so each replica is asked every second. During a change the
routes name both the old and the new address, names and key of a service, and the asking tells which of them hold.
On-demand services share the address of a front, which answers with the ready and the idle models that a key opens.
"""

# pylint: disable=ansible-bad-function  # a program of its own, not a part of a module
from __future__ import annotations

import asyncio
import json
import random
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from vllm_fleet_key import GATEWAY_HEADER, PROBE
from vllm_fleet_routes import MODELS

ASK_TIMEOUT = aiohttp.ClientTimeout(total=3)
TROUBLES = {200: "", 401: "rejects the gateway's key", 503: "is being changed, or is failing"}
SILENT = "does not answer (timed out)"
Target = tuple[str, str]  # a URL and a key. A service that is being renamed is two replicas, and one target


@dataclass(frozen=True)
class Probe:
    """What a server answered to one key."""

    key: str = "none"
    trouble: str = "has not been asked yet"
    names: frozenset[str] = frozenset()
    idle: frozenset[str] = frozenset()  # of those names
    is_front: bool = False
    failed: frozenset[str] = frozenset()  # of the idle ones, in their last start


@dataclass
class Replica:
    route: dict[str, Any]  # as in serving/gateway/routes.py
    keys: list[str] = field(default_factory=list)
    probe: Probe = Probe()

    @property
    def label(self) -> str:
        return str(self.route["label"])

    @property
    def state(self) -> str:
        return str(self.route.get("state", "started"))

    @property
    def target(self) -> Target:
        return self.route["url"], self.probe.key

    def is_idle(self, name: str = "") -> bool:
        return (name or self.route["names"][0]) in self.probe.idle

    def trouble(self, name: str = "") -> str:
        name = name or self.route["names"][0]
        found = self.probe.trouble or ("" if name in self.probe.names else f"does not serve {name}")
        return "is stopped" if self.state == "stopped" or (found and self.state == "stopping") else found

    async def ask(self, session: aiohttp.ClientSession) -> None:
        try:
            self.probe = await self._with_fitting_key(session)
        except asyncio.TimeoutError:
            self.probe = Probe(self.probe.key, SILENT)
        except aiohttp.ClientError as error:
            self.probe = Probe(self.probe.key, f"does not answer ({error})")
        except (ValueError, LookupError, TypeError):
            self.probe = Probe(self.probe.key, "does not answer like a vLLM server")

    async def _with_fitting_key(self, session: aiohttp.ClientSession) -> Probe:
        """During a change a replica also has the keys of its neighbours behind a front, which open other models."""
        probes = []
        for key in sorted(self.keys, key=lambda key: key != self.probe.key) or ["none"]:
            probes.append(probe := await self._with_key(session, key))
            if self.route["names"][0] in probe.names:
                return probe
        return min(probes, key=lambda probe: probe.trouble == TROUBLES[401])

    async def _with_key(self, session: aiohttp.ClientSession, key: str) -> Probe:
        async def get(path: str) -> tuple[str, bytes]:
            url, headers = self.route["url"] + path, headers_for(key)
            async with session.get(url, headers=headers, timeout=ASK_TIMEOUT, allow_redirects=False) as reply:
                return TROUBLES.get(reply.status, f"answers {reply.status}"), await reply.read()

        trouble, body = await get(PROBE)
        if trouble:
            return Probe(key, trouble)
        if b'"idle"' in body:
            models = json.loads(body)
            ready, idle, failed = (frozenset(models.get(kind, ())) for kind in ("ready", "idle", "failed"))
            return Probe(key, "", ready | idle, idle, True, failed)
        if self.probe.key == key and not (self.probe.trouble or self.probe.is_front):
            return self.probe  # another server cannot have taken its place unnoticed
        trouble, body = await get(MODELS)
        return Probe(key, trouble, frozenset([] if trouble else (card["id"] for card in json.loads(body)["data"])))


def headers_for(key: str) -> dict[str, str]:
    return {GATEWAY_HEADER: "1", "Authorization": f"Bearer {key}"}


class Replicas:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.session = session
        self.all: dict[tuple[str, ...], Replica] = {}
        self.reported: dict[tuple[str, ...], str] = {}

    @property
    def live(self) -> list[Replica]:
        return [replica for replica in self.all.values() if replica.state != "stopped"]

    @property
    def names(self) -> list[str]:
        return sorted({name for replica in self.live for name in replica.route["names"]})

    def take(self, table: dict[str, Any]) -> None:
        """What is known of a replica that stays is kept, so that its requests go on."""
        known, self.all = {key: item for key, item in self.all.items() if item.state != "stopped"}, {}
        for route in table.get("replicas", []):
            identity = (route["label"], route["url"], *route["names"])
            replica = self.all[identity] = known.get(identity) or Replica(route)
            replica.route, replica.keys = route, table.get("keys", {}).get(route["label"], [])

    async def ask(self, replicas: Iterable[Replica]) -> None:
        await asyncio.gather(*(replica.ask(self.session) for replica in replicas))
        now = {identity: replica.trouble() for identity, replica in self.all.items()}
        for identity, trouble in now.items():
            if self.reported.get(identity) != trouble:
                print(f"vllm-fleet: {identity[0]} at {identity[1]} {trouble or 'is up'}", flush=True)
        self.reported = now

    def of(self, name: str) -> list[Replica]:
        return [replica for replica in self.all.values() if name in replica.route["names"]]

    async def choose(self, name: str, tried: set[Target], may_wake: bool) -> Replica | None:
        """Any ready one, else always the same idle one. Without a name, a ready one of any model."""

        def untried() -> list[Replica]:
            own = self.of(name) if name else self.live
            return [replica for replica in own if replica.state != "stopped" and replica.target not in tried]

        if all(replica.trouble(name) for replica in untried()):  # one may have come back within the last second
            await self.ask(replica for replica in untried() if replica.probe.trouble != SILENT)
        up = [replica for replica in untried() if not replica.trouble(name)]
        if ready := [replica for replica in up if not replica.is_idle(name)]:
            return random.choice(ready)
        if up and name and may_wake:
            return min(up, key=lambda item: (name in item.probe.failed, item.state != "started", item.label))
        # A busy server can be slow with /health, and still answer. One that is gone takes no connection.
        return next((replica for replica in untried() if replica.probe.trouble == SILENT and may_wake), None)

    def why_not(self, name: str) -> str:
        reasons = {replica.label: replica.trouble(name) or "has refused it" for replica in self.of(name)}
        return f"The model {name} is not available: {'; '.join(f'{label} {why}' for label, why in reasons.items())}."
