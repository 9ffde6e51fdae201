"""A threaded HTTP/1.1 server for the stand-in store and catalog."""

import contextlib
import socket
import struct
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Response:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


class Exchange(BaseHTTPRequestHandler):
    """One request, and the ways to answer it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        self.route, self.query = url.path, dict(parse_qsl(url.query, keep_blank_values=True))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.answer(self)

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def send(self, response, body_bytes=None):
        """With `body_bytes`, the connection closes after that much of the promised body."""
        self.send_response_only(response.status)
        for name, value in {"Content-Length": str(len(response.body)), **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body[:body_bytes])
        self.close_connection |= body_bytes is not None

    def reset(self):
        """Closing with a linger time of zero sends RST in place of FIN."""
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True

    def log_message(self, *_):
        pass


class HttpServer(ThreadingHTTPServer):
    """Listens on a free port from construction until `close`. Subclasses define `answer(exchange)`."""

    request_queue_size = 1024

    def __init__(self, host="127.0.0.1"):
        super().__init__((host, 0), Exchange)
        self.url = f"http://{host}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def __exit__(self, *_):
        self.close()

    def shutdown_request(self, request):
        # The default half-closes first, which would put a FIN ahead of a reset.
        with contextlib.suppress(OSError):
            request.close()

    def handle_error(self, request, client_address):
        # A cancelled scan drops its connections.
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)
