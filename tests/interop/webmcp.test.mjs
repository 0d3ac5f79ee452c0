// The console's tools in Chromium's own WebMCP, called as its assistant calls them: through the DevTools protocol.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { LEGACY, connect } from "./callers.mjs";
import { HERE, PATIENCE_MS, launchChromium, newPage, serve, temporaryFolder, visit } from "./harness.mjs";
import { go, watch } from "./pages.mjs";

const READING = ["explain_refusal", "list_approvals", "list_calls", "list_credentials", "show_credential"];
const FILLING = ["fill_key_form", "fill_revoke_form"];

async function assistantOf(page) {
  const session = await page.context().newCDPSession(page);
  const [known, answers] = [new Map(), new Map()];
  const answerTo = (id) => answers.get(id) ?? answers.set(id, Promise.withResolvers()).get(id);
  session.on("WebMCP.toolsAdded", ({ tools }) => tools.forEach((tool) => known.set(tool.name, tool)));
  session.on("WebMCP.toolResponded", (answer) => answerTo(answer.invocationId).resolve(answer));
  await session.send("WebMCP.enable");

  // A page whose policy forbids tools has none.
  const offered = () => page.evaluate(() => document.modelContext.getTools().then((tools) => tools.length, () => 0));
  async function call(toolName, input = {}) {
    for (const deadline = Date.now() + PATIENCE_MS; (await offered()) < READING.length + FILLING.length; ) {
      assert(Date.now() < deadline, `${page.url()} does not offer every tool`);
    }
    const { frameTree } = await session.send("Page.getFrameTree");
    const { invocationId } = await session.send("WebMCP.invokeTool", { frameId: frameTree.frame.id, toolName, input });
    const { status, output, exception } = await answerTo(invocationId).promise;
    assert.equal(status, "Completed", exception?.description);
    return output;
  }
  /** For a tool that leads to another page. */
  const callAndFollow = async (...args) => (await Promise.all([call(...args), page.waitForEvent("load")]))[0];
  return { known, offered, call, callAndFollow };
}

test("an assistant in the browser reads and fills in, and the person presses the button", async (t) => {
  const valetkey = await serve(t);
  const script = join(HERE, "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js");
  const folder = temporaryFolder(t);
  const { uri } = await valetkey.cli(["resource", "add", "files", "--", process.execPath, script, folder]);
  await valetkey.addUser("member");
  const terms = ["--resource", "files", "--scope", "read", "--name", "Old report"];
  const { id, key } = await valetkey.cli(["key", "create", "--user", "member", ...terms]);
  const caller = await connect(t, LEGACY, uri, key);
  await caller.refusal("write_file", { path: join(folder, "a.md"), content: "a" });

  const page = await newPage(t, await launchChromium(t, ["--enable-features=WebMCP"]));
  const [inspect, requests] = [watch(page, "webmcp-"), []];
  const { known, offered, call, callAndFollow } = await assistantOf(page);
  await visit(page, `${valetkey.issuer}/applications`, "member");
  assert(await page.evaluate(() => "modelContext" in document), "this Chromium has no WebMCP; use a newer one");
  page.on("request", (request) => requests.push(request));
  const posts = () => requests.filter((it) => it.method() !== "GET" && !it.postData().includes("preview=live"));

  await t.test("it finds a key, reads its activity and explains its refusal", async () => {
    const { records } = await call("list_credentials", { search: "report" });
    assert.deepEqual(records.map((record) => [record.id, record.untrusted.name]), [[id, "Old report"]]);
    assert.equal((await call("show_credential", { id })).calls_refused, 1);
    assert.equal((await call("list_calls", { credential: id })).records[0].untrusted.action, "write_file");
    assert.equal((await call("explain_refusal", { id })).now.reason, "insufficient_scope");
    assert.deepEqual(await call("list_approvals"), { records: [] });
    assert.equal((await call("show_credential", { name: "report" })).error, "invalid_arguments");

    assert.deepEqual([...known.keys()].sort(), [...READING, ...FILLING].sort());
    for (const [name, { annotations }] of known) {
      assert.deepEqual([annotations.readOnly, annotations.untrustedContent], [READING.includes(name), true], name);
    }
  });

  await t.test("a pasted key never leaves the browser", async () => {
    const before = requests.length;
    assert.equal((await call("list_credentials", { search: `Bearer ${key}` })).error, "invalid_arguments");
    await call("list_approvals");
    assert.deepEqual(requests.slice(before).map((it) => new URL(it.url()).pathname), ["/webmcp/list_approvals"]);
  });

  await t.test("it fills in the key form from another page, and then beside what the person has typed", async () => {
    assert.match((await callAndFollow("fill_key_form", { name: "New report", expires: "7 days" })).notice, /no key is made/);
    assert.equal(await page.inputValue("[name=name]"), "New report");
    assert(await page.isVisible("#filled"));

    await page.goto(`${valetkey.issuer}/keys/new`);
    await page.fill("[name=name]", "Mine");
    assert(await page.isHidden("#filled"));
    await call("fill_key_form", { level: "create", rate: 30 });
    await page.locator("#preview").getByText("write_file").waitFor();
    assert(await page.isVisible("#filled"));
    assert(await page.isVisible("[name=rate]"), "a limit that it has set is not folded away");
    assert.deepEqual([await page.inputValue("[name=name]"), await page.inputValue("[name=rate]")], ["Mine", "30"]);
    await inspect("key-form");
    await page.fill("[name=only]", "path=/srv");
    await call("fill_key_form", { only: [] });
    assert.deepEqual([await page.inputValue("[name=only]"), await page.inputValue("[name=rate]")], ["", "30"]);
    assert.deepEqual(posts(), []);
  });

  await t.test("the page that shows the key has no tools", async () => {
    await go(page, "Create key");
    assert.match(await page.innerText("#key"), /^vk_key_/);
    await page.waitForLoadState("networkidle");
    assert.equal(await offered(), 0);
    await go(page, "Done");
  });

  await t.test("it prepares a revocation, which waits for the person", async () => {
    await callAndFollow("fill_revoke_form", { id });
    assert.match(await page.innerText("#filled"), /An assistant suggests revoking Old report/);
    await inspect("revoke-form");
    assert.equal((await call("show_credential", { id })).state, "active");
    await go(page, "Revoke");
    assert.equal((await call("show_credential", { id })).state, "revoked");
    assert.equal(posts().length, 2);
  });

  await t.test("it learns that the session has ended", async () => {
    await page.context().clearCookies();
    assert.equal((await call("list_credentials")).error, "signed_out");
  });
});
