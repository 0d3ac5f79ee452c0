"""A FastAPI app, and Gitea, behind each file of deploy/forward-auth."""

import json
import re
import sys
from contextlib import closing
from pathlib import Path

import httpx2
import pytest
from forward_auth import CLIENT_ADDRESS, PROXIES, gitea, protected, signed_in
from test_proxies import nginx

from dpop import DpopKey
from guards.person import Person
from harness import PASSWORD, running, serving
from ports import free_port

IDENTITY = "subject username external-id external-provider credential-id client-id scope toolsets charge-id".split()
each_proxy = pytest.mark.parametrize("proxy", PROXIES)


@pytest.fixture(scope="module")
def shop():
    port = free_port()
    with running(sys.executable, "-m", "uvicorn", "shop:app", "--port", str(port), cwd=Path(__file__).parent) as app:
        app.wait_for_port(port)
        yield port, httpx2.get(f"http://127.0.0.1:{port}/openapi.json").text


@pytest.fixture(scope="module")
def valetkey():
    with serving() as service:
        service.add_user("owner", "--admin")
        yield service


@pytest.fixture(scope="module", params=PROXIES)
def api(request, valetkey, shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    with protected(valetkey, f"shop.{request.param}", request.param, *shop, folder) as api:
        catalog = valetkey.text("catalog", "show", api.name)
        catalog += "\n[actions.list_invoices_invoices_get.arguments]\nlimit = { max = 50, optional = true }"
        catalog += "\n[actions.send_invoice_invoices__number__send_post.arguments]\nto = { domains = ['example.com'] }"
        (folder / "catalog.toml").write_text(catalog)
        valetkey.cli("catalog", "set", api.name, folder / "catalog.toml")
        yield api


def test_a_read_key_reads_and_a_create_key_creates(api):
    reader, creator = api.key("read"), api.key("create")
    assert api.send("GET /invoices?limit=5&q=a%20b", reader).json()["query"] == "limit=5&q=a%20b"
    assert api.send("GET /invoices/7", headers={"X-API-Key": reader["key"]}).status == 200
    assert api.send("POST /invoices", reader, body="{}").refusal() == (403, "insufficient_scope")
    assert api.send("POST /invoices", creator, body="x" * 2**21).json()["size"] == 2**21
    assert api.send("POST /invoices", creator, body=iter([b"in ", b"chunks"])).json()["size"] == 9
    assert api.send("DELETE /me", creator).refusal() == (403, "blocked_action")
    assert api.send("GET /docs.html", creator).refusal() == (403, "unknown_action")
    assert "größe" in api.send("GET /invoices", api.key("read", "--only", "limit=größe")).json()["message"]
    assert {call["address"] for call in api.valetkey.cli("calls", "list", "--credential", creator["id"])} == {
        CLIENT_ADDRESS
    }


def test_a_caller_gets_the_challenge_and_the_time_to_wait(api):
    missing = api.send("POST /invoices", body="{}")
    assert missing.refusal() == (401, "missing_credential")
    [challenge] = missing.headers.get_all("WWW-Authenticate")
    metadata = httpx2.get(re.fullmatch(r'Bearer scope="read", resource_metadata="(.*)"', challenge)[1]).json()
    assert metadata["resource"] == f"http://127.0.0.1:{api.port}"

    key = api.key("read", "--rate", "1")
    twice = api.send("GET /invoices", key, {"X-API-Key": api.key("read")["key"]})
    assert twice.refusal() == (400, "invalid_request") and "invalid_request" in twice.headers["WWW-Authenticate"]
    assert api.send("GET /invoices", key).status == 200
    hasty = api.send("GET /invoices", key)
    assert hasty.refusal() == (429, "rate_limited") and 1 <= int(hasty.headers["Retry-After"]) <= 60
    api.valetkey.cli("key", "revoke", key["id"])
    revoked = api.send("GET /invoices", key)
    assert revoked.refusal() == (401, "revoked") and "invalid_token" in revoked.headers["WWW-Authenticate"]


def test_a_deletion_runs_once_after_its_approval(api):
    key = api.key("create")
    asked = api.send("DELETE /invoices/7", key)
    assert asked.refusal() == (403, "approval_required")
    with signed_in(api.valetkey.issuer, api.valetkey.issuer) as browser:
        page = browser.get(url := asked.json()["approval"]["url"]).text
        assert "DELETE /invoices/7" in page
        browser.post(url, data={"csrf": re.search(r'name="csrf" value="([^"]*)"', page)[1], "decision": "allow"})
    assert [api.send(f"DELETE /invoices/{number}", key).status for number in (8, 7, 7)] == [403, 200, 403]


def test_rules_hold_for_the_path_and_the_query_and_refuse_for_a_body(api):
    tied, creator = api.key("read", "--only", "number=7"), api.key("create")
    assert api.send("GET /invoices/7", tied).status == 200
    for request, key in [
        ("GET /invoices/8", tied),
        ("GET /invoices?number=7", tied),
        ("GET /invoices?limit=51", creator),
    ]:
        assert api.send(request, key).refusal() == (403, "argument_not_allowed")
    sent = api.send("POST /invoices/7/send", creator, body=json.dumps({"to": "a@example.com"}))
    assert sent.refusal() == (403, "argument_not_allowed") and "in the request's body" in sent.json()["message"]


def test_the_api_sees_the_true_identity_and_no_secret(api):
    key = api.key("read")
    forged = {f"Valetkey-{name}": "forged" for name in IDENTITY} | {
        "X-Forwarded-Prefix": "forged",
        "X-Forwarded-Uri": "forged",
    }
    forged |= {"X-API-Key": key["key"], "Connection": "Valetkey-Scope, valetkey-subject"}
    seen = api.send("GET /invoices", key, forged).json()["headers"]
    assert sorted((name, value) for name, value in seen if name.startswith("valetkey")) == [
        ("valetkey-client-id", key["id"]),
        ("valetkey-credential-id", key["id"]),
        ("valetkey-scope", "read"),
        ("valetkey-subject", api.valetkey.cli("user", "show", "owner")["id"]),
        ("valetkey-username", "owner"),
    ]
    assert "vk_" not in str(seen) and "forged" not in str(seen)
    assert b"forged" not in api.send("GET /invoices", key, {"Valetkey_Subject": "forged"}).body


def test_a_caller_cannot_have_one_request_decided_and_another_run(api):
    reader = api.key("read")
    other = api.valetkey.cli("resource", "add", f"{api.name}.other", "--uri", f"https://{api.name}.example")
    claims = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/invoices", "Connection": "X-Forwarded-Method"}
    claims |= {"Valetkey-Resource-Secret": other["client_secret"]}
    assert api.send("POST /invoices", reader, claims).refusal() == (403, "insufficient_scope")
    hidden = {"Connection": "Valetkey-Resource-Secret, X-Forwarded-Uri"}
    assert api.send("POST /invoices", reader, hidden).status in (403, 503)
    for request, headers in [
        ("GET /invoices", {"X-HTTP-Method-Override": "POST"}),
        ("GET /invoices?_method=POST", {}),
        ("GET /invoices/7;x", {}),
    ]:
        assert api.send(request, reader, headers).refusal() == (403, "ambiguous_request"), request
    # A proxy may clean or refuse these by itself.
    for target in [
        "/invoices/../openapi.json",
        "/invoices/%2e%2e/openapi.json",
        "/invoices/..%2Fopenapi.json",
        "//docs",
    ]:
        assert api.send(f"GET {target}", reader).status in (400, 403), target


@pytest.fixture(scope="module")
def person(valetkey):
    with closing(Person(valetkey, "member")) as person:
        yield person


def test_a_bound_token_needs_a_new_proof_for_each_request_and_the_api_sees_neither(api, person):
    key, url = DpopKey(), f"http://127.0.0.1:{api.port}"
    token = person.token(url, "create", key)
    # A proxy that asked twice about one request would use its proof up.
    headers = key.headers("POST", f"{url}/invoices", token)
    seen = api.send("POST /invoices?draft=1", headers=headers, body=iter([b"in ", b"chunks"])).json()
    assert (seen["size"], dict(seen["headers"])["valetkey-username"]) == (9, "member")
    assert not {"authorization", "dpop"} & dict(seen["headers"]).keys()

    again = api.send("POST /invoices?draft=1", headers=headers)
    assert again.refusal() == (401, "invalid_dpop_proof")
    [challenge] = again.headers.get_all("WWW-Authenticate")
    assert challenge.startswith('DPoP error="invalid_dpop_proof"') and "DPoP-Nonce" not in again.headers
    for method, path in [("GET", "/invoices"), ("POST", "/v1/forward-auth")]:
        wrong = key.headers(method, url + path, token)
        assert api.send("POST /invoices", headers=wrong).refusal() == (401, "invalid_dpop_proof")
    assert api.send("POST /invoices", {"key": token}).refusal() == (401, "dpop_required")
    # Nor does it ask again on its way to a refusal.
    assert api.send("DELETE /me", headers=key.headers("DELETE", f"{url}/me", token)).refusal() == (
        403,
        "blocked_action",
    )


def test_a_nonce_reaches_the_caller(api, person):
    key, url = DpopKey(), f"http://127.0.0.1:{api.port}"
    token = person.token(url, "read", key)
    asked = api.send("GET /invoices", headers=key.headers("GET", f"{url}/invoices", token, "made up"))
    assert asked.refusal() == (401, "use_dpop_nonce")
    assert asked.headers["WWW-Authenticate"].startswith('DPoP error="use_dpop_nonce"')
    assert "dpop-nonce" in asked.headers["Access-Control-Expose-Headers"].lower()
    [nonce] = asked.headers.get_all("DPoP-Nonce")
    assert api.send("GET /invoices", headers=key.headers("GET", f"{url}/invoices", token, nonce)).status == 200


@each_proxy
def test_nothing_passes_while_valetkey_is_down_and_the_apis_own_outage_is_told_apart(proxy, shop, tmp_path):
    with serving(port=free_port()) as valetkey:
        valetkey.add_user("owner", "--admin")
        with protected(valetkey, "shop", proxy, free_port(), shop[1], tmp_path) as api:
            key = api.key("read")
            assert api.send("GET /invoices", key).status == 502
            valetkey.cli("resource", "rotate-secret", "shop", "--overlap", "0")
            assert api.send("GET /invoices", key).refusal() == (503, "unavailable")
            valetkey.program.process.kill()
            valetkey.program.process.wait()
            down = api.send("GET /invoices", key)
    if proxy == "traefik":
        assert down.status == 500
    else:
        assert (down.refusal(), down.headers["Retry-After"]) == ((503, "unavailable"), "5")


@each_proxy
def test_valetkey_can_be_reached_by_https_behind_its_own_proxy(proxy, shop, tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("proxy")
    with serving("--issuer", f"https://localhost:{port}", "--trusted-proxy", "127.0.0.1") as valetkey:
        valetkey.add_user("owner", "--admin")
        backend = valetkey.program.wait_for_output(r"Listening on \S+:(\d+)\s")[1]
        with nginx(tmp_path_factory.mktemp("front"), port, backend) as (front, root):
            front.wait_for_port(port)
            with protected(valetkey, "shop", proxy, *shop, folder, {"SSL_CERT_FILE": str(root)}) as api:
                assert api.send("GET /invoices", api.key("read")).status == 200


@pytest.fixture(scope="module")
def forge(tmp_path_factory):
    """Gitea, which takes its user from the header that the proxy sets."""
    folder, port = tmp_path_factory.mktemp("gitea"), free_port()
    (folder / "app.ini").write_text(f"""I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
        [server]
        HTTP_ADDR = 127.0.0.1
        HTTP_PORT = {port}
        ROOT_URL = http://127.0.0.1:{port}/
        DISABLE_SSH = true
        OFFLINE_MODE = true
        [database]
        DB_TYPE = sqlite3
        [security]
        INSTALL_LOCK = true
        REVERSE_PROXY_AUTHENTICATION_USER = Valetkey-Username
        [service]
        ENABLE_REVERSE_PROXY_AUTHENTICATION = true
        ENABLE_REVERSE_PROXY_AUTHENTICATION_API = true
        [cron.update_checker]
        ENABLED = false""")
    gitea(folder, "migrate")
    gitea(folder, *"admin user create --username owner --email owner@example.com".split(), "--password", PASSWORD)
    with running("gitea", "--work-path", folder, "--config", folder / "app.ini", "web") as program:
        program.wait_for_port(port)
        yield port, httpx2.get(f"http://127.0.0.1:{port}/swagger.v1.json", timeout=60).text


@each_proxy
def test_gitea_gets_scoped_keys_from_its_own_document(proxy, valetkey, forge, tmp_path):
    def post(path, key, **body):
        return api.send(f"POST /api/v1{path}", key, {"Content-Type": "application/json"}, json.dumps(body))

    with protected(valetkey, f"gitea.{proxy}", proxy, *forge, tmp_path) as api:
        reader, creator = api.key("read"), api.key("create")
        assert api.send("GET /api/v1/user", reader).json()["login"] == "owner"
        assert post("/user/repos", reader, name=proxy).refusal() == (403, "insufficient_scope")
        assert post("/user/repos", creator, name=proxy).status == 201
        assert post("/user/keys", creator, title="mine").refusal() == (403, "blocked_action")
        assert api.send(f"DELETE /api/v1/repos/owner/{proxy}", creator).refusal() == (403, "approval_required")

        triage = api.key("create", "--toolset", "issue", "--only", f"repo={proxy}")
        assert post(f"/repos/owner/{proxy}/issues", triage, title="A fault").status == 201
        assert post("/repos/owner/other/issues", triage, title="A fault").refusal() == (403, "argument_not_allowed")
        assert api.send(f"GET /api/v1/repos/owner/{proxy}", triage).refusal() == (403, "outside_toolsets")
