"""The little of ASGI that the guard needs, so that it depends on no framework."""

import json
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any, Self

from ._refusal import Refusal

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

POLICY_VIOLATION = 1008


def header_pairs(scope: Scope) -> list[tuple[str, str]]:
    return [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in scope["headers"]]


def joined_headers(scope: Scope) -> dict[str, str]:
    joined: dict[str, str] = {}
    for name, value in header_pairs(scope):
        joined[name] = f"{joined[name]}, {value}" if name in joined else value
    return joined


def raw_headers(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.lower().encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()]


@dataclass(frozen=True)
class Answer:
    """One of the guard's own answers."""

    status: int
    headers: Mapping[str, str]
    body: bytes = b""

    @classmethod
    def refusing(cls, refusal: Refusal) -> Self:
        return cls(refusal.status, refusal.headers, json.dumps(refusal.body, separators=(",", ":")).encode())

    async def send(self, scope: Scope, send: Send) -> None:
        kind = "http.response" if scope["type"] == "http" else "websocket.http.response"
        if scope["type"] == "websocket" and kind not in (scope.get("extensions") or {}):
            # Before the handshake, the server turns this into a bare 403.
            return await send({"type": "websocket.close", "code": POLICY_VIOLATION})
        length = {} if self.status == 204 else {"Content-Length": str(len(self.body))}
        await send({"type": f"{kind}.start", "status": self.status, "headers": raw_headers({**self.headers, **length})})
        await send({"type": f"{kind}.body", "body": b"" if scope.get("method") == "HEAD" else self.body})
