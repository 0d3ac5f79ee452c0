"""DPoP in the Python package, where it goes beyond the cases in `guard_cases.toml`."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from threading import Barrier

import pytest
from fastapi import FastAPI, WebSocket
from fastapi.encoders import jsonable_encoder
from mcp.server.mcpserver import Context, MCPServer
from starlette.applications import Starlette
from starlette.routing import Mount
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from dpop import DpopKey
from guards.person import Person
from harness import serving
from python_package import Resource, mock_issuer, refusal, served, vk, vk_fastapi

CATALOG = """
unknown_actions = "deny"
actions.list_notes = { route = "GET /notes", level = "read" }
actions.list_prefixed = { route = "GET /api/notes", level = "read" }
actions.add_note = { level = "create" }
"""
SETTINGS = {"resource_uri": "https://api.example", "client_id": "id", "client_secret": "hunter2"}
REQUIRED = "dpop_bound_access_tokens_required"


@dataclass
class Holder:
    token: str
    key: DpopKey

    def headers(self, method, path, origin="http://127.0.0.1"):
        return self.key.headers(method, origin + path, self.token)


@pytest.fixture(scope="module")
def resource(tmp_path_factory):
    (catalog := tmp_path_factory.mktemp("catalog") / "catalog.toml").write_text(CATALOG)
    with serving() as service:
        yield Resource(service, "mcp", "--catalog", catalog)


@pytest.fixture(scope="module")
def holder(resource):
    key = DpopKey()
    with closing(Person(resource.service, "member")) as person:
        return Holder(person.token(resource.settings["resource_uri"], "read", key), key)


def in_threads(call, count=8):
    together = Barrier(count)

    def when_all_are_ready(_):
        together.wait()
        return call()

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(when_all_are_ready, range(count)))


def in_tasks(call, count=8):
    async def gathered():
        return await asyncio.gather(*(call() for _ in range(count)))

    return asyncio.run(gathered())


each_client = pytest.mark.parametrize(("kind", "at_once"), [(vk.Client, in_threads), (vk.AsyncClient, in_tasks)])


@each_client
def test_checks_that_begin_together_use_the_proof_once(kind, at_once, resource, holder):
    client = kind(**resource.settings)
    token = client.credential(holder.headers("POST", "/notes").items(), "POST", "/notes?draft=1")
    assert [allowed.action for allowed in at_once(lambda: client.check(token, "list_notes", {}))] == ["list_notes"] * 8


def test_a_receipt_outlasts_a_refusal_and_serves_no_other_request(resource, holder):
    client, headers = vk.Client(**resource.settings), holder.headers("GET", "/notes").items()
    token = client.credential(headers, "GET", "/notes")
    assert refusal(client.check, token, "add_note", {}).reason == "insufficient_scope"
    assert client.filter(token, ["add_note", "list_notes"]) == ["list_notes"]
    assert refusal(client.authenticate, client.credential(headers, "GET", "/notes")).reason == "invalid_dpop_proof"
    assert refusal(client.authenticate, holder.token).reason == "dpop_required"
    assert refusal(client.credential, headers).reason == "missing_credential"


def test_a_target_cannot_change_the_origin_that_a_proof_must_name(resource, holder):
    client = vk.Client(**resource.settings)
    token = client.credential(holder.headers("GET", "/notes", "http://127.0.0.1:81").items(), "GET", ":81/notes")
    assert refusal(client.authenticate, token).reason == "invalid_dpop_proof"


def test_a_nonce_that_would_break_out_of_its_header_is_an_outage():
    answer = {"allowed": False, "reason": "use_dpop_nonce", "message": "Again.", "dpop_nonce": "a\r\nSet-Cookie: b"}
    with mock_issuer(lambda request: request.reply(200, answer)) as (issuer, _):
        assert refusal(vk.Client(issuer=issuer, **SETTINGS).authenticate, "token").status == 503


@each_client
def test_the_metadata_asks_valetkey_once_a_minute_and_forgets_a_failure(kind, at_once, monkeypatch):
    answers = [(200, {REQUIRED: False}), (200, {REQUIRED: True}), (500, {})]
    with mock_issuer(lambda request: request.reply(*answers.pop())) as (issuer, paths):
        client = kind(issuer=issuer, **SETTINGS)
        assert at_once(client.fetch_metadata, 1) == [client.metadata]
        assert at_once(client.fetch_metadata) == [client.metadata | {REQUIRED: True}] * 8
        assert paths == ["/v1/resource"] * 2
        monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 61)
        assert at_once(client.fetch_metadata, 1) == [client.metadata]


def test_those_who_wait_for_the_metadata_share_a_failure():
    with mock_issuer(lambda request: request.reply(500, {})) as (issuer, paths):
        in_tasks(vk.AsyncClient(issuer=issuer, **SETTINGS).fetch_metadata)
    assert paths == ["/v1/resource"]


def notes_app(resource, **options):
    app = FastAPI(**options)

    @app.get("/notes")
    async def notes(who: vk_fastapi.CurrentCaller):
        allowed = await who.check("list_notes", {})
        return {"shown": f"{jsonable_encoder([who, allowed])} {who!r}", "action": who.action}

    @app.websocket("/notes")
    async def feed(socket: WebSocket):
        await socket.accept()
        async for _ in socket.iter_text():
            await socket.send_text((await vk.caller(socket).check("list_notes", {})).action)

    app.add_middleware(vk.GuardMiddleware, resource.client())
    return app


@pytest.mark.filterwarnings("ignore:The `root_path` parameter is deprecated")
@pytest.mark.parametrize("how", ["mount", "uvicorn", "fastapi", "two_guards", "rewritten"])
def test_a_proof_names_the_path_that_the_client_used(resource, holder, how):
    inner = notes_app(resource, **({"root_path": "/api"} if how == "fastapi" else {}))
    mounted = Starlette(routes=[Mount("/api", inner)])

    async def rewritten(scope, receive, send):
        await inner({**scope, "path": "/notes"}, receive, send)

    two_guards = vk.GuardMiddleware(mounted, resource.client(), by_route=False)
    app = {"mount": mounted, "two_guards": two_guards, "rewritten": rewritten}.get(how, inner)
    # With a root path, a proxy has stripped the prefix.
    arrives = "/notes" if app is inner else "/api/notes"
    with served(app, root_path="/api" if how == "uvicorn" else "") as http:
        answer = http.get(arrives, headers=(headers := holder.headers("GET", "/api/notes")))
        assert answer.json()["action"] == ("list_notes" if how == "rewritten" else "list_prefixed")
        assert not [secret for secret in (holder.token, headers["DPoP"], "receipt") if secret in answer.text]
        assert http.get(arrives, headers=holder.headers("GET", "/notes")).json()["reason"] == "invalid_dpop_proof"


def test_a_websocket_has_one_proof_for_all_its_checks(resource, holder):
    headers = holder.headers("GET", "/notes")
    with served(notes_app(resource)) as http:
        url = str(http.base_url.copy_with(scheme="ws", path="/notes"))
        with connect(url, additional_headers=headers) as socket:
            for _ in range(2):
                socket.send("again")
                assert socket.recv() == "list_notes"
        with pytest.raises(InvalidStatus, match="401"):
            connect(url, additional_headers=headers)


def test_each_request_of_an_mcp_session_needs_a_proof_of_its_own(resource, holder):
    server, proofs = MCPServer("notes"), []

    @server.tool()
    async def list_notes(context: Context) -> str:
        who = vk.caller(context.request_context)
        proofs.append(who._token._proof["proof"])
        return (await who.check("list_notes", {})).action

    def post(headers, **message):
        return http.post("/mcp", json={"jsonrpc": "2.0", **message}, headers=session | headers)

    session = {"accept": "application/json, text/event-stream"}
    opening = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "0"}}
    call = {"id": 2, "method": "tools/call", "params": {"name": "list_notes", "arguments": {}}}
    first, second, third, fourth = (holder.headers("POST", "/mcp") for _ in range(4))
    with served(vk.Guard(server, resource.client(), stateless_http=False)) as http:
        session["mcp-session-id"] = post(first, id=1, method="initialize", params=opening).headers["mcp-session-id"]
        assert post(second, method="notifications/initialized").status_code == 202
        for headers in (first, {"Authorization": first["Authorization"]}):
            assert post(headers, **call).json()["reason"] == "invalid_dpop_proof"
        assert post({"Authorization": f"Bearer {holder.token}"}, **call).json()["reason"] == "dpop_required"
        for headers in (third, fourth):
            assert post(headers, **call).json()["result"]["content"][0]["text"] == "list_notes"
    assert proofs == [third["DPoP"], fourth["DPoP"]]
