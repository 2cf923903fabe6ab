"""Reading a runtime. All of it lands in the lock, and much of it in the commands of git, uv, apt and docker."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..node.files import sha256
from .environment import has_credentials, is_secret, read_env
from .merging import settle
from .reading import LINE, NODE_PATH, WORD, Form, Place
from .spec import Attachment, EnvironmentWant, ImageWant, Runtime, Source

KINDS = ("image", "wheel", "source", "build")
ENVIRONMENT_KEYS = ("python", "packages", "overrides", "indexes", "find_links", "cuda")
LAYER_KEYS = ("env", "args")
KEYS = (*KINDS, *ENVIRONMENT_KEYS, *LAYER_KEYS)
SOURCE_KEYS = (
    *("repo", "ref", "archive", "sha256", "patches"),
    *("build_script", "build_packages", "system_packages", "build_env"),
)

IMAGE = Form(
    r"(?!.*://)[A-Za-z0-9][\w.:/-]*(@sha256:[0-9a-f]{64})?",
    "an image as in vllm/vllm-openai:v0.35.0, NAME@sha256:DIGEST or an image's ID. A login belongs in vllm_registries",
)
PYTHON = Form(r"3\.[0-9]{1,2}(\.[0-9]+)?", 'a version such as "3.12"')
CUDA = Form(r"[0-9]+(\.[0-9]+){0,2}", 'a version such as "13.2"')
REQUIREMENT = Form(
    r"(?![0-9]+\.[0-9])[A-Za-z0-9/~][^\r\n]*", "one line with a requirement such as vllm==0.35.0, a URL or a full path"
)
URL = Form(r"[a-z][a-z0-9+]*://\S+", "a URL")
LINKS = Form(f"{URL.pattern}|{NODE_PATH.pattern}", f"a URL, or {NODE_PATH.described}")
REPO = Form(
    rf"(https?|ssh|git|file)://(?!-)\S+|(\w[\w.-]*@)?\w[\w.-]*:(?![:-]|//)[^\s@]+|{NODE_PATH.pattern}",
    f"a git URL, or {NODE_PATH.described}",
)
SHA256 = Form(r"(sha256:)?[0-9a-fA-F]{64}", "64 hexadecimal digits")
APT_PACKAGE = Form(r"[a-z0-9][\w.+:=~*/-]*(?<!-)", "the name of one apt package")

KEEP_SECRETS_OUT = "which would land in the lock. Use vllm_environment, or the node's .netrc or SSH key."
NO_BUILD = "This release cannot build images. Build it on the node with docker build, and give its name as image."
NO_CUDA = (
    "This release cannot set up a CUDA toolkit. Use an image or a published wheel, "
    "or install the toolkit yourself and remove the key cuda."
)


@dataclass
class Files:
    """The files on the controller that runtimes name."""

    inventory_dir: str
    hashing: bool = True  # off for a runtime that no service uses, as a wheel can be large
    _hashes: dict[str, str] = field(default_factory=dict)

    @property
    def paths(self) -> dict[str, str]:
        return {digest: str(Path(path).absolute()) for path, digest in self._hashes.items()}

    def attach(self, written: str, at: Place, may_be_on_node: bool = False) -> Attachment | None:
        if not written:
            return None
        path = Path.home() / written[2:] if written.startswith("~/") else Path(self.inventory_dir, written)
        try:
            if not path.is_file():
                raise FileNotFoundError
            if self.hashing and str(path) not in self._hashes:
                self._hashes[str(path)] = sha256(path)
        except OSError as error:
            if not (may_be_on_node and NODE_PATH.fits(written)):
                cause = f"cannot be read ({error.strerror})" if error.strerror else "is not a file on the controller"
                at.error(f"{path} {cause}. A relative path starts at the inventory's folder.")
            return None
        return Attachment(path.name, self._hashes.get(str(path), ""))


def read_runtime(value: Any, at: Place, files: Files) -> Runtime:
    if not isinstance(value, dict):
        at.error("should be a mapping, such as {image: NAME} or {wheel: vllm==0.35.0}.")
        return Runtime()
    hints = dict.fromkeys(SOURCE_KEYS, "belongs under source.")
    given = settle(at.fields(value, KEYS, hints))
    given = {key: _without_credentials(item, at / key) for key, item in given.items() if key not in LAYER_KEYS}
    kinds = [kind for kind in KINDS if kind in given]
    if len(kinds) != 1:
        at.error(f"needs exactly one of {', '.join(KINDS)}, and has {' and '.join(kinds) or 'none'}.")
        return Runtime()
    if kinds[0] in ("wheel", "source"):
        environment = _environment(given, at, files)
        if "cuda" in given:
            (at / "cuda").text(str(given["cuda"]), CUDA)
        return Runtime(unsupported=NO_CUDA) if "cuda" in given else Runtime(environment=environment)
    for key in ENVIRONMENT_KEYS:
        if key in given:
            (at / key).error("applies only beside wheel or source. An image brings its own Python packages.")
    if "build" in given:
        return Runtime(unsupported=NO_BUILD)
    return Runtime(image=ImageWant((at / "image").text(given["image"], IMAGE)))


def _without_credentials(value: Any, at: Place) -> Any:
    """So that no later message can show them."""
    if isinstance(value, dict):
        return {key: _without_credentials(item, at / key) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_credentials(item, at / index) for index, item in enumerate(value)]
    if isinstance(value, str) and has_credentials(value):
        at.error(f"holds a URL with credentials, {KEEP_SECRETS_OUT}")
        return None
    return value


def _environment(given: dict[str, Any], at: Place, files: Files) -> EnvironmentWant:
    wheel, wheel_file = (at / "wheel").text(given.get("wheel"), LINE), None
    if "://" not in wheel and (wheel.endswith(".whl") or wheel.startswith(("/", "~/", "."))):
        wheel_file = files.attach(wheel, at / "wheel", may_be_on_node=True)
    elif wheel:
        (at / "wheel").text(wheel, REQUIREMENT)
    return EnvironmentWant(
        wheel="" if wheel_file else wheel,
        wheel_file=wheel_file,
        source=_source(given["source"], at / "source", files) if "source" in given else None,
        python=_python(given.get("python"), at / "python"),
        packages=(at / "packages").texts(given.get("packages"), REQUIREMENT),
        overrides=(at / "overrides").texts(given.get("overrides"), REQUIREMENT),
        indexes=(at / "indexes").texts(given.get("indexes"), URL),
        find_links=(at / "find_links").texts(given.get("find_links"), LINKS),
    )


def _python(value: Any, at: Place) -> str:
    if isinstance(value, float) and not re.fullmatch(r"3\.[0-9]{2}", str(value)):
        at.error(f'was read as the number {value}. Put the version in quotes, as in "3.10".')
        return ""
    return at.text(str(value) if isinstance(value, float) else value, PYTHON)


def _source(value: Any, at: Place, files: Files) -> Source:
    given = at.fields(value, SOURCE_KEYS, dict.fromkeys(ENVIRONMENT_KEYS, "belongs beside source, not under it."))
    if ("repo" in given) == ("archive" in given):
        at.error("needs either repo (with ref) or archive (with sha256).")
    for key, partner in (("ref", "repo"), ("sha256", "archive")):
        if key in given and partner not in given:
            (at / key).error(f"applies only beside {partner}.")

    def text(key: str, form: Form) -> str:
        return (at / key).text(given.get(key), form)

    archive, archive_file = text("archive", LINE), None
    digest = text("sha256", SHA256).removeprefix("sha256:").lower()
    if not URL.fits(archive) and not re.fullmatch(r"[\w.-]+==[\w.+!-]+", archive):
        archive_file = files.attach(archive, at / "archive", may_be_on_node=True)
    if archive_file and files.hashing and digest not in ("", archive_file.sha256):
        (at / "sha256").error(f"differs from the archive's hash, {archive_file.sha256}. Correct one of the two.")
    patches = [files.attach(here.text(item, LINE), here) for here, item in (at / "patches").each(given.get("patches"))]
    build_env = settle(read_env(given.get("build_env"), at / "build_env"))
    for name, item in build_env.items():
        if is_secret(name, item):
            (at / "build_env" / name).error(f"looks like a secret, {KEEP_SECRETS_OUT}")
    return Source(
        repo=text("repo", REPO),
        ref=text("ref", WORD),
        archive="" if archive_file else archive,
        archive_file=archive_file,
        sha256=digest,
        patches=[patch for patch in patches if patch],
        build_script=files.attach(text("build_script", LINE), at / "build_script"),
        build_packages=(at / "build_packages").texts(given.get("build_packages"), REQUIREMENT),
        system_packages=(at / "system_packages").texts(given.get("system_packages"), APT_PACKAGE),
        build_env=build_env,
    )
