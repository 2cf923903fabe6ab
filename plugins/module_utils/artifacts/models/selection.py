"""Which of a repository's or a folder's files vLLM reads. It follows vLLM's default_loader.py."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase

from ...common.errors import FleetError
from ...common.humanize import listed
from ...schema.spec import ModelSpec

# Small files are taken unless they are known to be of no use, because remote code can read anything.
WEIGHTS = (
    "*.safetensors *.bin *.pt *.pth *.ckpt *.gguf *.ggml *.tensors *.onnx *.onnx_data *.onnx.data *.h5 *.msgpack *.ot "
    "*.tflite *.keras *.mlmodel *.nemo *.pb *.engine *.llamafile *.distcp *.index.json *.index.*.json"
)
CLUTTER = (
    ".* */.* *.md *.pdf *.ipynb *.png *.jpg *.jpeg *.gif *.svg *.webp *.mp4 *.mov *.mp3 *.wav *.flac *.zip *.tar *.gz "
    "*.tgz *.whl *.log *.pyc *.parquet *.arrow *.tfevents.* license* notice* trainer_state.json"
)
CLUTTER_FOLDERS = (
    "original onnx openvino coreml metal gguf tflite runs wandb logs assets figures images examples "
    "checkpoint-* global_step* __pycache__"
)
# Weights that particular models load besides the main ones. Numbered folders are sentence-transformers modules.
SIDE_WEIGHTS = "mask_embedding.pt sparse_linear.pt colbert_linear.pt"
SIDE_FOLDERS = "[0-9]*_* adapters/* *-lora mtp* *_tokenizer whisper-* transformer vision_encoder"
TRAINING_STATE = "training_args.bin optimizer.* scheduler.* scaler.pt rng_state*"
TOKENIZERS = "tokenizer* tekken.json vocab.* *.model *.tiktoken"

TRANSFORMERS = "model*.safetensors pytorch_model*.bin"
TRANSFORMERS_TOKENIZER = "tokenizer.json tokenizer_config.json"
MISTRAL = "consolidated*.safetensors"
MISTRAL_INDEX = "consolidated.safetensors.index.json"
SAFETENSORS = ("*.safetensors", "model.safetensors.index.json")
BIN = ("*.bin", "pytorch_model.bin.index.json")
PT = ("*.pt", "")
# For each load format, the weights and their index, in the order that vLLM tries them.
FORMATS = {
    "": [SAFETENSORS, BIN, PT],
    "safetensors": [SAFETENSORS],
    "mistral": [(MISTRAL, MISTRAL_INDEX)],
    "npcache": [BIN],
    "pt": [PT],
    "tensorizer": [("*.tensors", "")],
}
INDEXES = [SAFETENSORS[1], BIN[1], MISTRAL_INDEX]
OTHER_COPY = re.compile(r"(pytorch_)?model(\.(fp|bf)\d+)?(-\d+-of-\d+)?\.\w+")
PRECISION = re.compile(r"\.(fp|bf)\d+(?=[.-])")
SHARD = re.compile(r"(.*-)(\d{1,6})(-of-)(\d{1,6})(\.\w+)")


def select(wanted: ModelSpec, names: Collection[str], read: Callable[[str], str]) -> list[str]:
    """The names to stage; an error if they make no whole model. `read` gives the text of one of INDEXES."""
    included = _included(wanted.include, names)
    useful = [name for name in names if not matches(name, CLUTTER) and not _in_clutter(name)]
    small = [name for name in useful if not matches(name, WEIGHTS)]
    if wanted.content == "tokenizer":
        _require(any(matches(name, TOKENIZERS) for name in small), "tokenizer files", "Name one that has them.")
        return sorted({*small, *included})
    if wanted.content == "config":
        _require("config.json" in names or "params.json" in names, "config.json", "Name one that has it.")
        return sorted(small)
    if wanted.content == "code":
        code = [name for name in names if name.endswith(".py")]
        _require(bool(code), "Python files", "Name the revision that has them in code-revision.")
        return sorted(code)
    if wanted.content == "adapter":
        weights = [name for end in ("safetensors", "bin", "pt") if (name := f"adapter_model.{end}") in names][:1]
        whole = bool(weights) and "adapter_config.json" in names
        _require(whole, "adapter_config.json with adapter_model.safetensors", "Name a LoRA adapter in PEFT's format.")
        return sorted({*small, *weights, *included})

    weights = _main_weights(wanted, names, read)
    side = _side_weights(useful)
    configured = "config.json" in names or ("params.json" in names and any(matches(n, MISTRAL) for n in weights))
    loadable = bool(weights) or wanted.load_format == "dummy" or any(matches(n, WEIGHTS) for n in (*included, *side))
    if not (configured and loadable) and (ggufs := [name for name in names if name.endswith(".gguf")]):
        raise FleetError(
            f"It has only GGUF weights ({listed(ggufs, 3)}). Name a repository with safetensors, "
            "or put one GGUF file on the node and give that file's path as the model."
        )
    if not configured and "adapter_config.json" in names:
        raise FleetError("It is a LoRA adapter. Name its base model as the model, and the adapter in lora-modules.")
    _require(configured, "config.json", "Name a whole model in the Transformers or the Mistral format.")
    kind = f" with load-format {wanted.load_format}" if wanted.load_format not in ("", "hf") else ""
    _require(loadable, f"weights that vLLM can load{kind}", "Name a whole model, or add its weights with `include`.")
    return sorted({*small, *weights, *side, *included})


def other_copy(names: Collection[str], taken: Collection[str]) -> str:
    """Mistral publishes its weights twice. This names the copy that is left out, if there is one."""
    for copy, patterns in (("mistral", MISTRAL), ("hf", TRANSFORMERS)):
        if _has(names, MISTRAL) and _has(names, patterns) and not _has(taken, patterns):
            return copy
    return ""


def matches(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name.lower(), pattern) for pattern in patterns.split())


def series(name: str) -> list[str]:
    """All the shards that belong with this one, or just the name."""
    if not (match := SHARD.fullmatch(name)):
        return [name]
    stem, number, of, count, suffix = match.groups()
    return [f"{stem}{index:0{len(number)}}{of}{count}{suffix}" for index in range(1, int(count) + 1)]


def require_shards(shards: Iterable[str], names: Collection[str], source: str) -> None:
    if missing := [shard for shard in shards if shard not in names]:
        raise FleetError(f"It lacks {listed(missing)} from {source}. Complete it, or name another revision or copy.")


def _require(condition: bool, what: str, fix: str) -> None:
    if not condition:
        raise FleetError(f"It has no {what}. {fix}")


def _has(names: Collection[str], patterns: str) -> bool:
    return any("/" not in name and matches(name, patterns) for name in names)


def _in_clutter(name: str) -> bool:
    return "/" in name and matches(name.partition("/")[0], CLUTTER_FOLDERS)


def _included(patterns: list[str], names: Collection[str]) -> list[str]:
    found = []
    for pattern in patterns:
        hits = [name for name in names if fnmatchcase(name, pattern + "*" if pattern.endswith("/") else pattern)]
        _require(bool(hits), f"file that matches {pattern!r}", "Correct that pattern in `include`, or remove it.")
        found += hits
    return found


def _main_weights(wanted: ModelSpec, names: Collection[str], read: Callable[[str], str]) -> list[str]:
    if wanted.load_format == "dummy":
        return []
    top = [name for name in names if "/" not in name and not matches(name, f".* {TRAINING_STATE} {SIDE_WEIGHTS}")]
    load_format = wanted.load_format
    if _has(top, MISTRAL) and (load_format in ("", "auto") or (load_format == "hf" and _only_mistral_works(top))):
        load_format = "mistral"
    if load_format != "mistral" and _has(top, TRANSFORMERS):
        top = [name for name in top if not matches(name, MISTRAL)]
    for pattern, index in FORMATS.get(load_format, FORMATS[""]):
        found = [name for name in top if matches(name, pattern)]
        if index in names:
            shards = _shards(index, read(index))
            # An index of a format that is not there at all is a leftover.
            if found or any(shard in names for shard in shards):
                require_shards(shards, names, index)
                return [index, *shards, *(name for name in found if not OTHER_COPY.fullmatch(name))]
        elif found:
            found = [name for name in found if not PRECISION.search(name)] or found
            if not any(re.search(r"-0+-of-", name) for name in found):  # counted from 0, a series has no certain end
                require_shards({shard for name in found for shard in series(name)}, names, "a numbered series")
            return found
    return []


def _only_mistral_works(top: list[str]) -> bool:
    """Some of Mistral's repositories have Transformers shards, but not the configuration or tokenizer for them."""
    is_whole = "config.json" in top and _has(top, TRANSFORMERS_TOKENIZER)
    return not _has(top, TRANSFORMERS) or ("params.json" in top and not is_whole)


def _shards(index: str, text: str) -> set[str]:
    try:
        return {posixpath.normpath(name) for name in set(json.loads(text)["weight_map"].values())}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise FleetError(f"Its {index} is not a valid index. Replace it, or name another revision or copy.") from None


def _side_weights(names: list[str]) -> list[str]:
    found = [name for name in names if matches(name, SIDE_WEIGHTS)]
    for folder in {posixpath.dirname(name) for name in names}:
        if matches(folder, SIDE_FOLDERS):
            inside = [name for name in names if posixpath.dirname(name) == folder]
            inside = [name for name in inside if not matches(posixpath.basename(name), TRAINING_STATE)]
            safe = [name for name in inside if matches(name, "*.safetensors *.safetensors.index.json")]
            found += safe or [name for name in inside if matches(name, "*.bin *.pt")]
    return found
