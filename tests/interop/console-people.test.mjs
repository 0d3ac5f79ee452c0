// The pages that everyone uses, in Chromium. Each one is checked with axe-core, light and dark, wide and narrow.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { PASSWORD, launchChromium, newPage, serve, signIn, temporaryFolder, visit } from "./harness.mjs";
import { redirectUri } from "./mocks.mjs";
import { go, totp, watch } from "./pages.mjs";

const CATALOG = `
[actions]
list_media = { level = "read", toolset = "image" }
list_films = { level = "read", toolset = "film" }
draw_image = { level = "create", toolset = "image" }
render_film = { level = "create", toolset = "film", price = 40 }
close_studio = { blocked = "account.delete" }
`;
const DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code";

/** A tab, and a check of the page that it shows. */
async function watchedPage(t, browser) {
  const page = await newPage(t, browser, { permissions: ["clipboard-read", "clipboard-write"] });
  return { page, inspect: watch(page) };
}

test("the pages for everyone", async (t) => {
  const valetkey = await serve(t);
  const { issuer } = valetkey;
  const browser = await launchChromium(t);
  const catalog = join(temporaryFolder(t), "catalog.toml");
  writeFileSync(catalog, CATALOG);
  const terms = ["--catalog", catalog, "--access", "create"];
  const addResource = (name) => valetkey.cli(["resource", "add", name, "--uri", `https://${name}.example/mcp`, ...terms]);
  const studio = await addResource("studio");

  async function post(path, body, headers = {}) {
    const asJson = { headers: { "content-type": "application/json", ...headers }, body: JSON.stringify(body) };
    const content = body instanceof URLSearchParams ? { headers, body } : asJson;
    return (await fetch(issuer + path, { method: "POST", ...content })).json();
  }
  const authorization = `Basic ${btoa(`${studio.client_id}:${studio.client_secret}`)}`;
  const check = (token, action, more) => post("/v1/check", { token, action, address: "192.0.2.7", ...more }, { authorization });
  const outcome = async (...call) => (await check(...call)).reason ?? "allowed";

  await t.test("first set-up", async (t) => {
    const { page, inspect } = await watchedPage(t, browser);
    const link = await valetkey.setupLink();
    await page.goto(link);
    await page.getByLabel("Name").fill("admin");
    await page.getByLabel("Password").fill("tiny");
    await go(page, "Create admin");
    assert.equal(await page.evaluate(() => document.activeElement.name), "password");
    await inspect("setup");
    await page.getByLabel("Password").fill(PASSWORD);
    await go(page, "Create admin");
    assert.equal(page.url(), `${issuer}/admin`);
    for (const path of ["keys", "applications", "approvals"]) {
      await page.goto(`${issuer}/${path}`);
      await inspect(`${path}-empty`);
    }
    await go(page, "Sign out");
    await inspect("login");
    await page.goto(link);
    assert.match(await page.getByRole("alert").textContent(), /has been used/);
    await inspect("error");
  });
  await valetkey.addUser("member");

  await t.test("a key is made, copied, rotated and revoked", async (t) => {
    const { page, inspect } = await watchedPage(t, browser);
    await visit(page, `${issuer}/keys`, "member");
    await go(page, "New key");
    await page.getByLabel("Name").fill("Nightly report");
    await page.getByLabel("Read and create").check();
    await page.getByLabel("image").check();
    await page.locator("#count-create", { hasText: "2 of 5 tools" }).waitFor();
    assert.deepEqual(await page.locator("#preview code").allTextContents(), ["draw_image", "list_media"]);
    await inspect("key-form");
    await go(page, "Create key");
    await page.getByRole("button", { name: "Copy the key" }).click();
    await page.getByText("Copied").waitFor();
    const key = await page.evaluate(() => navigator.clipboard.readText());
    assert.deepEqual([await outcome(key, "draw_image"), await outcome(key, "list_films")], ["allowed", "outside_toolsets"]);
    await inspect("key-shown");

    await go(page, "Done");
    await go(page, "Rotate Nightly report");
    await page.getByLabel("The old key stops working").selectOption("At once");
    await go(page, "Rotate key");
    const successor = await page.textContent("#key");
    assert.deepEqual([await outcome(key, "list_media"), await outcome(successor, "list_media")], ["revoked", "allowed"]);
    await go(page, "Done");
    await inspect("keys");
    await go(page, "Revoke Nightly report");
    assert.equal(await outcome(successor, "list_media"), "revoked");
    await go(page, "Nightly report");
    assert(await page.getByText("1 attempt after revocation").isVisible());
    await inspect("key-revoked");
  });

  await t.test("a key is made without JavaScript and by keyboard", async (t) => {
    const page = await newPage(t, browser, { javaScriptEnabled: false });
    await visit(page, `${issuer}/keys/new?name=Backup`, "member");
    await page.getByLabel("film").press("Space");
    await go(page, "Update the preview");
    assert.deepEqual(await page.locator("#preview code").allTextContents(), ["list_films"]);
    await page.getByLabel("Name").press("Enter");
    assert.equal(await outcome(await page.textContent("#key"), "list_films"), "allowed");
    await page.reload();
    const keys = await valetkey.cli(["key", "list", "--user", "member"]);
    assert.equal(keys.filter(({ name }) => name === "Backup").length, 1);
  });

  await t.test("a paid call is approved, and shows as spending", async (t) => {
    const { page, inspect } = await watchedPage(t, browser);
    const flags = ["--user", "member", "--resource", "studio", "--scope", "create", "--budget", "500", "--name", "Film assistant"];
    const { id, key } = await valetkey.cli(["key", "create", ...flags]);
    const call = [key, "render_film", { arguments: { title: "Harbour at dawn", seconds: 30 } }];
    assert.equal(await outcome(...call), "approval_required");
    await visit(page, `${issuer}/approvals`, "member");
    await inspect("approvals");
    await go(page, "Review render_film");
    await inspect("approval");
    await go(page, "Allow once, for 40");
    await inspect("approval-given");
    assert.equal(await outcome(...call), "allowed");
    await page.goto(`${issuer}/credentials/${id}`);
    assert.equal(await page.textContent("#budget-left"), "460");
    await page.getByText("Hour by hour").click();
    await page.getByText("Change the argument, rate").click();
    await inspect("key");
    await page.getByLabel("Budget", { exact: true }).fill("50");
    await go(page, "Save limits");
    assert.equal(await outcome(...call), "over_budget");
  });

  await t.test("an application is connected by redirect and by device code", async (t) => {
    const { page, inspect } = await watchedPage(t, browser);
    const [redirect_uri, code_verifier] = [await redirectUri(t), "v".repeat(43)];
    const metadata = { client_name: "Desktop assistant", redirect_uris: [redirect_uri], token_endpoint_auth_method: "none" };
    const { client_id } = await post("/register", { ...metadata, grant_types: ["authorization_code", DEVICE_GRANT] });
    const code_challenge = createHash("sha256").update(code_verifier).digest("base64url");
    const request = { client_id, redirect_uri, response_type: "code", code_challenge, code_challenge_method: "S256" };
    const url = `${issuer}/authorize?${new URLSearchParams(request)}`;
    await visit(page, url, "member");
    await inspect("consent");

    await addResource("archive");
    await page.goto(url);
    await page.getByRole("radio", { name: "studio" }).check();
    await page.getByText("Limit it further").click();
    await page.getByLabel("film").check();
    await page.locator("#count-read", { hasText: "1 of 5 tools" }).waitFor();
    await page.getByText("Which tools").click();
    await inspect("consent-picker");
    await go(page, "Allow");
    const code = new URL(page.url()).searchParams.get("code");
    const tokens = await post("/token", new URLSearchParams({ grant_type: "authorization_code", client_id, code, code_verifier }));
    assert.equal(await outcome(tokens.access_token, "list_media"), "outside_toolsets");

    const device = await post("/device_authorization", new URLSearchParams({ client_id, resource: studio.uri }));
    await page.goto(device.verification_uri);
    await inspect("device");
    await page.getByLabel("Code").fill(device.user_code);
    await go(page, "Continue");
    await inspect("device-consent");
    await go(page, "Deny");

    await page.goto(url.replace(client_id, "forgotten"));
    await inspect("refusal");
    await page.goto(`${issuer}/keys/new`);
    await inspect("key-resource");
    await page.goto(`${issuer}/applications`);
    await inspect("applications");
    await go(page, "Revoke Desktop assistant");
    assert.equal(await outcome(tokens.access_token, "list_films"), "revoked");
  });

  await t.test("two-step sign-in is set up and then asked for", async (t) => {
    const { page, inspect } = await watchedPage(t, browser);
    await visit(page, `${issuer}/account`, "member");
    await inspect("account");
    for (const change of ["password", "email", "delete"]) {
      await page.goto(`${issuer}/account/${change}`);
      await inspect(`account-${change}`);
    }
    await go(page, "Cancel");
    await go(page, "Set up");
    await inspect("totp-enrol");
    const seed = await page.textContent("#seed");
    await page.fill("[name=code]", totp(seed));
    await go(page, "Turn on");
    const [recoveryCode] = (await page.textContent("#recovery-codes")).split("\n");
    await inspect("totp-codes");
    await go(page, "I have saved them");
    await go(page, "Manage");
    await inspect("totp-manage");

    for (const code of [() => totp(seed, 1), () => recoveryCode]) {
      await go(page, "Sign out");
      await signIn(page, "member");
      await inspect("totp-sign-in");
      await page.getByLabel("Code").fill(code());
      await go(page, "Sign in");
      assert.equal(page.url(), `${issuer}/keys`);
    }
  });
});
