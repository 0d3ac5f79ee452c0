// Unmodified servers that are a command or speak HTTP+SSE, called by the TypeScript clients in both eras.
// test_commands.py has the Python clients.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, readdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { LEGACY, MODERN, REVISIONS, connect } from "./callers.mjs";
import { HERE, freePort, launchChromium, newPage, python, serve, start, temporaryFolder, visit } from "./harness.mjs";
import { watch } from "./pages.mjs";

const script = (name) => join(HERE, `node_modules/@modelcontextprotocol/server-${name}/dist/index.js`);
const reference = (name, ...args) => [process.execPath, script(name), ...args];

/** A gateway with two users. `upstream` ends the line of `resource add`. */
async function protect(t, ...upstream) {
  const valetkey = await serve(t);
  await valetkey.cli(["resource", "add", "default", ...upstream]);
  return withUsers(valetkey);
}

async function withUsers(valetkey) {
  for (const user of ["ada", "bob"]) await valetkey.addUser(user);
  /** Each caller has a key of its own. */
  async function caller(t, revision, { user = "ada", scope = "create", ...options } = {}) {
    const { key } = await valetkey.cli(["key", "create", "--user", user, "--resource", "default", "--scope", scope]);
    return connect(t, revision, `${valetkey.issuer}/mcp/default`, key, options);
  }
  return { valetkey, caller };
}

/** Options for a caller that gives its name as every answer, after `pause`. */
function answering(name, pause = () => {}) {
  const asked = [];
  const answer = (result) => async (params) => (asked.push(params), await pause(), result);
  const handlers = {
    "elicitation/create": answer({ action: "accept", content: { name, style: name } }),
    "sampling/createMessage": answer({ role: "assistant", model: "none", content: { type: "text", text: name } }),
  };
  return { asked, handlers, capabilities: { elicitation: { form: {} }, sampling: {} } };
}

/** Returns a function whose calls wait for each other, `size` at a time. */
function meeting(size) {
  let waiting = [];
  return () =>
    new Promise((resolve) => {
      if (waiting.push(resolve) < size) return;
      for (const release of waiting) release();
      waiting = [];
    });
}

const EVERYTHING = {
  "a command": (t) => protect(t, "--", ...reference("everything")),
  async "HTTP+SSE"(t) {
    const port = await freePort();
    const command = [process.execPath, "--import", join(HERE, "upstreams/loopback.mjs"), script("everything"), "sse"];
    await start(t, command, { env: { PORT: String(port) } }).waitForPort(port);
    return protect(t, "--upstream", `http://127.0.0.1:${port}/sse`);
  },
};

for (const [way, begin] of Object.entries(EVERYTHING)) {
  test(`the server everything, as ${way}`, async (t) => {
    const { caller } = await begin(t);
    for (const revision of REVISIONS) {
      await t.test(`shows a read key of ${revision} only what it can call`, async (t) => {
        const { client, tools, call, refusal } = await caller(t, revision, { scope: "read" });
        const listed = await tools();
        assert(listed.includes("get-sum") && !listed.includes("toggle-subscriber-updates"), String(listed));
        assert.match(await call("get-sum", { a: 2, b: 3 }), /is 5/);
        assert.match(await refusal("toggle-subscriber-updates"), /needs the scope/);
        const { messages } = await client.getPrompt({ name: "args-prompt", arguments: { city: "Zürich" } });
        assert.match(messages[0].content.text, /Zürich/);
        const [{ uri }] = (await client.listResources()).resources;
        assert.equal((await client.readResource({ uri })).contents[0].uri, uri);
      });

      await t.test(`sends progress to a caller of ${revision}, who cancels and goes on`, async (t) => {
        const [{ call }, steps, cancel] = [await caller(t, revision), [], new AbortController()];
        const onprogress = ({ progress }) => steps.push(progress) === 2 && cancel.abort();
        const endless = { duration: 1000, steps: 10_000 };
        await assert.rejects(call("trigger-long-running-operation", endless, { onprogress, signal: cancel.signal }), /abort/i);
        assert.deepEqual(steps.slice(0, 2), [1, 2]);
        assert.match(await call("echo", { message: "after" }), /after/);
      });

      await t.test(`tells a caller of ${revision} that a resource has changed`, async (t) => {
        const [uri, updated] = [`demo://resource/dynamic/text/${revision.slice(0, 4)}`, Promise.withResolvers()];
        const { call, watch } = await caller(t, revision, { handlers: { "notifications/resources/updated": updated.resolve } });
        await watch(uri);
        assert.match(await call("toggle-subscriber-updates"), /Started/);
        assert.equal((await updated.promise).uri, uri);
        await call("toggle-subscriber-updates");
      });
    }

    await t.test("puts each question to the caller that caused it, while four of one user are open", async (t) => {
      const [names, together] = [["first", "second", "third", "fourth"], meeting(4)];
      const options = names.map((name) => answering(name, together));
      const callers = await Promise.all(options.map((own, index) => caller(t, REVISIONS[index % 2], own)));
      await Promise.all(
        callers.map(async ({ call }, index) => {
          const name = names[index];
          assert.match(await call("trigger-sampling-request", { prompt: `for ${name}` }), new RegExp(`"text": "${name}"`));
          assert.match(await call("trigger-elicitation-request"), new RegExp(`Name: ${name}`));
          const [sampling, elicitation, ...others] = options[index].asked;
          assert.match(sampling.messages[0].content.text, new RegExp(`for ${name}$`));
          assert.match(elicitation.message, /provide inputs/);
          assert.deepEqual(others, []);
        }),
      );
    });
  });
}

test("the file server, as `serve --` starts it", async (t) => {
  const [shared, other] = [temporaryFolder(t), temporaryFolder(t)];
  writeFileSync(join(other, "diary"), "private");
  const valetkey = await serve(t, ["--", ...reference("filesystem", shared)]);
  await valetkey.program.waitForOutput(/catalog set/);
  const { caller } = await withUsers(valetkey);
  const browser = await launchChromium(t);
  const page = await newPage(t, browser);

  for (const [revision, user] of [[LEGACY, "ada"], [MODERN, "bob"]]) {
    await t.test(`stays in its folder whatever the roots of the caller of ${revision} that starts it`, async (t) => {
      const asked = [];
      const handlers = { "roots/list": () => (asked.push("roots"), { roots: [{ uri: pathToFileURL(other).href }] }) };
      const { client, call, refusal } = await caller(t, revision, { user, handlers, capabilities: { roots: { listChanged: true } } });
      if (revision === LEGACY) await client.sendRootsListChanged();
      assert.equal(await call("list_allowed_directories"), `Allowed directories:\n${shared}`);
      assert.match(await refusal("read_text_file", { path: join(other, "diary") }), /outside allowed directories/);
      assert.deepEqual(asked, []);
    });

    await t.test(`writes for a create key of ${revision} once it is approved, and reads megabytes for a read key`, async (t) => {
      const [writer, reader] = [await caller(t, revision), await caller(t, revision, { scope: "read" })];
      const [path, large, content] = [join(shared, revision), join(shared, "large"), "a line of prose, più o meno\n".repeat(100_000)];
      const hidden = new Set(await writer.tools()).difference(new Set(await reader.tools()));
      assert.deepEqual([...hidden], ["write_file", "edit_file", "create_directory", "move_file"]);
      const [link] = (await writer.refusal("write_file", { path, content: "written" })).match(/http\S+/);
      assert(!existsSync(path));
      await visit(page, link, "ada");
      await Promise.all([page.waitForEvent("load"), page.click("[name=decision][value=allow]")]);
      await writer.call("write_file", { path, content: "written" });
      assert.match(await reader.refusal("write_file", { path, content: "overwritten" }), /needs the scope/);
      assert.equal(readFileSync(path, "utf8"), "written");
      writeFileSync(large, content);
      assert((await reader.call("read_text_file", { path: large })) === content);
    });
  }

  await t.test("is shown to an admin with what it wrote to standard error", async (t) => {
    await valetkey.addUser("admin", "--admin");
    const page = await newPage(t, browser);
    const inspect = watch(page, "command-");
    await visit(page, `${valetkey.issuer}/admin/resources`, "admin");
    await inspect("resources");
    await page.goto(`${valetkey.issuer}/admin/resources/default`);
    assert.match(await page.textContent("main"), /Filesystem Server running on stdio/);
    await inspect("resource");
  });
});

test("the file server, given /, reaches neither the master key nor the database", async (t) => {
  const folder = temporaryFolder(t);
  const { valetkey, caller } = await protect(t, "--", ...reference("filesystem", "/"));
  const secrets = readdirSync(valetkey.dataDir).filter((name) => /^master\.key$|\.db/.test(name));
  assert(secrets.includes("master.key") && secrets.some((name) => name.endsWith(".db")), String(secrets));
  writeFileSync(join(folder, "ordinary"), "readable");
  symlinkSync(join(valetkey.dataDir, "master.key"), join(folder, "link"));
  for (const revision of REVISIONS) {
    const { call, refusal } = await caller(t, revision);
    assert.equal(await call("read_text_file", { path: join(folder, "ordinary") }), "readable");
    for (const path of [...secrets.map((name) => join(valetkey.dataDir, name)), join(folder, "link")]) {
      assert.match(await refusal("read_text_file", { path }), /EACCES/, path);
    }
    assert.match(await refusal("create_directory", { path: join(valetkey.dataDir, "planted") }), /EACCES/);
  }
});

test("two users of the memory server have a process and a home each", async (t) => {
  const { caller } = await protect(t, "--env", "MEMORY_FILE_PATH=${HOME}/memory.jsonl", "--", ...reference("memory"));
  const users = { ada: LEGACY, bob: MODERN };
  for (const [user, revision] of Object.entries(users)) {
    const { call } = await caller(t, revision, { user });
    await call("create_entities", { entities: [{ name: `${user}'s plan`, entityType: "plan", observations: [] }] });
  }
  for (const user of Object.keys(users)) {
    for (const revision of REVISIONS) {
      const { call, tools } = await caller(t, revision, { user, scope: "read" });
      assert.deepEqual(await tools(), ["read_graph", "search_nodes", "open_nodes"]);
      assert.deepEqual(JSON.parse(await call("read_graph")).entities.map(({ name }) => name), [`${user}'s plan`]);
    }
  }
});

test("the git server commits for a create key, and shows a read key the log", async (t) => {
  const repository = { repo_path: temporaryFolder(t) };
  execFileSync("git", ["init", "--quiet", repository.repo_path]);
  const { caller } = await protect(t, "--", python(), "-m", "mcp_server_git", "--repository", repository.repo_path);
  for (const revision of REVISIONS) {
    const [writer, reader] = [await caller(t, revision), await caller(t, revision, { scope: "read" })];
    writeFileSync(join(repository.repo_path, revision), "");
    await writer.call("git_add", { ...repository, files: [revision] });
    await writer.call("git_commit", { ...repository, message: `Add ${revision}` });
    assert.match(await reader.call("git_log", repository), new RegExp(`Add ${revision}`));
    assert(!(await reader.tools()).includes("git_commit"));
    assert.match(await reader.refusal("git_reset", repository), /needs the scope/);
  }
});

// A user, the era of the caller that starts their process, and that of the caller under test.
const ORDERS = [
  ["ada", LEGACY, LEGACY],
  ["ada", LEGACY, MODERN],
  ["bob", MODERN, MODERN],
  ["bob", MODERN, LEGACY],
];

async function expectProgress({ call }, receipts) {
  const onprogress = ({ progress }) => writeFileSync(join(receipts, String(progress)), "");
  assert.equal(await call("render", { receipts }, { onprogress }), "rendered");
}

for (const [knows, legacy] of [["both eras", "serve"], ["only 2026-07-28", "reject"]]) {
  test(`a command on the TypeScript SDK 2.x that knows ${knows}`, async (t) => {
    // It comes first, because a confined process cannot write to a temporary folder that is made after its start.
    const folder = temporaryFolder(t);
    const { valetkey, caller } = await protect(t, "--", process.execPath, join(HERE, "upstreams/typescript-stdio.mjs"), legacy);
    for (const [user, first, revision] of ORDERS) {
      await t.test(`asks, reports and is cancelled for a caller of ${revision}, when one of ${first} came first`, async (t) => {
        const [assistant, receipts] = [await caller(t, revision, { user, ...answering("oil") }), mkdtempSync(join(folder, user))];
        if (revision === first) assert.equal(await assistant.call("era"), first === LEGACY && legacy === "serve" ? "legacy" : "modern");
        assert.equal(await assistant.call("paint"), "painted in oil");
        await expectProgress(assistant, receipts);
        const [cancel, receipt] = [new AbortController(), join(receipts, "cancelled")];
        await assert.rejects(assistant.call("linger", { receipt }, { signal: cancel.signal, onprogress: () => cancel.abort() }), /abort/i);
        await valetkey.program.until("passing the cancellation on", () => existsSync(receipt));
      });
    }
  });
}

test("a command on the Python SDK 2.x", async (t) => {
  const { caller } = await protect(t, "--", python(), join(HERE, "upstreams/python_2.py"), "stdio");
  for (const [user, first, revision] of ORDERS) {
    const assistant = await caller(t, revision, { user, ...answering("oil") });
    await t.test(`asks and reports for a caller of ${revision}, when one of ${first} came first`, async (t) => {
      assert.equal(await assistant.call("frame"), "framed in oil");
      await expectProgress(assistant, temporaryFolder(t));
    });
    // The process speaks the era of the caller that started it, and this SDK offers each way in one era only.
    if (revision !== first) continue;
    await t.test(`asks a caller of ${revision} in the way of its own era`, async () => {
      assert.match(await assistant.call(revision === LEGACY ? "sketch" : "paint"), /ed in oil$/);
    });
  }
});
