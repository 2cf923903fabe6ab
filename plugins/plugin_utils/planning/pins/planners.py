"""What the controller decides for each kind of runtime and model. A kind that is not listed gets Planner's answers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Generic, Literal

from ....module_utils.artifacts import kinds
from ....module_utils.artifacts.images import image
from ....module_utils.artifacts.images.pin import LOCAL, ImagePin
from ....module_utils.artifacts.kinds import P
from ....module_utils.artifacts.models.pin import ModelPin
from ....module_utils.artifacts.source_builds import targets
from ....module_utils.artifacts.venvs.pins import EnvironmentPin, PackagePin
from ....module_utils.common import serialize
from ....module_utils.common.errors import required
from ....module_utils.schema.spec import UploadedFile
from ....module_utils.system.facts import Observed
from ....module_utils.system.gpus import Gpu
from ...config.source import RELEASE
from .planning import fits

# turns: one host fetches it for all. first: each tries by itself, and peers are for those that fail. only: no peers.
Upstream = Literal["turns", "first", "only"]


class Planner(Generic[P]):
    needs_docker = False

    def __init__(self, pin: P) -> None:
        self.pin = pin

    def uploads(self) -> list[UploadedFile]:
        return []

    def system_packages(self, has_gpus: bool) -> set[str]:
        """That staging it takes."""
        return set()

    def warnings(self, present: list[Gpu], used: list[Gpu], is_staged: bool) -> Iterator[str]:
        """Raises if it cannot work on the GPUs that its service uses."""
        yield from ()

    def carried(self, old: P) -> P:
        """After an edit to the inventory: with all of the earlier pin that the edit does not concern."""
        return self.pin

    def platform(self, machine: Observed) -> list[str]:
        """What resolving it depends on."""
        return [machine.architecture, machine.python, machine.os]

    def upstream(self) -> Upstream:
        return "first"

    def key(self, machine: Observed) -> str:
        """Hosts with the same key want the same. Empty where each node's may differ."""
        return ""

    def fit(self, ours: Observed, held: P, theirs: Observed, afresh: bool) -> P | None:
        """The pin to stage if a peer's `held` serves it. `afresh`: what is still open must not be taken from `held`."""
        return None

    def absence(self) -> str:
        """The error for one that has no upstream, and is not on the node."""
        return f"{self.pin.title} does not exist on the node."


class Model(Planner[ModelPin]):
    def platform(self, machine: Observed) -> list[str]:
        return []

    def upstream(self) -> Upstream:
        return "only" if self.pin.wanted.is_local else "turns"

    def key(self, machine: Observed) -> str:
        return serialize.digest([self.pin.wanted.name, not self.pin.wanted.is_local and self.pin.files])

    def fit(self, ours: Observed, held: ModelPin, theirs: Observed, afresh: bool) -> ModelPin | None:
        if not self.pin.complete:
            return held if fits(serialize.dump(held), serialize.dump(self.pin)) else None
        has_all = set(self.pin.files.values()) <= set(held.files.values())
        return self.pin if has_all and held.wanted.name == self.pin.wanted.name else None

    def absence(self) -> str:
        return f"{super().absence()} Put the model there, mount its disk, or correct the path."


class Image(Planner[ImagePin]):
    needs_docker = True

    def platform(self, machine: Observed) -> list[str]:
        return [machine.architecture]

    def upstream(self) -> Upstream:
        return "only" if self.pin.id else "turns"

    def key(self, machine: Observed) -> str:
        return serialize.digest([self.pin.build_name or self.pin.digest or self.pin.id, machine.architecture])

    def fit(self, ours: Observed, held: ImagePin, theirs: Observed, afresh: bool) -> ImagePin | None:
        is_same = (self.pin.digest, self.pin.id, ours.architecture) == (held.digest, held.id, theirs.architecture)
        return self.pin if is_same else None

    def absence(self) -> str:
        return str(image.not_here(self.pin))


class BuiltImage(Image):
    def uploads(self) -> list[UploadedFile]:
        return self.pin.wanted.uploaded_files

    def system_packages(self, has_gpus: bool) -> set[str]:
        return {"git"} if self.pin.wanted.build and self.pin.wanted.build.repo else set()

    def carried(self, old: ImagePin) -> ImagePin:
        """An edit to one input does not move the branch or the base's tag."""
        new, was = self.pin.wanted.build, old.wanted.build
        if not (new and was):
            return self.pin
        commit = old.commit if (new.repo, new.ref) == (was.repo, was.ref) else ""
        bases = {name: known for name, known in old.bases.items() if new.base in ("", name)}
        return ImagePin(self.pin.wanted, commit=commit, bases=bases)

    def upstream(self) -> Upstream:
        return "turns"

    def fit(self, ours: Observed, held: ImagePin, theirs: Observed, afresh: bool) -> ImagePin | None:
        pin = self.pin
        if ours.architecture != theirs.architecture:
            return None
        if pin.complete and pin.id == held.id:
            return pin
        # A Dockerfile's bases are resolved by the build. Another node's local base says nothing about ours.
        added = [known for name, known in held.bases.items() if name not in pin.bases]
        if added and (afresh or pin.complete or any(known.startswith(LOCAL) for known in added)):
            return None
        is_same = replace(pin, bases={**held.bases, **pin.bases}).build_name == held.build_name
        return replace(held, wanted=pin.wanted) if is_same else None


class Wheel(Planner[EnvironmentPin]):
    """Each host tries the index first: its files are checked against the lock, and a peer's are not."""

    def uploads(self) -> list[UploadedFile]:
        return self.pin.wanted.uploaded_files

    def system_packages(self, has_gpus: bool) -> set[str]:
        spec = self.pin.wanted
        compiles = has_gpus or self.pin.asks_for_toolkit  # Triton and FlashInfer do, at a first start
        from_git = spec.flashinfer or any("git+" in item for item in (spec.wheel, *spec.packages, *spec.overrides))
        return {*(["g++", "python3-dev"] if compiles else []), *(["git"] if from_git else [])}

    def carried(self, old: EnvironmentPin) -> EnvironmentPin:
        """Another patch does not move a branch or an archive, and another package does not cost a build."""
        new, was = self.pin.wanted, old.wanted
        if new.without_job_limits == was.without_job_limits:
            return replace(old, wanted=new)
        flashinfer = old.flashinfer_commit if new.flashinfer == was.flashinfer else ""
        pin = replace(self.pin, flashinfer_commit=flashinfer)
        if not (new.source and was.source):
            return pin
        if new.of_build == was.of_build:
            return replace(old, wanted=new, flashinfer_commit=flashinfer, packages=None, download_size=0)
        if new.source.place == was.source.place:
            pin = replace(pin, commit=old.commit, archive_sha256=old.archive_sha256)
        if new.source.precompiled_wheel == was.source.precompiled_wheel:
            pin = replace(pin, precompiled_sha256=old.precompiled_sha256)
        return pin

    def key(self, machine: Observed) -> str:
        return serialize.digest([self.pin.name, machine.os, machine.architecture])

    def fit(self, ours: Observed, held: EnvironmentPin, theirs: Observed, afresh: bool) -> EnvironmentPin | None:
        return self.pin if self.key(ours) == Wheel(held).key(theirs) else None


class SourceBuild(Wheel):
    def __init__(self, pin: EnvironmentPin) -> None:
        self.pin, self.source = pin, required(pin.wanted.source)

    def system_packages(self, has_gpus: bool) -> set[str]:
        git = ["git"] if self.source.repo or self.source.patches else []
        return {*super().system_packages(has_gpus), *self.source.system_packages, *git}

    def warnings(self, present: list[Gpu], used: list[Gpu], is_staged: bool) -> Iterator[str]:
        targets.require(targets.with_architectures(self.pin, present), used)
        if not is_staged and used and not (self.pin.wanted.cuda or self.source.build_script):
            yield ('its source build gets no CUDA toolkit, torch or GPU architectures. Set cuda, as in "13.2".')
        if self.pin.is_editable:
            yield "its runtime is editable. The lock does not pin your edits, and a rollback cannot undo them."

    def upstream(self) -> Upstream:
        return "turns"

    def key(self, machine: Observed) -> str:
        pin = self.pin
        return serialize.digest([pin.build_name, self._system(machine)]) if pin.complete else self._recipe(machine)

    def fit(self, ours: Observed, held: EnvironmentPin, theirs: Observed, afresh: bool) -> EnvironmentPin | None:
        is_alike = ours.architecture == theirs.architecture and self._system(ours) == SourceBuild(held)._system(theirs)
        return self.built_like(held, afresh) if is_alike else None

    def built_like(self, built: EnvironmentPin, afresh: bool) -> EnvironmentPin | None:
        """With the inputs of that build, and its packages too unless they are to be resolved `afresh`."""
        pin, anywhere = self.pin, Observed()
        if pin.complete:
            return pin if pin.build_name == built.build_name else None
        # A source may be named by an abbreviation, which only the fetch turns into a commit.
        abbreviated = replace(built, commit="", archive_sha256="")
        names = {SourceBuild(item)._recipe(anywhere) for item in (built, abbreviated)} - {""}
        is_nightly = ".dev" in built.build_packages.get("torch", PackagePin()).version  # which its index soon drops
        if self._recipe(anywhere) not in names or (afresh and is_nightly):
            return None
        if built.wanted == pin.wanted and not afresh:
            return built
        flashinfer = pin.flashinfer_commit
        return replace(built, wanted=pin.wanted, flashinfer_commit=flashinfer, packages=None, download_size=0)

    def _recipe(self, machine: Observed) -> str:
        """Names a build before its tree has been read. Empty where the source may differ from node to node."""
        pin, source = self.pin, self.source
        origin = pin.origin or source.ref or (source.archive if RELEASE.fits(source.archive) else "")
        if not origin or source.precompiled_wheel.startswith(("/", "~")):
            return ""
        asked = [origin, source.build_packages, source.precompiled_wheel, pin.wanted.torch, pin.wanted.torch_index]
        rest = replace(pin, commit="", archive_sha256="", precompiled_sha256="", toolkit={}, build_packages={})
        return serialize.digest([asked, rest.build_name, self._system(machine)])

    def _system(self, machine: Observed) -> list[str]:
        """The OS stands for its compiler and C library. A build for the CPU may use all that this one has."""
        return [machine.os, "" if self.pin.wanted.cuda else machine.cpu]


PLANNERS: dict[kinds.Kind[Any], type[Planner[Any]]] = {
    kinds.IMAGE: Image,
    kinds.BUILT_IMAGE: BuiltImage,
    kinds.WHEEL: Wheel,
    kinds.SOURCE: SourceBuild,
    kinds.MODEL: Model,
}


def of(pin: serialize.Data) -> Planner[Any]:
    return PLANNERS.get(kinds.of(pin), Planner)(kinds.load(pin))
