"""Where an inventory defines a variable for a host. Ansible keeps only the strongest definition, and does not merge."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

OUTSIDE = "the play or -e"


@dataclass(frozen=True)
class Definition:
    place: str  # the same in every checkout of the inventory
    value: Any  # not templated
    is_shared: bool = False  # a group's


class Definitions:
    def __init__(self, hostvars: Any, host: str, variables: Mapping[str, Any] | None = None) -> None:
        """`variables` are a task's, which add the play's own to the host's."""
        self._inventory, self._loader = hostvars._inventory, hostvars._loader
        self.host = host
        self.variables: Mapping[str, Any] = hostvars.raw_get(host) if variables is None else variables

    def strongest(self, name: str) -> Definition | None:
        if (value := self.variables.get(name)) is None:
            return None
        same = (item for item in reversed(self._of(name)) if _origin(item.value) == _origin(value))
        return next(same, Definition(OUTSIDE, value))

    def hidden(self, name: str) -> list[Definition]:
        """The mappings that the strongest definition replaces."""
        strongest = self.strongest(name)
        found = [item for item in self._of(name) if item != strongest]
        if strongest and strongest.place != OUTSIDE:
            found += [Definition(strongest.place, value) for value in self._repeated(name, strongest)]
        return [item for item in found if isinstance(item.value, Mapping)]

    def _of(self, name: str) -> list[Definition]:
        found = []
        for variables, owner, is_shared in self._layers:
            if (value := variables.get(name)) is not None:
                path = _origin(value) and _origin(value).path
                file = os.path.relpath(path, self.variables.get("inventory_dir")) if path else "the inventory"
                found.append(Definition(f"{owner} in {file}" if owner else file, value, is_shared))
        return found

    @cached_property
    def _layers(self) -> list[tuple[Mapping[str, Any], str, bool]]:
        """Each set of variables, whose it is where its file does not tell, and whether that is a group."""
        from ansible.inventory.helpers import sort_groups

        host = self._inventory.get_host(self.host)
        layers = []
        for owner in (*sort_groups(host.get_groups()), host):
            kind = "host" if owner is host else "group"
            layers.append((owner.vars, f"{kind} {owner.name}", kind == "group"))
            layers += [(variables, "", kind == "group") for variables in self._files(kind, owner.name)]
        return layers

    def _files(self, kind: str, name: str) -> Iterator[Mapping[str, Any]]:
        for source in map(Path, self._inventory._sources):
            folder = (source if source.is_dir() else source.parent) / f"{kind}_vars"
            for path in self._loader.find_vars_files(os.path.realpath(folder), name):
                yield self._loader.load_from_file(path, cache="all", unsafe=True, trusted_as_template=True) or {}

    def _repeated(self, name: str, strongest: Definition) -> Iterator[dict[str, None]]:
        """The keys of earlier values of the name in the same file of variables, which the parser has dropped."""
        origin = _origin(strongest.value)
        if not (origin and origin.path and {"host_vars", "group_vars"} & set(Path(origin.path).parts)):
            return
        root = yaml.compose(self._loader.get_text_file_contents(origin.path), yaml.SafeLoader)
        for node in [value for key, value in root.value if key.value == name][:-1]:
            if isinstance(node, yaml.MappingNode):
                yield {key.value: None for key, _ in node.value}


def _origin(value: Any) -> Any:
    from ansible._internal._datatag._tags import Origin

    return Origin.get_tag(value)
