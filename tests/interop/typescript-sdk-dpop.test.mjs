// The official TypeScript SDK with DPoP, through the gateway of two nodes that take turns behind one address.

import assert from "node:assert/strict";
import http from "node:http";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { test } from "node:test";
import { Client, DpopSession, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";
import { decodeJwt } from "jose";
import { openProvider } from "./clients/typescript-provider.mjs";
import { formFiller } from "./form-filler.mjs";
import { HERE, defer, freePort, serve, start, temporaryFolder } from "./harness.mjs";
import { listen } from "./mocks.mjs";

const LIST_MEDIA = { name: "list_media", arguments: {} };

/** A proxy that knows nothing of tokens. `answered` has the index of each request's node, and what it said. */
async function roundRobin(t, ports) {
  const answered = [];
  let turn = 0;
  const origin = await listen(t, (request, response) => {
    const node = turn++ % ports.length;
    const options = { method: request.method, headers: request.rawHeaders, agent: false };
    const onward = http.request(`http://127.0.0.1:${ports[node]}${request.url}`, options, (answer) => {
      answered.push({ node, path: request.url, status: answer.statusCode });
      response.writeHead(answer.statusCode, answer.rawHeaders).flushHeaders();
      pipeline(answer, response, () => {});
    });
    response.on("close", () => onward.destroy());
    request.pipe(onward.on("error", () => response.destroy()));
  });
  return { origin, answered };
}

test("the TypeScript SDK with DPoP, on two nodes", async (t) => {
  const [upstream, ...ports] = [await freePort(), await freePort(), await freePort()];
  await start(t, [process.execPath, join(HERE, "upstreams/typescript-2.mjs"), String(upstream)]).waitForPort(upstream);
  const { origin, answered } = await roundRobin(t, ports);
  const flags = (node) => ["--listen", `127.0.0.1:${ports[node]}`, "--issuer", origin];
  const valetkey = await serve(t, [...flags(0), "--protect", `http://127.0.0.1:${upstream}/mcp`]);
  await valetkey.program.waitForOutput(/catalog set/);
  const nodes = [valetkey, await serve(t, flags(1), {}, valetkey.dataDir)];
  await valetkey.addUser("member");
  await valetkey.cli(["resource", "set", "default", "--require-dpop", "on"]);
  const [url, person] = [new URL("/mcp/default", origin), await formFiller(t, origin, "member")];

  const { provider, close } = await openProvider("TypeScript SDK 2", temporaryFolder(t));
  defer(t, close);
  const [session, opened, accepted] = [await DpopSession.create(), [], []];
  Object.assign(provider, { dpop: () => session, redirectToAuthorization: (url) => void opened.push(url) });
  async function recordingFetch(target, init) {
    const response = await fetch(target, init);
    if (response.ok && String(init?.body).includes("tools/call")) accepted.push({ ...init, signal: undefined });
    return response;
  }
  const newTransport = () => new StreamableHTTPClientTransport(url, { authProvider: provider, fetch: recordingFetch });
  const client = new Client({ name: "interop", version: "0" }, { versionNegotiation: { mode: "auto" } });
  defer(t, () => client.close());

  /** Makes calls, one after another and then at once. Both nodes must serve some, and the person is not asked again. */
  async function callOften() {
    const call = async () => assert.equal((await client.callTool(LIST_MEDIA)).content[0].text, "two films");
    answered.length = 0;
    for (let count = 0; count < 4; count++) await call();
    await Promise.all(Array.from({ length: 10 }, call));
    const served = answered.filter(({ path, status }) => path === url.pathname && status === 200);
    assert.deepEqual([served.length, new Set(served.map(({ node }) => node)).size, opened.length], [14, 2, 1]);
  }
  /** Sends each call that was served to each node again, exactly as it was. */
  async function assertNoReplay() {
    assert(accepted.length >= 14);
    for (const init of accepted.splice(0)) {
      for (const port of ports) {
        const response = await fetch(`http://127.0.0.1:${port}${url.pathname}`, init);
        assert.equal(response.status, 401, await response.text());
        assert.match(response.headers.get("www-authenticate"), /^DPoP error="(invalid_dpop_proof|use_dpop_nonce)"/);
      }
    }
  }

  await t.test("signs in, and gets a token that is bound to its key", async () => {
    const transport = newTransport();
    await assert.rejects(client.connect(transport), UnauthorizedError);
    await transport.finishAuth((await person.allow(opened[0])).callback.searchParams);
    const { token_type, access_token } = provider.tokens();
    assert.deepEqual([token_type, decodeJwt(access_token).cnf], ["DPoP", { jkt: session.thumbprint }]);
    await client.connect(newTransport());
  });

  await t.test("calls tools on both nodes, and neither takes a proof twice", async () => {
    await callOften();
    await assertNoReplay();
  });

  await t.test("is served by either node when it is asked directly with a new proof", async () => {
    await client.callTool(LIST_MEDIA);
    const [init] = accepted.splice(0);
    for (const port of ports) {
      const headers = new Headers(init.headers);
      headers.set("dpop", await session.buildProof({ htm: "POST", htu: url, accessToken: provider.tokens().access_token }));
      assert.match(await (await fetch(`http://127.0.0.1:${port}${url.pathname}`, { ...init, headers })).text(), /two films/);
    }
  });

  await t.test("refreshes with its key when the access token has ended", async () => {
    const before = provider.tokens();
    const body = new URLSearchParams({ token: before.access_token, client_id: provider.clientInformation().client_id });
    assert.equal((await fetch(`${origin}/revoke`, { method: "POST", body })).status, 200);
    await callOften();
    const after = provider.tokens();
    assert.notEqual(after.refresh_token, before.refresh_token);
    assert.deepEqual(decodeJwt(after.access_token).cnf, { jkt: session.thumbprint });
  });

  await t.test("goes on after both nodes restart, and they still refuse the earlier proofs", async () => {
    for (const { program } of nodes) await program.stop();
    for (const node of [0, 1]) await serve(t, flags(node), {}, valetkey.dataDir);
    await assertNoReplay();
    await callOften();
  });
});
