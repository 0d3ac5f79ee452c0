// An administrator finds out in Chromium what an assistant did at the filesystem server, through the official clients.

import assert from "node:assert/strict";
import { readFileSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { REVISIONS, connect } from "./callers.mjs";
import { HERE, launchChromium, newPage, serve, temporaryFolder, visit } from "./harness.mjs";
import { go, watch } from "./pages.mjs";

test("what did this assistant read, change and try?", async (t) => {
  const folder = realpathSync(temporaryFolder(t));
  const script = join(HERE, "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js");
  const valetkey = await serve(t);
  await valetkey.addUser("admin", "--admin");
  await valetkey.addUser("member");
  await valetkey.cli(["resource", "add", "files", "--access", "create", "--record-arguments", "on", "--", process.execPath, script, folder]);
  const { key } = await valetkey.cli(["key", "create", "--user", "member", "--resource", "files", "--scope", "create", "--name", "laptop"]);
  for (const revision of REVISIONS) {
    const caller = await connect(t, revision, `${valetkey.issuer}/mcp/files`, key);
    await caller.attempt("create_directory", { path: join(folder, "drafts"), token: "hunter2" });
    await caller.attempt("list_directory", { path: folder });
    await caller.attempt("read_text_file", { path: join(folder, "absent.md") });
    await caller.attempt("delete_account");
    await caller.client.close();
  }

  const browser = await launchChromium(t);
  const page = await newPage(t, browser);
  const inspect = watch(page, "activity-");
  const sentences = () => page.locator("#calls .sentence").allInnerTexts();
  await visit(page, new URL("/admin", valetkey.issuer), "admin");
  await inspect("overview");
  await go(page, "Activity of laptop");
  const who = 'The key "laptop" of member';
  const tried = `${who} tried to call delete_account at files, and was refused: no key or token can ever delete an account.`;
  assert.deepEqual(await sentences(), [tried, tried]);

  await go(page, "Clear");
  await page.getByLabel("User", { exact: true }).fill("Member");
  await page.getByLabel("From (UTC)").fill("yesterday");
  await go(page, "Search");
  const each = [
    tried,
    `${who} called read_text_file at files, and the tool reported an error.`,
    `${who} called list_directory at files.`,
    `${who} called create_directory at files.`,
  ];
  assert.deepEqual(await sentences(), [...each, ...each]);
  await page.getByText("Arguments", { exact: true }).first().click();
  assert.match(await page.locator("pre.arguments").first().innerText(), /drafts",\s+"token": "\[secret\]"/);
  await inspect("everybodys");

  await page.getByLabel("Level").selectOption("Create");
  await go(page, "Search");
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Export CSV").click()]);
  const rows = readFileSync(await download.path(), "utf8").trim().split("\r\n").slice(1);
  assert.deepEqual(rows.map((row) => row.includes('"create_directory"') && !row.includes("hunter2")), [true, true]);

  await go(page, "Users");
  await go(page, "member");
  assert.equal((await sentences()).length, 8);
  await inspect("user");
  await go(page, "Audit log");
  await inspect("audit");
  await go(page, "Overview");
  await go(page, "Revoke laptop");
  assert.equal(await page.locator(".notices").count(), 0);

  const own = await newPage(t, browser);
  await visit(own, new URL("/activity", valetkey.issuer), "member");
  assert.equal(await own.locator("#calls .sentence").count(), 8);
  await watch(own, "activity-")("own");
});
