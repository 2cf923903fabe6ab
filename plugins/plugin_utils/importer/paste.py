"""Reading a paste: text in, services out."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from ...module_utils.common.errors import FleetError, redact
from ...module_utils.operations.adopt.running import FoundServer
from ...module_utils.schema.credentials import SHORTEST_SECRET, TOKEN, is_secret
from ...module_utils.schema.validator import errors_in
from ..config.exposure import AUTO
from ..config.host import MAX_SERVICES, describe
from ..config.on_demand import respelt
from ..config.service import NAME
from . import segments
from .forms import vllm_recipes
from .paste_context import (
    LAUNCH,
    MISSING,
    TOO_DEEP,
    TOO_MANY,
    PasteContext,
    PastedLaunch,
    Scope,
    Setting,
    is_known,
    shown,
)
from .repair import damage
from .service import arguments, installs, nodes
from .service.conversion import DEFAULT_IMAGE, Imported, convert
from .service.variables import reference
from .shell import doubts

__all__ = ["Imported", "read"]

AS_IT_RUNS = Setting(joins_ranks=False)
ANY_RELEASE = {"wheel": "vllm"}
RELEASE_GUESSED = "Guessed: the runtime is the newest release of vLLM, as the paste names none."
NO_LAUNCH = (
    "The paste holds no launch of vLLM. Paste a `vllm serve` or `docker run` command, a Compose file, a systemd unit, "
    "a --config file or a recipe."
)


def read(text: str, name: str = "", runtime: Any = None, setting: Setting | None = None) -> list[Imported]:
    """`runtime`, a name or a mapping, is for launches without an image."""
    if name and not NAME.fits(name):
        raise FleetError(f"The service should have {NAME.described}.")
    try:
        context = _walk(text, setting or Setting())
        launches = _distinct(context)
        if number := context.setting.launch:
            if launches and not 0 < number <= len(launches):
                raise FleetError(f"--launch should be from 1 to {len(launches)}, the number of launches in the paste.")
            launches = launches[number - 1 : number]
        imported = _services(launches, context, name, runtime)
    except RecursionError:
        raise FleetError(TOO_DEEP) from None
    if context.passed_over:
        context.note(f"Not carried over: other commands ({', '.join(list(context.passed_over)[:20])}).")
    if not imported:
        causes = [note for note in context.notes if note.startswith(("Not carried", "Left out: a container", MISSING))]
        raise FleetError("\n".join([NO_LAUNCH, *_masked(causes[:5], context)]))
    imported[0].notes[:0] = context.notes
    imported[0].general_notes = _masked(list(context.notes), context)
    for entry in imported:
        entry.notes = _masked([*entry.notes, *_objections(entry)], context)
    return imported


def without_undefined_secrets(entry: Imported, variables: Collection[str]) -> Imported:
    """For a service that is to start at once. A paste's secret is its author's, and is never taken over."""
    unknown = [name for name in entry.secrets if name not in variables]
    missing = {reference(name) for name in unknown}
    service, notes = dict(entry.service), [note for note in entry.notes if not note.startswith("Secret: ")]
    keys = service.get("api_key")
    if missing.intersection(keys if isinstance(keys, list) else [keys]):
        service["api_key"] = AUTO
        notes.append("Changed: api_key is auto, so the server gets a new key instead of the one in the paste.")
    if secret_env := service.pop("secret_env", {}):
        left_out = {name: value.split()[1] for name, value in secret_env.items() if value.split()[1] in unknown}
        service |= {"secret_env": rest} if (rest := {n: v for n, v in secret_env.items() if n not in left_out}) else {}
        notes += [f"Not carried over: {name}. Define {left_out[name]} if it is needed." for name in left_out]
    return replace(entry, service=service, notes=notes)


def free_name(name: str, taken: Collection[str]) -> str:
    names = (name if count == 1 else f"{name[:44]}-{count}" for count in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


def holder_name(name: str, service: Mapping[str, Any]) -> str:
    return "an on-demand service" if respelt(service.get("state")) == "on_demand" else name


def stop_on_clash(entry: Imported, ports: dict[str, str]) -> None:
    """`ports` has the holder of each. Launches on one port are alternatives, unless all are on demand."""
    port, own = str(entry.service["args"].get("port", 8000)), holder_name(entry.name, entry.service)
    if entry.service.get("state") != "stopped" and (holder := ports.setdefault(port, own)) != own:
        entry.service = {"state": "stopped"} | {key: value for key, value in entry.service.items() if key != "state"}
        entry.notes.append(f"Changed: {entry.name} is stopped, since {holder} has the same port.")


def _walk(text: str, setting: Setting) -> PasteContext:
    context = PasteContext(segments.read, setting)
    text = damage.repair(vllm_recipes.without_guide(text), context)
    segments.read(text, Scope(folder=setting.start), context)
    if not context.launches and not context.configs:
        prompted = re.sub(r"(?m)^ *# ?(?=(?:[A-Z_]+=\S+ ){0,9}(?:vllm serve|docker run|python3? -m|export ))", "", text)
        if prompted != text and LAUNCH.search(text):
            context.note("Guessed: a # in front of a command is root's prompt.")
            segments.read(prompted, Scope(folder=setting.start), context)
    for idle in context.idle:
        if idle.container and idle.container.is_unread and not idle.container.has_server and context.launches:
            name = f"{idle.name[:100]} " * bool(idle.name)
            context.note(
                f"{MISSING}the container {name}of {idle.container.image[:100]}, whose command shows no launch."
            )
    return context


def _distinct(context: PasteContext) -> list[tuple[arguments.Arguments, Scope]]:
    """With their config files, and without those that only repeat or mention another."""
    configs = [words for words in context.configs if len(words) > 1 or "--model=" in "".join(words)]
    unused = list(context.configs)
    for launch in context.launches:
        words = [part for word in launch.words for part in (word.split("=", 1) if word[:9] == "--config=" else [word])]
        if "--config" in words[:-1] and unused:
            index, config = words.index("--config"), max(unused, key=len) if len(context.launches) == 1 else unused[0]
            first = [word for word in words[:1] if not word.startswith("-")]
            config = [word for word in config if not (first and word.startswith("--model="))]
            launch.words, launch.is_mention = [*first, *config, *words[len(first) : index], *words[index + 2 :]], False
            unused = [] if len(context.launches) == 1 else unused[1:] or unused
            configs = []
    alone = [PastedLaunch(words, Scope(), is_mention="--model=" not in "".join(words)) for words in configs]
    every = [(arguments.read(launch.words, context), launch) for launch in (*context.launches, *alone)]
    models = {given.model for given, launch in every if not launch.is_mention and (given.model or given.args)}
    heads = {given.model for given, __ in every if "nnodes" in given.args and not nodes.is_further_rank(given.args)}
    found: list[tuple[arguments.Arguments, Scope]] = []
    for given, launch in every:
        is_help = {"help", "h"} & given.args.keys() or not (given.model or given.args)
        is_word = not given.args and "/" not in given.model
        is_slight = given.model in models or not given.model or len(given.args) < 2
        is_sentence = is_word and len(launch.words) > 2 and all(map(is_known, launch.words))  # vllm serve hangs here
        if is_help or is_sentence or (launch.is_mention and (is_word or (models and is_slight))):
            context.note("Left out: a mention of a launch, or a fragment of one.")
        elif context.setting.joins_ranks and nodes.is_further_rank(given.args) and given.model in heads:
            context.note("Changed: the commands for the other nodes are made from the first one, and from nodes.")
        elif any(_essence(given, launch.scope) == _essence(*other) for other in found):
            context.note("Left out: a launch that the paste repeats.")
        else:
            doubts.refuse_if_reached(launch, context)
            found.append((given, launch.scope))
    if len(found) > MAX_SERVICES:
        raise FleetError(TOO_MANY)
    return found


def _essence(given: arguments.Arguments, scope: Scope) -> Any:
    return given.model, given.args, scope.env, scope.container


def _services(
    launches: list[tuple[arguments.Arguments, Scope]], context: PasteContext, name: str, runtime: Any
) -> list[Imported]:
    context.secrets |= {value for __, scope in launches for key, value in scope.env.items() if is_secret(key, value)}
    context.secrets = {secret for secret in context.secrets if is_known(secret)}
    installed, notes = installs.runtime_of(context.installs)
    imported: list[Imported] = []
    ports: dict[str, str] = {}
    for given, scope in launches:
        context.spend((len(scope.env) + len(given.args)) * (len(context.secrets) + 50))
        own = free_name(name or _name_for(given, scope), [entry.name for entry in imported])
        if scope.container:
            fallback = runtime or {"image": DEFAULT_IMAGE}
        else:
            fallback, scope = installed or runtime or dict(ANY_RELEASE), scope.noting(*notes)
            if not installed and not runtime:
                scope = scope.noting(RELEASE_GUESSED)
        imported.append(convert(own, given, scope, fallback, context))
        stop_on_clash(imported[-1], ports)
    return imported


def _name_for(given: arguments.Arguments, scope: Scope) -> str:
    served = given.args.get("served-model-name")
    model = re.sub(r"/snapshots/.*", "", given.model).rstrip("/")
    candidates = [scope.name, *(served[:1] if isinstance(served, list) else []), model, "imported"]
    for candidate in map(str, candidates):
        name = re.sub(r"[^a-z0-9_]+", "-", posixpath.basename(candidate).lower()).strip("-_")[:48]
        if scope.is_ours and NAME.fits(candidate):
            return candidate
        if is_known(posixpath.basename(candidate)) and NAME.fits(name) and name not in ("vllm", "model", "models"):
            break
    return name


def _objections(entry: Imported) -> list[str]:
    """What the inventory's reader has against the service. That is for the user to settle."""
    service = dict(
        entry.service, **({"runtime": {"wheel": "vllm"}} if isinstance(entry.service["runtime"], str) else {})
    )
    service["api_key"] = "defined-later"
    service.setdefault("model", "noted/already")
    findings = describe("", {"vllm_services": {entry.name: service}}, ".")[1]
    # The files are not in the inventory yet.
    errors = (item for item in errors_in(findings) if "A relative path starts at the inventory" not in item.message)
    return [f"To fix: {item.key.split('.', 2)[-1]} {item.message}" for item in errors]


def _masked(notes: list[str], context: PasteContext) -> list[str]:
    secrets = [secret for secret in context.secrets if len(secret) >= SHORTEST_SECRET]
    context.spend(len(notes) * len(secrets))
    masked = (TOKEN.sub("********", redact(shown(note), secrets)) for note in dict.fromkeys(notes))
    return ["".join(letter if letter.isprintable() else "?" for letter in note) for note in masked]


# Servers that run on a node, as services: their command is read like a paste, and what they really run goes on top.


def read_running(servers: list[FoundServer]) -> list[Imported]:
    imported: list[Imported] = []
    for server in servers:
        entry = read(server.paste, "", server.runtime, AS_IT_RUNS)[0]
        if (name := free_name(entry.name, [other.name for other in imported])) != entry.name:
            entry = read(server.paste, name, server.runtime, AS_IT_RUNS)[0]
        service = entry.service
        commit = server.revisions.get(service.get("model", ""))
        if commit and "revision" not in service:
            service["revision"] = commit
        if not server.uses_gpus and "CUDA_VISIBLE_DEVICES" not in service.get("env", {}):
            service["gpus"] = "none"
        if server.hf_cache and not entry.hub_caches:
            entry.hub_caches.append(server.hf_cache)
        entry.notes[:0] = [f"Found: {server.label}.", *server.notes]
        imported.append(entry)
    return imported
