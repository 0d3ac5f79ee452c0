"""Stands between a guard and valetkey, to count what the guard sends and to spoil what it gets."""

import json
import re
import socket
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

from harness import PATIENCE_SECONDS
from ports import free_port

MOVED = "/moved"
RECEIPT = re.compile(r'"dpop_receipt":"([^"]+)"')
# Each gets valetkey's status and body. Most spoil an answer that allows the call, which a careless guard would run.
SPOILED_ANSWERS = {
    "error_status": lambda status, body: (500, body),
    "error_page": lambda status, body: (404, b"<h1>Not found</h1>"),
    "cut_json": lambda status, body: (status, body[:-1]),
    "huge_answer": lambda status, body: (status, body + b" " * 2**21),
    "no_owner": lambda status, body: (status, b'{"allowed": true}'),
    "no_reason": lambda status, body: (status, b'{"allowed": false}'),
    "no_boolean": lambda status, body: (status, json.dumps(json.loads(body) | {"allowed": "false"}).encode()),
}
FAULTS = {"down", "silent", "hangs_up", "redirects", "wrong_secret", "only_authenticates", *SPOILED_ANSWERS}


@dataclass
class Traffic:
    checks: int = 0
    proofs: int = 0
    receipts: set[str] = field(default_factory=set)
    connections: set[socket.socket] = field(default_factory=set)


class Relay:
    def __init__(self, issuer: str):
        self.valetkey = urlsplit(issuer).netloc
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.fault: str | None = None
        self.traffic = Traffic()
        self.accepted: list[socket.socket] = []
        self.listen()

    def listen(self) -> None:
        self.server = ThreadingHTTPServer(("127.0.0.1", self.port), Forwarder)
        self.server.relay = self
        Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()
        while self.accepted:
            with suppress(OSError):
                self.accepted.pop().shutdown(socket.SHUT_RDWR)

    @contextmanager
    def watching(self, fault: str | None) -> Iterator[Traffic]:
        assert fault is None or fault in FAULTS, fault
        self.fault, self.traffic = fault, Traffic()
        if fault == "down":
            self.close()
        try:
            yield self.traffic
        finally:
            self.fault, self.traffic = None, Traffic()
            if fault == "down":
                self.listen()


class Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server.relay.accepted.append(self.connection)
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        relay = self.server.relay
        fault, body = relay.fault, self.rfile.read(int(self.headers.get("content-length", 0)))
        relay.traffic.connections.add(self.connection)
        relay.traffic.checks += self.path == "/v1/check"
        relay.traffic.proofs += self.path == "/v1/check" and "proof" in (json.loads(body).get("dpop") or {})

        if fault in ("silent", "hangs_up"):
            if fault == "silent":
                self.rfile.read()
            self.close_connection = True
        elif fault == "redirects" and not self.path.startswith(MOVED):
            self.answer(307, b"", location=relay.url + MOVED + self.path)
        elif fault == "only_authenticates" and json.loads(body).keys() - {"token", "address"}:
            self.answer(503, b"")
        else:
            answer = self.forward(body, wrong_secret=fault == "wrong_secret")
            relay.traffic.receipts.update(RECEIPT.findall(answer[1].decode()))
            self.answer(*(SPOILED_ANSWERS[fault](*answer) if fault in SPOILED_ANSWERS else answer))

    do_GET = do_POST

    def forward(self, body: bytes, wrong_secret: bool) -> tuple[int, bytes]:
        headers = {name.lower(): value for name, value in self.headers.items() if name.lower() != "host"}
        if wrong_secret:
            pair = b64decode(headers["authorization"].split()[1])
            headers["authorization"] = "Basic " + b64encode(pair + b"x").decode()
        with closing(HTTPConnection(self.server.relay.valetkey, timeout=PATIENCE_SECONDS)) as valetkey:
            valetkey.request(self.command, self.path.removeprefix(MOVED), body, headers)
            response = valetkey.getresponse()
            return response.status, response.read()

    def answer(self, status: int, body: bytes, **headers: str) -> None:
        self.send_response(status)
        for name, value in ({"content-type": "application/json", "content-length": str(len(body))} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass
