"""A stand-in for the Hugging Face Hub on loopback, with faults on demand.

As on the real one, listings come in pages, small files redirect within the Hub, and large ones
redirect to a signed address on a second server.
"""

import contextlib
import hashlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

from support.ports import held_port


@dataclass
class Request:
    server: str  # "hub" or "storage"
    kind: str  # "revision", "tree", "resolve" or "content"
    name: str  # the file's, if it is about one
    headers: dict
    connection: tuple


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    stop_after: int | None = None  # bytes of the body that are sent before hanging up
    hold: bool = False  # at that point, wait for Hub.release, then send the rest


def refuse(status, **headers):
    """A fault: this status in place of the reply. Underscores in header names become dashes."""
    return lambda _: Reply(status, b"no", {k.replace("_", "-"): v for k, v in headers.items()})


def drop_after(size):
    return lambda reply: Reply(reply.status, reply.body, reply.headers, size)


def hold_after(size):
    return lambda reply: Reply(reply.status, reply.body, reply.headers, size, hold=True)


def corrupt(reply):
    return Reply(reply.status, reply.body[:-1] + bytes([reply.body[-1] ^ 1]), reply.headers)


def is_large(name):
    return name.endswith((".safetensors", ".bin", ".model", ".gguf"))


def blob_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def content_id(name, content):
    return hashlib.sha256(content).hexdigest() if is_large(name) else blob_id(content)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):  # Tests kill clients.
            super().handle()

    def do_GET(self):
        hub = self.server.hub
        reply = hub.answer(self.server.role, self)
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(reply.body[: reply.stop_after])
        if reply.hold:
            hub.release.wait(60)
            self.wfile.write(reply.body[reply.stop_after :])
        elif reply.stop_after is not None:
            self.close_connection = True


class Hub:
    """Use in a `with` block, and set HF_ENDPOINT to `url`."""

    def __init__(self):
        self.commits = {}  # (repo, commit) -> {name: content}
        self.refs = {}  # (repo, branch) -> commit
        self.requests = []
        self.page_size = 3
        self.token = None  # if set, the Hub refuses requests without it
        self.serves_ranges = True
        self.max_range = None  # the most bytes that one ranged reply has
        self.signature = 1  # change it to make the signed addresses expire
        self.release = threading.Event()
        self._faults = []
        self._lock = threading.Lock()
        self._servers = [self._start("hub"), self._start("storage")]
        self.url, self.storage_url = (f"http://127.0.0.1:{s.server_port}" for s in self._servers)
        self.pages_url = self.url  # where the links to further pages point

    def _start(self, role):
        server = ThreadingHTTPServer(("127.0.0.1", held_port()), _Handler)
        server.hub, server.role = self, role
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        return server

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.release.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def publish(self, repo, files, branch="main"):
        """Commits {name: bytes}, or a folder's files, and returns the commit's id."""
        if isinstance(files, Path):
            files = {path.name: path.read_bytes() for path in files.iterdir() if path.is_file()}
        commit = blob_id(f"{repo} {len(self.commits)}".encode())
        self.commits[repo, commit] = dict(files)
        self.refs[repo, branch] = commit
        return commit

    def fault(self, kind, change, name=None, times=1):
        """Passes the next replies of this kind, and about this file, through `change`."""
        self._faults.append({"kind": kind, "name": name, "change": change, "times": times})

    def seen(self, kind, name=None):
        return [r for r in self.requests if r.kind == kind and name in (None, r.name)]

    def ranges(self, name):
        return [request.headers.get("Range") for request in self.seen("content", name)]

    def answer(self, server, handler):
        url = urlsplit(handler.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        parts = [unquote(part) for part in url.path.removeprefix("/api/models").split("/")[1:]]
        org, repo, kind, revision, *rest = parts
        request = Request(
            server, kind, "/".join(rest), dict(handler.headers), handler.client_address
        )
        with self._lock:
            self.requests.append(request)
            reply = self._route(request, f"{org}/{repo}", revision, query)
            for fault in self._faults:
                if (
                    fault["times"]
                    and fault["kind"] == kind
                    and fault["name"] in (None, request.name)
                ):
                    fault["times"] -= 1
                    return fault["change"](reply)
        return reply

    def _route(self, request, repo, revision, query):
        is_admitted = (
            not self.token or request.headers.get("Authorization") == f"Bearer {self.token}"
        )
        is_known = any(name == repo for name, _ in self.commits)
        if not is_known or (request.server == "hub" and not is_admitted):
            return Reply(401, headers={"X-Error-Message": "Invalid username or password."})
        commit = self.refs.get((repo, revision), revision)
        files = self.commits.get((repo, commit))
        if files is None:
            return Reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        if request.kind == "revision":
            return Reply(body=json.dumps({"id": repo, "sha": commit}).encode())
        if request.kind == "tree":
            return self._page(repo, commit, files, query)
        if request.name not in files:
            return Reply(404, headers={"X-Error-Code": "EntryNotFound"})
        if request.kind == "resolve":
            return self._redirect(repo, commit, request.name, files[request.name])
        if request.server == "storage" and query.get("signature") != str(self.signature):
            return Reply(403, b"expired")
        return self._content(files[request.name], request.headers.get("Range"))

    def _page(self, repo, commit, files, query):
        cursor, recursive = int(query.get("cursor", 0)), query.get("recursive", "false")
        entries = [{"type": "directory", "oid": "0" * 40, "size": 0, "path": "assets"}]
        for name, content in files.items():
            if "/" in name and recursive != "true":
                continue
            entry = {"type": "file", "oid": blob_id(content), "size": len(content), "path": name}
            if is_large(name):
                entry["oid"] = blob_id(b"the pointer")
                entry["lfs"] = {"oid": content_id(name, content), "size": len(content)}
            entries.append(entry)
        end = cursor + self.page_size
        page = f"{self.pages_url}/api/models/{repo}/tree/{commit}"
        link = f'<{page}?recursive={recursive}&cursor={end}>; rel="next"'
        headers = {"Link": link} if end < len(entries) else {}
        return Reply(200, json.dumps(entries[cursor:end]).encode(), headers)

    def _redirect(self, repo, commit, name, content):
        path = f"/{repo}/content/{commit}/{quote(name)}"
        if is_large(name):
            location = f"{self.storage_url}{path}?signature={self.signature}"
            return Reply(302, b"Found", {"Location": location})
        return Reply(307, b"Moved", {"Location": path, "ETag": content_id(name, content)})

    def _content(self, content, wanted):
        if not wanted or not self.serves_ranges:
            return Reply(200, content)
        first, last = wanted.removeprefix("bytes=").split("-")
        body = content[int(first) : int(last) + 1 if last else None][: self.max_range]
        span = f"bytes {first}-{int(first) + len(body) - 1}/{len(content)}"
        return Reply(206, body, {"Content-Range": span})
