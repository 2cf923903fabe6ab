"""From what a user calls a model to its files."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ...module_utils.artifacts.models import config
from ...module_utils.artifacts.models.pin import REPOSITORY, ModelPin
from ...module_utils.common.errors import FleetError
from ...module_utils.schema.spec import ModelSpec, Settings
from ...module_utils.schema.validator import shown
from ..checks import hub_lookup, model_files, recipes
from ..checks.model_files import ModelFiles
from ..config.models import HUB_URL


def spec_of(model: str, revision: Any) -> ModelSpec:
    model, revision = model.strip(), str(revision or "")
    path = Path(os.path.expanduser(model))  # noqa: PTH111 - Path's own raises for an unknown user
    if model and os.path.isdir(path):  # noqa: PTH112 - and this one for a name that is too long
        return ModelSpec(os.path.abspath(path), revision)  # noqa: PTH100 - a link stays as it was typed
    if url := HUB_URL.fullmatch(re.split("[?#]", model)[0]):
        branch = re.match(r"/(?:tree|blob|resolve|commit)/([^/]+)", url[2] or "")
        return ModelSpec(url[1], revision or (unquote(branch[1]) if branch and branch[1] != "main" else ""))
    if model.startswith(("/", "~", ".")):
        raise FleetError(f"{model} is not a folder on this machine. Name the folder that has the model's config.json.")
    if not REPOSITORY.fullmatch(model):
        raise FleetError(
            f"{shown(model) or 'This'} is not a model. "
            "Name a hub repository such as Qwen/Qwen3-8B, its page, or a folder."
        )
    return ModelSpec(model, revision)


def read(spec: ModelSpec, settings: Settings, offline: bool) -> tuple[ModelFiles, str]:
    """The files, or empty ones and the reason."""
    try:
        if spec.is_local:
            files = model_files.of_folder(spec, Path(spec.name))
        else:
            files = hub_lookup.look_up(spec, settings, offline)
    except FleetError as error:
        # A mirror may lack what a recipe shows to exist.
        if not isinstance(error, hub_lookup.NoAnswer) and (spec.revision or not recipes.find(spec.name, [])):
            raise FleetError(f"{spec.name}: {error}.") from None
        return ModelFiles(ModelPin(spec)), str(error).replace("in no lock and ", "")
    if files.flaw and (not (files.pin.config or files.template) or "GGUF" in files.flaw or "LoRA" in files.flaw):
        raise FleetError(f"{spec.name}: {files.flaw}")
    if config.MAIN in files.names and not files.pin.config and not files.flaw:
        files = replace(files, flaw=f"Its {config.MAIN} cannot be read. Copy or download that file again.")
    return files, ""
