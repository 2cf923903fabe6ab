"""Speculation with a model's own layers for multi-token prediction (MTP), where the checkpoint has kept them."""

from __future__ import annotations

import re

from ...module_utils.common.serialize import Data
from ...module_utils.serving.sizing import shape
from ...module_utils.serving.sizing.values import count
from ..checks.model_files import ModelFiles
from ..checks.recipes import Recipe

# The common types among those whose MTP layers vLLM loads. Source: config/speculative.py of vLLM 0.36.0.
FAMILIES = re.compile(
    r"\b(deepseekv3|deepseekv32|deepseekv4|glmmoedsa|glm4moe|glm4moelite|ernie45moe|nemotronh|qwen3next|"
    r"qwen35(moe)?(text)?|exaonemoe|longcatflash|step3p[57])\b"
)
ONE_TOKEN = {"method": "mtp", "num_speculative_tokens": 1}


def choose(files: ModelFiles, recipe: Recipe | None) -> tuple[Data, str]:
    """The speculative-config, and why. Both are empty for a model that never had such layers."""
    model, of_recipe = shape.read(files.pin.config, {}), recipe.mtp if recipe else {}
    if not (of_recipe or (model and count(model.text, "mtp_layers"))):
        return {}, ""
    if not (model and files.tensors):
        return {}, "the names of the checkpoint's tensors are not known, and some copies drop the MTP layers"
    depth = count(model.text, "num_hidden_layers", -1)
    if not re.search(rf'[".](mtp|mtp_layers|nextn)\.|[".](?<!visual\.)layers\.{depth}\.(eh_proj|enorm)', files.tensors):
        return {}, "the model has MTP layers, but this checkpoint has dropped their tensors"
    if of_recipe:
        return dict(of_recipe), "the checkpoint has the MTP tensors, and the number of tokens is the recipe's"
    if recipe or not FAMILIES.search(files.family):
        return {}, "the checkpoint has MTP tensors, but vLLM is not known to use them for this model"
    return dict(
        ONE_TOKEN
    ), "the checkpoint has the MTP tensors. More tokens may be faster; `vllm-fleet tune` measures that"
