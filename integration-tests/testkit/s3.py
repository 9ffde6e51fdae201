"""An S3 endpoint that records every request and injects faults.

with S3Endpoint({"lake": directory}) as s3:      # or S3Endpoint(upstream=URL), in front of a real server
    held = s3.hold(r"data/3\\.parquet")           # patterns are searched for in "bucket/key"
    ...                                          # start a scan of s3://lake/..., with s3.env in its environment
    held.wait()
    held.release()
    s3.ranges(r"data/3\\.parquet")
"""

import re
import threading
import time
from dataclasses import dataclass
from urllib.parse import unquote

from testkit.buckets import Directories, Upstream, s3_error
from testkit.http_server import HttpServer

ACCESS_KEY = "test-access-key"
SECRET_KEY = "test-secret-key"
REGION = "us-east-1"
DEADLINE_SECONDS = 60


def aws_environment(endpoint, access_key=ACCESS_KEY, secret_key=SECRET_KEY):
    """An explicit endpoint and keys, so that no client falls back to a cloud or to instance metadata."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": access_key,
        "AWS_SECRET_ACCESS_KEY": secret_key,
        "AWS_REGION": REGION,
    }


@dataclass
class Request:
    method: str  # GET, HEAD or LIST
    path: str  # "bucket/key", or for a listing "bucket/prefix"
    query: dict[str, str]
    headers: dict[str, str]  # with lower-case names
    status: int | None = None  # None until it is answered, and for ever if it was reset
    bytes: range = range(0)  # the part of the object that was sent

    @property
    def access_key(self):
        signed = re.search(r"Credential=([^/]+)/", self.headers.get("authorization", ""))
        return signed and signed[1]


class Fault:
    """Applies to the requests that match, after the first `skip` of them, `times` times or until it is released."""

    def __init__(self, kind, argument, pattern, *, times=None, skip=0, when=lambda request: True):
        self.kind, self.argument, self.hits = kind, argument, 0
        self._pattern, self._times, self._skip, self._when = re.compile(pattern), times, skip, when
        self._changed, self._released = threading.Condition(), threading.Event()

    def wait(self, hits=1):
        """Returns once the fault has struck this many requests."""
        with self._changed:
            struck = self._changed.wait_for(lambda: self.hits >= hits, DEADLINE_SECONDS)
        assert struck, f"{self.kind} of {self._pattern.pattern!r} struck {self.hits} requests, not {hits}"

    def release(self):
        """Ends the fault, and lets the requests that it holds go on."""
        self._released.set()

    def strikes(self, request):
        with self._changed:
            if self._released.is_set() or self.hits == self._times:
                return False
            if not (self._pattern.search(request.path) and self._when(request)):
                return False
            if self._skip:
                self._skip -= 1
                return False
            self.hits += 1
            self._changed.notify_all()
            return True

    def block(self, seconds=None):
        self._released.wait(seconds)


class S3Endpoint(HttpServer):
    """Each fault takes a pattern and the keywords of `Fault`, and returns the `Fault`."""

    def __init__(self, buckets=None, *, upstream=None, host="127.0.0.1", page_size=1000):
        self._backend = Upstream(upstream) if upstream else Directories(buckets, page_size)
        self._faults = []
        self.requests = []
        super().__init__(host)
        self.env = aws_environment(self.url)

    def delay(self, seconds, pattern="", **options):
        return self._add(Fault("wait", seconds, pattern, **options))

    def hold(self, pattern="", **options):
        """No answer until the fault is released."""
        return self._add(Fault("wait", None, pattern, **options))

    def throttle(self, pattern="", **options):
        return self.refuse(s3_error(503, "SlowDown", "Please reduce your request rate"), pattern, **options)

    def refuse(self, response, pattern="", **options):
        return self._add(Fault("refuse", response, pattern, **options))

    def reset(self, pattern="", **options):
        """A TCP reset in place of an answer."""
        return self._add(Fault("reset", None, pattern, **options))

    def truncate(self, pattern="", **options):
        """Half of the promised body, and then the connection closes."""
        return self._add(Fault("truncate", None, pattern, **options))

    def stall(self, pattern="", **options):
        """Half of the promised body, and then silence until the fault is released."""
        return self._add(Fault("stall", None, pattern, **options))

    def reads(self, pattern=""):
        """The GET requests so far for the objects that match, answered or not."""
        return [request for request in self.requests if request.method == "GET" and re.search(pattern, request.path)]

    def paths(self, pattern=""):
        return {request.path for request in self.reads(pattern)}

    def ranges(self, pattern=""):
        return [request.bytes for request in self.reads(pattern) if request.bytes]

    def bytes_read(self, pattern=""):
        return sum(map(len, self.ranges(pattern)))

    def wait_until_quiet(self, seconds=0.5):
        """Returns once no request has arrived for this long."""
        seen = None
        while seen != (seen := len(self.requests)):
            time.sleep(seconds)

    def clear(self):
        """Releases every fault and forgets the requests."""
        for fault in self._faults:
            fault.release()
        self._faults, self.requests = [], []

    def close(self):
        for fault in self._faults:
            fault.release()
        super().close()

    def _add(self, fault):
        self._faults.append(fault)
        return fault

    def answer(self, exchange):
        request = _describe(exchange)
        self.requests.append(request)
        for fault in self._faults:
            if not fault.strikes(request):
                continue
            if fault.kind == "wait":
                fault.block(fault.argument)
            elif fault.kind == "reset":
                return exchange.reset()
            elif fault.kind == "refuse":
                return _send(exchange, request, fault.argument)
            else:
                response = self._backend(exchange)
                _send(exchange, request, response, len(response.body) // 2)
                return fault.block() if fault.kind == "stall" else None
        return _send(exchange, request, self._backend(exchange))


def _describe(exchange):
    path = unquote(exchange.route).strip("/")
    headers = {name.lower(): value for name, value in exchange.headers.items()}
    if "list-type" in exchange.query:
        return Request("LIST", f"{path}/{exchange.query.get('prefix', '')}", exchange.query, headers)
    return Request(exchange.command, path, exchange.query, headers)


def _send(exchange, request, response, body_bytes=None):
    """Records before it sends, so that the record is complete by the time that the client has its answer."""
    if request.method == "GET" and response.status in (200, 206):
        start = int(re.match(r"bytes (\d+)", response.headers.get("Content-Range", "bytes 0"))[1])
        request.bytes = range(start, start + len(response.body[:body_bytes]))
    request.status = response.status
    exchange.send(response, body_bytes)
