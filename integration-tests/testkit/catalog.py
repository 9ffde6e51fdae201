"""A stand-in Iceberg REST catalog, for what the real fixture lacks: authentication, prefixes, paging and faults."""

import hashlib
import json
import re
import time
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from testkit.http_server import HttpServer, Response


def json_response(body, status=200):
    return Response(status, json.dumps(body).encode(), {"Content-Type": "application/json"})


def catalog_error(status, type, message):
    return json_response({"error": {"message": message, "type": type, "code": status}}, status)


@dataclass
class Call:
    route: str
    query: dict[str, str]
    headers: dict[str, str]  # with lower-case names
    status: int


class MockCatalog(HttpServer):
    """Tests set its attributes. `tables` maps (namespace..., name) to an `IcebergTable`."""

    def __init__(self, tables):
        self.tables = tables
        self.defaults, self.overrides = {}, {}
        self.page_size = 100
        # Gives the keys that a table's response has beside its metadata, such as `config`.
        self.vend = lambda name: {}
        # Each may answer a request in the catalog's place, by returning a response.
        self.guards = []
        self.calls = []
        super().__init__()

    def calls_to(self, pattern):
        return [call for call in self.calls if re.search(pattern, call.route)]

    def fail(self, pattern, *responses):
        """Gives these answers to the next requests that match."""
        left = list(responses)
        self.guards.append(lambda exchange: left.pop(0) if left and re.search(pattern, exchange.path) else None)

    def answer(self, exchange):
        response = next(filter(None, (guard(exchange) for guard in self.guards)), None) or self._route(exchange)
        headers = {name.lower(): value for name, value in exchange.headers.items()}
        self.calls.append(Call(exchange.route, exchange.query, headers, response.status))
        exchange.send(response)

    def _route(self, exchange):
        if exchange.route == "/v1/config":
            return json_response({"defaults": self.defaults, "overrides": self.overrides})
        settings = self.defaults | self.overrides
        base = "/".join(filter(None, ["/v1", settings.get("prefix"), "namespaces"]))
        route = re.fullmatch(rf"{re.escape(base)}(?:/([^/]+)/tables(?:/([^/]+))?)?", exchange.route)
        if not route:
            return catalog_error(400, "BadRequestException", f"No route for {exchange.route}")
        named = unquote(route[1]) if route[1] else exchange.query.get("parent")
        namespace = tuple(named.split(unquote(settings.get("namespace-separator", "%1F")))) if named else ()
        if route[2]:
            return self._load((*namespace, unquote(route[2])), exchange)
        below = sorted(name for name in self.tables if name[: len(namespace)] == namespace)
        if route[1]:
            tables = [{"namespace": namespace, "name": name[-1]} for name in below if name[:-1] == namespace]
            return self._page("identifiers", tables, exchange.query)
        children = {name[: len(namespace) + 1] for name in below if name[:-1] != namespace}
        return self._page("namespaces", sorted(children), exchange.query)

    def _page(self, key, items, query):
        """Pages whether asked to or not, as Glue does."""
        start = int(query.get("pageToken", "").removeprefix("from +&=") or 0)
        end = start + self.page_size
        return json_response({key: items[start:end], "next-page-token": f"from +&={end}" if items[end:] else None})

    def _load(self, name, exchange):
        if not (table := self.tables.get(name)):
            return catalog_error(404, "NoSuchTableException", f"Table does not exist: {'.'.join(name)}")
        delegated = "vended-credentials" in exchange.headers.get("X-Iceberg-Access-Delegation", "")
        metadata = json.loads(table.metadata_path.read_text())
        loaded = {"metadata-location": table.uri_of(table.metadata_path), "metadata": metadata}
        return json_response(loaded | (self.vend(name) if delegated else {}))


def bearer_guard(token):
    def guard(exchange):
        if exchange.headers.get("Authorization") != f"Bearer {token}":
            return catalog_error(401, "NotAuthorizedException", "Not authorized to make this request")

    return guard


class OAuthGuard:
    """Issues tokens at `route` for client credentials, and refuses other requests that lack a live one."""

    def __init__(self, client_id, client_secret, route="/v1/oauth/tokens"):
        self.client = {"grant_type": "client_credentials", "client_id": client_id, "client_secret": client_secret}
        self.route, self.lifetime_seconds, self.refusal_status = route, 3600, 401
        self.forms, self.expiries = [], {}

    def revoke(self):
        self.expiries = dict.fromkeys(self.expiries, 0)

    def __call__(self, exchange):
        if exchange.route == self.route:
            return self._issue(dict(parse_qsl(exchange.body.decode())))
        if self.expiries.get(exchange.headers.get("Authorization", "").removeprefix("Bearer "), 0) < time.time():
            return catalog_error(self.refusal_status, "NotAuthorizedException", "The token has expired")

    def _issue(self, form):
        self.forms.append(form)
        if not self.client.items() <= form.items():
            return json_response({"error": "invalid_client", "error_description": "Unknown client or secret"}, 401)
        token = f"issued-token-{len(self.expiries)}"
        self.expiries[token] = time.time() + self.lifetime_seconds
        return json_response({"access_token": token, "token_type": "bearer", "expires_in": self.lifetime_seconds})


def sigv4_guard(access_key, secret_key, region, service, session_token=None):
    """Signs each request again with botocore, and refuses it unless the signatures agree."""
    signer = SigV4Auth(Credentials(access_key, secret_key), service, region)

    def is_signed(exchange):
        sent = dict(re.findall(r"(\w+)=([^,]+)", exchange.headers.get("Authorization", "")))
        names = sent.get("SignedHeaders", "").split(";")
        payload_hash = hashlib.sha256(exchange.body).hexdigest()
        if not {"host", "x-amz-date"} <= set(names) or exchange.headers["X-Amz-Security-Token"] != session_token:
            return False
        if exchange.headers.get("X-Amz-Content-Sha256", payload_hash) != payload_hash:
            return False
        url = f"http://{exchange.headers['Host']}{exchange.route}"
        headers = {name: exchange.headers[name] for name in names}
        request = AWSRequest(exchange.command, url, headers, exchange.body, exchange.query)
        request.context["timestamp"] = exchange.headers["X-Amz-Date"]
        signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
        return (sent["Credential"], sent["Signature"]) == (signer.scope(request), signature)

    refusal = json_response({"message": "The request signature we calculated does not match"}, 403)
    return lambda exchange: None if is_signed(exchange) else refusal
