"""A source tree: fetched from git or an archive, and patched."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
import tempfile
import zipfile
from pathlib import Path

from ...common import commands, files, serialize
from ...common.errors import FleetError, required
from ...schema.spec import Source, UploadedFile
from ...system.layout import Node
from .. import download
from . import indexes, uv
from .pins import EnvironmentPin

COMMIT = re.compile(r"[0-9a-f]{7,40}")
FULL_COMMIT = 40
# Its arguments come on standard input, because a mirror's address can hold a password.
UNEARTH = "import json, sys; from unearth.__main__ import cli; cli(json.load(sys.stdin))"


def remote_commit(node: Node, source: Source) -> str:
    """Empty for an abbreviated commit, which only a fetch can spell out."""
    ref = source.ref or "HEAD"
    if len(ref) == FULL_COMMIT and COMMIT.fullmatch(ref):
        return ref
    try:
        listing = _git(node, Path("/"), "ls-remote", "--", _address(node, source), ref, f"{ref}^{{}}")
    except commands.CommandError as error:
        raise FleetError(
            f"Cannot read {source.repo}:\n{error.output}\nCheck source.repo and the node's access."
        ) from None
    commits = {name: commit for commit, name in (line.split("\t") for line in listing.splitlines())}
    for prefix in ("", "refs/", "refs/tags/", "refs/heads/"):  # git's own order; ^{} is an annotated tag's commit
        if commit := commits.get(f"{prefix}{ref}^{{}}") or commits.get(prefix + ref):
            return commit
    if COMMIT.fullmatch(ref):
        return ""
    raise FleetError(f"{source.repo} has no branch, tag or commit named {ref}. Check source.ref.")


def remote_tags(node: Node, source: Source) -> list[str]:
    listing = _git(node, Path("/"), "ls-remote", "--tags", "--refs", "--", _address(node, source))
    return [line.partition("refs/tags/")[2] for line in listing.splitlines()]


def fetch(node: Node, source: Source, origin: str, pin: EnvironmentPin | None = None) -> str:
    """Bring the sources to the node. `origin` is their commit or their archive's hash, and so is the result."""
    if source.repo:
        return _fetch_commit(node, source, origin or source.ref)
    return fetch_archive(node, source, origin, pin)


def unpack(node: Node, source: Source, origin: str, work: Path) -> Path:
    tree = work / "tree"
    if source.repo:  # a clone on a branch, because vLLM's build asks git for the tags and for the branch's base
        _git(node, work, "clone", "--quiet", "--no-hardlinks", "--no-checkout", str(mirror(node, source)), str(tree))
        _git(node, tree, "remote", "set-url", "origin", _address(node, source))
        _git(node, tree, "checkout", "--quiet", "-B", "pinned", origin)
        _git(node, tree, "submodule", "update", "--init", "--recursive")
    else:
        tree = _extract(archive(node, origin), tree)
    if flaws := [flaw for patch in source.patches if (flaw := _apply(node, tree, as_text_file(node, patch, work)))]:
        raise FleetError("\n".join([*flaws, *(["Any other patch applies."] if source.patches[1:] else [])]))
    return tree


def _apply(node: Node, tree: Path, patch: Path) -> str:
    """Why it does not apply."""
    try:
        _git(node, tree, "apply", "--", str(patch))
    except commands.CommandError as error:
        with contextlib.suppress(commands.CommandError):
            _git(node, tree, "apply", "--reverse", "--check", "--", str(patch))
            return f"The patch {patch.name} is already upstream. Remove it."
        return f"The patch {patch.name} does not apply:\n{error.output}\nUpdate or remove it."
    return ""


def as_text_file(node: Node, file: UploadedFile, work: Path) -> Path:
    """A copy without what a Windows editor adds."""
    content = node.uploaded_file(file).read_bytes().removeprefix(b"\xef\xbb\xbf")
    if content.partition(b"\n")[0].endswith(b"\r"):
        content = content.replace(b"\r\n", b"\n")
    files.write(work / "files" / file.name, content if content.endswith(b"\n") else content + b"\n", 0o755)
    return work / "files" / file.name


def mirror(node: Node, source: Source) -> Path:
    return node.home / "sources" / f"{serialize.digest(source.repo)}.git"


def archive(node: Node, sha256: str) -> Path:
    return node.home / "sources" / sha256


def _address(node: Node, source: Source) -> str:
    return str(node.path(source.repo)) if source.repo.startswith("~/") else source.repo


def _git(node: Node, folder: Path, *words: str) -> str:
    # Without a ceiling, `git apply` below someone's checkout would skip every file and report success.
    env = {**node.environment, "GIT_TERMINAL_PROMPT": "0", "GIT_CEILING_DIRECTORIES": str(folder.parent.resolve())}
    # A repack in the background would delete the mirror's files while a clone copies them.
    return commands.run(["git", "-c", "gc.autoDetach=false", *words], env, folder, timeout=3600)


def _fetch_commit(node: Node, source: Source, commit: str) -> str:
    folder, address = mirror(node, source), _address(node, source)
    with files.locked(folder.with_suffix(".lock")):
        _git(node, folder.parent, "init", "--quiet", "--bare", str(folder))
        message = ""
        # What is here already; then branches and tags; then a commit that none of them holds, as a pull request's.
        for wanted in ([], ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"], [commit]):
            try:
                if wanted:
                    _git(node, folder, "fetch", "--quiet", "--", address, *wanted)
                found = _git(node, folder, "rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}").strip()
            except commands.CommandError as error:
                message = error.output or message
                continue
            _git(node, folder, "update-ref", f"refs/pinned/{found}", found)
            return found
    raise FleetError(
        f"Cannot fetch commit {commit} from {source.repo}:\n{message}\n"
        "If history was rewritten, -e vllm_update=SERVICE.runtime takes what source.ref names now."
    )


def fetch_archive(
    node: Node, source: Source, expected: str, pin: EnvironmentPin | None, form: str = "--no-binary"
) -> str:
    """`form` is what to take of a release on the package index; for its wheel, --only-binary."""
    if expected and archive(node, expected).exists():
        return expected
    folder = node.home / "sources"
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
        draft = Path(scratch, "archive")
        if source.archive_file or source.archive.startswith(("/", "~/")):
            shutil.copyfile(
                node.uploaded_file(source.archive_file) if source.archive_file else node.path(source.archive), draft
            )
        else:
            url = source.archive if "://" in source.archive else _on_index(node, source.archive, pin, form)
            download.fetch(node, url, draft)
        found = files.sha256(draft)
        if expected not in ("", found):
            raise FleetError(
                f"{source.archive or 'The archive'} has the sha256 {found}, not {expected}. If it was meant to change, "
                "correct source.sha256 or pass -e vllm_update=SERVICE.runtime."
            )
        draft.replace(archive(node, found))
    return found


def _on_index(node: Node, requirement: str, pin: EnvironmentPin | None, form: str) -> str:
    pin = required(pin)  # only a runtime has an archive
    try:
        with uv.sources_of(node, pin) as sources:
            index = sources.index_of(indexes.name_in(requirement))
            options = [form, f"--python-version={pin.python}", "--link-only", "--index-url", indexes.address(index)]
            words = json.dumps([*options, requirement])
            return commands.run([node.tool("python"), "-c", UNEARTH], sources.env, stdin=words).strip()
    except commands.CommandError as error:
        raise FleetError(f"The package index has no matching file for {requirement}:\n{error.output}") from None


def _extract(file: Path, folder: Path) -> Path:
    folder.mkdir()
    if zipfile.is_zipfile(file):
        zipfile.ZipFile(file).extractall(folder)
    else:
        commands.run(["tar", "--extract", "--no-same-owner", "--file", file, "--directory", folder])
    entries = list(folder.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else folder
