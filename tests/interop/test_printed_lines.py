"""The lines that `valetkey resource add` prints work as printed. test_main_job.py runs those for the Python SDK."""

import json
import subprocess
from contextlib import closing

import httpx2
import pytest
from mcp.client.oauth import BearerAuth

from dpop import DpopKey
from guards.person import Person
from printed_lines import add_resource
from python_client import browser_auth, list_media, status_with

pytestmark = pytest.mark.anyio


def create_key(valetkey, resource):
    return valetkey.cli("key", "create", "--user", "member", "--resource", resource, "--scope", "create")["key"]


def test_the_curl_line_checks_a_call(valetkey):
    valetkey.add_user("member")
    studio = add_resource(valetkey, "studio")
    key = create_key(valetkey, "studio")

    def check(tool):
        line = studio.snippet("Or check each call").replace("THE_BEARER_TOKEN", key).replace("THE_TOOL", tool)
        return json.loads(subprocess.run(studio.in_shell(line), capture_output=True, check=True).stdout)

    assert check("render_film")["allowed"] is True
    assert check("delete_account")["reason"] == "blocked_action"


async def test_the_fastmcp_lines_accept_tokens_and_exchanged_keys_of_their_own_resource(valetkey, page):
    valetkey.add_user("member")
    studio = add_resource(valetkey, "studio")
    add_resource(valetkey, "archive")

    def exchanged_key(resource):
        form = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token_type": "urn:ietf:params:oauth:token-type:access_token",
            "subject_token": create_key(valetkey, resource),
        }
        return httpx2.post(f"{valetkey.issuer}/token", data=form, timeout=60).json()["access_token"]

    with studio.serving("fastmcp"):
        assert await list_media(studio.uri, browser_auth(page, "member")) == "two films"
        assert await list_media(studio.uri, BearerAuth(exchanged_key("studio"))) == "two films"
        assert await status_with(studio.uri, exchanged_key("archive")) == 401


@pytest.mark.parametrize("kind", ["Python SDK", "fastmcp"])
async def test_lines_that_cannot_check_a_proof_refuse_a_bound_token(valetkey, kind):
    studio = add_resource(valetkey, "studio")
    with closing(Person(valetkey, "member")) as person, studio.serving(kind):
        assert await list_media(studio.uri, BearerAuth(person.token(studio.uri, "read"))) == "two films"
        assert await status_with(studio.uri, person.token(studio.uri, "read", DpopKey())) == 401
