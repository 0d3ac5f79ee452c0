"""Reads an ASGI request as the app's router will."""

import json
import re
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any
from urllib.parse import quote, unquote

from ._asgi import Message, Receive, Scope, joined_headers
from ._refusal import Refusal
from ._wire import HttpRequest

MAX_BODY = 256 * 1024
JSON_TYPE = re.compile(r'(application/json|[\w.+-]+/[\w.+-]+\+json)\s*(;\s*charset=("utf-8"|utf-8)\s*)?', re.IGNORECASE)
PATH_DELIMITERS = "/:@!$&'()*+,;="


@dataclass(frozen=True)
class RequestToPrice:
    """A request as the app's routes see it: `path` is decoded and has no mount prefix, and HEAD counts as GET."""

    method: str
    path: str
    query: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    body: str | None = field(repr=False)

    def json(self) -> Any:
        """The parsed body. A request whose body is anything else is refused, since it cannot be priced."""
        try:
            return json.loads(self.body or "")
        except (ValueError, RecursionError):
            raise Refusal.invalid_request("Send the body as application/json, in at most 256 KiB.") from None


class Disconnected(Exception):
    """The caller left before its body was complete."""


def address(scope: Scope) -> str | None:
    """A Unix socket or a test client has a name here, which valetkey would reject."""
    try:
        return str(ip_address(scope["client"][0].partition("%")[0])) if scope.get("client") else None
    except ValueError:
        return None


def route_path(scope: Scope) -> str:
    """The decoded path within the app. Servers and frameworks differ on whether `path` includes `root_path`."""
    path: str = scope["path"]
    root = scope.get("root_path", "")
    return path.removeprefix(root) if f"{path}/".startswith(f"{root}/") else path


def sent_path(scope: Scope) -> str:
    """The path as it was sent, always with the prefix, so that a route has one spelling."""
    raw: str = (scope.get("raw_path") or b"").decode("latin-1")
    # The router goes by `path`, which outer middleware may have rewritten.
    if unquote(raw) != scope["path"]:
        raw = quote(scope["path"], PATH_DELIMITERS)
    return prefix(scope) + raw if route_path(scope) == scope["path"] else raw


def addressed_path(scope: Scope) -> str:
    """The path that the client put in its URL, and so in its proof, whatever middleware has made of it since."""
    raw: str = (scope.get("raw_path") or b"").decode("latin-1") or quote(scope["path"], PATH_DELIMITERS)
    return raw if f"{unquote(raw)}/".startswith(f"{unquote(prefix(scope))}/") else prefix(scope) + raw


def prefix(scope: Scope) -> str:
    return quote(scope.get("root_path", ""), PATH_DELIMITERS).rstrip("/")


def is_plainly_spelled(scope: Scope) -> bool:
    return sent_path(scope) == prefix(scope) + quote(route_path(scope), PATH_DELIMITERS)


def to_check(scope: Scope, body: str | None) -> HttpRequest:
    query = scope["query_string"].decode("latin-1")
    target = sent_path(scope) + (f"?{query}" if query else "")
    return HttpRequest(scope.get("method", "GET"), target, joined_headers(scope), body)


def to_price(scope: Scope, request: HttpRequest) -> RequestToPrice:
    method = "GET" if request.method == "HEAD" else request.method
    query = scope["query_string"].decode("latin-1")
    return RequestToPrice(method, route_path(scope), query, request.headers, request.body)


async def read_body(scope: Scope, receive: Receive) -> tuple[str | None, Receive]:
    """The body's text, if valetkey is to see it, and a `receive` that still gives the app all of it."""
    if scope["type"] == "websocket":
        return "", receive
    headers = joined_headers(scope)
    is_json = JSON_TYPE.fullmatch(headers.get("content-type", "")) and "content-encoding" not in headers
    # Any other body is read only to learn that there is none, which HTTP/2's headers do not say.
    limit = MAX_BODY if is_json else 0
    length = headers.get("content-length", "0")
    if not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > limit:
        return None, receive

    body, more = bytearray(), True
    while more and len(body) <= limit:
        message = await receive()
        if message["type"] != "http.request":
            raise Disconnected
        body += message.get("body", b"")
        more = message.get("more_body", False)
    unread: deque[Message] = deque([{"type": "http.request", "body": bytes(body), "more_body": more}])

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    try:
        return body.decode() if len(body) <= limit else None, replay
    except UnicodeDecodeError:
        return None, replay
