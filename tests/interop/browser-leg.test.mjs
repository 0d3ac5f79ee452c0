// Faults between /authorize and the client's callback that only a real browser shows.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";
import { consent, launchChromium, newPage, serve, signIn, visit } from "./harness.mjs";
import { listen } from "./mocks.mjs";

const ALLOW = "[name=decision][value=allow]";
const VERIFIER = "v".repeat(43);

/** A client's web site. Like a hosted client's, its callback sends the browser on to a third origin. */
async function clientSite(t) {
  const onward = await listen(t, (_, response) => response.end("Connected"));
  const callbacks = [];
  const origin = await listen(t, (request, response) => {
    const { pathname, searchParams } = new URL(request.url, origin);
    if (pathname !== "/callback") {
      const script = `addEventListener("message", (event) => (document.title = event.data))`;
      return response.writeHead(200, { "content-type": "text/html" }).end(`<script>${script}</script>`);
    }
    callbacks.push({ method: request.method, referer: request.headers.referer, ...Object.fromEntries(searchParams) });
    response.writeHead(302, { location: onward }).end();
  });
  return { origin, onward, callbacks, redirectUri: `${origin}/callback` };
}

test("the browser leg", async (t) => {
  const valetkey = await serve(t);
  await valetkey.addUser("member");
  await valetkey.cli(["resource", "add", "studio", "--uri", "https://studio.example/mcp", "--access", "create"]);
  const browser = await launchChromium(t);

  async function begin(t) {
    const site = await clientSite(t);
    const { client_id } = await valetkey.cli(["client", "add", t.name, "--public", "--redirect-uri", site.redirectUri]);
    const client = { client_id, redirect_uri: site.redirectUri };
    const code_challenge = createHash("sha256").update(VERIFIER).digest("base64url");
    const request = { ...client, response_type: "code", code_challenge, code_challenge_method: "S256" };
    return {
      site,
      page: await newPage(t, browser),
      url: (state = "first") => `${valetkey.issuer}/authorize?${new URLSearchParams({ ...request, state })}`,
      /** The status of the token request for a code. */
      async redeem(code) {
        const grant = { grant_type: "authorization_code", code, code_verifier: VERIFIER };
        const body = new URLSearchParams({ ...client, ...grant });
        return (await fetch(`${valetkey.issuer}/token`, { method: "POST", body })).status;
      },
    };
  }

  async function allow(page, site) {
    await page.click(ALLOW);
    await page.waitForURL(site.onward);
    return site.callbacks.at(-1);
  }

  await t.test("the content policy lets the callback redirect onward", async (t) => {
    const { site, page, url, redeem } = await begin(t);
    const policyOf = async (address) => (await page.goto(address)).headers()["content-security-policy"];
    const atSignIn = await policyOf(url());
    await signIn(page, "member");
    for (const policy of [atSignIn, await policyOf(url())]) {
      assert.match(policy, /default-src 'none'/);
      assert.match(policy, /frame-ancestors 'none'/);
      assert.doesNotMatch(policy, /form-action/);
    }
    assert.equal(await redeem((await allow(page, site)).code), 200);
  });

  await t.test("allowing and denying both reach the callback as a GET", async (t) => {
    const { site, page, url } = await begin(t);
    for (const decision of ["allow", "deny"]) {
      await visit(page, url(decision), "member");
      const posted = page.waitForResponse((response) => response.request().method() === "POST");
      await page.click(`[name=decision][value=${decision}]`);
      assert.equal((await posted).status(), 303);
      await page.waitForURL(site.onward);
    }
    assert.deepEqual(
      site.callbacks.map(({ method, state, error, iss }) => [method, state, error, iss]),
      [
        ["GET", "allow", undefined, valetkey.issuer],
        ["GET", "deny", "access_denied", valetkey.issuer],
      ],
    );
  });

  await t.test("forms are posted with their origin, and the client gets no referrer", async (t) => {
    const { site, page, url } = await begin(t);
    const origins = [];
    page.on("request", (request) => request.method() === "POST" && origins.push(request.headerValue("origin")));
    await consent(page, url(), "member");
    await page.waitForURL(site.onward);
    assert.deepEqual(await Promise.all(origins), [valetkey.issuer, valetkey.issuer]);
    assert.equal(site.callbacks[0].referer, undefined);
  });

  await t.test("consent works when the browser hides the origin", async (t) => {
    const { site, page, url, redeem } = await begin(t);
    await visit(page, url(), "member");
    // What a proxy's Referrer-Policy header or a privacy extension does.
    await page.evaluate(() => {
      document.head.append(Object.assign(document.createElement("meta"), { name: "referrer", content: "no-referrer" }));
    });
    const posted = page.waitForRequest((request) => request.method() === "POST");
    const { code } = await allow(page, site);
    assert.equal(await (await posted).headerValue("origin"), "null");
    assert.equal(await redeem(code), 200);
  });

  await t.test("a popup keeps its opener through sign-in and consent", async (t) => {
    const { site, page, url } = await begin(t);
    await page.goto(site.origin);
    const [popup] = await Promise.all([
      page.waitForEvent("popup"),
      page.evaluate((address) => void (window.popup = window.open(address)), url()),
    ]);
    await popup.waitForLoadState();
    await signIn(popup, "member");
    await allow(popup, site);
    assert.equal(await page.evaluate(() => window.popup.closed), false);
    await popup.evaluate(() => window.opener.postMessage("connected", "*"));
    await page.waitForFunction(() => document.title === "connected");
  });

  await t.test("a form stays valid when its page is loaded again", async (t) => {
    const { site, page, url, redeem } = await begin(t);
    const otherTab = await page.context().newPage();
    await page.goto(url());
    await otherTab.goto(url());
    await signIn(page, "member");
    await otherTab.goto(url());
    assert.equal(await redeem((await allow(page, site)).code), 200);
  });

  await t.test("two flows in two tabs both finish", async (t) => {
    const { site, page, url, redeem } = await begin(t);
    const otherTab = await page.context().newPage();
    await visit(page, url("first"), "member");
    await otherTab.goto(url("second"));
    const [second, first] = [await allow(otherTab, site), await allow(page, site)];
    assert.deepEqual([first.state, second.state], ["first", "second"]);
    assert.deepEqual([await redeem(first.code), await redeem(second.code)], [200, 200]);
  });

  await t.test("a form submitted twice gives one code, which redeems once", async (t) => {
    const { site, page, url, redeem } = await begin(t);
    await visit(page, url(), "member");
    // A real double click may cancel its first request. With a new tab for each, both always arrive.
    await page.locator(ALLOW).evaluate((button) => (button.form.target = "_blank"));
    for (let click = 0; click < 2; click++) {
      const [tab] = await Promise.all([page.context().waitForEvent("page"), page.click(ALLOW)]);
      await tab.waitForURL(site.onward);
    }
    const [first, second] = site.callbacks;
    assert.deepEqual(second, first);
    assert.deepEqual([await redeem(first.code), await redeem(second.code)], [200, 400]);
  });
});
