"""An HTTP proxy on loopback that counts bytes and injects faults."""

import http.client
import json
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


@dataclass
class Exchange:
    method: str
    path: str
    headers: dict
    head: bytes  # Of the body, where GCS takes a new file's name.
    uploaded: int
    fetched: int = 0

    @property
    def range(self):
        """The first byte asked for and the one after the last, if this is a range request."""
        if "range" not in self.headers:
            return None
        first, last = self.headers["range"].removeprefix("bytes=").split("-")
        return int(first), int(last) + 1


@dataclass
class Fault:
    # A status, a function to call before forwarding, or one of: "drop" (before forwarding),
    # "lose_reply" (after it), "cut" (hang up mid-body), "short" (half the body, with a length to match).
    kind: int | str | Callable
    when: Callable
    times: float
    skip: int
    hits: int = 0


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port, self.url = upstream_port, f"http://127.0.0.1:{self.server_port}"
        self.exchanges, self.faults = [], []
        self.guard, self.upstream_turn = threading.Lock(), threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def inject(self, kind, when=lambda exchange: True, times=1, skip=0):
        self.faults.append(Fault(kind, when, times, skip))
        return self.faults[-1]

    def fetched(self, name=""):
        return sum(e.fetched for e in self.exchanges if e.range and name in e.path)

    def uploaded(self):
        return sum(exchange.uploaded for exchange in self.exchanges)

    def fault_for(self, exchange):
        with self.guard:
            self.exchanges.append(exchange)
            for fault in self.faults:
                if fault.hits < fault.times and fault.when(exchange):
                    fault.skip -= 1
                    if fault.skip < 0:
                        fault.hits += 1
                        return fault.kind
        return None

    def handle_error(self, request, client_address):
        """Clients are killed mid-request on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        headers = {name.lower(): value for name, value in self.headers.items() if name.lower() != "expect"}
        exchange = Exchange(self.command, unquote(self.path), headers, body[:300], len(body))
        fault = self.server.fault_for(exchange)
        if fault == "drop" or len(body) < length:
            return self.hang_up()
        if isinstance(fault, int):
            return self.refuse(fault)
        if callable(fault):
            fault()
        if self.command == "DELETE" and "upload_id=" in self.path:
            return self.reply(499, {}, b"")  # How GCS confirms a cancelled upload; its emulator cannot.
        status, reply_headers, content = self.forward(headers, body)
        if fault == "lose_reply":
            return self.hang_up()
        if fault in ("cut", "short"):
            content = content[: len(content) // 2]
        if fault == "short":
            reply_headers["content-length"] = len(content)
        exchange.fetched = len(content)
        self.reply(status, reply_headers, content)
        return self.hang_up() if fault == "cut" else None

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def forward(self, headers, body):
        # Neither server is safe with concurrent requests.
        with self.server.upstream_turn:
            upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
            upstream.request(self.command, self.path, body, headers)
            response = upstream.getresponse()
            content = response.read()
            upstream.close()
        hidden = ("connection", "transfer-encoding")
        found = {name.lower(): value for name, value in response.getheaders() if name.lower() not in hidden}
        if "location" in found:
            found["location"] = f"{self.server.url}/{found['location'].split('/', 3)[3]}"
        return response.status, found, content

    def refuse(self, status):
        if "/storage/v1/" in self.path:
            content = json.dumps({"error": {"code": status, "message": "Injected"}})
        else:
            code = {403: "AccessDenied", 429: "TooManyRequests", 503: "SlowDown"}.get(status, "InternalError")
            content = f"<Error><Code>{code}</Code><Message>Injected</Message></Error>"
        self.reply(status, {}, b"" if self.command == "HEAD" else content.encode())

    def reply(self, status, headers, content):
        self.send_response_only(status)
        for name, value in {"content-length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def hang_up(self):
        self.close_connection = True
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    def log_message(self, *arguments):
        pass
