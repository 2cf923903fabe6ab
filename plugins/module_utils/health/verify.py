"""Which checks a server gets, and in what order."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from . import CHECK_NAMES, access, gateway, generation, pooling, sampling
from .client import Client
from .expectation import Expectation
from .outcomes import Failed, NotApplicable, Outcome, Skipped, Unreachable
from .report import Check, Report
from .server import Server
from .tools import check_tools

__all__ = ["Check", "Report", "is_ready", "verify"]

Step = tuple[str, Callable[[Server], str]]

LISTING: tuple[Step, ...] = (("model", access.check_model), ("context", access.check_context))
READY_TIMEOUT = 5
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


def is_ready(url: str) -> bool:
    try:
        # No key is sent, so it does not matter who vouches for a certificate.
        return Client(url, READY_TIMEOUT, own_certificate=True).request("/health").status == 200
    except Unreachable:
        return False


def verify(
    url: str, expectation: Expectation, api_key: str = "", quick: bool = False, log: str = "", model_folder: str = ""
) -> Report:
    """Whatever the server does ends up in the report. `quick` costs the model list and one token."""
    server = Server(Client(url, expectation.request_timeout, api_key, expectation.own_certificate), expectation)
    if expectation.is_gateway:
        return gateway.check(server.client, expectation, quick, lambda one: verify(url, one, api_key, quick))
    checks: list[Check] = []
    kind = ""
    try:
        name = "model"
        _ = server.name  # every request needs it, so a server without a list fails even if this check is off
        for name, step in LISTING:
            checks += _run(server, name, step)
        if api_key and not quick:
            name = "key"
            checks += _run(server, name, access.check_key)
        name = "completion"
        kind = _kind(server)
        for name, step in _work(expectation, kind, quick):
            checks += _run(server, name, step)
    except (Failed, *MALFORMED) as error:
        checks.append(_ending(name, error))
        left = [name for name, _ in _work(expectation, kind or "generator", quick) if name not in _names(checks)]
        checks += [Check(other, "skipped", f"not tried after {name} failed") for other in left]
        kind = ""
    checks.sort(key=lambda check: CHECK_NAMES.index(check.name))
    if kind != "generator":
        return Report(checks)
    in_effect = None if quick else sampling.rendered(server)
    return Report(checks, sampling.parameters(expectation, in_effect, log, model_folder))


def _kind(server: Server) -> str:
    """Found by the request that the kind's quick check needs anyway. An embedder can rerank too, so it comes first."""
    is_off = "completion" in server.expected.skip
    if not (server.request("/v1/completions", {}) if is_off else generation.first_token(server)).is_absent:
        return "generator"
    if not pooling.embed(server).is_absent:
        return "embedding"
    return "other" if pooling.rerank(server).is_absent else "rerank"


def _work(expected: Expectation, kind: str, quick: bool) -> Iterator[Step]:
    if kind == "embedding":
        yield "embedding", pooling.check_embedding
    elif kind == "rerank":
        yield "rerank", pooling.check_rerank
    elif kind == "other":
        yield "completion", _unknown_kind
    elif quick:
        yield "completion", generation.check_first_token
    else:
        yield "completion", generation.check_completion
        yield "streaming", generation.check_streaming
    for name, wanted, step in (
        ("tools", expected.tools, check_tools),
        ("reasoning", expected.reasoning, generation.check_reasoning),
    ):
        if not quick and wanted is not False and kind == "generator":
            yield name, step
        elif not quick and wanted:
            yield name, _no_generator


def _unknown_kind(_: Server) -> str:
    raise Skipped(
        "the server neither generates text, embeds nor reranks; other kinds, such as transcription, have no check"
    )


def _no_generator(_: Server) -> str:
    raise Skipped("the server does not generate text")


def _run(server: Server, name: str, step: Callable[[Server], str]) -> list[Check]:
    if name in server.expected.skip:
        return [Check(name, "skipped", "switched off")]
    try:
        return [Check(name, "passed", step(server))]
    except NotApplicable:
        return []
    except Unreachable:
        raise
    except (Outcome, *MALFORMED) as error:
        return [_ending(name, error)]


def _ending(name: str, error: Exception) -> Check:
    if isinstance(error, Outcome):
        return Check(name, error.status, str(error))
    return Check(name, "failed", f"the reply is not in the shape of vLLM's API ({type(error).__name__})")


def _names(checks: list[Check]) -> set[str]:
    return {check.name for check in checks}
