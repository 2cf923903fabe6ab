"""The image or wheel, and the packages, that one of vLLM's own recipes asks for."""

from __future__ import annotations

import re
import shlex

from ....module_utils.common.errors import FleetError
from ....module_utils.common.text import numbers
from ...checks import history
from ...checks.recipes import OFFICIAL
from ..paste_context import MISSING, PasteContext, PastedContainer, Scope
from .documents import Section

ANY_VLLM = re.compile(r"vllm(?:\[[\w,-]*\])?")
INSTALL = re.compile(r"(?:uv |python3? -m )?pip3? install |git (?:clone|checkout) ")
NOT_NEEDED = re.compile(r"cd |uv venv|(?:source|\.) \S*activate$")
OMNI_SINCE = (0, 20)  # from then on `vllm serve --omni` hands over to vLLM-Omni


def install(
    recipe: Section, parts: list[Section], words: list[str], is_omni: bool, scope: Scope, context: PasteContext
) -> Scope:
    """`parts` may each name an image or a version, the closest first."""
    ways = recipe.section("model").section("install")
    notes: list[str] = []
    has_docker, has_pip = (ways.values.get(way) is not False for way in ("docker", "pip"))
    image = next(filter(None, map(_image, parts)), "") if has_docker else ""
    bounds = "" if image else _bounds(parts, words, notes)
    if bounds is None and not has_docker:
        notes.append(f"{MISSING}a nightly build of vLLM. Add the index of its nightly wheels to the runtime's indexes.")
    elif not image and (bounds is None or not has_pip):
        image = OFFICIAL + ("nightly" if bounds is None else "latest")
    env, commands = scope.env, [["pip", "install", "vllm"]]
    for text in _dependencies(recipe, bool(image), notes):
        for command in _split(text, context):
            line = " ".join(command)
            if command[0] == "export" and "$" not in line:
                env |= dict(word.partition("=")[::2] for word in command[1:])
            elif INSTALL.match(line) and not re.search(r"--no-build-isolation|/path/to/|\$", line):
                commands.append(command)
            elif not NOT_NEEDED.match(line):
                notes.append(f"{MISSING}a step of the recipe that a runtime cannot take: {line[:200]}")
    if is_omni and not image and not any("vllm-omni" in word for command in commands for word in command):
        commands.append(["pip", "install", "vllm-omni"])
    if image:  # which has its own vLLM
        others = ([word for word in command if not re.match(r"vllm(?![\w-])", word)] for command in commands)
        before = [command for command in others if not re.search(r" install(?: -\S+)*$", " ".join(command))]
        container = PastedContainer(image, [("network", "host"), ("ipc", "host")], before=before)
        if not image.startswith("vllm/"):
            notes.append(f"Changed: the image is {image}, which the recipe names and vLLM does not publish.")
        return scope.child(env, container=container).noting(*notes)
    pinned = re.search(r" vllm==([0-9.]+)", " ".join(word for command in commands for word in command))
    if is_omni and pinned and numbers(pinned[1]) < OMNI_SINCE:
        notes.append(f"{MISSING}a vLLM that takes --omni. The recipe pins {pinned[1]}; choose 0.20.0 or newer.")
    for command in commands:
        context.installs.append(([word + (bounds or "") * bool(ANY_VLLM.fullmatch(word)) for word in command], env))
    return scope.child(env).noting(*notes)


def _image(part: Section) -> str:
    """It is a name, or a mapping by vendor or by CUDA version, or one within the other."""
    key = "docker_image"
    while isinstance(part.values.get(key), dict):
        part = part.section(key)
        key = next((name for name in ("nvidia", "cu130") if name in part.values), "cu129")
    return part.text(key)


def _bounds(parts: list[Section], words: list[str], notes: list[str]) -> str | None:
    """The releases that will do, as in >=0.20.0. None if only a nightly build will."""
    given = [text for part in parts if (text := part.text("min_vllm_version").removeprefix("v"))]
    if wrong := [text for text in given if not re.fullmatch(r"nightly|[0-9]{1,3}(\.[0-9]{1,3}){0,3}(rc[0-9])?", text)]:
        raise FleetError(f"The recipe's min_vllm_version should be a version or nightly, not {wrong[0][:40]!r}.")
    least = max(given, key=numbers, default="")
    is_nightly = any(part.values.get("nightly_required") is True for part in parts)
    later = [item for item in history.RELEASES if numbers(item) > numbers(least) or (item == least and not is_nightly)]
    if "nightly" in given or not later or (is_nightly and not least):
        return None
    if is_nightly:
        notes.append(f"Changed: a release after {least} is used instead of the nightly build that the recipe asks for.")
    bounds = [f"{'>' if is_nightly else '>='}{least}"] if least else []
    flags = {re.split(r"[=.\s]", word[2:])[0].replace("_", "-") for word in words if word.startswith("--")}
    removed = sorted((flags & history.releases_by_name("flag").keys()) - history.names("flag", history.NEWEST))
    if removed and (having := [item for item in later if history.names("flag", item).issuperset(removed)]):
        notes.append(f"Changed: vLLM is {having[-1]} at most, the last release that has --{', --'.join(removed)}.")
        bounds.append(f"<={having[-1]}")
    return ",".join(bounds)


def _dependencies(recipe: Section, in_image: bool, notes: list[str]) -> list[str]:
    pip = recipe.section("model").section("install")
    commands = [pip.section("pip").text("command")] if pip.values.get("pip") and not in_image else []
    is_apart = False
    for item in recipe.listed("dependencies", "command"):
        way, command = "docker" if in_image else "pip", item.text("command")
        brands = [item.text("brand")] if isinstance(item.values.get("brand"), str) else item.words("brand")
        if "nvidia" not in map(str.lower, brands or ["nvidia"]) or way not in (item.words("install_modes") or [way]):
            continue
        # The schema has no key for what a client needs. Only the note of the first such step tells.
        is_apart = is_apart or bool(re.search("separate (?:venv|virtual|env)", item.text("note")))
        if is_apart or item.values.get("optional"):
            why = "is for another environment than vLLM's" if is_apart else "is optional"
            notes.append(f"Left out: a step of the recipe that {why}: {' '.join(command.split())[:200]}")
        else:
            commands.append(command)
    return commands


def _split(text: str, context: PasteContext) -> list[list[str]]:
    context.spend(len(text) * (1 + len(text) // 1000))
    lines = [line.strip() for line in re.split(r"&&|\n", text.replace("\\\n", " "))]
    try:
        return [shlex.split(line) for line in lines if line and not line.startswith("#")]
    except ValueError:
        raise FleetError("One of the recipe's dependencies has a command with an open quote.") from None
