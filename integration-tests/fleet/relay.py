"""A TCP proxy on loopback, standing in for a load balancer or for a network that can be cut."""

import contextlib
import itertools
import select
import socket
import socketserver
import threading
from urllib.parse import urlsplit


class Relay(socketserver.ThreadingTCPServer):
    """Gives each connection to the next upstream in turn. It drops one whose upstream is silent for `idle_seconds`."""

    daemon_threads = True

    def __init__(self, *upstreams, idle_seconds=None, scheme="grpc"):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"{scheme}://127.0.0.1:{self.server_address[1]}"
        self.idle_seconds, self.connections, self.bytes_from_upstream = idle_seconds, 0, 0
        self.refused, self._refuses, self._open = 0, False, set()
        self.point_at(*upstreams)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def point_at(self, *upstreams):
        self._ports = itertools.cycle([urlsplit(url).port for url in upstreams])

    def break_connections(self):
        for connection in list(self._open):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def refuse_new(self):
        self._refuses = True

    def cut(self):
        self.refuse_new()
        self.break_connections()

    def restore(self):
        self._refuses = False

    def finish_request(self, client, _):
        self._open.add(client)
        if self._refuses or not (port := next(self._ports, None)):
            self.refused += 1
            return
        self.connections += 1
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as upstream:
            for end in (client, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_forward, args=(client, upstream), daemon=True).start()
            while select.select([upstream], [], [], self.idle_seconds)[0] and (data := upstream.recv(1 << 20)):
                self.bytes_from_upstream += len(data)
                client.sendall(data)

    def shutdown_request(self, client):
        self._open.discard(client)
        super().shutdown_request(client)

    def __exit__(self, *_):
        self.shutdown()
        self.cut()
        self.server_close()


def _forward(client, upstream):
    with contextlib.suppress(OSError):
        while data := client.recv(1 << 20):
            upstream.sendall(data)
    with contextlib.suppress(OSError):
        upstream.shutdown(socket.SHUT_RDWR)
