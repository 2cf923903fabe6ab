"""Which checks a server gets, and in what order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ...common import serialize
from ...common.errors import FleetError
from . import embeddings, generation, sampling, speech, waiting
from .checks import CHECK_NAMES, CHECKS, ModelKind, Step
from .client import Client
from .expectation import Expectation, ExpectedReplica
from .outcomes import Failed, Final, NoReply, NotApplicable, NotPassed, Skipped
from .report import Check, Report
from .server import Server

__all__ = ["Check", "Report", "is_ready", "verify"]

READY_TIMEOUT = 5
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


def is_ready(url: str) -> bool:
    try:
        # No key is sent, so it does not matter who vouches for a certificate.
        return Client(url, READY_TIMEOUT, own_certificate=True).request("/health").status == 200
    except NoReply:
        return False


def verify(
    url: str, expectation: Expectation, api_key: str = "", quick: bool = False, log: str = "", model_folder: str = ""
) -> Report:
    """Whatever the server does ends up in the report. `quick` costs the model list and one token."""
    client = Client(url, expectation.request_timeout, api_key, expectation.own_certificate)

    def of_model(expected: Expectation) -> Report:
        longest_wait = 1 if quick else waiting.LONGEST  # metrics that move tell a quick check enough
        server = Server(client, expected, longest_wait=longest_wait, is_behind_gateway=expectation.is_gateway)
        return _report(server, quick, log, model_folder)

    return _of_gateway(client, expectation, quick, of_model) if expectation.is_gateway else of_model(expectation)


def _report(server: Server, quick: bool, log: str, model_folder: str) -> Report:
    checks: list[Check] = []
    kind: ModelKind | None = None
    try:
        name = "model"
        __ = server.name  # every request needs it, so a server without a list fails even if this check is off
        for name, step in _steps(server, None, quick):
            checks += _run(server, name, step)
        name = "completion"
        kind = _kind(server)
        for name, step in _steps(server, kind, quick):
            checks += _run(server, name, step)
        name = "transcription"
        if kind == "generator" and (not quick or Report(checks).failures) and speech.is_offered(server):
            checks = _either([*checks, *_run(server, name, speech.check_transcription)])
    except (Failed, Final, *MALFORMED) as error:
        checks.append(_ending(name, error))
        ending = "failed" if checks[-1].status == "failed" else "got no answer"
        tried = {check.name for check in checks}
        left = [name for name, __ in _steps(server, kind or "generator", quick) if name not in tried]
        checks += [Check(other, "skipped", f"not tried after {name} {ending}") for other in left]
        kind = None
    checks.sort(key=lambda check: CHECK_NAMES.index(check.name))
    if kind != "generator":
        return Report(checks)
    in_effect = None if quick else sampling.rendered(server)
    return Report(checks, sampling.parameters(server.expected, in_effect, log, model_folder))


def _kind(server: Server) -> ModelKind:
    """Found by the request that the kind's quick check needs anyway. An embedder can rerank too, so it comes first."""
    is_off = "completion" in server.expected.skip
    if not (server.request("/v1/completions", {}) if is_off else generation.first_token(server)).is_absent:
        return "generator"
    if not embeddings.embed(server).is_absent:
        return "embedding"
    if not embeddings.rerank(server).is_absent:
        return "rerank"
    return "transcription" if speech.is_offered(server) else "other"


def _either(checks: list[Check]) -> list[Check]:
    """A model that writes and transcribes may be served for only one of them: Qwen3-ASR, or Gemma 3n without audio."""
    both, found = ("completion", "transcription"), {check.name: check.status for check in checks}
    if found["completion"] == "failed" and found["transcription"] != "passed":
        return checks
    return [replace(c, status="inconclusive") if c.name in both and c.status == "failed" else c for c in checks]


def _steps(server: Server, kind: ModelKind | None, quick: bool) -> Iterator[tuple[str, Step]]:
    if kind == "other":
        yield "completion", _unknown_kind
    yield from ((name, step) for name, check in CHECKS.items() if (step := check.step(server, kind, quick)))


def _unknown_kind(server: Server) -> str:
    raise Skipped(
        "the server does not write, embed, rerank or transcribe; other kinds, such as classifiers, have no check"
    )


def _run(server: Server, name: str, step: Step) -> list[Check]:
    if name in server.expected.skip:
        return [Check(name, "skipped", "switched off")]
    try:
        return [Check(name, "passed", step(server))]
    except NotApplicable:
        return []
    except Final:
        raise
    except (NotPassed, *MALFORMED) as error:
        return [_ending(name, error)]


def _ending(name: str, error: Exception) -> Check:
    if isinstance(error, NotPassed):
        return Check(name, error.status, str(error))
    return Check(name, "failed", f"the reply is not in the format of vLLM's API ({type(error).__name__})")


# The checks of a gateway: those of a server, through it, for each model that has a replica ready.


def _of_gateway(
    client: Client, expected: Expectation, quick: bool, of_model: Callable[[Expectation], Report]
) -> Report:
    """`quick` asks one model only."""
    try:
        found = _replicas(client.request("/fleet/replicas").json(), expected)
    except (Failed, FleetError) as error:
        return Report([Check("model", "failed", str(error))])
    except MALFORMED as error:
        return Report([_ending("model", error)])
    up = [replica for replica, trouble, __ in found if not trouble]
    missing = [
        f"{replica.label} at {replica.url} {trouble}"
        for replica, trouble, __ in found
        if replica.state == "started" and replica.label not in {other.label for other in up}
    ]
    if missing and not up:
        advice = "Start one, or look at the firewall and at vllm_address"
        return Report([Check("model", "failed", f"it reaches no service: {'; '.join(missing)}. {advice}")])
    checks = [Check("replicas", "skipped", "; ".join(missing) or "no service is started")] if missing or not up else []
    ready = {name for replica, trouble, is_idle in found if not (trouble or is_idle) for name in replica.names}
    names = list(dict.fromkeys(route.names[0] for route in up))
    if idle := [name for name in names if name not in ready]:
        checks.append(Check("completion", "skipped", f"{', '.join(idle)}: idle, and a check would start it"))
    for index, name in enumerate([name for name in names if name in ready][: 1 if quick else None]):
        replicas = [route for route in up if name in route.names]
        skip = {"context", *(["key"] if index else []), *(item for route in replicas for item in route.skip)}
        tools = all(route.tools for route in replicas)
        report = of_model(replace(expected, gateway=False, routes=[], names=[name], tools=tools, skip=sorted(skip)))
        checks += [replace(item, detail=f"{name}: {item.detail}") for item in report.checks if item.name not in skip]
    return Report(checks)


def _replicas(answer: Any, expected: Expectation) -> list[tuple[ExpectedReplica, str, bool]]:
    """Each with its trouble, and whether it is idle. A gateway of an earlier release tells only troubles, by label."""
    if isinstance(answer, list):
        return [(serialize.load(ExpectedReplica, r["route"]), r["trouble"], r.get("idle", False)) for r in answer]
    routes = [ExpectedReplica(old.label, old.url, old.names, tools=old.tools, skip=old.skip) for old in expected.routes]
    return [(route, answer.get(route.label, "is lost"), False) for route in routes]
