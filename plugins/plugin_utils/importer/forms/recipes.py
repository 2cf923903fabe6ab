"""The recipes of sparkrun and of eugr's spark-vllm-docker."""

from __future__ import annotations

import re
from typing import Any

from ....module_utils.schema.args import amount
from ....module_utils.schema.credentials import holds_secret
from ..paste_context import MISSING, PasteContext, PastedContainer, Scope, is_known, unknown
from .documents import config_words, mapping, word

SHORTENED = ("tensor_parallel", "pipeline_parallel", "data_parallel")
TAKEN = ("model", "model_revision", "container", "runtime", "defaults", "env", "command", "mods", "build_args")
HOOKS = ("pre_exec", "executor_config")
DESCRIPTIVE = ("recipe_version", "sparkrun_version", "name", "description", "metadata", "max_nodes", "solo_only")
TOPOLOGY = ("min_nodes", "cluster_only", "mode")
# For the tags that eugr's scripts build. This mirror keeps each day's digest, which eugr's own repository drops.
NIGHTLY = "ghcr.io/spark-arena/dgx-vllm-eugr-nightly"
PUBLISHED = {
    **dict.fromkeys(("vllm-node", "vllm-node-tf5"), f"{NIGHTLY}:latest"),
    "vllm-node-b12x": f"{NIGHTLY}-b12x:latest",
    "vllm-node-mxfp4": "sparkarena/spark-vllm-docker:mxfp4",
}
VARIANTS = {"--tf5": "vllm-node", "--exp-b12x": "vllm-node-b12x", "--exp-mxfp4": "vllm-node-mxfp4"}


def is_recipe(document: dict[Any, Any]) -> bool:
    has_body = isinstance(document.get("command"), str) or isinstance(document.get("defaults"), dict)
    return has_body and bool({"recipe_version", "container", "defaults"} & document.keys())


def read(recipe: dict[Any, Any], context: PasteContext) -> None:
    if "vllm" not in str(recipe.get("runtime") or "vllm").lower():
        context.note("Not carried over: a recipe whose runtime is not vllm.")
        return
    defaults, given = mapping(recipe.get("defaults")), mapping(recipe.get("env"))
    values = {"model": recipe.get("model") or unknown("model"), **defaults}
    used: set[str] = set()
    is_solo = recipe.get("solo_only") is True or recipe.get("max_nodes") == 1 or recipe.get("mode") == "solo"
    lowered = {key: 1 for key in SHORTENED if is_solo and values.get(key, 1) != 1}
    values |= lowered

    def filled(template: str, depth: int = 0) -> str:
        is_doubled = depth == 0 and re.search(r'\{\{\s*\\?"', template)  # eugr's go through Python's format()

        def value(match: re.Match[str]) -> str:
            if not match[1]:
                return match[0][0] if is_doubled else match[0]
            used.add(match[1])
            found = word(values[match[1]]) if values.get(match[1]) is not None else unknown(match[1])
            context.spend(len(found) + 50)
            return filled(found, depth + 1) if depth < 3 else found

        return re.sub(r"\{\{|\}\}|(?<!\$)\{(?:config\.|launch\.)?([A-Za-z_]\w*)\}", value, template)

    env = {str(name): filled(word(value), 1) for name, value in given.items() if value is not None}
    env = {name: re.sub(r"\$\{(\w+)\}", lambda match: unknown(match[1]), value) for name, value in env.items()}
    container = PastedContainer(str(recipe.get("container") or unknown("IMAGE")), [("network", "host")])
    container.options += [("user", str(user))] if (user := mapping(recipe.get("executor_config")).get("user")) else []
    container.mods = [str(mod) for mod in _each(recipe.get("mods"))]
    hooks = [filled(hook, 1) if isinstance(hook, str) else "" for hook in _each(recipe.get("pre_exec"))]
    container.hooks = [hook for hook in hooks if hook and is_known(hook) and not holds_secret(hook)]
    lost = [f"{MISSING}a step of pre_exec that is no plain command. Make it a mod: see docs/how-to/images.md."]
    scope = (
        Scope(container=container, sparks=_least_nodes(recipe)).child(env).noting(*lost * (hooks != container.hooks))
    )
    scope = scope.noting(*(f"Changed: {key} is 1, since the recipe is for one Spark only." for key in lowered))
    scope, before = scope.noting(*_choose_image(container, _each(recipe.get("build_args")))), len(context.launches)
    if recipe.get("command"):
        context.read(filled(str(recipe["command"])), scope, context)
    else:
        used.update(values)
        context.add(config_words({f"{key}_size" if key in SHORTENED else key: values[key] for key in values}), scope)
    unused = [key for key in defaults if key not in used and not (key in SHORTENED and defaults[key] == 1)]
    for launch in context.launches[before:]:
        launch.scope = launch.scope.noting(*_notes(recipe, unused))
        if recipe.get("model_revision") and "--revision" not in launch.words:
            launch.words += ["--revision", str(recipe["model_revision"])]


def _least_nodes(recipe: dict[Any, Any]) -> int:
    is_cluster = recipe.get("cluster_only") is True or recipe.get("mode") == "cluster"
    return max(amount(recipe.get("min_nodes")), 1 + is_cluster)


def _choose_image(container: PastedContainer, build_args: list[Any]) -> list[str]:
    """Returns the notes."""
    tag, options = container.image.removesuffix(":latest"), [str(option) for option in build_args]
    if "/" in tag and not options:
        return []
    if len(options) > 1 or not {*options} <= VARIANTS.keys() or not (options or tag in PUBLISHED):
        how = f" with {' '.join(options)[:200]}" * bool(options)
        return [f"{MISSING}the image {tag[:100]}, which the recipe's own scripts build{how}. Build it on the node."]
    if "/" in tag and not tag.startswith(NIGHTLY):
        return []
    container.published = PUBLISHED[VARIANTS[options[0]] if options else tag]
    return [f"Changed: the image is {container.published}, as {tag} is published. The lock pins its digest."]


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _notes(recipe: dict[Any, Any], unused: list[Any]) -> list[str]:
    notes = []
    left = [str(key) for key in recipe if recipe[key] and key not in (*TAKEN, *HOOKS, *DESCRIPTIVE, *TOPOLOGY)]
    if left := [*left, *(f"executor_config.{key}" for key in mapping(recipe.get("executor_config")) if key != "user")]:
        notes.append(f"Not carried over: the recipe's {', '.join(left)}.")
    if unused:
        notes.append(f"Not carried over: defaults that the command does not use ({', '.join(map(str, unused))}).")
    return notes
