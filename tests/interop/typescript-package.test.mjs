// The TypeScript package, from its tarball. The cases that all guards share are not repeated here.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { cpSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import http from "node:http";
import { createRequire } from "node:module";
import { join } from "node:path";
import { buffer, json, text } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { inspect } from "node:util";
import { gzipSync } from "node:zlib";
import { getRequestListener } from "@hono/node-server";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { McpServer } from "@modelcontextprotocol/server";
import express5 from "express";
import express4 from "express4";
import { Hono } from "hono";
import ts from "typescript";
import { z } from "zod";
import { HERE, defer, serve, start, temporaryFolder } from "./harness.mjs";
import { documentHost, listen } from "./mocks.mjs";
import { installedPackage, loadFromPackage } from "./packages.mjs";

const MODULES = join(installedPackage(), "node_modules");
const { Refusal, Valetkey, invalidRequest } = await loadFromPackage("valetkey");
const [forExpress, forFetch, forHono, forMcp] = await Promise.all(
  ["express", "fetch", "hono", "mcp"].map((name) => loadFromPackage(`valetkey/${name}`)),
);
const EXPRESSES = { "Express 4": express4, "Express 5": express5 };

const LIMIT = 256 * 1024;
const JSON_TYPE = { "content-type": "application/json" };
const MCP_HEADERS = { ...JSON_TYPE, accept: "application/json, text/event-stream" };
const SETTINGS = { issuer: "http://[::1]", resourceUri: "http://127.0.0.1/mcp", clientId: "id", clientSecret: "s3cret" };
const YES = { allowed: true, subject: "usr_1", credential_id: "key_1", client_id: "key_1", scope: "read", exp: 2 ** 40 };
// A fault in reading a body shows as a request that never ends.
const SOON = { timeout: 60_000 };
const TOOLS = `
unknown_actions = "deny"
actions.list_notes = { level = "read" }
actions.add_note = { level = "create" }
actions.render = { level = "create" }
`;
const ROUTES = `
unknown_actions = "deny"
actions.list_notes = { level = "read", route = "GET /api/notes" }
actions.add_note = { level = "create", route = "POST /api/notes", arguments.copies = { max = 3, optional = true } }
actions.delete_note = { level = "create", route = "DELETE /api/notes/{id}" }
actions.upload = { level = "create", route = "POST /api/uploads" }
actions.render = { level = "create", route = "POST /api/renders/{scenes}" }
`;
const OTHER_BODY = { "cache-control": "max-age=60", "content-length": "4", "content-encoding": "br" };
const BAD_ORDERS = [{}, ...[null, [], 0.1, 0, "", false].map((scenes) => ({ scenes }))];
const BUDGET = ["--budget", "100", "--auto-approve", "100"];

const scenes = (count) => ({ items: [{ label: "Scenes", amount: 10 * count }] });
const pricing = (price, route = "POST /api/renders/{scenes}") => ({ render: { route, price } });
const perScene = ({ params }) => ({ cost: scenes(params.scenes) });
const bearer = (key) => ({ authorization: `Bearer ${key}` });
const digest = (bytes) => createHash("sha256").update(bytes).digest("hex");
const jsonOfSize = (size) => `{"text":"${"x".repeat(size - 11)}"}`;

/** The real service with one resource, a client of it, and a way to make keys. */
async function service(t, catalog) {
  const { issuer, cli, addUser } = await serve(t);
  const file = join(temporaryFolder(t), "catalog.toml");
  writeFileSync(file, catalog);
  await addUser("member");
  const resourceUri = `http://127.0.0.1/${catalog === TOOLS ? "mcp" : "api"}`;
  const added = await cli(["resource", "add", "notes", "--uri", resourceUri, "--catalog", file, "--access", "create"]);
  const settings = { issuer, resourceUri, clientId: added.client_id, clientSecret: added.client_secret };
  const key = async (scope, ...flags) =>
    (await cli(["key", "create", "--user", "member", "--resource", "notes", "--scope", scope, ...flags])).key;
  return { settings, valetkey: new Valetkey(settings), key };
}

/** Stands in for valetkey, to show what is sent and to answer as the service never would. */
async function standIn(t, answer = (response) => response.end(JSON.stringify(YES))) {
  const [checks, causes] = [[], []];
  const issuer = await listen(t, async (request, response) => {
    const { url, headers, socket } = request;
    checks.push({ url, headers, port: socket.remotePort, body: JSON.parse((await text(request)) || "null") });
    answer(response, checks.at(-1).body);
  });
  const valetkey = new Valetkey({ ...SETTINGS, issuer, onUnavailable: (cause) => causes.push(cause) });
  return { issuer, valetkey, checks, causes };
}

/** Unlike `fetch`, it sends the path as it is. A `body` that is a function writes the request itself, in chunks. */
async function send(origin, line, headers = {}, body = undefined, agent = false) {
  const [method, path] = line.split(" ");
  const request = http.request(origin, { method, path, headers, agent });
  const answered = once(request, "response");
  if (typeof body === "function") await body(request);
  else request.end(body);
  const [response] = await answered;
  const said = await text(response);
  const isJson = said && /json/.test(response.headers["content-type"]);
  return { status: response.statusCode, headers: response.headers, said, ...(isJson && JSON.parse(said)) };
}

async function mcpClient(t, origin, token, mode) {
  const client = new Client({ name: "test", version: "0" }, { versionNegotiation: { mode } });
  const requestInit = { headers: bearer(token) };
  await client.connect(new StreamableHTTPClientTransport(new URL("/mcp", origin), { requestInit }));
  defer(t, () => client.close());
  return client;
}

/** Posts JSON-RPC messages straight to an MCP guard, as a 2025 client. */
async function rpc(serveMcp, token, body) {
  const init = { method: "POST", headers: { ...bearer(token), ...MCP_HEADERS }, body: JSON.stringify(body) };
  const response = await serveMcp(new Request(SETTINGS.resourceUri, init));
  return { status: response.status, headers: response.headers, said: await response.text() };
}

const toolCall = (name, args, id = 1) => ({ jsonrpc: "2.0", id, method: "tools/call", params: { name, arguments: args } });

/** Gives a function that returns what has been logged since. */
function captureLog(t) {
  const { mock } = t.mock.method(console, "error", () => {});
  return () => inspect(mock.calls.map((call) => call.arguments), { depth: 4 });
}

/** A project that has the tests' packages, and these files. */
function project(t, files) {
  const folder = temporaryFolder(t);
  symlinkSync(MODULES, join(folder, "node_modules"));
  for (const [name, content] of Object.entries(files)) writeFileSync(join(folder, name), content);
  return folder;
}

const variablesOf = ({ issuer, resourceUri, clientId, clientSecret }) => ({
  VALETKEY_ISSUER: issuer,
  VALETKEY_RESOURCE_URI: resourceUri,
  VALETKEY_CLIENT_ID: clientId,
  VALETKEY_CLIENT_SECRET: clientSecret,
});

/** Runs the reference's code block that has `mark`, with the names that it takes for granted, and gives its exports. */
async function runExample(t, mark, given, settings) {
  const reference = readFileSync(join(HERE, "../../docs/reference/typescript.md"), "utf8");
  const [, block] = [...reference.matchAll(/^```ts\n(.*?)^```/gms)].find(([, code]) => code.includes(mark));
  const folder = project(t, { "example.mjs": ts.transpile(block, { target: "esnext", module: "esnext" }) });
  const additions = [[globalThis, given], [process.env, variablesOf(settings)]];
  for (const [target, added] of additions) {
    Object.assign(target, added);
    defer(t, () => Object.keys(added).forEach((name) => delete target[name]));
  }
  return import(pathToFileURL(join(folder, "example.mjs")));
}

async function outputOf(t, command, options) {
  const program = start(t, [process.execPath, ...command], options);
  assert.equal(await program.exitCode(), 0, program.output());
  return program.output().trim();
}

test("the client", async (t) => {
  const { valetkey, key } = await service(t, TOOLS);
  const render = { action: "render", arguments: { scenes: 3 }, cost: scenes(3) };

  await t.test("authenticates, checks, and throws a refusal", async () => {
    const reader = await key("read");
    assert.equal((await valetkey.authenticate(reader)).username, "member");
    assert.equal((await valetkey.check(reader, { action: "list_notes" })).scope, "read");
    await assert.rejects(valetkey.check(reader, { action: "add_note" }), { status: 403, reason: "insufficient_scope" });
    await assert.rejects(valetkey.authenticate("vk_key_unknown"), Refusal);
    for (const address of ["192.0.2.7", "unknown", "fe80::1%eth0"]) await valetkey.authenticate({ token: reader, address });
  });

  await t.test("quotes for free, and charges, settles and releases", async () => {
    const token = await key("create", ...BUDGET);
    const left = async () => (await valetkey.quote(token, render)).budget_remaining;
    assert.deepEqual([await left(), await left()], [100, 100]);
    const [first, second] = [await valetkey.check(token, render), await valetkey.check(token, render)];
    assert.equal(await left(), 40);
    assert.deepEqual(await valetkey.settle(first.charge.id, 10), { id: first.charge.id, amount: 10 });
    assert.equal((await valetkey.release(second.charge.id)).amount, 0);
    assert.equal(await left(), 90);
    await assert.rejects(valetkey.settle(first.charge.id, 5), { name: "ValetkeyError", kind: "rejected" });

    const repeated = () => valetkey.check(token, { ...render, idempotency_key: "job 1" });
    assert.deepEqual((await repeated()).charge, (await repeated()).charge);
    assert.equal(await left(), 60);
    await assert.rejects(valetkey.check(token, { ...render, idempotency_key: "a\nb" }), { status: 400 });
    await assert.rejects(valetkey.check(token, { ...render, max_price: 29 }), { reason: "over_max_price" });
    await assert.rejects(valetkey.check(token, { ...render, max_price: NaN }), { status: 400 });
  });

  await t.test("quotes a call that lacks its approval, and refuses its check with the link", async () => {
    const token = await key("create");
    assert.equal((await valetkey.quote(token, render)).total, 30);
    await assert.rejects(valetkey.quote(await key("read"), render), { reason: "insufficient_scope" });
    const refusal = await valetkey.check(token, render).catch((error) => error);
    assert.match(refusal.approval.url, /\/approvals\//);
    assert.equal((await refusal.getResponse().json()).quote.total, 30);
  });

  await t.test("allows a further round under the first charge", async () => {
    const token = await key("create", ...BUDGET);
    const first = await valetkey.check(token, render);
    const second = await valetkey.check(token, { ...render, request_state: await valetkey.allowRound(first.round, "own") });
    assert.deepEqual([second.charge, second.round.first, second.round.request_state], [first.charge, false, "own"]);
  });

  await t.test("filters a list that no single check could hold", async () => {
    const unlisted = Array.from({ length: 40_000 }, (_, at) => `tool_${at}`.padEnd(110, "x"));
    const tools = [...unlisted, "add_note", "list_notes"].map((name) => ({ name }));
    assert.deepEqual(await valetkey.filter(await key("read"), "actions", tools, ({ name }) => name), [tools.at(-1)]);
  });

  await t.test("does not take a misspelt call for a check", async () => {
    const token = await key("read");
    for (const call of [{}, { action: undefined }, { action: null }, { action: "list_notes", dry_run: true }]) {
      await assert.rejects(valetkey.check(token, call), TypeError);
    }
  });
});

test("the client takes whatever is no decision for an outage", { concurrency: true }, async (t) => {
  const elsewhere = await standIn(t);
  const answers = {
    "a redirect": (response) => response.writeHead(307, { location: `${elsewhere.issuer}/v1/check` }).end(),
    "a yes with an error's status": (response) => response.writeHead(500).end(JSON.stringify(YES)),
    "a yes that is a string": (response) => response.end(JSON.stringify({ ...YES, allowed: "false" })),
    "a yes with no owner": (response) => response.end('{"allowed": true}'),
    "a no with no reason": (response) => response.end('{"allowed": false}'),
    "a proxy's page": (response) => response.writeHead(400).end("<h1>Bad request</h1>"),
    "over 1 MiB": (response) => response.end(JSON.stringify(YES) + " ".repeat(1024 * 1024)),
    "an answer that stalls": (response) => response.write("{"),
  };
  const refuses = (answer) => async (t) => {
    const { valetkey, checks, causes } = await standIn(t, answer);
    const refusal = await valetkey.check("vk_key_t0ken", { action: "a" }).catch((error) => error);
    assert.deepEqual([refusal.status, refusal.retry_after, checks.length, causes.length], [503, 5, 1, 1]);
    assert.doesNotMatch(inspect([valetkey, refusal, causes], { depth: 9, showHidden: true }), /t0ken|s3cret|Basic/);
  };
  await Promise.all(Object.entries(answers).map(([name, answer]) => t.test(name, SOON, refuses(answer))));
  assert.deepEqual(elsewhere.checks, []);
});

test("the client reuses its connection, and sends nothing for a bad charge id", async (t) => {
  const { valetkey, checks } = await standIn(t);
  for (let count = 0; count < 5; count++) await valetkey.authenticate("token");
  for (const id of ["", "../../check#", "chg_1\n"]) await assert.rejects(valetkey.release(id), { kind: "rejected" });
  assert.deepEqual([checks.length, new Set(checks.map(({ port }) => port)).size], [5, 1]);
});

test("the environment's proxy is not used for a loopback issuer", async (t) => {
  const [{ issuer }, proxy] = [await standIn(t), await standIn(t)];
  const script = `
    const valetkey = new (require("valetkey").Valetkey)(${JSON.stringify({ ...SETTINGS, issuer })});
    valetkey.authenticate("token").then(({ subject }) => console.log(subject));`;
  const env = { NODE_USE_ENV_PROXY: "1", http_proxy: proxy.issuer, no_proxy: "", NO_PROXY: "" };
  assert.equal(await outputOf(t, ["--no-warnings", "--eval", script], { cwd: project(t, {}), env }), "usr_1");
  assert.deepEqual(proxy.checks, []);
});

test("an https issuer is asked only if its certificate is trusted", async (t) => {
  const host = await documentHost(t);
  const issuer = new URL(host.publish("/v1/check", () => YES)).origin;
  const script = `
    const valetkey = new (require("valetkey").Valetkey)(${JSON.stringify({ ...SETTINGS, issuer })});
    valetkey.authenticate("token").then(({ subject }) => console.log(subject), ({ status }) => console.log(status));`;
  const ask = (env) => outputOf(t, ["--eval", script], { cwd: project(t, {}), env });
  assert.equal(await ask({ NODE_EXTRA_CA_CERTS: host.caFile }), "usr_1");
  const untrusted = await ask({});
  assert.match(untrusted, /certificate/);
  assert.match(untrusted, /^503$/m);
});

test("a wrong setting or option fails at the start, and its value is not repeated", () => {
  for (const [wrong, message] of [
    [{ issuer: "http://auth.example.com" }, /must be https/],
    [{ issuer: "http://127.0.0.1.example.com" }, /must be https/],
    [{ issuer: "https://auth.example.com/path" }, /must not have a path/],
    [{ issuer: "https://user:s3cret@auth.example.com" }, /user name or password/],
    [{ issuer: "s3cret" }, /must be a URL/],
    [{ resourceUri: "https://example.com/#part" }, /fragment/],
    [{ clientSecret: " " }, /VALETKEY_CLIENT_SECRET/],
    [{ scope: 'read", error="x' }, /without quotes/],
    [{ scope: "billing" }, /read or create/],
  ]) {
    const isClear = (error) => error.kind === "config" && message.test(error.message) && !/s3cret/.test(inspect(error));
    assert.throws(() => new Valetkey({ ...SETTINGS, ...wrong }), isClear);
  }
  const valetkey = new Valetkey(SETTINGS);
  for (const paths of ["/health", ["health"], ["/docs/*"], [/health/]]) {
    assert.throws(() => forExpress.guard({ valetkey, public: paths }), /exact paths/);
  }
  assert.throws(() => forHono.guard({ valetkey, price() {} }), /cannot have "price"/);
  for (const route of ["/renders", "post /renders", "POST /renders/:id", "POST /a/*", "POST /{a}-{b}", "POST /{a...}/b"]) {
    assert.throws(() => forExpress.guard({ valetkey, prices: pricing(perScene, route) }), /route of the price "render"/);
  }
  for (const prices of [perScene, new Map(), { render: perScene }, pricing(undefined)]) {
    assert.throws(() => forExpress.guard({ valetkey, prices }), /price.* must be/);
  }
  assert.throws(() => forExpress.guard({ valetkey, byRoute: false, prices: pricing(perScene) }), /to caller.check/);
  for (const prices of [perScene, new Map(), { render: undefined }]) {
    assert.throws(() => forMcp.guard(() => {}, { valetkey, prices }), /price.* must be/);
  }
  assert.throws(() => forMcp.guard(() => {}, { valetkey, costs: {} }), /cannot have "costs"/);
});

// Each of these serves `handle({ caller, headers, stream })` at every path.
const expressApp = (express) => (handle, options) => {
  const app = express().set("env", "test");
  app.use(forExpress.guard(options));
  app.use((req, res, next) => {
    const headers = [req.headers, req.rawHeaders, req.headersDistinct];
    (async () => res.json(await handle({ caller: req.caller, headers, stream: req })))().catch(next);
  });
  return app.use(forExpress.refusals);
};
const APPS = {
  ...Object.fromEntries(Object.entries(EXPRESSES).map(([name, express]) => [name, expressApp(express)])),
  Hono(handle, options) {
    const app = new Hono().onError((error, c) => c.text(error.message, 500));
    app.use(forHono.guard(options));
    app.use(async (c) => c.json(await handle({ caller: c.var.caller, headers: c.req.header(), stream: c.req.raw.body })));
    return getRequestListener(app.fetch, { overrideGlobalObjects: false });
  },
  fetch(handle, options) {
    const respond = async ({ headers, body }, caller) =>
      Response.json(await handle({ caller, headers: [...headers], stream: body }));
    return getRequestListener(forFetch.guard(respond, options), { overrideGlobalObjects: false });
  },
};
const echo = async ({ caller, stream }) => ({ ...caller, digest: digest(stream ? await buffer(stream) : "") });

for (const [name, createApp] of Object.entries(APPS)) {
  test(`${name}, with a stand-in that shows the checks`, async (t) => {
    const { valetkey, checks } = await standIn(t);
    const origin = await listen(t, createApp(echo, { valetkey, public: ["/health"] }));
    const [signed, signedJson] = [bearer("token"), { ...bearer("token"), ...JSON_TYPE }];

    await t.test("valetkey sees only a small JSON body, and the app gets every body whole", SOON, async () => {
      const small = '{"text": "é"}';
      for (const [headers, body, isShown] of [
        [JSON_TYPE, small, true],
        [{ "content-type": "application/merge-patch+json; charset=UTF-8" }, small, true],
        [JSON_TYPE, jsonOfSize(LIMIT), true],
        [JSON_TYPE, "", true],
        [JSON_TYPE, jsonOfSize(LIMIT + 1), false],
        [JSON_TYPE, jsonOfSize(20 * LIMIT), false],
        [JSON_TYPE, Buffer.from([0x22, 0xff, 0x22]), false],
        [{ "content-type": "application/json; charset=utf-7" }, small, false],
        [{ ...JSON_TYPE, "content-encoding": "br" }, small, false],
        [{ "content-type": "text/plain" }, small, false],
      ]) {
        const bytes = Buffer.from(body);
        async function inTwoChunks(request) {
          request.write(bytes.subarray(0, 11));
          await sleep(20);
          request.end(bytes.subarray(11));
        }
        for (const written of [bytes, inTwoChunks]) {
          const before = checks.length;
          assert.equal((await send(origin, "POST /api/notes", { ...signed, ...headers }, written)).digest, digest(bytes));
          assert.equal(checks.length, before + 1);
          assert(checks.at(-1).body.request.body === (isShown ? body : undefined), inspect([headers, bytes.length]));
        }
      }
    });

    await t.test("the check has the target, overrides and body type, but not the caller's Idempotency-Key", async () => {
      const overrides = { "x-http-method-override": "PUT", "x-original-url": "/other" };
      const shown = { ...overrides, "content-type": "multipart/form-data", "content-encoding": "br" };
      await send(origin, "DELETE /api/notes/%37?a=b%20c", { ...signed, ...shown, "idempotency-key": "again" });
      const { body, headers } = checks.at(-1);
      assert.deepEqual(body.request, { method: "DELETE", path: "/api/notes/%37?a=b%20c", headers: shown, body: "" });
      assert.equal(headers["idempotency-key"], undefined);
    });

    await t.test("an upload reaches the app before it has ended", SOON, async (t) => {
      for (const type of ["application/json", "application/octet-stream"]) {
        const reached = Promise.withResolvers();
        const origin = await listen(t, createApp((request) => (reached.resolve(), echo(request)), { valetkey }));
        const answer = await send(origin, "POST /api/uploads", { ...signed, "content-type": type }, async (request) => {
          request.write("x".repeat(LIMIT + 1));
          await reached.promise;
          request.end("end");
        });
        assert.equal(answer.digest, digest(`${"x".repeat(LIMIT + 1)}end`));
      }
    });

    await t.test("without a credential, the answer does not wait for the body", SOON, async () => {
      assert.equal((await send(origin, "POST /api/notes", JSON_TYPE, (request) => request.write("{"))).status, 401);
    });

    await t.test("a body that breaks off is not checked", SOON, async () => {
      const before = checks.length;
      const request = http.request(`${origin}/api/notes`, { method: "POST", headers: signedJson }).on("error", () => {});
      request.write("{}");
      await sleep(100);
      request.destroy();
      await sleep(100);
      assert.equal(checks.length, before);
    });

    await t.test("the handler cannot see the credential", async (t) => {
      const show = ({ caller, headers }) => ({ all: inspect([caller, headers], { depth: 9, showHidden: true }) });
      const origin = await listen(t, createApp(show, { valetkey }));
      const { all } = await send(origin, "GET /api/notes", { ...bearer("vk_key_t0ken"), "X-API-Key": "vk_key_t0ken" });
      assert.match(all, /usr_1/);
      assert.doesNotMatch(all, /t0ken|s3cret/);
      assert.equal((await send(origin, "GET /api/notes", { authorization: ["Bearer a", "Bearer b"] })).status, 400);
    });

    await t.test("a public path is public in one spelling, and not for a WebSocket", async () => {
      for (const path of ["/health", "/health?full"]) assert.equal((await send(origin, `GET ${path}`)).status, 200);
      for (const path of ["/health/", "/HEALTH", "/%68ealth", "//health", "/health/x", "/health;x", "/x?/health"]) {
        assert.equal((await send(origin, `GET ${path}`)).status, 401, path);
      }
      assert.equal((await send(origin, "GET /health", { upgrade: "websocket" })).status, 401);
    });

    await t.test("a price that is misspelt, or could not count, does not make the call free", async (t) => {
      t.mock.method(console, "error", () => {});
      const before = checks.length;
      for (const [price, status] of [
        [() => scenes(1), 500],
        [() => 10, 500],
        [({ json }) => ({ cost: scenes(json()?.scenes ?? 0) }), 400],
        [() => Promise.reject(invalidRequest("No.")), 400],
      ]) {
        const origin = await listen(t, createApp(echo, { valetkey, prices: pricing(price) }));
        const compressed = { ...signedJson, "content-encoding": "gzip" };
        assert.equal((await send(origin, "POST /api/renders/1", compressed, gzipSync('{"scenes": 9}'))).status, status);
      }
      assert.equal(checks.length, before);
    });

    await t.test("a price counts for every spelling that a router may take, and for no other route", async (t) => {
      const price = ({ params }) => ({ cost: { items: [{ label: JSON.stringify(params), amount: 1 }] } });
      const prices = { ...pricing(price), file: { route: "GET /api/{name}.d/{rest...}", price } };
      const origin = await listen(t, createApp(echo, { valetkey, prices }));
      for (const [line, params] of [
        ["POST /api/renders/3?a=/b", { scenes: "3" }],
        ["POST /API/Renders/X/", { scenes: "X" }],
        ["POST /api/%72enders/%33%2F4", { scenes: "3/4" }],
        ["HEAD /api/a.b.D/c/d", { name: "a.b", rest: "c/d" }],
        ["GET /api/a.d/", { name: "a", rest: "" }],
        ["GET /api/axd/c", undefined],
        ["PUT /api/renders/3", undefined],
        ["POST /api/renders", undefined],
        ["POST /api/renders/3/4", undefined],
      ]) {
        assert.equal((await send(origin, line, signed)).status, 200);
        assert.equal(checks.at(-1).body.cost?.items[0].label, JSON.stringify(params), line);
      }
    });
  });
}

test("routes, with the real service", async (t) => {
  const { settings, valetkey, key } = await service(t, ROUTES);
  const [reader, creator] = [bearer(await key("read")), { ...bearer(await key("create")), ...JSON_TYPE }];

  /** The rule on `copies` holds for the body that the handler gets. */
  async function assertRuleHolds(origin) {
    const add = (body, headers) => send(origin, "POST /api/notes", { ...creator, ...headers }, body);
    assert.deepEqual((await add('{"copies": 3}')).body, { copies: 3 });
    assert.deepEqual((await add("{}")).body, {});
    for (const body of ['{"copies": 4}', '\uFEFF{"copies": 4}', '{"copies": 1, "copies": 4}', '{"copies": 1e999}']) {
      assert.equal((await add(body)).reason, "argument_not_allowed", body);
    }
    assert.equal((await add(gzipSync('{"copies": 4}'), { "content-encoding": "gzip" })).reason, "argument_not_allowed");
    assert.equal((await add('{"copies": 4}', { "content-type": "text/plain" })).reason, "argument_not_allowed");
  }

  for (const [name, createApp] of Object.entries(APPS)) {
    await t.test(`${name}: a price comes from the request, and the handler settles it`, async (t) => {
      const settle = async ({ caller }) => ({ ...caller, settled: await caller.settle(caller.charge.id, 5) });
      const origin = await listen(t, createApp(settle, { valetkey, prices: pricing(perScene) }));
      const { action, charge, settled } = await send(origin, "POST /api/renders/3", bearer(await key("create", ...BUDGET)));
      assert.deepEqual([action, charge.amount, settled.amount], ["render", 30, 5]);
    });

    await t.test(`${name}: an upload that nobody reads does not stall its connection`, SOON, async (t) => {
      const server = http.createServer({ keepAliveTimeout: 0 }, createApp(() => ({}), { valetkey }));
      await once(server.listen(0, "127.0.0.1"), "listening");
      defer(t, () => server.close().closeAllConnections());
      const origin = `http://127.0.0.1:${server.address().port}`;
      const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
      for (const [headers, status] of [
        [{ ...reader, ...JSON_TYPE, "transfer-encoding": "chunked" }, 403],
        [reader, 403],
        [creator, 200],
      ]) {
        assert.equal((await send(origin, "POST /api/uploads", headers, jsonOfSize(4 * LIMIT), agent)).status, status);
        assert.equal((await send(origin, "GET /api/notes", reader, undefined, agent)).status, 200);
      }
    });

    await t.test(`${name}: a handler names its action, and its refusal is the answer`, async (t) => {
      const add = ({ caller }) => caller.check({ action: "upload", arguments: {} });
      const origin = await listen(t, createApp(add, { valetkey, byRoute: false }));
      assert.equal((await send(origin, "GET /unlisted", creator)).status, 200);
      const { status, reason } = await send(origin, "GET /unlisted", reader);
      assert.deepEqual([status, reason], [403, "insufficient_scope"]);
    });
  }

  for (const [name, express] of Object.entries(EXPRESSES)) {
    const { guard, refusals } = forExpress;
    const show = (req, res) => res.json({ ...req.caller, body: req.body });
    const app = () => express().set("env", "test");

    await t.test(`${name}: express.json() may come before or after the guard`, SOON, async (t) => {
      await assertRuleHolds(await listen(t, app().use(express.json(), guard({ valetkey }), show)));
      const origin = await listen(t, app().use(guard({ valetkey }), express.json({ limit: "2mb" }), show));
      await assertRuleHolds(origin);
      const upload = (body) => send(origin, "POST /api/uploads", { ...creator, "transfer-encoding": "chunked" }, body);
      assert.deepEqual((await upload(jsonOfSize(4 * LIMIT))).body, JSON.parse(jsonOfSize(4 * LIMIT)));
      assert.deepEqual((await upload("")).body, {});
    });

    await t.test(`${name}: a body that something else has read is unseen`, async (t) => {
      const swallow = (req, res, next) => json(req).then(() => next());
      const origin = await listen(t, app().use(express.urlencoded({ extended: false }), swallow, guard({ valetkey }), show));
      assert.equal((await send(origin, "POST /api/notes", creator, '{"copies": 4}')).reason, "argument_not_allowed");
    });

    await t.test(`${name}: in a mounted router, the whole path counts`, async (t) => {
      const protect = guard({ valetkey, public: ["/notes"] });
      const mounted = app().use("/.well-known/oauth-protected-resource", protect);
      mounted.use("/api/notes", express.Router().use(protect).get("/", show));
      const origin = await listen(t, mounted.use("/api", express.Router().use(protect).get("/notes", show)));
      assert.equal((await send(origin, "GET /api/notes?page=2", reader)).action, "list_notes");
      assert.equal((await send(origin, "GET /api/notes")).status, 401);
      assert.equal((await send(origin, "GET /api//notes", reader)).reason, "ambiguous_request");
      assert.equal((await send(origin, `GET ${origin}/api/notes`, reader)).reason, "ambiguous_request");
      assert.equal((await send(origin, "GET /.well-known/oauth-protected-resource/api")).resource, valetkey.resourceUri);
    });

    await t.test(`${name}: a request that was rewritten is decided as what it became`, async (t) => {
      const rewrite = (req, res, next) => (Object.assign(req, { method: "DELETE", url: "/api/notes/1" }), next());
      const origin = await listen(t, app().use(rewrite, guard({ valetkey, public: ["/health"] }), show));
      assert.equal((await send(origin, "GET /api/notes", creator)).action, "delete_note");
      assert.equal((await send(origin, "GET /health")).status, 401);
    });

    await t.test(`${name}: a request that was rewritten has the price of what it became`, async (t) => {
      const dropVersion = (req, res, next) => ((req.url = req.url.replace(/^\/v1/, "")), next());
      const origin = await listen(t, app().use(dropVersion, guard({ valetkey, prices: pricing(perScene) }), show));
      assert.equal((await send(origin, "POST /v1/api/renders/2", bearer(await key("create", ...BUDGET)))).charge.amount, 20);
    });

    await t.test(`${name}: a price that has the wrong route, or fails with no error, stops the request`, async (t) => {
      for (const [prices, cause] of [
        [pricing(perScene, "POST /renders/{scenes}"), /route of the price &quot;render&quot; does not fit/],
        [{ upload: { route: "POST /api/{a}/{b}", price() {} }, ...pricing(perScene) }, /upload&quot; fits it first/],
        [pricing(() => Promise.reject()), /The guard failed/],
      ]) {
        const origin = await listen(t, app().use(guard({ valetkey, prices }), show));
        const { status, said } = await send(origin, "POST /api/renders/1", creator);
        assert.equal(status, 500);
        assert.match(said, cause);
      }
    });

    await t.test(`${name}: a second guard passes on what the first decided, and charges nothing`, async (t) => {
      const priced = guard({ valetkey, prices: pricing(perScene) });
      const token = await key("create", ...BUDGET);
      for (const second of [priced, guard({ valetkey }), guard({ valetkey, byRoute: false })]) {
        const origin = await listen(t, app().use(priced).use("/api", express.Router().use(second, show)));
        assert.equal((await send(origin, "POST /api/renders/1", bearer(token))).charge?.amount, 10);
      }
      assert.equal((await valetkey.quote(token, { action: "render", cost: scenes(1) })).budget_remaining, 70);
      const open = await listen(t, app().use(guard({ valetkey, public: ["/api/notes"] }), guard({ valetkey }), show));
      assert.equal((await send(open, "GET /api/notes")).status, 401);
    });

    await t.test(`${name}: a second guard that would decide otherwise is a configuration error`, async (t) => {
      const other = new Valetkey({ ...settings, resourceUri: "http://127.0.0.1/other" });
      const change = (changes) => (req, res, next) => (Object.assign(req, changes), next());
      for (const [cause, ...chain] of [
        [/another resource/, guard({ valetkey }), guard({ valetkey: other, byRoute: false })],
        [/only authenticated/, guard({ valetkey, byRoute: false }), guard({ valetkey })],
        [/without this guard&#39;s price/, guard({ valetkey }), guard({ valetkey, prices: pricing(perScene) })],
        [/was rewritten/, guard({ valetkey }), change({ url: "/api/uploads" }), guard({ valetkey })],
        [/was rewritten/, guard({ valetkey }), change({ method: "DELETE" }), guard({ valetkey })],
      ]) {
        const { status, said } = await send(await listen(t, app().use(...chain, show)), "POST /api/renders/1", creator);
        assert.equal(status, 500);
        assert.match(said, cause);
      }
    });

    await t.test(`${name}: a refusal does not keep the headers of the body that it replaces`, SOON, async (t) => {
      const begin = (req, res, next) => (res.set(OTHER_BODY), next(invalidRequest("No.")));
      const origin = await listen(t, app().use(guard({ valetkey }), begin, refusals));
      const { message, headers } = await send(origin, "GET /api/notes", reader);
      assert.deepEqual([message, headers["cache-control"], headers["content-encoding"]], ["No.", "no-store", undefined]);
    });

    await t.test(`${name}: a CORS layer in front keeps its origin`, async (t) => {
      const cors = (req, res, next) => (res.set("access-control-allow-origin", "https://app.example.com"), next());
      const { status, headers } = await send(await listen(t, app().use(cors, guard({ valetkey }))), "GET /api/notes");
      assert.deepEqual([status, headers["access-control-allow-origin"]], [401, "https://app.example.com"]);
    });
  }

  await t.test("an upgrade reaches its listener only if it is allowed", async (t) => {
    const seen = [];
    const accept = ({ caller, headers }, socket) => {
      seen.push([caller.action, headers.authorization]);
      socket.end("HTTP/1.1 204 No Content\r\n\r\n");
    };
    const protect = forExpress.guard({ valetkey, public: ["/health"], prices: pricing(() => assert.fail("no tariff")) });
    const server = http.createServer().on("upgrade", protect.upgrade(accept));
    await once(server.listen(0, "127.0.0.1"), "listening");
    defer(t, () => server.close());
    const origin = `http://127.0.0.1:${server.address().port}`;
    const upgrade = { connection: "upgrade", upgrade: "chat" };
    const open = (path, headers) => send(origin, `GET ${path}`, { ...upgrade, ...headers });
    const logged = captureLog(t);
    assert.equal((await send(origin, "POST /api/renders/1", { ...upgrade, ...creator })).status, 500);
    assert.match(logged(), /no tariff/);
    assert.match((await open("/api/notes")).headers["www-authenticate"], /resource_metadata/);
    assert.equal((await open("/health")).status, 401);
    assert.equal((await open("/api/unlisted", reader)).reason, "unknown_action");
    assert.equal((await open("/api/notes", reader)).status, 204);
    assert.deepEqual(seen, [["list_notes", undefined]]);
  });

  const serveHono = (t, app) => listen(t, getRequestListener(app.fetch, { overrideGlobalObjects: false }));
  const show = async (c) => c.json({ ...c.var.caller, body: await c.req.json().catch(() => null) });

  await t.test("Hono: the body may be read before or after the guard", SOON, async (t) => {
    const readFirst = (c, next) => c.req.text().then(next);
    await assertRuleHolds(await serveHono(t, new Hono().use(forHono.guard({ valetkey })).all("*", show)));
    await assertRuleHolds(await serveHono(t, new Hono().use(readFirst, forHono.guard({ valetkey })).all("*", show)));
  });

  await t.test("Hono: the path that the router uses counts, in a sub-app and with getPath", async (t) => {
    const notes = new Hono().use(forHono.guard({ valetkey, public: ["/notes"] })).get("/notes", show);
    const nested = await serveHono(t, new Hono().route("/api", notes));
    assert.equal((await send(nested, "GET /api/notes", reader)).action, "list_notes");
    assert.equal((await send(nested, "GET /api/notes")).status, 401);
    const rerouted = new Hono({ getPath: () => "/api/uploads" }).use(forHono.guard({ valetkey })).all("*", show);
    assert.equal((await send(await serveHono(t, rerouted), "POST /api/notes", creator, "{}")).action, "upload");
  });

  await t.test("Hono: under mount(), the prefix counts only if the sub-app is given it", async (t) => {
    const notes = (app) => app.use(forHono.guard({ valetkey })).get("/notes", show).fetch;
    const whole = new Hono().mount("/api", notes(new Hono().basePath("/api")), { replaceRequest: false });
    assert.equal((await send(await serveHono(t, whole), "GET /api/notes", reader)).action, "list_notes");
    const stripped = new Hono().mount("/api", notes(new Hono()));
    assert.equal((await send(await serveHono(t, stripped), "GET /api/notes", reader)).reason, "unknown_action");
  });

  await t.test("Hono: a second guard passes on what the first decided, with its body", SOON, async (t) => {
    const notes = new Hono().use(forHono.guard({ valetkey })).all("*", show);
    const origin = await serveHono(t, new Hono().use(forHono.guard({ valetkey })).route("/api", notes));
    await assertRuleHolds(origin);
    assert.equal((await send(origin, "GET /api/notes?q='a'", reader)).action, "list_notes");
  });

  await t.test("a second guard that gets a copy of the request names the cause", async (t) => {
    const logged = captureLog(t);
    const inner = new Hono().use(forHono.guard({ valetkey })).all("*", show);
    const mounted = await serveHono(t, new Hono().use(forHono.guard({ valetkey })).mount("/api", inner.fetch));
    const atApi = toNodeHandler({ fetch: forMcp.guard(() => assert.fail(), { valetkey }) });
    const behindExpress = await listen(t, express5().use(forExpress.guard({ valetkey, byRoute: false }), atApi));
    assert.equal((await send(mounted, "GET /api/notes", reader)).status, 500);
    assert.equal((await send(behindExpress, "GET /api", reader)).status, 500);
    assert.equal(logged().match(/ValetkeyError: an earlier guard took/g).length, 2);
    assert.equal((await send(await serveHono(t, inner), "GET /api/notes", { "valetkey-guard": "1" })).status, 401);
  });

  await t.test("Hono: a refusal keeps the headers of earlier middleware, and none of onError's", SOON, async () => {
    const front = (c, next) => {
      c.res.headers.set("access-control-allow-origin", "https://app.example.com");
      c.res.headers.set("cache-control", "public");
      c.header("x-request-id", "7");
      return next();
    };
    const app = new Hono().onError((error, c) => c.text("oops", 500, { ...OTHER_BODY, "x-failed": "yes" }));
    app.use(front, forHono.guard({ valetkey })).get("*", (c) => c.var.caller.check({ action: "upload" }));
    for (const [credential, reason] of [[reader, "insufficient_scope"], [{}, "missing_credential"]]) {
      const answer = await app.request("/api/notes", { headers: credential });
      const names = [...Object.keys(OTHER_BODY), "x-failed", "x-request-id", "access-control-allow-origin"];
      const expected = ["no-store", null, null, null, "7", "https://app.example.com"];
      assert.deepEqual(names.map((name) => answer.headers.get(name)), expected);
      assert.equal((await answer.json()).reason, reason);
    }
  });

  await t.test("the reference's price refuses what it cannot count", async (t) => {
    const catalog = 'unknown_actions = "create"\nactions.render = { level = "create", route = "POST /renders" }';
    const { settings, key } = await service(t, catalog);
    const app = express5().set("env", "test");
    const render = () => ({ price: 30 });
    await runExample(t, '"POST /renders"', { app, express: express5, render }, settings);
    const [origin, payer] = [await listen(t, app), { ...bearer(await key("create", ...BUDGET)), ...JSON_TYPE }];
    for (const body of [...BAD_ORDERS, null, []]) {
      assert.equal((await send(origin, "POST /renders", payer, JSON.stringify(body))).status, 400, inspect(body));
    }
    assert.equal((await send(origin, "POST /renders", payer, '{"scenes": 3}')).price, 30);
    assert.equal((await send(origin, "POST /renders", payer, '{"scenes": 8}')).reason, "over_budget");
    // The catalog lets unlisted requests pass, and Express takes these to the handler.
    for (const path of ["/Renders", "/renders/"]) {
      assert.equal((await send(origin, `POST ${path}`, payer, '{"scenes": 8}')).reason, "over_budget", path);
    }
    assert.equal((await send(origin, "POST /Renders/", payer, '{"scenes": 3}')).price, 30);
  });

  await t.test("a path that could have either of two prices is refused", async () => {
    const free = (path) => ({ route: `POST /api${path}`, price() {} });
    const prices = { upload: free("/uploads"), preview: free("/{id}/preview"), other: free("/{id}/{kind}") };
    Object.assign(prices, { draft: free("/a/drafts/{path...}"), file: free("/a/{kind}/{path...}") });
    Object.assign(prices, pricing(perScene, "POST /api/{scenes}"));
    const [handle, headers] = [forFetch.guard(() => new Response(), { valetkey, prices }), bearer(await key("create"))];
    const status = async (path) => (await handle(new Request(valetkey.resourceUri + path, { method: "POST", headers }))).status;
    for (const path of ["/%75ploads/", "/UPLOADS", "/uploads/"]) assert.equal(await status(path), 400, path);
    for (const path of ["/uploads", "/a@b/preview", "/a%40b/preview", "/a/drafts/b%40c/d"]) {
      assert.notEqual(await status(path), 400, path);
    }
  });

  await t.test("a price does not replace that of another action, and its charge is released", async () => {
    const prices = pricing(() => ({ cost: scenes(1) }), "POST /api/{any}");
    const token = await key("create", ...BUDGET);
    const upload = new Request(`${valetkey.resourceUri}/uploads`, { method: "POST", headers: bearer(token) });
    const handle = forFetch.guard(() => new Response(), { valetkey, prices });
    await assert.rejects(handle(upload), /action "upload", but the price "render" fits it first/);
    assert.equal((await valetkey.quote(token, { action: "render", cost: scenes(1) })).budget_remaining, 100);
  });
});

test("an MCP tool gives its own cost, and settles it", async (t) => {
  const { settings, valetkey, key } = await service(t, TOOLS);
  const left = async (token) => (await valetkey.quote(token, { action: "render", cost: scenes(1) })).budget_remaining;
  const reply = (value) => ({ content: [{ type: "text", text: JSON.stringify(value) }] });
  let rendered = 0;
  function studio(caller) {
    const server = new McpServer({ name: "studio", version: "0" });
    const inputSchema = z.object({ scenes: z.unknown(), settle: z.number().optional() });
    server.registerTool("render", { inputSchema }, async ({ settle }, context) => {
      rendered += 1;
      const charge = forMcp.chargeOf(context);
      return reply(settle === undefined ? charge : await caller.settle(charge.id, settle));
    });
    server.registerTool("list_notes", {}, (context) => {
      const { authInfo, req } = context.http;
      return reply({ charge: forMcp.chargeOf(context), visible: [caller, authInfo, [...req.headers]] });
    });
    return server;
  }
  const prices = { render: (args) => ({ cost: scenes(args.scenes) }) };
  const origin = await listen(t, toNodeHandler({ fetch: forMcp.guard(studio, { valetkey, prices }) }));

  async function connect(t, token, mode) {
    const client = await mcpClient(t, origin, token, mode);
    return async (name, args) => {
      const { isError, content, _meta } = await client.callTool({ name, arguments: args });
      return isError ? (_meta?.["valetkey/refusal"] ?? assert.fail(content[0].text)) : JSON.parse(content[0].text);
    };
  }

  for (const mode of ["auto", "legacy"]) {
    await t.test(`with a client in the mode ${mode}`, async (t) => {
      const token = await key("create", ...BUDGET);
      const [call, before] = [await connect(t, token, mode), rendered];
      assert.equal((await call("render", { scenes: 3 })).amount, 30);
      assert.equal((await call("render", { scenes: 7, settle: 20 })).amount, 20);
      const { reason, quote } = await call("render", { scenes: 6 });
      assert.deepEqual([reason, quote.budget_remaining], ["over_budget", 50]);
      for (const count of ["many", -1]) assert.equal((await call("render", { scenes: count })).reason, "invalid_request");
      assert.equal(rendered, before + 2);

      const { charge, visible } = await call("list_notes", {});
      assert.equal(charge, undefined);
      assert(!JSON.stringify(visible).includes(token));
    });
  }

  await t.test("the reference's price refuses what it cannot count", async (t) => {
    const render = () => ({ price: 30, url: "the film" });
    const { serve } = await runExample(t, "chargeOf(context)", { McpServer, render }, settings);
    const token = await key("create", ...BUDGET);
    for (const args of BAD_ORDERS) {
      assert.match((await rpc(serve, token, toolCall("render", args))).said, /invalid_request/, inspect(args));
    }
    assert.match((await rpc(serve, token, toolCall("render", { scenes: 3 }))).said, /the film/);
    assert.equal(await left(token), 70);
  });

  await t.test("a server that was used before is refused, and charges nobody", async (t) => {
    const logged = captureLog(t);
    const [first, second] = [await key("create", ...BUDGET), await key("create", ...BUDGET)];
    const shared = studio();
    const [one, another] = [1, 2].map(() => forMcp.guard(() => shared, { valetkey, prices }));
    const render = toolCall("render", { scenes: 1 });
    assert.equal((await rpc(one, first, render)).status, 200);
    for (const serveMcp of [one, another]) assert.equal((await rpc(serveMcp, second, render)).status, 500);
    assert.deepEqual([await left(first), await left(second)], [90, 100]);
    assert.match(logged(), /a new McpServer for each request/);
  });

  await t.test("a server that cannot be made or guarded is a 500, and the log says why", async (t) => {
    const { McpServer: Other } = createRequire(import.meta.url)("@modelcontextprotocol/server");
    const [logged, token, before] = [captureLog(t), await key("create"), rendered];
    for (const [createServer, options, cause] of [
      [() => new Other({ name: "other", version: "0" }), {}, /same copy/],
      [() => Promise.reject(new Error("the database is down")), {}, /the database is down/],
      [studio, { prices: { rendr: prices.render } }, /prices names "rendr"/],
    ]) {
      const serveMcp = forMcp.guard(createServer, { valetkey, ...options });
      assert.equal((await rpc(serveMcp, token, toolCall("render", { scenes: 1 }))).status, 500);
      assert.match(logged(), cause);
    }
    const failing = forMcp.guard(studio, { valetkey, prices: { render: () => assert.fail("no tariff") } });
    await rpc(failing, token, toolCall("render", { scenes: 1 }));
    assert.match(logged(), /no tariff/);
    assert.equal(rendered, before);
  });

  await t.test("a refusal or an outage while the server is made gets its own answer", async (t) => {
    const forCreators = async (caller) => (await caller.check({ action: "add_note" }), studio(caller));
    const down = await standIn(t, (response, { action }) => response.writeHead(action ? 503 : 200).end(JSON.stringify(YES)));
    const token = await key("read");
    for (const body of [toolCall("list_notes"), [toolCall("list_notes")]]) {
      const refused = await rpc(forMcp.guard(forCreators, { valetkey }), token, body);
      assert.deepEqual([refused.status, JSON.parse(refused.said).reason], [403, "insufficient_scope"]);
      const { status, headers } = await rpc(forMcp.guard(forCreators, { valetkey: down.valetkey }), token, body);
      assert.deepEqual([status, headers.get("retry-after")], [503, "5"]);
    }
  });

  await t.test("a charge is released if the tool never ran, and only then", async (t) => {
    const inputSchema = z.object({ scenes: z.number() });
    const fail = () => assert.fail("Input validation error: of the tool's own");
    const flat = (terms) => ({ render: () => ({ cost: scenes(1), ...terms }) });
    const serving = (adapt, terms) => {
      const createServer = () => {
        const server = new McpServer({ name: "studio", version: "0" });
        const tool = server.registerTool("render", { inputSchema }, fail);
        adapt?.(tool, server);
        return server;
      };
      return forMcp.guard(createServer, { valetkey, prices: flat(terms) });
    };
    const ownHandler = (tool, { server }) => server.setRequestHandler("tools/call", () => ({ ...reply(), isError: true }));
    const [good, bad] = [toolCall("render", { scenes: 1 }, 1), toolCall("render", { scenes: "one" }, 2)];
    for (const [what, serveMcp, body, spent] of [
      ["refused by the schema", serving(), bad, 0],
      ["disabled", serving((tool) => tool.disable()), good, 0],
      ["failed in the tool", serving(), good, 10],
      ["one of each in a batch", serving(), [bad, good], 10],
      ["failed in a handler of the server's own", serving(ownHandler), bad, 10],
      ["a charge that other calls may share", serving(undefined, { idempotency_key: "job 1" }), bad, 10],
    ]) {
      const token = await key("create", ...BUDGET);
      await rpc(serveMcp, token, body);
      assert.equal(await left(token), 100 - spent, what);
    }
    const token = await key("create", ...BUDGET);
    const client = await mcpClient(t, await listen(t, toNodeHandler({ fetch: serving() })), token, "auto");
    assert.match((await client.callTool(bad.params)).content[0].text, /Invalid arguments/);
    assert.equal(await left(token), 100);
  });

  await t.test("an outage is a 503 for a single call, and hides no result of a batch", async (t) => {
    const undecided = (response, { action }) =>
      response.writeHead(action === "render" ? 503 : 200).end(JSON.stringify(YES));
    const { valetkey } = await standIn(t, undecided);
    const origin = await listen(t, toNodeHandler({ fetch: forMcp.guard(studio, { valetkey }) }));
    const call = (name, id) => toolCall(name, undefined, id);
    const post = (body) => send(origin, "POST /mcp", { ...bearer("token"), ...MCP_HEADERS }, JSON.stringify(body));
    assert.equal((await post(call("render", 1))).status, 503);
    const { said } = await post(["render", "list_notes"].map(call));
    assert.match(said, /cannot be asked now/);
    assert.match(said, /visible/);
  });

  await t.test("each call of a batch has its own charge", async () => {
    const params = (count) => ({ name: "render", arguments: { scenes: count } });
    const batch = [1, 2].map((id) => ({ jsonrpc: "2.0", id, method: "tools/call", params: params(id) }));
    const headers = { ...bearer(await key("create", ...BUDGET)), ...MCP_HEADERS };
    const { said } = await send(origin, "POST /mcp", headers, JSON.stringify(batch));
    const answers = [...said.matchAll(/^data: (.+)/gm)].map(([, data]) => JSON.parse(data));
    const amounts = answers.map(({ id, result }) => [id, JSON.parse(result.content[0].text).amount]);
    assert.deepEqual(Object.fromEntries(amounts), { 1: 10, 2: 20 });
  });
});

test("CommonJS can load every entry, and serve MCP with the one line and the environment", async (t) => {
  const { settings, key } = await service(t, TOOLS);
  const server = `
    for (const entry of ["", "/express", "/fetch", "/hono"]) require("valetkey" + entry);
    const { guard } = require("valetkey/mcp");
    const { toNodeHandler } = require("@modelcontextprotocol/node");
    async function createMcpServer({ username }) {
      const { McpServer } = await import("@modelcontextprotocol/server");
      const server = new McpServer({ name: "notes", version: "0" });
      const answer = () => ({ content: [{ type: "text", text: username }] });
      for (const name of ["list_notes", "add_note"]) server.registerTool(name, {}, answer);
      return server;
    }
    // Only now, as with dotenv.
    Object.assign(process.env, JSON.parse(process.argv[2]));
    const handle = toNodeHandler({ fetch: guard((caller) => createMcpServer(caller)) });
    const listener = require("node:http").createServer(handle);
    listener.listen(0, "127.0.0.1", () => console.log("port", listener.address().port));`;
  const cwd = project(t, { "server.cjs": server });
  const program = start(t, [process.execPath, "server.cjs", JSON.stringify(variablesOf(settings))], { cwd });
  const [, port] = await program.waitForOutput(/port (\d+)\n/);
  for (const mode of ["auto", "legacy"]) {
    const client = await mcpClient(t, `http://127.0.0.1:${port}`, await key("read"), mode);
    assert.equal((await client.callTool({ name: "list_notes" })).content[0].text, "member");
    assert.equal((await client.callTool({ name: "add_note" })).isError, true);
  }
});

test("the client and the Express and fetch guards load with no other package installed", async (t) => {
  const cwd = temporaryFolder(t);
  cpSync(join(MODULES, "valetkey"), join(cwd, "node_modules/valetkey"), { recursive: true });
  await outputOf(t, ["--eval", 'for (const entry of ["", "/express", "/fetch"]) require("valetkey" + entry)'], { cwd });
  assert.equal(JSON.parse(readFileSync(join(MODULES, "valetkey/package.json"))).dependencies, undefined);
});

test("the types compile for a consumer, and catch its mistakes", async (t) => {
  const consumer = `
    import { createServer } from "node:http";
    import { toNodeHandler } from "@modelcontextprotocol/node";
    import { McpServer } from "@modelcontextprotocol/server";
    import express from "express";
    import { Hono } from "hono";
    import { Valetkey, invalidRequest, type Quote } from "valetkey";
    import * as forExpress from "valetkey/express";
    import * as forFetch from "valetkey/fetch";
    import * as forHono from "valetkey/hono";
    import { chargeOf, guard, type Identity } from "valetkey/mcp";

    const valetkey = new Valetkey();
    const cost = { items: [{ label: "Scenes", amount: 10 }] };
    export const quote: Promise<Quote | undefined> = valetkey.quote("token", { action: "render", cost });
    // @ts-expect-error
    valetkey.check("token", { action: "render", cost: 10 });

    const protect = forExpress.guard({
      valetkey,
      public: ["/health"],
      prices: { render: { route: "POST /renders/{id}", price: ({ params }) => (params.id ? { cost } : undefined) } },
    });
    express()
      .use(protect)
      .get("/", (req, res) => void res.send(req.caller.subject.trim()))
      // @ts-expect-error
      .get("/", (req, res) => void res.send(req.caller.token))
      .use(forExpress.refusals);
    createServer().on("upgrade", protect.upgrade((req, socket) => socket.end(req.caller.subject)));

    new Hono()
      .use(forHono.guard({ prices: { render: { route: "POST /renders", price() { throw invalidRequest(""); } } } }))
      .get("/", (c) => c.text(c.var.caller.subject))
      // @ts-expect-error
      .get("/", (c) => c.text(c.var.caller.token));

    forFetch.guard((request, caller) => new Response(caller.subject))(new Request("http://localhost"));
    forFetch.guard((request, caller, env: { name: string }) => new Response(env.name), { address: (_, env) => env.name });
    forFetch.guard((request, caller) => new Response(caller?.subject), { public: ["/health"] });
    // @ts-expect-error
    forFetch.guard((request, caller) => new Response(caller.subject), { public: ["/health"] });

    function createMcpServer({ subject }: Identity): McpServer {
      const server = new McpServer({ name: subject, version: "0" });
      server.registerTool("render", {}, (context) => ({ content: [{ type: "text", text: chargeOf(context)?.id ?? "" }] }));
      return server;
    }
    toNodeHandler({ fetch: guard((caller) => createMcpServer(caller)) });
    guard(createMcpServer, { prices: { render: (args, caller) => (args[caller.subject] ? undefined : { cost }) } });`;
  const compilerOptions = { strict: true, noEmit: true, skipLibCheck: true, module: "nodenext", types: ["node"] };
  const cwd = project(t, { "consumer.mts": consumer, "tsconfig.json": JSON.stringify({ compilerOptions }) });
  assert.equal(await outputOf(t, [join(MODULES, "typescript/bin/tsc")], { cwd }), "");
});
