"""What a container gets before its server starts, as a build of its image and as files that travel with the service."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....module_utils.common.errors import FleetError, required
from ....module_utils.schema import file_flags
from ....module_utils.schema.credentials import holds_secret
from ..checkout import Checkout
from ..copies import Copy
from ..paste_context import MISSING, PasteContext, PastedContainer, is_known, mounted, shown
from . import installs

WORKSPACE = r"\"?\$\{?WORKSPACE_DIR\}?\"?"
IDLE_LINE = re.compile(r"""$|#|set -\w+( pipefail)?$|echo ("[^"$`]*"|'[^']*')$""")
ONLY_COPIES = re.compile(rf"cp (?:\./)?([\w.-]+) {WORKSPACE}/([\w.-]+)\"?")
ONLY_DOWNLOADS = re.compile(rf"cd {WORKSPACE}\nwget https://huggingface\.co/([\w.-]+/[\w.-]+)/resolve/main/([\w.-]+)")
DOES_MORE = re.compile(r"\b(cp|mv|sed|patch|git|pip3?|uv|curl|wget|python3?|apt\S*)\b")
INTERPRETER = re.compile(r"(ba)?sh|python[0-9.]*")
# These only look, or set what a managed container has anyway.
CHANGES_NOTHING = re.compile(
    r"(echo|printf|e?grep|awk|cut|tr|head|tail|wc|sort|uniq|ls|nvidia-smi|date|hostname|printenv|id|uname|df|free|nproc"
    r"|lscpu|ip|ulimit|umask|mkdir|which|command -[vV]|type|seq|ray|sleep|pkill|pgrep|pip3? (list|show|freeze)"
    r"|vllm --version|(hf|huggingface-cli)(?!.* --local-dir) (download|login|auth)|sed(?!.* (-\w*i|--in-place)))( .*)?"
    r"|env|(ba)?sh( -[il]+)?|curl( -[sfS]+)* \S+/(health|v1/models)",
    re.S,
)


class Additions:
    def __init__(
        self, container: PastedContainer, env: dict[str, str], context: PasteContext, notes: list[str]
    ) -> None:
        self.container, self.env, self.context, self.notes = container, env, context, notes
        self.checkout = context.setting.checkout
        self.build: dict[str, Any] = {"packages": [], "files": {}, "mods": []}
        self.copies: list[Copy] = []
        self.flag_files: dict[str, str] = {}  # by flag
        self.taken: set[str] = set()  # the targets of the volumes that are replaced
        self._scripts = ""  # the text of all that runs

    def collect(self, args: dict[str, Any], model: str) -> None:
        named = file_flags.named(args)
        for reference in self.container.mods:
            self._add_mod(reference, named, model)
        for number, hook in enumerate(self.container.hooks, 1):
            script = f'#!/bin/bash\ncd "$WORKSPACE_DIR"\n{hook}\n'.encode()
            self._run(Copy(f"pre-exec-{number}", {"run.sh": script}, is_folder=True, script="run.sh"))
        for words in self.container.before:
            try:
                self._add_command(words)
            except FleetError as error:
                self.notes.append(f"{MISSING}a script that the container runs before the server. {error}")
        if packages := self.build["packages"]:
            self.notes.append(f"Changed: the image's build installs {', '.join(packages)}, as root.")
        for key, value in named.items():
            if key in file_flags.PUBLIC and (path := mounted(self.container.mounts, value, self.checkout)):
                with self._else_a_volume():
                    self.flag_files[key] = self._keep(self._copy(required(self.checkout), path))
                    self.taken.add(posixpath.normpath(value))
            elif key not in self.flag_files and "/" not in value and value in self._scripts:
                self.flag_files[key] = value  # a mod puts it into the image's working folder
        used = f"{model} {file_flags.replaced(args, self.flag_files)} "
        self._add_volumes([value for flag, value in args.items() if flag not in file_flags.SECRET])
        folders = (target for target, source in self.container.mounts.items() if source.is_dir())
        self.taken -= {target for target in folders if re.search(rf"{re.escape(target)}[/ ']", used)}

    @contextmanager
    def _else_a_volume(self) -> Iterator[None]:
        try:
            yield
        except FleetError as error:
            self.notes.append(f"Not given: a volume's files, which the node must have. {error}")

    def onto(self, runtime: Any) -> Any:
        runtime = {"image": self.container.published} if self.container.published else runtime
        return built_on(runtime, {key: value for key, value in self.build.items() if value})

    def _add_mod(self, reference: str, named: dict[str, str], model: str) -> None:
        try:
            copy = self._copy(*self._find_mod(reference), script="run.sh")
        except FleetError as error:
            self.notes.append(f"{MISSING}the mod {shown(reference)[:200]}. {error}")
            return
        lines = (line.strip() for line in copy.contents.get("run.sh", b"").decode(errors="replace").splitlines())
        script = "\n".join(line for line in lines if not IDLE_LINE.match(line))
        copied, fetched = ONLY_COPIES.fullmatch(script), ONLY_DOWNLOADS.fullmatch(script)
        keys = [key for key in file_flags.PUBLIC if (found := copied or fetched) and named.get(key) == found[2]]
        if copied and keys and copied[1] in copy.contents:
            file = Copy(copied[2], {copied[2]: copy.contents[copied[1]]}, origin=copy.origin)
            self.flag_files |= dict.fromkeys(keys, self._keep(file))
        elif fetched and keys and fetched[1] == model:
            self.flag_files |= dict.fromkeys(keys, file_flags.IN_MODEL + fetched[2])
        elif copied and copied[2].endswith(".jinja") and not keys and copied[2] not in str(named):
            self.notes.append(f"Left out: the mod {copy.name}, since no flag names its template {copied[2]}.")
        elif copy.name == "gpu-mem-util-gb":
            self.notes.append(f"Left out: the mod {copy.name}, since the service does without its flag.")
        elif "/proc/sys/vm/drop_caches" in script and len(copy.contents) == 1 and not DOES_MORE.search(script):
            self.notes.append(f"Changed: in place of the mod {copy.name}, spark_drop_page_cache acts at each start.")
        else:
            self._run(copy)

    def _find_mod(self, reference: str) -> tuple[Checkout, Path]:
        """As sparkrun does: beside the recipe, in its catalogue, and then in eugr's."""
        scoped, borrow = re.fullmatch(r"@([\w-]+)/(.+)", reference), self.context.setting.borrow
        name = posixpath.normpath(scoped[2] if scoped else reference).removeprefix("mods/")

        def checkouts() -> Iterator[Checkout]:
            yield from [self.checkout] if self.checkout and not scoped else []
            yield from [borrow(scoped[1] if scoped else "eugr")] if borrow else []

        for checkout in checkouts():
            for start in (checkout.folder, checkout.folder / "mods", *sorted(checkout.root.glob("*mods"))):
                if (folder := checkout.find(name, start)) and (folder / "run.sh").is_file():
                    return checkout, folder
        raise FleetError("No folder of that name with a run.sh was found. Import the recipe from its checkout.")

    def _add_command(self, words: list[str]) -> None:
        command, program = shlex.join(words).replace("'>'", "... >", words[0] == ">"), posixpath.basename(words[0])
        script = words[1] if INTERPRETER.fullmatch(program) and words[1:] else words[0]
        is_plain = is_known(command) and not holds_secret(command, self.context.secrets) and "\n" not in command
        if packages := is_plain and installs.plain_packages(words):
            self.build["packages"] += [package for package in packages if package not in self.build["packages"]]
        elif is_plain and (path := mounted(self.container.mounts, script, self.checkout)) and path.is_file():
            target = max((place for place in self.container.mounts if f"{script}/".startswith(f"{place}/")), key=len)
            source = self.container.mounts[target]
            copy = self._copy(required(self.checkout), source, posixpath.relpath(script, target))
            if not copy.is_folder:
                name, target = posixpath.basename(script), posixpath.dirname(script)
                contents = {name: copy.contents[source.name]}
                copy = Copy(source.stem, contents, is_folder=True, origin=copy.origin, script=name)
            self.taken.add(script if source.is_file() else target)
            self._run(copy, at=target, run=command)
        elif not CHANGES_NOTHING.fullmatch(" ".join([program, *words[1:]])):
            said = command[:300] if is_plain else f"{program[:40]} ..."
            self.notes.append(
                f"{MISSING}`{said}`, which the container runs before the server. Import the file from its checkout, or "
                "make that a mod: see docs/how-to/images.md."
            )

    def _add_volumes(self, flag_values: list[Any]) -> None:
        """Those that hold code, or what a script or a flag reads. Any other stays a volume."""
        code = self.env.get("PYTHONPATH", "").split(":")
        for target, source in self.container.mounts.items():
            is_code = "-packages/" in target or any(f"{folder}/".startswith(f"{target}/") for folder in code)
            is_input = self._is_named(target) and (source.is_file() or target in self.container.read_only)
            is_input |= source.is_file() and target in flag_values
            if target not in self.taken and (is_code or is_input):
                with self._else_a_volume():
                    path = self._keep(copy := self._copy(required(self.checkout), source))
                    inner = [f"/{name}" for name in copy.contents] if copy.is_folder else [""]
                    self.build["files"] |= {target + name: path + name for name in inner}
                    self.taken.add(target)
            elif source in self.context.followed:
                self.taken.add(target)
        for target in self.container.targets:
            if target not in self.taken and self._is_named(target):
                self.notes.append(f"{MISSING}the volume at {target[:200]} for a mod that names it. A build has none.")

    def _is_named(self, target: str) -> bool:
        return re.search(rf"(?<![\w/]){re.escape(target)}(?![\w.-])", self._scripts) is not None

    def _run(self, copy: Copy, **more: str) -> None:
        """It gets those of the server's variables that it names."""
        text = b"\n".join(data for name, data in copy.contents.items() if name.endswith((".sh", ".py")))
        script = re.sub(r"(?m)^\s*#.*", "", text.decode(errors="replace"))
        self._scripts += f"{script}\n"
        env = {name: value for name, value in self.env.items() if re.search(rf"\b{name}\b", script)}
        settings = (f"{name}={shlex.quote(value)}" for name, value in env.items())
        copy = replace(copy, command=" ".join([*settings, more.get("run", "./run.sh")]))
        mod = {"folder": self._keep(copy), **more, "env": env, "origin": copy.origin}
        self.build["mods"].append({key: value for key, value in mod.items() if value})

    def _copy(self, checkout: Checkout, path: Path, script: str = "") -> Copy:
        contents = checkout.contents(path)
        origin = checkout.origin(path, contents)
        # As git checks scripts out on Windows.
        contents |= {name: data.replace(b"\r\n", b"\n") for name, data in contents.items() if name.endswith(".sh")}
        return Copy(path.name, contents, path.is_dir(), origin, script)

    def _keep(self, copy: Copy) -> str:
        self.copies.append(copy)
        return copy.path


def built_on(runtime: Any, build: dict[str, Any]) -> Any:
    if build and not (isinstance(runtime, dict) and "image" in runtime):
        raise FleetError(f"The launch adds {' and '.join(build)} to its image. Give --runtime an image with its tag.")
    return {"build": {"base": runtime["image"], **build}} if build else runtime


def base_and_build(runtime: Any) -> tuple[Any, dict[str, Any]]:
    """The inverse of built_on."""
    if not (isinstance(runtime, dict) and "build" in runtime):
        return runtime, {}
    build = dict(runtime["build"])
    return {"image": build.pop("base", None)}, build
