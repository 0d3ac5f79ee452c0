// The OpenID Foundation's Basic OP test plan, written anew from its source. It runs once with a client that an admin added,
// and once with a client that registers for each module. The outcomes must be those of docs/reference/conformance.md.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { exportJWK, generateKeyPair } from "jose";
import { MODULES, ONLY_WITH_REGISTRATION } from "./basic-op/modules.mjs";
import { CALLBACK, Run, Skipped, assertJson, discover } from "./basic-op/steps.mjs";
import { formFiller } from "./form-filler.mjs";
import { ROOT, defer, serve } from "./harness.mjs";

const PAGE = readFileSync(join(ROOT, "docs/reference/conformance.md"), "utf8");
const ROWS = [...PAGE.matchAll(/^\| `(oidcc-\S+)` \| (.+?) \| (.+?) \|/gm)];
const DOCUMENTED = Object.fromEntries(ROWS.map(([, name, added, registered]) => [name, { added, registered }]));

// Exactly why a module does not pass, so that a new cause cannot hide behind a known one.
const CAUSES = {
  "oidcc-idtoken-unsigned": ["none is not listed"],
  "oidcc-ensure-request-without-nonce-succeeds-for-code-flow": ["invalid_request: PKCE is required: code_challenge is missing"],
  "oidcc-scope-profile": ["UserInfo lacks some of the scope's claims"],
  "oidcc-scope-email": ["the ID token has the e-mail address"],
  "oidcc-scope-address": ["the scope is not listed"],
  "oidcc-scope-phone": ["the scope is not listed"],
  "oidcc-scope-all": ["the scope is not listed"],
  "oidcc-alternate-happy-flow": ["the ID token has the e-mail address"],
  "oidcc-prompt-none-not-logged-in": ["a page is shown in place of the answer"],
  "oidcc-ensure-request-with-acr-values-succeeds": ["the ID token has no acr"],
  "oidcc-request-uri-unsigned-supported-correctly-or-rejected-as-unsupported": ["request_uri_not_supported"],
  "oidcc-unsigned-request-object-supported-correctly-or-rejected-as-unsupported": ["request_not_supported"],
  "oidcc-claims-essential": ["UserInfo lacks the name"],
  "oidcc-refresh-token": ["the grant type is listed", "no refresh token is issued"],
};
// The plan asks its tester to clear the cookies before these.
const SIGNED_OUT = ["display-page", "display-popup", "prompt-none-not-logged-in", "login-hint", "ui-locales"];
const WAITS = "oidcc-codereuse-30seconds";

const methodOf = (name) => (name.endsWith("client-secret-post") ? "client_secret_post" : "client_secret_basic");
const jwks = { keys: [{ ...(await exportJWK((await generateKeyPair("RS256")).publicKey)), kid: "suite", use: "sig", alg: "RS256" }] };

async function register(t, { registration_endpoint }, name) {
  const metadata = {
    client_name: name,
    grant_types: ["authorization_code", ...(name === "oidcc-refresh-token" ? ["refresh_token"] : [])],
    response_types: ["code"],
    redirect_uris: [CALLBACK],
    token_endpoint_auth_method: methodOf(name),
    contacts: ["suite@corp.test"],
    jwks,
  };
  const request = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(metadata) };
  const client = await assertJson(await fetch(registration_endpoint, request), 201);
  assert(client.client_id && client.client_secret && Number.isInteger(client.client_secret_expires_at));
  defer(t, async () => {
    const headers = { authorization: `Bearer ${client.registration_access_token}` };
    assert.equal((await fetch(client.registration_client_uri, { method: "DELETE", headers })).status, 204);
  });
  return client;
}

async function outcomeOf(name, run, mayFail) {
  try {
    await MODULES[name](run);
    return { outcome: run.warnings.size ? "warns" : "passes", causes: [...run.warnings] };
  } catch (error) {
    if (!(error instanceof Skipped) && !mayFail) throw error;
    return { outcome: error instanceof Skipped ? "skipped" : "**fails**", causes: [...run.warnings, error.message] };
  }
}

async function runPlan(t, kind) {
  const valetkey = await serve(t);
  await valetkey.addUser("member", "--email", "member@corp.test");
  await valetkey.cli(["resource", "add", "studio", "--uri", "https://studio.example/mcp", "--access", "create"]);
  const added = await valetkey.cli(["client", "add", "suite", "--redirect-uri", CALLBACK]);
  const newPerson = (t) => formFiller(t, valetkey.issuer, "member");
  const usualPerson = await newPerson(t);

  const runModule = (name) =>
    t.test(name, async (t) => {
      const expected = DOCUMENTED[name][kind];
      if (kind === "added" && ONLY_WITH_REGISTRATION.includes(name)) return assert.equal(expected, "does not apply");
      const provider = await discover(valetkey.issuer);
      const token_endpoint_auth_method = methodOf(name);
      const client = kind === "added" ? { ...added, token_endpoint_auth_method } : await register(t, provider.metadata, name);
      const isAlone = name === WAITS || SIGNED_OUT.includes(name.replace("oidcc-", ""));
      const run = new Run(provider, client, isAlone ? await newPerson(t) : usualPerson);
      const found = await outcomeOf(name, run, expected === "**fails**");
      assert.deepEqual(found, { outcome: expected, causes: expected === "passes" ? [] : CAUSES[name] });
    });
  const waiting = runModule(WAITS);
  for (const name of Object.keys(MODULES)) if (name !== WAITS) await runModule(name);
  await waiting;
}

test("the page has a row for each of the plan's 38 modules", () => {
  assert.deepEqual(Object.keys(DOCUMENTED), Object.keys(MODULES));
  assert.equal(ROWS.length, 38);
});

test("the Basic OP plan", { concurrency: true }, (t) =>
  Promise.all([
    t.test("with a client that an admin added", (t) => runPlan(t, "added")),
    t.test("with clients that register", (t) => runPlan(t, "registered")),
  ]),
);
