"""Reading where a source tree comes from, and how it is built."""

from __future__ import annotations

import re
from typing import Any

from ...module_utils.schema.credentials import is_secret
from ...module_utils.schema.merging import settle
from ...module_utils.schema.spec import Source
from ...module_utils.schema.validator import LINE, NODE_PATH, TRUTHS, WORD, KeyPath, TextPattern
from .environment import read_env
from .uploads import Uploads

GIT_KEYS = ("repo", "ref", "pull_request")
CUDA_KEYS = ("architectures", "precompiled")
SOURCE_KEYS = (
    *(*GIT_KEYS, "archive", "sha256", "patches", *CUDA_KEYS, "editable"),
    *("build_script", "build_packages", "system_packages", "build_env"),
)

REQUIREMENT = TextPattern(
    r"(?![0-9]+\.[0-9])[A-Za-z0-9/~][^\r\n]*", "one line with a requirement such as vllm==0.35.0, a URL or a full path"
)
URL = TextPattern(r"[a-z][a-z0-9+]*://\S+", "a URL")
REPO = TextPattern(
    rf"(https?|ssh|git|file)://(?!-)\S+|(\w[\w.-]*@)?\w[\w.-]*:(?![:-]|//)[^\s@]+|{NODE_PATH.pattern}",
    f"a git URL, or {NODE_PATH.described}",
)
SHA256 = TextPattern(r"(sha256:)?[0-9a-fA-F]{64}", "64 hexadecimal digits")
APT_PACKAGE = TextPattern(r"[a-z0-9][\w.+:=~*/-]*(?<!-)", "the name of one apt package")
RELEASE = TextPattern(r"[\w.-]+==[\w.+!-]+", "NAME==VERSION")
WHEEL = TextPattern(
    f"{URL.pattern}|{RELEASE.pattern}|{NODE_PATH.pattern}",
    "true, or a wheel: vllm==VERSION, a URL or a path on the node",
)
CAPABILITY = TextPattern(r"[0-9]{1,2}\.[0-9]", 'a compute capability such as "8.6" or "12.0", without a suffix')

KEEP_SECRETS_OUT = "which would be written to the lock. Use vllm_environment, or the node's .netrc or SSH key."


def read_source(given: dict[str, Any], at: KeyPath, files: Uploads) -> Source:
    if ("repo" in given) == ("archive" in given):
        at.error("needs either repo (with ref) or archive (with sha256).")
    for key, partner in (("ref", "repo"), ("pull_request", "repo"), ("sha256", "archive")):
        if key in given and partner not in given:
            (at / key).error(f"applies only beside {partner}.")

    def text(key: str, form: TextPattern) -> str:
        return (at / key).text(given.get(key), form)

    archive, archive_file = text("archive", LINE), None
    digest = text("sha256", SHA256).removeprefix("sha256:").lower()
    if not URL.fits(archive) and not RELEASE.fits(archive):
        archive_file = files.attach(archive, at / "archive", may_be_on_node=True)
    if archive_file and files.hashing and digest not in ("", archive_file.sha256):
        (at / "sha256").error(f"differs from the archive's hash, {archive_file.sha256}. Correct one of the two.")
    patches = files.attach_each(given.get("patches"), at / "patches")
    build_env = read_build_env(given.get("build_env"), at / "build_env")
    precompiled = given.get("precompiled", False)
    names_wheel = str(precompiled).lower() not in TRUTHS
    return Source(
        repo=text("repo", REPO),
        ref=read_ref(given, at),
        archive="" if archive_file else archive,
        archive_file=archive_file,
        sha256=digest,
        patches=patches,
        build_script=files.attach(text("build_script", LINE), at / "build_script"),
        build_packages=(at / "build_packages").texts(given.get("build_packages"), REQUIREMENT),
        system_packages=(at / "system_packages").texts(given.get("system_packages"), APT_PACKAGE),
        build_env=build_env,
        architectures=_capabilities(given.get("architectures"), at / "architectures"),
        precompiled=names_wheel or (at / "precompiled").switch(precompiled),
        precompiled_wheel=text("precompiled", WHEEL) if names_wheel else "",
        editable=(at / "editable").switch(given.get("editable")),
    )


def read_build_env(value: Any, at: KeyPath) -> dict[str, str]:
    env: dict[str, str] = settle(read_env(value, at))
    for name, item in env.items():
        if is_secret(name, item):
            (at / name).error(f"looks like a secret, {KEEP_SECRETS_OUT}")
    return env


def read_ref(given: dict[str, Any], at: KeyPath) -> str:
    if "pull_request" not in given:
        return (at / "ref").text(given.get("ref"), WORD)
    if "ref" in given:
        at.error("has both ref and pull_request. Keep one.")
    return f"refs/pull/{(at / 'pull_request').integer(str(given['pull_request']).lstrip('#'), 1, 10**9)}/head"


def _capabilities(value: Any, at: KeyPath) -> list[str]:
    """YAML's reading of 12.0 as a number loses nothing here."""
    value = re.split(r"[\s,;]+", value.strip()) if isinstance(value, str) else value
    found = {here.text(str(item) if isinstance(item, float) else item, CAPABILITY) for here, item in at.each(value)}
    return sorted(found - {""}, key=float)
