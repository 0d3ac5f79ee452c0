// Passkeys in Chromium, with its virtual authenticator.

import assert from "node:assert/strict";
import { test } from "node:test";
import { launchChromium, newPage, serve, signIn, visit } from "./harness.mjs";
import { go, watch } from "./pages.mjs";

/** Plugs in a security key with a PIN, which is touched whenever it is asked. */
async function plugIn(page) {
  const cdp = await page.context().newCDPSession(page);
  await cdp.send("WebAuthn.enable");
  const options = { protocol: "ctap2", transport: "usb", hasResidentKey: true, hasUserVerification: true, isUserVerified: true };
  const { authenticatorId } = await cdp.send("WebAuthn.addVirtualAuthenticator", { options });
  const send = (command, more) => cdp.send(`WebAuthn.${command}`, { authenticatorId, ...more });
  return { credentials: async () => (await send("getCredentials")).credentials, clear: () => send("clearCredentials") };
}

const shows = (page, text) => page.getByText(text).first().waitFor();
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

const leaveOpenForAnHour = (page) =>
  page.evaluate(() => {
    const later = Date.now() + 3_600_000;
    Date.now = () => later;
  });

async function addPasskey(page, name) {
  await page.getByLabel("Name").fill(name);
  await Promise.all([page.waitForEvent("load"), page.getByLabel("Name").press("Enter")]);
}

test("a passkey is added, signs in, approves, and is lost", async (t) => {
  const valetkey = await serve(t);
  const origin = valetkey.issuer.replace("127.0.0.1", "localhost");
  await valetkey.addUser("admin", "--admin");
  const studio = await valetkey.cli(["resource", "add", "studio", "--uri", "https://studio.example/mcp"]);
  const { key } = await valetkey.cli(["key", "create", "--resource", "studio", "--user", "admin", "--scope", "create"]);
  function render(amount) {
    const body = { token: key, action: "render", arguments: {}, cost: { items: [{ label: "Film", amount }] } };
    return valetkey.post("/v1/check", body, { authorization: `Basic ${btoa(`${studio.client_id}:${studio.client_secret}`)}` });
  }
  const browser = await launchChromium(t);
  const page = await newPage(t, browser);
  const [inspect, securityKey] = [watch(page, "passkeys-"), await plugIn(page)];
  let codes;

  await t.test("the default issuer is an IP address, and leads to localhost", async () => {
    await visit(page, `${valetkey.issuer}/account/passkeys/new`, "admin");
    await shows(page, "Passkeys work only at");
    await inspect("elsewhere");
    await go(page, origin);
    await signIn(page, "admin");
    assert.equal(page.url(), `${origin}/account/passkeys/new`);
  });

  await t.test("adding the first gives recovery codes, and a device holds only one", async () => {
    await inspect("new");
    await addPasskey(page, "Security key");
    codes = (await page.textContent("#recovery-codes")).split("\n");
    await inspect("codes");
    await go(page, "I have saved them");
    await inspect("account");
    const held = await securityKey.credentials();
    assert.deepEqual(held.map((it) => [it.rpId, it.isResidentCredential]), [["localhost", true]]);
    await go(page, "Rename Security key");
    await inspect("rename");
    await page.goto(`${origin}/account/passkeys/new`);
    await page.getByLabel("Name").fill("Again");
    await press(page, "Add the passkey");
    await shows(page, "already has a passkey");
  });

  await t.test("it signs in alone, as the second step, and again", async () => {
    await page.goto(`${origin}/keys`);
    await go(page, "Sign out");
    await inspect("login");
    await go(page, "Sign in with a passkey");
    await go(page, "Sign out");
    await signIn(page, "admin");
    await inspect("second-step");
    await go(page, "Use a passkey");
    await page.goto(`${origin}/login?next=/keys`);
    await inspect("fresh");
    await go(page, "Confirm with a passkey");
    assert.equal(page.url(), `${origin}/keys`);
  });

  await t.test("a page that has been open for long fetches a new challenge", async () => {
    await page.goto(`${origin}/login?next=/keys`);
    const shown = await page.inputValue("[name=passkey_challenge]");
    await leaveOpenForAnHour(page);
    const sent = page.waitForRequest((request) => request.method() === "POST");
    await go(page, "Confirm with a passkey");
    assert.notEqual(new URLSearchParams((await sent).postData()).get("passkey_challenge"), shown);
    assert.equal(page.url(), `${origin}/keys`);
  });

  await t.test("one that has outlived its session leads to the sign-in, and leaves the device alone", async () => {
    await page.goto(`${origin}/account/passkeys/new`);
    await page.context().clearCookies({ name: "valetkey_session" });
    await leaveOpenForAnHour(page);
    const before = await securityKey.credentials();
    await addPasskey(page, "Late");
    assert.equal(new URL(page.url()).pathname, "/login");
    assert.deepEqual(await securityKey.credentials(), before);
    await go(page, "Sign in with a passkey");
    assert.equal(await page.getByLabel("Name").inputValue(), "Late");
  });

  await t.test("it allows an expensive call, and raises the amount", async () => {
    await valetkey.cli(["settings", "set", "passkey_above", "50"]);
    await valetkey.cli(["settings", "set", "price_unit", "credits"]);
    await page.goto(`${origin}/approvals/${(await render(400)).approval.id}`);
    await inspect("approval");
    await go(page, "Allow with a passkey, for 400 credits");
    assert.equal((await render(400)).allowed, true);
    await page.goto(`${origin}/admin/passkey-above?to=100`);
    await inspect("raise");
    await go(page, "Save");
    assert.deepEqual(await valetkey.cli(["settings", "show", "passkey_above"]), { passkey_above: "100" });
  });

  await t.test("without it, a click allows nothing, and denies", async () => {
    await securityKey.clear();
    await page.goto(`${origin}/approvals/${(await render(500)).approval.id}`);
    await press(page, "Allow with a passkey, for 500 credits");
    await shows(page, "No passkey was used");
    await inspect("approval-cancelled");
    assert.equal((await render(500)).allowed, false);
    await go(page, "Deny");
    await shows(page, "Nothing was done or charged");
  });

  await t.test("without JavaScript, a recovery code signs in", async () => {
    const plain = await newPage(t, browser, { javaScriptEnabled: false });
    await visit(plain, `${origin}/keys`, "admin");
    await go(plain, "Use a passkey");
    await shows(plain, "A passkey needs JavaScript");
    await plain.getByLabel("Recovery code").fill(codes[0]);
    await go(plain, "Sign in");
    assert.equal(plain.url(), `${origin}/keys`);
  });

  await t.test("after the operator's reset, the approval leads to a new passkey and back", async () => {
    await valetkey.cli(["user", "reset-passkeys", "admin"]);
    await visit(page, `${origin}/approvals/${(await render(600)).approval.id}`, "admin");
    await inspect("approval-without");
    await go(page, "Add a passkey");
    await addPasskey(page, "Spare");
    await go(page, "I have saved them");
    await go(page, "Allow with a passkey, for 600 credits");
    assert.equal((await render(600)).allowed, true);
    await page.goto(`${origin}/account`);
    await go(page, "Remove Spare");
    await inspect("remove");
    await go(page, "Remove");
    await shows(page, "Your passkey is removed");
  });
});
