"""vLLM's own recipes, by their schema: the checkpoint, flags and variables for the given GPUs.

Source: CONTRIBUTING.md and src/lib/command-synthesis.js of vllm-project/recipes.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

from ....module_utils.common.errors import FleetError
from ....module_utils.common.humanize import GIB
from ....module_utils.common.text import numbers
from ...checks import hardware
from ...checks.recipes import hardware_ids
from ..paste_context import MISSING, PasteContext, Scope, Setting
from . import vllm_recipe_runtime
from .documents import Section

GUIDE = re.compile(r"(?m)^guide: *[|>][-+0-9]{0,2} *\r?\n(?:[ \t].*\n?|\r?\n)*")
TENSOR = "--tensor-parallel-size"
SPARK_GB = 128  # its GPU reports no size
LARGEST_GB = max(mib for __, mib in hardware.GPUS.values()) / 1024
OTHER_VENDORS = re.compile(r"(?i)(?<![a-z])(?:amd|rocm|ascend|xpu|tpu)(?![a-z])")


@dataclass(frozen=True)
class Target:
    """The GPUs as a recipe sees them. Without any, it is some NVIDIA GPU."""

    name: str = "NVIDIA GPUs"
    card: str = ""  # the recipes' name for it, if they have one
    general: tuple[str, ...] = ("nvidia",)  # the closest first
    is_blackwell: bool = True
    is_spark: bool = False
    count: int = 0
    gb_each: int = 0

    @property
    def keys(self) -> tuple[str, ...]:
        return self.card, *self.general, "default"


def is_recipe(document: dict[Any, Any]) -> bool:
    model = document.get("model")
    return (isinstance(model, dict) and "model_id" in model) or {"meta", "model", "variants"} <= document.keys()


def without_guide(text: str) -> str:
    """Its Markdown would be taken for damage to the paste, and its commands for further launches."""
    return GUIDE.sub("", text) if re.search(r"(?m)^model:", text) and "model_id" in text else text


def read(document: dict[Any, Any], context: PasteContext) -> None:
    recipe = Section(document)
    target, model = _target(recipe, context.setting), recipe.section("model")
    strategy = _strategy(recipe, target, len(context.setting.nodes) > 1)
    name, variant, notes = _choose_variant(recipe, target, strategy)
    checkpoint = variant.text("model_id") or model.text("model_id")
    if not checkpoint:
        raise FleetError("The recipe names no model in model.model_id.")
    if is_omni := "omni" in recipe.section("meta").words("tasks") or "omni" in document:
        checkpoint, layers = _omni_layers(recipe, variant, target, checkpoint, notes)
    else:
        layers = _layers(recipe, variant, target, strategy, notes)
        layers += _features(recipe, name, variant, target, strategy, notes)
    words, env = model.words("base_args"), model.variables("base_env")
    for layer in layers:
        words += [word for key in ("args", "extra_args", "vllm_args") for word in layer.words(key)]
        env |= layer.variables("env") | layer.variables("extra_env")
    if files := [word for word in words if re.fullmatch(r"\w[\w./-]*\.ya?ml", word)]:
        notes.append(f"{MISSING}the file {files[0]}. Put it on the node, and write its full path.")
    scope = Scope(sparks=int(target.is_spark)).child(env).noting(*notes)
    exact = variant.section("hardware_overrides").section(target.card)
    scope = vllm_recipe_runtime.install(recipe, [exact, variant, model], words, is_omni, scope, context)
    context.add([checkpoint, *words], scope)


def _target(recipe: Section, setting: Setting) -> Target:
    if not (gpus := list(setting.gpus)):
        return Target()
    general, card = hardware_ids(gpus, list(recipe.section("meta").section("hardware").values))
    count, is_spark = len(gpus) * max(len(setting.nodes), 1), gpus[0].has_unified_memory
    return Target(
        f"{count}x {gpus[0].name}",
        card,
        tuple(filter(None, reversed(general))),
        all(numbers(gpu.compute_capability) >= (10,) for gpu in gpus),
        is_spark,
        2 ** int(math.log2(count)),  # other sizes seldom divide a model's heads
        math.ceil(min(gpu.memory for gpu in gpus) / GIB) or SPARK_GB,
    )


def _strategy(recipe: Section, target: Target, has_nodes: bool) -> str:
    """Tensor parallelism, with expert parallelism if the recipe prefers that."""
    has_experts = recipe.text("default_strategy").endswith("_tep") and target.count > 1
    return f"{'multi' if has_nodes else 'single'}_node_{'tep' if has_experts else 'tp'}"


def _choose_variant(recipe: Section, target: Target, strategy: str) -> tuple[str, Section, list[str]]:
    variants = recipe.section("variants").sections() or {"default": Section({})}
    first = "default" if "default" in variants else next(iter(variants))
    if recipe.section("meta").section("hardware").text(target.card) == "unsupported":
        raise FleetError(f"The recipe says that its model does not run on {target.name}.")
    need = {name: variant.number("vram_minimum_gb") for name, variant in variants.items()}
    # One of the same precision is another model, such as the base model or a smaller one.
    precision = variants[first].text("precision")
    others = [name for name in variants if need[name] and variants[name].text("precision") != precision]
    ordered = [first, *sorted(others, key=lambda name: -need[name])]
    usable = [name for name in ordered if _runs_on(name, variants[name], target)]
    if not usable:
        raise FleetError(f"The recipe has no variant of its model for {target.name}. It has {', '.join(variants)}.")
    room = {name: _tensor_size(recipe, variants[name], target, strategy) * target.gb_each for name in usable}
    fitting = [name for name in usable if need[name] <= room[name] or not target.count]
    name, notes = (fitting or usable)[0], []
    listed = ", ".join(f"{other} ({need[other]:g} GB)" for other in variants if other != name)
    if name != first:
        why = "does not fit" if first in usable else "is not for"
        notes.append(f"Changed: the variant is {name}, as the default {why} {target.name}. The others: {listed}.")
    elif listed:
        notes.append(f"Left out: the recipe's other variants: {listed}.")
    if not target.count:
        notes.append("Guessed: the recipe's defaults for NVIDIA GPUs. Name yours with --hardware to get their flags.")
    if not fitting:
        fix = "Spread it over more Sparks with nodes." if target.is_spark else "Use more GPUs, or a smaller model."
        notes.append(
            f"{MISSING}GPU memory. The recipe asks for {need[name]:g} GB, and gets {room[name]} GB "
            f"on {target.name}. {fix}"
        )
    return name, variants[name], notes


def _runs_on(name: str, variant: Section, target: Target) -> bool:
    demands, cards = variant.section("precision_hardware"), variant.words("supported_hardware")
    generation = demands.text("generation") if demands.values else ""
    if not demands.values and variant.text("precision") in ("nvfp4", "fp4"):
        generation = "blackwell"
    # For a number format, a Spark and an RTX 50 card do count as Blackwell.
    is_of_generation = generation in ("", *target.general) or (generation == "blackwell" and target.is_blackwell)
    is_listed = not cards or not target.count or target.card in cards
    is_nvidia = demands.text("brand").lower() in ("", "nvidia")
    is_foreign = name != "default" and OTHER_VENDORS.search(f"{name} {variant.text('model_id')}")
    return is_of_generation and is_listed and is_nvidia and not is_foreign


def _tensor_size(recipe: Section, variant: Section, target: Target, strategy: str) -> int:
    """0 if neither the recipe nor the hardware tells."""
    if strategy != "single_node_tp":
        return target.count
    for part in (variant, recipe.section("strategy_overrides").section(strategy)):
        is_by_gpu = isinstance(part.values.get("tp"), dict)
        sizes = map(part.section("tp").number, target.keys) if is_by_gpu else [part.number("tp")]
        if size := int(next(filter(None, sizes), 0)):
            return min(size, target.count or size)
    return 1 if 0 < variant.number("vram_minimum_gb") <= target.gb_each else target.count


def _layers(recipe: Section, variant: Section, target: Target, strategy: str, notes: list[str]) -> list[Section]:
    """What goes on top of the base, in order. Of a repeated flag the last counts."""
    tuning, size = (
        recipe.section("strategy_overrides").section(strategy),
        _tensor_size(recipe, variant, target, strategy),
    )
    of_recipe, of_variant, of_strategy = (part.section("hardware_overrides") for part in (recipe, variant, tuning))
    exact = of_variant.section(target.card)
    is_given = TENSOR in [*recipe.section("model").words("base_args"), *variant.words("extra_args")]
    parallel = [TENSOR, size] if size > 1 or (size and (is_given or TENSOR in exact.words("extra_args"))) else []
    if not (size or is_given) and (need := variant.number("vram_minimum_gb")) > LARGEST_GB:
        notes.append(f"{MISSING}tensor-parallel-size. The model needs {need:g} GB, so name the GPUs with --hardware.")
    general = [of_strategy.first(target.general)]  # it replaces the other two
    if not general[0].values:
        general = [of_recipe.first(target.general), of_variant.first(target.general)]
    spread = Section({"args": parallel + ["--enable-expert-parallel"] * strategy.endswith("_tep")})
    return [variant, exact, spread, tuning, *general, of_strategy.section(target.card)]


def _features(
    recipe: Section, variant_name: str, variant: Section, target: Target, strategy: str, notes: list[str]
) -> list[Section]:
    opt_in = recipe.words("opt_in_features") + recipe.section("hardware_opt_in_features").words(target.card)
    asked, layers, left = variant.section("default_modes"), [], []
    for name, feature in recipe.section("features").sections().items():
        is_on = (name in asked.values or name not in opt_in) and strategy in (feature.words("strategies") or [strategy])
        modes = feature.section("modes").sections() or {"": feature}
        allowed = [
            mode
            for mode, part in modes.items()
            if variant_name in (part.words("variants") or [variant_name])
            and "unsupported"
            not in [item.section("hardware").text(key) for item in (feature, part) for key in target.keys]
        ]
        if not (is_on and allowed):
            left.append(name)
            continue
        chosen = modes[
            next(mode for mode in (asked.text(name), feature.text("default_mode"), *allowed) if mode in allowed)
        ]
        override = chosen.section("hardware_overrides").first(target.keys)
        layers.append(override if "args" in override.values else chosen)
        if feature.values.get("companion"):
            notes.append(f"{MISSING}the second process that the recipe's feature {name} needs. Start it yourself.")
    if left:
        notes.append(f"Left out: features that the recipe does not turn on here: {', '.join(left)}.")
    return layers


def _omni_layers(
    recipe: Section, variant: Section, target: Target, checkpoint: str, notes: list[str]
) -> tuple[str, list[Section]]:
    """For vLLM-Omni, which spreads a model by flags of its own. A server does the first of the recipe's tasks."""
    omni, of_variant = recipe.section("omni"), variant.section("hardware_overrides")
    tasks = omni.listed("tasks", "id") or [Section({})]
    parts = [tasks[0], tasks[0].section("hardware_overrides").section(target.card)]
    if any(task.text("model_id") or task.words("extra_args") for task in tasks[1:]):
        notes.append(f"Guessed: the task is {tasks[0].text('id')}, the recipe's first. Others may need other flags.")
    if (own := parts[1].text("model_id") or parts[0].text("model_id")).startswith("/"):
        notes.append(f"{MISSING}the model's folder, which the recipe calls {own}. {checkpoint} is used instead.")
    elif own:
        checkpoint = own
    general = [part.first(target.general) for part in (recipe.section("hardware_overrides"), of_variant)]
    port = omni.text("port")
    last = Section({"args": ["--port", port, "--omni"] if port else ["--omni"]})
    return checkpoint, [variant, *parts, *general, of_variant.section(target.card), last]
