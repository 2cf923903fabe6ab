"""A copy of vLLM's examples/ for a runtime whose flags name a file there. No wheel has that folder."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
import tempfile
from pathlib import Path

from ...artifacts import kinds
from ...artifacts.models.pin import stays_inside
from ...artifacts.venvs.pins import EnvironmentPin
from ...common import commands, files, serialize
from ...common.errors import FleetError, explain
from ...schema.spec import EnvironmentSpec, Source
from ...schema.validator import suggestion
from ...system.layout import Node
from .. import sandbox
from ..launch.launch import Launch

OTHER_WAY = "Copy the file into the inventory's .files folder, and name it as .files/NAME."


def lacking(node: Node, launch: Launch) -> list[Path]:
    return [
        path for path in map(Path, launch.reads) if path.is_relative_to(node.home / "examples") and not path.is_file()
    ]


def provide(node: Node, launch: Launch, runtime: serialize.Data) -> None:
    root = node.home / "examples"
    while missing := lacking(node, launch):
        path = missing[0]
        folder = root / path.relative_to(root).parts[0]
        name = str(path.relative_to(folder))
        try:
            with files.locked(root / "lock"), files.draft_of(folder) as draft:
                _fill(node, launch, runtime, draft)
        except (FleetError, OSError) as error:
            raise FleetError(
                f"{launch.name}: examples/{name} could not be fetched. {explain(error)}\n{OTHER_WAY}"
            ) from None
        if not path.is_file():
            others = (str(item.relative_to(folder)) for item in folder.rglob(f"*{path.suffix}"))
            raise FleetError(f"{launch.name}: its vLLM has no examples/{name}.{suggestion(name, others)} {OTHER_WAY}")


def _fill(node: Node, launch: Launch, runtime: serialize.Data, draft: Path) -> None:
    """From the image or the source tree itself, or else from the source archive of the same release."""
    from ...artifacts.venvs import (
        environment,
        tree,  # an unchanged run loads this file too
    )

    pin = kinds.load(runtime)
    version = pin.versions.get("vllm", "")
    if launch.container:
        version, found = _look_into_image(node, launch)
        for name, text in found.items():
            files.write(draft / name, text)
        if found:
            return
    if not isinstance(pin, EnvironmentPin):
        pin = environment.with_platform(EnvironmentPin(EnvironmentSpec()))
    source = pin.wanted.source or Source(archive=f"vllm=={_release(version)}")
    origin = tree.fetch(node, source, pin.origin, pin)
    with tempfile.TemporaryDirectory(dir=draft, prefix=".") as work:
        examples = tree.unpack(node, source, origin, Path(work)) / "examples"
        for path in examples.rglob("*"):
            if path.is_file() and path.resolve().is_relative_to(Path(work).resolve()):
                (copy := draft / path.relative_to(examples)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)


def _look_into_image(node: Node, launch: Launch) -> tuple[str, dict[str, str]]:
    """Without the service's mounts, since one of them is the file in question."""
    command = ["docker", "run", "--rm", "--pull=never", "--network=none", "--env=NVIDIA_VISIBLE_DEVICES=void"]
    command += ["--entrypoint=python3", launch.runtime, "-c", node.script("read_examples.py").read_text()]
    with contextlib.suppress(ValueError):
        version, found = json.loads(
            commands.run(command, timeout=sandbox.TIMEOUT).partition(sandbox.MARK)[2].partition("\n")[0]
        )
        return version, {name: text for name, text in found.items() if stays_inside(name)}
    raise FleetError("The image's Python gave no answer.")


def _release(version: str) -> str:
    release = version.partition("+")[0]
    if not re.fullmatch(r"[\d.]+(rc\d+|\.post\d+)?", release):
        raise FleetError(f"Its vLLM {version} is not a release, so the package index has no source archive of it.")
    return release
