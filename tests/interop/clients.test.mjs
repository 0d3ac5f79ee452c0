// Real MCP clients, given only a server's URL, get in and stay in.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { HERE, consent, freePort, launchChromium, newPage } from "./harness.mjs";
import { python, serve, start, temporaryFolder } from "./harness.mjs";
import { documentHost, refreshGate } from "./mocks.mjs";

const PARALLEL = 10;
const SHORT_LIFETIME_SECONDS = 5;

const node = (file) => () => [process.execPath, join(HERE, "clients", file)];
const pythonScript = (file) => () => [python(), join(HERE, "clients", file)];
const CLIENTS = {
  "TypeScript SDK 1.x": node("typescript-1.mjs"),
  "TypeScript SDK 2.x": node("typescript-2.mjs"),
  "Python SDK": pythonScript("python_sdk.py"),
  "Rust SDK": buildRustClient,
  fastmcp: pythonScript("fastmcp_client.py"),
  "mcp-remote": node("mcp-remote.mjs"),
  Inspector: node("inspector.mjs"),
};

function buildRustClient() {
  const name = "interop-rust-client";
  // With `--workspace`, it takes the dependencies that were built for the service.
  const command = ["build", "--locked", "--workspace", "--bin", name, "--message-format=json-render-diagnostics"];
  const options = { cwd: HERE, encoding: "utf8", maxBuffer: Infinity };
  const output = execFileSync("cargo", command, options);
  const messages = output.trim().split("\n").map((line) => JSON.parse(line));
  return [messages.find((message) => message.target?.name === name).executable];
}

/** Registers and starts an MCP server, and returns its URL. */
async function startServer(t, valetkey) {
  const port = await freePort();
  const uri = `http://127.0.0.1:${port}/mcp`;
  const added = await valetkey.cli(["resource", "add", "studio", "--uri", uri, "--access", "create"]);
  const env = {
    ISSUER: valetkey.issuer,
    RESOURCE_URI: added.uri,
    CLIENT_ID: added.client_id,
    CLIENT_SECRET: added.client_secret,
  };
  await start(t, [python(), join(HERE, "servers/introspecting.py")], { env }).waitForPort(port);
  return added.uri;
}

function startClient(t, command, env = {}) {
  const opened = join(temporaryFolder(t), "urls");
  writeFileSync(opened, "");
  // With no desktop to ask, xdg-open uses BROWSER.
  const noDesktop = { DISPLAY: "", WAYLAND_DISPLAY: "", XDG_CURRENT_DESKTOP: "X-Generic" };
  const browser = { BROWSER: join(HERE, "clients/browser"), OPENED_URLS: opened };
  const program = start(t, command, { env: { ...noDesktop, ...browser, ...env } });
  const openedUrls = () => readFileSync(opened, "utf8").split("\n").filter(Boolean);
  return {
    openedUrls,
    nextUrl: () => program.until("opening the browser", () => openedUrls()[0]),
    async answers() {
      assert.equal(await program.exitCode(), 0, program.output());
      return program.output().match(/\w+ may [a-z ]+\./g);
    },
  };
}

test("a client that registers itself", async (t) => {
  const [gate, port] = [await refreshGate(t), await freePort()];
  gate.target = `http://127.0.0.1:${port}`;
  const valetkey = await serve(t, ["--listen", `127.0.0.1:${port}`, "--issuer", gate.origin]);
  await valetkey.addUser("member");
  const url = await startServer(t, valetkey);
  const browser = await launchChromium(t);
  const setLifetime = (span) => valetkey.text(["settings", "set", "access_token_lifetime", span]);

  for (const [name, prepare] of Object.entries(CLIENTS)) {
    await t.test(`${name} signs in, calls a tool and survives ten parallel refreshes`, async (t) => {
      const [command, folder] = [[...prepare(), url], temporaryFolder(t)];
      const env = { CALLBACK_PORT: await freePort() };
      await setLifetime(`${SHORT_LIFETIME_SECONDS}s`);
      const first = startClient(t, [...command, folder], env);
      await consent(await newPage(t, browser), await first.nextUrl(), "member", "create");
      assert.deepEqual(await first.answers(), ["member may read create."]);

      // Ten copies of one installation hold the same refresh token, and share no lock.
      await setLifetime("15m");
      await sleep((SHORT_LIFETIME_SECONDS + 1) * 1000);
      const copies = Array.from({ length: PARALLEL }, () => temporaryFolder(t));
      for (const copy of copies) cpSync(folder, copy, { recursive: true });
      const refreshes = gate.gather(t, PARALLEL);
      const again = startClient(t, [...command, ...copies], env);
      assert.deepEqual(await again.answers(), Array(PARALLEL).fill("member may read create."));
      assert.deepEqual(again.openedUrls(), []);

      const [{ sent, refresh_token: successor }] = refreshes;
      assert(successor && successor !== sent);
      assert.deepEqual(
        refreshes.map((refresh) => [refresh.sent, refresh.status, refresh.refresh_token]),
        Array(PARALLEL).fill([sent, 200, successor]),
      );
    });
  }
});

test("a client known by its metadata document", async (t) => {
  const host = await documentHost(t);
  const valetkey = await serve(t, ["--extra-ca-file", host.caFile]);
  await valetkey.addUser("member");
  const url = await startServer(t, valetkey);
  const browser = await launchChromium(t);

  for (const name of ["TypeScript SDK 1.x", "TypeScript SDK 2.x", "Python SDK"]) {
    await t.test(`${name} signs in without registering`, async (t) => {
      const documentUrl = host.publish(`/${name.replaceAll(" ", "-")}.json`, (client_id) => ({
        client_id,
        client_name: `Published ${name}`,
        redirect_uris: ["http://127.0.0.1/callback", "http://127.0.0.1/cimd/callback"],
        grant_types: ["authorization_code", "refresh_token"],
        token_endpoint_auth_method: "none",
      }));
      const command = [...CLIENTS[name](), url, temporaryFolder(t)];
      const client = startClient(t, command, { CLIENT_METADATA_URL: documentUrl });
      const page = await newPage(t, browser);
      const clientIds = new Set();
      page.on("request", (request) => clientIds.add(new URL(request.url()).searchParams.get("client_id")));
      await consent(page, await client.nextUrl(), "member");
      assert.deepEqual(await client.answers(), ["member may read."]);
      assert.deepEqual([...clientIds].filter(Boolean), [documentUrl]);
    });
  }
});
