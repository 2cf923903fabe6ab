"""Takes a server's answers to fixed prompts, for quality.py to judge."""

from __future__ import annotations

import contextlib
import functools
import json
import time
import uuid
from typing import Any

from ...common import serialize
from ...common.errors import FleetError
from ...common.serialize import Data
from ..health import metrics
from ..health.outcomes import NotPassed
from ..health.server import TOO_LONG, Server, user
from ..health.verify import is_ready
from . import corpus
from .results import Answers, Recall, Tokens
from .workloads import NO_THINKING

# Unlike each other, so that they reach many experts of a mixture. Short, since the log-probabilities of a prompt take
# a row of the whole vocabulary for each token, which vLLM has not reserved.
TEXTS = (
    "The lighthouse keeper had not spoken to anyone for a month when, one morning, a small boat came out of the fog."
    " He put down his cup, went down the stairs and",
    "def merge(left, right):\n    result = []\n    while left and right:\n        if left[0] <= right[0]:\n"
    "            result.append(left.pop(0))\n        else:\n",
    "A train covers 180 km in 2 hours, and then 90 km in 1 hour. The whole distance is 270 km and the whole time is"
    " 3 hours, so its mean speed",
    '{"order": 5821, "customer": {"name": "Ada", "city": "Lyon"}, "items": [{"name": "lamp", "quantity": 2}, {"',
    "Mitochondria make most of a cell's ATP. Electrons pass along a chain of proteins in the inner membrane, which"
    " pump protons across it. The protons then",
    "Die Stadt liegt an zwei Flüssen, und ihre Geschichte beginnt im Mittelalter. Damals bauten Kaufleute eine",
    "长江是亚洲最长的河流。它的源头在青藏高原。它自西向东",
    "SELECT c.name, SUM(o.total) AS spent FROM customers c JOIN orders o ON o.customer_id = c.id GROUP BY c.name",
)
TOKENS, CHOICES, LEAST_LOGPROB = 12, 5, -30
CUE, SECRET = "The night porter's password is:", " seven amber herons crossed Lisbon on 4821 bicycles"
DEPTHS, CHARACTERS = [1024 << power for power in range(7)], 3.6  # for a token: too few, so that the last depth fits
PASSAGES, PASSAGE_CHARACTERS, CALL_TOKENS = 64, 360, 512
PASSAGE_SECONDS, DEPTH_SECONDS = 8, 20  # nothing more is begun after so many seconds
# A question, and the call that it asks for: the tool, its description, its parameter, that one's type and its value.
COMMAND, TEXT = 'grep -c "a b" notes.txt', {"type": "string"}
NUMBERS = {"type": "array", "items": {"type": "integer"}}
CALLS = (
    ("What is the weather in Paris?", "get_weather", "Get the weather.", "city", TEXT, "Paris"),
    ("Use your tool to add 17, 250 and 3.", "add", "Add numbers.", "numbers", NUMBERS, [17, 250, 3]),
    (f"Run this command: {COMMAND}", "run", "Run a command.", "command", TEXT, COMMAND),
)


def ask(server: Server, weights: str = "") -> Answers:
    """`weights` names the model's files. A server that cannot answer gives the reason instead."""
    try:
        read, written = zip(*(_alone(server, text) for text in TEXTS), strict=True)
        together = [_tokens(choice) for choice in _complete(server, list(TEXTS))["choices"]]
        counts = metrics.read_from(server.client)  # before the part whose length depends on the speed
        calls = _calls(server) if server.expected.tools else []
        likelihoods, deep = _likelihoods(server), _deep(server)
    except (NotPassed, FleetError) as error:
        return Answers(lacks=str(error), went_down=not is_ready(server.client.url))
    except (LookupError, TypeError, ValueError):
        return Answers(lacks="the replies lack log-probabilities")
    drafted, kept = (counts.get(f"spec_decode_num_{name}_tokens_total", 0) for name in ("draft", "accepted"))
    prompts = serialize.digest([TEXTS, TOKENS, CALLS, _haystack(DEPTHS[-1])])  # the corpus changes with Python
    acceptance = kept / drafted if drafted else 0
    return Answers(prompts, weights, list(read), list(written), together, likelihoods, deep, calls, acceptance)


def _complete(server: Server, prompt: str | list[str], tokens: int = TOKENS, **more: Any) -> Data:
    plain = {"repetition_penalty": 1, "ignore_eos": True, "return_tokens_as_token_ids": True}
    body: Data = server.complete(prompt, tokens, logprobs=CHOICES, **plain, **more).json()
    return body


def _tokens(choice: Data, part: slice = slice(None)) -> Tokens:
    tokens, steps = (choice["logprobs"][key][part] for key in ("tokens", "top_logprobs"))
    steps = [{name: round(max(value, LEAST_LOGPROB), 4) for name, value in dict(step).items()} for step in steps]
    if not steps or any(token not in step or step[token] > 0 for token, step in zip(tokens, steps, strict=True)):
        raise ValueError  # they are missing, or they are logits
    return Tokens(tokens, steps)


def _alone(server: Server, text: str, tokens: int = TOKENS) -> tuple[Tokens, Tokens]:
    body = _complete(server, text, tokens, echo=True)
    choice, length = body["choices"][0], body["usage"]["prompt_tokens"]
    return _tokens(choice, slice(1, length)), _tokens(choice, slice(length, None))


def _likelihoods(server: Server) -> list[float]:
    """Whether a difference is for the worse shows only over thousands of tokens."""
    found: list[float] = []
    deadline = time.monotonic() + PASSAGE_SECONDS
    for number in range(1, PASSAGES + 1):
        found += _alone(server, corpus.passage(number, PASSAGE_CHARACTERS), 1)[0].own
        if time.monotonic() > deadline:
            break
    return found


def _haystack(depth: int) -> str:
    """Each begins with the one before, so that a prefix cache reads only what is new."""
    return f"{CUE}{SECRET}.\n\n{corpus.passage(0, int(depth * CHARACTERS))}\n\nAs was said at the start:\n{CUE}"


def _deep(server: Server) -> list[Recall]:
    deep, began = [], time.monotonic()
    salt = uuid.uuid4().hex  # what an earlier run left in the cache would hide how long the next depth takes
    for depth in DEPTHS:
        if depth > (server.context or depth) or time.monotonic() - began > DEPTH_SECONDS:
            break
        try:
            body = _complete(server, _haystack(depth), cache_salt=salt)
        except NotPassed as error:
            if TOO_LONG.search(str(error)):
                break
            raise
        choice = body["choices"][0]
        is_right = " ".join(SECRET.split()[:4]) in choice["text"]  # what any tokenizer fits into the answer
        deep.append(Recall(body["usage"]["prompt_tokens"], _tokens(choice), is_right))
    return deep


def _calls(server: Server) -> list[bool | None]:
    tools, wanted = [], {}
    for question, name, description, key, kind, value in CALLS:
        schema = {"type": "object", "properties": {key: kind}, "required": [key]}
        tools.append({"type": "function", "function": {"name": name, "description": description, "parameters": schema}})
        wanted[question] = [(name, {key: value})]

    def succeeds(question: str) -> bool | None:
        chat = functools.partial(server.chat, user(question), CALL_TOKENS, tools=tools, tool_choice="auto")
        reply = chat(**NO_THINKING)
        choice = (chat() if reply.status == 400 else reply).json()["choices"][0]  # Mistral's tokenizers refuse those
        made = [call["function"] for call in choice["message"].get("tool_calls") or []]
        with contextlib.suppress(ValueError):
            if [(call["name"], json.loads(call["arguments"])) for call in made] == wanted[question]:
                return True
        return None if choice["finish_reason"] == "length" else False

    return list(map(succeeds, wanted))
