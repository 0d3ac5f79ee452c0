"""The notebooks with the official Python client and a browser, then the studio. guard_cases.toml has the rest."""

import json
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.oauth import BearerAuth, BrowserAuth
from mcp.types import ElicitResult

from guarded_programs import EXAMPLES, NOTEBOOKS, guarded
from harness import BINARY, HERE, Valetkey, consent, serving, sign_in
from ports import free_port

pytestmark = pytest.mark.anyio

CATALOG = EXAMPLES / "catalog.toml"
TOOLSETS = [["--toolset", "reading"], ["--toolset", "writing"]]
both_eras = pytest.mark.parametrize("mode", ["auto", "legacy"])


@dataclass
class Example:
    valetkey: Valetkey
    uri: str

    def key(self, scope, *flags, user="member"):
        return self.valetkey.cli("key", "create", "--user", user, "--resource", "example", "--scope", scope, *flags)


@contextmanager
def started(program, catalog=CATALOG, path="/mcp"):
    with serving() as valetkey:
        valetkey.add_user("member")
        uri = f"http://127.0.0.1:{free_port()}{path}"
        resource = valetkey.cli("resource", "add", "example", "--uri", uri, "--catalog", catalog, "--access", "create")
        with guarded(program, valetkey.issuer, resource):
            yield Example(valetkey, uri)


@pytest.fixture(params=NOTEBOOKS)
def program(request):
    return NOTEBOOKS[request.param]


@pytest.fixture
def notebook(program):
    with started(program) as example:
        yield example


def bearer(key):
    return {"authorization": f"Bearer {key['key']}"}


def connected(example, key, mode="auto"):
    return Client(example.uri, auth=BearerAuth(key["key"]), mode=mode)


async def answer(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    return ("refused: " if result.is_error else "") + "".join(block.text for block in result.content)


async def tool_names(client):
    return sorted(tool.name for tool in (await client.list_tools()).tools)


async def approve(page, url):
    await page.goto(url)
    if await page.locator("[name=password]").count():
        await sign_in(page, "member")
    async with page.expect_navigation():
        await page.click("[name=decision][value=allow]")


def test_the_examples_pin_the_versions_that_are_tested():
    tested = set((HERE / "requirements.txt").read_text().splitlines())
    for requirements in EXAMPLES.glob("*/requirements.txt"):
        assert {line for line in requirements.read_text().splitlines() if "==" in line} <= tested
    tested = json.loads((HERE / "package.json").read_text())["devDependencies"]
    pinned = json.loads((EXAMPLES / "typescript/package.json").read_text())["dependencies"]
    assert pinned.items() - tested.items() == {("valetkey", "file:../../packages/typescript")}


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


async def test_a_client_finds_the_issuer_and_steps_up(notebook, page):
    levels = ["read", "create"]
    auth = BrowserAuth("Notebook test", open_url=lambda url: consent(page, url, "member", levels.pop(0)))
    async with Client(notebook.uri, auth=auth) as client:
        assert await tool_names(client) == ["list_notes"]
        assert await answer(client, "add_note", text="a note") == "Added."
        assert await answer(client, "list_notes") == "a note"
    assert not levels


async def test_a_tool_that_needs_approval_runs_once_with_the_approved_arguments(program, tmp_path, page):
    text = CATALOG.read_text().replace('level = "create"', 'level = "create"\napproval = true')
    (catalog := tmp_path / "catalog.toml").write_text(text)
    with started(program, catalog) as notebook:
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


async def test_the_rounds_of_a_paid_call_are_one_charge_and_one_run(program, tmp_path):
    text = CATALOG.read_text().replace("[actions.clear_notes]", "[actions.clear_notes]\nprice = 40")
    (catalog := tmp_path / "catalog.toml").write_text(text)

    async def accept(_context, _params):
        return ElicitResult(action="accept", content={})

    with started(program, catalog) as notebook:
        key = notebook.key("create", "--budget", "40", "--auto-approve", "40")
        async with Client(notebook.uri, auth=BearerAuth(key["key"]), elicitation_callback=accept) as client:
            assert await answer(client, "clear_notes") == "Cleared."
            assert "0 is left of the budget" in await answer(client, "clear_notes")


@pytest.fixture
def studio():
    with started("studio", EXAMPLES / "studio/catalog.toml", path="") as example:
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
