// Double clicks in Chromium over a slow line, with and without JavaScript.

import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { PASSWORD, freePort, launchChromium, newPage, serve, signIn, visit } from "./harness.mjs";
import { listen } from "./mocks.mjs";
import { go, totp } from "./pages.mjs";

const DELAY_MS = 300;
const DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code";

/** A proxy that delays the answers to forms. Like any other, it hangs up on the service when the browser does. */
async function slowLine(t, port) {
  const line = { forms: 0, onForm: undefined, clicked: undefined };
  line.origin = await listen(t, async (request, response) => {
    try {
      const { method, headers, url: path } = request;
      const body = await buffer(request);
      const onward = http.request({ host: "127.0.0.1", port, method, headers, path, agent: false }).end(body);
      response.on("close", () => onward.destroy());
      if (method === "POST") line.onForm?.(++line.forms);
      const [answer] = await once(onward, "response");
      const content = await buffer(answer);
      // On a busy machine the second click can be late, and must still come before the answer.
      if (method === "POST") await Promise.all([sleep(DELAY_MS), line.clicked]);
      response.writeHead(answer.statusCode, answer.rawHeaders).end(content);
    } catch (error) {
      response.destroy(error);
    }
  });
  return line;
}

test("a double click has the result of one click", async (t) => {
  const port = await freePort();
  const line = await slowLine(t, port);
  const valetkey = await serve(t, ["--listen", `127.0.0.1:${port}`, "--issuer", line.origin]);
  const { issuer } = valetkey;
  const browser = await launchChromium(t);
  await valetkey.cli(["resource", "add", "studio", "--uri", "https://studio.example/mcp"]);
  const post = async (path, init) => (await fetch(issuer + path, { method: "POST", ...init })).json();

  for (const javaScriptEnabled of [true, false]) {
    const [admin, guest] = ["admin", "guest"].map((name) => `${name}-${javaScriptEnabled}`);
    await valetkey.addUser(admin, "--admin");

    async function doubleClick(page, name) {
      const button = page.getByRole("button", { name, exact: true });
      await button.scrollIntoViewIfNeeded();
      const { x, y, width, height } = await button.boundingBox();
      const [first, second] = [Promise.withResolvers(), Promise.withResolvers()];
      const onForm = (count) => (count === 1 ? first : second).resolve();
      Object.assign(line, { forms: 0, onForm, clicked: second.promise });
      const loaded = page.waitForEvent("load");
      const click = (clickCount) => Promise.all([page.mouse.down({ clickCount }), page.mouse.up({ clickCount })]);
      await page.mouse.move(x + width / 2, y + height / 2);
      await click(1);
      await first.promise;
      await click(2);
      if (javaScriptEnabled) second.resolve();
      await loaded;
      assert.equal(line.forms, javaScriptEnabled ? 1 : 2, name);
    }

    await t.test(`${javaScriptEnabled ? "with" : "without"} JavaScript`, async (t) => {
      const page = await newPage(t, browser, { javaScriptEnabled });
      await visit(page, `${issuer}/admin/users/new`, admin);
      await page.fill("[name=username]", guest);
      await doubleClick(page, "Add the user");
      const [link] = (await page.textContent("main")).match(/http\S+token=vk_link_[0-9a-f]+/);

      const metadata = { client_name: "Terminal", grant_types: [DEVICE_GRANT], token_endpoint_auth_method: "none" };
      const asJson = { headers: { "content-type": "application/json" }, body: JSON.stringify(metadata) };
      const { client_id } = await post("/register", asJson);
      const { device_code, user_code } = await post("/device_authorization", { body: new URLSearchParams({ client_id }) });
      await valetkey.cli(["user", "access", admin, "studio", "read"]);
      await page.goto(`${issuer}/device?user_code=${user_code}`);
      await doubleClick(page, "Allow");
      assert.match(await page.textContent("[role=status]"), /Terminal is connected/);
      const body = new URLSearchParams({ grant_type: DEVICE_GRANT, client_id, device_code });
      assert.equal((await post("/token", { body })).scope, "read");

      await page.context().clearCookies();
      await page.goto(link);
      await page.fill("[name=password]", PASSWORD);
      await doubleClick(page, "Set password");
      assert.equal(page.url(), `${issuer}/keys`);

      await page.goto(`${issuer}/account/two-step`);
      const seed = await page.textContent("#seed");
      await page.reload();
      await page.fill("[name=code]", totp(seed));
      await doubleClick(page, "Turn on");
      const [recoveryCode] = (await page.textContent("#recovery-codes")).split("\n");

      await go(page, "I have saved them");
      await doubleClick(page, "Sign out");
      await signIn(page, guest);
      await page.fill("[name=code]", recoveryCode);
      await doubleClick(page, "Sign in");
      assert.equal(page.url(), `${issuer}/keys`);
    });
  }
});
