"""The few requests that prepare a measurement, or go on beside one."""

import json
import re
import socket
import time
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from hashlib import sha256
from html import unescape
from http.client import HTTPConnection
from threading import Event, Thread
from typing import Any
from urllib.parse import parse_qs, urlencode, urlsplit

from load import FORM, JSON
from programs import Server

PASSWORD = "a long phrase for tests only"
REDIRECT_URI = "http://127.0.0.1/callback"
VERIFIER = "v" * 43


def basic(name: str, secret: str) -> str:
    return "Basic " + b64encode(f"{name}:{secret}".encode()).decode()


class Client:
    """One connection, with cookies. It follows no redirect."""

    def __init__(self, server: Server) -> None:
        self.connection = HTTPConnection("127.0.0.1", server.port)
        self.origin = server.url("")
        self.cookies: dict[str, str] = {}

    def close(self) -> None:
        self.connection.close()

    def send(
        self, path: str, body: str | None = None, headers: Mapping[str, str] | None = None, status: int | None = None
    ) -> str:
        """Returns the answer's body, or where it redirects to. It must have `status`, or else be no error."""
        usual = {"Content-Type": FORM, "Cookie": "; ".join(map("=".join, self.cookies.items()))}
        self.connection.request("GET" if body is None else "POST", path, body, usual | dict(headers or {}))
        answer = self.connection.getresponse()
        text = answer.read().decode()
        if answer.status != status if status else answer.status >= 400:
            raise SystemExit(f"{path} answered {answer.status}: {text[:500]}")
        for cookie in answer.headers.get_all("set-cookie", []):
            name, _, value = cookie.split(";")[0].partition("=")
            self.cookies[name] = value
        return answer.headers.get("location", text)

    def token(self, form: Mapping[str, str], headers: Mapping[str, str] | None = None) -> Any:
        return json.loads(self.send("/token", urlencode(form), headers))

    def submit(self, page: str, fields: Mapping[str, str]) -> str:
        """Fills in the form of a page that has one of these fields."""
        form = next(it for it in self.send(page).split("<form") if any(f'name="{name}"' in it for name in fields))
        hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form)
        action = re.match(r'[^>]*action="([^"]*)"', form)
        body = urlencode({name: unescape(value) for name, value in hidden} | dict(fields))
        return self.send(unescape(action[1]) if action else page, body, {"Origin": self.origin})


def refresh_bodies(server: Server, grants: int) -> list[str]:
    """Signs in and consents as often as asked. Returns the request that refreshes each grant."""
    with closing(Client(server)) as client:
        metadata = {"redirect_uris": [REDIRECT_URI], "token_endpoint_auth_method": "none"}
        client_id = json.loads(client.send("/register", json.dumps(metadata), {"Content-Type": JSON}))["client_id"]
        client.submit("/login", {"username": "admin", "password": PASSWORD})
        ours = {"client_id": client_id, "redirect_uri": REDIRECT_URI}
        challenge = urlsafe_b64encode(sha256(VERIFIER.encode()).digest()).decode().rstrip("=")
        query = urlencode(
            ours | {"response_type": "code", "code_challenge": challenge, "code_challenge_method": "S256"}
        )
        bodies = []
        for _ in range(grants):
            callback = client.submit(f"/authorize?{query}", {"decision": "allow", "level": "read"})
            code = parse_qs(urlsplit(callback).query)["code"][0]
            tokens = client.token(ours | {"grant_type": "authorization_code", "code": code, "code_verifier": VERIFIER})
            bodies.append(f"grant_type=refresh_token&client_id={client_id}&refresh_token={tokens['refresh_token']}")
        return bodies


@contextmanager
def revoking(server: Server, as_resource: str, keys: Sequence[str], per_second: int) -> Iterator[None]:
    """Revokes keys at a steady rate until the block ends, and fails if the server fell behind."""

    def revoke(key: str) -> None:
        with closing(Client(server)) as client:
            client.send("/revoke", f"token={key}")

    def pace() -> None:
        for number, key in enumerate(keys):
            if stop.wait(began + number / per_second - time.monotonic()):
                return
            revocations.append(pool.submit(revoke, key))

    began, stop = time.monotonic(), Event()
    revocations: list[Any] = []
    with ThreadPoolExecutor(per_second) as pool:
        (pacer := Thread(target=pace)).start()
        try:
            yield
        finally:
            stop.set()
            pacer.join()
        behind = time.monotonic() - began - sum(revocation.done() for revocation in revocations) / per_second
        for revocation in revocations:
            revocation.result(timeout=5)
    if behind > 2:
        raise SystemExit(f"The revocations fell {behind:.0f} s behind.")
    with closing(Client(server)) as client:
        for key in keys[: len(revocations) : per_second]:
            headers = {"Content-Type": JSON, "Authorization": as_resource}
            if '"revoked"' not in (answer := client.send("/v1/check", json.dumps({"token": key}), headers)):
                raise SystemExit(f"A revoked key got the answer {answer}")


def open_stream(server: Server, key: str) -> socket.socket:
    """One that only listens, through the gateway."""
    stream = socket.create_connection(("127.0.0.1", server.port))
    head = f"Host: 127.0.0.1:{server.port}\r\nAuthorization: Bearer {key}\r\nAccept: text/event-stream"
    stream.sendall(f"GET /mcp/studio HTTP/1.1\r\n{head}\r\n\r\n".encode())
    if not (answer := stream.recv(4096)).startswith(b"HTTP/1.1 200"):
        raise SystemExit(f"A stream was refused: {answer!r}")
    return stream
