"""vllm-fleet upgrade: newer pins in the service's place, and then for good if they are no worse."""

from __future__ import annotations

import argparse
import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...module_utils.artifacts import builds, kinds
from ...module_utils.artifacts.images.pin import ImagePin
from ...module_utils.common import files, serialize
from ...module_utils.common.errors import FleetError
from ...module_utils.common.humanize import count
from ...module_utils.operations import outdated
from ...module_utils.operations.compare.regression import MOST_STARTS
from ...module_utils.schema import marks
from ...module_utils.schema.validator import choices_hint, shown
from ...module_utils.serving.launch.launch import RUNTIME
from ...module_utils.serving.state import journal
from ..inventory import editing, runtimes, yaml_text
from ..inventory.yaml_text import REMOVED
from ..planning.pins import judged
from ..workflows.operate.compare import also_down
from ..workflows.operate.versions import Answer, Question
from . import playbook, versions
from .changing import is_confirmed, run_with
from .nodes import Nodes
from .outdated import breaks
from .versions import Deployed

HELP = "Move a service to a newer runtime and model revision, if its checks, answers and speed are no worse."
DETAILS = """
  vllm-fleet upgrade coder
  vllm-fleet upgrade coder.runtime --to 0.35.0

It edits the version in the inventory. If other services share the runtime, this one gets a copy of it. It cannot edit
a template or services that a group shares: use --judge-only, and make the edit yourself. A patch that does not apply,
or a mod that fails, ends the upgrade before anything stops.

It takes one host, and no service that spans nodes. The trials go on after Ctrl-C, and the node restores the service.
Idle on-demand services cannot start meanwhile.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "service", metavar="SERVICE", help="a service; SERVICE.runtime or SERVICE.model moves only that"
    )
    versions.add_arguments(parser)
    parser.add_argument(
        "--to", default="", metavar="VERSION", help="the runtime's version, tag or ref (default: the newest)"
    )
    parser.add_argument("--without", action="append", default=[], metavar="NAME", help="drop this patch or mod")
    parser.add_argument(
        "--accept-unknown", action="store_true", help="keep it even if answers or speed cannot be compared"
    )
    parser.add_argument("--judge-only", action="store_true", help="print the verdict, and keep nothing")


def run(arguments: argparse.Namespace) -> int:
    name, __, part = arguments.service.partition(".")
    if part not in ("", RUNTIME, "model") or (part == "model" and (arguments.to or arguments.without)):
        raise FleetError(f"Name {name}, {name}.runtime or {name}.model. --to and --without are for the runtime.")
    nodes, load = Nodes(arguments), versions.load_of(arguments)
    own = versions.deployed(nodes, name)
    without = _without(own, runtimes.of_service(nodes.inventory.variables, own.host, name)[1], arguments.without)
    move = _move(nodes, own, Question(name, load), part or (RUNTIME if arguments.to else ""), arguments.to)
    if not move.update:
        print(f"There is nothing newer for {name} to move to.")
        return 0
    move = replace(move, of_runtime=move.of_runtime | without)
    move.upgraded(own.host, nodes.inventory.variables)  # a mistake in --to shows here
    down = f"{name} on {own.host} is down for 3 or 4 starts, and for up to {2 * MOST_STARTS + 2} if its speed is close."
    print(down + also_down(own.host_config, name))
    if kinds.of(own.pins[RUNTIME]).compiles:
        print("If the new build has too little memory beside them, the node's servers stop while it is made.")
    if edit := None if arguments.judge_only else _edit(nodes, own, move):
        edited = f"{edit.place} is edited, and " if edit.files else ""
        print(f"If it is no worse, {edited}site.yml runs on {own.host}, with any other edits of yours.")
    if not arguments.yes and not is_confirmed():
        return 1
    if edit:
        runtimes.rehearse(edit)
    status, answer = versions.ask(arguments, own.host, move)
    if status or not answer:
        has_additions = any(builds.additions(own.pins[RUNTIME]).values())
        print(f"{name} keeps its pins." + " To go on without a patch or a mod, pass --without NAME." * has_additions)
        return 1
    if not _report(own, answer, arguments.accept_unknown):
        return 1
    return 0 if arguments.judge_only else _apply(arguments, nodes, own, move, answer)


def _move(nodes: Nodes, own: Deployed, move: Question, part: str, to: str) -> Question:
    """It prints what moves, and why the rest does not."""
    name = own.service.name
    for slot in (RUNTIME, *own.service.models):
        kind, pin = RUNTIME if slot == RUNTIME else "model", own.pins[slot]
        if part not in ("", kind):
            continue
        if slot in own.followed:
            print(f"{slot}: it follows the lock of {own.host_config.like}. Upgrade it there, and apply.")
            continue
        found = _named(pin, to) if to else _newest(nodes, own.host, pin)
        if found.status == "not known":
            other = f" To move the rest alone, name {name}.{'model' if slot == RUNTIME else RUNTIME}." * (not part)
            raise FleetError(f"Whether {name} has a newer {slot} is not known. {found.why}{other}")
        is_edited = bool(found.pin and found.pin["wanted"] != pin["wanted"])
        if not found.pin or (is_edited and slot not in (RUNTIME, "model")):
            by_hand = f"{found.newest} is newer. Write that as its revision."
            print(f"{slot}: {found.now} stays. {by_hand if found.pin else found.why or 'It is current.'}")
            continue
        move = replace(move, update=[*move.update, f"{name}.{kind}"])
        print(f"{slot}: {found.now} -> {found.newest}")
        if slot == RUNTIME:
            for line in breaks(own.service, pin, found.pin):
                print(f"  {line}")
            changed = yaml_text.differences(pin["wanted"], found.pin["wanted"])
            move = replace(move, of_runtime={".".join(keys): "" if new is REMOVED else new for keys, new in changed})
        elif is_edited:
            move = replace(move, revision=found.pin["wanted"]["revision"])
    return move


def _newest(nodes: Nodes, host: str, pin: serialize.Data) -> outdated.Update:
    return nodes.call(host, lambda own: own.node.call(outdated.look, pin))


def _named(pin: serialize.Data, to: str) -> outdated.Update:
    if not builds.origin_of(pin):
        raise FleetError("The runtime is a file or a folder of yours, so it has no version for --to to replace.")
    return outdated.Update("newer", outdated.label(pin), to, builds.at(pin, to))


def _without(own: Deployed, runtime: dict[str, Any], dropped: list[str]) -> dict[str, Any]:
    lists = builds.additions(own.pins[RUNTIME])
    known = [name for names in lists.values() for name in names]
    if unknown := set(dropped) - set(known):
        raise FleetError(f"The runtime has no patch or mod {shown(min(unknown))}.{choices_hint(min(unknown), known)}")
    changes = {}
    for keys, names in lists.items():
        if set(names) & set(dropped):
            given = marks.removed(yaml_text.value_at(runtime, keys))
            pairs = zip(names, given if isinstance(given, list) else [given], strict=True)
            changes[".".join(keys)] = [item for name, item in pairs if name not in dropped]
    return changes


def _report(own: Deployed, answer: Answer, accepts_unknown: bool) -> bool:
    """Whether it is no worse."""
    name, found = own.service.name, answer.outcome.judgement
    print("", *_carried(answer.judged.pins[RUNTIME]), sep="\n")
    print(
        f"After {count(len(answer.outcome.trials), 'trial')}: {' '.join(filter(None, [found.detail, found.unknown]))}"
    )
    if found.symptom:
        print(f"The new build {found.symptom}, so {name} keeps its pins. `vllm-fleet bisect` finds where that began.")
    elif found.unknown and not accepts_unknown:
        print(f"The builds could not be compared, so {name} keeps its pins. To upgrade, pass --accept-unknown.")
    else:
        print("It passes its checks, and " + ("nothing showed it to be worse." if found.unknown else "is no worse."))
        return True
    return False


def _carried(pin: serialize.Data) -> Iterator[str]:
    """A patch that does not apply, and a mod that fails, have ended the build before this."""
    known, lists = kinds.load(pin), builds.additions(pin)
    yield from (f"The patch {name} applies." for keys in lists if keys[1] == "patches" for name in lists[keys])
    for mod in known.mods if isinstance(known, ImagePin) else ():
        said = " | ".join(mod.skipped)
        if mod.skipped and not all(re.search("already", line, re.IGNORECASE) for line in mod.skipped):
            yield f"The mod {mod.name} is {'partly ' * bool(mod.changed)}broken: {said}"
        elif mod.changed:
            yield f"The mod {mod.name} applies." + f" A part is already upstream: {said}" * bool(said)
        else:
            yield f"The mod {mod.name} " + (f"is already upstream: {said}" if said else "changes nothing now.")


def _edit(nodes: Nodes, own: Deployed, move: Question) -> editing.Edit:
    revision: yaml_text.Changes = {("revision",): move.revision} if move.revision else {}
    try:
        return runtimes.plan(nodes.inventory, own.host, move.service, move.runtime_changes, revision)
    except FleetError as error:
        raise FleetError(f"{error}\nFor a verdict before you edit it, pass --judge-only.") from None


def _apply(arguments: argparse.Namespace, nodes: Nodes, own: Deployed, move: Question, answer: Answer) -> int:
    nodes.inventory.reload()  # it may have been edited meanwhile
    host = versions.deployed(nodes, own.service.name).host
    edit, number = _edit(nodes, own, move), nodes.call(host, lambda own: own.node.call(journal.read).current.number)
    with tempfile.TemporaryDirectory() as folder:
        files.write_json(path := Path(folder, "judged"), serialize.dump(answer.judged))
        variables = {judged.VARIABLE: str(path)}
        status = run_with(edit, nodes, {host: number}, lambda: playbook.run("site", arguments, host, variables))
    if not status:
        edited = f" and {edit.place} have" if edit.files else " has"
        print(f"The lock{edited} the new build. To go back: vllm-fleet rollback {own.service.name} -l {host}")
    return status
