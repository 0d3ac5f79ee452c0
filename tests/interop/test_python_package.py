"""What only the Python package has, from its built wheel. `test_guards.py` has what it shares with the other guards."""

import asyncio
import json
import re
import subprocess
import time
import traceback
from contextlib import suppress
from pathlib import Path
from threading import Event
from types import SimpleNamespace
from typing import Any

import fastmcp
import httpx2
import mcp
import pytest
from fastapi import APIRouter, Depends, FastAPI, Request, WebSocket
from fastapi.routing import APIRoute
from fastmcp.server.providers.addressing import hashed_backend_name
from mcp.client.oauth import BearerAuth
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Match, Mount, Route, WebSocketRoute
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from harness import ROOT, environment, python, serving
from packages import python_environment
from python_package import Resource, mock_issuer, refusal, served, vk, vk_fastapi

CATALOG = """
unknown_actions = "deny"
actions.list_notes = { route = "GET /notes", level = "read" }
actions.add_note = { route = "POST /notes", level = "create" }
actions.add_short_note = { route = "POST /short", level = "create", arguments.text.matches = ".{1,5}" }
actions.list_prefixed = { route = "GET /api/notes", level = "create" }
actions.render = { route = "POST /renders", level = "create" }
actions.render_prefixed = { route = "POST /api/renders", level = "create" }
actions.preview = { route = "GET /previews", level = "create" }
actions.preview_prefixed = { route = "GET /api/previews", level = "create" }
actions.feed = { route = "GET /feed", level = "create" }
actions.print_notes = { level = "create", price = 5 }
"""
SETTINGS = {"issuer": "https://auth.example", "resource_uri": "https://api.example", "client_id": "id"}
SETTINGS["client_secret"] = "hunter2"
ALLOWED = {"allowed": True, "subject": "s", "credential_id": "c", "client_id": "c", "scope": "read", "exp": 1}
KIB = 1024


@pytest.fixture(scope="module")
def service():
    with serving() as service:
        service.cli("user", "add", "robot", "--service")
        yield service


@pytest.fixture(scope="module")
def resource(service, tmp_path_factory):
    (catalog := tmp_path_factory.mktemp("catalog") / "catalog.toml").write_text(CATALOG)
    return Resource(service, "mcp", "--catalog", catalog)


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def documented(name):
    """What the reference's example that defines this function defines."""
    blocks = re.findall(r"^```python\n(.*?)^```$", (ROOT / "docs/reference/python.md").read_text(), re.M | re.S)
    [block] = [block for block in blocks if f"def {name}(" in block]
    names = {each: getattr(vk, each) for each in vk.__all__} | {"Any": Any}
    exec(block, names)
    return names[name]


def run_python(code, virtualenv="current", path=()):
    variables = {f"VALETKEY_{name.upper()}": value for name, value in SETTINGS.items()}
    variables["PYTHONPATH"] = ":".join([python_environment()["PYTHONPATH"], *map(str, path)])
    return subprocess.run([python(virtualenv), "-c", code], env=environment(variables), capture_output=True, text=True)


# ---- The clients


class Awaited:
    """An `AsyncClient` with the methods of a `Client`. Each call has a loop of its own, as under a test client."""

    def __init__(self, **settings):
        self.client = vk.AsyncClient(**settings)

    def __getattr__(self, name):
        return lambda *arguments, **options: asyncio.run(getattr(self.client, name)(*arguments, **options))


@pytest.fixture(params=[vk.Client, Awaited])
def new_client(request):
    return request.param


@pytest.fixture
def client(new_client, resource):
    return new_client(**resource.settings)


def test_a_client_allows_or_raises(client, resource):
    key = resource.key("read")
    assert client.authenticate(key).username == "robot"
    allowed = client.check(key, vk.HttpRequest("GET", "/notes", body=""))
    assert (allowed.action, allowed.identity.scope, allowed.charge) == ("list_notes", "read", None)
    refused = refusal(client.check, key, "add_note", {"text": "a note"})
    assert (refused.status, refused.body) == (403, {"reason": "insufficient_scope", "message": str(refused)})
    assert 'error="invalid_token"' in refusal(client.authenticate, "vk_key_unknown").headers["WWW-Authenticate"]

    limited = resource.key("read", "--only", "text=mine")
    assert client.check_resource(key, "notebook://about") is client.check_prompt(key, "summary", {}) is None
    assert refusal(client.check_resource, limited, "notebook://about").status == 403
    assert refusal(client.check_prompt, limited, "summary", {}).status == 403


def test_a_quote_spends_nothing_and_needs_no_approval(client, resource):
    key, cost = resource.key("create", "--budget", "100"), vk.Cost({"Scenes": 30, "Music": 5}, balance=20)
    quote = client.quote(key, "render", {}, cost=cost)
    assert quote.items == (vk.CostItem("Scenes", 30), vk.CostItem("Music", 5))
    assert (quote.total, quote.balance, quote.affordable) == (35, 20, False)
    assert client.quote(key, "list_notes") is None
    assert refusal(client.quote, key, "render", {}, cost=cost, max_price=34).reason == "over_max_price"
    asked = refusal(client.check, key, "render", {}, cost=cost)
    assert asked.quote == quote and asked.approval.url.endswith(asked.approval.id)

    paying = resource.paying_key()
    assert client.quote(paying, "print_notes", {}).total == 5
    assert resource.spent(paying) == 0


def test_a_charge_is_made_once_for_a_key_and_lowered_once(client, resource):
    key, cost = resource.paying_key(), vk.Cost({"Scenes": 30})
    first, repeat, other = (client.check(key, "render", {}, cost=cost, idempotency_key=job).charge for job in "aab")
    assert first == repeat != other and resource.spent(key) == 60
    assert client.settle(first.id, 10) == vk.Charge(first.id, 10)
    assert client.release(other.id) == vk.Charge(other.id, 0)
    with pytest.raises(vk.Rejected):
        client.settle(first.id, 5)
    assert resource.spent(key) == 10


def test_a_further_round_has_the_first_ones_charge(client, resource):
    key = resource.paying_key()
    first = client.check(key, "print_notes", {})
    second = client.check(key, "print_notes", {}, request_state=client.allow_round(first.round, "asked"))
    assert (second.charge, second.round.first, second.round.request_state) == (first.charge, False, "asked")


@pytest.mark.parametrize("others", [["x"] * 11_000, ["x" * 8 * KIB] * 1000], ids=["many", "long"])
def test_a_list_of_any_length_is_filtered(client, resource, others):
    tools = [{"name": name} for name in ["add_note", *others, "list_notes"]]
    assert client.filter(resource.key("read"), tools, lambda tool: tool["name"]) == [{"name": "list_notes"}]


def test_a_call_that_cannot_be_asked_about_is_refused(client, resource):
    key = resource.key()
    for refused in [
        refusal(client.check, key, None),
        refusal(client.check_resource, key, None),
        refusal(client.check_prompt, key, None),
        refusal(client.check, key, "add_note", {"text": float("nan")}),
        refusal(client.check, key, "add_note", {"text": "\ud800"}),
        refusal(client.check, key, "add_note", {}, idempotency_key="two\nlines"),
        refusal(client.check, key, "render", {}, cost=vk.Cost({"Refund": -1})),
        refusal(client.check, key, "render", {}, cost=vk.Cost({})),
    ]:
        assert (refused.status, refused.reason) == (400, "invalid_request")
    with pytest.raises(TypeError, match="price"):
        client.check(key, "render", {}, price=vk.Cost({"Scenes": 30}))


def test_a_charges_id_cannot_lead_to_another_route(new_client):
    with mock_issuer(lambda request: request.reply(200, {"id": "chg_1", "amount": 0})) as (issuer, paths):
        client = new_client(**SETTINGS | {"issuer": issuer})
        for charge_id in ["", "../check?", "chg_1/release#", "chg_1\n"]:
            with pytest.raises(vk.Rejected):
                client.release(charge_id)
        client.release("chg_1")
    assert paths == ["/v1/charges/chg_1/release"]


def test_valetkey_gets_only_the_headers_that_say_how_to_read_a_request(new_client):
    def answer(request):
        asked.append(json.loads(request.body)["request"]["headers"])
        request.reply(200, ALLOWED)

    asked, needed = [], ["Content-Type", "Content-Encoding", "X-HTTP-Method", "X-Original-URL"]
    headers = dict.fromkeys([*needed, "Cookie", "Authorization", "X-Content-Type-Options"], "x")
    with mock_issuer(answer) as (issuer, _):
        new_client(**SETTINGS | {"issuer": issuer}).check("a key", vk.HttpRequest("POST", "/notes", headers))
    assert asked == [{name.lower(): "x" for name in needed}]


def trickle(request):
    request.reply(200, ALLOWED)
    for _ in range(16):
        time.sleep(0.5)
        request.wfile.write(b" ")


FAULTS = {
    "redirect": lambda request: request.reply(307, ALLOWED, location="/elsewhere"),
    "too_large": lambda request: request.reply(200, ALLOWED | {"padding": "x" * KIB * KIB}),
    "not_a_boolean": lambda request: request.reply(200, ALLOWED | {"allowed": "false"}),
    "no_owner": lambda request: request.reply(200, {"allowed": True}),
    "a_proxys_error": lambda request: request.reply(400, {"message": "Bad request"}),
    "trickle": trickle,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_unclear_answer_is_an_outage(new_client, fault):
    with mock_issuer(FAULTS[fault]) as (issuer, paths):
        assert refusal(new_client(**SETTINGS | {"issuer": issuer}).check, "a key", "add_note").status == 503
    assert paths == ["/v1/check"]


def test_a_proxy_is_not_handed_the_credentials_for_a_loopback_issuer(new_client, resource, monkeypatch):
    key = resource.key()
    with mock_issuer(lambda request: request.reply(502, {})) as (proxy, paths):
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.delenv("NO_PROXY", raising=False)
        monkeypatch.delenv("no_proxy", raising=False)
        assert new_client(**resource.settings).authenticate(key).username == "robot"
    assert not paths


def test_no_secret_is_in_a_repr_an_error_or_the_log(new_client, resource, caplog):
    caplog.set_level("DEBUG")
    key, client = resource.key(), new_client(**resource.settings | {"client_secret": SETTINGS["client_secret"]})
    refused = refusal(client.check, key, "add_note", {})
    with pytest.raises(vk.Unavailable, match="does not accept the resource's client id and secret") as failed:
        client.release("chg_1")
    who = vk.Caller(resource.client(), key, None, vk.Client(**resource.settings).authenticate(key))
    shown = [vk.Client(**SETTINGS), who, vk.HttpRequest("GET", f"/?key={key}", bearer(key), key), refused]
    text = caplog.text + repr(shown) + "".join(traceback.format_exception(failed.value))
    assert "the guard cannot decide" in text
    assert not [secret for secret in (key, "hunter2", resource.settings["client_secret"]) if secret in text]


# ---- Configuration


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"issuer": "http://auth.example"}, "must be https"),
        ({"issuer": "http://127.0.0.1.auth.example"}, "must be https"),
        ({"issuer": "https://id:hunter2@auth.example"}, "user name or password"),
        ({"issuer": "https://auth.example/valetkey"}, "path"),
        ({"issuer": "https://auth.example:hunter2"}, "invalid host or port"),
        ({"issuer": "auth.example"}, "must start with"),
        ({"resource_uri": 'https://api.example/"'}, "quotes"),
        ({"client_secret": " "}, "client_secret is empty"),
        ({"client_id": None}, "set the environment variable VALETKEY_CLIENT_ID"),
        ({"ask_for": "notes:write"}, "read or create"),
        ({"ask_for": 'read "'}, "quotes"),
    ],
)
def test_a_wrong_setting_is_named_and_not_repeated(wrong, message, monkeypatch):
    monkeypatch.delenv("VALETKEY_CLIENT_ID", raising=False)
    with pytest.raises(vk.ConfigError, match=message) as raised:
        vk.Client(**SETTINGS | wrong)
    assert "hunter2" not in str(raised.value)


def test_clients_are_told_what_to_ask_for():
    client = vk.Client(**SETTINGS | {"resource_uri": "https://API.example:443/v1/"}, ask_for="read")
    metadata_url = "https://api.example/.well-known/oauth-protected-resource/v1"
    assert refusal(client.credential, []).challenge == f'Bearer scope="read", resource_metadata="{metadata_url}"'
    assert (client.metadata["resource"], client.metadata["scopes_supported"]) == (
        "https://API.example:443/v1/",
        ["read"],
    )
    assert client.credential([("Authorization", "Bearer token")]) == "token"


@pytest.mark.parametrize("wrong", [{"public": "/"}, {"public": ["health"]}, {"by_route": False, "cost": print}])
def test_the_middleware_refuses_options_that_would_not_do_what_they_say(wrong):
    with pytest.raises(vk.ConfigError):
        vk.GuardMiddleware(Starlette(), vk.AsyncClient(**SETTINGS), **wrong)


def test_the_package_is_typed_and_imports_no_framework():
    done = run_python("import sys, valetkey; print(valetkey.__file__, *sys.modules)")
    file, *modules = done.stdout.split()
    assert Path(file).with_name("py.typed").exists()
    assert not {"fastapi", "fastmcp", "mcp", "pydantic", "starlette"} & set(modules)


def test_a_server_that_cannot_be_guarded_is_told_why(tmp_path):
    with pytest.raises(vk.ConfigError, match="not a Starlette"):
        vk.Guard(Starlette(), vk.AsyncClient(**SETTINGS))
    # The 1.x SDK's virtualenv lacks the package's one dependency.
    (tmp_path / "httpx2").symlink_to(Path(httpx2.__file__).parent)
    for found in Path(httpx2.__file__).parent.parent.glob("httpx2-*.dist-info"):
        (tmp_path / found.name).symlink_to(found)
    code = "from mcp.server import FastMCP; from valetkey import Guard; Guard(FastMCP())"
    assert "ConfigError: Guard needs version 2 of the MCP SDK" in run_python(code, "mcp1", [tmp_path]).stderr


# ---- The ASGI middleware


async def echo(request):
    return JSONResponse({"action": vk.caller(request).action, "length": len(await request.body())})


async def hello(_):
    return JSONResponse("hello")


def notes_app():
    return Starlette(routes=[Route(path, echo, methods=["GET", "POST"]) for path in ("/notes", "/short", "/previews")])


def guarded(app, resource, **options):
    app.add_middleware(vk.GuardMiddleware, resource.client(), **options)
    return app


def call_directly(resource, headers, chunks, extra=None, then="http.request"):
    """Gives what was sent, and how many chunks the guard had taken when the app began."""
    unread, sent, taken = list(chunks), [], []

    async def receive():
        return {"type": "http.request", "body": unread.pop(0), "more_body": True} if unread else {"type": then}

    async def send(message):
        sent.append(message)

    async def app(_scope, receive, _send):
        taken.append(len(chunks) - len(unread))
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body")
        assert body == b"".join(chunks)

    raw = [(name.encode(), value.encode()) for name, value in headers.items()]
    scope = {"type": "http", "method": "POST", "path": "/notes", "query_string": b"", "headers": raw}
    scope |= {"client": ("testclient", 1), **(extra or {})}
    asyncio.run(vk.GuardMiddleware(app, resource.client())(scope, receive, send))
    return sent, taken


@pytest.mark.parametrize(
    ("headers", "taken"),
    [
        ({"content-type": "application/json"}, 5),
        ({"content-type": "application/json", "content-length": str(1024 * KIB)}, 0),
        ({"content-type": "application/json", "content-encoding": "gzip"}, 1),
        ({"content-type": "video/mp4"}, 1),
        ({"content-type": "video/mp4", "content-length": "1"}, 0),
    ],
)
def test_an_upload_is_not_buffered_past_the_limit(resource, headers, taken):
    chunks = [bytes([number]) * 64 * KIB for number in range(16)]
    assert call_directly(resource, headers | bearer(resource.key()), chunks) == ([], [taken])


def test_a_caller_that_leaves_in_the_middle_of_its_body_is_not_served(resource):
    headers = {"content-type": "application/json"} | bearer(resource.key())
    assert call_directly(resource, headers, [b"{}"], then="http.disconnect") == ([], [])


def test_a_rule_sees_a_body_up_to_the_limit_and_no_further(resource):
    def post(size):
        body = b'{"text": "short"}'.ljust(size)
        return http.post("/short", content=iter([body[:5], body[5:]]), headers=headers).json()

    headers = {"content-type": "application/json"} | bearer(resource.key())
    with served(guarded(notes_app(), resource)) as http:
        assert post(256 * KIB) == {"action": "add_short_note", "length": 256 * KIB}
        assert post(256 * KIB + 1)["reason"] == "argument_not_allowed"


def test_the_path_that_is_checked_is_the_one_that_is_routed(resource):
    rewritten = {"method": "GET", "path": "/feed", "raw_path": b"/notes"}
    sent, taken = call_directly(resource, bearer(resource.key("read")), [], rewritten)
    assert (sent[0]["status"], taken) == (403, [])


def test_a_connection_of_an_unknown_type_is_not_passed_on(resource):
    with pytest.raises(RuntimeError, match="webtransport"):
        call_directly(resource, bearer(resource.key()), [], {"type": "webtransport"})


@pytest.mark.filterwarnings("ignore:The `root_path` parameter is deprecated")
@pytest.mark.parametrize("how", ["mount", "uvicorn", "fastapi", "fastapi_unstripped"])
def test_a_route_has_its_prefix_and_a_public_path_has_not(resource, how):
    app = FastAPI(root_path="/api" if how.startswith("fastapi") else "")
    app.add_route("/notes", echo)
    app.add_route("/health", hello)
    guarded(app, resource, public=["/health"])
    outer = Starlette(routes=[Mount("/api", app)]) if how == "mount" else app
    prefix = "/api" if how in ("mount", "fastapi_unstripped") else ""
    with served(outer, root_path="/api" if how == "uvicorn" else "") as http:
        assert http.get(f"{prefix}/notes", headers=bearer(resource.key())).json()["action"] == "list_prefixed"
        assert http.get(f"{prefix}/health?verbose").json() == "hello"
        assert http.get(f"{prefix}/h%65alth").status_code == 401
        assert http.get(f"{prefix}/.well-known/oauth-protected-resource/mcp").json() == resource.client().metadata


def test_a_public_path_has_no_caller_and_can_be_well_known(resource):
    app = notes_app()
    app.add_route("/.well-known/security.txt", hello)
    with served(guarded(app, resource, public=["/notes", "/.well-known/security.txt"])) as http:
        assert http.get("/notes", headers=bearer(resource.key())).status_code == 500
        assert http.get("/.well-known/security.txt").json() == "hello"


def test_no_spelling_of_a_request_escapes_its_price(resource):
    async def price(request):
        return vk.Cost({"Preview": 10}) if (request.method, request.path) == ("GET", "/previews") else None

    key = resource.paying_key()
    with served(guarded(notes_app(), resource, cost=price), root_path="/api") as http:
        asked = [("GET", "/previews"), ("HEAD", "/previews"), ("GET", "/pr%65views"), ("GET", "/previews%0A")]
        ran = [http.request(method, path, headers=bearer(key)).is_success for method, path in asked]
    assert ran[:2] == [True, True] and resource.spent(key) == 10 * sum(ran)


def test_a_body_that_cannot_be_priced_is_refused(resource):
    app = guarded(notes_app(), resource, cost=lambda request: vk.Cost({"Notes": len(request.json())}))
    with served(app) as http:
        unseen = http.post("/notes", content=b"[1, 2]", headers=bearer(resource.paying_key()))
    assert (unseen.status_code, unseen.json()["reason"]) == (400, "invalid_request")


@pytest.mark.parametrize("how", ["added", "wrapped", "mounted"])
def test_a_refusal_in_a_handler_is_the_answer(resource, how):
    async def add_note(request):
        who = vk.caller(request)
        await who.check("add_note", {})
        return JSONResponse([who.action, await who.filter(["add_note", "delete_account"])])

    async def crash(request):
        with suppress(vk.Refusal):
            await vk.caller(request).check("add_note", {})
        raise ValueError

    app = Starlette(routes=[Route("/anything", add_note), Route("/crash", crash)])
    if how == "wrapped":
        app = vk.GuardMiddleware(app, resource.client(), by_route=False)
    else:
        app = guarded(Starlette(routes=[Mount("/", app)]) if how == "mounted" else app, resource, by_route=False)
    with served(app) as http:
        assert http.get("/anything", headers=bearer(resource.key())).json() == [None, ["add_note"]]
        assert http.get("/anything", headers=bearer("vk_key_unknown")).status_code == 401
        refused = http.get("/anything", headers=bearer(resource.key("read")))
        assert (refused.status_code, refused.json()["reason"]) == (403, "insufficient_scope")
        assert http.get("/crash", headers=bearer(resource.key("read"))).status_code == 500


async def in_tasks(*errors):
    raise ExceptionGroup("tasks", [ExceptionGroup("their tasks", list(errors))])


@pytest.mark.parametrize("how", ["added", "wrapped"])
def test_a_refusal_from_tasks_or_of_the_apps_own_making_is_the_answer(resource, how):
    async def handle(request):
        match request.url.query:
            case "check":
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(vk.caller(request).check("add_note", {}))
            case "own":
                raise invalid
            case "mixed":
                await in_tasks(invalid, ValueError())

    async def price(request):
        if request.query == "price":
            await in_tasks(invalid, invalid)

    app, invalid = Starlette(routes=[Route("/notes", handle)]), vk.Refusal.invalid_request("No.")
    app = (
        guarded(app, resource, cost=price) if how == "added" else vk.GuardMiddleware(app, resource.client(), cost=price)
    )
    expected, headers = {"check": 403, "own": 400, "price": 400, "mixed": 500}, bearer(resource.key("read"))
    with served(app) as http:
        assert {each: http.get(f"/notes?{each}", headers=headers).status_code for each in expected} == expected


def test_an_error_that_is_streamed_is_not_held_back(resource):
    async def chunks():
        yield "first"
        yield str(await asyncio.to_thread(arrived.wait, 10))

    app, arrived = Starlette(routes=[Route("/notes", lambda _: StreamingResponse(chunks(), 500))]), Event()
    with served(guarded(app, resource)) as http, http.stream("GET", "/notes", headers=bearer(resource.key())) as answer:
        arrived.set()
        assert answer.read() == b"firstTrue"


def test_outer_middleware_sees_the_route_and_cannot_reuse_a_decision(resource):
    async def outer(scope, receive, send):
        async def note(message):
            seen.append(scope["route"].path)
            await send(message)

        await app(scope, receive, note)
        assert "valetkey" not in scope and (b"authorization", f"Bearer {key}".encode()) in scope["headers"]
        seen.append("done")

    app, seen, key = FastAPI(), [], resource.key()
    app.add_api_route("/notes", lambda: "notes")
    guarded(app, resource)
    with served(outer, lifespan="off") as http:
        assert http.get("/notes", headers=bearer(key)).json() == "notes"
    assert seen == ["/notes", "/notes", "done"]


def nested(resource, outer, inner, client=None, between=lambda app: app):
    app = notes_app()
    app.add_middleware(vk.GuardMiddleware, client or resource.client(), **inner)
    return vk.GuardMiddleware(Starlette(routes=[Mount("/api", between(app))]), resource.client(), **outer)


PREVIEW = {"cost": lambda _: vk.Cost({"Preview": 10})}
BY_NAME = {"by_route": False}


@pytest.mark.parametrize(("outer", "inner"), [(PREVIEW, {}), (PREVIEW, BY_NAME), (BY_NAME, PREVIEW)])
def test_a_request_that_meets_two_guards_is_decided_once(resource, outer, inner):
    key = resource.paying_key()
    with served(nested(resource, outer, inner)) as http:
        assert http.get("/api/previews", headers=bearer(key)).json().get("action") == "preview_prefixed"
        assert http.get("/api/previews", headers=bearer(resource.key("read"))).status_code == 403
    assert resource.spent(key) == 10


def rewriting(app):
    return lambda scope, receive, send: app(scope | {"path": "/api/notes"}, receive, send)


@pytest.mark.parametrize(
    ("inner", "cause"),
    [
        ({"inner": PREVIEW}, "give cost to the outer"),
        ({"inner": {}, "between": rewriting}, "method or path changed"),
        ({"inner": BY_NAME, "client": vk.AsyncClient(**SETTINGS)}, "different resources"),
    ],
)
def test_two_guards_that_disagree_say_why_and_charge_nothing(resource, inner, cause, caplog):
    key = resource.paying_key()
    with served(nested(resource, PREVIEW, **inner)) as http:
        assert http.get("/api/previews", headers=bearer(key)).status_code == 500
    assert re.search(f"ConfigError: .*{cause}", caplog.text) and resource.spent(key) == 0


def test_a_websocket_is_checked_as_a_get_and_closed_by_a_later_refusal(resource):
    async def feed(websocket):
        await websocket.accept()
        async for action in websocket.iter_text():
            await vk.caller(websocket).check(action, {})
            await websocket.send_json([vk.caller(websocket).action, "authorization" in websocket.headers])

    with served(guarded(Starlette(routes=[WebSocketRoute("/feed", feed)]), resource)) as http:
        url = str(http.base_url.copy_with(scheme="ws", path="/feed"))
        for headers, status in [({}, 401), (bearer(resource.key("read")), 403)]:
            with pytest.raises(InvalidStatus) as refused:
                connect(url, additional_headers=headers)
            assert refused.value.response.status_code == status and b'"reason"' in refused.value.response.body
        with connect(url, additional_headers=bearer(resource.key())) as websocket:
            websocket.send("add_note")
            assert json.loads(websocket.recv()) == ["feed", False]
            websocket.send("delete_account")
            with pytest.raises(ConnectionClosedError, match="1008 .* blocked_action"):
                websocket.recv()


def test_a_server_that_cannot_answer_a_handshake_closes_it(resource):
    assert call_directly(resource, {}, [], {"type": "websocket"}) == ([{"type": "websocket.close", "code": 1008}], [])


# ---- FastAPI


class Order(BaseModel):
    scenes: int


def price(request):
    return vk.Cost({"Scenes": 30}) if request.path.endswith(("/renders", "/feed")) else None


def studio(router=None):
    router = APIRouter() if router is None else router

    @router.post("/renders")
    def render(order: Order, who: vk_fastapi.CurrentCaller, quality: int = 1):
        return who.charge.amount

    @router.websocket("/feed")
    async def feed(websocket: WebSocket, who: vk_fastapi.CurrentCaller, quality: int):
        await websocket.accept()

    return router


def app_with(*routers):
    app = FastAPI()
    for router in routers:
        app.include_router(router)
    return app


def order(http, key, path="/renders", scenes=3):
    return http.post(path, json={"scenes": scenes}, headers=bearer(key))


@pytest.mark.parametrize("how", ["included", "mounted", "compressed", "host", "wrapped"])
def test_a_priced_route_is_charged_only_if_its_request_is_valid(resource, how):
    app, key, path = FastAPI(), resource.paying_key(), "/renders" if how == "host" else "/api/renders"
    if how == "host":
        app.host("127.0.0.1", app_with(studio()))
    elif how in ("mounted", "compressed"):
        app.mount("/api", app_with(studio()) if how == "mounted" else GZipMiddleware(app_with(studio())))
    else:
        app.include_router(studio(), prefix="/api")
    app = (
        vk.GuardMiddleware(app, resource.client(), cost=price)
        if how == "wrapped"
        else guarded(app, resource, cost=price)
    )
    with served(app) as http:
        assert order(http, key, path).text == "30"
        assert order(http, resource.key("read"), path).json()["reason"] == "insufficient_scope"
        assert order(http, resource.key(), path).json()["reason"] == "approval_required"
        assert order(http, key, path, "many").status_code == order(http, key, f"{path}?quality=x").status_code == 422
    assert resource.spent(key) == 30


def test_a_priced_websocket_is_charged_only_if_its_parameters_are_valid(resource):
    key = resource.paying_key()
    with served(guarded(app_with(studio()), resource, cost=price)) as http:
        url = str(http.base_url.copy_with(scheme="ws", path="/feed"))
        with pytest.raises(InvalidStatus):
            connect(f"{url}?quality=best", additional_headers=bearer(key))
        with connect(f"{url}?quality=1", additional_headers=bearer(key)):
            pass
    assert resource.spent(key) == 30


def never_matching(base):
    return type("Other", (base,), {"matches": lambda self, scope: (Match.NONE, {})})


@pytest.mark.parametrize("how", ["router", "route_class", "dependency", "cache", "override"])
def test_nothing_of_an_app_runs_before_the_decision(resource, how):
    def run():
        ran.append(True)

    async def cache(_request: Request, _call_next):
        return JSONResponse(run())

    ran, routers = (
        [],
        {"router": never_matching(APIRouter)(), "route_class": APIRouter(route_class=never_matching(APIRoute))},
    )
    app = app_with(studio(routers.get(how, APIRouter(dependencies=[Depends(run)] if how == "dependency" else []))))
    app.add_api_route("/renders", run, methods=["POST"])
    if how == "cache":
        app.middleware("http")(cache)
    elif how == "override":
        app.dependency_overrides[vk_fastapi.current_caller] = run
    with served(guarded(app, resource, cost=price)) as http:
        for key in (resource.key("read"), resource.key()):
            assert (order(http, key, scenes="many").status_code, ran) == (403, [])
        order(http, resource.paying_key(), scenes="many")
    assert ran


def test_the_references_price_refuses_what_it_cannot_price(resource):
    key = resource.paying_key()
    with served(guarded(app_with(studio()), resource, cost=documented("price"))) as http:
        assert order(http, key).json() == 30
        assert {order(http, key, scenes=each).json()["reason"] for each in (2.5, "3", 0, None)} == {"invalid_request"}
    assert resource.spent(key) == 30


def test_a_handler_that_returns_its_caller_gives_no_secret_away(resource):
    app = FastAPI()

    @app.get("/notes")
    def whoami(who: vk_fastapi.CurrentCaller):
        return who

    with served(guarded(app, resource)) as http:
        answer = http.get("/notes", headers=bearer(resource.key()))
    assert answer.status_code == 200 and set(answer.json()) == {"identity", "action", "charge"}


def test_without_the_middleware_a_caller_must_be_made_up():
    with served(app := app_with(studio())) as http:
        assert order(http, "a key").status_code == 500
        app.dependency_overrides[vk_fastapi.current_caller] = lambda: SimpleNamespace(charge=vk.Charge("chg_1", 7))
        assert order(http, "a key").json() == 7


def test_the_openapi_document_names_the_bearer_scheme():
    document = app_with(studio()).openapi()
    assert document["components"]["securitySchemes"]["valetkey"].items() >= {"type": "http", "scheme": "bearer"}.items()
    assert document["paths"]["/renders"]["post"]["security"] == [{"valetkey": []}]
    assert [each["name"] for each in document["paths"]["/renders"]["post"]["parameters"]] == ["quality"]


# ---- MCP


@pytest.fixture(params=[(MCPServer, Context), (fastmcp.FastMCP, fastmcp.Context)], ids=["mcp", "fastmcp"])
def server(request):
    server_class, context_class = request.param
    server = server_class("studio")

    @server.tool()
    async def render(scenes: int, context: context_class, settle: int | None = None) -> str:
        who = vk.caller(context.request_context)
        if settle is not None:
            await who.settle(settle)
        return f"{who.action} for {who.charge.amount}"

    @server.tool()
    async def list_notes(context: context_class, then: str | None = None) -> str:
        if then:
            await vk.caller(context.request_context).check(then, {})
        return "listed"

    return server


def tool_cost(name, arguments, who):
    return (
        vk.Cost({"Scenes": 10 * arguments["scenes"]}, balance=len(who.identity.username)) if name == "render" else None
    )


def call_tool(http, key, name, path="/mcp", **arguments):
    async def call():
        async with mcp.Client(str(http.base_url.join(path)), auth=BearerAuth(key)) as client:
            try:
                return await client.call_tool(name, arguments)
            except mcp.MCPError as error:
                return error

    return asyncio.run(call())


@pytest.mark.parametrize("json_response", [True, False])
def test_a_tool_is_charged_its_own_cost_and_settles(server, resource, json_response):
    key = resource.paying_key()
    with served(vk.Guard(server, resource.client(), cost=tool_cost, json_response=json_response)) as http:
        assert call_tool(http, key, "render", scenes=3).content[0].text == "render for 30"
        assert call_tool(http, key, "render", scenes=3, settle=5).content[0].text == "render for 5"
        assert call_tool(http, key, "list_notes").content[0].text == "listed"
        assert isinstance(call_tool(http, key, "render"), mcp.MCPError)
        asked = call_tool(http, resource.key(), "render", scenes=2).meta["valetkey/refusal"]
    assert (asked["reason"], asked["quote"]["total"], asked["quote"]["balance"]) == ("approval_required", 20, 5)
    assert resource.spent(key) == 35


def test_each_guard_of_one_server_charges_once_at_its_own_cost(server, resource):
    key = resource.paying_key()
    first = vk.Guard(server, resource.client(), cost=tool_cost)
    second = vk.Guard(server, resource.client(), cost=lambda *_: vk.Cost({"Anything": 1}))
    for guard in (first, second):
        with served(guard) as http:
            assert not call_tool(http, key, "render", scenes=3).is_error
    assert resource.spent(key) == 31


def test_the_references_cost_refuses_what_the_tool_would(server, resource):
    key = resource.paying_key()
    with served(vk.Guard(server, resource.client(), cost=documented("cost"))) as http:
        assert call_tool(http, key, "render", scenes=3).content[0].text == "render for 30"
        for arguments in ({"scenes": 2.5}, {"scenes": "x"}, {}):
            assert call_tool(http, key, "render", **arguments).meta["valetkey/refusal"]["reason"] == "invalid_request"
    assert resource.spent(key) == 30


@pytest.mark.parametrize("behind_middleware", [False, True])
def test_a_guard_can_be_mounted_with_its_lifespan(server, resource, behind_middleware):
    guard, key = vk.Guard(server, resource.client(), cost=tool_cost), resource.paying_key()
    app = FastAPI(lifespan=guard.lifespan)
    app.mount("/", guard)
    with served(guarded(app, resource, by_route=False) if behind_middleware else app) as http:
        assert call_tool(http, key, "render", scenes=3).content[0].text == "render for 30"
        assert http.get("/.well-known/oauth-protected-resource/mcp").json() == resource.client().metadata
    assert resource.spent(key) == 30


def test_a_guard_that_is_mounted_without_its_lifespan_says_so(server, resource, caplog):
    with served(Starlette(routes=[Mount("/", vk.Guard(server, resource.client()))])) as http:
        assert http.post("/mcp", json={}, headers=bearer(resource.key())).status_code == 500
    assert "lifespan=guard.lifespan" in caplog.text


def test_a_refusal_inside_a_tool_reaches_the_model(server, resource):
    with served(vk.Guard(server, resource.client())) as http:
        result = call_tool(http, resource.key("read"), "list_notes", then="add_note")
    assert result.is_error and result.meta["valetkey/refusal"]["reason"] == "insufficient_scope"


def test_a_guarded_server_runs_nothing_by_another_transport(server, resource):
    async def call():
        async with mcp.Client(getattr(server, "_mcp_server", server), mode="legacy") as client:
            await client.call_tool("list_notes", {})

    vk.Guard(server, resource.client())
    with pytest.raises(BaseException) as raised:
        asyncio.run(call())
    assert "did not pass the guard" in "".join(traceback.format_exception(raised.value))


def test_a_custom_route_needs_a_credential_unless_it_is_public(server, resource):
    for path in ("/health", "/private"):
        server.custom_route(path, methods=["GET"])(hello)
    with served(vk.Guard(server, resource.client(), public=["/health"])) as http:
        assert (http.get("/health").json(), http.get("/private").status_code) == ("hello", 401)


def test_fastmcps_second_name_for_a_tool_does_not_get_past_its_entry(service, tmp_path):
    (catalog := tmp_path / "catalog.toml").write_text(
        'unknown_actions = "create"\nactions.wipe = { level = "create", disabled = true }'
    )
    resource, app, ran = Resource(service, "apps", "--catalog", catalog), fastmcp.FastMCPApp("board"), []

    @app.tool()
    def wipe() -> None:
        ran.append(True)

    with served(vk.Guard(fastmcp.FastMCP("apps", providers=[app]), resource.client())) as http:
        result = call_tool(http, resource.key(), hashed_backend_name("board", "wipe"), "/apps")
    assert not ran and result.meta["valetkey/refusal"]["reason"] == "unknown_action"
