// The admins' pages, in Chromium. Each one is checked with axe-core, light and wide, dark and narrow.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { PASSWORD, launchChromium, newPage, serve, visit } from "./harness.mjs";
import { go, watch } from "./pages.mjs";

/** 121 tools, of which 60 only read, and all but the blocked one await review. */
function catalog() {
  const nouns = ["album", "clip", "draft", "film", "folder", "image", "note", "preset", "scene", "voice"];
  const verbs = ["get", "list", "search", "add", "edit", "render"];
  const names = nouns.flatMap((noun) => verbs.flatMap((verb) => [`${verb}_${noun}`, `${verb}_${noun}_version`]));
  const entries = names.map((name) => `${name} = { level = "create", awaits_review = true }`);
  return ["[actions]", ...entries, 'close_studio = { blocked = "account.delete" }'].join("\r\n");
}

test("the admins' pages", async (t) => {
  const service = await serve(t);
  await service.addUser("admin", "--admin");
  await service.addUser("member");
  const browser = await launchChromium(t);
  const page = await newPage(t, browser);
  const inspect = watch(page, "admin-");
  const open = (path) => visit(page, service.issuer + path, "admin");
  const notice = () => page.getByRole("status").innerText();
  const newKey = (name, ...options) =>
    service.cli(["key", "create", "--user", "member", "--resource", "studio", "--scope", "read", "--name", name, ...options]);
  let login;

  async function outcome(token, action) {
    const headers = { authorization: `Basic ${btoa(login)}`, "content-type": "application/json" };
    const response = await fetch(`${service.issuer}/v1/check`, { method: "POST", headers, body: JSON.stringify({ token, action }) });
    const answer = await response.json();
    return answer.allowed ? "allowed" : answer.reason;
  }

  await t.test("the empty overview leads to a first resource and its catalog", async () => {
    await open("/admin");
    await inspect("overview-empty");
    await go(page, "Add a resource");
    await page.fill("[name=name]", "studio");
    await page.check("[name=kind][value=uri]");
    await page.check("[name=access][value=create]");
    await page.fill("[name=address]", "studio.example");
    await go(page, "Add the resource");
    assert.equal(await page.locator(":focus[aria-invalid]").getAttribute("name"), "address");
    await inspect("resource-new");
    await page.fill("[name=address]", "https://studio.example/mcp");
    await go(page, "Add the resource");
    await inspect("resource-secret");
    login = (await page.innerText("#snippet-1")).match(/CLIENT_ID=(\S+)\s.*CLIENT_SECRET=(\S+)/).slice(1).join(":");

    await go(page, "Next: list its tools");
    await inspect("tools-empty");
    await go(page, "Import a file");
    await inspect("import");
    await page.setInputFiles("[name=file]", { name: "studio.toml", mimeType: "text/plain", buffer: Buffer.from(catalog()) });
    await go(page, "Import");
    assert.match(await notice(), /121 tools/);
  });

  await t.test("many tools are edited at once, with and without JavaScript", async (t) => {
    const { key } = await newKey("Laptop", "--expires", "5d");
    assert.equal(await outcome(key, "search_voice"), "insufficient_scope");
    const plain = await newPage(t, browser, { javaScriptEnabled: false });
    await visit(plain, `${service.issuer}/admin/resources/studio/tools`, "admin");
    await plain.fill("#field-q", "get_ list_ search_");
    await go(plain, "Filter");
    await plain.getByLabel("All 60 that match").check();
    await plain.selectOption("[name=level]", "read");
    await go(plain, "Save as reviewed");
    assert.equal(await outcome(key, "search_voice"), "allowed");
    assert.equal(await outcome(key, "edit_voice"), "insufficient_scope");

    await open("/admin/resources/studio/tools?q=render_film");
    await page.getByLabel("Select all on this page").check();
    await page.fill("[name=toolset]", "film");
    await page.fill("[name=price]", "40");
    await Promise.all([page.waitForEvent("load"), page.press("[name=price]", "Enter")]);
    assert.match(await notice(), /Saved 2 tools/);
    await open("/admin/resources/studio/tools?q=film+close");
    await inspect("tools");
    const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: "Export" }).click()]);
    assert.match(readFileSync(await download.path(), "utf8"), /render_film]\nlevel = "create"\ntoolset = "film"\nprice = 40/);
  });

  await t.test("a leaked key is found and revoked, and is never in a URL", async () => {
    const [leaked, other] = [await newKey("Build server"), await newKey("Notebook")];
    const urls = [];
    page.on("request", (request) => urls.push(request.url()));
    await open("/admin/credentials");
    await page.getByLabel("Find a leaked key").fill(`Authorization: Bearer ${leaked.key}`);
    await go(page, "Find");
    await inspect("credential-found");
    assert.equal(await outcome(leaked.key, "get_film"), "allowed");
    await go(page, "Revoke Build server");
    assert.equal(await outcome(leaked.key, "get_film"), "revoked");
    assert.equal(await outcome(other.key, "get_film"), "allowed");
    assert(urls.length > 2 && !urls.some((url) => url.includes("vk_key_")));

    await go(page, "Clear");
    await inspect("credentials");
    await page.getByLabel("Select all on this page").check();
    await go(page, "Revoke 2 selected");
    await inspect("revoke-selection");
    await go(page, "Revoke them");
    assert.equal(await outcome(other.key, "get_film"), "revoked");
  });

  await t.test("ticks last from page to page, and the button is in view and counts them", async () => {
    const keys = [];
    for (let made = 0; made < 52; made += 4) keys.push(...(await Promise.all([0, 1, 2, 3].map(() => newKey("Same")))));
    keys.sort((a, b) => (a.id < b.id ? 1 : -1));
    const box = ({ id }) => page.locator(`[type=checkbox][value=${id}]`);
    const button = page.locator("#selection button").first();
    await open("/admin/credentials?state=active");
    await box(keys[0]).check();
    await box(keys[1]).check();
    assert.equal(await button.innerText(), "Revoke 2 selected");
    assert(await button.evaluate((element) => scrollY < 500 && element.getBoundingClientRect().bottom <= innerHeight));
    await go(page, "Next page");
    await box(keys[51]).check();
    assert.equal(await page.innerText("[data-elsewhere]"), "2 not on this page");
    await inspect("credentials-ticked");
    await go(page, "Revoke 3 selected");
    await go(page, "Cancel");
    await go(page, "First page");
    assert(await box(keys[1]).isChecked());
    await go(page, "Revoke 3 selected");
    const ticked = [keys[0], keys[1], keys[51]];
    const named = (await page.locator("li").allInnerTexts()).map((item) => item.match(/vk_key_…(\w{4})/)[1]);
    assert.deepEqual(named, ticked.map(({ key }) => key.slice(-4)));
    await go(page, "Revoke them");
    for (const { key } of ticked) assert.equal(await outcome(key, "get_film"), "revoked");
    assert.equal(await button.innerText(), "Revoke selected");

    await box(keys[2]).check();
    await open("/admin/credentials?state=revoked");
    await go(page, "Revoke 1 selected");
    assert.equal(await outcome(keys[2].key, "get_film"), "allowed");
    await go(page, "Cancel");
    await page.getByRole("button", { name: "Untick all" }).click();
    assert.equal(await button.innerText(), "Revoke selected");

    await page.getByLabel("Find a leaked key").fill(`old=${keys[2].key}\nnew=${keys[3].key}`);
    await go(page, "Find");
    assert.equal(await page.locator("#found li").count(), 2);
    await inspect("found");
  });

  await t.test("an invited person chooses a password and is signed in", async (t) => {
    await open("/admin/users");
    await go(page, "Add a user");
    await inspect("user-new");
    await page.fill("[name=username]", "editor");
    await page.fill("[name=email]", "editor@example.com");
    await go(page, "Add the user");
    await inspect("user-link");
    const editor = await newPage(t, browser);
    await editor.goto(await page.innerText("#link"));
    await editor.fill("[name=password]", PASSWORD);
    await Promise.all([editor.waitForEvent("load"), editor.press("[name=password]", "Enter")]);
    assert.match(await editor.innerText(".whoami"), /editor/);
    await go(page, "Done");
    assert.match(await page.innerText("h1"), /editor Active/);
    await inspect("user");
  });

  await t.test("every other page is sound", async () => {
    await newKey("Demo", "--expires", "2d");
    const metadata = JSON.stringify({ client_name: "Flows", redirect_uris: ["http://flows.example/callback"] });
    await fetch(`${service.issuer}/register`, { method: "POST", headers: { "content-type": "application/json" }, body: metadata });
    await open("/admin/clients/new");
    await inspect("client-new");
    await page.fill("[name=name]", "Nightly export");
    await page.selectOption("[name=resource]", "studio");
    await go(page, "Add the client");
    await inspect("client");
    await open("/admin/resources/studio/access");
    await page.fill("#field-user", "editor");
    await go(page, "Save the exception");
    await inspect("access");
    await open("/admin/new-resource");
    await page.fill("[name=name]", "files");
    await page.fill("[name=address]", `${service.issuer}/no-server-here`);
    await go(page, "Add the resource");
    await inspect("resource-gateway");

    const paths = ["", "/resources", "/resources/studio", "/resources/files/settings", "/resources/studio/rotate"];
    paths.push("/resources/studio/delete", "/clients", "/clients/pin", "/users", "/audit", "/settings", "/failures");
    for (const path of paths) {
      await open(`/admin${path}`);
      await inspect(path.slice(1).replaceAll("/", "-") || "overview");
    }
  });
});
