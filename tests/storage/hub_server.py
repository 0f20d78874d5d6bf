"""A stand-in for the Hugging Face Hub on loopback: the three routes that reading one dataset needs."""

import hashlib
import json
import re
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import fsspec
import pytest

from rlds_dataset_mod.storage import retries, stores

REPOSITORY = "lab/robots"


class Hub(ThreadingHTTPServer):
    request_queue_size = 128
    url = f"hf://datasets/{REPOSITORY}"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.revisions, self.token = {"main": {}}, None
        self.api_calls, self.downloads = [], []
        # What to do instead for the next requests of each kind: (status, headers), "cut", or a function.
        self.faults = {"api": [], "tree": [], "resolve": [], "cdn": []}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def files(self):
        return self.revisions["main"]

    def upload(self, folder, prefix):
        for path in filter(Path.is_file, Path(folder).rglob("*")):
            self.files[f"{prefix}/{path.relative_to(folder)}"] = path.read_bytes()

    def handle_error(self, request, client_address):
        """Clients give up on stalled requests on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        if path.startswith("/cdn/"):
            return self.send_file(*map(unquote, path.split("/", 3)[2:]))
        is_api = path.startswith("/api/")
        route = re.fullmatch(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?", path)
        if is_api:
            hub.api_calls.append(path)
        if not route:
            return self.reply(404)
        repository, verb, revision, name = route[1], route[2], route[3] or "main", unquote(route[4] or "")
        faults = hub.faults[verb if verb in hub.faults else "api"]
        if fault := faults and faults.pop(0):
            return fault() if callable(fault) else self.reply(*fault)
        if repository != REPOSITORY or self.headers.get("Authorization") != hub.token:
            return self.reply(401, {"X-Error-Message": "Invalid username or password."})
        if (files := hub.revisions.get(unquote(revision))) is None:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        if verb == "resolve" and name in files:
            return self.reply(302, {"Location": f"{hub.endpoint}/cdn/{revision}/{quote(name)}?secret=1"})
        if verb == "tree" and (entries := _tree(files, name)):
            return self.reply(200, {}, json.dumps(entries).encode())
        if verb in ("resolve", "tree"):
            return self.reply(404, {"X-Error-Code": "EntryNotFound"})
        return self.reply(200, {}, json.dumps({"id": repository, "sha": "0" * 40}).encode())

    def send_file(self, revision, name):
        content, faults = self.server.revisions[revision][name], self.server.faults["cdn"]
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            content = content[int(wanted[1]) : int(wanted[2]) + 1]
        fault = faults and faults.pop(0)
        if fault == "cut":
            self.close_connection = True
            return self.reply(206, {"Content-Length": len(content)}, content[:1])
        if fault:
            return fault() if callable(fault) else self.reply(*fault)
        self.server.downloads.append(len(content))
        return self.reply(206 if wanted else 200, {}, content)

    def reply(self, status, headers=(), content=b""):
        self.send_response_only(status)
        for name, value in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


def _tree(files, folder):
    prefix, entries = f"{folder}/" if folder else "", {}
    for name, content in files.items():
        if name.startswith(prefix):
            child, is_folder, _ = name.removeprefix(prefix).partition("/")
            kind, content = ("directory", b"") if is_folder else ("file", content)
            oid = hashlib.sha1(content).hexdigest()
            entries[child] = {"type": kind, "path": prefix + child, "size": len(content), "oid": oid}
    return list(entries.values())


def _loopback_only(host, *arguments, resolve=socket.getaddrinfo, **keywords):
    if host != "127.0.0.1":
        pytest.fail(f"a request was made to {host}")
    return resolve(host, *arguments, **keywords)


@contextmanager
def open_hub(monkeypatch, home):
    """Points this process and those that it starts at a new Hub, with no stored token."""
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setenv("HF_HOME", str(home))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    constants = pytest.importorskip("huggingface_hub.constants")
    with Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.endpoint)
        # huggingface_hub reads that variable only when it is imported.
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": hub.endpoint})
        monkeypatch.setattr(socket, "getaddrinfo", _loopback_only)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
        monkeypatch.setattr(stores, "_stores", {})
        monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0.001)
        try:
            yield hub
        finally:
            hub.shutdown()
