"""Unmodified servers behind `serve --protect`, called by the Python clients. gateway.test.mjs has the others."""

import json
import re
import subprocess
from contextlib import contextmanager

import anyio
import pytest
from mcp import Client
from mcp.client.oauth import BearerAuth, BrowserAuth
from mcp.types import ElicitResult

from harness import HERE, PATIENCE_SECONDS, consent, python, running, serving, sign_in
from ports import free_port

pytestmark = pytest.mark.anyio

SERVERS = {
    "python-1": [python("mcp1"), HERE / "upstreams/python_1.py"],
    "python-2": [python(), HERE / "upstreams/python_2.py"],
    "typescript-1": ["node", HERE / "upstreams/typescript-1.mjs"],
    "typescript-2": ["node", HERE / "upstreams/typescript-2.mjs"],
}


@contextmanager
def protecting(server):
    port = free_port()
    with running(*SERVERS[server], str(port)) as upstream:
        upstream.wait_for_port(port)
        with serving("--protect", f"http://127.0.0.1:{port}/mcp") as valetkey:
            valetkey.program.wait_for_output("catalog set")
            valetkey.add_user("member")
            yield valetkey, valetkey.program.wait_for_output(r"(http\S+/mcp/default)\s")[1]


@pytest.fixture(scope="module", params=SERVERS)
def gateway(request):
    with protecting(request.param) as protected:
        yield protected


@pytest.fixture
def paid_gateway(tmp_path):
    catalog = tmp_path / "catalog.toml"
    catalog.write_text("".join(f'[actions.{name}]\nlevel = "create"\nprice = 40\n' for name in ("paint", "list_media")))
    with protecting("python-2") as (valetkey, url):
        valetkey.cli("catalog", "set", "default", catalog, "--yes")
        yield valetkey, url


def key(valetkey, scope):
    return valetkey.cli("key", "create", "--user", "member", "--resource", "default", "--scope", scope)["key"]


def charges(valetkey):
    calls = [record for record in valetkey.cli("audit", "list") if record["event"] == "action.called"]
    return [record["detail"]["charge"]["amount"] for record in calls]


async def approve(page, url):
    await page.goto(url)
    await sign_in(page, "member")
    assert "40" in await page.inner_text("main")
    async with page.expect_navigation():
        await page.click("[name=decision][value=allow]")


def test_start_up_says_how_each_tool_was_classed(gateway):
    printed = gateway[0].program.output()
    for line in (r"list_media +read", r"render +create", r"delete_account +blocked \(account.delete\)"):
        assert re.search(line, printed), printed


async def test_the_current_client_signs_in_with_only_the_url(gateway, page):
    auth = BrowserAuth("Python SDK", open_url=lambda url: consent(page, url, "member"))
    async with Client(gateway[1], auth=auth) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["list_media"]
        assert (await client.call_tool("list_media")).content[0].text == "two films"


async def test_the_current_client_gets_progress_as_it_is_sent(gateway, tmp_path):
    valetkey, url = gateway

    async def leave_receipt(progress, total, message):
        (tmp_path / str(int(progress))).touch()

    with anyio.fail_after(PATIENCE_SECONDS):
        async with Client(url, auth=BearerAuth(key(valetkey, "create"))) as client:
            rendered = await client.call_tool("render", {"receipts": str(tmp_path)}, progress_callback=leave_receipt)
            blocked = await client.call_tool("delete_account")
    assert rendered.content[0].text == "rendered"
    assert blocked.is_error and "account.delete" in blocked.content[0].text


def test_the_old_client_gets_progress_as_it_is_sent(gateway, tmp_path):
    valetkey, url = gateway
    command = [python("mcp1"), HERE / "upstreams/old_client.py", url, key(valetkey, "create"), tmp_path]
    seen = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=PATIENCE_SECONDS).stdout)
    assert "render" in seen["tools"] and "delete_account" not in seen["tools"]
    assert seen["rendered"]["content"][0]["text"] == "rendered"
    assert seen["blocked"]["isError"] and "account.delete" in seen["blocked"]["content"][0]["text"]


async def test_a_paid_call_completes_while_chromium_approves_it(paid_gateway, page):
    valetkey, url = paid_gateway
    asked = []
    async with anyio.create_task_group() as person:

        async def answer(context, params):
            asked.append(params.mode)
            if params.mode == "url":
                assert charges(valetkey) == []
                person.start_soon(approve, page, params.url)
                return ElicitResult(action="accept")
            return ElicitResult(action="accept", content={"style": "oil"})

        async with Client(url, auth=BearerAuth(key(valetkey, "create")), elicitation_callback=answer) as client:
            painted = await client.call_tool("paint")
    assert painted.content[0].text == "painted in oil"
    assert (asked, charges(valetkey)) == (["url", "form"], [40])


async def test_a_client_of_2025_gets_the_link_as_text_and_repeats_the_call(paid_gateway, page):
    valetkey, url = paid_gateway
    async with Client(url, auth=BearerAuth(key(valetkey, "create")), mode="legacy") as client:
        quote = await client.call_tool("list_media")
        assert quote.is_error and charges(valetkey) == []
        await approve(page, re.search(r"http\S+", quote.content[0].text)[0])
        assert (await client.call_tool("list_media")).content[0].text == "two films"
    assert charges(valetkey) == [40]
