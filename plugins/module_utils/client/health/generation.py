"""The checks of a model that writes: a completion, a stream, and the split of reasoning from answer."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from functools import partial

from .client import Reply, error_in
from .outcomes import CutOff, Failed, Inconclusive, NotApplicable, with_retries
from .server import SHORT_ANSWER, ModelAnswer, NoChatTemplate, Server, reasoning_in, user
from .text import SUSPECTS, excerpt, flaw

QUESTIONS = ("What is the capital of France?", "Name a fruit that is yellow.", "Say hello in one short sentence.")
OPENINGS = ("The capital of France is", "Once upon a time, there was", "Water is a liquid that")
THINKING_MARKS = re.compile(r"</?(\w+:)?think>|\[/?THINK]|<\|channel\|?>|◁/?think▷")
INLINE_SUFFIX = "_append_think"  # such a parser leaves the thought in the content on purpose
STREAMED_TOKENS = 8


def first_token(server: Server) -> Reply:
    """The cheapest work that there is: five tokens in, one out."""
    return server.complete(OPENINGS[0], 1)


def check_first_token(server: Server) -> str:
    reply = first_token(server)
    text = "" if reply.error else reply.json()["choices"][0]["text"]
    # One token cannot condemn a server, so anything but a word calls for the whole check.
    return check_completion(server) if flaw(text) else f'"{OPENINGS[0]}" goes on with "{excerpt(text)}"'


def check_completion(server: Server) -> str:
    if _has_template(server):
        return with_retries(partial(_answers, server), QUESTIONS)
    return with_retries(partial(_continues, server), OPENINGS) + " (a base model: it has no chat template)"


def check_streaming(server: Server) -> str:
    if _has_template(server):
        reply = server.chat(user(QUESTIONS[0]), STREAMED_TOKENS, stream=True)
    else:
        reply = server.complete(OPENINGS[0], STREAMED_TOKENS, stream=True)
    events = [line[5:].strip() for line in reply.require().text.split("\n") if line.startswith("data:")]
    if errors := [error for error in map(error_in, events) if error]:
        raise Failed(f"the stream ended in an error: {excerpt(errors[0], 300)}")
    if events[-1:] != ["[DONE]"]:
        raise Failed(f"the stream was cut off after {len(events)} events; look at the server's log, and at any proxy")
    choices = [choice for event in events[:-1] for choice in json.loads(event)["choices"]]
    deltas = [choice.get("delta") or {"content": choice.get("text")} for choice in choices]
    pieces = [delta for delta in deltas if delta.get("content") or reasoning_in(delta)]
    if not pieces:
        raise Inconclusive(f"the stream was complete, but its first {STREAMED_TOKENS} tokens held no text")
    return f"{len(pieces)} chunks of text, and the stream ended properly"


def check_reasoning(server: Server) -> str:
    if not _has_template(server):
        raise Inconclusive("the model has no chat template") if server.expected.reasoning else NotApplicable
    if server.expected.reasoning is None and not server.ask(user(QUESTIONS[0])).reasoning:
        raise NotApplicable
    return with_retries(partial(_splits, server), QUESTIONS)


def require_sane(text: str) -> str:
    if why := flaw(text):
        raise Failed(f'the reply "{excerpt(text)}" {why}; {SUSPECTS}')
    return f'"{excerpt(text)}"'


def require_finished_thought(answer: ModelAnswer) -> None:
    if answer.is_mid_thought:
        raise CutOff(f"the reply was cut off in mid-reasoning after {answer.tokens} tokens")


def _has_template(server: Server) -> bool:
    try:
        server.chat(user(QUESTIONS[0]), SHORT_ANSWER)
    except NoChatTemplate:
        return False
    return True


def _continues(server: Server, opening: str) -> str:
    return require_sane(server.complete(opening, SHORT_ANSWER).json()["choices"][0]["text"])


def _answers(server: Server, question: str) -> str:
    answer = server.ask(user(question))
    if answer.is_mid_thought:
        # Broken weights can write nothing but special tokens, which vLLM leaves out.
        is_mute = answer.tokens >= SHORT_ANSWER and not (answer.reasoning + answer.content).strip()
        if is_mute or answer.has_garbled_thought:
            require_sane(answer.reasoning)
        require_finished_thought(answer)
    if not answer.content.strip() and answer.reasoning.strip():
        require_sane(answer.reasoning)
        raise Inconclusive("the reply has reasoning, but no content")
    return require_sane(answer.content)


def _is_undecided(answer: ModelAnswer) -> bool:
    """Several parsers give all as content until the thought has ended, and gpt-oss's gives half a header as it is."""
    return answer.ran_out and (not answer.reasoning.strip() or bool(THINKING_MARKS.search(answer.content)))


def _splits(server: Server, question: str) -> str:
    # Some templates think only on request. The last prompt makes that request, under both of its usual names.
    more = {"chat_template_kwargs": {"enable_thinking": True, "thinking": True}} if question == QUESTIONS[-1] else {}
    answer = server.ask(user(question), SHORT_ANSWER, **more)
    if _is_undecided(answer):
        answer = server.ask_at_length(user(question), **more)
    require_finished_thought(answer)
    if _is_undecided(answer):
        raise CutOff(f"the reply was cut off after {answer.tokens} tokens, before the parser could split it")
    if server.expected.reasoning_parser.endswith(INLINE_SUFFIX) and not answer.reasoning:
        thought, __, content = answer.content.removeprefix("<think>").partition("</think>")
        answer = replace(answer, reasoning=thought, content=content)
    advice = f"the reasoning parser {server.expected.reasoning_parser}".strip() + " does not fit this model"
    if mark := THINKING_MARKS.search(answer.content):
        other = ", or to deepseek_r1, which reads a thought that the template has opened" * (mark[0] == "</think>")
        raise Failed(
            f"{advice}: {mark[0]} stayed in the content; set reasoning-parser to the one on the model's card{other}"
        )
    if not answer.reasoning.strip():
        raise Inconclusive("the model answered without reasoning")
    if not answer.content.strip():
        raise Failed(f"{advice}: the whole reply went into the reasoning; change or remove reasoning-parser")
    return f'{len(answer.reasoning)} characters of reasoning, apart from the answer "{excerpt(answer.content)}"'
