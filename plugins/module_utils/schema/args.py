"""vLLM's flags: from any spelling to one mapping, and from that to the words of a command."""

from __future__ import annotations

import itertools
import json
import re
import shlex
from typing import Any

from . import credentials, flags, marks
from .credentials import KEY_FLAGS, PATH, has_credentials, is_secret_flag
from .marks import Unquoted, Vaulted, cut_from
from .merging import clash, keep_nulls, merge
from .validator import TRUTHS, KeyPath, kind_of

# These become parts of the service, so an abbreviation must not carry one past us.
LIFTED = ("api-key", "hf-token", "host", "model", "port", "revision", "served-model-name")
REFUSED = {
    "config": "would hide flags such as the port and the key from every check. Copy the file's entries into args.",
    "uds": "is not supported, since a server is verified over TCP. Use host and port.",
}
NAMING = (*LIFTED, "tokenizer", "tokenizer-revision", "lora-modules")  # a lock is of no use without these
IN_THE_OPEN = (
    "comes from the vault, but would be in the lock and the server's command, which others can read. "
    "Pass a secret through secret_env, and keep anything else in a file that is not encrypted."
)
TEXT_KEY = re.compile(r"(^|_)(version|revision|ref|tag|name|id|model|path|release)$")
LIST_KINDS = ("list", "json list", "commas", "repeated")
FLAG = re.compile(r"-{0,2}[A-Za-z][\w-]*(\.[^.\s]+){0,8}", re.ASCII)
NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,18})?")
SCALED = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([kmgtKMGT])")


def read_args(value: Any, at: KeyPath) -> dict[str, Any]:
    """Long flag names with typed values. None marks a flag to remove."""
    in_order = isinstance(value, (str, list))  # as on a command line, where the last of two wins
    args: dict[str, Any] = {}
    for written, given in pairs_from_words(value, at) if in_order else pairs_from_mapping(at.mapping(value), at):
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
    value = marks.as_number(value)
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


def _read_flag(written: str, value: Any, at: KeyPath) -> dict[str, Any]:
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
    vaulted = [item for __, item in marks.leaves([written, value]) if isinstance(item, Vaulted)]
    if flag not in KEY_FLAGS and not all(item.is_incidental for item in vaulted):
        at.error(IN_THE_OPEN)
        return {}
    if negated and not path and flags.KINDS.get(flag, "switch") in ("switch", "bare"):
        return {flag: not at.switch(value)}
    if negated or (path and flags.KINDS.get(flag, "json") != "json"):
        at.error(f"is not a valid way to write {flag}. Write {flag}: VALUE, or {flag}: null to remove it.")
        return {}
    if path:
        value = value.split(",") if written.endswith("+") and isinstance(value, str) else _dotted_value(value, at)
        for key in reversed(path):
            value = {key if flag in flags.FREE_FORM else key.replace("-", "_"): value}
    typed = _typed(flag, value, at)
    if flag in KEY_FLAGS:
        return {} if typed is None else {flag: typed}
    if typed is None or _is_refused_secret(flag, typed, bool(vaulted), at):
        return {}
    return {flag: marks.removed(typed)}


def _is_refused_secret(flag: str, value: Any, is_encrypted: bool, at: KeyPath) -> bool:
    """`is_encrypted`: it stands in a file that is encrypted as a whole."""
    if has_credentials(str(value)) if flag in LIFTED else is_secret_flag(flag, value):
        at.error("holds a secret, which would be in the lock and the server's command. Pass it through secret_env.")
    elif is_encrypted and not (flag in NAMING or _is_harmless(flag, value)):
        at.error(IN_THE_OPEN)
    else:
        return False
    return True


def _is_harmless(flag: str, value: Any) -> bool:
    if flag == "speculative-config" and isinstance(value, dict):  # its model is pinned like the others
        value = {key: item for key, item in value.items() if key not in NAMING}
    return credentials.is_harmless_flag(flag, value) or PATH.fullmatch(str(value)) is not None


def _in_json(value: Any, key: str, is_free: bool, at: KeyPath) -> Any:
    """JSON tells text from numbers, and so must its author. `is_free`: vLLM leaves the types to whoever reads it."""
    if isinstance(value, dict):
        return {name: _in_json(item, name, is_free or "extra" in name, at / name) for name, item in value.items()}
    if isinstance(value, list):
        return [_in_json(item, key, is_free, at / index) for index, item in enumerate(value)]
    if not isinstance(value, Unquoted) or (TEXT_KEY.search(key) and not key.endswith("token_id")):
        return value
    if is_free or not value.is_number or re.match("[-+]?0[xb]", value):
        meant = "true or false" if value.is_truth else "a number in its shortest decimal form"
        at.error(f"could be text or not, and YAML would change it. Put it in quotes, or write {meant}.")
    return value.value


def _typed(flag: str, value: Any, at: KeyPath) -> Any:
    kind = flags.KINDS.get(flag)
    if kind in ("switch", "bare"):
        return at.switch(value)
    if isinstance(value, Unquoted) and value.is_truth and (not kind or kind == "json" or flag == "hf-token"):
        at.error(
            f'is a word that YAML reads as true or false. Write "{value}" in quotes, or {str(value.value).lower()}.'
        )
        return None
    if kind == "json" or (not kind and isinstance(value, dict)):
        value = _in_json(value, "", not kind or flag in flags.FREE_FORM or flag.endswith("-kwargs"), at)
    if kind and isinstance(value, bool) and flag != "hf-token":
        at.error("needs a value, not true or false. Put it in quotes if it is text; null removes the flag.")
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


def _items(flag: str, value: Any, at: KeyPath) -> list[Any]:
    kind, sizes = flags.KINDS.get(flag), flag == "cudagraph-capture-sizes"
    if isinstance(value, str) and re.fullmatch(r'\s*\[\s*(["{0-9].*)?\]\s*', value, re.DOTALL):
        value = _json(value, at) or []
    elif isinstance(value, str) and (sizes or kind == "commas"):
        value = value.replace(",", " ").split()
    items = [_number(item) if sizes or kind == "commas" else item for __, item in at.each(value)]
    if kind in ("list", None) and len(items) > 1 and any(re.match(r"-(?![0-9]+$)", _word(item)) for item in items):
        at.error("has a value that starts with a dash. Among several values, vLLM takes that for a flag.")
    return items


def _json(text: str, at: KeyPath) -> Any:
    try:
        return keep_nulls(at.screened(json.loads(text)))
    except (ValueError, RecursionError) as error:
        cause = f" ({error.msg} at character {error.pos + 1})" if isinstance(error, json.JSONDecodeError) else ""
        at.error(f"is not valid JSON{cause}. Put single quotes around the JSON, or write it as a YAML mapping.")
        return None


def _number(value: Any) -> Any:
    value = marks.as_number(value)
    return json.loads(value) if isinstance(value, str) and NUMBER.fullmatch(value) else value


def _guess(text: str, at: KeyPath) -> Any:
    """For a flag that we do not know. Only what vLLM gets back unchanged becomes a number."""
    if text.lower() in ("true", "false"):
        return TRUTHS[text.lower()]
    if re.match(r'\s*\{\s*"', text):
        return _json(text, at)
    return _number(text) if str(_number(text)) == text else text


def _dotted_value(value: Any, at: KeyPath) -> Any:
    """Reads it as vLLM would, since vLLM gets it inside JSON and converts nothing there."""
    if not isinstance(value, str) or isinstance(value, Unquoted):
        return value
    if SCALED.fullmatch(value):
        return amount(value)
    try:
        return keep_nulls(at.screened(json.loads(value.lower() if value.lower() in TRUTHS else value)))
    except (ValueError, RecursionError):
        return value


def flags_in(argv: list[str]) -> dict[str, str]:
    """Each with its first value. A node has only the words, also in the states that earlier releases made."""
    pairs = itertools.pairwise([*argv, ""])
    return {word[2:]: "" if after.startswith("--") else after for word, after in pairs if word.startswith("--")}


# The ways to write `args`, brought to one: pairs of a flag as written and its value.

Pair = tuple[str, Any]


def pairs_from_mapping(mapping: dict[str, Any], at: KeyPath) -> list[Pair]:
    pairs = []
    for key, value in mapping.items():
        flag, attached = _detach(key)
        if attached is not None and value is not None and value is not True:
            (at / key).error("has one value in its key and another after it. Write flag: value.")
        else:
            pairs.append((flag, value if attached is None else attached))
    return pairs


def pairs_from_words(value: Any, at: KeyPath) -> list[Pair]:
    """From one line of text or a list of words, which may start with `vllm serve MODEL`."""
    words = (
        split_words(value, at) if isinstance(value, str) else [word for item in value for word in _words_in(item, at)]
    )
    for command in ("vllm", "serve"):
        words = words[1:] if words[:1] == [command] else words
    groups: list[tuple[str, list[Any]]] = [("model", [])] if words and not _is_flag(words[0]) else []
    for word in words:
        if _is_flag(word):
            flag, attached = _detach(word)
            groups.append((flag, [] if attached is None else [attached]))
        elif isinstance(word, dict) and any(map(_is_flag, word)):
            at.error("mixes a list with flag: value lines. Drop the list's dashes, or write each as --flag=value.")
        else:
            groups[-1][1].append(word)
    return [(flag, values if len(values) > 1 else values[0] if values else True) for flag, values in groups]


def split_words(line: str, at: KeyPath) -> list[str]:
    try:
        return [cut_from(line, word) for word in shlex.split(re.sub(r"\\[ \t\r]*(\n|\Z)", " ", line))]
    except ValueError:
        at.error("has a quote that is never closed.")
        return []


def _words_in(item: Any, at: KeyPath) -> list[Any]:
    """A list's item may hold a flag together with its value."""
    if not _is_flag(item) or not (match := re.fullmatch(r"([^\s=]+)\s+(.+)", item, re.DOTALL)):
        return [item]
    return [match[1], cut_from(item, match[2])] if match[2].startswith(("{", "[")) else split_words(item, at)


def _is_flag(word: Any) -> bool:
    if not isinstance(word, str) or not word.startswith("-"):
        return False
    return word.startswith("--") or re.split(r"[.=\s]", _detach(word)[0])[0][1:] in flags.ALIASES


def _detach(written: str) -> tuple[str, str | None]:
    if match := re.fullmatch(r"(-O)([0-9])|([^\s=]+)(?:=|\s+)(.*)", written.strip(), re.DOTALL):
        return match[1] or match[3], cut_from(written, match[2] or match[4])
    return cut_from(written, written.strip()), None
