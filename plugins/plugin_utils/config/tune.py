"""Reading the vllm_tune_* variables, and a user's file of prompts. No message quotes that file."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...module_utils.client.bench.workloads import LOADS
from ...module_utils.common.errors import FleetError
from ...module_utils.common.humanize import seconds_in
from ...module_utils.common.serialize import Data
from ...module_utils.common.text import decode_exactly
from ...module_utils.schema.validator import Finding
from .settings import RESTART, Variables

VARIABLES = ("vllm_tune_service", "vllm_tune_for", "vllm_tune_budget", "vllm_tune_prompts")
GOALS = (*LOADS, "start")
BUDGET, LONGEST = "4h", "48h"  # the node keeps results for three days
LARGEST_FILE, LARGEST_PROMPT = 20_000_000, 1_000_000  # bytes, and characters
SHAPES = 'Write {"prompt": "..."} or {"messages": [{"role": "user", "content": "..."}]}, with text only.'


@dataclass(frozen=True)
class TuneSpec:
    service: str
    goal: str
    budget: int
    prompts: str  # a path


def read(host: str, variables: Mapping[str, Any]) -> tuple[TuneSpec, list[Finding]]:
    given = Variables(host, variables)
    (budget, at), (path, path_at) = given["vllm_tune_budget"], given["vllm_tune_prompts"]
    spec = TuneSpec(
        given.text("vllm_tune_service", replace(RESTART, described="the name of one service")),
        given.choice("vllm_tune_for", *GOALS) or "chat",
        seconds_in(BUDGET if budget is None else str(budget)),
        path_at.text(path),
    )
    if not 0 < spec.budget <= seconds_in(LONGEST):
        at.error(f"should be a time such as 90m or 4h, and at most {LONGEST}.")
    if spec.prompts and spec.goal == "start":
        path_at.error("is not used when tuning the start time. Tune for chat, agent or batch.")
    return spec, given.root.findings


def prompts_in(path: Path) -> list[Data]:
    """JSON lines or a JSON list; or else text, with a prompt on each line or between lines of ---."""
    try:
        with path.expanduser().open("rb") as stream:
            data = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise FleetError(f"The prompts in {path} cannot be read: {error.strerror}.") from None
    if len(data) > LARGEST_FILE:
        raise FleetError(f"{path} is larger than {LARGEST_FILE // 10**6} MB. A few dozen prompts are enough.")
    text = re.sub(r"\r\n?", "\n", decode_exactly(data, str(path)))
    if "\0" in text:
        raise FleetError(f"{path} is not UTF-8 text. Save it as UTF-8, not as UTF-16.")
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', text):
        items = _json_values(text, path)
    else:
        parts = re.split(r"(?m)^---+[ \t]*$", text)
        items = [part.strip() for part in (parts if parts[1:] else text.split("\n")) if part.strip()]
    if not items:
        raise FleetError(f"{path} has no prompt.")
    return [_request(item, f"Prompt {number} of {path}") for number, item in enumerate(items, 1)]


def _json_values(text: str, path: Path) -> list[Any]:
    values: list[Any] = []
    end, word = 0, re.compile(r"\S")
    while found := word.search(text, end):
        try:
            value, end = json.JSONDecoder().raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            line = getattr(error, "lineno", text.count("\n", 0, found.start()) + 1)
            raise FleetError(f"Line {line} of {path} is not JSON. {SHAPES}") from None
        is_chat = isinstance(value, list) and any(isinstance(item, dict) and "role" in item for item in value)
        values += [{"messages": value}] if is_chat else value if isinstance(value, list) else [value]
    return values


def _request(item: Any, where: str) -> Data:
    item = item.get("body", item) if isinstance(item, dict) else item  # OpenAI's batch files
    item = item if isinstance(item, dict) else {"prompt": item}
    messages = item.get("messages") or [{"role": "user", "content": item.get("prompt")}]
    if not isinstance(messages, list) or not all(isinstance(one, dict) and one.get("role") for one in messages):
        raise FleetError(f"{where} has no list of messages with roles. {SHAPES}")
    messages = [{**message, "content": _text(message.get("content"), where)} for message in messages]
    while messages and messages[-1]["role"] == "assistant":  # a saved chat ends with its answer
        messages.pop()
    if not any(message["content"].strip() for message in messages):
        raise FleetError(f"{where} has no text. {SHAPES}")
    request = {"messages": messages, **({"tools": item["tools"]} if item.get("tools") else {})}
    if len(json.dumps(request, ensure_ascii=False)) > LARGEST_PROMPT:
        raise FleetError(f"{where} is longer than {LARGEST_PROMPT:,} characters.")
    return request


def _text(content: Any, where: str) -> str:
    parts = content if isinstance(content, list) else [{"text": "" if content is None else content}]
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
        raise FleetError(f"{where} has something other than text. {SHAPES}")
    return "\n".join(part["text"] for part in parts)
