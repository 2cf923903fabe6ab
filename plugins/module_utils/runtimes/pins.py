"""Exactly which runtime worked."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path

from .. import records
from ..description.spec import EnvironmentWant, ImageWant
from .reference import Reference


@dataclass(frozen=True)
class ImagePin:
    """Resolved: a manifest digest, or the ID of an image that no registry has."""

    wanted: ImageWant
    digest: str = ""
    id: str = ""
    entrypoint: list[str] = field(default_factory=list)  # this and the next are read from the staged image
    python_path: str = ""

    @property
    def complete(self) -> bool:
        return bool(re.fullmatch(r"sha256:[0-9a-f]{64}", self.digest or self.id))

    @property
    def location(self) -> str:
        if self.digest:
            return f"{Reference.parse(self.wanted.image).repository}@{self.digest}"
        return self.id

    @property
    def label(self) -> str:
        return (self.digest or self.id).replace("sha256:", "sha256:" if self.digest else "id:")[:19]


@dataclass(frozen=True)
class Package:
    version: str = ""
    url: str = ""  # of a package that comes from no index
    sha256: list[str] = field(default_factory=list)  # of each file that fits the node; none for a git commit


@dataclass(frozen=True)
class EnvironmentPin:
    """A source's own wheel is not among the packages: what it is built from pins it."""

    wanted: EnvironmentWant
    python: str = ""
    architecture: str = ""
    commit: str = ""
    archive_sha256: str = ""
    build_packages: dict[str, Package] = field(default_factory=dict)
    download_size: int = 0
    packages: dict[str, Package] | None = None  # None: not resolved yet

    @property
    def complete(self) -> bool:
        return self.packages is not None and bool(self.python)

    @property
    def build_name(self) -> str:
        """All that goes into a build, and not the branch or address by which it was found."""
        if not (source := self.wanted.source):
            return ""
        patches = [patch.sha256 for patch in source.patches]
        script = source.build_script and source.build_script.sha256
        tree = [self.commit, self.archive_sha256, patches]
        return records.digest([tree, script, source.build_env, self.build_packages, self.python, self.architecture])

    @property
    def name(self) -> str:
        return records.digest([self.python, self.packages, self.build_name])

    def location(self, home: Path) -> Path:
        return home / "envs" / self.name

    @property
    def label(self) -> str:
        if self.wanted.source:
            return f"source:{origin[:8]}" if (origin := self.commit or self.archive_sha256) else ""
        return f"vllm {self.packages['vllm'].version}" if self.packages and "vllm" in self.packages else ""
