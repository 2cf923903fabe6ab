"""Walking through a paste, and handing each stretch of it to the reader of its kind."""

from __future__ import annotations

import contextlib
import json
import re
import shlex
from dataclasses import dataclass
from functools import partial
from typing import Any

from .forms import commands, compose, docker, documents, llama_swap, recipes, systemd, vllm_recipes
from .paste_context import LAUNCH, MISSING, PasteContext, PastedContainer, Scope, unknown
from .repair import lines
from .repair.lines import line_at
from .repair.scanning import command_at, split_commands
from .shell import branches, doubts
from .shell.expansion import text_of
from .shell.script import Shell
from .shell.statements import Statement, in_lines, in_script


@dataclass
class PasteLine:
    text: str
    kind: str  # code, mention, prose, document, or break: a fence or a #! line
    document: Any = None


def read(text: str, scope: Scope, context: PasteContext, is_script: bool = False) -> None:
    """`is_script` is for what a shell gets as its argument or its input, which has no prose or documents in it."""
    with context.deeper():
        found = [] if is_script else _Splitter(text + "\n", context).split()
        shell, before, notes = Shell(scope, context), len(context.launches), scope.notes
        for script in [in_script(text, context)] if is_script else _scripts(found, context):
            branches.find_launch(shell, partial(Shell.follow, statements=script))
            shell.leaving, shell.output, scope.notes = "", "", notes
        if len(context.launches) == before and shell.functions:
            _call_launchers(shell)
        for line in found:  # last, as their variables may follow them
            for name, entry in compose.services(line.document):
                compose.read(name, entry, scope, context)


def _scripts(found: list[PasteLine], context: PasteContext) -> list[list[Statement]]:
    """An `exit` ends a script, and not the paste: that goes on at a sentence, a fence or a #! line."""
    scripts: list[list[Statement]] = [[]]
    for statement in in_lines([(line.text, line.kind) for line in found], context):
        is_sentence = statement.kind == "prose" and lines.is_sentence(statement.text)
        if scripts[-1] and (is_sentence or statement.kind not in ("code", "prose")) and scripts[-1][-1].kind == "code":
            scripts.append([])
        scripts[-1] += [statement] if statement.text else []
        if statement.text == "exit":  # as from a container's shell
            scripts.append([])
    return scripts


def _call_launchers(shell: Shell) -> None:
    """Functions with a launch in them, in a paste that lacks their call."""
    names = [name for name, body in shell.functions.items() if LAUNCH.search(text_of(body))]
    calls = [branches.Branch(None, "", partial(Shell.call, name=name, arguments=[])) for name in names]
    choose = partial(branches.choose, branches=[*calls, branches.Branch(True)], cause=doubts.FUNCTIONS)
    branches.find_launch(shell, partial(choose, source="".join(names[:1]) + "()"))


class _Splitter:
    def __init__(self, text: str, context: PasteContext) -> None:
        self.text, self.context = text, context
        self.found: list[PasteLine] = []
        self.no_yaml_before = 0
        self.open_cases = 0

    def split(self) -> list[PasteLine]:
        start = 0
        while start < len(self.text):
            line, after = lines.line_at(self.text, start)
            self.context.spend(60)
            bare = line.lstrip()
            if bare.startswith("#!") or lines.FENCE.match(line[:200]):
                self.found.append(PasteLine("", "break"))
            elif bare and (self.found or bare.rstrip() != "---"):  # how a YAML file may start
                after = self._document(start, bare) or self._shell(start + len(line) - len(bare), line, after)
            start = after
        return self.found

    def _document(self, start: int, bare: str) -> int:
        if systemd.START.match(bare):
            entries, end = systemd.unit_at(self.text, start)
            systemd.read(entries, self.context)
            return end
        if START.match(bare):
            return read_dockerfile(self.text, start, self.context)
        if start < self.no_yaml_before or not documents.KEY.match(bare):
            return 0
        end = self.no_yaml_before = documents.extent(self.text, start)
        source = self.text[start:end]
        try:
            typed = documents.load(source, self.context)
            verbatim = documents.load(source, self.context, documents.Verbatim)
        except ValueError as error:
            if source.count("\n") > 3 and re.search(r"(?m)^ *(?:image|command|model):", source):
                self.context.note(f"{MISSING}YAML that cannot be read, since {error}.")
            return 0
        if isinstance(typed, dict) and vllm_recipes.is_recipe(typed):
            vllm_recipes.read(typed, self.context)
        elif isinstance(typed, dict) and llama_swap.is_config(typed):
            llama_swap.read(verbatim, self.context)
        elif isinstance(typed, dict) and recipes.is_recipe(typed):
            recipes.read({**typed, "env": verbatim.get("env")}, self.context)
        elif any(compose.services(verbatim)):
            self.found.append(PasteLine("", "document", document=verbatim))
        elif isinstance(typed, dict) and documents.is_config(typed) and not LAUNCH.search(source):
            self.context.configs.append(documents.config_words(typed))
        else:
            return 0
        return end

    def _shell(self, start: int, line: str, after: int) -> int:
        bare, following = line.lstrip(), lines.line_at(self.text, after)[0]
        is_choice = self.open_cases > 0 and lines.CHOICE.match(bare)
        skipped = 0 if is_choice else self._lead(bare, following)
        start, bare = start + skipped, bare[skipped:]
        kind, lost = "code", ""
        if setting := re.fullmatch(r"\$env:(\w+) ?= ?(.*)", bare):  # PowerShell
            self.found.append(PasteLine(f"export {setting[1]}={setting[2]}", kind))
            return after
        if bare.startswith("#") or not bare.strip():
            return after
        self.open_cases += bool(re.search(r"(?:^|[;&|] *)case .+ in\s*$", bare[-300:])) - bare.startswith("esac")
        lost = "" if is_choice or lines.CODE.match(bare) else lines.lost_start(bare, following)
        within = lines.in_sentence(bare)
        if lost == "docker run " or (lost and within is None):
            kind = "code" if lost == "docker run " or not bare.startswith("-") else "mention"
        elif is_choice or lines.is_command(bare):
            lost = ""
        elif within is not None:
            start, kind, lost = start + within, "mention", ""
        else:
            self.found.append(PasteLine(bare, "prose"))
            return after
        mark = self.text[start - 1 : start]
        if mark in ("`", '"', "'") and (end := self.text.rfind(mark, start, after)) > 0:
            end = self.text.find(mark, start) if mark == "`" else end
            command = command_at(self.text[start:end] + "\n", 0, self.context)[0]
        else:
            command, after = command_at(self.text, start, self.context)
        if lost and not lines.is_of_vllm(lost + command):
            lost, kind = "", "prose"
        elif lost:
            self.context.note(f"Guessed: a command has lost its start, which was taken to be `{lost.strip()}`.")
        if command.strip():
            self.found.append(PasteLine(lost + split_commands(command.strip(), self.context), kind))
        return after

    def _lead(self, bare: str, following: str) -> int:
        """How much of a line is a prompt, a bullet or the start of inline code."""
        prompt = lines.PROMPT.match(bare) or lines.LABEL.match(bare)
        size = prompt.end() if prompt else 0
        if bare.startswith("# ") and bare.rstrip().endswith("\\") and lines.FLAG.match(following.lstrip()):
            size = 2 if LAUNCH.search(bare) else 0  # root's prompt: a comment would go on with another #
        if size and lines.CODE.match(bare, size):
            self.context.note("Repaired: a prompt in front of a command.")
        ticks = re.compile(r"`{1,3}(?:(?:ba)?sh |shell )?(?:\$ )?").match(bare, size)
        is_whole = ticks and re.fullmatch(r"[^`]*`*\W*", bare[ticks.end() : 20_000].rstrip("`. "))
        return ticks.end() if ticks and is_whole else size


# The launch in a Dockerfile, as the base image with that command.

START = re.compile(r"FROM +[^\s]+(?: +(?:AS|as) +\S+)?\s*$|(?:CMD|ENTRYPOINT) +(?:\[|\S*(?:vllm|python))")
INSTRUCTION = re.compile(
    r"(FROM|ENV|ARG|CMD|ENTRYPOINT|RUN|COPY|ADD|WORKDIR|EXPOSE|USER|LABEL|VOLUME|SHELL|HEALTH\w+) "
)


def read_dockerfile(text: str, start: int, context: PasteContext) -> int:
    """Returns where the Dockerfile ends."""
    found: dict[str, list[str]] = {}
    verb, continued = "", False
    while start < len(text):
        line, after = line_at(text, start)
        if (line := line.strip()) and not line.startswith("#"):
            instruction = INSTRUCTION.match(line)
            if line.startswith("```") or not (continued or instruction):
                break
            if instruction and not continued:
                verb, line = instruction[1], line[instruction.end() :]
                found.setdefault(verb, []).append("")
            context.spend(len(found[verb][-1]) // 20 + 50)
            found[verb][-1] += line.removesuffix("\\") + " "
            continued = line.endswith("\\")
        start = after
    env = {}
    for setting in found.get("ENV", []):
        words = _words(setting, context)
        pairs = [word.partition("=")[::2] for word in words] if "=" in setting else [(*words, "", "")[:2]]
        env.update({name: re.sub(r"\$\{?(\w+)\}?", lambda match: unknown(match[1]), value) for name, value in pairs})
    entrypoint, command = (_command("".join(found.get(verb, [])[-1:])) for verb in ("ENTRYPOINT", "CMD"))
    image = "".join("".join(found.get("FROM", [])[-1:]).split()[:1])
    image = image if image and "$" not in image else unknown("IMAGE")
    container = PastedContainer(image, [("network", "host"), *(("entrypoint", word) for word in entrypoint[:1])])
    notes = ["Not carried over: what the Dockerfile adds to its base. See docs/how-to/images.md."]
    if entrypoint or command:
        scope = Scope().child(env).noting(*notes * bool(found.keys() & {"RUN", "COPY", "ADD"}))
        docker.start(container, [*entrypoint[1:], *command], scope, context, commands.run)
    return start


def _command(text: str) -> list[str]:
    with contextlib.suppress(ValueError):
        if isinstance(words := json.loads(text), list):
            return [str(word) for word in words]
    return ["sh", "-c", text] if text else []


def _words(text: str, context: PasteContext) -> list[str]:
    context.spend(len(text) * (1 + len(text) // 10_000))
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()
