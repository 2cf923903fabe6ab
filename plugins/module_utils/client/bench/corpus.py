"""Real prose and code without a download: the language reference and the modules that come with Python."""

from __future__ import annotations

import argparse
import functools
import importlib
import itertools
import re
from collections.abc import Callable
from pathlib import Path

from ...common.errors import FleetError

PIECE = 900  # characters, so that even a short prompt has both prose and code
LEAST = 100_000
STRIDE = 104_729  # a prime number of characters between the beginnings of two passages
MIXED = 500_000  # passages begin within so many characters; further on, the prose runs out before the code
TOKEN_LENGTH = 4  # characters, as a first guess
TOLERANCE = 0.01
# Tables of names and data, which are not what people send.
UNTYPICAL = re.compile(r"_.*|this|opcode|token|keyword|locale|stringprep|sre_.*|sitecustomize")
RULE = re.compile(r"[-=*#][-=*#]{11}")  # a first character by itself makes the search several times faster
# Roughly where tokenizers cut. Tokens follow this much more closely than they follow characters.
WORD = re.compile(r"[A-Z]?[a-z]{1,9}|[A-Z]{1,4}|\d|\n|  +|[^\sA-Za-z\d]{1,3}")


@functools.cache
def text(source: str = "") -> str:
    """`source` is prose or code. Without it, they alternate."""
    files = sorted(Path(argparse.__file__).parent.glob("*.py"))
    code = _pieces([file.read_text("utf-8", "replace") for file in files if not UNTYPICAL.fullmatch(file.stem)])
    try:
        prose = _pieces(list(importlib.import_module("pydoc_data.topics").topics.values()))
    except ImportError:
        prose = []
    prose, code = [] if source == "code" else prose, [] if source == "prose" and prose else code
    mixed = "\n\n".join(filter(None, itertools.chain.from_iterable(itertools.zip_longest(prose, code))))
    if len(mixed) < LEAST:
        raise FleetError(
            "The benchmark's prompts are made from the .py files of Python's standard library, which this Python "
            "lacks. Use another Python."
        )
    return mixed


def passage(number: int, characters: int, source: str = "") -> str:
    whole = text(source)
    start = whole.find("\n\n", number * STRIDE % min(MIXED, len(whole))) + 2
    head = whole[start : start + characters]
    times, rest = divmod(characters - len(head), len(whole))
    return head + whole * times + whole[:rest]


def fitted(number: int, tokens: int, count: Callable[[str], int], source: str = "") -> str:
    """The passage, cut to at most so many tokens and nearly that."""
    short, long, length = 0, 32 * tokens, TOKEN_LENGTH * tokens
    while long - short > 1:
        found = count(passage(number, length, source))
        short, long = (length, long) if found <= tokens else (short, length)
        if 0 <= tokens - found <= max(1, TOLERANCE * tokens):
            break
        length = int(length * tokens * (1 - TOLERANCE / 2) / max(found, 1))
        if not short < length < long:
            length = (short + long) // 2
    return passage(number, short, source)


def weight(words: str) -> int:
    return sum(1 for __ in WORD.finditer(words))


def sample(words: str, characters: int) -> str:
    """Slices from all over it."""
    if len(words) <= characters:
        return words
    return "".join(words[len(words) * index // 32 :][: characters // 32] for index in range(32))


def _pieces(sources: list[str]) -> list[str]:
    """Whole paragraphs, each only once: repeats would flatter ngram speculation."""
    paragraphs = dict.fromkeys(paragraph for source in sources for paragraph in source.split("\n\n"))
    pieces = [""]
    for paragraph in paragraphs:
        if len(paragraph) > 2 * PIECE or RULE.search(paragraph):
            continue
        if len(pieces[-1]) + len(paragraph) > PIECE:
            pieces.append(paragraph)
        else:
            pieces[-1] += f"\n\n{paragraph}"
    return pieces
