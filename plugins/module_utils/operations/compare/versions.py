"""The job's work for `upgrade` and `bisect`: builds against each other, with as few starts as will tell."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...artifacts import builds, download, kinds
from ...artifacts.images import image
from ...artifacts.images.pin import ImagePin
from ...artifacts.pin import Staged
from ...artifacts.venvs import uv
from ...client.bench.results import CandidateResult, Load
from ...common import commands, serialize
from ...common.errors import FleetError
from ...serving import staging
from ...system import docker, headroom, jobs
from ..prune import prune, usage
from . import regression
from .regression import Judgement, Mark
from .trials import PreparedCandidate, Template, Trials, forget, kept

MOST_FAILED_INSTALLS = 4  # in a row; then it is the node or its network, and not the builds
FULL_DISK = re.compile("not enough disk space|the disk that holds|no space left", re.IGNORECASE)
# The image is gone or for another CPU, or a patch or a mod does not apply to it.
UNFIT_IMAGE = re.compile(
    r"is built for .*, and this node is|no matching manifest|Neither the registry nor this node has it"
    r'|build failed at step .*(amend_image\.py", "patches|run_mod\.py)'
)
Starts = list[CandidateResult]


@dataclass(frozen=True)
class Builds:
    names: list[str]  # from the good one to the bad one
    wanted: serialize.Data  # the runtime, in which each name takes the place of its version
    commit_index: str = ""  # with this, the names are commits


@dataclass(frozen=True)
class Request:
    """An upgrade has `pair`, the old and the new. A bisection has the rest."""

    load: Load
    pair: list[PreparedCandidate] = field(default_factory=list)
    template: Template | None = None
    builds: Builds | None = None


@dataclass(frozen=True)
class Outcome:
    judgement: Judgement  # of the new build, or of the first bad one
    trials: Starts  # in their order
    keys: list[str]  # for `forget`
    last_good: str = ""
    first_bad: str = ""  # empty: the bad end shows no fault
    marks: dict[str, Mark] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # why each could not be had


def work(runner: Trials, request: Request) -> Outcome:
    if request.template and request.builds:
        runner.revisions.add(request.template.prepared.revision)
        return _Bisection(runner, request.template, request.builds, request.load).run()
    runner.revisions |= {item.entry.revision for item in request.pair}
    keys: list[str] = []

    def start(side: int, number: int) -> CandidateResult:
        first = request.pair[side]
        candidate = replace(first, title=f"{first.title}, start {number + 1}", in_place="") if number else first
        keys.append(candidate.key)
        return _take(runner, candidate)

    old, new = _until_clear(start)
    trials = [replace(item, answers=None) for pair in zip(old, new, strict=True) for item in pair]
    return Outcome(regression.judge(old, new), trials, keys)


def _until_clear(start: Callable[[int, int], CandidateResult]) -> tuple[Starts, Starts]:
    """In turns, so that a machine that warms up favours neither."""
    old: Starts = []
    new: Starts = []
    while not old or (regression.judge(old, new).is_open and len(old) < regression.MOST_STARTS):
        old.append(start(0, len(old)))
        new.append(start(1, len(new)))
    return old, new


def _take(runner: Trials, candidate: PreparedCandidate) -> CandidateResult:
    if (trial := runner.take(candidate)).status == "refused":  # the node's trouble, and not the build's
        raise FleetError(trial.cause)
    return trial


class _Bisection:
    def __init__(self, runner: Trials, template: Template, wanted: Builds, load: Load) -> None:
        self.runner, self.node, self.template, self.builds, self.load = runner, runner.node, template, wanted, load
        self.starts: dict[str, Starts] = {}
        self.staged: dict[str, Staged] = {}
        self.brought: list[prune.Unused] = []  # what the node did not have before
        self.marks: dict[str, Mark] = {}
        self.missing: dict[str, str] = {}
        self.keys: list[str] = []
        self.failed_installs = 0

    def run(self) -> Outcome:
        try:
            return self._search()
        finally:
            self._clear()

    def _search(self) -> Outcome:
        names = self.builds.names
        ends = (names[0], names[-1])
        for name in ends:  # before anything stops
            try:
                if not self._kept(name, 0):
                    self._stage(name)
            except builds.Missing as error:
                raise FleetError(
                    f"{name} cannot be installed. Name another build with --good or --bad. {error}"
                ) from None
        if not (first := self._start(ends[0], 0)).passed:
            forget(self.node, self.keys)  # the user may mend the cause, and run again
            how = first.status.replace("not measured", "passed no check")
            raise FleetError(
                f"{ends[0]} was given as the good build, but it {how}. Name another with --good.\n{first.cause}"
            )
        good, bad = _until_clear(lambda side, number: self._start(ends[side], number))
        if not (fault := regression.judge(good, bad)).symptom:
            return self._outcome(fault)
        self.marks = {ends[0]: "good", ends[1]: "bad"}

        def test(index: int) -> Mark:
            self._clear()
            name, own = names[index], Starts()
            try:
                while not (found := own and regression.mark(fault, good, bad, own)):
                    if len(self.keys) >= regression.bisection_starts(len(names))[1]:  # the user agreed to no more
                        return "skip"
                    own.append(self._start(name, len(own)))
            except builds.Missing as error:
                self.missing[name] = str(error)
                return "skip"
            self.marks[name] = found
            return found

        last_good, first_bad = (names[index] for index in regression.search(len(names), test))
        detail = regression.judge(good, self.starts[first_bad]).detail
        return replace(self._outcome(replace(fault, detail=detail)), last_good=last_good, first_bad=first_bad)

    def _outcome(self, judgement: Judgement) -> Outcome:
        trials = [replace(item, answers=None) for item in itertools.chain(*self.starts.values())]
        return Outcome(judgement, trials, self.keys, marks=self.marks, missing=self.missing)

    def _key(self, name: str, number: int) -> str:
        """By its name, so that a later run need not download a build to find its result."""
        asked = replace(self.builds, names=[name])
        return serialize.digest([self.template.prepared.launch, self.load, asked, number])

    def _kept(self, name: str, number: int) -> CandidateResult | None:
        return kept(self.node, self._key(name, number))

    def _start(self, name: str, number: int) -> CandidateResult:
        if number < len(self.starts.get(name, [])):
            return self.starts[name][number]
        key = self._key(name, number)
        if not (trial := self._kept(name, number)):
            title = name[:12] if self.builds.commit_index else name
            title += f", start {number + 1}" if number else ""
            candidate = self.runner.vary(self.template, title, self.load, {}, self._stage(name))
            trial = _take(self.runner, replace(candidate, own_key=key))
        self.keys.append(key)
        trial = replace(trial, name=name)
        self.starts.setdefault(name, []).append(trial)
        return trial

    def _stage(self, name: str) -> Staged:
        if name in self.staged:
            return self.staged[name]
        node, pin, index = self.node, {"wanted": self.builds.wanted}, self.builds.commit_index

        def progress(text: str) -> None:
            self.runner.progress(f"{name[:12] if index else name}: {text}")

        progress("resolving")
        try:
            pin = staging.resolve(node, builds.at_commit(node, pin, index, name) if index else builds.at(pin, name))
            if not (staged := staging.find(node, pin)):
                staged = self._install(pin, progress)
        except FleetError as error:
            is_unfit = isinstance(error, (builds.Missing, uv.Unsatisfiable)) or UNFIT_IMAGE.search(str(error))
            self.failed_installs += not is_unfit
            is_outage = isinstance(error, (download.DownloadRefused, headroom.NoHeadroom)) or FULL_DISK.search(
                str(error)
            )
            if is_outage or self.failed_installs >= MOST_FAILED_INSTALLS or jobs.is_told_to_stop():
                raise
            raise builds.Missing(str(error)) from None
        self.failed_installs, self.staged[name] = 0, staged
        return staged

    def _install(self, pin: serialize.Data, progress: Callable[[str], None]) -> Staged:
        node, known = self.node, kinds.load(pin)
        if not isinstance(known, ImagePin):
            if not node.path(folder := known.predicted(self.template.machine.site)).exists():  # or else it is repaired
                self.brought.append(prune.Unused("environment", str(node.path(folder)), 0))
            return staging.stage(node, staging.StagingRequest(pin), progress, make_room=self._make_room)
        # By ID, since another tag or Docker's cache can give an image that is here already.
        before = {item["Id"] for item in docker.call("GET", "/images/json", all=1)}
        names = [item.location for item in [known.base(base) for base in known.bases] or [known]]
        try:
            staged = staging.stage(node, staging.StagingRequest(pin), progress, make_room=self._make_room)
            names = list(dict.fromkeys([staged.location, *names]))
            return staged
        finally:  # a build that fails has pulled its base
            self.brought += [prune.Unused(prune.IMAGE, name, 0) for name in names if self._id(name) not in before]

    def _id(self, name: str) -> str:
        found = name and docker.inspect("images", image.local_name(self.node, name))
        return str(found["Id"]) if found else ""

    @contextlib.contextmanager
    def _make_room(self) -> Iterator[None]:
        """The job's end brings the service back."""
        if original := self.runner.current.started.get(self.runner.name):
            self.runner.servers.drain(original)
        self.runner.servers.stop(self.runner.name)
        yield

    def _clear(self) -> None:
        """Each build takes gigabytes, and its server the memory that the next one's installation needs."""
        if self.runner.began and self.staged:  # a candidate has taken the service's place
            self.runner.servers.stop(self.runner.name)
        brought, self.brought, self.staged = self.brought, [], {}
        used = usage.own(self.node, []) if brought else usage.Usage()
        for item in brought:
            if item.kind == prune.IMAGE:
                is_free = item.name in image.pulled(self.node) and self._id(item.name) not in used.images
            else:
                is_free = not used.user_of(Path(item.name))
            if is_free:
                prune.delete(self.node, item)
        if brought and (cache := self.node.home / "uv" / "cache").exists():
            with contextlib.suppress(commands.CommandError):
                commands.run([self.node.tool("uv"), "cache", "clean", "vllm", "--cache-dir", cache], timeout=60)
