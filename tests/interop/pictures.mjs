// Takes the two screenshots that are not the tutorial's, with sample data: `node --test tests/interop/pictures.mjs`.

import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { test } from "node:test";
import { ROOT, launchChromium, newPage, serve, temporaryFile, visit } from "./harness.mjs";

const HOUR = 3_600_000;
const CATALOG = `[actions]
list_media = { level = "read" }
list_films = { level = "read" }
draw_image = { level = "create" }
render_film = { level = "create", price = 40 }
`;
const LOGO = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32"><path d="M16 3 30 28H2z" fill="#0a66c2"/>
<circle cx="16" cy="20" r="4" fill="#fff"/></svg>`;

test("the overview, and consent with a company's look", async (t) => {
  const valetkey = await serve(t);
  const { issuer, post } = valetkey;
  const command = (line, ...more) => valetkey.cli([...line.split(" "), ...more]);
  const browser = await launchChromium(t);
  async function picture(name, path, options) {
    const page = await newPage(t, browser, { deviceScaleFactor: 1.5, ...options });
    await visit(page, issuer + path, "admin");
    await page.screenshot({ path: join(ROOT, `docs/images/${name}.png`) });
  }

  await valetkey.addUser("admin", "--admin");
  const studio = await command("resource add studio --uri https://studio.example/mcp --access create --catalog", temporaryFile(t, "catalog.toml", CATALOG));
  const newKey = (expires, name) => command(`key create --user admin --resource studio --scope read --expires ${expires} --name`, name);
  const [{ key }] = [await newKey("3d", "Film assistant"), await newKey("9d", "Nightly report")];
  const authorization = `Basic ${btoa(`${studio.client_id}:${studio.client_secret}`)}`;
  for (const action of ["list_media", "delete_account"]) await post("/v1/check", { token: key, action }, { authorization });
  const database = new DatabaseSync(join(valetkey.dataDir, "valetkey.db"), { timeout: 5_000 });
  const count = database.prepare("INSERT INTO usage_totals (hour, resource_id, allowed, refused) VALUES (?, ?, ?, ?)");
  for (let ago = 1; ago < 24; ago++) {
    const calls = Math.round(1000 + 700 * Math.sin(ago / 3.8 + 3.6) + 60 * Math.sin(ago * 5));
    count.run((Math.floor(Date.now() / HOUR) - ago) * HOUR, studio.client_id, calls, Math.round(calls / (ago === 14 ? 6 : 40)));
  }
  database.close();
  await picture("overview", "/admin", { viewport: { width: 1280, height: 850 } });

  await command("logo set", temporaryFile(t, "logo.svg", LOGO));
  const look = { display_name: "Example GmbH", accent_color: "#0a66c2", imprint_url: "example.com", privacy_url: "example.com" };
  for (const setting of Object.entries(look)) await command("settings set", ...setting);
  const redirect_uri = "https://assistant.example/callback";
  const { client_id } = await command("client add Assistent --public --redirect-uri", redirect_uri);
  const pkce = { code_challenge: `${"c".repeat(42)}A`, code_challenge_method: "S256" };
  const request = new URLSearchParams({ client_id, redirect_uri, response_type: "code", ...pkce });
  await picture("appearance", `/authorize?${request}`, { viewport: { width: 390, height: 1050 }, deviceScaleFactor: 1, locale: "de-DE" });
});
