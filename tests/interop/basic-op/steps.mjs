// What most modules of the Basic OP plan do and check. No OAuth library is used, so a request has only what the plan sends.
// An assertion stands for a condition that fails a module, and `warn` for one that only warns.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { createLocalJWKSet, importJWK, jwtVerify } from "jose";

// Not on loopback, as the suite's own is not. Nothing is ever sent there.
export const CALLBACK = "https://suite.example/callback";
export const SKEW_SECONDS = 300;
const STRING_CLAIMS = ["sub", "name", "preferred_username", "email"];
// RFC 6749, appendix A.
const ERROR_TEXT = /^[\x20\x21\x23-\x5b\x5d-\x7e]*$/;

export const now = () => Date.now() / 1000;
export const randomText = (length) => randomBytes(length).toString("hex").slice(0, length);

/** Ends a module that cannot go on, which the plan permits. */
export class Skipped extends Error {}

export function assertJson(response, status) {
  assert.equal(response.status, status);
  assert.match(response.headers.get("content-type"), /^application\/json\b/);
  return response.json();
}

export function assertErrorText({ error, error_description = "", error_uri }) {
  assert.match(error, ERROR_TEXT);
  assert.match(error_description, ERROR_TEXT);
  assert(error_uri === undefined || URL.canParse(error_uri));
}

function assertClaimTypes(claims) {
  for (const name of STRING_CLAIMS) if (name in claims) assert.match(claims[name], /\S/, name);
  if ("email_verified" in claims) assert.equal(typeof claims.email_verified, "boolean");
}

/** The provider's metadata and keys, which every module reads first. */
export async function discover(issuer) {
  const metadata = await assertJson(await fetch(`${issuer}/.well-known/openid-configuration`), 200);
  assert.equal(metadata.issuer, issuer);
  const { keys } = await assertJson(await fetch(metadata.jwks_uri), 200);
  for (const key of keys) {
    assert.deepEqual(["d", "p", "q", "dp", "dq", "qi", "k"].filter((member) => member in key), []);
    assert.equal((await importJWK(key)).type, "public");
    assert.match(key.kid, /./);
  }
  assert.equal(new Set(keys.map(({ kid }) => kid)).size, keys.length);
  return { metadata, keys: createLocalJWKSet({ keys }) };
}

/** One run of one module, by a `person` of form-filler.mjs. */
export class Run {
  warnings = new Set();

  constructor({ metadata, keys }, client, person) {
    Object.assign(this, { metadata, keys, client, person });
  }

  warnUnless(condition, warning) {
    if (!condition) this.warnings.add(warning);
  }

  /** The usual parameters, with these changes. `undefined` leaves one out. */
  request(changes) {
    const usual = { client_id: this.client.client_id, redirect_uri: CALLBACK, response_type: "code", scope: "openid" };
    const all = { ...usual, state: randomText(10), nonce: randomText(10), ...changes };
    return Object.fromEntries(Object.entries(all).filter(([, value]) => value !== undefined));
  }

  open(request, { order = (entries) => entries.sort(), method = "GET" } = {}) {
    const [endpoint, entries] = [this.metadata.authorization_endpoint, order(Object.entries(request))];
    return method === "GET" ? this.person.allow(`${endpoint}?${new URLSearchParams(entries)}`) : this.person.allow(endpoint, entries);
  }

  answerOf(request, { callback }) {
    assert(callback, "a page is shown in place of the answer");
    assert.equal(callback.origin + callback.pathname, CALLBACK);
    const answer = Object.fromEntries(callback.searchParams);
    assert.deepEqual([answer.state, answer.iss], [request.state, this.metadata.issuer]);
    return answer;
  }

  errorOf(request, outcome) {
    const answer = this.answerOf(request, outcome);
    assertErrorText(answer);
    assert.equal(answer.code, undefined);
    const known = ["error", "error_description", "error_uri", "state", "session_state", "iss"];
    this.warnUnless(Object.keys(answer).every((name) => known.includes(name)), "the error has unknown parameters");
    return answer.error;
  }

  /** For a page that names an error: a person reads it, and takes its link back to the client. */
  linkBack({ callback, links }) {
    return callback ?? links.find((link) => link.href.startsWith(`${CALLBACK}?`));
  }

  async authorize(changes, options) {
    const request = this.request(changes);
    const outcome = await this.open(request, options);
    const { code, error, error_description } = this.answerOf(request, { callback: this.linkBack(outcome) });
    // The cause, without the advice that may follow it.
    assert(!error, `${error}: ${error_description?.split(";")[0]}`);
    assert(code);
    return { request, code, pages: outcome.pages };
  }

  redeem(code, more) {
    const { client_id, client_secret, token_endpoint_auth_method: method } = this.client;
    const basic = btoa([client_id, client_secret].map(encodeURIComponent).join(":"));
    const [inBody, headers] = method === "client_secret_post" ? [{ client_id, client_secret }] : [{}, { authorization: `Basic ${basic}` }];
    const body = new URLSearchParams({ grant_type: "authorization_code", code, redirect_uri: CALLBACK, ...inBody, ...more });
    return fetch(this.metadata.token_endpoint, { method: "POST", headers, body });
  }

  async checkIdToken(token, request) {
    const expected = { issuer: this.metadata.issuer, audience: this.client.client_id, requiredClaims: ["exp", "iat", "sub"] };
    const { payload: claims, protectedHeader: header } = await jwtVerify(token, this.keys, expected);
    assert(Math.abs(claims.iat - now()) < SKEW_SECONDS && claims.exp < now() + 50 * 365 * 86_400);
    if ("auth_time" in claims) assert(claims.auth_time > now() - 365 * 86_400 && claims.auth_time < now() + SKEW_SECONDS);
    assert.equal(claims.nonce, request.nonce);
    assert.match(claims.sub, /^[\x20-\x7e]{1,255}$/);
    if ("amr" in claims) assert(claims.amr.length && claims.amr.every((method) => typeof method === "string"));
    assertClaimTypes(claims);
    return { claims, header };
  }

  userinfo({ access_token }, method = "GET") {
    return fetch(this.metadata.userinfo_endpoint, { method, headers: { authorization: `Bearer ${access_token}` } });
  }

  async checkUserinfo(response, { claims }) {
    const userinfo = await assertJson(response, 200);
    assertClaimTypes(userinfo);
    assert.equal(userinfo.sub, claims.sub);
    return userinfo;
  }

  /** The whole flow: the authorization, the code, the ID token and the UserInfo endpoint. */
  async signIn(changes, { atTokenEndpoint, ...options } = {}) {
    const authorized = await this.authorize(changes, options);
    const tokens = await assertJson(await this.redeem(authorized.code, atTokenEndpoint), 200);
    assert(tokens.access_token && tokens.token_type && !tokens.error);
    assert(Number.isInteger(tokens.expires_in) && tokens.expires_in > 0);
    const idToken = await this.checkIdToken(tokens.id_token, authorized.request);
    return { ...authorized, ...idToken, tokens, userinfo: await this.checkUserinfo(await this.userinfo(tokens), idToken) };
  }
}
