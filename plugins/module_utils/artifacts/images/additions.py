"""The Dockerfile and the context that add packages, files, patches and mods to a base image."""

from __future__ import annotations

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...common import commands, files, serialize
from ...common.errors import required, warn_user
from ...schema.spec import Mod
from ...system.layout import Node
from ..venvs import tree
from . import context
from .buildkit import CERTIFICATES
from .pin import ImagePin, ModResult

SCRIPTS = Path(__file__).parents[2] / "scripts"
MOUNT, BEFORE = "/run/vllm-fleet", "/run/vllm-fleet-before"
INSTALLED, MODS = "/var/lib/vllm-fleet-installed.json", "/var/lib/vllm-fleet-mods.json"  # in the image


def write(node: Node, pin: ImagePin, user: str, folder: Path) -> str:
    """Returns the Dockerfile. Each step sees only its own inputs, so a changed patch installs no package again."""
    build = required(pin.wanted.build)
    steps: dict[str, object] = {}
    if build.packages:
        steps["packages"] = {"wanted": build.packages, "held": pin.installed, "report": INSTALLED, "ca": CERTIFICATES}
    if build.files:
        steps["files"] = {destination: file.sha256 for destination, file in build.files.items()}
        for file in build.files.values():
            (folder / "files").mkdir(parents=True, exist_ok=True)
            shutil.copyfile(node.uploaded_file(file), folder / "files" / file.sha256)
    if build.patches:
        steps["patches"] = [[patch.name, patch.sha256] for patch in build.patches]
        for patch in build.patches:
            files.write(folder / "patches" / patch.sha256, tree.as_text_file(node, patch, folder.parent).read_bytes())
    lines = [f"FROM {build.base}{' AS mod0' * bool(build.mods)}", *(["USER 0"] if user else [])]
    if build.system_packages:
        install = 'DEBIAN_FRONTEND=noninteractive apt-get -q -y install --no-install-recommends --no-remove "$@"'
        script = f"apt-get -q update && {install} && rm -rf /var/lib/apt/lists/*"
        lines.append("RUN " + json.dumps(["sh", "-c", script, "apt", *build.system_packages]))
    folder.mkdir(exist_ok=True)
    lines += [f"RUN {_step(folder / step, 'amend_image.py', step, request)}" for step, request in steps.items()]
    for index, mod in enumerate(build.mods):
        context.unpack(node.uploaded_file(mod.folder), folder / f"mod{index}" / "folder")
        step = _step(folder / f"mod{index}", "run_mod.py", mod.folder.name, _order(mod, index))
        # With the stage before it in view, the step can tell what the mod has changed.
        lines += [f"FROM mod{index} AS mod{index + 1}", f"RUN --mount=type=bind,from=mod{index},target={BEFORE} {step}"]
    return "\n".join([*lines, *([f"USER {user}"] if user else []), ""])


def with_results(pin: ImagePin) -> ImagePin:
    """`pin` has the new image's ID, and else still the facts of the lock's image."""
    build = required(pin.wanted.build)
    results = [serialize.load(ModResult, item) for item in _read(pin.id, MODS)] if build.mods else []
    locked = {result.name: result.changed for result in pin.mods}
    for result in results:
        about, was = f"The mod {result.name}", locked.get(result.name, result.changed)
        if not result.changed:
            warn_user(f"{about} changed nothing in {build.base}. Remove it if that image no longer needs it.")
        if result.skipped:
            warn_user(f"{about} may have skipped a part of its work in {build.base}: {' | '.join(result.skipped)}")
        if others := sorted(path for path in {*was, *result.changed} if was.get(path) != result.changed.get(path)):
            warn_user(
                f"{about} produced files that differ from the lock, perhaps because it downloads them: "
                f"{', '.join(others[:5])}."
            )
    return replace(pin, installed=dict(_read(pin.id, INSTALLED)) if build.packages else {}, mods=results)


def _step(folder: Path, script: str, word: str, order: object) -> str:
    files.write_json(folder / "order.json", order)
    shutil.copyfile(SCRIPTS / script, folder / script)
    return f"--mount=type=bind,source={folder.name},target={MOUNT} {json.dumps(['python3', f'{MOUNT}/{script}', word])}"


def _order(mod: Mod, index: int) -> dict[str, object]:
    place = mod.at or f"/workspace/mods/{mod.folder.name}"
    own = {"at": place, "run": mod.run, "env": mod.env, "index": index}
    return {**own, "before": BEFORE, "report": MODS, "ca": CERTIFICATES}


def _read(image: str, path: str) -> Any:
    run = ["docker", "run", "--rm", "--network=none", "--env=NVIDIA_VISIBLE_DEVICES=void", "--entrypoint=cat"]
    return json.loads(commands.run([*run, image, path]))
