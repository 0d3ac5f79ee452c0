"""Streams are resumed through the gateway from the Python SDK's event store, which all its sessions share."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import anyio
import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import BearerAuth

from harness import HERE, PATIENCE_SECONDS, python, running, serving
from ports import free_port

pytestmark = pytest.mark.anyio

VERSION = "2025-11-25"


@dataclass
class Gateway:
    url: str
    keys: dict[str, str]


@pytest.fixture(scope="module", params=["mcp1", "current"])
def gateway(request: pytest.FixtureRequest) -> Iterator[Gateway]:
    port = free_port()
    with running(python(request.param), HERE / "upstreams/python_events.py", str(port)) as upstream:
        upstream.wait_for_port(port)
        with serving("--protect", f"http://127.0.0.1:{port}/mcp") as valetkey:
            valetkey.program.wait_for_output("catalog set")
            keys = {}
            for user in ("first", "second"):
                valetkey.add_user(user)
                created = valetkey.cli("key", "create", "--user", user, "--resource", "default", "--scope", "create")
                keys[user] = created["key"]
            yield Gateway(valetkey.program.wait_for_output(r"(http\S+/mcp/default)\s")[1], keys)


class Session:
    def __init__(self, gateway: Gateway, user: str, opening_id: int = 0) -> None:
        self.url = gateway.url
        self.headers = {
            "authorization": f"Bearer {gateway.keys[user]}",
            "accept": "application/json, text/event-stream",
        }
        params = {"protocolVersion": VERSION, "capabilities": {}, "clientInfo": {"name": user, "version": "0"}}
        self.opening = self.post(id=opening_id, method="initialize", params=params)
        self.headers |= {"mcp-session-id": self.opening.headers["mcp-session-id"], "mcp-protocol-version": VERSION}
        self.post(method="notifications/initialized")

    def post(self, **message: Any) -> httpx2.Response:
        body = {"jsonrpc": "2.0", **message}
        return httpx2.post(self.url, headers=self.headers, json=body, timeout=PATIENCE_SECONDS).raise_for_status()

    def echo(self, text: str) -> httpx2.Response:
        return self.post(id=1, method="tools/call", params={"name": "echo", "arguments": {"text": text}})

    def replay(self, event_id: str) -> tuple[int, str]:
        """The SDK ends a replay with an empty event, and keeps the stream open."""
        headers = self.headers | {"last-event-id": event_id}
        with httpx2.stream("GET", self.url, headers=headers, timeout=PATIENCE_SECONDS) as stream:
            text = ""
            for line in stream.iter_lines():
                text += f"{line}\n"
                if line.strip() == "data:":
                    break
            return stream.status_code, text


def first_event(response: httpx2.Response) -> str:
    return re.findall(r"^id: (\S+)", response.text, re.MULTILINE)[0]


async def test_the_sdks_client_resumes_its_call(gateway: Gateway) -> None:
    with anyio.fail_after(PATIENCE_SECONDS):
        async with Client(gateway.url, auth=BearerAuth(gateway.keys["first"]), mode="legacy") as client:
            assert (await client.call_tool("hang_up")).content[0].text == "resumed"


def test_an_event_of_another_user_or_session_cannot_be_named(gateway: Gateway) -> None:
    owner = Session(gateway, "first")
    event = first_event(owner.echo("private"))
    for other in (Session(gateway, "second"), Session(gateway, "first")):
        for presented in (event, event.split(".")[0]):
            status, text = other.replay(presented)
            assert status == 400 and "private" not in text, text
    assert "private" in owner.replay(event)[1]


def test_ones_own_event_replays_nothing_of_a_neighbour_whose_request_had_the_same_id(gateway: Gateway) -> None:
    by_call, by_handshake = Session(gateway, "first"), Session(gateway, "first", opening_id=1)
    event = first_event(by_call.echo("mine"))
    assert "private" in Session(gateway, "second").echo("private").text

    status, text = by_call.replay(event)
    assert status == 200 and "mine" in text and '"id":1' in text and "private" not in text, text
    status, text = by_handshake.replay(first_event(by_handshake.opening))
    assert status == 200 and "private" not in text, text
