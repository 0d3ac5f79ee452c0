"""Sends a step's request exactly as it is written, and reads the answer of any of the servers."""

import json
import socket
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPMessage, HTTPResponse
from typing import Any
from urllib.parse import urlsplit

from guards.cases import Step
from harness import PATIENCE_SECONDS

REVISION = "2026-07-28"
META = {
    "io.modelcontextprotocol/protocolVersion": REVISION,
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
    "io.modelcontextprotocol/clientInfo": {"name": "cases", "version": "0"},
}


@dataclass
class Answer:
    status: int
    headers: HTTPMessage
    text: str

    def __str__(self) -> str:
        return f"{self.status}\n{self.headers}{self.text[:2000]}"

    @property
    def json(self) -> dict[str, Any]:
        """The body, or the last message of an event stream."""
        kind = self.headers.get_content_type()
        if kind == "text/event-stream":
            messages = [line[5:] for line in self.text.splitlines() if line.startswith("data:") and line[5:].strip()]
            return json.loads(messages[-1]) if messages else {}
        body = json.loads(self.text) if kind == "application/json" and self.text else {}
        return body if isinstance(body, dict) else {}

    @property
    def result(self) -> dict[str, Any]:
        return self.json.get("result") or {}

    @property
    def refusal(self) -> dict[str, Any]:
        """From an HTTP refusal, a tool error or a JSON-RPC error."""
        error = self.json.get("error")
        data = error.get("data") if isinstance(error, dict) else None
        for place in [self.json, self.result.get("_meta"), data]:
            if isinstance(place, dict) and "reason" in (facts := place.get("valetkey/refusal", place)):
                return facts
        return {}


def mcp_request(step: Step) -> tuple[dict[str, str], dict[str, Any]]:
    headers, params = {"accept": "application/json, text/event-stream"}, step.params
    if step.revision == 2026:
        headers |= {"mcp-protocol-version": REVISION, "mcp-method": step.rpc}
        if name := params.get("name", params.get("uri")):
            headers["mcp-name"] = name
        params = params | {"_meta": META}
    return headers, {"jsonrpc": "2.0", "id": 1, "method": step.rpc, "params": params}


def framed(body: bytes, framing: str) -> tuple[dict[str, str], bytes]:
    if framing == "length":
        return {"content-length": str(len(body))}, body
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(half), half) for half in [body[: len(body) // 2], body[len(body) // 2 :]])
    return {"transfer-encoding": "chunked"}, chunks + {"chunked": b"0\r\n\r\n", "unfinished": b""}[framing]


def request_line(uri: str, step: Step) -> str:
    return step.http or f"POST {urlsplit(uri).path}"


def send(uri: str, step: Step, credential: str | None, proof: str | None = None) -> Answer:
    """An HTTP library would tidy the paths and headers that the cases are about."""
    url, line = urlsplit(uri), request_line(uri, step)
    authorization = bool(credential) and f"{'DPoP' if proof else 'Bearer'} {credential}"
    headers = {"host": url.netloc, "authorization": authorization, "dpop": proof or False}
    own, message = mcp_request(step) if step.rpc else ({}, step.json)
    body = step.body if step.body is not None or message is None else json.dumps(message)
    framing, content = ({}, b"") if body is None else framed(body.encode(), step.framing)
    headers |= own | framing | ({"content-type": "application/json"} if framing else {}) | step.headers

    lines = [f"{line} HTTP/1.1"]
    for name, values in headers.items():
        lines += [
            f"{name}: {value}" for value in (values if isinstance(values, list) else [values]) if value is not False
        ]
    with socket.create_connection((url.hostname, url.port), PATIENCE_SECONDS) as connection:
        # A server may refuse, and close, before it has the whole body.
        with suppress(ConnectionError):
            connection.sendall("\r\n".join([*lines, "", ""]).encode() + content)
        with HTTPResponse(connection, method=line.split()[0]) as response:
            response.begin()
            return Answer(response.status, response.headers, response.read().decode())
