"""The parsers, and the flags that a model cannot do without."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ...module_utils.common.text import numbers
from ...module_utils.system.gpus import Gpu
from ..checks import history, parsers, recipes
from ..checks.model_files import ModelFiles
from ..checks.parsers import REASONING, TOOL, Choice
from ..checks.recipes import Recipe
from ..checks.version import Version

TOOLS_ON, TRUST = "enable-auto-tool-choice", "trust-remote-code"
# A base model's recipe also has flags for its checkpoint, which a fine-tune or a quantized copy may not share.
OF_THE_ARCHITECTURE = ("block-size", "runner", "logits-processors", "chat-template-content-format")
FOR_GPUS = ("kv-cache-dtype", "gpu-memory-utilization", "compilation-config", "async-scheduling", "block-size")
OLDER_NAMES = {"glm47": "glm45"}


@dataclass
class Flags:
    args: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)  # also for what is left out

    def set(self, flag: str, value: Any, why: str) -> None:
        """None leaves it out."""
        if value is None:
            self.args.pop(flag, None)
        else:
            self.args[flag] = value
        self.reasons[flag] = f"left out: {why}" if value is None and why else why


def of_model(files: ModelFiles, recipe: Recipe | None, unread: str) -> Flags:
    chosen, given = Flags(), dict(recipe.args) if recipe else {}
    is_own = bool(recipe and not recipe.is_of_base)
    unknown = Choice("", "the chat template was not read")
    found = dict.fromkeys((TOOL, REASONING), unknown) if unread else parsers.of_files(files)
    for flag, choice in found.items():
        if flag in given and (is_own or not files.template):  # a fine-tune's own template says more than its base's
            choice = Choice(given[flag], "from the recipe")
        if flag == TOOL and choice.parser:
            chosen.args[TOOLS_ON] = True
        chosen.set(flag, choice.parser or None, choice.why)
    if recipe and is_own:
        chosen.env = dict(recipe.env)
        chosen.reasons |= dict.fromkeys(recipe.env, "from the recipe")
    for flag, value in given.items():
        if flag not in (TOOLS_ON, TOOL, REASONING, TRUST) and (is_own or flag in OF_THE_ARCHITECTURE):
            chosen.set(flag, value, "from the recipe")
    if str(template := chosen.args.get("chat-template", "")).startswith("examples/"):
        why = f"the recipe's {template} is only in vLLM's source. If tool calls fail, put it beside the inventory"
        chosen.set("chat-template", None, f"{why} and name it")
    if needs_own_code(files):
        chosen.set(TRUST, None, "it is never turned on automatically")
    elif files.has_own_code or (TRUST in given and unread):
        chosen.set(TRUST, None, "it runs the repository's Python. If vLLM asks for it, read that, then add the flag")
    elif TRUST in given:
        chosen.set(TRUST, None, "the recipe has it, but the model's files name no code of their own")
    return chosen


def needs_own_code(files: ModelFiles) -> bool:
    return files.has_own_code and not any(map(recipes.first_release, files.architectures))


def adapt(chosen: Flags, vllm: Version, gpus: list[Gpu]) -> None:
    """To the runtime's release, and to the machine."""
    lacks = f"vLLM {vllm.release} does not have"
    for flag, value in list(chosen.args.items()):
        known = history.names(flag, vllm.release) if flag in (TOOL, REASONING) else ()
        if not vllm.has(flag) and (vllm.is_certain or flag in history.releases_by_name("flag")):
            chosen.set(flag, None, f"{lacks} this flag of the recipe")
        elif known and value not in known and flag == REASONING and OLDER_NAMES.get(value) in known:
            chosen.args[flag] = OLDER_NAMES[value]
        elif known and value not in known and vllm.is_certain:
            chosen.set(flag, None, f"{lacks} {value}, which the model needs")
    if TOOL not in chosen.args:
        chosen.args.pop(TOOLS_ON, None)
    for name in list(chosen.env):
        is_unknown = name.startswith("VLLM_") and name not in history.names("variable", vllm.release)
        if is_unknown or not gpus:
            del chosen.env[name], chosen.reasons[name]
    if not gpus:
        for flag in [flag for flag in chosen.args if flag in FOR_GPUS or flag.endswith("-backend")]:
            chosen.set(flag, None, "the recipe's value is for a GPU")
        chosen.set("enforce-eager", True, "on a CPU, compiling needs g++ and adds minutes to each start")
    elif min(numbers(gpu.compute_capability) for gpu in gpus) < (8, 0):
        for flag in ("dtype", "kv-cache-dtype"):
            if flag in chosen.args:
                chosen.set(flag, None, f"the recipe's {chosen.args[flag]} needs a newer GPU")
