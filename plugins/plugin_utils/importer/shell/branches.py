"""Choosing between a script's branches, and following several where the choice is open.

Each open branch is followed in a copy of the shell. A variable on which the copies differ becomes a doubt.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..paste_context import LAUNCH, PasteContext, PastedLaunch, unknown
from . import doubts
from .expansion import as_text, text_of
from .verbs import MAY_BE_EXPORTED

if TYPE_CHECKING:
    from .script import Shell

# How a script is followed. Each is tried only if those before it find no launch.
AS_BASH, PAST_EXITS, INTO_FALSE_BRANCHES = range(3)
NOT_REACHED = (
    "Changed: without arguments or variables the script starts no server. This is the launch that follows its checks."
)
FALSE_HERE = "Not carried over: what the script sets only under conditions that are false here."


@dataclass
class Branch:
    holds: bool | None  # None if only running the script would tell
    source: str = ""
    run: Callable[[Shell], object] = lambda shell: None


def find_launch(shell: Shell, run: Callable[[Shell], object]) -> None:
    """A launch that the script only starts with an argument or a variable is still the one that it is about."""
    context, before, skipped = shell.context, len(shell.context.launches), len(shell.skipped)
    findings = _findings(shell)
    for manner in (AS_BASH, PAST_EXITS, INTO_FALSE_BRANCHES):
        trial = shell.copy()
        trial.manner, trial.launches_before = manner, before
        run(trial)
        if len(context.launches) > before or len(shell.skipped) == skipped or manner == INTO_FALSE_BRANCHES:
            break
        _restore(findings)
    if manner != AS_BASH and len(context.launches) > before:
        context.note(NOT_REACHED)
    shell.left += trial.left
    _join(shell, [trial], "")


def choose(shell: Shell, branches: Sequence[Branch], source: str, cause: str = doubts.CONDITION) -> None:
    """The first branch that holds is taken. One must."""
    context, before = shell.context, len(shell.context.launches)
    count = next(index for index, branch in enumerate(branches) if branch.holds) + 1
    possible = [branch for branch in branches[:count] if branch.holds is not False]
    others = [branch for index, branch in enumerate(branches) if branch.holds is False or index >= count]
    context.spend(sum(len(branch.source) + 10 for branch in branches))
    shell.skipped += [source] * bool(others)
    if shell.manner == AS_BASH and len(possible) == 1:
        possible[0].run(shell)
    else:
        with context.deeper():
            _follow_several(shell, possible, others, source, cause)
    for branch in others:
        is_left_out = LAUNCH.search(branch.source) and (shell.manner == AS_BASH or len(context.launches) == before)
        if is_left_out or re.search(r"=.{0,200}--[a-z]|\bexport ", branch.source):
            context.note(FALSE_HERE)


def rejoin(shell: Shell, start: int, word: str) -> None:
    """At the place that `return`, `break` or `continue` leads to, with the open branches that went there early."""
    early, shell.left = shell.left[start:], shell.left[:start]
    for one in (shell, *early):
        one.leaving = one.leaving.removeprefix(word).strip()
    if early:
        _join(shell, [shell.copy(), *early], early[0].doubt)


def _follow_several(shell: Shell, possible: list[Branch], others: list[Branch], source: str, cause: str) -> None:
    context, before = shell.context, len(shell.context.launches)

    def follow(branch: Branch, is_false: bool = False) -> tuple[Shell, list[PastedLaunch]]:
        trial = shell.copy()
        if is_false and shell.manner == INTO_FALSE_BRANCHES:
            find_launch(trial, branch.run)
        else:
            branch.run(trial)
        launches, context.launches[before:] = context.launches[before:], []
        return trial, launches

    results = [follow(branch) for branch in possible]
    is_stopped = before == shell.launches_before and all(one.has_stopped and not found for one, found in results)
    is_false = False
    if shell.manner != AS_BASH and is_stopped:
        tried = [follow(branch, True) for branch in others]
        results = [(one, found) for one, found in tried if found or not one.has_stopped] or results
        is_false = True
    elif shell.manner == INTO_FALSE_BRANCHES:
        for branch in (branch for branch in others if shell.may_launch(branch.source)):
            findings = _findings(shell)
            if (result := follow(branch, True))[1]:
                results.append(result)
                is_false = True
            else:
                _restore(findings)
    doubt = doubts.mark(source, doubts.CHOICE if is_false else cause, context)
    launching = [(one, found) for one, found in results if found]
    if any(essence(found) != essence(launching[0][1]) for __, found in launching):
        raise doubts.refusal(doubt, context)
    context.launches += launching[0][1] if launching else []
    shell.left += [early for one, __ in results for early in one.left]
    _join(shell, [one for one, __ in results], doubt)
    if 0 < len(launching) < len(results) and (is_false or launching[0][0].leaving):
        shell.scope.notes += (doubt,)  # a later launch would be in the place of this one


def essence(launches: list[PastedLaunch]) -> list[Any]:
    return [(launch.words, launch.scope.env, launch.scope.container) for launch in launches]


def _join(shell: Shell, trials: list[Shell], doubt: str) -> None:
    alive = [trial for trial in trials if trial.leaving != "exit"] or trials
    leaving = min(trial.leaving for trial in alive)
    for early in (trial for trial in alive if trial.leaving != leaving):
        early.doubt = doubt
        shell.left.append(early)
    first, *rest = (trial for trial in alive if trial.leaving == leaving)
    scope = shell.scope
    vars(scope).update(vars(first.scope))
    shell.leaving, shell.output, shell.functions = leaving, first.output, first.functions
    for trial in rest:
        other = trial.scope
        for name in scope.variables.keys() | other.variables.keys():
            values = [scope.variables.get(name), other.variables.get(name)]
            if values[0] != values[1]:
                _refuse_a_command(values, doubt, shell.context)
                scope.variables[name] = doubt
        scope.variables.update({name + MAY_BE_EXPORTED: doubt for name in scope.exported ^ other.exported})
        scope.exported |= other.exported
        if scope.arguments != other.arguments:
            _refuse_a_command([scope.arguments, other.arguments], doubt, shell.context)
            scope.arguments = [doubt]
        scope.folder = scope.folder if scope.folder == other.folder else unknown("PWD")
        scope.notes = tuple(dict.fromkeys((*scope.notes, *other.notes)))
        shell.output = shell.output if shell.output == trial.output else doubt
        for name, body in trial.functions.items():
            texts = [text_of(node) for node in (body, shell.functions.setdefault(name, body))]
            if texts[0] != texts[1] and any("=" in text or LAUNCH.search(text) for text in texts):
                raise doubts.refusal(doubt, shell.context)


def _refuse_a_command(values: Sequence[str | list[str] | None], doubt: str, context: PasteContext) -> None:
    """A launch that is built in a variable could not be recognised behind the mark."""
    texts = list(map(as_text, values))
    context.spend(sum(map(len, texts)))
    if any(map(LAUNCH.search, texts)):
        raise doubts.refusal(doubt, context)


def _findings(shell: Shell) -> list[tuple[object, str, Any]]:
    """What following a script adds to, so that an attempt can be taken back."""
    found = [
        (holder, name, copy.copy(item))
        for holder in filter(None, (shell.context, shell.scope.container))
        for name, item in vars(holder).items()
        if isinstance(item, (list, dict)) and name != "doubts"
    ]
    shell.context.spend(sum(len(item) for __, __, item in found))
    return found


def _restore(findings: list[tuple[object, str, Any]]) -> None:
    for holder, name, item in findings:
        setattr(holder, name, copy.copy(item))
