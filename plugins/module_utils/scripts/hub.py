"""Lists and downloads a hub repository. A request comes as JSON on stdin; each report is a line on stdout.

hf_hub_download is of no use here: it gives each process its own temporary file, so a killed download starts again
from nothing, and it writes Xet files out of order, so nothing can be hashed before the end. This script uses the layer
below it and only ever appends. A part's length is then all the state there is.
"""

# pylint: disable=ansible-bad-function  # a program of its own, not a part of a module
from __future__ import annotations

import contextlib
import fcntl
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NoReturn, TypeVar
from urllib.parse import quote

import httpx2
from huggingface_hub import constants, get_hf_file_metadata, get_session
from huggingface_hub.utils import build_hf_headers, parse_ratelimit_headers  # type: ignore[attr-defined]

T = TypeVar("T")
Data = dict[str, Any]

MARK = "hub: "
SMALLEST_XET_FILE = 10_000_000  # below it, Xet's round trips cost more than it gains
LONGEST_WAIT = 300
MOST_PAGES = 1000
# By default Xet buffers several gigabytes, which a node that is serving does not have.
XET_DEFAULTS = {
    "HF_XET_RECONSTRUCTION_DOWNLOAD_BUFFER_SIZE": "512mb",
    "HF_XET_RECONSTRUCTION_DOWNLOAD_BUFFER_PERFILE_SIZE": "64mb",
    "HF_XET_RECONSTRUCTION_DOWNLOAD_BUFFER_LIMIT": "1gb",
}
REFUSALS = {"GatedRepo": "gated", "RepoNotFound": "repository", "RevisionNotFound": "revision", "EntryNotFound": "file"}


class HubError(Exception):
    """The kind "network" is worth another try, and so is a refusal that is in `doubt`."""

    def __init__(self, kind: str, detail: str = "", wait: float = 0, doubt: bool = False) -> None:
        self.kind, self.detail, self.wait, self.doubt = kind, detail, wait, doubt


class Hub:
    def __init__(self, request: Data) -> None:
        self.request = request
        self.api = f"{constants.ENDPOINT}/api/models/{request['repository']}"
        self.headers = build_hf_headers(token=request["token"] or False, library_name="vllm-fleet")
        self.timeout = request.get("timeout", max(constants.HF_HUB_DOWNLOAD_TIMEOUT, 30))
        self.xet = not constants.HF_HUB_DISABLE_XET
        self.xet_lock = threading.Lock()
        self.xet_session: Any = None
        self.xet_access: httpx2.Headers | None = None
        self.received: dict[str, int] = {}

    def url(self, commit: str, name: str) -> str:
        return f"{constants.ENDPOINT}/{self.request['repository']}/resolve/{commit}/{quote(name)}"

    def persist(self, attempt: Callable[[], T], position: Callable[[], int] = int) -> T:
        """Try again after a passing fault. Only tries in a row that gain nothing count."""
        failures = 0
        while True:
            before = position()
            try:
                return attempt()
            except httpx2.RequestError as error:
                fault = HubError("network", str(error).rstrip(".") or type(error).__name__)
            except HubError as error:
                fault = error
            failures = 0 if position() > before else failures
            tries = len(self.request["waits"])
            if failures >= (tries if fault.kind == "network" else min(tries, 2) if fault.doubt else 0):
                raise fault
            time.sleep(max(self.request["waits"][failures], min(fault.wait, LONGEST_WAIT)))
            failures += 1

    def ask(self, url: str, absent: str, detail: str = "", method: str = "GET") -> httpx2.Response:
        def attempt() -> httpx2.Response:
            return judged(
                get_session().request(method, url, headers=self.headers, timeout=self.timeout), absent, detail
            )

        return self.persist(attempt)

    def about(self, revision: str) -> Data:
        return dict(self.ask(f"{self.api}/revision/{revision}", "revision").json())

    def tree(self, revision: str) -> Data:
        files: Data = {}
        query = "recursive=true&expand=false"
        for _page in range(MOST_PAGES):
            page = self.ask(f"{self.api}/tree/{revision}?{query}", "revision")
            files |= {item["path"]: [item["size"], hash_of(item)] for item in page.json() if item["type"] == "file"}
            # Only the query is taken, because a mirror passes on the hub's own address.
            if not (query := page.links.get("next", {}).get("url", "").partition("?")[2]):
                return files
        raise HubError("network", f"its listing has more than {MOST_PAGES} pages")

    def listing(self) -> Data:
        revision = quote(self.request["revision"], safe="")
        try:
            about = self.about(revision)
        except HubError as error:
            if error.kind == "revision":
                self.ask(self.api, "repository")  # a mirror's bare 404 does not say which of the two is missing
            raise
        commit = about["sha"]
        try:
            files = self.tree(commit)
        except HubError as error:
            if not error.doubt or revision == commit:
                raise
            files = self.tree(revision)  # some mirrors keep a listing only under the branch's name
            if self.about(revision)["sha"] != commit:
                raise HubError("network", "the branch moved while it was listed") from None
        if about.get("gated") and files:
            # Anyone may list a gated repository. Its README and licence are open too, but never its weights.
            largest = max(files, key=lambda name: files[name][0])
            self.ask(self.url(commit, largest), "file", largest, "HEAD")
        wanted = [name for name in self.request["read"] if name in files]
        texts = {name: self.ask(self.url(commit, name), "file", name).text for name in wanted}
        for name in self.request["try"]:
            if name in files and files[name][0] <= self.request["largest"]:
                with contextlib.suppress(HubError):
                    texts[name] = self.ask(self.url(commit, name), "file", name).text
        gated = bool(about.get("gated") or about.get("private")) if {"gated", "private"} & set(about) else None
        return {"commit": commit, "files": files, "texts": texts, "gated": gated}

    def download(self) -> None:
        self.received = {file["name"]: 0 for file in self.request["files"]}
        pool, reported = ThreadPoolExecutor(self.request["workers"]), 0
        pending = {pool.submit(self.complete, file) for file in self.request["files"]}
        while pending:
            done, pending = wait(pending, timeout=0.25, return_when=FIRST_EXCEPTION)
            for future in done:
                future.result()
            received = sum(self.received.values())
            report({"received": received - reported})
            reported = received

    def complete(self, file: Data) -> None:
        name, size = file["name"], file["size"]
        try:
            # The caller moves a part away once it is whole, and an empty one is whole from the start.
            part = os.open(file["path"], os.O_WRONLY | os.O_APPEND)
        except FileNotFoundError:
            return

        def position() -> int:
            return os.fstat(part).st_size

        def attempt() -> None:
            while (start := position()) < size:
                source = self.over_xet if self.xet and size >= SMALLEST_XET_FILE else self.over_http
                lacking = size - start
                with contextlib.closing(source(name, start, size)) as chunks:
                    for chunk in chunks:
                        rest = memoryview(chunk)[:lacking]
                        lacking -= len(rest)
                        self.received[name] += len(rest)
                        while rest:
                            rest = rest[append(part, rest, file["path"]) :]
                if position() == start:
                    raise HubError("network", f"{name} ends after {start} of {size} bytes")

        try:
            fcntl.flock(part, fcntl.LOCK_EX)  # the downloader of a killed job lives on for a moment
            self.persist(attempt, position)
        finally:
            os.close(part)

    def over_http(self, name: str, start: int, size: int) -> Generator[bytes, None, None]:
        headers, span = {**self.headers, "Accept-Encoding": "identity"}, self.request["span"]
        if start or size > span:
            headers["Range"] = f"bytes={start}-{min(start + span, size) - 1}"
        url = self.url(self.request["revision"], name)
        with get_session().stream("GET", url, headers=headers, timeout=self.timeout) as response:
            skip = 0 if judged(response, "file", name).status_code == 206 else start  # some proxies ignore Range
            for chunk in response.iter_bytes():
                yield chunk[skip:]
                skip = max(skip - len(chunk), 0)

    def over_xet(self, name: str, start: int, size: int) -> Generator[bytes, None, None]:
        """Xet fetches a file's pieces side by side. Where it is not offered or does not work, HTTP takes over."""
        try:
            from hf_xet import XetFileInfo  # type: ignore[attr-defined]

            url, token = self.url(self.request["revision"], name), self.request["token"] or False
            if stored := get_hf_file_metadata(url, token=token, timeout=self.timeout).xet_file_data:
                with self.xet_group(stored.refresh_route) as group:
                    for chunk in group.download_stream(XetFileInfo(stored.file_hash, size), start=start or None):
                        start += len(chunk)
                        yield chunk
        except Exception:  # its errors have no common type, and HTTP names any cause that lasts
            self.xet = False
        if start < size:
            yield from self.over_http(name, start, size)

    def xet_group(self, route: str) -> Any:
        """All files share a session, and so its buffers, and the first token. Xet renews that by itself."""
        from hf_xet import XetConfig, XetSession  # type: ignore[attr-defined]

        with self.xet_lock:
            if self.xet_access is None:
                self.xet_session = XetSession(config=XetConfig().with_config("telemetry.enabled", False))
                self.xet_access = self.ask(route, "repository").headers
        return self.xet_session.new_download_stream_group(
            endpoint=self.xet_access["X-Xet-Cas-Url"],
            token=self.xet_access["X-Xet-Access-Token"],
            token_expiry_unix_secs=int(self.xet_access["X-Xet-Token-Expiration"]),
            token_refresh_url=route,
            token_refresh_headers=self.headers,
        )


def append(descriptor: int, data: memoryview, path: str) -> int:
    try:
        return os.write(descriptor, data)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(Path(path).parent)) from None


def judged(response: httpx2.Response, absent: str, detail: str) -> httpx2.Response:
    """`absent` is what a 404 means when it does not say."""
    status, headers = response.status_code, response.headers
    if response.is_success:
        return response
    if kind := REFUSALS.get(headers.get("X-Error-Code", "")) or (absent if status == 404 else ""):
        # A caching mirror can answer with a bare 404 while it is still fetching.
        raise HubError(kind, detail if kind == "file" else f"HTTP {status}", doubt="X-Error-Code" not in headers)
    if status == 401 and "Invalid credentials" in headers.get("X-Error-Message", ""):
        raise HubError("token")
    if status == 401 or (status == 403 and not response.history):  # after a redirect, it is an expired signature
        raise HubError("repository", f"HTTP {status}")
    asked, limit = headers.get("Retry-After", ""), parse_ratelimit_headers(headers) if status == 429 else None
    wait = int(asked) if asked.isdecimal() else limit.reset_in_seconds if limit else 0
    raise HubError("network", f"HTTP {status} {headers.get('X-Error-Message', response.reason_phrase)}".strip(), wait)


def hash_of(item: Data) -> str:
    if item.get("lfs"):
        return f"sha256:{item['lfs']['oid']}"
    return f"{'git' if len(item['oid']) == 40 else 'git256'}:{item['oid']}"


def report(value: Data) -> None:
    try:
        print(f"\n{MARK}{json.dumps(value)}", flush=True)  # what a library printed last may lack its line's end
    except BrokenPipeError:  # the job was killed
        os._exit(1)


def fail(kind: str, detail: str, **more: Any) -> NoReturn:
    report({"error": kind, "detail": detail, "endpoint": constants.ENDPOINT, **more})
    os._exit(1)  # without waiting for the other downloads, whose parts are good at any length


def main() -> None:
    request = json.load(sys.stdin)
    if not constants.HF_XET_HIGH_PERFORMANCE:
        os.environ.update({**XET_DEFAULTS, **os.environ})
    if constants.HF_HUB_OFFLINE:
        fail("offline", "")
    try:
        hub = Hub(request)
        if request["action"] == "list":
            report(hub.listing())
        else:
            hub.download()
    except HubError as error:
        fail(error.kind, error.detail)
    except OSError as error:
        if error.filename:
            fail("disk", error.strerror or "", errno=error.errno, path=error.filename)
        fail("network", str(error))  # such as a certificate file that is not there
    except (json.JSONDecodeError, LookupError, TypeError, RecursionError):
        fail("network", "it did not answer like a Hugging Face hub")
    except (ValueError, ImportError, httpx2.InvalidURL) as error:  # a proxy or an endpoint that cannot be used
        fail("network", str(error).rstrip("."))
    os._exit(0)


if __name__ == "__main__":
    main()
