"""What answers behind an `S3Endpoint`: local directories, or a real server."""

import re
from datetime import datetime, timezone
from email.utils import formatdate
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import unquote, urlsplit
from xml.sax.saxutils import escape

from testkit.http_server import Response


def s3_error(status, code, message="injected"):
    body = f'<?xml version="1.0" encoding="UTF-8"?><Error><Code>{code}</Code><Message>{message}</Message></Error>'
    return Response(status, body.encode(), {"Content-Type": "application/xml"})


class Directories:
    """Serves each directory as a read-only bucket: GetObject, HeadObject and ListObjectsV2. Checks no signature."""

    def __init__(self, buckets, page_size=1000):
        self.buckets = {name: Path(directory) for name, directory in buckets.items()}
        self.page_size = page_size

    def __call__(self, exchange):
        bucket, _, key = unquote(exchange.route).lstrip("/").partition("/")
        if exchange.command not in ("GET", "HEAD"):
            return s3_error(405, "MethodNotAllowed", "The bucket is read-only")
        if bucket not in self.buckets:
            return s3_error(404, "NoSuchBucket", "The specified bucket does not exist")
        if not key:
            return self._list(self.buckets[bucket], exchange.query)
        path = self.buckets[bucket] / key
        if ".." in key.split("/") or key.startswith("/") or not path.is_file():
            return s3_error(404, "NoSuchKey", "The specified key does not exist")
        return _get(path, exchange.headers)

    def _list(self, root, query):
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        after = query.get("continuation-token") or query.get("start-after", "")
        entries = {}
        for path in (root / prefix.rpartition("/")[0]).rglob("*"):
            key = path.relative_to(root).as_posix()
            if not path.is_file() or not key.startswith(prefix):
                continue
            if delimiter and delimiter in key[len(prefix) :]:
                key = key[: key.index(delimiter, len(prefix)) + 1]
                entries[key] = f"<CommonPrefixes><Prefix>{escape(key)}</Prefix></CommonPrefixes>"
            else:
                entries[key] = _listed(key, path.stat())
        keys = sorted(key for key in entries if key > after)
        page = keys[: min(self.page_size, int(query.get("max-keys", self.page_size)))]
        more = f"<NextContinuationToken>{escape(page[-1])}</NextContinuationToken>" if page != keys else ""
        body = f"<IsTruncated>{str(bool(more)).lower()}</IsTruncated>{more}{''.join(entries[key] for key in page)}"
        return Response(200, f"<ListBucketResult>{body}</ListBucketResult>".encode())


def _etag(stat):
    return f'"{stat.st_mtime_ns:x}-{stat.st_size:x}"'


def _listed(key, stat):
    modified = datetime.fromtimestamp(stat.st_mtime, timezone.utc).isoformat(timespec="milliseconds")
    fields = {"Key": escape(key), "Size": stat.st_size, "LastModified": modified, "ETag": _etag(stat)}
    return f"<Contents>{''.join(f'<{name}>{value}</{name}>' for name, value in fields.items())}</Contents>"


def _get(path, request_headers):
    stat = path.stat()
    headers = {"ETag": _etag(stat), "Last-Modified": formatdate(stat.st_mtime, usegmt=True)}
    if request_headers.get("If-Match", headers["ETag"]) != headers["ETag"]:
        return s3_error(412, "PreconditionFailed", "At least one of the preconditions did not hold")
    if not (wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", request_headers.get("Range", ""))):
        return Response(200, path.read_bytes(), headers)
    first, last = wanted.groups()
    start = int(first) if first else max(0, stat.st_size - int(last))
    end = min(stat.st_size, int(last) + 1) if first and last else stat.st_size
    if start >= end:
        return s3_error(416, "InvalidRange", "The requested range is not satisfiable")
    with path.open("rb") as file:
        file.seek(start)
        body = file.read(end - start)
    return Response(206, body, {**headers, "Content-Range": f"bytes {start}-{end - 1}/{stat.st_size}"})


class Upstream:
    """Passes requests on to a real server. The Host header goes unchanged, so their signatures stay valid."""

    def __init__(self, url):
        self.address = urlsplit(url).netloc

    def __call__(self, exchange):
        connection = HTTPConnection(self.address, timeout=60)
        try:
            connection.request(exchange.command, exchange.path, exchange.body or None, dict(exchange.headers))
            answer = connection.getresponse()
            hop_by_hop = ("connection", "transfer-encoding")
            headers = {name.title(): value for name, value in answer.getheaders() if name.lower() not in hop_by_hop}
            return Response(answer.status, answer.read(), headers)
        finally:
            connection.close()
