"""What the readers of a paste share: their findings so far, their limits, and a mark for what the paste lacks."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...module_utils.common.errors import FleetError
from ...module_utils.system.gpus import Gpu
from ..config.host import MAX_SERVICES
from .checkout import Checkout

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_WORK = 10_000_000  # characters read or made
STEP = 400  # what one command counts for
TOO_DEEP = f"The paste is nested more than {MAX_DEPTH} levels deep. Paste only the launch."
MISSING = "Missing: "  # starts a note about what a server needs and the import lacks
TOO_MANY = f"The paste has more launches than the {MAX_SERVICES} that a host can have. Split it."

# A value that the paste does not give travels inside text, between two of Unicode's noncharacters.
OPEN, CLOSE = "\ufdd0", "\ufdd1"
UNKNOWN = re.compile(f"{OPEN}([^{OPEN}{CLOSE}]*){CLOSE}")
LAUNCH = re.compile(
    r"\bvllm['\"]?\s+serve\b|vllm[./]entrypoints[./](?:openai|api_|cli)|\b(?:docker|podman|nerdctl)\s+(?:container\s+)?(?:run|create)\b"
)


def unknown(name: str) -> str:
    return OPEN + re.sub(r"\W+", "_", name)[:40] + CLOSE


def is_known(text: str) -> bool:
    return OPEN not in text and CLOSE not in text


def shown(text: str) -> str:
    return UNKNOWN.sub(r"$\1", text).replace(OPEN, "").replace(CLOSE, "")


def lacking(text: str) -> str:
    """For a note. It names the variables only, as the rest of a value may be a secret."""
    return ", ".join(dict.fromkeys(f"${name}" for name in UNKNOWN.findall(text))) or "its value"


def with_tilde(path: str) -> str:
    return re.sub(f"(?:^|(?<==)){unknown('HOME')}(?=/|$)", "~", path)


def target_of(volume: str) -> str:
    return posixpath.normpath(volume.split(":")[1])


def mounted(mounts: dict[str, Path], path: str, checkout: Checkout | None) -> Path | None:
    """The checkout's file behind a path in a container."""
    path = posixpath.normpath(path)
    targets = [target for target in mounts if f"{path}/".startswith(f"{target}/")]
    target = max(targets, key=len, default="")
    return checkout.find(posixpath.relpath(path, target), mounts[target]) if checkout and target else None


@dataclass(frozen=True)
class Setting:
    """What the user says beside a paste."""

    checkout: Checkout | None = None  # where its file lies
    folder: str = ""  # on the node, where its relative volumes start
    gpus: Sequence[Gpu] = ()  # those that it is to run on
    nodes: Sequence[str] = ()  # for a launch that spans several
    launch: int = 0  # the only one to take, counted from 1
    joins_ranks: bool = True  # off for a server that is taken as it runs
    borrow: Callable[[str], Checkout] | None = None  # a catalogue by its name, for a mod that a recipe only names

    @property
    def start(self) -> str:
        """The paste's working folder."""
        return self.folder or unknown("PWD")


@dataclass
class PastedContainer:
    image: str = ""
    options: list[tuple[str, str]] = field(default_factory=list)  # of `docker run`, by their long names
    folder: str = unknown("PWD")  # on the node, where its relative volumes start
    published: str = ""  # the image that stands for its local tag
    mods: list[str] = field(default_factory=list)  # as a recipe names them
    hooks: list[str] = field(default_factory=list)  # a recipe's commands, to run after the mods
    before: list[list[str]] = field(default_factory=list)  # what its own script runs before the server
    has_server: bool = False
    is_unread: bool = False  # its image is vLLM's, and its command does not show a server
    mounts: dict[str, Path] = field(default_factory=dict)  # the volumes that the checkout has, by their targets

    @property
    def targets(self) -> list[str]:
        return [target_of(volume) for volume in self.all("volume") if ":" in volume]

    @property
    def read_only(self) -> list[str]:
        return [target_of(volume) for volume in self.all("volume") if re.search(r":.*:(.*,)?ro\b", volume)]

    @property
    def relative(self) -> dict[str, str]:
        """The sources of the volumes that start in the paste's own folder, by their targets."""
        sources = {target_of(volume): volume.split(":")[0] for volume in self.all("volume") if ":" in volume}
        plain = {target: source.replace(unknown("PWD"), ".") for target, source in sources.items()}
        return {target: source for target, source in plain.items() if source.startswith(".") and is_known(source)}

    def all(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]

    def last(self, *names: str) -> str:
        return (self.all(*names) or [""])[-1]


@dataclass
class Scope:
    """A process: a shell, or in the end the server."""

    variables: dict[str, str | list[str]] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    arguments: list[str] = field(default_factory=list)
    folder: str = unknown("PWD")
    container: PastedContainer | None = None
    name: str = ""
    user: str = ""
    is_ours: bool = False  # under this collection's own launcher
    sparks: int = 0  # the least that it is made for, each with its one GPU
    idle: str = ""  # it ran on demand, behind llama-swap, and stopped after this
    notes: tuple[str, ...] = ()

    @property
    def env(self) -> dict[str, str]:
        return {name: item for name, item in self.variables.items() if name in self.exported and isinstance(item, str)}

    def child(self, env: dict[str, str], **changes: Any) -> Scope:
        return replace(self, variables=dict(env), exported=set(env), arguments=[], **changes)

    def noting(self, *notes: str) -> Scope:
        return replace(self, notes=(*self.notes, *notes))


@dataclass
class PastedLaunch:
    words: list[str]  # after `vllm serve`
    scope: Scope
    is_mention: bool = False  # in a sentence, or only a fragment


@dataclass
class PasteContext:
    read: Callable[..., None]  # segments.read, for a text within the text
    setting: Setting = field(default_factory=Setting)
    launches: list[PastedLaunch] = field(default_factory=list)
    configs: list[list[str]] = field(default_factory=list)  # --config files, as words
    files: dict[str, str] = field(default_factory=dict)  # that the paste writes, by their last name
    mounts: dict[str, Path] = field(default_factory=dict)  # of the container that is being read
    followed: set[Path] = field(default_factory=set)  # the checkout's files that have been read as a part of the paste
    installs: list[tuple[list[str], dict[str, str]]] = field(default_factory=list)
    idle: list[Scope] = field(default_factory=list)  # containers that wait for a command
    secrets: set[str] = field(default_factory=set)
    expanded: set[str] = field(default_factory=set)  # the names of variables
    notes: dict[str, None] = field(default_factory=dict)
    passed_over: dict[str, None] = field(default_factory=dict)  # commands
    doubts: dict[str, tuple[str, str]] = field(default_factory=dict)  # by their marks: the line and the cause
    pasted: str = ""  # for the numbers of its lines
    work: int = 0
    depth: int = 0

    def note(self, text: str) -> None:
        self.notes[text] = None

    def add(self, words: list[str], scope: Scope) -> None:
        urls = sum(text.count("://") for text in (*words, *scope.env.values()))  # each is searched for a password
        self.spend(STEP * (len(words) + urls))
        self.launches.append(PastedLaunch(words, scope))
        if scope.container:
            scope.container.has_server = True
        if len(self.launches) > 4 * MAX_SERVICES:
            raise FleetError(TOO_MANY)

    def file(self, path: str) -> str | None:
        checkout = self.setting.checkout
        if (
            checkout
            and (found := mounted(self.mounts, path, checkout))
            and found.is_file()
            and found.name.endswith((".sh", ".env"))
        ):
            self.followed.add(found)
            return checkout.text(found)
        return self.files.get(posixpath.basename(path))

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > MAX_WORK:
            raise FleetError("The paste has too many commands, or its variables expand too far. Paste only the launch.")

    @contextmanager
    def deeper(self) -> Iterator[None]:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise FleetError(TOO_DEEP)
        yield
        self.depth -= 1
