"""The YAML in a paste: where it is, and what it is."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import yaml

from ....module_utils.common.errors import FleetError
from ....module_utils.schema import flags
from ...config.snippets import PlainLoader, untagged
from ..paste_context import MAX_DEPTH, TOO_DEEP, PasteContext
from ..repair.lines import FENCE, line_at
from ..repair.scanning import straightened

KEY = re.compile(r"(?:- )?(?:[a-z][\w.-]{0,80}|<<):(?:\s|$)")


class Verbatim(PlainLoader):
    """For a reader such as Compose, to which 0.90, `on` and 22:22 are text."""


for _kind in ("int", "float", "bool"):
    Verbatim.add_constructor(f"tag:yaml.org,2002:{_kind}", untagged)


def extent(text: str, start: int) -> int:
    """Where the mapping ends that starts at this line."""
    first, end = line_at(text, start)
    indent = len(first) - len(first.lstrip())
    while end < len(text):
        line, after = line_at(text, end)
        bare = line.lstrip()
        depth = len(line) - len(bare)
        is_inside = depth > indent or (depth == indent and (KEY.match(bare) or bare.startswith(("- ", "]", "}"))))
        is_message = depth == indent and re.match(r"""[\w.-]+: [^"'{\[#]*: """, bare)  # as in `error: cause: ...`
        if FENCE.match(line) or is_message or not (is_inside or not bare or bare.startswith("#")):
            break
        end = after
    return end


def load(text: str, context: PasteContext, loader: type = PlainLoader) -> Any:
    """Raises ValueError, with the cause, for what is not YAML."""
    text = textwrap.dedent(re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(2), text))
    text = straightened(text)
    try:
        measure(text, context)
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        if "nesting" in str(error.problem):
            raise FleetError(TOO_DEEP) from None
        raise ValueError(
            f"its line {error.problem_mark.line + 1 if error.problem_mark else 1} has a syntax error"
        ) from None
    except (yaml.YAMLError, ValueError, TypeError, KeyError, IndexError):
        raise ValueError("it holds a character or a value that YAML refuses") from None


def measure(text: str, context: PasteContext) -> None:
    """Charges for the document as if its aliases were written out."""
    sizes: dict[str, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, PlainLoader):
        before = context.work
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, __ in opened):
                raise FleetError(TOO_DEEP)
            context.spend(sizes.get(event.anchor or "", 0))
        elif isinstance(event, yaml.ScalarEvent):
            context.spend(len(event.value) + 50)
            sizes[event.anchor or ""] = context.work - before
        elif isinstance(event, yaml.CollectionStartEvent):
            context.spend(50)
            opened.append((event.anchor, before))
            if len(opened) > MAX_DEPTH:
                raise FleetError(TOO_DEEP)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, since = opened.pop()
            sizes[anchor or ""] = context.work - since


def mapping(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}


def word(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


@dataclass(frozen=True)
class Section:
    """A mapping in a recipe. What it lacks reads as empty, and a wrong type is an error that names the key."""

    values: dict[Any, Any]
    path: str = ""

    def section(self, key: Any) -> Section:
        return Section(self._get(key, dict, "a mapping") or {}, f"{self.path}{key}.")

    def sections(self) -> dict[str, Section]:
        return {str(key): self.section(key) for key in self.values}

    def first(self, keys: Iterable[str]) -> Section:
        return next((self.section(key) for key in keys if self.values.get(key)), Section({}))

    def listed(self, key: str, short_for: str) -> list[Section]:
        """A list of mappings, in which a text stands for one with only the key `short_for`."""
        items = [{short_for: item} if isinstance(item, str) else item for item in self._get(key, list, "a list") or []]
        return list(Section(dict(enumerate(items)), f"{self.path}{key}.").sections().values())

    def text(self, key: Any) -> str:
        value = self._get(key, (str, int, float), "one value")
        return "" if value is None else word(value)

    def number(self, key: str) -> float:
        value = self._get(key, (int, float), "a number") or 0
        if not 0 <= value < 10**6:
            raise FleetError(f"The recipe's {self.path}{key} should be between 0 and a million.")
        return float(value)

    def words(self, key: str) -> list[str]:
        return [word(item) for item in self._get(key, list, "a list") or [] if item not in (None, "")]

    def variables(self, key: str) -> dict[str, str]:
        given = self.section(key)
        return {str(name): given.text(name) for name, value in given.values.items() if value is not None}

    def _get(self, key: Any, kind: type | tuple[type, ...], described: str) -> Any:
        if (value := self.values.get(key)) is not None and not isinstance(value, kind):
            raise FleetError(f"The recipe's {self.path}{key} should be {described}.")
        return value


def is_config(document: dict[Any, Any]) -> bool:
    """Whether it is a file for `vllm serve --config`."""
    known = [key for key in document if flags.canonical(str(key).partition(".")[0])[0] in flags.KINDS]
    return 2 * len(known) > len(document) and not isinstance(document.get("model"), (dict, list))


def config_words(document: dict[Any, Any]) -> list[str]:
    words = []
    for key, value in document.items():
        if isinstance(value, bool):
            words.append(f"--{key}" if value else f"--no-{key}")
        elif isinstance(value, list) and flags.KINDS.get(flags.canonical(str(key))[0]) not in ("json", "json list"):
            words += [f"--{key}", *map(word, value)] if value else []
        elif value is not None:
            words.append(f"--{key}={word(value)}")
    return words
