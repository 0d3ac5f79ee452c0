// Importing the tools of the reference server, which shows some of them only to clients with certain capabilities.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer as listener } from "node:http";
import { test } from "node:test";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { createServer } from "@modelcontextprotocol/server-everything/dist/server/index.js";
import { defer, serve } from "./harness.mjs";

const EVERY_CAPABILITY = {
  sampling: {},
  elicitation: { form: {}, url: {} },
  roots: {},
  tasks: { requests: { sampling: { createMessage: {} }, elicitation: { create: {} } } },
};

/** Its own launcher listens on every interface. */
async function everything(t) {
  const sessions = new Map();
  async function begin() {
    const { server, cleanup } = createServer();
    const onsessioninitialized = (id) => sessions.set(id, transport);
    const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized });
    await server.connect(transport);
    defer(t, () => server.close().then(() => cleanup(transport.sessionId)));
    return transport;
  }
  const http = listener(async (request, response) => {
    const transport = sessions.get(request.headers["mcp-session-id"]) ?? (await begin());
    await transport.handleRequest(request, response);
  }).listen(0, "127.0.0.1");
  await once(http, "listening");
  defer(t, () => http.close().closeAllConnections());
  return `http://127.0.0.1:${http.address().port}/mcp`;
}

async function shownTo(url, capabilities) {
  const client = new Client({ name: "interop", version: "0" }, { capabilities });
  await client.connect(new StreamableHTTPClientTransport(new URL(url)));
  const { tools } = await client.listTools();
  await client.close();
  return tools.map((tool) => tool.name).sort();
}

test("every tool of the reference server enters the catalog", async (t) => {
  const url = await everything(t);
  const [plain, all] = [await shownTo(url, {}), await shownTo(url, EVERY_CAPABILITY)];
  assert(all.length > plain.length);
  const valetkey = await serve(t, ["--protect", url]);
  await valetkey.program.waitForOutput(/catalog set/);
  assert.deepEqual(Object.keys((await valetkey.cli(["catalog", "show", "default"])).actions).sort(), all);
});
