// Unmodified servers behind `serve --protect`, called by the TypeScript clients. test_gateway.py has the others.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import * as current from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { HERE, PATIENCE_MS, defer, freePort, python, serve, start, temporaryFolder } from "./harness.mjs";

const SERVERS = {
  "Python SDK 1.x": { command: [python("mcp1"), "python_1.py"], hasSessions: true },
  "Python SDK 2.x": { command: [python(), "python_2.py"] },
  "TypeScript SDK 1.x": { command: [process.execPath, "typescript-1.mjs"], hasSessions: true },
  "TypeScript SDK 2.x": { command: [process.execPath, "typescript-2.mjs"] },
};
const INFO = { name: "interop", version: "0" };
const capabilities = { elicitation: { form: {} } };
const answer = () => ({ action: "accept", content: { style: "oil" } });

const CLIENTS = {
  async "1.x"(url, options) {
    const client = new Client(INFO, { capabilities });
    client.setRequestHandler(ElicitRequestSchema, answer);
    await client.connect(new StreamableHTTPClientTransport(url, options));
    return { client, call: (params, callOptions) => client.callTool(params, undefined, callOptions) };
  },
  async "2.x"(url, options) {
    const client = new current.Client(INFO, { capabilities, versionNegotiation: { mode: "auto" } });
    client.setRequestHandler("elicitation/create", answer);
    await client.connect(new current.StreamableHTTPClientTransport(url, options));
    return { client, call: (params, callOptions) => client.callTool(params, callOptions) };
  },
};

for (const [server, { command, hasSessions }] of Object.entries(SERVERS)) {
  test(`a server on the ${server}`, async (t) => {
    const port = await freePort();
    await start(t, [...command, String(port)], { cwd: join(HERE, "upstreams") }).waitForPort(port);
    const valetkey = await serve(t, ["--protect", `http://127.0.0.1:${port}/mcp`]);
    await valetkey.program.waitForOutput(/catalog set/);
    await valetkey.addUser("member");
    const create = (scope) => valetkey.cli(["key", "create", "--user", "member", "--resource", "default", "--scope", scope]);
    const keys = { read: (await create("read")).key, create: (await create("create")).key };

    for (const [version, open] of Object.entries(CLIENTS)) {
      async function connect(t, scope) {
        const requestInit = { headers: { authorization: `Bearer ${keys[scope]}` } };
        const connection = await open(new URL(`${valetkey.issuer}/mcp/default`), { requestInit });
        defer(t, () => connection.client.close());
        return connection;
      }

      await t.test(`shows a ${version} client with a read key only what it can call`, async (t) => {
        const { client, call } = await connect(t, "read");
        assert.deepEqual((await client.listTools()).tools.map((tool) => tool.name), ["list_media"]);
        assert.equal((await call({ name: "list_media", arguments: {} })).content[0].text, "two films");
        const refused = await call({ name: "render", arguments: { receipts: temporaryFolder(t) } });
        assert.equal(refused.isError, true);
        assert.match(refused.content[0].text, /needs the scope/);
      });

      await t.test(`sends a ${version} client progress as it is made`, async (t) => {
        const [{ call }, receipts] = [await connect(t, "create"), temporaryFolder(t)];
        const onprogress = ({ progress }) => writeFileSync(join(receipts, String(progress)), "");
        const rendered = await call({ name: "render", arguments: { receipts } }, { onprogress, timeout: PATIENCE_MS });
        assert.equal(rendered.content[0].text, "rendered");
      });

      if (version === "1.x") {
        await t.test("tells a 1.x client that asks for a task why its call is refused", async (t) => {
          const { client } = await connect(t, "read");
          const params = { name: "render", arguments: { receipts: temporaryFolder(t) } };
          const [{ error }] = await Array.fromAsync(client.experimental.tasks.callToolStream(params, undefined, { task: {} }));
          assert.match(error.message, /needs the scope/);
          assert.equal(error.data["valetkey/refusal"].reason, "insufficient_scope");
        });
      }

      if (hasSessions) {
        await t.test(`asks a ${version} client a question in its session, and ends the session`, async (t) => {
          const { client, call } = await connect(t, "create");
          assert.equal((await call({ name: "paint", arguments: {} })).content[0].text, "painted in oil");
          await client.transport.terminateSession();
          assert.equal(client.transport.sessionId, undefined);
        });
      }
    }
  });
}
