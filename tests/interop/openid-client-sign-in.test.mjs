// openid-client as an OpenID Connect relying party, in Chromium. Each page that this shows a person is inspected too.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { decodeProtectedHeader } from "jose";
import * as oauth from "openid-client";
import { launchChromium, newPage, serve, signIn } from "./harness.mjs";
import { listen } from "./mocks.mjs";
import { go, watch } from "./pages.mjs";

// Without the second, the library trusts an ID token for having come from the token endpoint.
const OPTIONS = { execute: [oauth.allowInsecureRequests, oauth.enableNonRepudiationChecks] };
const EVERYTHING = "openid profile email groups";

test("openid-client as a relying party", async (t) => {
  const valetkey = await serve(t);
  const member = await valetkey.addUser("member", "--email", "member@corp.test");
  await valetkey.cli(["group", "add", "editors"]);
  await valetkey.cli(["group", "member", "add", "editors", "member"]);
  const studio = await valetkey.cli(["resource", "add", "studio", "--uri", "https://studio.example/mcp", "--access", "create"]);
  const origin = await listen(t, (_, response) => response.setHeader("content-type", "text/html").end("Done"));
  // By another name than the issuer's, so that the browser treats it as another site.
  const site = origin.replace("127.0.0.1", "localhost");
  const [issuer, callback, farewell] = [new URL(valetkey.issuer), `${site}/callback`, `${site}/farewell`];

  const discover = ({ client_id, client_secret }) => oauth.discovery(issuer, client_id, client_secret, undefined, OPTIONS);
  const uris = ["--redirect-uri", callback, "--post-logout-redirect-uri", farewell];
  const wiki = await discover(await valetkey.cli(["client", "add", "Team wiki", ...uris]));
  const server = await discover(studio);
  const page = await newPage(t, await launchChromium(t));
  const inspect = watch(page, "openid-");
  const path = () => new URL(page.url()).pathname;

  /** Sends the browser to the provider, and returns a function that redeems what it has come back with. */
  async function begin(more, { client = wiki, build = oauth.buildAuthorizationUrl, open = (url) => page.goto(url.href) } = {}) {
    const [pkceCodeVerifier, state, nonce] = [oauth.randomPKCECodeVerifier(), oauth.randomState(), oauth.randomNonce()];
    const pkce = { code_challenge: await oauth.calculatePKCECodeChallenge(pkceCodeVerifier), code_challenge_method: "S256" };
    await open(await build(client, { redirect_uri: callback, scope: EVERYTHING, state, nonce, ...pkce, ...more }));
    const checks = { pkceCodeVerifier, expectedState: state, expectedNonce: nonce, maxAge: more?.max_age };
    return (options) => oauth.authorizationCodeGrant(client, new URL(page.url()), checks, undefined, options);
  }
  const silently = async (more) => (await begin({ prompt: "none", ...more }))();
  const userinfo = (tokens, options, client = wiki) => oauth.fetchUserInfo(client, tokens.access_token, member.id, options);
  const isActive = async (token) => (await oauth.tokenIntrospection(server, token)).active;
  const address = { email: "member@corp.test", email_verified: false };
  const about = { sub: member.id, name: "member", preferred_username: "member", ...address, groups: ["editors"] };

  /** Submits the URL's parameters as a form, from the client's site. */
  async function post(url) {
    await page.goto(site);
    await page.evaluate(([action, fields]) => {
      const form = Object.assign(document.createElement("form"), { method: "post", action });
      form.append(...fields.map(([name, value]) => Object.assign(document.createElement("input"), { name, value })));
      document.body.append(form);
      form.submit();
    }, [url.origin + url.pathname, [...url.searchParams]]);
    await page.waitForURL((current) => current.href !== `${site}/`);
  }

  await t.test("signs in, after a page that names what is disclosed", async () => {
    await assert.rejects(silently(), { error: "login_required" });
    const redeem = await begin({ login_hint: "member@corp.test" });
    assert.equal(await page.inputValue("[name=username]"), "member@corp.test");
    await signIn(page, "member");
    assert.match(await page.innerText("#disclosed"), /user name: member\n.*member@corp\.test.*\n.*groups: editors/);
    await inspect("sign-in");
    await go(page, "Allow");

    const tokens = await redeem();
    assert.partialDeepStrictEqual(tokens.claims(), { ...about, amr: ["pwd"] });
    assert.deepEqual([decodeProtectedHeader(tokens.id_token).alg, tokens.refresh_token], ["RS256", undefined]);
    assert.deepEqual(await userinfo(tokens), about);
    assert.deepEqual([await isActive(tokens.access_token), await isActive(tokens.id_token)], [false, false]);
    await assert.rejects(userinfo({ access_token: tokens.id_token }), { status: 401 });
  });

  await t.test("signs in again unseen, and tells only what the scope asks for", async () => {
    const tokens = await silently({ scope: "openid groups" });
    assert.deepEqual(await userinfo(tokens), { sub: member.id, groups: ["editors"] });
    assert.equal(tokens.claims().email, undefined);
  });

  await t.test("keeps the session when another site posts the request", async () => {
    assert.equal((await (await begin({}, { open: post }))()).claims().sub, member.id);
  });

  await t.test("asks again for prompt=consent, and reports a refusal", async () => {
    const redeem = await begin({ prompt: "consent" });
    await go(page, "Deny");
    await assert.rejects(redeem(), { error: "access_denied" });
  });

  for (const demand of [{ prompt: "login" }, { max_age: 0 }]) {
    await t.test(`wants the password again for ${new URLSearchParams(demand)}, in a pushed request`, async () => {
      const before = (await silently({ max_age: 3600 })).claims().auth_time;
      await sleep(1000);
      const redeem = await begin(demand, { build: oauth.buildAuthorizationUrlWithPAR });
      assert.equal(path(), "/login");
      if (demand.prompt) await inspect("sign-in-again");
      await signIn(page, "member");
      assert((await redeem()).claims().auth_time > before);
    });
  }

  await t.test("binds the token for UserInfo with DPoP", async () => {
    const newKey = async () => ({ DPoP: oauth.getDPoPHandle(wiki, await oauth.randomDPoPKeyPair()) });
    const key = await newKey();
    const tokens = await (await begin())(key);
    assert.deepEqual([tokens.token_type, await userinfo(tokens, key)], ["dpop", about]);
    for (const other of [undefined, await newKey()]) await assert.rejects(userinfo(tokens, other), { status: 401 });
  });

  await t.test("gives a registered client a resource and an ES256 ID token at once", async () => {
    const metadata = {
      client_name: "Assistant",
      redirect_uris: [callback],
      grant_types: ["authorization_code", "refresh_token"],
      token_endpoint_auth_method: "none",
      id_token_signed_response_alg: "ES256",
    };
    const client = await oauth.dynamicClientRegistration(issuer, metadata, oauth.None(), OPTIONS);
    const redeem = await begin({ resource: studio.uri, scope: `${EVERYTHING} read` }, { client });
    assert.match(await page.innerText("#disclosed"), /member@corp\.test/);
    await inspect("consent");
    await go(page, "Allow");

    const tokens = await redeem();
    assert.equal(decodeProtectedHeader(tokens.id_token).alg, "ES256");
    assert.partialDeepStrictEqual(tokens.claims(), about);
    assert.deepEqual([await isActive(tokens.access_token), await isActive(tokens.id_token)], [true, false]);
    await assert.rejects(userinfo(tokens, undefined, client), { status: 401 });
    assert(await isActive((await oauth.refreshTokenGrant(client, tokens.refresh_token, { scope: tokens.scope })).access_token));
  });

  await t.test("ends when the person removes the application", async () => {
    const tokens = await silently();
    await page.goto(`${valetkey.issuer}/applications`);
    await inspect("applications");
    await go(page, "Remove Team wiki");
    await assert.rejects(userinfo(tokens), { status: 401 });
    await assert.rejects(silently(), { error: "consent_required" });
  });

  await t.test("asks before signing out for a request without an ID token", async () => {
    await page.goto(oauth.buildEndSessionUrl(wiki, { post_logout_redirect_uri: farewell }).href);
    await inspect("end-session");
    await go(page, "Stay signed in");
    await assert.rejects(silently(), { error: "consent_required" });

    await page.goto(oauth.buildEndSessionUrl(wiki, { post_logout_redirect_uri: `${site}/elsewhere` }).href);
    assert.match(await page.innerText("main"), /is not one that this client registered/);
    assert(await page.getByRole("button", { name: "Sign out" }).isVisible());
    await inspect("end-session-refused");

    await page.goto(oauth.buildEndSessionUrl(wiki, { post_logout_redirect_uri: farewell }).href);
    await go(page, "Sign out");
    assert.equal(page.url(), farewell);
    await assert.rejects(silently(), { error: "login_required" });
    await page.goto(oauth.buildEndSessionUrl(wiki).href);
    await inspect("signed-out");
  });

  await t.test("signs out at once for this session's ID token, even by a form from another site", async () => {
    const redeem = await begin();
    await signIn(page, "member");
    await go(page, "Allow");
    const tokens = await redeem();
    await post(oauth.buildEndSessionUrl(wiki, { id_token_hint: tokens.id_token, post_logout_redirect_uri: farewell, state: "a b" }));
    assert.deepEqual([page.url().split("?")[0], new URL(page.url()).searchParams.get("state")], [farewell, "a b"]);
    await assert.rejects(userinfo(tokens), { status: 401 });
    await assert.rejects(silently(), { error: "login_required" });
  });
});
