"""A threading WSGI server on the loopback interface."""

from __future__ import annotations

import errno
import sys
from socket import socket
from socketserver import TCPServer, ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from rlds_dataset_mod.errors import RldsModError

LOOPBACK = "127.0.0.1"
# The browser keeps its ticks for each port, so a later run should get the same one where it can.
_USUAL_PORTS = range(8765, 8785)


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


class PageServer(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 64

    def server_bind(self) -> None:
        # The base class asks DNS for this machine's name, which can take seconds without a network.
        TCPServer.server_bind(self)
        self.server_name, self.server_port = LOOPBACK, self.server_address[1]
        self.setup_environ()

    def handle_error(
        self, request: socket | tuple[bytes, socket], client_address: tuple[str, int] | str
    ) -> None:
        # The page cancels its requests for an episode that the user has left.
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


def open_server(port: int | None) -> PageServer:
    """Without `port`, takes the first usual one that is free. With 0, the system chooses."""
    for candidate in [*_USUAL_PORTS, 0] if port is None else [port]:
        try:
            server = PageServer((LOOPBACK, candidate), _QuietHandler)
        except OSError as error:
            if port is not None or error.errno != errno.EADDRINUSE or not candidate:
                raise RldsModError(
                    f"Cannot listen on port {candidate}: {error.strerror}. Choose another with --port."
                ) from None
        else:
            break
    return server
