"""The caller's side of scripts/hub.py: what to ask the hub, and what its refusals mean."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...common import commands
from ...common.errors import FleetError, redact
from ...common.files import CHUNK
from ...common.humanize import Progress
from ...common.serialize import Data
from ...schema.spec import ModelSpec
from ...system.layout import Node
from . import config, hashes, selection
from .parallel import WORKERS, ProgressMeter
from .pin import File, ModelPin, contents, repository

MARK = "hub: "  # sets the script's reports apart from what libraries print
# Seconds between tries that bring nothing. Someone waits for a listing, while a download should outlast an outage.
LISTING_WAITS = [1.0, 2.0]
DOWNLOAD_WAITS = [0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0]
SPAN = 8_000_000_000  # the hub's CDN serves at most 50 GB to one request
WRITE_BEHIND = 16 * CHUNK


class HubError(FleetError):
    """With the script's own account, for a caller that words it differently."""

    def __init__(self, text: str, kind: str, endpoint: str, detail: str) -> None:
        super().__init__(text)
        self.kind, self.endpoint, self.detail = kind, endpoint, detail


@dataclass(frozen=True)
class HubClient:
    """The script, in a Python that has huggingface_hub."""

    argv: commands.Argv
    environment: Mapping[str, str]
    token: str
    secrets: Sequence[str] = ()

    @classmethod
    def on(cls, node: Node) -> HubClient:
        return cls([node.tool("python"), node.script("hub.py")], node.environment, node.settings.hf_token, node.secrets)

    def resolve(self, pin: ModelPin, **timeout: Any) -> ModelPin:
        revision = pin.commit or pin.wanted.revision or "main"
        request: Data = {"action": "list", "revision": revision, "read": selection.INDEXES, "waits": LISTING_WAITS}
        request |= {"try": config.files_of(pin.wanted), "largest": config.LARGEST, **timeout}
        answer: Data = {}
        self.ask(pin.wanted, request, answer.update, {"PYTHONDONTWRITEBYTECODE": "1"})
        gated = answer.get("gated")  # check mode leaves an earlier release's script on the node, which does not tell
        return replace(pinned(pin.wanted, answer["commit"], answer["files"], answer["texts"]), gated=gated)

    def ask(
        self, wanted: ModelSpec, request: Data, on_report: Callable[[Data], None], variables: dict[str, str]
    ) -> None:
        environment = {**self.environment, **variables, "HF_HUB_DISABLE_TELEMETRY": "1"}
        token = (self.token or environment.get("HF_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise FleetError("The Hugging Face token has invalid characters. Correct vllm_hf_token.")
        failure: Data = {}

        def on_line(line: str) -> None:
            if line.startswith(MARK):
                report = json.loads(line.removeprefix(MARK))
                (failure.update if "error" in report else on_report)(report)

        stdin = json.dumps({**request, "repository": repository(wanted), "token": token})
        try:
            commands.follow(self.argv, on_line, environment, stdin=stdin)
        except commands.CommandError as error:
            secrets = [token, *self.secrets]
            if not failure:
                raise FleetError(redact(f"The hub client failed: {error}", secrets)) from None
            if failure["error"] == "disk":
                raise OSError(failure["errno"], failure["detail"], failure["path"]) from None
            kind = failure["error"]
            endpoint, detail = redact(failure["endpoint"], secrets), redact(failure["detail"], secrets)
            text = _explain(kind, endpoint, detail, request["revision"], bool(token))
            raise HubError(text, kind, endpoint, detail) from None


def resolve(node: Node, pin: ModelPin) -> ModelPin:
    return HubClient.on(node).resolve(pin)


def pinned(wanted: ModelSpec, commit: str, files: Data, texts: dict[str, str]) -> ModelPin:
    """From a listing, which has each file's size and hash, and the texts of the indexes and the configuration."""
    names = selection.select(wanted, files, texts.__getitem__)
    entries = {name: File(name, *files[name]).entry for name in names}
    resolved = ModelPin(wanted, commit, entries, config.extract(texts), other_copy=selection.other_copy(files, names))
    contents(resolved)
    return resolved


def download(
    node: Node, pin: ModelPin, parts: dict[File, Path], progress: Progress, accept: Callable[[File], None]
) -> list[File]:
    """Complete each file's part, and `accept` those with the right hash. Returns the others.

    The script only ever appends, so each part is hashed here as it grows, out of the page cache.
    """
    for file, part in parts.items():
        part.touch()
        if part.stat().st_size > file.size:
            os.truncate(part, 0)
    total = sum(file.size for file in parts)
    present = sum(part.stat().st_size for part in parts.values())
    arriving = ProgressMeter(progress, "downloading", total, present)
    checking = ProgressMeter(progress, "verifying", total)
    ended = threading.Event()
    hashed = dict.fromkeys(parts, 0)

    def verify(file: File) -> bool:
        def counted() -> Iterator[bytes]:
            for chunk in _as_it_grows(parts[file], file.size, ended):
                hashed[file] += len(chunk)
                if ended.is_set():
                    checking.add(len(chunk))
                yield chunk

        good = hashes.compute(counted(), file.kind, file.size) == file.hash
        if good:
            accept(file)
        return good

    request = {
        "action": "download",
        "revision": pin.commit,
        "files": [{"name": file.name, "size": file.size, "path": str(part)} for file, part in parts.items()],
        "workers": WORKERS,
        "span": SPAN,
        "waits": DOWNLOAD_WAITS,
    }
    arriving.show()
    with ThreadPoolExecutor(WORKERS) as pool:
        results = {file: pool.submit(verify, file) for file in parts}
        try:
            variables = {"HF_XET_CACHE": str(node.home / "xet")}
            HubClient.on(node).ask(pin.wanted, request, lambda report: arriving.add(report["received"]), variables)
            checking = ProgressMeter(progress, "verifying", total, sum(hashed.values()))
        finally:
            ended.set()
    return [file for file, result in results.items() if not result.result()]


def _as_it_grows(path: Path, size: int, ended: threading.Event) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as stream:
        position = flushed = 0
        while position < size:
            if ended.is_set() and os.fstat(stream.fileno()).st_size < size:
                return
            if not (chunk := stream.read(min(CHUNK, size - position))):
                ended.wait(0.01)
                continue
            position += len(chunk)
            yield chunk
            if position - flushed >= WRITE_BEHIND:
                # This starts the writing to disk, which the closing fsync would otherwise wait for in full.
                os.posix_fadvise(stream.fileno(), flushed, position - flushed, os.POSIX_FADV_DONTNEED)
                flushed = position


def _explain(kind: str, hub: str, detail: str, revision: str, has_token: bool) -> str:
    give = "check that vllm_hf_token may read it" if has_token else "set vllm_hf_token to a token that may read it"
    return {
        "gated": f"It is gated. Accept its terms on its page at {hub}, and {give}.",
        "token": f"{hub} rejects the token. Set vllm_hf_token to a valid one.",
        "repository": f"{hub} does not have it, or hides it ({detail}). Check the name; if it is private, {give}.",
        "revision": f"{hub} has no revision {revision} of it. Name a branch, a tag or a full commit as its revision; "
        "if a locked commit is gone, update the pin with -e vllm_update=SERVICE.model.",
        "file": f"{hub} does not have {detail} at {revision}. Resolve it again with -e vllm_update=SERVICE.model.",
        "offline": "The hub is needed, but HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set. Take it out of "
        "vllm_environment, or name a folder on the node as the model.",
        "network": f"Cannot get it from {hub}: {detail}. Check the node's network and run again; a proxy "
        "(HTTPS_PROXY), a mirror (HF_ENDPOINT) or a certificate authority (SSL_CERT_FILE) goes in vllm_environment.",
    }[kind]
