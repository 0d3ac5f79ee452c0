// Starts the built service and other programs for the Node tests. `harness.py` does the same for Python.
// Whatever takes `t` (a test's context) is cleaned up when that test ends.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

export const HERE = import.meta.dirname;
export const ROOT = join(HERE, "../..");
export const BINARY = process.env.VALETKEY_BIN ?? join(ROOT, "target/debug/valetkey");
export const PASSWORD = "a long phrase for tests only";
// Generous, because it only ends a test that has already failed.
export const PATIENCE_MS = 120_000;
const CHROMIUM_FLAGS = ["background-networking", "component-update", "quic", "sync"].map((name) => `--disable-${name}`);

/** The interpreter that has the current MCP SDK, or with "mcp1" the 1.x SDK. */
export function python(virtualenv = "current") {
  return join(process.env.INTEROP_VENVS ?? join(HERE, ".venvs"), virtualenv, "bin/python");
}

/** For a program whose address must be known before it starts. `ports.py` explains the range and the claim. */
export async function freePort() {
  for (;;) {
    const port = 20_000 + 2 * randomInt(5_000);
    try {
      await once(createServer().listen(port + 1, "127.0.0.1").unref(), "listening");
      const probe = createServer().listen(port, "127.0.0.1");
      await once(probe, "listening");
      await once(probe.close(), "close");
      return port;
    } catch (error) {
      if (error.code !== "EADDRINUSE") throw error;
    }
  }
}

const cleanUps = new WeakMap();

/** Like `t.after`, but last in, first out, so that a program stops before its folder goes. */
export function defer(t, action) {
  if (!cleanUps.has(t)) {
    cleanUps.set(t, []);
    t.after(async () => {
      for (const cleanUp of cleanUps.get(t)) await cleanUp();
    });
  }
  cleanUps.get(t).unshift(action);
}

export function temporaryFolder(t) {
  const folder = mkdtempSync(join(tmpdir(), "valetkey-"));
  defer(t, () => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** A file that is gone when the test ends. */
export function temporaryFile(t, name, text) {
  const path = join(temporaryFolder(t), name);
  writeFileSync(path, text);
  return path;
}

/** Ours, without the variables that could point a test at a developer's real database. */
export function environment(extra = {}) {
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("VALETKEY_"));
  return { ...Object.fromEntries(inherited), ...extra };
}

/** Runs a program until the test ends. */
export function start(t, [file, ...args], { env, cwd } = {}) {
  const child = spawn(file, args, { env: environment(env), cwd });
  let output = "";
  let ended = false;
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding("utf8").on("data", (text) => (output += text));
  child.on("error", (error) => (output += `${error}\n`));
  const exit = new Promise((resolve) => child.on("close", resolve)).finally(() => (ended = true));

  async function until(goal, attempt) {
    for (const deadline = Date.now() + PATIENCE_MS; ; await sleep(50)) {
      const last = ended || Date.now() > deadline;
      const result = await attempt();
      if (result) return result;
      assert(!last, `${file} ${args.join(" ")} never got to ${goal}:\n${output}`);
    }
  }
  async function stop() {
    child.kill();
    const impatience = setTimeout(() => {
      child.kill("SIGKILL");
      // Its own children may hold the pipes, and `close` waits for those.
      for (const pipe of child.stdio) pipe.destroy();
    }, 15_000);
    await exit;
    clearTimeout(impatience);
  }
  defer(t, stop);
  return {
    child,
    stop,
    until,
    output: () => output,
    exitCode: () => until("exiting", () => ended).then(() => exit),
    waitForOutput: (pattern) => until(`printing ${pattern}`, () => output.match(pattern)),
    waitForPort: (port) => until(`listening on port ${port}`, () => accepts(port)),
  };
}

async function accepts(port) {
  const probe = connect(port, "127.0.0.1");
  return once(probe, "connect").then(
    () => Boolean(probe.destroy()),
    () => false,
  );
}

/** Whatever follows `--` belongs to a server's command. */
function withOptions(args, ...options) {
  return args.toSpliced(args.includes("--") ? args.indexOf("--") : args.length, 0, ...options);
}

/** A service of its own, with a free port. Its data folder is empty, unless it is given another node's. */
export async function serve(t, flags = [], env = {}, dataDir = join(temporaryFolder(t), "data")) {
  const listen = flags.includes("--listen") ? [] : ["--listen", "127.0.0.1:0"];
  const program = start(t, [BINARY, "serve", ...listen, "--data-dir", dataDir, ...flags], { env });
  const [, issuer] = await program.waitForOutput(/Issuer: +(\S+)\s/);

  /** Runs a command that must succeed, and returns what a person would see. */
  async function text(args, stdin = "") {
    const options = { env: environment(), timeout: PATIENCE_MS };
    const done = promisify(execFile)(BINARY, withOptions(args, "--data-dir", dataDir), options);
    done.child.stdin.end(stdin);
    return (await done).stdout;
  }
  /** Runs a command that must succeed, and returns its JSON. */
  const cli = async (args, stdin) => JSON.parse(await text(withOptions(args, "--json"), stdin));
  return {
    issuer,
    dataDir,
    program,
    text,
    cli,
    /** Posts JSON to a path, and returns the answer's. */
    async post(path, body, headers) {
      const request = { method: "POST", headers: { "content-type": "application/json", ...headers }, body: JSON.stringify(body) };
      return (await fetch(issuer + path, request)).json();
    },
    addUser: (name, ...options) => cli(["user", "add", name, ...options, "--password-stdin"], PASSWORD),
    setupLink: async () => (await program.waitForOutput(/(http\S+\/setup\?token=\S+)\s/))[1],
  };
}

export async function launchChromium(t, flags = []) {
  const folders = process.env.PATH.split(delimiter);
  const candidates = ["chromium", "chromium-browser"].flatMap((name) => folders.map((folder) => join(folder, name)));
  const executablePath = process.env.CHROMIUM ?? candidates.find(existsSync);
  assert(executablePath, "put chromium on PATH, or set CHROMIUM to the browser's path");
  const browser = await chromium.launch({ executablePath, args: [...CHROMIUM_FLAGS, ...flags] });
  defer(t, () => browser.close());
  return browser;
}

/** A tab with cookies of its own. The options are those of Playwright's `newContext`. */
export async function newPage(t, browser, options = {}) {
  const context = await browser.newContext(options);
  defer(t, () => context.close());
  context.setDefaultTimeout(PATIENCE_MS);
  return context.newPage();
}

/** Fills in the sign-in page that is showing. */
export async function signIn(page, username) {
  await page.fill("[name=username]", username);
  await page.fill("[name=password]", PASSWORD);
  await Promise.all([page.waitForEvent("load"), page.press("[name=password]", "Enter")]);
}

/** Opens a page, and signs in on the way if asked. */
export async function visit(page, url, username) {
  await page.goto(String(url));
  if (new URL(page.url()).pathname === "/login") await signIn(page, username);
}

/**
 * Opens an authorization URL, signs in if asked, allows, and returns the URL that the browser is sent to.
 * The browser goes there, so use a redirect URI of the test's own (`redirectUri` in mocks.mjs).
 */
export async function consent(page, url, username, level) {
  await visit(page, url, username);
  if (level) await page.check(`[name=level][value=${level}]`);
  const [callback] = await Promise.all([
    page.waitForRequest((request) => request.redirectedFrom() !== null),
    page.click("[name=decision][value=allow]"),
  ]);
  return new URL(callback.url());
}
