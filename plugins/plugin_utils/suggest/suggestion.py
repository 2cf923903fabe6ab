"""The whole service for a model on a machine. The user's flags win, then vLLM's recipe, then the model's files."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...module_utils.artifacts.models.pin import contents
from ...module_utils.common import serialize
from ...module_utils.common.errors import FleetError
from ...module_utils.common.text import numbers
from ...module_utils.schema.args import read_args
from ...module_utils.schema.spec import HostConfig, Service, Settings
from ...module_utils.schema.validator import KeyPath, errors_in
from ...module_utils.serving.sizing import shape, weights
from ...module_utils.serving.sizing.sizing import SizingInput
from ...module_utils.serving.sizing.values import count
from ...module_utils.system.facts import Observed
from ..checks import history, recipes
from ..checks.host import review, sizing_input
from ..checks.model_files import ModelFiles
from ..checks.parsers import TOOL
from ..checks.recipes import Recipe, Variant
from ..checks.version import Version
from ..config.host import describe
from ..planning.pins.planning import Pins, specs_of
from . import flags, placement, source, speculation, speed
from . import runtime as runtimes
from .flags import Flags
from .placement import Placement, Room

SPECULATION = "speculative-config"
RECIPE_MARGIN = 1.2  # a recipe's least memory is this much above the weights
# The least compute capability on which a variant of this precision is worth proposing.
PRECISIONS = {"bf16": (8, 0), "fp8": (8, 0), "mxfp8": (10, 0), "nvfp4": (10, 0), "mxfp4": (8, 0), "fp4": (10, 0)}


@dataclass(frozen=True)
class Surroundings:
    """What a new service finds on its host."""

    services: Sequence[SizingInput] = ()  # a Spark's with their default shares
    runtimes: Mapping[str, Any] = field(default_factory=dict)  # vllm_runtimes
    folder: str = "."  # the inventory's
    reserve_gib: int | None = None  # spark_reserve_gib

    def service(self, name: str) -> Service | None:
        return next((item.service for item in self.services if item.service.name == name), None)

    def without(self, *names: str) -> Surroundings:
        return replace(self, services=[item for item in self.services if item.service.name not in names])


@dataclass(frozen=True)
class Suggestion:
    name: str  # one that the host does not have
    service: dict[str, Any]  # as in vllm_services
    reasons: list[str]  # each as SUBJECT: TEXT
    download: int | None  # bytes of the model; 0 for a folder
    speed: int | None  # tokens a second in decoding
    fits: bool | None  # None: not known
    variant: str  # a published checkpoint that fits, if this one does not
    problems: list[str]  # why it will not start as it stands


def suggest(
    model: str,
    machine: Observed,
    settings: Settings,
    around: Surroundings | None = None,
    runtime: str | Mapping[str, Any] | None = None,
    args: Mapping[str, Any] | list[str] | None = None,
    offline: bool = False,
) -> Suggestion:
    """`model` is a repository, its address or a folder on this machine. `args` may be a command line's words."""
    around, given = around or Surroundings(), read_flags(args)
    spec = source.spec_of(model, given.pop("revision", ""))
    files, unread = source.read(spec, settings, offline)
    recipe = recipes.find(spec.name, machine.known_gpus, files.base)
    chosen = flags.of_model(files, recipe, unread)
    reasons = {"model": _about(files, recipe, unread)}

    need = runtimes.least_release(files.architectures, chosen.args | given, recipe)
    problems = [files.flaw] if files.flaw else []
    if runtime is None:
        problems += runtimes.problems(machine)
        runtime, reasons["runtime"] = runtimes.choose(machine, need, files.architectures, recipe)
    head = {"runtime": runtime, "model": spec.name} | ({"revision": spec.revision} if spec.revision else {})
    draft = _Draft(_free_name(spec.name, around), head, given, files, around)
    bare, vllm = draft.sized(Flags())
    if vllm.number and numbers(vllm.number) < need.order and not vllm.is_assumed:
        reasons["runtime"] = f"may be too old: {need.why}. {vllm.described.rstrip('.')}"
    if bare.service.visible_gpus == [] or bare.service.env.get("VLLM_TARGET_DEVICE") == "cpu":
        machine = replace(machine, gpus=[], last_gpus=[])
    flags.adapt(chosen, vllm, machine.known_gpus)
    fixed = set(bare.service.args)  # the runtime's own flags are the user's too
    if flags.needs_own_code(files) and flags.TRUST not in fixed | set(given):
        problems.append(
            f"The model needs --{flags.TRUST}, which runs the repository's Python. Read that, then add the flag."
        )
    if TOOL in fixed:
        chosen.args[flags.TOOLS_ON] = True
    _choose_port(chosen, around)

    rooms = placement.rooms_of(machine, list(around.services), around.reserve_gib)
    stored = weights.on_disk(files.pin) or (recipe.own.gb * 1e9 / RECIPE_MARGIN if recipe and recipe.own else 0)
    if machine.known_gpus:
        guess, why = speculation.choose(files, recipe)
        chosen.set(SPECULATION, guess or None, why)
    placed = _place(draft, chosen, rooms, fixed, stored)
    draft = replace(draft, head=head | _gpus_key(placed, machine, bare.service))
    reasons |= {flag: why for flag, why in chosen.reasons.items() if flag not in fixed | set(given) and why}
    if "gpus" in draft.head:
        reasons["gpus"] = "these have the most free memory" + ("" if stored else ". Whether it needs more is not known")

    problems += draft.errors(chosen, machine, placed.fits is False)
    rate, variant = None, None
    if placed.fits is False:
        variant = _variant(recipe, rooms)
        problems.append(f"The model does not fit in memory: {reasons.pop('memory')}. {_ways_out(variant, placed)}")
    else:
        split = count(draft.entry(chosen).get("args", {}) | bare.service.args, placement.TENSOR, 1)
        rate, reasons["speed"] = speed.expected(stored, shape.read(files.pin.config, {}), recipe, placed.gpus, split)
    return Suggestion(
        draft.name,
        draft.entry(chosen),
        _sentences(reasons),
        0 if spec.is_local else sum(file.size for file in contents(files.pin)) or None,
        rate,
        placed.fits,
        variant.name if variant else "",
        problems,
    )


@dataclass(frozen=True)
class _Draft:
    """A service in the making, which is read just as an inventory's would be."""

    name: str
    head: dict[str, Any]
    given: dict[str, Any]
    files: ModelFiles
    around: Surroundings

    def entry(self, chosen: Flags) -> dict[str, Any]:
        runtime = self.head["runtime"]
        own = self.around.runtimes.get(runtime) if isinstance(runtime, str) else runtime
        own = own if isinstance(own, Mapping) else {}
        taken = read_args(own.get("args") or {}, KeyPath(""))
        args = {flag: value for flag, value in chosen.args.items() if flag not in taken} | self.given
        env = {name: value for name, value in chosen.env.items() if name not in (own.get("env") or {})}
        args = {flag: plain(value) for flag, value in args.items() if value is not None}
        return self.head | ({"args": args} if args else {}) | ({"env": env} if env else {})

    def sized(self, chosen: Flags) -> tuple[SizingInput, Version]:
        service = self._described(chosen).services[self.name]
        return sizing_input(service, self._pins(service))

    def errors(self, chosen: Flags, machine: Observed, is_too_large: bool) -> list[str]:
        """Those that `check` would find in it. That it is too large is said elsewhere."""
        host_config = self._described(chosen)
        pins = self._pins(host_config.services[self.name])
        if is_too_large:
            pins[self.name]["model"] = serialize.dump(replace(self.files.pin, files={}))
        found = review("", host_config, pins, machine, ()).findings[self.name]
        return [self._shown(error.key, error.message) for error in errors_in(found)]

    def _described(self, chosen: Flags) -> HostConfig:
        # Whoever writes it into an inventory sees to the key.
        entry = self.entry(chosen) | {"allow_unauthenticated": True}
        variables = {"vllm_runtimes": dict(self.around.runtimes), "vllm_services": {self.name: entry}}
        host_config, findings = describe("", variables, self.around.folder)
        if errors := errors_in(findings):
            raise FleetError("\n".join(self._shown(error.key, error.message) for error in errors))
        return host_config

    def _pins(self, service: Service) -> Pins:
        return {self.name: specs_of(service) | {"model": serialize.dump(self.files.pin)}}

    def _shown(self, key: str, message: str) -> str:
        return f"{key.removeprefix(f'vllm_services.{self.name}.')}: {message}"


def _sentences(reasons: dict[str, str]) -> list[str]:
    subjects: dict[str, list[str]] = {}
    for subject, why in reasons.items():
        subjects.setdefault(why, []).append(subject)
    return [f"{', '.join(names)}: {why}." for why, names in subjects.items()]


def read_flags(args: Mapping[str, Any] | list[str] | None) -> dict[str, Any]:
    at = KeyPath("", "args")
    given = read_args(dict(args) if isinstance(args, Mapping) else args or {}, at)
    if errors := errors_in(at.findings):
        raise FleetError("\n".join(error.text for error in errors))
    return given


def plain(value: Any) -> Any:
    """A value with a null for vLLM stays JSON text, since an inventory's null would remove the key."""
    nulls: list[Any] = []
    text = json.dumps(value, default=nulls.append)
    return text if nulls else value


def _about(files: ModelFiles, recipe: Recipe | None, unread: str) -> str:
    about = "vLLM has no recipe for it"
    if recipe:
        which = f"vLLM's recipe for {recipe.name}" + ", which its card names as its base" * recipe.is_of_base
        about = f"follows {which}{', verified on this GPU' * recipe.is_verified}"
    if unread:
        return f"{about}. Its files were not read: {unread}"
    if files.architectures and not any(map(recipes.first_release, files.architectures)):
        name = files.architectures[0]
        about += f". vLLM {history.NEWEST} has no {name}, so it runs only if Transformers' implementation does"
        about = about if not recipes.last_release(name) else about.partition(", so it runs")[0] + " any more"
    return about


def _free_name(model: str, around: Surroundings) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", model.rpartition("/")[2].lower()).strip("-")[:40].rstrip("-") or "model"
    taken = {"all", *(item.service.name for item in around.services)}
    return next(name for n in itertools.count(1) if (name := stem + f"-{n}" * (n > 1)) not in taken)


def _choose_port(chosen: Flags, around: Surroundings) -> None:
    taken = {item.service.port: item.service.name for item in around.services if item.service.desired.is_deployed}
    if Service.port in taken:
        port = next(port for port in itertools.count(Service.port) if port not in taken)
        chosen.set("port", port, f"{taken[Service.port]} has {Service.port}")


def _place(draft: _Draft, chosen: Flags, rooms: list[Room], fixed: set[str], stored: float) -> Placement:
    if not rooms:
        chosen.reasons["memory"] = "not sized, since the machine's memory is not known"
        return Placement([], None)
    placed = placement.place(draft.sized(chosen)[0], rooms, fixed, stored)
    if SPECULATION in chosen.args and SPECULATION not in fixed and placed.context < placement.GOOD_CONTEXT:
        bare = Flags({flag: value for flag, value in chosen.args.items() if flag != SPECULATION}, chosen.env)
        without = placement.place(draft.sized(bare)[0], rooms, fixed, stored)
        if without.context > placed.context:
            placed = without
            chosen.set(SPECULATION, None, "the checkpoint has MTP layers, but their memory is needed for the context")
    chosen.args |= placed.args
    chosen.reasons |= placed.reasons
    return placed


def _gpus_key(placed: Placement, machine: Observed, service: Service) -> dict[str, list[int | str]]:
    """Without it, a service is given all GPUs, and vLLM takes the first."""
    if service.visible_gpus is not None or len(placed.gpus) in (0, len(machine.known_gpus)):
        return {}
    return {"gpus": [int(gpu.index) if gpu.index.isdecimal() else gpu.index for gpu in placed.gpus]}


def _variant(recipe: Recipe | None, rooms: list[Room]) -> Variant | None:
    """The largest, and so the most exact, that fits."""
    if not (recipe and recipe.own and rooms[0].gpu):
        return None
    capability = numbers(rooms[0].gpu.compute_capability)
    fitting = [
        item
        for item in recipe.variants
        if item.precision != recipe.own.precision
        and item.gb < recipe.own.gb
        and ("-base" in item.name.lower()) == ("-base" in recipe.own.name.lower())
        and capability >= PRECISIONS.get(item.precision, ())
        and any(placement.holds(rooms[:number], item.gb * 1e9 / RECIPE_MARGIN) for number in (1, 2, 4, 8))
    ]
    return max(fitting, key=lambda item: item.gb, default=None)


def _ways_out(variant: Variant | None, placed: Placement) -> str:
    stop = ", or give another service state: stopped" if any(room.neighbours for room in placed.rooms) else ""
    if variant:
        return f"Use {variant.name} ({variant.precision}), which fits{stop}."
    return f"Use a smaller or more tightly quantized checkpoint{stop}."
