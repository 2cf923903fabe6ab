"""A stand-in for the Hugging Face hub.

    python3 hub.py --root DIR --host 127.0.0.1 --port 8080

DIR/ORG/NAME/ is a repository's main branch, and DIR/ORG/NAME@BRANCH/ another one. Changing their files makes a new
commit; commits that were served stay. DIR/requests.jsonl is the request log. DIR/hub.json, read for every request and
written by Hub.set, may have:

    gated, private   {"ORG/NAME": "the token that may read it"}
    page_size        entries to a page of a listing
    lists_no_commit  answer the listing of a commit with a bare 404, as a caching mirror may
    rate             bytes a second, for all downloads together
    cut_after        hang up after this many bytes of each download
    stall_after      fall silent after this many bytes of each download, until the setting goes
    corrupt          names of files to serve with their last byte changed
    ignore_range     answer a Range request with the whole file
    status           answer everything with this status
    moved_to         redirect everything to this address
    renamed          {"ORG/OLD": "ORG/NEW"}, which redirects within the hub
    xet              {"url": "a Xet store's address", "files": {"NAME": "its Xet hash"}}
"""

import argparse
import contextlib
import hashlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

CHUNK = 1 << 18
LFS_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".gguf", ".onnx")
API = re.compile(r"/api/models/(\w[\w.-]*/\w[\w.-]*)(?:/(revision|tree|xet-read-token)/([^/]+))?")
FILE = re.compile(r"/(\w[\w.-]*/\w[\w.-]*)/(resolve)/([^/]+)/(.+)")
BLOB = re.compile(r"/cdn/([0-9a-f]+)/(.+)")


class Hub(ThreadingHTTPServer):
    """In process: `with Hub(root) as hub`, then point HF_ENDPOINT at `hub.url`."""

    request_queue_size = 64

    def __init__(self, root, host="127.0.0.1", port=0):
        super().__init__((host, port), Handler)
        self.root = Path(root)
        self.url = f"http://{host}:{self.server_port}"
        self.objects = self.root / ".objects"
        self.objects.mkdir(parents=True, exist_ok=True)
        self.lock = threading.Lock()
        self.entries = {}
        self.free_at = 0.0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.set(stall_after=None)
        self.shutdown()
        self.server_close()

    def add(self, repository, files):
        """Write files into a repository; None removes one."""
        for name, content in files.items():
            path = self.root / repository / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if content is not None:
                path.write_bytes(content.encode() if isinstance(content, str) else content)

    def set(self, **settings):
        draft = self.root / ".hub.json"
        draft.write_text(json.dumps({**self.settings, **settings}))
        draft.replace(self.root / "hub.json")

    @property
    def settings(self):
        path = self.root / "hub.json"
        return json.loads(path.read_text()) if path.exists() else {}

    @property
    def requests(self):
        """Each has method, path, range and authorized."""
        path = self.root / "requests.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def forget_requests(self):
        (self.root / "requests.jsonl").unlink(missing_ok=True)

    def commit(self, repository, revision="main"):
        """A revision's commit and files, or None."""
        folder = self.root / (repository if revision == "main" else f"{repository}@{revision}")
        with self.lock:
            if re.fullmatch("[0-9a-f]{40}", revision):
                saved = self.objects / f"{revision}.json"
                return (revision, json.loads(saved.read_text())) if saved.exists() else None
            if ".." in revision or not folder.is_dir():
                return None
            paths = sorted(path for path in folder.rglob("*") if path.is_file())
            tree = [{**self._entry(path), "path": str(path.relative_to(folder))} for path in paths]
            commit = hashlib.sha1(json.dumps([repository, tree]).encode()).hexdigest()
            (self.objects / f"{commit}.json").write_text(json.dumps(tree))
            return commit, tree

    def _entry(self, path):
        status = path.stat()
        size, key = status.st_size, (path, status.st_ino, status.st_size, status.st_ctime_ns)
        if key not in self.entries or time.time() - status.st_ctime < 0.05:
            large = path.suffix in LFS_SUFFIXES or size > 10_000_000
            hasher = hashlib.sha256() if large else hashlib.sha1(b"blob %d\0" % size)
            with path.open("rb") as source, (self.objects / "draft").open("wb") as copy:
                while chunk := source.read(CHUNK):
                    hasher.update(chunk)
                    copy.write(chunk)
            oid = hasher.hexdigest()
            (self.objects / "draft").replace(self.objects / oid)
            entry = {"type": "file", "oid": hashlib.sha1(oid.encode()).hexdigest() if large else oid, "size": size}
            self.entries[key] = {**entry, "lfs": {"oid": oid, "size": size, "pointerSize": 134}} if large else entry
        return self.entries[key]

    def pace(self, count, rate):
        with self.lock:
            self.free_at = max(self.free_at, time.monotonic() - 0.02) + count / rate
        time.sleep(max(self.free_at - time.monotonic(), 0))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        self.settings = hub.settings
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        line = {"method": self.command, "path": url.path, "range": self.headers["Range"], "authorized": bool(token)}
        with (hub.root / "requests.jsonl").open("a") as log:
            log.write(json.dumps(line) + "\n")
        if status := self.settings.get("status"):
            return self.answer(status, {"error": "As told"})
        if elsewhere := self.settings.get("moved_to"):
            return self.answer(307, {}, {"Location": elsewhere + self.path})
        for old, new in self.settings.get("renamed", {}).items():
            if f"/{old}/" in self.path:
                return self.answer(307, {}, {"Location": self.path.replace(old, new, 1)})
        if match := BLOB.fullmatch(url.path):
            return self.send_file(match[1], unquote(match[2]), {})
        if not (match := API.fullmatch(url.path) or FILE.fullmatch(url.path)):
            return self.answer(404, {"error": "Not found"})
        repository, route, revision = match[1], match[2], unquote(match[3] or "main")
        if not (hub.root / repository).is_dir() or self.settings.get("private", {}).get(repository, token) != token:
            return self.refuse(404 if token else 401, "RepoNotFound")
        if not (found := hub.commit(repository, revision)):
            return self.refuse(404, "RevisionNotFound")
        commit, tree = found
        gate = self.settings.get("gated", {}).get(repository)
        if route == "tree" and revision == commit and self.settings.get("lists_no_commit"):
            return self.answer(404, {})
        if route == "tree":
            return self.send_tree(tree, url, masked=gate not in (None, token))
        if route == "xet-read-token":
            access = {"Cas-Url": self.settings["xet"]["url"], "Access-Token": "xet", "Token-Expiration": 2**32}
            return self.answer(200, {}, {f"X-Xet-{name}": value for name, value in access.items()})
        if route != "resolve":
            siblings = [{"rfilename": entry["path"]} for entry in tree]
            about = {"id": repository, "sha": commit, "gated": "manual" if gate else False, "siblings": siblings}
            about["private"] = repository in self.settings.get("private", {})
            return self.answer(200, about)
        if gate not in (None, token):
            return self.refuse(403 if token else 401, "GatedRepo")
        return self.send_entry(repository, commit, tree, unquote(match[4]))

    do_HEAD = do_GET

    def send_tree(self, tree, url, masked):
        start, size = int(parse_qs(url.query).get("cursor", [0])[0]), self.settings.get("page_size") or 1000
        folders = sorted({str(Path(entry["path"]).parent) for entry in tree} - {"."})
        entries = [{"type": "directory", "oid": "0" * 40, "size": 0, "path": name} for name in folders]
        entries += [{**e, "lfs": {**e["lfs"], "oid": "*" * 64}} if masked and "lfs" in e else e for e in tree]
        following = f'<http://{self.headers["Host"]}{url.path}?recursive=true&cursor={start + size}>; rel="next"'
        self.answer(200, entries[start : start + size], {"Link": following} if start + size < len(entries) else {})

    def send_entry(self, repository, commit, tree, name):
        if not (entry := next((entry for entry in tree if entry["path"] == name), None)):
            return self.refuse(404, "EntryNotFound")
        oid, headers = entry.get("lfs", entry)["oid"], {"X-Repo-Commit": commit}
        if "lfs" not in entry:
            return self.send_file(oid, name, headers)
        origin = f"http://{self.headers['Host']}"
        headers |= {"X-Linked-Etag": f'"{oid}"', "X-Linked-Size": entry["size"]}
        if xet_hash := (self.settings.get("xet") or {}).get("files", {}).get(name):
            route = f"{origin}/api/models/{repository}/xet-read-token/{commit}"
            headers |= {"X-Xet-Hash": xet_hash, "Link": f'<{route}>; rel="xet-auth"'}
        if self.command == "HEAD":  # the real hub redirects to another host, where clients do not follow a HEAD
            return self.send_file(oid, name, headers)
        return self.answer(302, {}, {**headers, "Location": f"{origin}/cdn/{oid}/{self.path.split('/', 5)[5]}"})

    def send_file(self, oid, name, headers):
        path = self.server.objects / oid
        size = path.stat().st_size
        start, end, status = 0, size, 200
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if asked and not self.settings.get("ignore_range"):
            start, end, status = int(asked[1]), min(int(asked[2] or size) + 1, size), 206
            if start >= size:
                return self.answer(416, {}, {"Content-Range": f"bytes */{size}"})
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        self.start(status, {**headers, "ETag": f'"{oid}"', "Accept-Ranges": "bytes", "Content-Length": end - start})
        if self.command == "HEAD":
            return None
        stop = min(end, start + (self.settings.get("cut_after") or self.settings.get("stall_after") or size))
        corrupt = name in (self.settings.get("corrupt") or [])
        with path.open("rb") as stream:
            for offset in range(start, stop, CHUNK):
                count = min(CHUNK, stop - offset)
                if rate := self.settings.get("rate"):
                    self.server.pace(count, rate)
                if corrupt and offset + count == size:
                    stream.seek(offset)
                    chunk = stream.read()
                    self.wfile.write(chunk[:-1] + bytes([chunk[-1] ^ 1]))
                else:
                    self.connection.sendfile(stream, offset, count)
        while stop < end and self.server.settings.get("stall_after"):
            time.sleep(0.02)
        self.close_connection = stop < end
        return None

    def refuse(self, status, code):
        self.answer(status, {"error": code}, {"X-Error-Code": code})

    def answer(self, status, value, headers=None):
        body = json.dumps(value).encode()
        self.start(status, {**(headers or {}), "Content-Type": "application/json", "Content-Length": len(body)})
        if self.command != "HEAD":
            self.wfile.write(body)

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--root", required=True)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=0)
    server = Hub(**vars(parser.parse_args()))
    print(server.url, flush=True)
    server.serve_forever()
