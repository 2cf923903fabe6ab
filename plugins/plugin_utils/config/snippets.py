"""Reading a user's YAML, and writing it so that what looks like a template does not become one."""

from __future__ import annotations

import re
from typing import Any

import yaml

TEMPLATE = re.compile(r"\{[{%#]|^#jinja2:")
Base: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class VaultReference(str):
    """A reference to a vault variable: the one kind of text that Ansible is meant to template."""


class PlainLoader(Base):  # type: ignore[misc]
    """Dates, and tags such as !vault or Compose's !override, stay what they look like."""


def untagged(loader: Any, node: yaml.Node) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return loader.construct_scalar(node)
    return loader.construct_sequence(node) if isinstance(node, yaml.SequenceNode) else loader.construct_mapping(node)


for _tag in (None, *(f"tag:yaml.org,2002:{kind}" for kind in ("timestamp", "binary", "set", "omap", "pairs"))):
    PlainLoader.add_constructor(_tag, untagged)


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    is_template = not isinstance(text, VaultReference) and TEMPLATE.search(text)
    style = '"' if isinstance(text, VaultReference) or not text.isprintable() else None
    return dumper.represent_scalar("!unsafe" if is_template else "tag:yaml.org,2002:str", str(text), style)


def _list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    is_short = all(re.fullmatch(r"[\w.-]{1,20}", str(item)) for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_short)


_Dumper.add_multi_representer(str, _text)
_Dumper.add_representer(str, _text)
_Dumper.add_representer(list, _list)


def dump(value: Any, flow: bool = False) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**9, default_flow_style=flow)
