"""Prompts of a given size for one server, streamed requests with them, and their timing."""

from __future__ import annotations

import contextlib
import functools
import json
import secrets
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...common.errors import FleetError
from ...common.serialize import Data
from ..health.client import Cancellation, Client, Reply
from ..health.expectation import Expectation
from ..health.outcomes import NotPassed
from ..health.server import REFUSES_TEMPERATURE, TOO_LONG, Server, reasoning_in, user
from . import corpus, workloads
from .results import Metric

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
# An answer that is long by itself. One that is forced past its end falls into loops, which speculation predicts.
TASK = "\n\nExplain the ideas above to a newcomer in a long, detailed tutorial, with new examples in code."
SLICE = 400_000  # characters, whose token ids fit in one reply
SAMPLE, MOST_SAMPLES = 8000, 3
SPARE = 16  # tokens by which the unique start and the seams can differ from what was counted
UNCERTAINTY = 0.05  # of a count without /tokenize


class NotMeasurable(FleetError):
    """The server does not generate text."""


class RequestRefused(FleetError):
    """The server did not take the request."""


class TooLong(RequestRefused):
    """The prompt and the answer do not fit in the context."""


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except NotPassed as outcome:
        raise FleetError(f"The server cannot be measured: {outcome}.") from None
    except (KeyError, TypeError, ValueError, AttributeError):
        raise FleetError("The server's replies are not in the format of the OpenAI API. Check the URL.") from None


class Sender:
    """Making one sends the server a short request or two. After that, threads can share it."""

    def __init__(self, client: Client, model: str = "", clock: Callable[[], float] = time.perf_counter) -> None:
        self.client, self.clock = client, clock
        self.finished: list[tuple[int, int]] = []  # the prompt and output tokens of each request
        self.sampling: Data = {"temperature": 0}
        server = Server(client, Expectation(names=[model] if model else []))
        with explained():
            if model and model not in server.cards:
                raise FleetError(f"The server has no model {model}. It serves {', '.join(server.cards)}.")
            self.model, self.context = server.name, server.context  # a context of 0 is unknown
            self.frame = self._find_route()  # the tokens of a prompt with no passage
            self.can_count = '"count"' in self._tokenize("A word").text

    def room(self, output_tokens: int) -> int:
        """The longest prompt that is sure to fit beside such an answer. 0 if the context is unknown."""
        share = 1 if self.can_count else 1 - UNCERTAINTY
        return max(1, int((self.context - output_tokens) * share) - SPARE) if self.context else 0

    def passage(self, tokens: int, number: int = 0) -> str:
        """What makes a prompt of about so many tokens. A number gives the same text every time."""
        tokens = max(1, tokens - self.frame)
        with explained():
            if self.can_count:
                return corpus.fitted(number, tokens, self._count)
        found = corpus.passage(number, corpus.TOKEN_LENGTH * tokens)
        for __ in range(MOST_SAMPLES):
            guess, found = found, self._estimated(found, tokens, number)
            if abs(len(found) - len(guess)) <= UNCERTAINTY * len(guess):
                break
        return found

    def request(self, kind: str, tokens: int, number: int) -> Data:
        """The messages for a kind of work. A number gives the same ones every time."""
        tools = {"tools": [{"type": "function", "function": workloads.WRITE_FILE}]} if kind == "tool use" else {}
        tokens = max(tokens - self.frame - (workloads.TOOL_TOKENS if tools else 0), tokens // 4)
        with explained():
            words = corpus.fitted(number, tokens, self._size, workloads.SOURCES.get(kind, ""))
        direct = self._without_thinking if workloads.SOURCES.get(kind) == "code" else {}  # or it never reaches the code
        return {"messages": user(f"{words}\n\n{workloads.TASKS[kind]}"), **tools, **direct}

    @functools.cached_property
    def _without_thinking(self) -> Data:
        """Mistral's tokenizers refuse it."""
        with contextlib.suppress(RequestRefused):
            self._brief({"messages": user("Hello"), **workloads.NO_THINKING})
            return workloads.NO_THINKING
        return {}

    def fits(self, request: Data, room: int) -> bool:
        with explained():
            size = self._size(json.dumps(request, ensure_ascii=False))
        return not room or self.frame + size + (workloads.TOOL_TOKENS if "tools" in request else 0) <= room

    def send(
        self, passage: str | Data, output_tokens: int, cancellation: Cancellation, timing: Timing | None = None
    ) -> Timing:
        """No timeout: it ends with the answer, or unfinished at a `cancellation`. `timing` fills as it goes."""
        timing = timing or Timing()

        def connected() -> None:
            timing.sent = self.clock()

        try:
            events = self.client.stream(self.path, self._body(passage, output_tokens), cancellation, connected)
            with explained(), contextlib.closing(events):
                for event in events:
                    if event.is_absent:
                        raise NotMeasurable(f"{self.model} does not generate text, so it has no such speed to measure.")
                    if event.error and event.status < 500:
                        refusal = TooLong if TOO_LONG.search(event.error) else RequestRefused
                        raise refusal(f"{self.path} answered {event.status}: {event.error}")
                    if event.text != "[DONE]":
                        timing.note(event.json(), self.clock())
            timing.require_whole()
        except FleetError:
            if not cancellation.is_set:
                raise
        else:
            self.finished.append((timing.prompt_tokens, timing.output_tokens))
        return timing

    def _find_route(self) -> int:
        refusals: list[FleetError] = []
        for self.path in (CHAT, COMPLETIONS):  # a base model has no chat template
            for self.options in ({"continuous_usage_stats": True}, {}):  # vLLM's own, which others may refuse
                try:
                    return self._brief("").prompt_tokens
                except (NotMeasurable, RequestRefused) as refusal:
                    if self.sampling and REFUSES_TEMPERATURE.search(str(refusal)):
                        self.sampling = {}
                        return self._find_route()
                    refusals.append(refusal)
        raise next((refusal for refusal in reversed(refusals) if isinstance(refusal, RequestRefused)), refusals[0])

    def _estimated(self, guess: str, tokens: int, number: int) -> str:
        """Without /tokenize only a request tells a count, so a sample of the text has to do."""
        sample = corpus.sample(guess, min(SAMPLE, 2 * self.context or SAMPLE))
        rate = max(1, self._brief(sample).prompt_tokens - self.frame) / max(1, corpus.weight(sample))
        return corpus.fitted(number, tokens, lambda words: round(rate * corpus.weight(words)))

    def _brief(self, passage: str | Data) -> Timing:
        with Cancellation().after(self.client.timeout) as cancellation:
            timing = self.send(passage, 1, cancellation)
        if not timing.is_finished:
            raise FleetError(
                f"The server timed out: no token came within {self.client.timeout:g} s. Its log may say why."
            )
        return timing

    def _body(self, passage: str | Data, output_tokens: int) -> Data:
        if isinstance(passage, str):
            # Digits, because any twelve of them make about the same number of tokens.
            prompt = f"{secrets.randbelow(10**12):012}\n\n{passage}"
            asked: Data = {"messages": user(prompt + TASK)}
        else:  # vLLM's salt keeps the prefix cache out without changing the answer
            prompt = "\n\n".join(message.get("content") or "" for message in passage["messages"])
            asked = passage
        return {
            "model": self.model,
            **(asked if self.path == CHAT else {"prompt": prompt}),
            **({} if isinstance(passage, str) else {"cache_salt": secrets.token_hex(16)}),
            "max_tokens": output_tokens,
            **self.sampling,
            "stream": True,
            "stream_options": {"include_usage": True, **self.options},
        }

    def _size(self, words: str) -> int:
        return self._count(words) if self.can_count else corpus.weight(words)

    def _count(self, words: str) -> int:
        return sum(int(self._tokenize(words[at : at + SLICE]).json()["count"]) for at in range(0, len(words), SLICE))

    def _tokenize(self, words: str) -> Reply:
        return self.client.request("/tokenize", {"model": self.model, "prompt": words, "add_special_tokens": False})


# From the events of streams to figures. Tokens are the server's count: a chunk can hold several, or none. Pure.


@dataclass
class Timing:
    """One request. Times are in seconds, on one clock."""

    sent: float = 0
    first: float = 0  # when its first tokens came
    last: float = 0
    prompt_tokens: int = 0
    output_tokens: int = 0
    is_finished: bool = False
    chunks: int = 0
    characters: int = 0
    first_tokens: int = 0  # 0: the server gives no running count
    first_characters: int = 0

    def note(self, event: Data, now: float) -> None:
        usage = event.get("usage") or {}
        written = int(usage.get("completion_tokens") or 0)
        for choice in event.get("choices") or []:
            delta = choice.get("delta") or {}
            size = len(choice.get("text") or delta.get("content") or "") + len(reasoning_in(delta))
            # A parser can hold a token's text back, and the end-of-text token has none.
            if size or delta.get("tool_calls") or written > self.output_tokens or choice.get("finish_reason"):
                if not self.chunks:
                    self.first, self.first_tokens, self.first_characters = now, written, size
                self.last, self.chunks, self.characters = now, self.chunks + 1, self.characters + size
            self.is_finished |= bool(choice.get("finish_reason"))
        self.prompt_tokens = int(usage.get("prompt_tokens") or self.prompt_tokens)
        self.output_tokens = written or self.output_tokens

    def require_whole(self) -> None:
        if not self.is_finished:
            raise FleetError("The server interrupted a stream, or does not stream. Its log may say why.")
        if not self.prompt_tokens:
            raise FleetError("The server's streams carry no usage (stream_options.include_usage), so no token count.")

    @property
    def decode(self) -> float | None:
        """The first chunk's tokens were made before the interval began."""
        early = self.first_tokens or 1
        if not self.first_tokens and self.chunks < self.output_tokens and self.characters:
            early = max(1, round(self.output_tokens * self.first_characters / self.characters))
        if self.last <= self.first or self.output_tokens <= early:
            return None
        return (self.output_tokens - early) / (self.last - self.first)


def figures_of_round(timings: list[Timing]) -> dict[Metric, float]:
    """Without `decode` if each answer came in one piece."""
    began = min(timing.sent for timing in timings)
    figures: dict[Metric, float] = {
        "ttft": statistics.median(timing.first - timing.sent for timing in timings),
        "prefill": sum(timing.prompt_tokens for timing in timings) / (max(timing.first for timing in timings) - began),
        "throughput": sum(timing.output_tokens for timing in timings) / (max(item.last for item in timings) - began),
    }
    if rates := [timing.decode for timing in timings if timing.decode]:
        figures["decode"] = statistics.median(rates)
    return {metric: float(f"{figure:.5g}") for metric, figure in figures.items()}
