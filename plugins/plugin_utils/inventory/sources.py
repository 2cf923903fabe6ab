"""What a value looked like in its file. Ansible tags each value with its origin, and we read it there again."""

from __future__ import annotations

import ast
import collections
import contextlib
import functools
import re
from pathlib import Path
from typing import Any

import yaml
from ansible import context
from ansible._internal._datatag._tags import Origin
from ansible.errors import AnsibleError
from ansible.parsing import vault

Position = tuple[int, int]
NUMBER = re.compile(r"""(?:([\w.-]+)["']?\s*[:=]\s*["']?)?(?<![\w.+-])([-+]?\.?[0-9][\w.+-]{0,40})""")


def origin_of(value: Any) -> Origin | None:
    return Origin.get_tag(value)


def is_encrypted(origin: Origin | None) -> bool:
    return bool(origin and origin.path and vault.is_encrypted(_content(origin.path)))


def spellings(number: float, key: str = "") -> set[str]:
    """Empty if it was computed. JSON and INI do not tell where on a line a value stands, so there can be several."""
    if not (origin := origin_of(number)):
        return set()
    if origin.col_num:
        nodes = (_nodes(text).get(_position(origin)) for text in _texts(origin))
        written = {node.value for node in nodes if isinstance(node, yaml.ScalarNode)}
        return {text for text in written if text == str(number) or _read_as_yaml(text) == number}
    found = [pair for text in _texts(origin) for pair in _numbers(text, origin.line_num).get(repr(number), [])]
    return {text for name, text in found if name == key} or {text for _, text in found}


def truth(parent: Any, key: Any) -> str:
    """The word for a true or false. Those carry no origin, so it is found by their key's or their list's."""
    origin = origin_of(parent if isinstance(parent, list) else key)
    for text in _texts(origin) if origin and origin.col_num else ():
        node = _nodes(text).get(_position(origin))
        if isinstance(parent, list):
            is_same = isinstance(node, yaml.SequenceNode) and len(node.value) == len(parent)
            node = node.value[key] if node and is_same else None
        if isinstance(node, yaml.ScalarNode) and _read_as_yaml(node.value) is parent[key]:
            return str(node.value)
    return ""


def unfolded_size(path: str) -> int:
    """How many values a YAML file has, with each alias counted in full. 0 without aliases."""

    @functools.cache
    def size(node: yaml.Node) -> int:
        if isinstance(node, yaml.MappingNode):
            return 1 + sum(size(value) for _, value in node.value)
        return 1 + (sum(map(size, node.value)) if isinstance(node, yaml.SequenceNode) else 0)

    try:
        return size(root) if "*" in _text(path) and (root := _composed(_text(path))) else 0
    except RecursionError:  # Ansible says what is wrong with it
        return 0


def forget() -> None:
    """For a process that opens a second inventory."""
    _content.cache_clear()
    _text.cache_clear()


def _position(origin: Any) -> Position:
    return origin.line_num - 1, origin.col_num - 1


def _texts(origin: Any) -> list[str]:
    if origin.path:
        return [_text(origin.path)]
    return [str(text) for text in context.CLIARGS.get("extra_vars") or () if text.startswith(("{", "["))]


@functools.cache
def _content(path: str) -> bytes:
    with contextlib.suppress(OSError):
        if Path(path).is_file():  # a pipe cannot be read twice
            return Path(path).read_bytes()
    return b""


@functools.cache
def _text(path: str) -> str:
    content = _content(path)
    if vault.is_encrypted(content):
        with contextlib.suppress(AnsibleError):
            content = vault.VaultLib(vault.VaultSecretsContext.current().secrets).decrypt(content)
    return content.decode(errors="replace")


def _composed(text: str) -> yaml.Node | None:
    try:
        root: yaml.Node | None = yaml.compose(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.YAMLError:
        return None
    return root


@functools.cache
def _nodes(text: str) -> dict[Position, yaml.Node]:
    """Scalars and lists by where they start. At a key's position stands its value."""
    pending, seen = [_composed(text)], set()
    found: dict[Position, yaml.Node] = {}
    while pending:
        if (node := pending.pop()) is None or id(node) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, yaml.MappingNode):
            found.update({(key.start_mark.line, key.start_mark.column): value for key, value in node.value})
            pending += [value for _, value in node.value]
        else:
            found[node.start_mark.line, node.start_mark.column] = node
            pending += node.value if isinstance(node, yaml.SequenceNode) else []
    return found


@functools.cache
def _read_as_yaml(text: str) -> Any:
    with contextlib.suppress(yaml.YAMLError, ValueError):
        return yaml.safe_load(text) if re.fullmatch(r"[\w.:+-]{1,99}", text) else None
    return None


@functools.cache
def _numbers(text: str, line: int | None) -> dict[str, list[tuple[str, str]]]:
    """Each number's keys and spellings, as INI and JSON read them."""
    found = collections.defaultdict(list)
    for key, written in NUMBER.findall("".join(text.splitlines()[line - 1 : line]) if line else text):
        with contextlib.suppress(ValueError, SyntaxError):
            found[repr(ast.literal_eval(written))].append((key, written))
    return found
