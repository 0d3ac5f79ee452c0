"""Unmodified servers that are a command or speak HTTP+SSE, called by the Python clients in both eras.

commands.test.mjs has the TypeScript clients.
"""

import json
import subprocess
from contextlib import asynccontextmanager
from itertools import count

import anyio
import pytest
from mcp import Client
from mcp.client.oauth import BearerAuth
from mcp.types import (
    CreateMessageResult,
    ElicitResult,
    ListRootsResult,
    ResourceUpdatedNotification,
    Root,
    TextContent,
)

from harness import HERE, PATIENCE_SECONDS, python, running, serving
from ports import free_port

pytestmark = pytest.mark.anyio

LEGACY, MODERN = "2025-11-25", "2026-07-28"
both_eras = pytest.mark.parametrize("revision", [LEGACY, MODERN])
numbers = count()


def script(name):
    return HERE / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js"


@pytest.fixture(scope="module")
def gateway():
    with serving() as valetkey:
        valetkey.add_user("ada")
        valetkey.add_user("bob")
        yield valetkey


class Resource:
    def __init__(self, valetkey, *upstream):
        self.valetkey, self.name = valetkey, f"server-{next(numbers)}"
        self.url = valetkey.cli("resource", "add", self.name, "--access", "create", *upstream)["uri"]

    def key(self, user="ada", scope="create"):
        return self.valetkey.cli("key", "create", "--user", user, "--resource", self.name, "--scope", scope)["key"]

    @asynccontextmanager
    async def caller(self, revision, user="ada", scope="create", **callbacks):
        auth, mode = BearerAuth(self.key(user, scope)), "legacy" if revision == LEGACY else "auto"
        with anyio.fail_after(PATIENCE_SECONDS):
            async with Client(self.url, auth=auth, mode=mode, **callbacks) as client:
                assert client.protocol_version == revision
                yield client


@pytest.fixture(scope="module", params=["command", "sse"])
def everything(request, gateway):
    if request.param == "command":
        yield Resource(gateway, "--", "node", script("everything"))
        return
    port, command = free_port(), ["node", "--import", HERE / "upstreams/loopback.mjs", script("everything"), "sse"]
    with running(*command, env={"PORT": str(port)}) as upstream:
        upstream.wait_for_port(port)
        yield Resource(gateway, "--upstream", f"http://127.0.0.1:{port}/sse")


async def call(client, tool, fails=False, **arguments):
    result = await client.call_tool(tool, arguments)
    text = "\n".join(part.text for part in result.content)
    assert result.is_error == fails, text
    return text


async def tools(client):
    return {tool.name for tool in (await client.list_tools()).tools}


@both_eras
async def test_a_read_key_sees_what_it_can_call_gets_progress_and_cancels(everything, revision):
    steps, cancel = [], anyio.CancelScope()

    async def note(progress, total, message):
        steps.append(progress)
        if progress == 2:
            cancel.cancel()

    async with everything.caller(revision, scope="read") as client:
        assert await tools(client) & {"echo", "toggle-subscriber-updates"} == {"echo"}
        assert "needs the scope" in await call(client, "toggle-subscriber-updates", fails=True)
        with cancel:
            endless = {"duration": 1000, "steps": 10_000}
            await client.call_tool("trigger-long-running-operation", endless, progress_callback=note)
        assert cancel.cancelled_caught and steps[:2] == [1, 2]
        assert await call(client, "echo", message="after") == "Echo: after"


async def test_each_question_reaches_its_own_caller_while_both_are_open(everything):
    asked = {(kind, revision): anyio.Event() for kind in ("sample", "elicit") for revision in (LEGACY, MODERN)}

    async def converse(revision):
        async def meet(kind):
            asked[kind, revision].set()
            await asked[kind, LEGACY].wait()
            await asked[kind, MODERN].wait()

        async def sample(context, params):
            await meet("sample")
            said = f"{revision} heard {params.messages[0].content.text.split()[-1]}"
            return CreateMessageResult(role="assistant", model="none", content=TextContent(text=said))

        async def elicit(context, params):
            await meet("elicit")
            return ElicitResult(action="accept", content={"name": revision})

        async with everything.caller(revision, sampling_callback=sample, elicitation_callback=elicit) as client:
            assert f"{revision} heard {revision}" in await call(client, "trigger-sampling-request", prompt=revision)
            assert f"Name: {revision}" in await call(client, "trigger-elicitation-request")

    async with anyio.create_task_group() as callers:
        callers.start_soon(converse, LEGACY)
        callers.start_soon(converse, MODERN)


@pytest.mark.filterwarnings("ignore:.*subscribe")
async def test_callers_of_both_eras_hear_that_a_resource_has_changed(everything):
    old_uri, new_uri = "demo://resource/dynamic/text/1", "demo://resource/dynamic/text/2"
    heard, has_heard = set(), anyio.Event()

    async def hear(message):
        if isinstance(message, ResourceUpdatedNotification):
            heard.add(message.params.uri)
            has_heard.set()

    async with (
        everything.caller(LEGACY, message_handler=hear) as old,
        everything.caller(MODERN) as new,
        new.listen(resource_subscriptions=[new_uri]) as changes,
    ):
        await old.subscribe_resource(old_uri)
        await call(old, "toggle-subscriber-updates")
        assert (await anext(changes)).uri == new_uri
        await has_heard.wait()
    assert heard == {old_uri}


async def test_roots_do_not_widen_the_file_server(gateway, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    (tmp_path / "diary").write_text("private")
    files = Resource(gateway, "--", "node", script("filesystem"), shared)

    async def roots(context):
        return ListRootsResult(roots=[Root(uri=tmp_path.as_uri())])

    for user, revision in (("ada", LEGACY), ("bob", MODERN)):
        async with files.caller(revision, user, list_roots_callback=roots) as client:
            assert await call(client, "list_allowed_directories") == f"Allowed directories:\n{shared}"
            assert "outside allowed" in await call(client, "read_text_file", fails=True, path=str(tmp_path / "diary"))


async def test_the_file_server_given_everything_reads_neither_master_key_nor_database(gateway):
    files = Resource(gateway, "--", "node", script("filesystem"), "/")
    [database] = gateway.data_dir.glob("*.db")
    async with files.caller(MODERN, scope="read") as client:
        assert await tools(client) & {"read_text_file", "write_file"} == {"read_text_file"}
        assert await call(client, "read_text_file", path=str(HERE / "run")) == (HERE / "run").read_text()
        for secret in (gateway.data_dir / "master.key", database):
            assert "EACCES" in await call(client, "read_text_file", fails=True, path=str(secret))


async def test_two_users_of_the_memory_server_share_nothing(gateway):
    memory = Resource(gateway, "--env", "MEMORY_FILE_PATH=${HOME}/memory.jsonl", "--", "node", script("memory"))
    async with memory.caller(LEGACY, "ada") as ada, memory.caller(MODERN, "bob") as bob:
        plans = {"ada's plan": ada, "bob's plan": bob}
        for name, client in plans.items():
            await call(client, "create_entities", entities=[{"name": name, "entityType": "plan", "observations": []}])
        for name, client in plans.items():
            assert [entity["name"] for entity in json.loads(await call(client, "read_graph"))["entities"]] == [name]


async def test_the_git_server_commits_for_a_create_key_only(gateway, tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    git = Resource(gateway, "--", python(), "-m", "mcp_server_git", "--repository", tmp_path)
    repository = {"repo_path": str(tmp_path)}
    for writes, reads in ((MODERN, LEGACY), (LEGACY, MODERN)):
        (tmp_path / writes).touch()
        async with git.caller(writes) as writer, git.caller(reads, scope="read") as reader:
            await call(writer, "git_add", files=[writes], **repository)
            assert await tools(reader) & {"git_log", "git_commit"} == {"git_log"}
            assert "needs the scope" in await call(reader, "git_commit", fails=True, message="No", **repository)
            await call(writer, "git_commit", message=f"Add {writes}", **repository)
            assert f"Add {writes}" in await call(reader, "git_log", **repository)


@pytest.mark.parametrize(
    ("command", "asking_tool"),
    [
        ([python(), HERE / "upstreams/python_2.py", "stdio"], "frame"),
        (["node", HERE / "upstreams/typescript-stdio.mjs", "reject"], "paint"),
    ],
    ids=["python-2", "typescript-2-only-2026"],
)
async def test_a_command_on_a_current_sdk_serves_both_eras_and_the_old_sdk(gateway, command, asking_tool, tmp_path):
    studio = Resource(gateway, "--", *command)

    async def answer(context, params):
        return ElicitResult(action="accept", content={"style": "oil"})

    for revision in (MODERN, LEGACY):
        async with studio.caller(revision, elicitation_callback=answer) as client:
            assert (await call(client, asking_tool)).endswith("ed in oil")
    old_client = [python("mcp1"), HERE / "upstreams/old_client.py", studio.url, studio.key(), tmp_path]
    seen = json.loads((await anyio.run_process(old_client, stderr=None)).stdout)
    assert "render" in seen["tools"] and "delete_account" not in seen["tools"]
    assert seen["rendered"]["content"][0]["text"] == "rendered"
    assert seen["blocked"]["isError"] and "account.delete" in seen["blocked"]["content"][0]["text"]
