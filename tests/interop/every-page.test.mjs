// Every page that has an address, in German and with an operator's look: axe-core, the keyboard, and no English left.
// The other tests see the pages in English, and those that only answer a form.

import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { HERE, ROOT, launchChromium, newPage, serve, signIn, temporaryFile } from "./harness.mjs";
import { listen, redirectUri } from "./mocks.mjs";
import { CLIENT, identityProvider } from "./openid-provider.mjs";
import { keyboardFaults, watch } from "./pages.mjs";

const CATALOG = `
[actions]
list_media = { level = "read", toolset = "image" }
draw_image = { level = "create", toolset = "image", arguments = { folder = { under = "/srv/drafts" } } }
render_film = { level = "create", toolset = "film", price = 1200 }
close_studio = { blocked = "account.delete" }
`;
const LOGO = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32"><script>document.title = "ran"</script>
<path d="M16 3 30 28H2z" fill="#111"/><circle cx="16" cy="20" r="4" fill="#ffcc00"/></svg>`;
/** Routes that answer a GET with a file, JSON or a redirect. */
const NO_PAGES = /^\/(assets\/|webmcp|language$|$)|(export|\.toml|\.json|callback)$|^\/login\/\{name\}$/;
/** Pages that need a code, a ticket or a provider's answer. The tests of those inspect them. */
const SEEN_ELSEWHERE = [
  "/account/email/confirm",
  "/account/passkeys/{id}",
  "/account/passkeys/{id}/remove",
  "/account/unlink/{name}",
  "/admin/users/{id}/unlink/{name}",
  "/two-step",
];
const ENGLISH = /\b(the|and|is|are|of|with|your|you|this|that|for|from|not|no|has|may|can|ago|key|keys|yet)\b/i;

/** The patterns of the console's routes, from its source. */
function routes() {
  const folder = join(ROOT, "src/console");
  const files = readdirSync(folder, { recursive: true }).filter((file) => file.endsWith(".rs"));
  return files.flatMap((file) => {
    const source = readFileSync(join(folder, file), "utf8");
    const named = (constant) => source.match(`${constant.split(".")[0]}: [^"]*"([^"]+)"`)[1];
    const found = [...source.matchAll(/\.route\(\s*(?:"([^"]+)"|([\w.]+)),\s*(\w+)\(/g)];
    return found.filter(([, , , method]) => method !== "post").map(([, path, constant]) => path ?? named(constant));
  });
}

/** The page's words, without code, and without what it marks as another language. */
function words(page) {
  return page.evaluate(() => {
    const body = document.body.cloneNode(true);
    // The audit log keeps a refusal's cause, and a mail server's description, as it stored them.
    for (const row of body.querySelectorAll(".log tr")) if (/refused|mail\.changed/.test(row.innerHTML)) row.remove();
    for (const other of body.querySelectorAll("code, pre, textarea, [lang]")) other.remove();
    const labels = [...body.querySelectorAll("*")].flatMap((element) =>
      ["aria-label", "title", "placeholder", "data-label"].map((name) => element.getAttribute(name) ?? ""),
    );
    const texts = document.createTreeWalker(body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) labels.push(texts.currentNode.data);
    return [document.title, ...labels].map((text) => text.replace(/\S*[_/.:-]\w\S*|{.*}/g, "").trim());
  });
}

async function furnish(t, valetkey) {
  const { cli, post } = valetkey;
  const command = (line, ...more) => cli([...line.split(" "), ...more]);
  const settings = { display_name: "Beispiel GmbH", accent_color: "#ffcc00", price_unit: "Punkt/Punkte", passkey_above: "5000" };
  for (const name of ["imprint", "privacy", "help"]) settings[`${name}_url`] = `${name}.example`;
  const corp = await identityProvider(t, valetkey);
  const hook = await listen(t, (_, response) => response.end());
  const [studio, invited, client] = await Promise.all([
    command("resource add studio --uri https://studio.example/mcp --access create --catalog", temporaryFile(t, "catalog.toml", CATALOG)),
    command("user add kollege"),
    command("client add Berichte --redirect-uri", await redirectUri(t)),
    command("resource add notizen --access create --user-env TOKEN --", "node", join(HERE, "upstreams/typescript-stdio.mjs")),
    cli(["provider", "add", "corp", "--issuer", corp.issuer, "--client-id", CLIENT.client_id, "--client-secret-stdin"], CLIENT.client_secret),
    command("webhook add chat --url", `${hook}/`),
    valetkey.addUser("admin", "--admin"),
    command("group add Vertrieb"),
    command("logo set", temporaryFile(t, "logo.svg", LOGO)),
    ...Object.entries(settings).map((setting) => command("settings set", ...setting)),
  ]);
  await Promise.all([command("group member add Vertrieb kollege"), command("provider scim corp")]);
  const { key } = await command("key create --user admin --resource studio --scope create --budget 10000 --expires 5d --name Filmassistent");
  const authorization = `Basic ${btoa(`${studio.client_id}:${studio.client_secret}`)}`;
  for (const action of ["list_media", "close_studio", "draw_image", "render_film"]) {
    await post("/v1/check", { token: key, action, arguments: { folder: "/etc" } }, { authorization });
  }
  await post("/register", { client_name: "Abläufe", redirect_uris: ["http://flows.example/back"] });
  const redirect_uri = await redirectUri(t);
  const { client_id } = await post("/register", { client_name: "Assistent", redirect_uris: [redirect_uri], token_endpoint_auth_method: "none" });
  const pkce = { code_challenge: "c".repeat(42) + "A", code_challenge_method: "S256" };
  const request = new URLSearchParams({ client_id, redirect_uri, response_type: "code", resource: studio.uri, ...pkce });
  const invitation = new URL(Object.values(invited).find((value) => String(value).includes("token=")));
  return { invited, client, invitation, consent: `/authorize?${request}` };
}

test("every page is accessible, works by keyboard, and is German for a German", async (t) => {
  const valetkey = await serve(t);
  const { issuer } = valetkey;
  const page = await newPage(t, await launchChromium(t), { locale: "de-DE", timezoneId: "Europe/Berlin" });
  const [inspect, faults] = [watch(page, "de-"), []];
  const unseen = new Set(routes().filter((route) => !NO_PAGES.test(route) && !SEEN_ELSEWHERE.includes(route)));
  assert(unseen.size > 60, `only ${unseen.size} routes were found`);
  const patterns = routes().toSorted((one, other) => one.split("{").length - other.split("{").length);
  const routeOf = (address) => patterns.find((route) => new URL(address, issuer).pathname.match(`^${route.replace(/{\w+}/g, "[^/]+")}$`));

  /** Checks what the tab shows, and returns its links. */
  async function check(name = routeOf(page.url())) {
    unseen.delete(routeOf(page.url()));
    const found = (await words(page)).filter((text) => ENGLISH.test(text)).map((text) => `English: ${text}`);
    await inspect(name.slice(1).replace(/\W+/g, "-")).catch((error) => found.push(...(error.actual?.length ? error.actual : [error.message])));
    await page.setViewportSize({ width: 390, height: 800 });
    found.push(...(await keyboardFaults(page)));
    faults.push(...new Set(found.map((fault) => `${name}: ${fault}`)));
    return page.evaluate(() => [...document.links].map((link) => link.href).filter((href) => href.startsWith(location.origin)));
  }
  async function open(address) {
    const response = await page.goto(new URL(address, issuer).href);
    if (routeOf(page.url()) !== routeOf(address) || !response.ok()) faults.push(`${address}: ${response.status()} at ${page.url()}`);
    unseen.delete(routeOf(address));
    return check();
  }

  await open(await valetkey.setupLink());
  const { invited, client, invitation, consent } = await furnish(t, valetkey);
  await valetkey.cli(["mail", "set", "--url", "smtp://127.0.0.1:9", "--from", "zugang@example.com"]);
  for (const address of [invitation, `/login/corp/invitation${invitation.search}`, "/forgot", "/login"]) await open(address);
  await signIn(page, "admin");

  // Forms lead to these, and no link does.
  const queue = [
    "/keys/new?resource=studio",
    consent,
    "/admin",
    "/device",
    "/end-session",
    "/admin/failures",
    "/admin/passkey-above?to=off",
    ...["totp", "passkeys"].map((what) => `/admin/users/${invited.id}/reset-${what}`),
    `/admin/clients/rotate?id=${client.client_id}`,
    `/admin/clients/keys?id=${client.client_id}`,
    "/admin/resources/studio",
    "/admin/resources/notizen/review",
    "/admin/resources/studio/rules?tool=draw_image",
  ];
  for (const address of queue) if (unseen.has(routeOf(address))) queue.push(...(await open(address)));

  await open("/admin/resources/valetkey/tools");
  await page.goto(`${issuer}/admin/resources/studio/import`);
  await page.fill("[name=catalog]", CATALOG.replace(", price = 1200", ""));
  await Promise.all([page.waitForEvent("load"), page.press("[action$=import] button", "Enter")]);
  await page.waitForSelector("#cautions");
  await check("/catalog-confirm");

  await t.test("a form outlasts its session", async () => {
    await page.goto(`${issuer}/keys/new?resource=studio&name=Monatsbericht&level=create`);
    await page.context().clearCookies({ name: "valetkey_session" });
    await Promise.all([page.waitForEvent("load"), page.press("[name=name]", "Enter")]);
    await signIn(page, "admin");
    await check();
    await Promise.all([page.waitForEvent("load"), page.getByRole("button", { name: "Weiter" }).press("Enter")]);
    assert.match(await page.textContent("#key"), /^vk_key_/);
    await check("/key-shown");
  });

  await t.test("the menu opens by keyboard, and times are the browser's", async () => {
    await page.goto(`${issuer}/keys`);
    assert.match(await page.locator("time").first().getAttribute("title"), /^\d+\. \S+ \d{4}, \d\d:\d\d CES?T$/);
    assert(await page.getByRole("navigation", { name: "Bereiche" }).isHidden());
    await page.getByRole("button", { name: "Menü" }).press("Enter");
    await page.keyboard.press("Tab");
    assert.equal(await page.evaluate(() => document.activeElement.pathname), "/connect");
    await page.keyboard.press("Escape");
    assert.equal(await page.evaluate(() => document.activeElement.className), "menu small");
    await page.keyboard.press("Enter");
    await inspect("menu");
  });

  await t.test("the logo is drawn, and its script does not run when its address is opened", async () => {
    assert(await page.locator("img.logo").evaluate((image) => image.complete && image.naturalWidth > 0));
    // As behind a proxy that drops the other defence.
    await page.route("**/assets/logo", async (route) => {
      const response = await route.fetch();
      await route.fulfill({ response, headers: { ...response.headers(), "content-disposition": "inline" } });
    });
    await page.goto(`${issuer}/assets/logo`);
    assert.deepEqual(await page.evaluate(() => [document.contentType, document.title]), ["image/svg+xml", ""]);
  });

  assert.deepEqual([...faults, ...[...unseen].map((route) => `${route} was not seen`)], []);
});
