"""The Python package from its built wheel, and what its tests share."""

import json
import socket
import sys
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx2
import pytest
import uvicorn

from harness import PATIENCE_SECONDS
from packages import python_environment

sys.path.insert(0, python_environment()["PYTHONPATH"])

import valetkey as vk  # noqa: E402
from valetkey import fastapi as vk_fastapi  # noqa: E402

__all__ = ["Resource", "mock_issuer", "refusal", "served", "vk", "vk_fastapi"]


class Resource:
    def __init__(self, service, name, *flags):
        self.service, self.name = service, name
        uri = f"http://127.0.0.1/{name}"
        added = service.cli("resource", "add", name, "--uri", uri, "--access", "create", *flags)
        self.settings = {"issuer": service.issuer, "resource_uri": uri}
        self.settings |= {each: added[each] for each in ("client_id", "client_secret")}

    def key(self, scope="create", *flags):
        made = self.service.cli("key", "create", "--user", "robot", "--resource", self.name, "--scope", scope, *flags)
        return made["key"]

    def paying_key(self):
        return self.key("create", "--budget", "100", "--auto-approve", "100")

    def client(self):
        return vk.AsyncClient(**self.settings)

    def spent(self, key):
        with vk.Client(**self.settings) as client:
            return 100 - client.quote(key, "render", {}, cost=vk.Cost({"Anything": 1})).budget_remaining


@contextmanager
def served(app, **options):
    """Gives a client of the app, which uvicorn serves in a thread."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=5, **options))
        thread = Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            # uvicorn drops a connection on which the app has raised.
            with httpx2.Client(base_url=url, timeout=PATIENCE_SECONDS, headers={"connection": "close"}) as http:
                yield http
        finally:
            server.should_exit = True
            thread.join()


def refusal(call, *arguments, **options):
    with pytest.raises(vk.Refusal) as raised:
        call(*arguments, **options)
    return raised.value


@contextmanager
def mock_issuer(answer):
    """Gives its URL and the paths that were asked for. `answer` gets the request's handler."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
            with suppress(ConnectionError):
                answer(self)

        do_GET = do_POST

        def reply(self, status, body, **headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", paths
        finally:
            server.shutdown()
