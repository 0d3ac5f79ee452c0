// DPoP in the TypeScript package, where it goes beyond the cases in guard_cases.toml. jose signs the proofs.

import assert from "node:assert/strict";
import { createHash, randomUUID } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import http from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { inspect } from "node:util";
import express from "express";
import { SignJWT, exportJWK, generateKeyPair } from "jose";
import { defer, serve, temporaryFolder } from "./harness.mjs";
import { listen } from "./mocks.mjs";
import { loadFromPackage } from "./packages.mjs";

const [{ Valetkey }, forExpress, forFetch] = await Promise.all(
  ["valetkey", "valetkey/express", "valetkey/fetch"].map(loadFromPackage),
);

const ORIGIN = "http://127.0.0.1";
const SETTINGS = { resourceUri: ORIGIN, clientId: "id", clientSecret: "s3cret", onUnavailable: () => {} };
const REQUIRED = "dpop_bound_access_tokens_required";
const LIST = { action: "list_notes", arguments: {} };
const CATALOG = `
unknown_actions = "deny"
actions.list_notes = { level = "read", route = "GET /api/notes" }
actions.add_note = { level = "create" }
`;

/** A client of the real service, a bound token, and a function that gives the headers of a request with it. */
async function boundToken(t) {
  const { issuer, cli } = await serve(t);
  const catalog = join(temporaryFolder(t), "catalog.toml");
  writeFileSync(catalog, CATALOG);
  const added = await cli(["resource", "add", "notes", "--uri", ORIGIN, "--catalog", catalog, "--access", "create"]);
  const machine = await cli(["client", "add", "nightly", "--resource", "notes", "--scope", "read"]);
  const { privateKey, publicKey } = await generateKeyPair("ES256");
  const header = { alg: "ES256", typ: "dpop+jwt", jwk: await exportJWK(publicKey) };
  const sign = (claims) => new SignJWT(claims).setProtectedHeader(header).setIssuedAt().setJti(randomUUID()).sign(privateKey);

  const { client_id, client_secret } = machine;
  const body = new URLSearchParams({ grant_type: "client_credentials", resource: ORIGIN, client_id, client_secret });
  const htu = `${issuer}/token`;
  const ask = async (nonce) => fetch(htu, { method: "POST", body, headers: { dpop: await sign({ htm: "POST", htu, nonce }) } });
  const issued = await ask((await ask()).headers.get("dpop-nonce"));
  const { access_token: token, token_type } = await issued.json();
  assert.equal(token_type, "DPoP");

  const ath = createHash("sha256").update(token).digest("base64url");
  const headersFor = async (htu) => ({ authorization: `DPoP ${token}`, dpop: await sign({ htm: "GET", htu, ath }) });
  const valetkey = new Valetkey({ issuer, resourceUri: ORIGIN, clientId: added.client_id, clientSecret: added.client_secret });
  return { valetkey, token, headersFor };
}

test("a bound token in the TypeScript package", async (t) => {
  const { valetkey, token, headersFor } = await boundToken(t);
  const notes = `${ORIGIN}/api/notes`;
  const request = async () => new Request("http://inside.example/api/notes?draft=1", { headers: await headersFor(notes) });

  await t.test("checks that begin together use the proof once, and show no receipt", async () => {
    const credential = valetkey.credential(await request());
    const answers = await Promise.all(Array.from({ length: 8 }, () => valetkey.check(credential, LIST)));
    assert.deepEqual(answers.map(({ scope }) => scope), Array(8).fill("read"));
    assert.doesNotMatch(inspect([answers, credential.dpop]), /receipt|proof:/);
  });

  await t.test("a receipt outlasts a refusal, and serves no other request", async () => {
    const sent = await request();
    const credential = valetkey.credential(sent);
    await assert.rejects(valetkey.check(credential, { action: "add_note", arguments: {} }), { reason: "insufficient_scope" });
    assert.deepEqual(await valetkey.filter(credential, "actions", ["add_note", "list_notes"], String), ["list_notes"]);
    await assert.rejects(valetkey.authenticate(valetkey.credential(sent)), { status: 401, reason: "invalid_dpop_proof" });
    await assert.rejects(valetkey.authenticate(token), { status: 401, reason: "dpop_required" });
    await assert.rejects(valetkey.authenticate({ token, dpop: { receipt: "from the caller" } }), TypeError);
  });

  await t.test("a target cannot change the origin that a proof must name", async () => {
    const headers = new Headers(await headersFor(`${ORIGIN}:81/api/notes`));
    const credential = valetkey.credential({ method: "GET", url: ":81/api/notes", headers });
    await assert.rejects(valetkey.authenticate(credential), { reason: "invalid_dpop_proof" });
  });

  await t.test("the fetch guard hides the proof, and its handler can check again", async () => {
    const handler = async ({ headers }, caller) => Response.json([headers.has("dpop"), (await caller.check(LIST)).scope]);
    const [handle, sent] = [forFetch.guard(handler, { valetkey }), await request()];
    assert.deepEqual(await (await handle(sent)).json(), [false, "read"]);
    assert.equal((await (await handle(sent)).json()).reason, "invalid_dpop_proof");
  });

  await t.test("behind a rewrite and two guards of Express, a proof names the path that the client used", async (t) => {
    const rewrite = (req, res, next) => ((req.url = "/api/notes"), next());
    const handler = async (req, res) => res.json(await req.caller.check(LIST));
    const app = express().use(rewrite, forExpress.guard({ valetkey })).use("/api", forExpress.guard({ valetkey }), handler);
    const origin = await listen(t, app);
    const get = async (htu) => (await fetch(`${origin}/old`, { headers: await headersFor(htu) })).json();
    assert.equal((await get(`${ORIGIN}/old`)).scope, "read");
    assert.equal((await get(notes)).reason, "invalid_dpop_proof");
  });

  await t.test("an upgrade has one proof for all its checks", async (t) => {
    const accept = async ({ caller, headers }, socket) => {
      const scope = await caller.check(LIST).then(({ scope }) => scope, ({ reason }) => reason);
      socket.end(`HTTP/1.1 204 No Content\r\nSeen: ${scope} ${headers.dpop}\r\n\r\n`);
    };
    const server = http.createServer().on("upgrade", forExpress.guard({ valetkey }).upgrade(accept));
    await once(server.listen(0, "127.0.0.1"), "listening");
    defer(t, () => server.close());
    const headers = { connection: "upgrade", upgrade: "chat", ...(await headersFor(notes)) };
    const open = async () => (await once(http.get(`${ORIGIN}:${server.address().port}/api/notes`, { headers }), "response"))[0];
    assert.equal((await open()).resume().headers.seen, "read undefined");
    assert.equal((await open()).resume().statusCode, 401);
  });
});

test("a nonce that would break out of its header is an outage", async (t) => {
  const answer = { allowed: false, reason: "use_dpop_nonce", message: "Again.", dpop_nonce: "a\r\nSet-Cookie: b" };
  const issuer = await listen(t, (request, response) => response.end(JSON.stringify(answer)));
  await assert.rejects(new Valetkey({ ...SETTINGS, issuer }).authenticate("token"), { status: 503 });
});

test("the metadata asks valetkey once a minute, and forgets a failure", async (t) => {
  const answers = [{}, { [REQUIRED]: true }, { [REQUIRED]: false }];
  const issuer = await listen(t, (request, response) => response.end(JSON.stringify(answers.shift())));
  const valetkey = new Valetkey({ ...SETTINGS, issuer });
  const atOnce = () => Promise.all([1, 2, 3].map(async () => (await valetkey.fetchMetadata())[REQUIRED]));
  assert.deepEqual(await atOnce(), Array(3).fill(undefined));
  assert.deepEqual([...(await atOnce()), ...(await atOnce())], Array(6).fill(true));
  const now = performance.now.bind(performance);
  t.mock.method(performance, "now", () => now() + 61_000);
  assert.deepEqual([await atOnce(), answers], [Array(3).fill(undefined), []]);
});
