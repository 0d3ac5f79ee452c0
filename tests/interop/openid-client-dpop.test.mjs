// openid-client with DPoP (RFC 9449) and pushed requests (RFC 9126). The library makes every proof and keeps the nonces.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { decodeJwt } from "jose";
import * as oauth from "openid-client";
import { formFiller } from "./form-filler.mjs";
import { HERE, freePort, serve, start } from "./harness.mjs";

const DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code";
const TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";
const CALLBACK = "http://127.0.0.1/callback";
const OPTIONS = { algorithm: "oauth2", execute: [oauth.allowInsecureRequests] };
const CALL = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "list_media", arguments: {} } });
const MCP_HEADERS = { "content-type": "application/json", accept: "application/json, text/event-stream" };

/** For `assert.rejects`: the library has read a challenge of this scheme with this error. */
const challenge = (scheme, error) => (thrown) => {
  assert.deepEqual(thrown.cause.map((it) => [it.scheme, it.parameters.error]), [[scheme, error]]);
  return true;
};

test("openid-client with DPoP and pushed requests", async (t) => {
  const port = await freePort();
  await start(t, [process.execPath, join(HERE, "upstreams/typescript-2.mjs"), String(port)]).waitForPort(port);
  const valetkey = await serve(t, ["--protect", `http://127.0.0.1:${port}/mcp`]);
  await valetkey.program.waitForOutput(/catalog set/);
  await valetkey.addUser("member");
  const [issuer, resource] = [new URL(valetkey.issuer), `${valetkey.issuer}/mcp/default`];
  const person = await formFiller(t, valetkey.issuer, "member");

  const discover = ({ client_id, client_secret }) => oauth.discovery(issuer, client_id, client_secret, undefined, OPTIONS);
  function register(metadata) {
    const grant_types = ["authorization_code", "refresh_token", DEVICE_GRANT];
    const usual = { redirect_uris: [CALLBACK], grant_types, token_endpoint_auth_method: "none" };
    return oauth.dynamicClientRegistration(issuer, { ...usual, ...metadata }, oauth.None(), OPTIONS);
  }
  const newKey = async (client, algorithm) => ({ DPoP: oauth.getDPoPHandle(client, await oauth.randomDPoPKeyPair(algorithm)) });

  async function newRequest(more) {
    const [pkceCodeVerifier, state] = [oauth.randomPKCECodeVerifier(), oauth.randomState()];
    const code_challenge = await oauth.calculatePKCECodeChallenge(pkceCodeVerifier);
    const parameters = { redirect_uri: CALLBACK, code_challenge, code_challenge_method: "S256", resource, state, ...more };
    return { parameters, checks: { pkceCodeVerifier, expectedState: state } };
  }
  /** Has the person allow a request, and returns a function that redeems its code with a key. */
  async function authorize(client, more, build = oauth.buildAuthorizationUrl) {
    const { parameters, checks } = await newRequest(more);
    const { callback } = await person.allow(await build(client, parameters));
    return (key) => oauth.authorizationCodeGrant(client, callback, checks, undefined, key);
  }
  const pushWith = (key) => (client, parameters) => oauth.buildAuthorizationUrlWithPAR(client, parameters, key);

  async function call(client, { access_token }, key) {
    const headers = new Headers(MCP_HEADERS);
    const response = await oauth.fetchProtectedResource(client, access_token, new URL(resource), "POST", CALL, headers, key);
    assert.match(await response.text(), /two films/);
  }
  async function assertBound(client, tokens, key) {
    assert.equal(tokens.token_type, "dpop");
    assert.deepEqual(decodeJwt(tokens.access_token).cnf, { jkt: await key.DPoP.calculateThumbprint() });
    await call(client, tokens, key);
    await assert.rejects(call(client, tokens), challenge("dpop", "invalid_token"));
    await assert.rejects(call(client, tokens, await newKey(client)), challenge("dpop", "invalid_dpop_proof"));
  }

  await t.test("binds the code grant, after one challenge for a nonce", async () => {
    const client = await register();
    const [redeem, key, statuses] = [await authorize(client), await newKey(client), []];
    client[oauth.customFetch] = async (url, options) => {
      const response = await fetch(url, options);
      statuses.push(`${new URL(url).pathname} ${response.status}`);
      return response;
    };
    const tokens = await redeem(key);
    await call(client, tokens, key);
    assert.deepEqual(statuses, ["/token 400", "/token 200", "/mcp/default 200"]);
    await assertBound(client, tokens, key);
  });

  await t.test("gives a code with dpop_jkt to that key alone", async () => {
    const client = await register();
    const key = await newKey(client);
    const redeem = await authorize(client, { dpop_jkt: await key.DPoP.calculateThumbprint() });
    for (const other of [undefined, await newKey(client)]) await assert.rejects(redeem(other), { error: "invalid_grant" });
    await assertBound(client, await redeem(key), key);
  });

  await t.test("binds a public client's refresh token, and its successor", async () => {
    const client = await register();
    const key = await newKey(client);
    let tokens = await (await authorize(client))(key);
    for (const round of ["first", "second"]) {
      const refresh = (key) => oauth.refreshTokenGrant(client, tokens.refresh_token, undefined, key);
      for (const other of [undefined, await newKey(client)]) await assert.rejects(refresh(other), { status: 400 }, round);
      tokens = await refresh(key);
      await assertBound(client, tokens, key);
    }
    await oauth.tokenRevocation(client, tokens.refresh_token);
    await assert.rejects(call(client, tokens, key), challenge("dpop", "invalid_token"));
  });

  await t.test("lets a client that has a secret refresh with a new key", async () => {
    const client = await discover(await valetkey.cli(["client", "add", "site", "--redirect-uri", CALLBACK]));
    const { refresh_token } = await (await authorize(client))(await newKey(client));
    const key = await newKey(client);
    await assertBound(client, await oauth.refreshTokenGrant(client, refresh_token, undefined, key), key);
  });

  await t.test("binds the device grant", async () => {
    const client = await register();
    const [device, key] = [await oauth.initiateDeviceAuthorization(client, { resource }), await newKey(client)];
    await person.allow(device.verification_uri_complete);
    await assertBound(client, await oauth.pollDeviceAuthorizationGrant(client, device, undefined, key), key);
  });

  await t.test("binds a token exchange", async () => {
    const created = await valetkey.cli(["key", "create", "--user", "member", "--resource", "default", "--scope", "read"]);
    const client = await register();
    const key = await newKey(client);
    const subject = { subject_token: created.key, subject_token_type: "urn:ietf:params:oauth:token-type:access_token" };
    await assertBound(client, await oauth.genericGrantRequest(client, TOKEN_EXCHANGE, { ...subject, resource }, key), key);
  });

  await t.test("binds client credentials, with each algorithm that the metadata lists", async () => {
    const client = await discover(await valetkey.cli(["client", "add", "nightly", "--resource", "default", "--scope", "read"]));
    const listed = client.serverMetadata().dpop_signing_alg_values_supported;
    assert.deepEqual(listed, ["ES256", "ES384", "RS256", "PS256", "EdDSA", "Ed25519"]);
    for (const alg of listed) {
      // The library would call both of the last two Ed25519.
      const naming = { [oauth.modifyAssertion]: (header) => (header.alg = alg) };
      const key = { DPoP: oauth.getDPoPHandle(client, await oauth.randomDPoPKeyPair(alg), naming) };
      await assertBound(client, await oauth.clientCredentialsGrant(client, { resource }, key), key);
    }
  });

  await t.test("names the key in introspection", async () => {
    const api = await valetkey.cli(["resource", "add", "api", "--uri", "https://api.example", "--access", "read"]);
    const client = await register();
    const key = await newKey(client);
    const { access_token } = await (await authorize(client, { resource: api.uri }))(key);
    const { active, token_type, cnf } = await oauth.tokenIntrospection(await discover(api), access_token);
    assert.deepEqual([active, token_type, cnf], [true, "DPoP", { jkt: await key.DPoP.calculateThumbprint() }]);
  });

  await t.test("gives no Bearer token to a client that registered dpop_bound_access_tokens", async () => {
    const client = await register({ dpop_bound_access_tokens: true });
    const [redeem, key] = [await authorize(client), await newKey(client)];
    await assert.rejects(redeem(), { status: 400, error_description: /DPoP/ });
    await assertBound(client, await redeem(key), key);
  });

  await t.test("takes a pushed request once, and nothing that the browser adds to it", async () => {
    const client = await register();
    const { parameters, checks } = await newRequest({ scope: "read" });
    const url = await oauth.buildAuthorizationUrlWithPAR(client, parameters);
    assert.deepEqual([...url.searchParams.keys()].sort(), ["client_id", "request_uri"]);

    const { callback } = await person.allow(`${url}&state=another&redirect_uri=${CALLBACK}/another`);
    assert.equal(callback.origin + callback.pathname, CALLBACK);
    const tokens = await oauth.authorizationCodeGrant(client, callback, checks);
    assert.deepEqual([tokens.token_type, tokens.scope], ["bearer", "read"]);
    await call(client, tokens);

    const again = await person.allow(url);
    assert.deepEqual([again.status, again.callback], [400, undefined]);
  });

  await t.test("binds a pushed request's code to the key that pushed it", async () => {
    const client = await register();
    const key = await newKey(client);
    const redeem = await authorize(client, {}, pushWith(key));
    for (const other of [undefined, await newKey(client)]) await assert.rejects(redeem(other), { error: "invalid_grant" });
    await assertBound(client, await redeem(key), key);
  });

  await t.test("refuses a bad request when it is pushed", async () => {
    const client = await register();
    const push = async (more) => oauth.buildAuthorizationUrlWithPAR(client, (await newRequest(more)).parameters);
    await assert.rejects(push({ redirect_uri: "https://other.example/callback" }), { error: "invalid_request" });
    await assert.rejects(push({ code_challenge_method: "plain" }), { error: "invalid_request" });
    await assert.rejects(push({ resource: "https://unknown.example" }), { error: "invalid_target" });
  });

  await t.test("takes only pushed requests from a client that registered so", async () => {
    const client = await register({ require_pushed_authorization_requests: true });
    await assert.rejects((await authorize(client))(), { error: "invalid_request", error_description: /\/par/ });
    await call(client, await (await authorize(client, {}, pushWith()))());
  });
});
