"""Everything in examples/, against the real service: the notebooks with the official Python client, then the studio."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from threading import Thread
from wsgiref.simple_server import make_server

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.oauth import BearerAuth, BrowserAuth
from mcp.types import ElicitResult

from harness import BINARY, HERE, ROOT, Valetkey, consent, python, running, serving, sign_in
from ports import free_port

pytestmark = pytest.mark.anyio

EXAMPLES = ROOT / "examples"
CATALOG = EXAMPLES / "catalog.toml"
TOOLSETS = [["--toolset", "reading"], ["--toolset", "writing"]]
both_eras = pytest.mark.parametrize("mode", ["auto", "legacy"])


@cache
def rust_binaries():
    command = ["cargo", "build", "--locked", "--message-format=json-render-diagnostics"]
    built = subprocess.run(command, cwd=EXAMPLES / "rust", stdout=subprocess.PIPE, check=True)
    artifacts = [json.loads(line) for line in built.stdout.splitlines()]
    return {artifact["target"]["name"]: artifact["executable"] for artifact in artifacts if artifact.get("executable")}


@dataclass
class Example:
    valetkey: Valetkey
    uri: str

    def key(self, scope, *flags, user="member"):
        return self.valetkey.cli("key", "create", "--user", user, "--resource", "example", "--scope", scope, *flags)

    def post(self, key, message, headers=None, **options):
        headers = {"accept": "application/json, text/event-stream"} | bearer(key) | (headers or {})
        return httpx2.post(self.uri, json={"jsonrpc": "2.0", "id": 1} | message, headers=headers, **options)


@contextmanager
def started(command, catalog=CATALOG, path="/mcp", **overrides):
    # A test kills this one, and no other server may then answer at its port.
    with serving(port=free_port()) as valetkey:
        valetkey.add_user("member")
        port = free_port()
        uri = f"http://127.0.0.1:{port}{path}"
        resource = valetkey.cli("resource", "add", "example", "--uri", uri, "--catalog", catalog, "--access", "create")
        variables = {
            "VALETKEY_ISSUER": valetkey.issuer,
            "VALETKEY_RESOURCE_URI": resource["uri"],
            "VALETKEY_CLIENT_ID": resource["client_id"],
            "VALETKEY_CLIENT_SECRET": resource["client_secret"],
        }
        with running(*command, env=variables | overrides) as server:
            server.wait_for_port(port)
            yield Example(valetkey, uri)


@pytest.fixture(params=["rust", "python", "typescript"])
def command(request, tmp_path):
    if request.param == "rust":
        return [rust_binaries()["notebook"]]
    if request.param == "python":
        return [python(), EXAMPLES / "python/server.py"]
    # A copy beside this folder's packages, which are the versions that the example pins.
    for name in ["package.json", "server.ts", "valetkey.ts"]:
        shutil.copy(EXAMPLES / "typescript" / name, tmp_path)
    (tmp_path / "node_modules").symlink_to(HERE / "node_modules")
    return ["node", tmp_path / "server.ts"]


@pytest.fixture
def notebook(command):
    with started(command) as example:
        yield example


def bearer(key):
    return {"authorization": f"Bearer {key['key']}"} if key else {}


def connected(example, key, mode="auto"):
    return Client(example.uri, auth=BearerAuth(key["key"]), mode=mode)


async def answer(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    return ("refused: " if result.is_error else "") + "".join(block.text for block in result.content)


async def tool_names(client):
    return sorted(tool.name for tool in (await client.list_tools()).tools)


def tool_call(name):
    return {"method": "tools/call", "params": {"name": name, "arguments": {"text": "a note"}}}


async def approve(page, url):
    await page.goto(url)
    if await page.locator("[name=password]").count():
        await sign_in(page, "member")
    async with page.expect_navigation():
        await page.click("[name=decision][value=allow]")


def test_the_examples_pin_the_versions_that_are_tested():
    tested = set((HERE / "requirements.txt").read_text().splitlines())
    assert set((EXAMPLES / "python/requirements.txt").read_text().splitlines()) <= tested
    tested = json.loads((HERE / "package.json").read_text())["devDependencies"]
    assert json.loads((EXAMPLES / "typescript/package.json").read_text())["dependencies"].items() <= tested.items()


@both_eras
async def test_a_key_sees_and_calls_only_what_it_may(notebook, mode):
    async with connected(notebook, notebook.key("create"), mode) as creator:
        assert (creator.protocol_version == "2026-07-28") == (mode == "auto")
        assert await tool_names(creator) == ["add_note", "clear_notes", "list_notes"]
        assert (await creator.list_tools()).cache_scope == "private"
        assert await answer(creator, "add_note", text="buy milk") == "Added."
        assert (await answer(creator, "delete_account")).startswith("refused: No key or token can ever delete")
    async with connected(notebook, notebook.key("read"), mode) as reader:
        assert await tool_names(reader) == ["list_notes"]
        assert (await answer(reader, "add_note", text="sell car")).startswith("refused: This action needs the scope")
        assert await answer(reader, "list_notes") == "buy milk"
    notebook.valetkey.add_user("owner")
    async with connected(notebook, notebook.key("read", user="owner"), mode) as other:
        assert await answer(other, "list_notes") == ""


async def test_a_tool_that_the_catalog_forgot_is_refused(command, tmp_path):
    (catalog := tmp_path / "catalog.toml").write_text('[actions.list_notes]\nlevel = "read"\n')
    with started(command, catalog) as notebook:
        async with connected(notebook, notebook.key("create")) as client:
            assert "not in the resource's catalog" in await answer(client, "add_note", text="a note")
            assert await answer(client, "list_notes") == ""


async def test_a_client_finds_the_issuer_and_steps_up(notebook, page):
    levels = ["read", "create"]
    auth = BrowserAuth("Notebook test", open_url=lambda url: consent(page, url, "member", levels.pop(0)))
    async with Client(notebook.uri, auth=auth) as client:
        assert await tool_names(client) == ["list_notes"]
        assert await answer(client, "add_note", text="a note") == "Added."
        assert await answer(client, "list_notes") == "a note"
    assert not levels


def test_a_request_without_a_live_credential_is_challenged(notebook):
    key, origin = notebook.key("create"), notebook.uri.removesuffix("/mcp")
    metadata_url = f"{origin}/.well-known/oauth-protected-resource/mcp"
    directions = f'scope="read create", resource_metadata="{metadata_url}"'
    assert notebook.post(key, tool_call("list_notes")).status_code == 200

    in_the_query = notebook.post(None, tool_call("list_notes"), params={"access_token": key["key"]})
    assert (in_the_query.status_code, in_the_query.headers["www-authenticate"]) == (401, f"Bearer {directions}")
    assert notebook.post({"key": "two words"}, tool_call("list_notes")).status_code == 400
    metadata = httpx2.get(metadata_url).json()
    assert (metadata["resource"], metadata["authorization_servers"]) == (notebook.uri, [notebook.valetkey.issuer])
    assert httpx2.get(f"{origin}/.well-known/openid-configuration").status_code == 404

    notebook.valetkey.cli("key", "revoke", key["id"])
    revoked = notebook.post(key, {"method": "ping"})
    assert revoked.status_code == 401
    assert revoked.headers["www-authenticate"] == f'Bearer error="invalid_token", {directions}'


async def test_no_other_spelling_of_a_call_gets_past_the_check(notebook):
    reader = notebook.key("read")
    headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"} | bearer(reader)
    call = '{"jsonrpc": "2.0", %s "method": "tools/call", "params": {%s, "arguments": {"text": "a note"}}}'
    for body in [
        call % ('"id": 1,', '"name": "list_notes", "name": "add_note"'),
        call % ('"id": 1,', '"name": "add_note", "name": "list_notes"'),
        call % ('"id": 1,', '"name": "list_notes", "Name": "add_note"'),
        call % ("", '"name": "add_note"'),
        "[" + call % ('"id": 1,', '"name": "add_note"') + "]",
    ]:
        response = httpx2.post(notebook.uri, content=body, headers=headers)
        assert response.status_code < 500 and "Added." not in response.text, body
    async with connected(notebook, reader) as client:
        assert await answer(client, "list_notes") == ""


def test_an_outage_is_503_and_never_401(notebook):
    key = notebook.key("read")
    assert notebook.post(key, tool_call("list_notes")).status_code == 200
    notebook.valetkey.program.process.kill()
    notebook.valetkey.program.process.wait()
    response = notebook.post(key, tool_call("list_notes"))
    assert (response.status_code, response.headers["retry-after"]) == (503, "5")


def test_a_wrong_resource_secret_is_503_and_never_401(command):
    with started(command, VALETKEY_CLIENT_SECRET="mistyped") as notebook:
        assert notebook.post(notebook.key("read"), tool_call("list_notes")).status_code == 503


def test_an_outage_after_the_credential_passed_does_not_run_the_tool(command):
    def issuer(request, respond):
        """Authenticates everyone, and cannot decide an action."""
        undecided = "action" in json.loads(request["wsgi.input"].read(int(request["CONTENT_LENGTH"])))
        respond("503 Service Unavailable" if undecided else "200 OK", [("content-type", "application/json")])
        identity = {"subject": "s", "credential_id": "c", "client_id": "c", "scope": "read create", "exp": 2**40}
        return [json.dumps({"allowed": True} | identity).encode()]

    with make_server("127.0.0.1", 0, issuer) as mock:
        Thread(target=mock.serve_forever, daemon=True).start()
        with started(command, VALETKEY_ISSUER=f"http://127.0.0.1:{mock.server_port}") as notebook:
            response = notebook.post({"key": "any"}, tool_call("add_note"))
        mock.shutdown()
    assert "cannot be asked now" in response.text and "Added." not in response.text
    assert response.status_code == 503 or '"isError":true' in response.text


async def test_a_tool_that_needs_approval_runs_once_with_the_approved_arguments(command, tmp_path, page):
    text = CATALOG.read_text().replace('level = "create"', 'level = "create"\napproval = true')
    (catalog := tmp_path / "catalog.toml").write_text(text)
    with started(command, catalog) as notebook:
        async with connected(notebook, notebook.key("create")) as client:
            refusal = await answer(client, "add_note", text="approved")
            await approve(page, next(word for word in refusal.split() if "/approvals/" in word))
            assert "/approvals/" in await answer(client, "add_note", text="something else")
            assert await answer(client, "add_note", text="approved") == "Added."
            assert "/approvals/" in await answer(client, "add_note", text="approved")
            assert await answer(client, "list_notes") == "approved"
        call = [BINARY, "call", notebook.uri, "add_note", '{"text": "from a script"}']
        quoted = subprocess.run(call, env={"VALETKEY_TOKEN": notebook.key("create")["key"]}, capture_output=True)
        assert quoted.returncode == 3, quoted.stderr


async def offered(client):
    lists = [await client.list_resources(), await client.list_resource_templates(), await client.list_prompts()]
    assert {listed.cache_scope for listed in lists} == {"private"}
    return (
        [str(resource.uri) for resource in lists[0].resources]
        + [template.uri_template for template in lists[1].resource_templates]
        + [prompt.name for prompt in lists[2].prompts]
    )


def test_a_method_of_the_servers_own_is_checked_as_an_action(notebook):
    key = notebook.key("create")
    for method, reason in [("notes/wipe", "unknown_action"), ("account/delete", "blocked_action")]:
        assert reason in notebook.post(key, {"method": method, "params": {}}).text
    assert '"result"' in notebook.post(key, {"method": "ping"}).text


def test_it_is_refused_if_it_has_a_price_or_needs_approval(command, tmp_path):
    entries = "[actions.'notes/sell']\nlevel = 'create'\nprice = 5\n"
    entries += "[actions.'notes/wipe']\nlevel = 'create'\napproval = true"
    (catalog := tmp_path / "catalog.toml").write_text(f"{CATALOG.read_text()}\n{entries}")
    with started(command, catalog) as notebook:
        key = notebook.key("create", "--budget", "40", "--auto-approve", "40")
        for method, cause in [("notes/sell", "over_max_price"), ("notes/wipe", "needs approval")]:
            assert cause in notebook.post(key, {"method": method, "params": {}}).text


async def test_a_key_with_toolsets_gets_only_their_resources_and_prompts(notebook):
    about, note, template = "notebook://about", "notebook://notes/1", "notebook://notes/{number}"
    whole, reading, writing = (notebook.key("create", *flags) for flags in [[], *TOOLSETS])
    for mode in ["auto", "legacy"]:
        async with connected(notebook, whole, mode) as client:
            await answer(client, "add_note", text="buy milk")
            assert await offered(client) == [about, template, "summarize_notes"]
            assert (await client.read_resource(about)).contents[0].text == "A notebook."
        async with connected(notebook, reading, mode) as client:
            assert await offered(client) == [template, "summarize_notes"]
            assert (await client.read_resource(note)).contents[0].text == "buy milk"
            assert "summarize" in (await client.get_prompt("summarize_notes")).messages[0].content.text
            for uri in [about, "notebook://notes/../about"]:
                with pytest.raises(MCPError, match="outside the toolsets"):
                    await client.read_resource(uri)
        async with connected(notebook, writing, mode) as client:
            assert await offered(client) == []

    argument = {"name": "number", "value": ""}
    for method, params in [
        ("resources/read", {"uri": note}),
        ("resources/subscribe", {"uri": note}),
        ("prompts/get", {"name": "summarize_notes"}),
        ("completion/complete", {"ref": {"type": "ref/resource", "uri": template}, "argument": argument}),
        ("completion/complete", {"ref": {"type": "ref/prompt", "name": "summarize_notes"}, "argument": argument}),
    ]:
        assert "outside the toolsets" in notebook.post(writing, {"method": method, "params": params}).text, method
        assert "outside the toolsets" not in notebook.post(reading, {"method": method, "params": params}).text, method


def round_of(notebook, key, state=None):
    """One round of `clear_notes`, from a client that always has its answer ready."""
    version = "2026-07-28"
    meta = {
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "0"},
    }
    params = {"name": "clear_notes", "_meta": meta, "inputResponses": {"sure": {"action": "accept", "content": {}}}}
    message = {"method": "tools/call", "params": params | ({"requestState": state} if state else {})}
    headers = {"mcp-protocol-version": version, "mcp-method": "tools/call", "mcp-name": "clear_notes"}
    return notebook.post(key, message, headers).json()["result"]


async def test_the_rounds_of_a_paid_call_are_one_charge_and_one_run(command, tmp_path):
    text = CATALOG.read_text().replace("[actions.clear_notes]", "[actions.clear_notes]\nprice = 40")
    (catalog := tmp_path / "catalog.toml").write_text(text)

    async def accept(_context, _params):
        return ElicitResult(action="accept", content={})

    with started(command, catalog) as notebook:
        key, other = (notebook.key("create", "--budget", "40", "--auto-approve", "40") for _ in range(2))
        async with Client(notebook.uri, auth=BearerAuth(other["key"]), elicitation_callback=accept) as client:
            assert await answer(client, "clear_notes") == "Cleared."
            assert "0 is left of the budget" in await answer(client, "clear_notes")

        # A tool's name as a method must not spend the budget.
        assert '"error"' in notebook.post(key, {"method": "clear_notes", "params": {}}).text

        # The tool's own state, made up by the client, must not skip the first round.
        state = round_of(notebook, key, "asked")["requestState"]
        assert "was used already" in round_of(notebook, other, state)["content"][0]["text"]
        assert round_of(notebook, key, state)["content"][0]["text"] == "Cleared."
        assert "was used already" in round_of(notebook, key, state)["content"][0]["text"]
        assert "0 is left of the budget" in round_of(notebook, key, "asked")["content"][0]["text"]


def test_a_key_works_in_x_api_key_and_two_credentials_are_refused(notebook):
    key, other = notebook.key("read"), notebook.key("read")
    for authorization, api_key, status in [
        (None, key["key"], 200),
        (None, f"Bearer {key['key']}", 200),
        (key, key["key"], 200),
        (key, "a key of the proxy in front", 200),
        (None, "a key of the proxy in front", 401),
        (key, other["key"], 400),
    ]:
        assert notebook.post(authorization, tool_call("list_notes"), {"x-api-key": api_key}).status_code == status


@pytest.fixture
def studio():
    with started([rust_binaries()["studio"]], EXAMPLES / "studio/catalog.toml", path="") as example:
        yield example


def order(studio, key, scenes, path="/films", headers=None, **more):
    return httpx2.post(studio.uri + path, json={"scenes": scenes} | more, headers=bearer(key) | (headers or {}))


def funds(studio, key):
    """The balance that the studio keeps, and the budget that valetkey keeps."""
    quote = order(studio, key, ["dawn"], "/quotes").json()["quote"]
    assert httpx2.get(f"{studio.uri}/account", headers=bearer(key)).json()["balance"] == quote["balance"]
    return quote["balance"], quote["budget_remaining"]


async def test_the_studio_quotes_first_and_renders_after_approval(studio, page):
    key = studio.key("create", "--budget", "100")
    asked = order(studio, key, ["dawn", "dusk"])
    assert (asked.status_code, asked.json()["reason"], asked.json()["quote"]["total"]) == (403, "approval_required", 20)
    assert funds(studio, key) == (1000, 100)

    await approve(page, asked.json()["approval"]["url"])
    assert order(studio, key, ["dawn", "noon"]).json()["reason"] == "approval_required"
    assert order(studio, key, ["dawn", "dusk"]).json() == {"shots": ["dawn", "dusk"], "price": 20}
    assert order(studio, key, ["dawn", "dusk"]).json()["reason"] == "approval_required"
    assert funds(studio, key) == (980, 80)


def test_the_studio_settles_lower_releases_on_failure_and_charges_a_repeat_once(studio):
    key = studio.key("create", "--budget", "100", "--auto-approve", "50")
    assert order(studio, key, ["dawn", "dawn", "dusk"]).json()["price"] == 20
    assert funds(studio, key) == (980, 80)

    assert order(studio, key, ["dawn", " "]).status_code == 422
    assert funds(studio, key) == (980, 80)

    for _ in range(2):
        assert order(studio, key, ["noon", "noon"], headers={"idempotency-key": "one film"}).json()["price"] == 10
    assert funds(studio, key) == (970, 70)


def test_the_studio_spends_nothing_past_a_limit(studio):
    key = studio.key("create", "--budget", "30", "--auto-approve", "30")
    assert order(studio, studio.key("read"), ["dawn"]).json()["reason"] == "insufficient_scope"
    assert order(studio, key, ["dawn", "dusk"], max_price=19).json()["reason"] == "over_max_price"
    assert order(studio, key, ["dawn", "noon", "dusk", "night"]).json()["reason"] == "over_budget"
    assert order(studio, key, []).status_code == 400
    assert funds(studio, key) == (1000, 30)
