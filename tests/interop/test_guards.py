"""`guard_cases.toml` against the Rust guard, both packages and the gateway. `-k express` runs one server's cases."""

import json
import re
from contextlib import ExitStack, closing
from functools import cache
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from guards.cases import SERVERS, TABLE, Step, runs_of
from guards.person import Person
from guards.play import Play
from guards.servers import started
from guards.wire import mcp_request
from harness import serving

# Changing the catalog is slow, so the cases that have the same one run together.
CASES = sorted(TABLE["cases"].items(), key=lambda named: str(named[1].get("catalog", "")))
RUNS = [
    pytest.param((server, steps[0].get("requires_dpop", False)), steps, id=f"{server}-{name}{variant}")
    for server in SERVERS
    for name, case in CASES
    for variant, steps in runs_of(case, server).items()
]
FETCH = """async ([url, options]) => {
    const response = await fetch(url, options);
    const challenge = response.headers.get("www-authenticate");
    return { status: response.status, challenge, text: await response.text() };
}"""


@pytest.fixture(scope="module")
def server_named():
    with serving() as valetkey, closing(Person(valetkey, "member")) as person, ExitStack() as servers:
        valetkey.cli("resource", "add", "elsewhere", "--uri", "https://elsewhere.example", "--access", "create")
        yield cache(lambda name, strict: servers.enter_context(started(name, strict, valetkey, person)))


@pytest.fixture
def server(request, server_named):
    server = server_named(*request.param)
    earlier = len(server.program.output())
    yield server
    print(server.program.output()[earlier:])


@pytest.fixture(scope="module")
def other_origin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("empty")
    with ThreadingHTTPServer(("127.0.0.1", 0), lambda *args: SimpleHTTPRequestHandler(*args, directory=folder)) as site:
        Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://localhost:{site.server_port}"
        site.shutdown()


@pytest.mark.parametrize(("server", "steps"), RUNS, indirect=["server"])
def test_case(server, steps):
    Play(server).run(steps)


def test_every_case_runs_somewhere():
    assert not [name for name, case in CASES if not any(runs_of(case, each) for each in SERVERS)]


@pytest.mark.anyio
@pytest.mark.parametrize("server", [(name, False) for name in SERVERS], ids=SERVERS, indirect=True)
async def test_a_page_of_another_origin_follows_a_challenge(server, page, other_origin):
    async def add_note(credential, key=None):
        note = {"text": "from a page"}
        call = Step(rpc="tools/call", params={"name": "add_note", "arguments": note})
        url, (headers, body) = (f"{server.uri}/notes", ({}, note)) if server.is_api else (server.uri, mcp_request(call))
        headers |= {"authorization": f"Bearer {credential}", "content-type": "application/json"}
        if key:
            headers |= {"authorization": f"DPoP {credential}", "dpop": key.proof("POST", url, credential)}
        return await page.evaluate(FETCH, [url, {"method": "POST", "headers": headers, "body": json.dumps(body)}])

    server.prepare({})
    await page.goto(other_origin)
    refused = await add_note("vk_key_unknown")
    assert refused["status"] == 401

    metadata_url = re.search(r'resource_metadata="([^"]+)"', refused["challenge"])[1]
    metadata = await page.evaluate(FETCH, [metadata_url, {"headers": {"mcp-protocol-version": "2026-07-28"}}])
    assert json.loads(metadata["text"])["resource"] == server.uri

    if server.name == "rust_mcp":
        # rmcp refuses every origin that the example does not list.
        return
    too_weak = await add_note(server.person.token(server.uri, "read"))
    assert too_weak["status"] == 403 and 'error="insufficient_scope"' in too_weak["challenge"]
    too_weak = await add_note(server.shared_bound_token("read"), server.dpop_key)
    assert too_weak["status"] == 403 and too_weak["challenge"].startswith('DPoP error="insufficient_scope"')
    # Who may read an API's own answers is for the API to say.
    if not server.is_api:
        assert "Added." in (await add_note(server.witness))["text"]
