"""From a launch as it was pasted to a service that does the same."""

from __future__ import annotations

import json
import posixpath
import re
from dataclasses import dataclass, field
from typing import Any

from ....module_utils.schema import distributed, file_flags, flags
from ....module_utils.schema.args import NUMBER, REFUSED
from ....module_utils.schema.file_flags import EXAMPLES, IN_MODEL, IN_VLLM
from ....module_utils.schema.merging import JSON_NULL
from ....module_utils.schema.spec import Service
from ....module_utils.schema.validator import NODE_PATH, REPOSITORY, KeyPath
from ....module_utils.serving.launch.launch import KEY_MIDDLEWARE, KEYS_VARIABLE
from ...checks import hardware
from ...config import exposure
from ...config.container import to_container
from ...config.models import HUB_URL
from ..copies import Copy
from ..paste_context import MISSING, PasteContext, Scope, is_known, shown, unknown
from . import container, nodes, variables, volumes
from .additions import Additions
from .arguments import Arguments

DEFAULT_IMAGE = "vllm/vllm-openai"
DEFAULT_CACHES = ("~/.cache/huggingface", "~/.cache/huggingface/hub", "/root/.cache/huggingface")
LLAMA_SWAP = ("0.0.0.0", 8080)
KEYED = (
    "Changed: api_key is auto, because other machines can reach the server and it had no key. Its clients will need "
    "the key that site.yml makes. To keep it open, replace that line with allow_unauthenticated: true."
)
IN_GIB = "gpu-memory-utilization-gb"
FOLDER_FLAGS = re.compile(r"download-dir|allowed-local-media-path")


@dataclass
class Imported:
    name: str
    service: dict[str, Any]  # as in vllm_services
    notes: list[str] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)  # the vault variables that it refers to
    pasted: dict[str, Any] = field(default_factory=dict)  # model, image, args and env, as the paste has them
    hub_caches: list[str] = field(default_factory=list)  # for vllm_hf_caches
    general_notes: list[str] = field(default_factory=list)  # those of the notes that are about no one service
    copies: list[Copy] = field(default_factory=list)  # the files that it names in the inventory's folder

    @property
    def missing(self) -> list[str]:
        return [note for note in self.notes if note.startswith(MISSING)]


def convert(name: str, given: Arguments, scope: Scope, runtime: Any, context: PasteContext) -> Imported:
    """`runtime` is for a launch without an image."""
    notes = [*scope.notes, *given.notes]
    args, env = dict(given.args), scope.env
    if isinstance(middleware := args.get("middleware"), list) and KEY_MIDDLEWARE in middleware:
        args["middleware"] = [item for item in middleware if item != KEY_MIDDLEWARE]
        env = {**env, KEYS_VARIABLE: "", "VLLM_API_KEY": unknown("key")}
    env = variables.without_ours(env) if scope.is_ours or KEYS_VARIABLE in env else env
    own = [value for values in given.secrets.values() for value in values]
    found = variables.sort(env, context.secrets, own, scope.container is not None, notes)
    image = _image(scope, notes)
    pasted = {
        "model": given.model if given.model and is_known(given.model) else None,
        "image": image or None,
        "args": {flag: _reported(flag, value) for flag, value in args.items() if flag not in given.at_home},
        "env": found.given,
    }
    args = {flag: _written(flag, value) for flag, value in args.items() if value != []}
    env = found.kept
    if scope.sparks:
        _share_in_place_of_size(args, notes)
    hosts = nodes.take(args, env, scope, context.setting.nodes, notes) if context.setting.joins_ranks else None
    runtime, options, source, placed, copies = {"image": image} if image else runtime, {}, given.model, {}, []
    if scope.container:
        additions = Additions(scope.container, env, context, notes)
        additions.collect(args, given.model)
        if checkout := context.setting.checkout:
            source, unused = volumes.from_the_hub(given.model, args, scope.container, checkout, notes)
            additions.taken |= unused | volumes.compile_caches(scope.container, notes)
            notes += volumes.left_behind(scope.container, additions.taken, checkout)
        runtime, placed, copies = additions.onto(runtime), additions.flag_files, additions.copies
        options = container.options(scope.container, scope, additions.taken, notes)
    _place(args, options, scope, notes)
    for flag in args.keys() & REFUSED.keys():
        notes.append(f"Not carried over: --{flag}, which {REFUSED[flag]}")
        del args[flag]
    if args.get("served-model-name") == given.model:
        del args["served-model-name"]
    args = placed_file(args, given.model, scope, placed, notes)
    for flag in filter(FOLDER_FLAGS.fullmatch, args):
        if isinstance(args[flag], str) and re.fullmatch(r"[^/\s{][^\s{]*[./]\w+", args[flag]):
            notes.append(f"Not given: the full path for {flag}. The server starts elsewhere, and does not expand ~.")
    caches = container.hub_caches(options.get("volumes", []), env) if options else found.hub_caches
    caches += [env[key] for key in ("HF_HOME", "HF_HUB_CACHE") if not options and env.get(key, "").startswith("/")]
    keys, secret_env, vaulted = _vaulted(name, given, found.secret, notes)
    if not keys and _is_reachable(args, options):
        keys = [exposure.AUTO]
        notes.append(KEYED)
    model = _model(source, scope, options.get("volumes", []), notes)
    if model != given.model and pasted["model"] and "served-model-name" not in args and given.model[0] != "~":
        args["served-model-name"] = given.model  # what its clients ask for
    service = {
        "state": "on_demand" if scope.idle else "",
        "idle": scope.idle,
        "runtime": runtime,
        "model": model,
        "revision": args.pop("revision", None),
        "nodes": hosts,
        "gpus": _gpus(scope, env, notes),
        "user": scope.user if not scope.is_ours or scope.user != "vllm-fleet" else "",
        "api_key": keys[0] if len(keys) == 1 else keys,
        "engine_ports_open_to": _engine_peers(args, notes),
        "args": args,
        "env": env,
        "secret_env": secret_env,
        "container": _tidied(options),
    }
    service = {key: value for key, value in service.items() if value not in (None, "", [], {})}
    caches = [path for path in caches if path not in DEFAULT_CACHES]
    return Imported(name, service, notes, vaulted, pasted, caches, copies=copies)


def _share_in_place_of_size(args: dict[str, Any], notes: list[str]) -> None:
    """A mod of eugr's adds this flag. Only a share counts against the memory that a Spark keeps for itself."""
    if re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)?", size := str(args.get(IN_GIB))):
        args["gpu-memory-utilization"] = share = round(float(size) / hardware.SPARK_GIB[128], 3)
        notes.append(f"Changed: {IN_GIB} {args.pop(IN_GIB)} is gpu-memory-utilization {share} on a Spark.")


def _image(scope: Scope, notes: list[str]) -> str:
    image = scope.container.image if scope.container else ""
    if not is_known(image):
        untagged = image.rpartition(":")[0]
        guess = untagged if is_known(untagged) else ""
        notes.append(f"Not given: the image {shown(image)[:200]}, so {guess or DEFAULT_IMAGE} at latest is used.")
        return guess
    return image


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value, default=lambda item: None if item is JSON_NULL else str(item)))


def _written(flag: str, value: Any) -> Any:
    """In YAML a null would remove its key, so JSON that has one stays text."""
    plain = _plain(value)
    is_single = isinstance(value, list) and len(value) == 1 and flags.KINDS.get(flag) in ("list", "repeated")
    return json.dumps(plain) if plain != value else plain[0] if is_single else plain


def _reported(flag: str, value: Any) -> Any:
    def typed(item: Any) -> Any:
        try:
            is_json = isinstance(item, str) and (NUMBER.fullmatch(item) or re.match(r'\{\s*"|\[\s*["0-9]', item))
            return json.loads(item) if is_json else item
        except (ValueError, RecursionError):
            return item

    value = _plain(value)
    if isinstance(value, list) and flags.KINDS.get(flag) not in ("json", "json list"):
        return typed(value[0]) if len(value) == 1 else [typed(item) for item in value]
    return typed(value)


def _place(args: dict[str, Any], options: dict[str, Any], scope: Scope, notes: list[str]) -> None:
    host, port = args.get("host", "0.0.0.0"), args.get("port", Service.port)
    if options:
        host, port = container.address(options, host, port, notes)
    if scope.idle:
        host, port = LLAMA_SWAP
        notes.append(f"Changed: all models share {host}:{port}, where llama-swap listens by default.")
    elif "host" not in args and host == "0.0.0.0":
        notes.append("Changed: host is 0.0.0.0, as it was by default. Remove it to serve only the node itself.")
    args.update({"host": host, **({"port": port} if port != Service.port or "port" in args else {})})


def _is_reachable(args: dict[str, Any], options: dict[str, Any]) -> bool:
    port = args["port"] if isinstance(args.get("port"), int) else Service.port
    found = Service("", host=str(args["host"]), port=port, args=args, container=to_container(options, KeyPath("")))
    return bool(exposure.opened_by(found))


def _tidied(options: dict[str, Any]) -> dict[str, Any]:
    implied = {
        "network": "bridge" if "ports" in options else "host",
        "ipc": "private" if "shm_size" in options else "host",
    }
    return {key: value for key, value in options.items() if value != [] and implied.get(key) != value}


def _model(model: str, scope: Scope, mounts: list[str], notes: list[str]) -> str:
    if url := HUB_URL.fullmatch(model):
        return url[1]
    placed = model
    if model and not REPOSITORY.fits(model) and not model.startswith(("/", "~/", "{{")):
        rest = re.sub(r"^.*(?:\.\.\.|\u2026)/?", "", model[-1000:])  # the author has cut its start off
        placed = container.on_node(rest, scope.folder)
        if is_known(placed):
            notes.append(f"Guessed: the model's folder is {placed}. Correct it if it is elsewhere.")
    if not placed or not is_known(placed):
        notes.append(f"Not given: the model{f' ({shown(model)[:200]})' if model else ''}. Add it as model.")
        return ""
    targets = [posixpath.normpath(volume.split(":")[1]) for volume in mounts]
    is_mounted = any(f"{placed}/".startswith(f"{target}/") for target in targets)
    if scope.container and placed.startswith("/") and not is_mounted and not scope.is_ours:
        notes.append("Guessed: the model's folder is in no volume, so it is looked for on the node.")
    return placed


def _gpus(scope: Scope, env: dict[str, str], notes: list[str]) -> Any:
    chosen = container.gpus(scope.container, env, notes) if scope.container else None
    if scope.container and scope.is_ours and not scope.container.last("gpus"):
        chosen = []
    if "CUDA_VISIBLE_DEVICES" in env:
        visible = [word for word in re.split(r"[\s,]+", env.pop("CUDA_VISIBLE_DEVICES")) if word not in ("", "-1")]
        inside = {str(index): gpu for index, gpu in enumerate(chosen or [])}  # a container counts from 0
        chosen = visible if chosen is None else [inside[word] for word in visible if word in inside] or chosen
    if chosen is None or "all" in chosen:
        return None
    return [int(gpu) if re.fullmatch("[0-9]{1,3}", gpu) else gpu for gpu in dict.fromkeys(chosen)] or "none"


def _engine_peers(args: dict[str, Any], notes: list[str]) -> list[str]:
    """Ray runs on one machine unless someone has joined others to it. For the other settings, `check` asks."""
    if "ray" not in map(args.get, distributed.BACKEND_FLAGS):
        return []
    notes.append("Changed: the engine's internal ports are closed. List any other Ray nodes in engine_ports_open_to.")
    return ["127.0.0.1"]


def _vaulted(
    name: str, given: Arguments, secret: dict[str, str], notes: list[str]
) -> tuple[list[str], dict[str, str], list[str]]:
    """The keys, the secret variables, and the names in the vault of both."""
    if tokens := given.secrets.get("hf-token"):
        secret = {**secret, "HF_TOKEN": tokens[0]}
    count = len(given.secrets.get("api-key", [])) or int("VLLM_API_KEY" in secret)
    names = [variables.vault_name(f"{name}_api_key{f'_{index + 1}' if index else ''}") for index in range(count)]
    keys: list[str] = [variables.reference(variable) for variable in names]
    notes += [f"Secret: define {variable} as the server's key." for variable in names]
    env: dict[str, str] = {}
    for variable, value in secret.items():
        if variable != "VLLM_API_KEY":
            names.append(variables.vault_name(variable))
            variable = "HF_TOKEN" if variable in variables.HUB_TOKENS else variable  # the download reads this one
            env[variable] = variables.reference(names[-1], is_optional=not is_known(value))
            notes.append(f"Secret: define {names[-1]} for {variable}{'' if is_known(value) else ', if you need it'}.")
    return keys, env, list(dict.fromkeys(names))


# A pasted path starts in its author's working folder. In an inventory it says where the file comes from.

IN_CHECKOUT = re.compile(r"(?:.*/vllm[\w.-]*/|vllm[\w.-]*/|(?:\.\./)*)(examples/.+\.jinja)")


def placed_file(
    args: dict[str, Any], model: str, scope: Scope, placed: dict[str, str], notes: list[str]
) -> dict[str, Any]:
    found = dict(placed)
    for key, value in file_flags.named(args).items():
        if (
            key in placed
            or scope.is_ours
            or value.startswith((IN_MODEL, IN_VLLM))
            or file_flags.is_built_in(key, value)
        ):
            continue
        if key in file_flags.FOLDERS and not value.startswith("."):  # a word such as auto, or a hub repository
            continue
        found[key], note = _place_file(key, posixpath.normpath(value), model, scope)
        notes += [note] if note else []
    return file_flags.replaced(args, found)


def _place_file(key: str, path: str, model: str, scope: Scope) -> tuple[str, str]:
    """With a note. No paste may choose a file of the controller outside .files."""
    name, is_public = posixpath.basename(path), key in file_flags.PUBLIC
    if is_public and (match := IN_CHECKOUT.fullmatch(path)):
        if not scope.container:
            return match[1], f"Guessed: {name} is vLLM's own. If it was edited, write .files/{name}, and put it there."
        if path.startswith(EXAMPLES) and not scope.container.last("workdir"):
            return IN_VLLM + path, ""
    if NODE_PATH.fits(path):
        return path, ""
    if model and not REPOSITORY.fits(model) and path.startswith(folder := posixpath.normpath(model) + "/"):
        return IN_MODEL + path.removeprefix(folder), ""
    if scope.container and (workdir := scope.container.last("workdir")).startswith("/"):
        return posixpath.normpath(f"{workdir}/{path}"), ""
    if not scope.container and (scope.folder != unknown("PWD") or not is_public):
        on_node = container.on_node(path, scope.folder)
        return on_node, f"Guessed: the file of {key} is {on_node} on the node."
    if key in file_flags.PLUGINS and path == name and REPOSITORY.fits(model):  # as model cards have it
        return IN_MODEL + name, f"Guessed: {name} comes with the model. For a file of your own, write .files/{name}."
    if not is_public:
        return path, f"Not given: the full path for {key}."
    return (
        f".files/{name}",
        f"Not given: the file {name}. Put it in the inventory's .files, or write the full path for {key}.",
    )
