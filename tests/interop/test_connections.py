"""Two people's own accounts at an OAuth-protected FastMCP server. connections.test.mjs has the TypeScript clients."""

import anyio
import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.oauth import BrowserAuth
from mcp.types import ElicitResult

from harness import HERE, PATIENCE_SECONDS, python, running, sign_in
from ports import free_port

pytestmark = pytest.mark.anyio


@pytest.fixture
def tracker():
    port = free_port()
    with running(python(), HERE / "upstreams/fastmcp_oauth.py", str(port)) as upstream:
        upstream.wait_for_port(port)
        yield f"http://127.0.0.1:{port}"


async def sign_in_upstream(page, account):
    await page.fill("[name=account]", account)
    async with page.expect_navigation():
        await page.press("[name=account]", "Enter")


def one_pass(page, username):
    """Signs in at valetkey, allows, and signs in at the upstream, with nothing in between."""

    async def open_url(url):
        await page.goto(url)
        await sign_in(page, username)
        await page.click("[name=decision][value=allow]")
        await sign_in_upstream(page, f"{username}-at-tracker")

    return BrowserAuth("Python SDK", open_url=open_url)


async def reconnect(page, url, account):
    await page.goto(url)
    await page.get_by_role("button", name="Connect", exact=True).click()
    await sign_in_upstream(page, account)


async def whoami(client):
    return (await client.call_tool("whoami")).content[0].text


async def test_each_user_connects_in_one_pass_and_again_when_the_grant_has_ended(valetkey, tracker, browser, page):
    url = valetkey.cli("resource", "add", "tracker", "--upstream", f"{tracker}/mcp", "--upstream-oauth")["uri"]
    link, opened = f"{valetkey.issuer}/connections/tracker", []
    valetkey.add_user("ada")
    valetkey.add_user("bob")
    bobs_page = await browser.new_page()

    async def open_link(context, params):
        opened.append(params.url)
        person.start_soon(reconnect, page, params.url, "ada-anew")
        return ElicitResult(action="accept")

    with anyio.fail_after(PATIENCE_SECONDS):
        async with (
            anyio.create_task_group() as person,
            httpx2.AsyncClient(base_url=f"{tracker}/test/") as control,
            Client(url, auth=one_pass(page, "ada"), elicitation_callback=open_link) as ada,
            Client(url, auth=one_pass(bobs_page, "bob"), elicitation_callback=open_link, mode="legacy") as bob,
        ):
            assert (ada.protocol_version, bob.protocol_version) == ("2026-07-28", "2025-11-25")
            assert (await whoami(ada), await whoami(bob)) == ("ada-at-tracker", "bob-at-tracker")

            await control.post("expire/bob-at-tracker")
            assert (await whoami(ada), await whoami(bob)) == ("ada-at-tracker", "bob-at-tracker")
            assert (await control.post("refreshes")).json() == ["bob-at-tracker"]

            await control.post("end/ada-at-tracker")
            assert (await whoami(ada), await whoami(bob), opened) == ("ada-anew", "bob-at-tracker", [link])

            await control.post("end/bob-at-tracker")
            with pytest.raises(MCPError) as refused:
                await whoami(bob)
            assert (refused.value.code, refused.value.data["elicitations"][0]["url"]) == (-32042, link)
            assert refused.value.data["valetkey/refusal"]["reason"] == "connection_required"
            await reconnect(bobs_page, link, "bob-at-tracker")
            assert (await whoami(ada), await whoami(bob)) == ("ada-anew", "bob-at-tracker")
