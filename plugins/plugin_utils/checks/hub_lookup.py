"""A hub model's files and configuration, on the controller and before any lock pins it."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
from pathlib import Path

from ...module_utils import scripts
from ...module_utils.artifacts.models import config, hub, selection
from ...module_utils.artifacts.models.pin import repository
from ...module_utils.common.errors import FleetError
from ...module_utils.common.serialize import Data
from ...module_utils.schema.spec import ModelSpec, Settings
from . import model_files
from .model_files import ModelFiles

SCRIPT = Path(scripts.__file__).with_name("hub.py")
TIMEOUT = 5
# The rest of vllm_environment, such as a proxy or a certificate's path, is about the node and not about this machine.
HUB_VARIABLES = ("HF_ENDPOINT", "HF_TOKEN", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")
NOT_ASKED = "it is in no lock and not in this machine's Hugging Face cache, and the hub is not asked"


class NotOnHub(FleetError):
    """The hub has answered that it lacks the repository or the revision."""


class NoAnswer(FleetError):
    """The hub cannot be reached, or may not be asked. That holds for every model."""


def look_up(spec: ModelSpec, settings: Settings, offline: bool) -> ModelFiles:
    """From this machine's cache or the hub. Writes nothing."""
    if spec.is_local:
        raise FleetError("it is a folder on the node, which the first run reads")
    if not importlib.util.find_spec("huggingface_hub"):
        raise FleetError("it is in no lock, and looking it up needs `pip install huggingface_hub` on this machine")
    cached = _from_cache(spec)
    if cached and not cached.flaw:
        return cached
    if offline:
        raise NoAnswer(NOT_ASKED)
    given = {name: value for name, value in settings.environment.items() if name in HUB_VARIABLES}
    client = hub.HubClient([sys.executable, SCRIPT], {**os.environ, **given}, settings.hf_token)
    request: Data = {"action": "list", "revision": spec.revision or "main", "read": selection.INDEXES, "waits": []}
    request |= {"try": model_files.NAMES, "largest": config.LARGEST, "timeout": TIMEOUT}
    answer: Data = {}
    try:
        client.ask(spec, request, answer.update, {"PYTHONDONTWRITEBYTECODE": "1"})
    except hub.HubError as error:
        kind = {"repository": NotOnHub, "revision": NotOnHub, "network": NoAnswer, "offline": NoAnswer}.get(
            error.kind, FleetError
        )
        kind = FleetError if error.detail == "HTTP 403" else kind  # a proxy's rule, which says nothing of the model
        raise kind(NOT_ASKED if error.kind == "offline" else f"{error.endpoint} {_reason(error, spec)}") from None
    return model_files.of_listing(spec, answer["commit"], answer["files"], answer["texts"])


def _from_cache(spec: ModelSpec) -> ModelFiles | None:
    from huggingface_hub import constants  # a collection from Galaxy comes without it

    with contextlib.suppress(OSError, ValueError, FleetError):
        if not Path(constants.HF_HUB_CACHE, "models--" + repository(spec).replace("/", "--")).is_dir():
            return None
        from huggingface_hub import snapshot_download  # slow to import

        revision = spec.revision or None
        folder = Path(snapshot_download(repository(spec), revision=revision, local_files_only=True, allow_patterns=[]))
        return model_files.of_folder(spec, folder)
    return None


def _reason(error: hub.HubError, spec: ModelSpec) -> str:
    return {
        "gated": "says that the model is gated: accept its terms, and set vllm_hf_token",
        "token": "rejects the token: correct vllm_hf_token",
        "revision": f"has no revision {spec.revision or 'main'} of it",
        "network": f"cannot be reached ({error.detail})",
    }.get(error.kind, "does not have the model, or it is private: check the name and vllm_hf_token")
