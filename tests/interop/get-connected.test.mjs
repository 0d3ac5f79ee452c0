// A member copies a server's address from "Get connected", and the official client signs in with it and calls.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { HERE, consent, defer, launchChromium, newPage, serve, temporaryFolder, visit } from "./harness.mjs";
import { redirectUri } from "./mocks.mjs";
import { go, watch } from "./pages.mjs";

/** Returns a client that the person has allowed in `tab`. */
async function signedInClient(t, url, tab) {
  const [redirectUrl, held] = [await redirectUri(t), {}];
  const authProvider = {
    redirectUrl,
    clientMetadata: { client_name: "Desk assistant", redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
    clientInformation: () => held.client,
    saveClientInformation: (client) => (held.client = client),
    tokens: () => held.tokens,
    saveTokens: (tokens) => (held.tokens = tokens),
    codeVerifier: () => held.verifier,
    saveCodeVerifier: (verifier) => (held.verifier = verifier),
    redirectToAuthorization: async (link) => (held.callback = await consent(tab, link, "member")),
  };
  const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
  const [first, client] = [transport(), new Client({ name: "interop", version: "0" })];
  await assert.rejects(new Client({ name: "interop", version: "0" }).connect(first), UnauthorizedError);
  await first.finishAuth(held.callback.searchParams.get("code"));
  await client.connect(transport());
  defer(t, () => client.close());
  return client;
}

test("the page turns to connected at the first call, by itself or on reloading", async (t) => {
  const valetkey = await serve(t);
  const script = join(HERE, "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js");
  for (const name of ["files", "handbook"]) {
    await valetkey.cli(["resource", "add", name, "--", process.execPath, script, temporaryFolder(t)]);
  }
  await valetkey.addUser("member");
  const browser = await launchChromium(t);
  const [page, plain] = [await newPage(t, browser), await newPage(t, browser, { javaScriptEnabled: false })];
  const inspect = watch(page, "connect-");
  const progress = (tab, server = "files") => tab.locator(`[data-server=${server}] .progress`);
  for (const tab of [plain, page]) await visit(tab, `${valetkey.issuer}/connect`, "member");
  await inspect("claude");
  await go(page, "n8n");
  await inspect("n8n");
  for (const tab of [plain, page]) await go(tab, "Cursor");
  assert.equal(await progress(page).innerText(), "Not connected");

  const client = await signedInClient(t, await page.innerText("#url-1"), await newPage(t, browser));
  await client.listTools();
  await progress(page).getByText("Almost there").waitFor();
  assert(!(await client.callTool({ name: "list_allowed_directories", arguments: {} })).isError);
  await progress(page).getByText("Connected", { exact: true }).waitFor();
  assert.equal(await progress(page, "handbook").innerText(), "Not connected");
  await inspect("connected");

  assert.equal(await progress(plain).innerText(), "Not connected");
  await go(plain, "Check again");
  for (const tab of [page, plain]) assert.equal(await progress(tab).innerText(), "Connected Desk assistant");
});
