"""vLLM's flags: from any spelling to one mapping, and from that to the words of a command."""

from __future__ import annotations

import json
import re
from typing import Any

from . import flags, words
from .environment import has_credentials
from .merging import clash, keep_nulls, merge
from .reading import TRUTHS, Place, kind_of

# These become parts of the service, so an abbreviation must not carry one past us.
LIFTED = ("api-key", "hf-token", "host", "model", "port", "revision", "served-model-name")
REFUSED = {
    "config": "would hide flags such as the port and the key from every check. Copy the file's entries into args.",
    "uds": "is not supported, since a server is verified over TCP. Use host and port.",
}
LIST_KINDS = ("list", "json list", "commas", "repeated")
FLAG = re.compile(r"-{0,2}[A-Za-z][\w-]*(\.[^.\s]+){0,8}", re.ASCII)
NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,18})?")
SCALED = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([kmgtKMGT])")


def read_args(value: Any, at: Place) -> dict[str, Any]:
    """Long flag names with typed values. None marks a flag to remove."""
    in_order = isinstance(value, (str, list))  # as on a command line, where the last of two wins
    args: dict[str, Any] = {}
    for written, given in words.from_words(value, at) if in_order else words.from_mapping(at.mapping(value), at):
        here = at / written.lstrip("-")
        for flag, item in _read_flag(written, given, here).items():
            if flags.KINDS.get(flag) == "repeated" and in_order and item and args.get(flag):
                item = args[flag] + item
            elif flag in args and not in_order and clash(args[flag], item):
                here.error(f"sets {flag} a second time, in another spelling and to another value. Keep one.")
            args[flag] = merge(args.get(flag), item)
    return args


def to_argv(args: dict[str, Any]) -> list[str]:
    """Sorted, because a changed command restarts a server."""
    return [word for flag in sorted(args) for word in _flag_words(flag, args[flag])]


def amount(value: Any) -> int:
    """A count as vLLM reads it: 2k is 2000 and 2K is 2048. 0 for anything else, such as auto or -1."""
    if isinstance(value, str) and (match := SCALED.fullmatch(value)):
        unit: int = (1024 if match[2].isupper() else 1000) ** ("kmgt".index(match[2].lower()) + 1)
        return int(float(match[1]) * unit)
    return int(value) if re.fullmatch("[0-9]{1,18}", str(value)) else 0


def _flag_words(flag: str, value: Any) -> list[str]:
    kind = flags.KINDS.get(flag)
    if value is None or (value is False and kind == "bare"):
        return []
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if isinstance(value, list) and kind not in ("json", "json list"):
        items = [_word(item) for item in value]
        if kind == "repeated" or len(items) < 2:
            return [word for item in items for word in _flag_words(flag, item)]
        return _flag_words(flag, ",".join(items)) if kind == "commas" else [f"--{flag}", *items]
    word = _word(value)
    # On its own, vLLM would take such a word for a flag, and rewrite it if it has dots or underscores.
    return [f"--{flag}={word}"] if word.startswith("-") else [f"--{flag}", word]


def _word(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True, separators=(",", ":"))


def _read_flag(written: str, value: Any, at: Place) -> dict[str, Any]:
    if not FLAG.fullmatch(written):
        at.error("is not the name of a flag. Write it as in max-model-len or compilation-config.mode.")
        return {}
    first, *path = re.sub(r"^-O\.", "-cc.", written).removesuffix("+").split(".")
    name, negated = flags.canonical(first)
    flag, *path = name.split(".") + path
    if flag in REFUSED:
        at.error(REFUSED[flag])
        return {}
    if flag not in flags.KINDS and {*LIFTED, *REFUSED} & set(candidates := flags.completions(flag)):
        at.error(f"is short for several flags. Write one of: {', '.join(candidates[:8])}.")
        return {}
    if value is None and not path:
        return {flag: None}
    if has_credentials(json.dumps(value)) and flag not in ("api-key", "hf-token"):
        at.error("holds a URL with credentials, which every user of the node could see. Pass it through secret_env.")
        return {}
    if negated and not path and flags.KINDS.get(flag, "switch") in ("switch", "bare"):
        return {flag: not at.switch(value)}
    if negated or (path and flags.KINDS.get(flag, "json") != "json"):
        at.error(f"is no way to write {flag}. Write {flag}: VALUE, or {flag}: null to remove it.")
        return {}
    if path:
        value = value.split(",") if written.endswith("+") and isinstance(value, str) else _dotted_value(value, at)
        for key in reversed(path):
            value = {key if flag in flags.FREE_FORM else key.replace("-", "_"): value}
    typed = _typed(flag, value, at)
    return {} if typed is None else {flag: typed}


def _typed(flag: str, value: Any, at: Place) -> Any:
    kind = flags.KINDS.get(flag)
    if kind in ("switch", "bare"):
        return at.switch(value)
    if kind and isinstance(value, bool) and flag != "hf-token":
        at.error("needs a value, not true or false. Put a word such as off in quotes; null removes the flag.")
        return None
    if kind in ("text", "number"):
        if isinstance(value, (dict, list)):
            at.error(f"takes one value, not {kind_of(value)}.")
            return None
        if kind == "number":
            return _number(value)
        return value if isinstance(value, (str, bool)) else at.text(value) or None
    if kind in LIST_KINDS or (kind is None and isinstance(value, list)):
        return _items(flag, value, at)
    if isinstance(value, str) and kind:
        value = _json(value, at) if value.lstrip().startswith(("{", "[")) else _number(value)
    elif isinstance(value, str):
        value = _guess(value, at)
    if isinstance(value, dict) and kind and flag.endswith("-config") and flag not in flags.FREE_FORM:
        return {key.replace("-", "_"): item for key, item in value.items()}
    return value


def _items(flag: str, value: Any, at: Place) -> list[Any]:
    kind, sizes = flags.KINDS.get(flag), flag == "cudagraph-capture-sizes"
    if isinstance(value, str) and re.fullmatch(r'\s*\[\s*(["{0-9].*)?\]\s*', value, re.DOTALL):
        value = _json(value, at) or []
    elif isinstance(value, str) and (sizes or kind == "commas"):
        value = value.replace(",", " ").split()
    items = [_number(item) if sizes or kind == "commas" else item for _, item in at.each(value)]
    if kind in ("list", None) and len(items) > 1 and any(re.match(r"-(?![0-9]+$)", _word(item)) for item in items):
        at.error("has a value that starts with a dash. Among several values, vLLM takes that for a flag.")
    return items


def _json(text: str, at: Place) -> Any:
    try:
        return keep_nulls(at.screened(json.loads(text)))
    except (ValueError, RecursionError) as error:
        cause = f" ({error.msg} at character {error.pos + 1})" if isinstance(error, json.JSONDecodeError) else ""
        at.error(f"is not valid JSON{cause}. Put single quotes around the JSON, or write it as a YAML mapping.")
        return None


def _number(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) and NUMBER.fullmatch(value) else value


def _guess(text: str, at: Place) -> Any:
    """For a flag that we do not know. Only what vLLM gets back unchanged becomes a number."""
    if text.lower() in ("true", "false"):
        return TRUTHS[text.lower()]
    if re.match(r'\s*\{\s*"', text):
        return _json(text, at)
    return _number(text) if str(_number(text)) == text else text


def _dotted_value(value: Any, at: Place) -> Any:
    """Reads it as vLLM would, since vLLM gets it inside JSON and converts nothing there."""
    if not isinstance(value, str):
        return value
    if SCALED.fullmatch(value):
        return amount(value)
    try:
        return keep_nulls(at.screened(json.loads(value.lower() if value.lower() in TRUTHS else value)))
    except (ValueError, RecursionError):
        return value
