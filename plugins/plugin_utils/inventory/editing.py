"""Adding, replacing and removing a host's services, in the file that Ansible takes them from.

edit = editing.plan(inventory, "gpu01", {"coder": {"model": ...}})  # touches nothing, and may refuse
with edit.applied():
    ...  # an exception here puts the files back
"""

from __future__ import annotations

import contextlib
import difflib
import functools
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.utils.vars import transform_to_native_types

from ...module_utils.common.errors import FleetError, explain
from ...module_utils.common.humanize import listed
from ...module_utils.schema.args import read_args
from ...module_utils.schema.merging import merge
from ...module_utils.schema.validator import KeyPath
from ..config.snippets import VaultReference, dump
from ..config.uploads import inventory_folder
from . import user_files, yaml_text
from .definitions import OUTSIDE
from .internals import origin_of
from .loader import Inventory, cause_of
from .user_files import SERVICES
from .yaml_text import REMOVED, Keys, NotEditable, is_same, value_at

Services = Mapping[str, Mapping[str, Any] | None]  # whole entries by name; None removes one
ABSENT = {"state": "absent"}


@dataclass
class FileEdit:
    path: Path
    before: str
    after: str
    existed: bool
    entries: list[Keys] = field(default_factory=list)  # the services that it touches

    def undo(self) -> None:
        """What the user has edited in the meantime stays."""
        now = user_files.read(self.path)
        if now == self.before:
            return
        if now != self.after:
            user_files.save(self.path, self._undone_in(now))
        elif self.existed:
            user_files.save(self.path, self.before)
        else:
            self.path.unlink()

    def _undone_in(self, text: str) -> str:
        before, after, now = map(yaml_text.load, (self.before, self.after, text))
        if not all(is_same(value_at(now, keys), value_at(after, keys)) for keys in self.entries):
            raise NotEditable("You have edited the same service since.")
        back = {keys: value_at(before, keys) for keys in self.entries}
        wanted = yaml_text.with_changes(now, back)
        for holder in {keys[:-1] for keys in self.entries}:
            if value_at(before, holder) is REMOVED and not value_at(wanted, holder):  # `{}` would stop services
                wanted = yaml_text.with_changes(wanted, {holder: REMOVED})
        with contextlib.suppress(NotEditable):  # line by line, a removed service gets its comments back
            if is_same(yaml_text.load(merged := _merged_lines(self.after, self.before, text)), wanted):
                return merged
        return yaml_text.edited(text, dict(yaml_text.differences(now, wanted)))


@dataclass
class Edit:
    inventory: Inventory
    files: list[FileEdit]  # empty if the inventory says so already
    expected: dict[str, Any]  # each host's services afterwards
    advice: str  # what to do by hand instead
    followers: list[str] = field(default_factory=list)  # the hosts that vllm_like gives the same change

    @property
    def place(self) -> str:
        """For a message."""
        also = f" (which {listed(self.followers)} will follow at the next apply)" if self.followers else ""
        return listed([_shown(file.path) for file in self.files]) + also

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Inside, the inventory has been read again. After Ctrl-C the edit stays, since a node goes on by itself."""
        with user_files.locked(file.path for file in self.files):
            if changed := [_shown(file.path) for file in self.files if user_files.read(file.path) != file.before]:
                raise _overtaken(listed(changed))
            try:
                for file in self.files:
                    user_files.save(file.path, file.after)
                self._read_back()
            except BaseException:
                self._undo()
                raise
        try:
            yield
        except KeyboardInterrupt:
            if self.files:
                print(
                    f"\nThe edit stays in {self.place}, since a download or a switch may go on without this command. "
                    "Run `vllm-fleet apply` to finish the change.",
                    file=sys.stderr,
                )
            raise
        except Exception:
            self._undo()
            raise

    def _read_back(self) -> None:
        self.inventory.reload()
        if wrong := [host for host in self.expected if not _agree(_read(self.inventory, host), self.expected[host])]:
            raise FleetError(
                f"An edit of {self.place} would not give {listed(wrong)} the intended services, as when a template "
                f"or another file overrides it. Nothing was changed. {self.advice}"
            )

    def _undo(self) -> None:
        for file in self.files:
            try:
                file.undo()
            except (FleetError, OSError) as error:
                names = listed([str(keys[-1]) for keys in file.entries])
                print(f"{_shown(file.path)} still has the edit of {names}. {explain(error)}", file=sys.stderr)
        with contextlib.suppress(FleetError):  # the user may be in the middle of an edit
            self.inventory.reload()


def plan(inventory: Inventory, host: str, services: Services) -> Edit:
    return plan_hosts(inventory, {host: services})


def plan_hosts(
    inventory: Inventory, wanted: Mapping[str, Services], then: str = "run `vllm-fleet apply`", advice: str = ""
) -> Edit:
    """A definition that hosts share is edited only if all of them are to get the same change.

    A refusal gives the edit to make by hand, or else `advice`.
    """
    expected: dict[str, Any] = {host: _read(inventory, host) for host in inventory.hosts}
    known = {host: expected.get(host) for host in wanted}
    by_hand: list[str] = []
    for host, services in wanted.items():
        inventory.require(host)
        now = services_of(inventory, host)
        expected[host] = yaml_text.with_changes(now, {(name,): services[name] or REMOVED for name in services})
        by_hand += _by_hand(host, now, expected[host])
    edit = Edit(inventory, [], expected, advice or "\n".join([f"Make the edit by hand, and {then}.", *by_hand]))
    changes: dict[Path, dict[Keys, Any]] = {}
    entries: dict[Path, list[Keys]] = {}
    path = None
    try:
        edit.followers = [other for host in wanted for other in _follow(inventory, host, expected, wanted)]
        for host in wanted:
            path = None
            if own := _own_changes(inventory, host, expected):
                path, keys = _place(inventory, host, expected)
                changes.setdefault(path, {}).update({(*keys, *inner): value for inner, value in own.items()})
                entries.setdefault(path, []).extend((*keys, inner[0]) for inner in own)
        for path in changes:
            before = user_files.read(path)
            after = yaml_text.edited(before, changes[path])
            edit.files.append(FileEdit(path, before, after, path.exists(), list(dict.fromkeys(entries[path]))))
    except NotEditable as error:
        raise FleetError(f"{f'{_shown(path)}: ' if path else ''}{error} Nothing was changed. {edit.advice}") from None
    if edit.files:
        _require_current(inventory, known)
    return edit


def _require_current(inventory: Inventory, known: Mapping[str, Any]) -> None:
    """A command reads the inventory long before it reads the file that it edits."""
    inventory.reload()
    for host, services in known.items():
        now = _read(inventory, host)
        if not _agree(now, services) and _agree(now, _read(inventory, host)):  # a template may differ each time
            raise _overtaken(f"The {SERVICES} of {host}")


def _overtaken(what: str) -> FleetError:
    return FleetError(f"{what} has just been edited. Nothing was changed. Run the command again.")


def services_of(inventory: Inventory, host: str) -> dict[str, Any]:
    """The entries as they are written, but templated and decrypted, and with those that vllm_like gives."""
    like = _like(inventory, host)
    return _overlaid(services_of(inventory, like) if like else {}, _own(inventory, host), bool(like))


def entry_after(inventory: Inventory, host: str, name: str, changes: yaml_text.Changes) -> dict[str, Any]:
    """The whole entry after these changes to the host's own."""
    like = _like(inventory, host)
    own = yaml_text.with_changes(_own(inventory, host).get(name) or {}, changes)
    entry: dict[str, Any] = _overlaid(services_of(inventory, like) if like else {}, {name: own}, bool(like))[name]
    return entry


def _own(inventory: Inventory, host: str) -> dict[str, Any]:
    try:
        services = transform_to_native_types(inventory.variables(host).get(SERVICES) or {}, redact=False)
    except AnsibleError as error:
        raise FleetError(f"{host}: {SERVICES} cannot be read: {cause_of(error)}") from None
    if not isinstance(services, dict):
        raise FleetError(f"{host}: {SERVICES} should be a mapping of services by name. Correct it first.")
    return services


def _read(inventory: Inventory, host: str) -> dict[str, Any] | None:
    """Another host's mistake is no reason to refuse."""
    try:
        return services_of(inventory, host)
    except FleetError:
        return None


def _like(inventory: Inventory, host: str) -> str:
    chain = [host]
    with contextlib.suppress(AnsibleError):
        while (other := inventory.variables(chain[-1]).get("vllm_like")) in inventory.hosts:
            if other in chain:
                raise FleetError(f"{host}: vllm_like forms a cycle. Correct it first.")
            chain.append(str(other))
    return "".join(chain[1:2])


def _overlaid(inherited: dict[str, Any], own: dict[str, Any], follows: bool) -> dict[str, Any]:
    services = {**inherited, **own}
    for name in inherited.keys() & own.keys():
        if isinstance(own[name], dict) and isinstance(inherited[name], dict):
            whole = {key: own[name][key] for key in ("runtime",) if key in own[name]}
            services[name] = merge(_with_flags(inherited[name]), _with_flags(own[name])) | whole
    return {name: entry for name, entry in services.items() if not (follows and entry is None)}


def _with_flags(entry: Any) -> Any:
    """Flags merge one by one, also where they are written as a command line."""
    if isinstance(entry, dict) and isinstance(entry.get("args"), (str, list)):
        return {**entry, "args": read_args(entry["args"], KeyPath(""))}
    return entry


def _follow(inventory: Inventory, host: str, expected: dict[str, Any], named: Collection[str]) -> Iterator[str]:
    """Passes the change on to the hosts that are like it, unless one would lose a model that it serves."""
    for other in inventory.hosts:
        if expected[other] is None or other in named or _like(inventory, other) != host:
            continue
        old, new = expected[other], _overlaid(expected[host], _own(inventory, other), True)
        decisive = [(name, key) for name in old for key in ("model", "state")]
        if old.keys() - new.keys() or any(value_at(old, keys) != value_at(new, keys) for keys in decisive):
            raise NotEditable(f"{other} has vllm_like: {host}, so it would stop or replace that service too.")
        if not _agree(new, old):
            expected[other] = new
            yield other
            yield from _follow(inventory, other, expected, named)


def _own_changes(inventory: Inventory, host: str, expected: dict[str, Any]) -> dict[Keys, Any]:
    """What must change in the host's own vllm_services."""
    like, own = _like(inventory, host), _own(inventory, host)
    inherited = expected[like] if like else {}
    now, wanted = _overlaid(inherited, own, bool(like)), expected[host]
    changes: dict[Keys, Any] = {}
    for name in {**wanted, **now}:
        old, new = now.get(name, REMOVED), wanted.get(name, REMOVED)
        if name in inherited:
            changes |= _over_inherited(name, _with_flags(inherited[name]), _with_flags(old), _with_flags(new))
        elif new is REMOVED and wanted and any(name in item.value for item in _hidden(inventory, host)):
            changes[(name,)] = ABSENT  # a run takes a missing entry that a group still has for a slip
        else:
            changes |= dict(yaml_text.differences(old, new, (name,)))
    return changes


def _over_inherited(name: str, inherited: Any, old: Any, new: Any) -> dict[Keys, Any]:
    changes = {}
    for keys, value in yaml_text.differences(inherited if old is REMOVED else old, new):
        if value is None and value_at(inherited, keys) is value_at(old, keys) is REMOVED:
            continue
        if keys[:1] == ("runtime",):  # it is replaced as a whole
            keys, value = keys[:1], new.get("runtime", REMOVED)
        changes[(name, *keys)] = None if value is REMOVED and value_at(inherited, keys) is not REMOVED else value
    return changes or ({(name,): REMOVED} if old is REMOVED else {})


def _hidden(inventory: Inventory, host: str) -> list[Any]:
    return inventory.definitions(host).hidden(SERVICES)


def _place(inventory: Inventory, host: str, expected: dict[str, Any]) -> tuple[Path, Keys]:
    found = inventory.definitions(host).strongest(SERVICES)
    if found and found.place.startswith(OUTSIDE):
        raise NotEditable(f"The {SERVICES} of {host} comes from {found.place}, and not from the inventory.")
    if not found or (found.is_shared and found.value == {}):
        if not (folder := inventory_folder(inventory.variables(host))):
            raise NotEditable(f"{host} is in no inventory file. Start one with `vllm-fleet init DIR`.")
        return user_files.host_file_of(Path(folder) / "host_vars", host), (SERVICES,)
    if not isinstance(found.value, Mapping):
        raise NotEditable(f"The {SERVICES} of {host} is a template, in {found.place}.")
    change = functools.partial(_change_of, inventory, expected)
    sharing = [other for other in inventory.hosts if _is_shared(inventory, other, found.place, found.value)]
    if others := [other for other in sharing if expected[other] is not None and change(other) != change(host)]:
        raise NotEditable(
            f"{host} takes its services from {found.place}, so {listed(others)} would change too. "
            f"A {SERVICES} of its own would replace that one, and must repeat the services that stay."
        )
    path = Path(found.path)
    if not found.owner:
        return path, (SERVICES,)
    kind, name = found.owner.split(" ", 1)
    end = ("hosts", name, SERVICES) if kind == "host" else (name, "vars", SERVICES)
    with contextlib.suppress(NotEditable):
        if path.is_file() and len(places := list(_ending_in(yaml_text.load(user_files.read(path)), end))) == 1:
            return path, places[0]
    raise NotEditable(f"The {SERVICES} of {found.place} is not plain YAML in a single place.")


def _is_shared(inventory: Inventory, host: str, place: str, value: Any) -> bool:
    """By a group, a range of hosts, an alias, or a link to the same file."""
    theirs = inventory.definitions(host).strongest(SERVICES)
    if not theirs or theirs.place == place:
        return bool(theirs)
    one, other = origin_of(theirs.value), origin_of(value)
    if not (one and other and one.path and other.path and one.col_num):
        return False
    return len({(os.path.realpath(item.path), item.line_num, item.col_num) for item in (one, other)}) == 1


def _change_of(inventory: Inventory, expected: dict[str, Any], host: str) -> dict[Keys, Any]:
    return dict(yaml_text.differences(services_of(inventory, host), expected[host]))


def _ending_in(data: Any, end: Keys, keys: Keys = ()) -> Iterator[Keys]:
    if keys[-len(end) :] == end:
        yield keys
    elif isinstance(data, dict):
        for key, item in data.items():
            yield from _ending_in(item, end, (*keys, key))


def _agree(read: Any, expected: Any) -> bool:
    """A null is as good as no key. What a reference to the vault stands for is not ours to judge."""
    if isinstance(expected, VaultReference):
        return True
    if isinstance(read, Mapping) and isinstance(expected, Mapping):
        one, other = (
            {key: item for key, item in _with_flags(side).items() if item != ABSENT} for side in (read, expected)
        )
        return all(_agree(one.get(key), other.get(key)) for key in {*one, *other})
    if isinstance(read, list) and isinstance(expected, list):
        return len(read) == len(expected) and all(map(_agree, read, expected))
    return is_same(read, expected)


def _by_hand(host: str, now: dict[str, Any], wanted: dict[str, Any]) -> Iterator[str]:
    """Only what changes, since the rest may hold secrets."""
    changes = dict(yaml_text.differences(now, wanted))
    if gone := [".".join(map(str, keys)) for keys, value in changes.items() if value is REMOVED]:
        yield f"Delete {listed(gone)} from the {SERVICES} of {host}{'' if wanted else ', and leave {} there'}."
    if new := {(SERVICES, *keys): value for keys, value in changes.items() if value is not REMOVED}:
        yield f"Add or change these keys for {host}, and keep the others:"
        yield dump(yaml_text.with_changes({}, new)).rstrip()


def _merged_lines(base: str, ours: str, theirs: str) -> str:
    """`theirs`, with those changes from `base` to `ours` whose lines it still has."""
    old, new, result = (text.splitlines(keepends=True) for text in (base, ours, theirs))
    kept = difflib.SequenceMatcher(None, old, result, autojunk=False).get_matching_blocks()
    for kind, start, end, first, last in reversed(difflib.SequenceMatcher(None, old, new, False).get_opcodes()):
        shift = next((block.b - block.a for block in kept if block.a <= start and end <= block.a + block.size), None)
        if kind != "equal" and shift is not None:
            result[start + shift : end + shift] = new[first:last]
    return "".join(result)


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
