// The official clients start `valetkey connect`, which relays through the gateway to servers on the official SDKs.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { Client as Client2 } from "@modelcontextprotocol/client";
import { StdioClientTransport as Stdio2 } from "@modelcontextprotocol/client/stdio";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as Stdio1 } from "@modelcontextprotocol/sdk/client/stdio.js";
import { McpServer as Server1 } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { McpServer as Server2, createMcpHandler } from "@modelcontextprotocol/server";
import { z } from "zod";
import * as harness from "./harness.mjs";
import { addSimpleTools, paint, paintInSession, text } from "./upstreams/typescript-tools.mjs";

const { BINARY, HERE, PATIENCE_MS, defer, start, temporaryFolder } = harness;
const INFO = { name: "interop", version: "0" };
const patiently = { timeout: PATIENCE_MS };
const upstream = new EventEmitter();

/** Reports progress once, and then waits to be cancelled. */
async function linger(signal, progressToken, notify) {
  const aborted = once(signal, "abort");
  await notify({ method: "notifications/progress", params: { progressToken, progress: 1 } });
  await aborted;
  upstream.emit("cancelled");
  return text("too late");
}

function withSessions() {
  const sessions = new Map();
  async function open() {
    const server = new Server1(INFO);
    addSimpleTools(server);
    server.registerTool("paint", {}, (extra) => paintInSession(server, extra));
    server.registerTool("linger", {}, ({ signal, _meta, sendNotification }) => linger(signal, _meta.progressToken, sendNotification));
    const onsessioninitialized = (id) => sessions.set(id, transport);
    const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized });
    await server.connect(transport);
    return transport;
  }
  return async (request, response) => (sessions.get(request.headers["mcp-session-id"]) ?? (await open())).handleRequest(request, response);
}

function stateless(options) {
  const inputSchema = z.object({ region: z.string().meta({ "x-mcp-header": "Region" }) });
  const build = () => {
    const server = new Server2(INFO);
    addSimpleTools(server);
    server.registerTool("linger", {}, ({ mcpReq }) => linger(mcpReq.signal, mcpReq._meta.progressToken, mcpReq.notify));
    server.registerTool("paint", {}, paint);
    server.registerTool("route", { inputSchema }, ({ region }) => text(region));
    return server;
  };
  return toNodeHandler(createMcpHandler(build, options));
}

async function listen(t, handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  defer(t, () => server.close().closeAllConnections());
  return server.address().port;
}

/** The gateway in front of a port, and a computer whose commands have nothing but a home folder. */
async function protect(t, port) {
  const valetkey = await harness.serve(t, ["--protect", `http://127.0.0.1:${port}/mcp`]);
  await valetkey.program.waitForOutput(/catalog set/);
  await valetkey.addUser("member");
  const [url, env] = [`${valetkey.issuer}/mcp/default`, { HOME: temporaryFolder(t) }];
  const command = (name, ...args) => start(t, [BINARY, name, url, ...args], { env });

  async function storeKey() {
    const { key } = await valetkey.cli(["key", "create", "--user", "member", "--resource", "default", "--scope", "create"]);
    const login = command("login", "--key-stdin");
    login.child.stdin.end(key);
    assert.equal(await login.exitCode(), 0, login.output());
  }

  async function connect(t, version, ...flags) {
    const capabilities = { elicitation: { form: {} } };
    const isOld = version === "1.x";
    const versionNegotiation = { mode: version === "2026 only" ? { pin: "2026-07-28" } : "auto" };
    const client = isOld ? new Client1(INFO, { capabilities }) : new Client2(INFO, { capabilities, versionNegotiation });
    client.setRequestHandler(isOld ? ElicitRequestSchema : "elicitation/create", () => ({ action: "accept", content: { style: "oil" } }));
    await client.connect(new (isOld ? Stdio1 : Stdio2)({ command: BINARY, args: ["connect", url, ...flags], env }), patiently);
    defer(t, () => client.close());
    function call(name, args = {}, options = {}) {
      const rest = [...(isOld ? [undefined] : []), { ...patiently, ...options }];
      return client.callTool({ name, arguments: args }, ...rest).then((result) => result.content[0].text);
    }
    return { client, call };
  }
  return { valetkey, command, storeKey, connect };
}

async function expectCancellation({ call }) {
  const [caller, cancelled] = [new AbortController(), once(upstream, "cancelled")];
  await assert.rejects(call("linger", {}, { signal: caller.signal, onprogress: () => caller.abort() }), /abort/i);
  await cancelled;
  assert.equal(await call("list_media"), "two films");
}

test("one sign-in in a browser serves several assistants at once, through refreshes", async (t) => {
  const { valetkey, command, connect } = await protect(t, await listen(t, withSessions()));
  await valetkey.cli(["settings", "set", "refresh_reuse_window", "0"]);
  await valetkey.cli(["settings", "set", "access_token_lifetime", "30s"]);
  const page = await harness.newPage(t, await harness.launchChromium(t));
  const login = command("login", "--scope", "create");
  await harness.visit(page, (await login.waitForOutput(/(http\S+user_code=\S+)\s/))[1], "member");
  await page.click("[name=decision][value=allow]");
  assert.equal(await login.exitCode(), 0, login.output());
  // From here on, only a call with a proof gets through.
  await valetkey.cli(["resource", "set", "default", "--require-dpop", "on"]);

  const assistants = await Promise.all(["1.x", "2.x", "1.x", "2.x"].map((version) => connect(t, version)));
  const refreshes = () => valetkey.cli(["audit", "list", "--event", "grant.refreshed"]);
  await valetkey.program.until("two refreshes", async () => {
    assert.deepEqual(await Promise.all(assistants.map(({ call }) => call("list_media"))), Array(4).fill("two films"));
    return JSON.stringify(await refreshes()).match(/grant\.refreshed/g)?.length >= 2;
  });

  const reader = await connect(t, "1.x", "--read-only");
  assert.deepEqual((await reader.client.listTools()).tools.map((tool) => tool.name), ["list_media"]);
  assert.equal(await command("logout").exitCode(), 0);
  await assert.rejects(reader.call("list_media"), /valetkey login/);
});

test("a call in a session can be cancelled after its first progress", async (t) => {
  const { storeKey, connect } = await protect(t, await listen(t, withSessions()));
  await storeKey();
  for (const version of ["1.x", "2.x"]) await expectCancellation(await connect(t, version));
});

test("a 2026-07-28 call gets the headers that stdio lacks, and can be cancelled", async (t) => {
  const { storeKey, connect } = await protect(t, await listen(t, stateless()));
  await storeKey();
  const assistant = await connect(t, "2.x");
  assert.equal(assistant.client.getNegotiatedProtocolVersion(), "2026-07-28");
  for (const region of ["west", " Zürich "]) assert.equal(await assistant.call("route", { region }), region);
  await expectCancellation(assistant);
});

const MISMATCHES = [
  ["a client of 2025", "1.x", "only 2026-07-28", () => stateless({ legacy: "reject" })],
  ["a client of only 2026-07-28", "2026 only", "2025", withSessions],
];
for (const [caller, version, revision, server] of MISMATCHES) {
  test(`${caller} lists, answers a question and cancels at a server of ${revision}`, async (t) => {
    const { storeKey, connect } = await protect(t, await listen(t, server()));
    await storeKey();
    const assistant = await connect(t, version);
    assert((await assistant.client.listTools()).tools.some((tool) => tool.name === "paint"));
    assert.equal(await assistant.call("paint"), "painted in oil");
    await expectCancellation(assistant);
  });
}

for (const [version, virtualenv, file] of [["1.x", "mcp1", "python_1.py"], ["2.x", "current", "python_2.py"]]) {
  test(`progress and a question from a server on the Python SDK ${version} reach the client`, async (t) => {
    const port = await harness.freePort();
    await start(t, [harness.python(virtualenv), join(HERE, "upstreams", file), String(port)]).waitForPort(port);
    const { command, storeKey, connect } = await protect(t, port);
    await storeKey();
    const [{ call }, receipts] = [await connect(t, version), temporaryFolder(t)];
    const onprogress = ({ progress }) => writeFileSync(join(receipts, String(progress)), "");
    assert.equal(await call("render", { receipts }, { onprogress }), "rendered");
    assert.equal(await call("paint"), "painted in oil");

    const script = command("call", "list_media");
    assert.deepEqual([await script.exitCode(), script.output()], [0, "two films\n"]);
  });
}

test("calls go on after the reference server has restarted and answers the old session with 400", async (t) => {
  const port = await harness.freePort();
  const script = join(HERE, "node_modules/@modelcontextprotocol/server-everything/dist/index.js");
  async function run() {
    const command = [process.execPath, "--import", join(HERE, "upstreams/loopback.mjs"), script, "streamableHttp"];
    const server = start(t, command, { env: { PORT: String(port) } });
    await server.waitForPort(port);
    return server;
  }
  const server = await run();
  const { storeKey, connect } = await protect(t, port);
  await storeKey();
  const { call } = await connect(t, "1.x");
  assert.match(await call("echo", { message: "before" }), /before/);
  await server.stop();
  await run();
  assert.match(await call("echo", { message: "after" }), /after/);
});
