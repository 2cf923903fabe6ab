"""Changing values in a YAML file that a person wrote. Every other byte stays, and the result is read back.

YAML libraries that keep comments still rewrite indentation, quotes and line ends, so this splices the text itself.
"""

from __future__ import annotations

import enum
import json
import math
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from ...module_utils.common.errors import FleetError
from ..config.snippets import TEMPLATE, PlainLoader, VaultReference, dump

Keys = tuple[Any, ...]
Changes = Mapping[Keys, Any]  # new values, by the keys that lead to each
BOM, ALIAS = "\ufeff", "alias"


class _Absence(enum.Enum):
    """A plain object would be another one after it has come from a step's process."""

    REMOVED = enum.auto()


REMOVED: Any = _Absence.REMOVED


class NotEditable(FleetError):
    pass


class _Loader(PlainLoader):
    """Tells a template from the same text under !unsafe."""


def _text(loader: Any, node: yaml.Node) -> str:
    text: str = loader.construct_scalar(node)
    return VaultReference(text) if TEMPLATE.search(text) else text


_Loader.add_constructor("tag:yaml.org,2002:str", _text)


class _Composer(yaml.SafeLoader):
    """An alias is a node with its own place in the text."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if not self.check_event(yaml.AliasEvent):
            return super().compose_node(parent, index)
        event = self.get_event()
        return yaml.ScalarNode(ALIAS, event.anchor, event.start_mark, event.end_mark)


def load(text: str) -> dict[Any, Any]:
    if text.removeprefix(BOM).startswith("$ANSIBLE_VAULT"):
        raise NotEditable("The file is encrypted as a whole.")
    try:
        variables = yaml.load(text.removeprefix(BOM), _Loader) or {}
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        place = getattr(error, "problem_mark", None)
        raise NotEditable(f"The file is not valid YAML{f' at line {place.line + 1}' if place else ''}.") from None
    if not isinstance(variables, dict):
        raise NotEditable("The file does not hold a mapping of variables.")
    return variables


def edited(text: str, changes: Changes) -> str:
    """Mappings on the way to a key are made, and one that loses its last key becomes `{}`."""
    if "\r" in text and "\n" not in text:
        return edited(text.replace("\r", "\n"), changes).replace("\n", "\r")
    wanted = with_changes(load(text), changes)
    result = text.removeprefix(BOM)
    try:
        for keys, value in changes.items():
            result = _Text(result).changed(keys, value)
        is_right = is_same(load(result), wanted)
    except (yaml.YAMLError, NotEditable, RecursionError):
        is_right = False
    if not is_right:
        raise NotEditable("This edit would change something else in the file too, as through a YAML anchor.")
    if text and not text.endswith("\n") and is_same(load(bare := result.rstrip("\r\n")), wanted):
        result = bare
    return BOM * text.startswith(BOM) + result


def with_changes(data: Any, changes: Changes) -> Any:
    """A copy. What an alias shares changes only in the named place."""
    for keys, value in changes.items():
        data = _with(data, keys, value)
    return data


def _with(data: Any, keys: Keys, value: Any) -> Any:
    if not keys:
        return value
    if data is not None and not isinstance(data, dict):
        raise NotEditable(f"In the file, what should hold {keys[0]} is a template or a text, and not a mapping.")
    inner = _with((data or {}).get(keys[0]), keys[1:], value)
    return {key: item for key, item in {**(data or {}), keys[0]: inner}.items() if item is not REMOVED}


def value_at(data: Any, keys: Keys) -> Any:
    """REMOVED where there is none."""
    for key in keys:
        data = data.get(key, REMOVED) if isinstance(data, Mapping) else REMOVED
    return data


def differences(old: Any, new: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """The smallest changes. Removals come last, so that a mapping keeps its style by never being empty."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**new, **old}:
            yield from differences(old.get(key, REMOVED), new.get(key, REMOVED), (*keys, key))
    elif not is_same(old, new):
        yield keys, new


def is_same(one: Any, other: Any) -> bool:
    """Stricter than ==, to which true is 1, and a template is its text."""
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(is_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_same, one, other))
    is_equal = one == other or all(isinstance(value, float) and math.isnan(value) for value in (one, other))
    return is_equal and all(isinstance(one, kind) == isinstance(other, kind) for kind in (bool, VaultReference))


class _Text:
    def __init__(self, text: str) -> None:
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self.text = (text or "---") + self.newline * (not text.endswith("\n"))
        spaced = self.text.replace("\t", " ")  # Ansible's parser takes tabs in more places than Python's
        self.root: Any = yaml.compose(spaced, _Composer)
        scanned: Any = yaml.scan(spaced, yaml.SafeLoader)
        self.tokens = [token for token in scanned if token.end_mark.index > token.start_mark.index]

    def changed(self, keys: Keys, value: Any) -> str:
        owner, node, in_flow = None, self.root, False
        for depth, key in enumerate(keys):
            if node is not None and node.tag == ALIAS:
                merging = self._spliced(node.start_mark.index, node.end_mark.index, f"{{<<: *{node.value}}}")
                return _Text(merging).changed(keys, value)
            pairs = node.value if isinstance(node, yaml.MappingNode) else []
            pair = next((pair for pair in reversed(pairs) if pair[0].value == str(key)), None)
            if pair is None and value is REMOVED:
                return self.text
            if pair is None:
                entry = _with(None, keys[depth:], value)
                return self._appended(node, entry) if pairs else self._filled(owner, node, entry, in_flow)
            if depth == len(keys) - 1 and value is REMOVED:
                return self._removed(owner, node, pair)
            in_flow = in_flow or bool(node.flow_style)
            owner, node = pair
        return self._replaced(owner, node, value)

    def _appended(self, mapping: Any, entry: dict[Any, Any]) -> str:
        if mapping.flow_style:
            at = self._last_token(mapping.end_mark.index - 1).end_mark.index
            comma = "" if self.text[at - 1] == "," else " ," if self.text[at - 1] == ":" else ","
            return self._spliced(at, at, f"{comma} {self._inline(entry)[1:-1]}")
        column = mapping.value[0][0].start_mark.column
        at = self._after(mapping, column)
        return self._spliced(at, at, self._block(entry, column))

    def _filled(self, owner: Any, empty: Any, entry: dict[Any, Any], in_flow: bool) -> str:
        """In place of `{}` or null."""
        if empty is None:
            return self.text + self._block(entry, 0)
        start, end = empty.start_mark.index, empty.end_mark.index
        if in_flow or (owner is None and start < end):
            return self._replaced(owner, empty, entry)
        if owner is None:
            return self._spliced(start, start, self._block(entry, 0))
        start, at = len(self.text[:start].rstrip(" \t")), self.text.index("\n", end) + 1
        notes = "".join(f" {note}" for note in re.findall(r"#[^\r\n]*", self.text[start:end]))
        return self._spliced(start, at, notes + self.text[end:at] + self._block(entry, owner.start_mark.column + 2))

    def _replaced(self, owner: Any, node: Any, value: Any) -> str:
        start, end = node.start_mark.index, node.end_mark.index
        is_block = node.style in ("|", ">") if isinstance(node, yaml.ScalarNode) else not node.flow_style
        if not is_block:
            return self._spliced(start, end, " " * (start == end) + self._inline(value))
        colon = self.text.index(":", owner.end_mark.index) + 1
        line = self.text[colon : self.text.index("\n", colon)].rstrip("\r")
        note = found[0] if (found := re.search(r"[ \t]+#.*", line)) else ""
        if value and isinstance(value, (dict, list)):
            new = note + self.newline + self._block(value, owner.start_mark.column + 2)
        else:
            new = f" {self._inline(value)}{note}{self.newline}"
        return self._spliced(colon, self._line_end(node), new)

    def _removed(self, owner: Any, mapping: Any, pair: Any) -> str:
        key, node = pair
        start = key.start_mark.index
        if mapping.flow_style:
            following = next(token for token in self.tokens if token.start_mark.index >= node.end_mark.index)
            if following.id == ",":
                rest = self.text[following.end_mark.index :]
                return self.text[:start] + rest.lstrip(" ")
            before = self._last_token(start)
            if before.id != ",":
                return self._spliced(start, node.end_mark.index, "")
            between = self.text[before.end_mark.index : start].rstrip(" ")
            return self._spliced(before.start_mark.index, node.end_mark.index, between)
        text = self._spliced(start - key.start_mark.column, self._after(node, key.start_mark.column + 1), "")
        if len(mapping.value) > 1 or owner is None:
            return text
        at = self._last_token(start).end_mark.index  # after the colon, or after an anchor
        return f"{text[:at]} {{}}{text[at:]}"

    def _last_token(self, before: int) -> Any:
        return next(token for token in reversed(self.tokens) if token.start_mark.index < before)

    def _line_end(self, node: Any) -> int:
        """A block's own end mark lies past the comments and empty lines that follow it."""
        token = self._last_token(node.end_mark.index)
        end = token.end_mark.index
        if getattr(token, "style", None) in ("|", ">"):
            if token.value.endswith("\n\n"):  # with |+ the empty lines are its own
                return int(end - token.end_mark.column)
            end = len(self.text[:end].rstrip())
        return self.text.index("\n", end) + 1

    def _after(self, node: Any, column: int) -> int:
        """After its last line, and after the comments that follow it and are indented at least this far."""
        end = self._line_end(node)
        comments = re.compile(rf"(?:[ \t]{{{max(column, 1)},}}#[^\n]*\n)*").match(self.text, end)
        return comments.end() if comments else end

    def _block(self, value: Any, column: int) -> str:
        return textwrap.indent(dump(value), " " * column).replace("\n", self.newline)

    def _inline(self, value: Any) -> str:
        try:
            json.loads(self.text)
        except ValueError:
            return dump({"k": value}, flow=True).strip().removeprefix("{k: ")[:-1]
        return json.dumps(value, ensure_ascii=False)

    def _spliced(self, start: int, end: int, new: str) -> str:
        return self.text[:start] + new + self.text[end:]
