// Two people, each with their own account at an OAuth-protected FastMCP server. test_connections.py has the Python client.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import * as oauth from "openid-client";
import { LEGACY, MODERN, REVISIONS, connect } from "./callers.mjs";
import { HERE, freePort, launchChromium, newPage, python, serve, start, visit } from "./harness.mjs";
import { redirectUri } from "./mocks.mjs";
import { go, watch } from "./pages.mjs";

const opensUrls = { elicitation: { url: {} } };

/** Fills in the upstream's sign-in page, and waits to arrive at `destination`. */
async function signInUpstream(page, account, destination) {
  await page.fill("[name=account]", account);
  await page.press("[name=account]", "Enter");
  await page.waitForURL((url) => url.origin + url.pathname === destination);
}

test("people connect their own accounts at an upstream that has OAuth", async (t) => {
  const port = await freePort();
  await start(t, [python(), join(HERE, "upstreams/fastmcp_oauth.py"), String(port)]).waitForPort(port);
  const control = async (path) => (await fetch(`http://127.0.0.1:${port}/test/${path}`, { method: "POST" })).json();
  const valetkey = await serve(t);
  const { uri } = await valetkey.cli(["resource", "add", "tracker", "--upstream", `http://127.0.0.1:${port}/mcp`, "--upstream-oauth"]);
  const [list, link] = [`${valetkey.issuer}/connections`, `${valetkey.issuer}/connections/tracker`];
  const [browser, callback] = [await launchChromium(t), await redirectUri(t)];
  const { client_id } = await valetkey.cli(["client", "add", "assistant", "--public", "--redirect-uri", callback]);
  const options = { algorithm: "oauth2", execute: [oauth.allowInsecureRequests] };
  const assistant = await oauth.discovery(new URL(valetkey.issuer), client_id, undefined, oauth.None(), options);

  /** One pass in the browser, from the assistant's link through both sign-ins to its callback. */
  async function arrive(name) {
    await valetkey.addUser(name);
    const [page, pkceCodeVerifier] = [await newPage(t, browser), oauth.randomPKCECodeVerifier()];
    const challenge = { code_challenge: await oauth.calculatePKCECodeChallenge(pkceCodeVerifier), code_challenge_method: "S256" };
    await visit(page, oauth.buildAuthorizationUrl(assistant, { redirect_uri: callback, resource: uri, ...challenge }), name);
    await page.click("[name=decision][value=allow]");
    await signInUpstream(page, `${name}-at-tracker`, callback);
    const { access_token } = await oauth.authorizationCodeGrant(assistant, new URL(page.url()), { pkceCodeVerifier });
    async function reconnect(url, account) {
      await page.goto(url);
      await go(page, "Connect");
      await signInUpstream(page, account, list);
    }
    return { page, reconnect, caller: (t, revision, options) => connect(t, revision, uri, access_token, options) };
  }
  const [ada, bob] = [await arrive("ada"), await arrive("bob")];
  const callers = await Promise.all([ada, bob].flatMap((person) => REVISIONS.map((revision) => person.caller(t, revision))));
  const accounts = () => Promise.all(callers.map(({ call }) => call("whoami")));
  const own = ["ada-at-tracker", "ada-at-tracker", "bob-at-tracker", "bob-at-tracker"];

  await t.test("each one's calls carry their own account, whose token no caller sees", async () => {
    assert.deepEqual(await accounts(), own);
    for (const { tools, attempt } of callers) {
      assert.deepEqual((await tools()).sort(), ["leak", "whoami"]);
      const leaked = JSON.stringify(await attempt("leak"));
      assert(leaked.includes("got ") && !leaked.includes("test_access_token"), leaked);
    }
  });

  await t.test("calls that meet an expired token share one refresh, and the next uses the new refresh token", async () => {
    for (const expected of [["ada-at-tracker"], ["ada-at-tracker", "ada-at-tracker"]]) {
      await control("expire/ada-at-tracker");
      assert.deepEqual(await Promise.all([accounts(), accounts(), accounts()]), [own, own, own]);
      assert.deepEqual(await control("refreshes"), expected);
    }
  });

  for (const revision of REVISIONS) {
    await t.test(`when the upstream ends the grant, a client of ${revision} gets the link as text, and later goes on`, async (t) => {
      const { attempt, call } = await ada.caller(t, revision);
      await control("end/ada-at-tracker");
      const { isError, content, _meta } = await attempt("whoami");
      assert.equal(await callers[2].call("whoami"), "bob-at-tracker");
      await ada.reconnect(link, "ada-at-tracker");
      assert(isError && content[0].text.includes(link), content[0].text);
      assert.deepEqual(_meta["valetkey/refusal"], { reason: "connection_required", connection: { url: link } });
      assert.equal(await call("whoami"), "ada-at-tracker");
    });
  }

  await t.test("a client of 2025-11-25 that opens URLs gets error -32042, and later goes on", async (t) => {
    const { call } = await ada.caller(t, LEGACY, { capabilities: opensUrls });
    await control("end/ada-at-tracker");
    const error = await call("whoami").catch((error) => error);
    await ada.reconnect(link, "ada-at-tracker");
    assert.equal(error.code, -32042, String(error));
    assert.deepEqual(error.elicitations.map(({ mode, url }) => [mode, url]), [["url", link]]);
    assert.equal(await call("whoami"), "ada-at-tracker");
  });

  await t.test("the call of a client of 2026-07-28 that opens URLs completes while its user connects", async (t) => {
    const visits = [];
    const open = ({ url }) => (visits.push([url, ada.reconnect(url, "ada-anew")]), { action: "accept" });
    const { call } = await ada.caller(t, MODERN, { capabilities: opensUrls, handlers: { "elicitation/create": open } });
    await control("end/ada-at-tracker");
    assert.equal(await call("whoami"), "ada-anew");
    assert.deepEqual(visits.map(([url]) => url), [link]);
    await visits[0][1];
  });

  await t.test("removing a connection stops only its owner's calls", async () => {
    const inspect = watch(ada.page);
    await ada.page.goto(list);
    await inspect("connections");
    await go(ada.page, "Remove your account at tracker");
    assert.match(await ada.page.textContent("main"), /Not connected/);
    await inspect("connections-removed");
    for (const { refusal } of callers.slice(0, 2)) assert((await refusal("whoami")).includes(link));
    for (const { call } of callers.slice(2)) assert.equal(await call("whoami"), "bob-at-tracker");
    await go(ada.page, "Connect tracker");
    await inspect("connection");
  });

  await t.test("clients that arrive before the connection go on when it is made", async (t) => {
    const early = await Promise.all(REVISIONS.map((revision) => ada.caller(t, revision)));
    for (const { tools } of early) assert.deepEqual(await tools(), ["connect_account"]);
    await ada.reconnect(link, "ada-at-last");
    for (const { tools, call } of early) {
      assert((await tools()).includes("whoami"));
      assert.equal(await call("whoami"), "ada-at-last");
    }
  });
});
