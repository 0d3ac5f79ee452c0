// The modules of the Basic OP plan, in its order and under its names. Each gets a `Run` of steps.mjs.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { UnsecuredJWT } from "jose";
import { CALLBACK, SKEW_SECONDS, Skipped, assertErrorText, assertJson, now, randomText } from "./steps.mjs";

const words = (text) => text.split(" ");
const ID_TOKEN_CLAIMS = words("iss sub aud exp iat auth_time nonce acr amr azp at_hash c_hash s_hash nbf jti sid txn");
// OpenID Connect Core §5.4.
const CLAIMS_OF_SCOPE = {
  openid: ["sub"],
  profile: [
    ...words("name given_name family_name middle_name nickname preferred_username"),
    ...words("profile picture website gender birthdate zoneinfo locale updated_at"),
  ],
  email: ["email", "email_verified"],
  address: ["address"],
  phone: ["phone_number", "phone_number_verified"],
};

/** Shannon's estimate, from how often each character occurs. */
function bitsOfEntropy(text) {
  const share = (character) => (text.split(character).length - 1) / text.length;
  return [...text].reduce((bits, character) => bits - Math.log2(share(character)), 0);
}

async function plainSignIn(run) {
  const { code, claims } = await run.signIn();
  assert(code.length * 8 >= 128 && bitsOfEntropy(code) >= 96);
  run.warnUnless(Object.keys(claims).every((name) => ID_TOKEN_CLAIMS.includes(name)), "the ID token has claims that nobody asked for");
}

const succeedsWith = (changes) => (run) => run.signIn(changes);

async function withScope(run, scope, options) {
  if (!words(scope).every((word) => run.metadata.scopes_supported.includes(word))) throw new Skipped("the scope is not listed");
  const signedIn = await run.signIn({ scope }, options);
  const wanted = words(scope).flatMap((word) => CLAIMS_OF_SCOPE[word]);
  run.warnUnless(wanted.every((name) => name in signedIn.userinfo), "UserInfo lacks some of the scope's claims");
  return signedIn;
}

async function withEmail(run, scope, options) {
  const { claims, userinfo } = await withScope(run, scope, options);
  run.warnUnless(!("name" in claims || "name" in userinfo), "the name is given unasked");
  run.warnUnless(!("email" in claims), "the ID token has the e-mail address");
}

async function signsInAgain(run, seconds, changes) {
  const first = await run.signIn();
  await sleep(seconds * 1000);
  const second = await run.signIn(changes);
  assert.equal(second.pages[0], "sign-in");
  assert(second.claims.auth_time > first.claims.auth_time && second.claims.auth_time > now() - SKEW_SECONDS);
}

async function keepsSignIn(run, firstChanges, secondChanges) {
  const first = await run.signIn(firstChanges);
  // Or a new `auth_time` could equal the old one.
  await sleep(1000);
  const second = await run.signIn(secondChanges(first));
  assert.deepEqual(second.pages, []);
  assert.equal(typeof first.claims.auth_time, "number");
  assert.deepEqual([second.claims.sub, second.claims.auth_time], [first.claims.sub, first.claims.auth_time]);
}

async function reuseCode(run, seconds) {
  const { code, tokens } = await run.signIn();
  await sleep(seconds * 1000);
  const refusal = await assertJson(await run.redeem(code), 400);
  assertErrorText(refusal);
  assert.equal(refusal.error, "invalid_grant");
  return tokens;
}

function assertErrorPage({ callback, status, html, links }, cause) {
  assert.deepEqual([callback, status], [undefined, 400]);
  assert.match(html, cause);
  assert(!links.some((link) => link.origin === new URL(CALLBACK).origin));
}

/** The request in an unsigned object, and beside it only the four parameters that must be repeated. */
function withObject(run) {
  return run.request({ state: undefined, nonce: undefined, request: new UnsecuredJWT(run.request()).encode() });
}

async function skipAsUnsupported(run, request, error) {
  assert.equal(run.linkBack(await run.open(request)).searchParams.get("error"), error);
  throw new Skipped(error);
}

export const ONLY_WITH_REGISTRATION = [
  "oidcc-idtoken-signature",
  "oidcc-idtoken-unsigned",
  "oidcc-request-uri-unsigned-supported-correctly-or-rejected-as-unsupported",
];

export const MODULES = {
  "oidcc-server": plainSignIn,
  async "oidcc-response-type-missing"(run) {
    const request = run.request({ response_type: undefined });
    const outcome = await run.open(request);
    // The plan takes a page too.
    if (!outcome.callback) assert.match(outcome.html, /response_type/i);
    assert.match(run.errorOf(request, { callback: run.linkBack(outcome) }), /^(invalid_request|unsupported_response_type)$/);
  },
  async "oidcc-idtoken-signature"(run) {
    const { header } = await run.signIn();
    assert.deepEqual([header.alg, typeof header.kid], ["RS256", "string"]);
  },
  "oidcc-idtoken-unsigned"(run) {
    assert(!run.metadata.id_token_signing_alg_values_supported.includes("none"));
    throw new Skipped("none is not listed");
  },
  "oidcc-userinfo-get": succeedsWith({}),
  async "oidcc-userinfo-post-header"(run) {
    const signedIn = await run.signIn();
    await run.checkUserinfo(await run.userinfo(signedIn.tokens, "POST"), signedIn);
  },
  async "oidcc-userinfo-post-body"(run) {
    const signedIn = await run.signIn();
    const body = new URLSearchParams({ access_token: signedIn.tokens.access_token });
    await run.checkUserinfo(await fetch(run.metadata.userinfo_endpoint, { method: "POST", body }), signedIn);
  },
  "oidcc-ensure-request-without-nonce-succeeds-for-code-flow": (run) => run.authorize({ nonce: undefined }),
  "oidcc-scope-profile": (run) => withScope(run, "openid profile"),
  "oidcc-scope-email": (run) => withEmail(run, "openid email"),
  "oidcc-scope-address": (run) => withScope(run, "openid address"),
  "oidcc-scope-phone": (run) => withScope(run, "openid phone"),
  "oidcc-scope-all": (run) => withScope(run, "openid email phone address profile"),
  "oidcc-alternate-happy-flow": (run) => withEmail(run, "email openid", { order: (entries) => entries.sort().reverse() }),
  "oidcc-display-page": succeedsWith({ display: "page" }),
  "oidcc-display-popup": succeedsWith({ display: "popup" }),
  "oidcc-prompt-login": (run) => signsInAgain(run, 1, { prompt: "login" }),
  async "oidcc-prompt-none-not-logged-in"(run) {
    const request = run.request({ prompt: "none", state: `${randomText(124)}-._~` });
    const outcome = await run.open(request);
    assert.deepEqual(outcome.pages, []);
    assert.match(run.errorOf(request, outcome), /^(login|interaction|account_selection|consent)_required$/);
  },
  "oidcc-prompt-none-logged-in": (run) => keepsSignIn(run, {}, () => ({ prompt: "none" })),
  "oidcc-max-age-1": (run) => signsInAgain(run, 2, { max_age: "1" }),
  "oidcc-max-age-10000": (run) => keepsSignIn(run, { max_age: "15000" }, () => ({ max_age: "10000" })),
  "oidcc-ensure-request-with-unknown-parameter-succeeds": succeedsWith({ extra: "foobar" }),
  "oidcc-id-token-hint": (run) => keepsSignIn(run, {}, ({ tokens }) => ({ prompt: "none", id_token_hint: tokens.id_token })),
  "oidcc-login-hint": succeedsWith({ login_hint: "member@corp.test" }),
  "oidcc-ui-locales": succeedsWith({ ui_locales: "se" }),
  "oidcc-claims-locales": succeedsWith({ claims_locales: "se" }),
  async "oidcc-ensure-request-with-acr-values-succeeds"(run) {
    const values = run.metadata.acr_values_supported ?? ["1", "2"];
    const { claims } = await run.signIn({ acr_values: values.join(" ") });
    run.warnUnless(values.includes(claims.acr), "the ID token has no acr");
  },
  "oidcc-codereuse": (run) => reuseCode(run, 0),
  async "oidcc-codereuse-30seconds"(run) {
    const { status } = await run.userinfo(await reuseCode(run, 30));
    run.warnUnless(status >= 400 && status < 500, "the access token outlives its code's second use");
  },
  async "oidcc-ensure-registered-redirect-uri"(run) {
    assertErrorPage(await run.open(run.request({ redirect_uri: `${CALLBACK}/${randomText(10)}` })), /redirect_uri/);
  },
  "oidcc-ensure-post-request-succeeds": (run) => run.signIn({}, { method: "POST" }),
  "oidcc-server-client-secret-post": plainSignIn,
  "oidcc-request-uri-unsigned-supported-correctly-or-rejected-as-unsupported"(run) {
    // An address of the service itself, so that nothing would leave this computer if it were fetched.
    const request_uri = `${run.metadata.issuer}/request#${randomText(43)}`;
    return skipAsUnsupported(run, run.request({ state: undefined, nonce: undefined, request_uri }), "request_uri_not_supported");
  },
  "oidcc-unsigned-request-object-supported-correctly-or-rejected-as-unsupported"(run) {
    return skipAsUnsupported(run, withObject(run), "request_not_supported");
  },
  async "oidcc-claims-essential"(run) {
    const { claims, userinfo } = await run.signIn({ claims: JSON.stringify({ userinfo: { name: { essential: true } } }) });
    run.warnUnless("name" in userinfo, "UserInfo lacks the name");
    run.warnUnless(!("name" in claims), "the name is given unasked");
  },
  async "oidcc-ensure-request-object-with-redirect-uri"(run) {
    assertErrorPage(await run.open({ ...withObject(run), redirect_uri: `${CALLBACK}_invalid` }), /redirect_uri/);
  },
  async "oidcc-refresh-token"(run) {
    assert(run.metadata.scopes_supported.includes("offline_access"));
    const { tokens } = await run.signIn({ scope: "openid offline_access", prompt: "consent" });
    assert.equal(tokens.refresh_token, undefined, "the rest of this module has to be written");
    run.warnUnless(!run.metadata.grant_types_supported.includes("refresh_token"), "the grant type is listed");
    throw new Skipped("no refresh token is issued");
  },
  "oidcc-ensure-request-with-valid-pkce-succeeds"(run) {
    const code_verifier = randomText(128);
    const code_challenge = createHash("sha256").update(code_verifier).digest("base64url");
    return run.signIn({ code_challenge, code_challenge_method: "S256" }, { atTokenEndpoint: { code_verifier } });
  },
};
