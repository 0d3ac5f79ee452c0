// Keeps the manual true. The tutorial and the README's terminal session are run as their pages have them, and every link
// between the project's files must lead somewhere.
//
// In a `console` block, a line that begins with `$ ` is a command, and the lines after it are all that it prints. There,
// `...` stands for any text, and on a line of its own for any lines. The pages' two ports are replaced with free ones.
//
// `VALETKEY_WRITE_DOCS=1 tests/interop/run manual.test.mjs` also takes the tutorial's screenshots anew.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join, resolve } from "node:path";
import { test } from "node:test";
import * as harness from "./harness.mjs";

const { BINARY, HERE, PASSWORD, ROOT, freePort, python, start, temporaryFolder } = harness;
const [UPSTREAM_PORT, VALETKEY_PORT] = ["8000", "8780"];
const read = (path) => readFileSync(resolve(ROOT, path), "utf8");

function blocks(markdown, language) {
  return [...markdown.matchAll(/^```(\w*)\n(.*?)^```$/gms)].filter((match) => match[1] === language).map((match) => match[2]);
}

function outputPattern(shown) {
  const literal = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const line = (text) => (text === "..." ? "(?:.*\n)*" : `${text.split("...").map(literal).join(".+")} *\n`);
  return new RegExp(`^${shown.split("\n").slice(0, -1).map(line).join("")}\n*$`);
}

/** A reader's computer: an empty home folder with the tutorial's files, and what its first step installs. */
async function follow(t, path) {
  const ports = { [UPSTREAM_PORT]: await freePort(), [VALETKEY_PORT]: await freePort() };
  const withFreePorts = (text) => text.replace(/\b\d{4}\b/g, (number) => ports[number] ?? number);
  const [page, tutorial] = [path, "docs/tutorial.md"].map((each) => withFreePorts(read(each)));

  const home = temporaryFolder(t);
  mkdirSync(join(home, "bin"));
  symlinkSync(BINARY, join(home, "bin/valetkey"));
  symlinkSync(dirname(dirname(python())), join(home, ".venv"));
  for (const [, name, source] of tutorial.matchAll(/Save this.*? as `(.+?)`.*?^```python\n(.*?)^```$/gms)) {
    writeFileSync(join(home, name), source);
  }
  const env = {
    HOME: home,
    XDG_DATA_HOME: join(home, "share"),
    PATH: [join(home, "bin"), process.env.PATH].join(delimiter),
    VALETKEY_LISTEN: `127.0.0.1:${ports[VALETKEY_PORT]}`,
    BROWSER: join(HERE, "clients/browser"),
    OPENED_URLS: join(home, "opened"),
  };

  const steps = blocks(page, "console").flatMap((block) => [...block.matchAll(/^\$ (.*)\n((?:(?!\$ ).*\n)*)/gm)]);
  const exported = [];
  let key;

  /** Starts the page's next command, which must be the one that the test expects at this point. */
  function type(expected, { keepsRunning = false } = {}) {
    assert(steps.length, `${path} has no command left for ${expected}`);
    const [, command, shown] = steps.shift();
    assert.match(command, expected);
    const line = command.replace("vk_key_...", key);
    const script = ["exec 2>&1", ...exported, keepsRunning ? `exec ${line}` : line].join("\n");
    const program = start(t, ["bash", "-o", "pipefail", "-c", script], { env, cwd: home });
    if (line.startsWith("export ")) exported.push(line);
    return { ...program, pattern: outputPattern(shown) };
  }

  return {
    page,
    ports,
    env,
    /** For a server. Returns what it has printed by the time that this is what the page shows. */
    async leaveRunning(expected) {
      const program = type(expected, { keepsRunning: true });
      return (await program.waitForOutput(program.pattern))[0];
    },
    /** `meanwhile` is what the reader does while the command waits. */
    async run(expected, { exitCode = 0, meanwhile } = {}) {
      const program = type(expected);
      await meanwhile?.(program);
      assert.equal(await program.exitCode(), exitCode, program.output());
      assert.match(program.output(), program.pattern);
      key = program.output().match(/vk_key_\w+/)?.[0] ?? key;
    },
    startNotes: () => start(t, [python(), "notes.py"], { cwd: home }).waitForPort(ports[UPSTREAM_PORT]),
    finish: () => assert.deepEqual(steps.map(([, command]) => command), [], `${path} has commands that were not run`),
  };
}

/** The reader's browser. It opens only addresses and presses only labels that the page names. */
async function browse(t, { page: markdown, ports }) {
  const options = { viewport: { width: 1100, height: 640 }, deviceScaleFactor: 1.5, colorScheme: "light" };
  const tab = await harness.newPage(t, await harness.launchChromium(t), options);
  const pictures = [];

  function labelled(role, label) {
    assert(markdown.includes(`**${label}**`), `the page does not say to use ${label}`);
    return tab.getByRole(role, { name: label }).first();
  }
  return {
    tab,
    pictures,
    async open(path) {
      const url = `http://127.0.0.1:${ports[VALETKEY_PORT]}${path}`;
      assert(markdown.includes(`<${url}>`), `the page does not say to open ${path}`);
      await tab.goto(url);
    },
    choose: (label) => labelled("radio", label).check(),
    press: (label, role = "button") => Promise.all([tab.waitForEvent("load"), labelled(role, label).click()]),
    /** The whole page, or as far down as the card that has this text. */
    async picture(name, lastCard) {
      pictures.push(`images/tutorial-${name}.png`);
      if (!process.env.VALETKEY_WRITE_DOCS) return;
      // The reader sees the page's port, and not the free one.
      await tab.evaluate(([from, to]) => {
        const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
        while (texts.nextNode()) texts.currentNode.data = texts.currentNode.data.replaceAll(from, to);
      }, [`:${ports[VALETKEY_PORT]}`, `:${VALETKEY_PORT}`]);
      // The sidebar is as high as the window, so the window is made to fit.
      await tab.evaluate(() => scrollTo(0, 0));
      const card = lastCard && (await tab.locator(".card", { hasText: lastCard }).boundingBox());
      const height = card ? Math.ceil(card.y + card.height) + 12 : await tab.evaluate(() => document.documentElement.scrollHeight);
      await tab.setViewportSize({ ...options.viewport, height });
      await tab.screenshot({ path: join(ROOT, "docs", pictures.at(-1)) });
      await tab.setViewportSize(options.viewport);
    },
  };
}

test("the tutorial works as it is written", async (t) => {
  const reader = await follow(t, "docs/tutorial.md");
  const { tab, pictures, open, choose, press, picture } = await browse(t, reader);

  // Installing is the one step that is not run. tests/package/run installs valetkey, and the SDK is the one that is here.
  const [install, ...otherScripts] = blocks(reader.page, "sh");
  assert.deepEqual(otherScripts, [], "only the commands of a console block are run");
  assert(read("tests/interop/requirements.txt").split("\n").includes(install.match(/mcp==\S+/)[0]), "the SDK's version");

  await reader.leaveRunning(/notes\.py/);
  const printed = await reader.leaveRunning(/valetkey serve/);

  await tab.goto(printed.match(/http\S+\/setup\S+/)[0]);
  await tab.fill("[name=username]", "admin");
  await tab.fill("[name=password]", PASSWORD);
  await picture("setup");
  await press("Create admin");

  await open("/admin/resources/default/review");
  const awaitingReview = tab.locator("table").getByText("New", { exact: true });
  assert.equal(await awaitingReview.count(), 2);
  await picture("tools", "Accept the ticked tools");
  await press("Accept the ticked tools");
  assert.equal(await awaitingReview.count(), 0);

  async function consent(assistant) {
    const opened = () => existsSync(reader.env.OPENED_URLS) && read(reader.env.OPENED_URLS).trim();
    await tab.goto(await assistant.until("opening the browser", opened));
    await choose("Read and create");
    await picture("consent");
    await press("Allow");
  }
  await reader.run(/assistant\.py/, { meanwhile: consent });

  await reader.run(/key create/);
  await reader.run(/export VALETKEY_TOKEN/);
  await reader.run(/list_notes/);
  await reader.run(/add_note/, { exitCode: 1 });
  await reader.run(/key revoke/);
  await reader.run(/list_notes/, { exitCode: 1 });
  reader.finish();

  await open("/keys");
  await press("Nightly report", "link");
  await tab.getByText(/attempts? after revocation/).waitFor();
  await picture("key", "By action");

  await press("Applications", "link");
  const grant = tab.getByRole("row", { name: "My assistant" });
  assert.match(await grant.innerText(), /Active/);
  await picture("applications");
  await press("Revoke");
  assert.match(await grant.innerText(), /Revoked/);

  assert.deepEqual(reader.page.match(/images\/[\w-]+\.png/g), pictures);
});

test("the README's terminal session is real", async (t) => {
  const reader = await follow(t, "README.md");
  await reader.startNotes();
  const printed = await reader.leaveRunning(/valetkey serve/);

  const { tab } = await browse(t, reader);
  await tab.goto(printed.match(/http\S+\/setup\S+/)[0]);
  await harness.signIn(tab, "admin");

  await reader.run(/key create/);
  await reader.run(/export VALETKEY_TOKEN/);
  await reader.run(/list_notes/);
  await reader.run(/add_note/, { exitCode: 1 });
  await reader.run(/delete_account/, { exitCode: 1 });
  reader.finish();
});

const withoutBlocks = (markdown) => markdown.replace(/^ *```.*?^ *```$/gms, "");

/** The anchors that GitHub gives a page's headings. */
function anchors(markdown) {
  const found = new Set();
  for (const [, heading] of withoutBlocks(markdown).matchAll(/^#+ (.*)$/gm)) {
    const words = heading.replace(/\]\(.*?\)/g, "").toLowerCase();
    const anchor = words.replace(/[^\p{L}\p{N}_ -]/gu, "").replaceAll(" ", "-");
    let unique = anchor;
    for (let repeat = 1; found.has(unique); repeat++) unique = `${anchor}-${repeat}`;
    found.add(unique);
  }
  return found;
}

function linksOf(file) {
  const text = withoutBlocks(read(file)).replace(/`[^`\n]*`/g, "");
  const targets = [...text.matchAll(/\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)/gm)].map((match) => match[1] ?? match[2]);
  return targets.filter((target) => !/^[a-z]+:/.test(target)).map((target) => {
    const [path, anchor] = target.split("#");
    return { file, target, anchor, path: path ? resolve(ROOT, dirname(file), decodeURI(path)) : resolve(ROOT, file) };
  });
}

function markdownFiles() {
  const listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.md"];
  const files = execFileSync("git", listing, { cwd: ROOT, encoding: "utf8" }).split("\0");
  return files.filter((file) => file && existsSync(join(ROOT, file)));
}

test("every relative link and anchor resolves", () => {
  const links = markdownFiles().flatMap(linksOf);
  assert(links.some(({ anchor }) => anchor), "no link was found");
  const broken = links.filter(({ path, anchor }) => !existsSync(path) || (anchor && !anchors(read(path)).has(anchor)));
  assert.deepEqual(broken.map(({ file, target }) => `${file}: ${target}`), []);
});

test("the index names every page of the manual", () => {
  const listed = new Set(["docs/README.md", ...linksOf("docs/README.md").map(({ path }) => path)].map((path) => resolve(ROOT, path)));
  assert.deepEqual(markdownFiles().filter((file) => file.startsWith("docs/") && !listed.has(resolve(ROOT, file))), []);
});
