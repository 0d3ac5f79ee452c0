"""Managing valetkey with outside programs: the Python SDK, and schemathesis on the OpenAPI document."""

import subprocess
from pathlib import Path

import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth

from harness import PATIENCE_SECONDS, consent, python


def key(valetkey, user, resource, scope, *flags):
    return valetkey.cli("key", "create", "--user", user, "--resource", resource, "--scope", scope, *flags)


@pytest.fixture
def members_key(valetkey, tmp_path):
    catalog = tmp_path / "catalog.toml"
    catalog.write_text('[actions.render]\nlevel = "create"\ntoolset = "film"\nprice = 40\n')
    valetkey.cli("resource", "add", "studio", "--uri", "https://studio.example/mcp", "--catalog", catalog)
    valetkey.add_user("member")
    return key(valetkey, "member", "studio", "create", "--toolset", "film", "--budget", "100")


@pytest.mark.anyio
async def test_the_sdk_signs_in_with_only_the_url_and_revokes_a_key(valetkey, members_key, page):
    auth = BrowserAuth("Python SDK", open_url=lambda url: consent(page, url, "member", "create"))
    async with Client(f"{valetkey.issuer}/mcp/valetkey", auth=auth) as client:
        assert len((await client.list_tools()).tools) == 9
        listed = await client.call_tool("list_credentials", {"kind": "key"})
        assert [record["id"] for record in listed.structured_content["records"]] == [members_key["id"]]
        await client.call_tool("revoke_credential", {"id": members_key["id"]})
    assert valetkey.cli("key", "show", members_key["id"])["state"] == "revoked"


# Apart, because a run that can list ids and revoke them would revoke its own key and then test nothing.
@pytest.mark.parametrize(("method", "scope"), [("GET", "read"), ("POST", "create")])
def test_schemathesis_finds_no_departure_from_the_document(valetkey, members_key, tmp_path, method, scope):
    valetkey.add_user("admin", "--admin")
    manager = key(valetkey, "admin", "valetkey", scope)
    command = [
        Path(python("schemathesis")).with_name("schemathesis"),
        *("run", f"{valetkey.issuer}/v1/openapi.json", "--include-method", method),
        *("--header", f"Authorization: Bearer {manager['key']}"),
        # No schema can say which strings are cursors or times, so a 400 for a string is no fault.
        *("--checks", "all", "--exclude-checks", "positive_data_acceptance"),
        *("--max-examples", "50", "--seed", "1", "--suppress-health-check", "all"),
        *("--request-timeout", str(PATIENCE_SECONDS), "--no-color"),
    ]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=5 * PATIENCE_SECONDS)

    def calls():
        return valetkey.cli("key", "show", manager["id"])

    assert calls()["state"] == "active"
    valetkey.program.until("counting the calls", lambda: calls()["calls_allowed"] >= 50)
