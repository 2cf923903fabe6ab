"""The kinds of runtime and model: how each is known in a pin, and what a node does with it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from ..common import serialize
from ..common.errors import FleetError
from ..common.humanize import Progress
from ..system.layout import Node
from .images.pin import ImagePin
from .models.pin import ModelPin
from .pin import Guard, Pin, Staged
from .venvs.pins import EnvironmentPin

P = TypeVar("P", bound=Pin)
Stage = Callable[[Node, P, Progress, Guard, Guard], Staged]  # with make_room and guard_memory


@dataclass(frozen=True)
class Handler(Generic[P]):
    resolve: Callable[[Node, P], P]  # turns names into digests; quick, and leaves nothing on the node
    find: Callable[[Node, P], Staged | None]  # is it here and whole? Reads no large file and writes nothing
    stage: Stage[P]  # brings it here; runs as a detached job, and may complete the pin
    drift: Callable[[Node, P, bool], list[str]]  # how it differs from its pin; with True, by reading every file
    can_resolve: Callable[[Node, P], bool] = lambda node, pin: True  # in check mode its tools may not be there
    is_outdated: Callable[[Node, P], bool] = lambda node, pin: False  # an input on the node has been edited
    inputs: Callable[[Node, P], Iterable[str | Path]] = lambda node, pin: ()  # to rebuild it from: prune keeps them


@dataclass(frozen=True, eq=False)
class Kind(Generic[P]):
    name: str  # of its jobs
    keys: tuple[str, ...]  # a pin's `wanted` has one of these
    pin: type[P]
    # Its imports wait until it is called, because every run loads this file, and the controller needs none of them.
    handler: Callable[[], Handler[P]]
    compiles: bool = False
    takes_downtime: bool = False  # vllm_allow_downtime is a part of its job's request
    rehashes: bool = True  # vllm_rehash stages it again


def guarded(stage: Callable[[Node, P, Progress], Staged]) -> Stage[P]:
    """For what compiles nothing, and so never needs the servers' memory."""

    def run(node: Node, pin: P, progress: Progress, make_room: Guard, guard_memory: Guard) -> Staged:
        with guard_memory():
            return stage(node, pin, progress)

    return run


def _image() -> Handler[ImagePin]:
    from .images import image

    return Handler(image.resolve, image.find, guarded(image.stage), image.drift, image.can_resolve)


def _built_image() -> Handler[ImagePin]:
    from .images import build

    return Handler(
        build.resolve, build.find, build.stage, build.drift, build.can_resolve, build.is_outdated, build.inputs
    )


def _wheel() -> Handler[EnvironmentPin]:
    from .venvs import environment as venv

    return Handler(venv.resolve, venv.find, guarded(venv.stage), venv.drift, venv.can_resolve, inputs=venv.inputs)


def _source() -> Handler[EnvironmentPin]:
    from .source_builds import source
    from .venvs import environment as venv

    return Handler(source.resolve, venv.find, source.stage, venv.drift, venv.can_resolve, inputs=source.inputs)


def _model() -> Handler[ModelPin]:
    from .models import model

    return Handler(model.resolve, model.find, guarded(model.stage), model.drift, model.can_resolve)


IMAGE = Kind("image", ("image",), ImagePin, _image, takes_downtime=True, rehashes=False)
BUILT_IMAGE = Kind("image", ("build",), ImagePin, _built_image, compiles=True, takes_downtime=True, rehashes=False)
WHEEL = Kind("environment", ("wheel", "wheel_file"), EnvironmentPin, _wheel)
SOURCE = Kind("source", ("source",), EnvironmentPin, _source, compiles=True, takes_downtime=True)
MODEL = Kind("model", ("name",), ModelPin, _model)
KINDS: tuple[Kind[Any], ...] = (IMAGE, BUILT_IMAGE, WHEEL, SOURCE, MODEL)


def of(pin: serialize.Data, where: str = "pin") -> Kind[Any]:
    wanted = pin["wanted"] if isinstance(pin.get("wanted"), dict) else {}
    for kind in KINDS:
        if not wanted.keys().isdisjoint(kind.keys):
            return kind
    raise FleetError(
        f"{where} is not a kind of runtime or model that this release knows: its `wanted` has "
        f"{', '.join(map(str, wanted)) or 'nothing'}, and needs one of "
        f"{', '.join(key for kind in KINDS for key in kind.keys)}. If a newer release wrote it, upgrade the collection."
    )


def load(pin: serialize.Data, where: str = "pin") -> Pin:
    loaded: Pin = serialize.load(of(pin, where).pin, pin, where)
    return loaded
