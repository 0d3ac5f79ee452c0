// The MCP project's own checks of a server, made directly and through the gateway, and compared one by one.

import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import http from "node:http";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream";
import { test } from "node:test";
import { HERE, freePort, serve, start, temporaryFolder } from "./harness.mjs";
import { listen } from "./mocks.mjs";

const SERVER = [process.execPath, join(HERE, "upstreams/conformance.mjs")];
const NOT_MADE = "not made";

// `asCommand` has every check whose outcome differs by design. For an HTTP upstream there is none.
const REVISIONS = {
  "2025-11-25": {
    checks: 83,
    // The server keeps no events, so its streams cannot be resumed.
    warnings: ["server-sse-polling: ServerSendsPrimingEvent", "server-sse-polling: ServerSendsRetryField"],
    asCommand: {
      // An answer with nothing before it is sent as JSON, which leaves no stream to check.
      "server-sse-multiple-streams: ServerSSEStreamsFunctional": NOT_MADE,
      "server-sse-polling: ServerSendsPrimingEvent": NOT_MADE,
      "server-sse-polling: ServerSendsRetryField": NOT_MADE,
    },
  },
  "2026-07-28": {
    checks: 152,
    warnings: [],
    asCommand: {
      // A caller's roots are never passed to a command, so a tool that needs them fails in its first round.
      "input-required-result-basic-list-roots: InputRequiredResultListRootsIncomplete": "FAILURE",
      "input-required-result-basic-list-roots: InputRequiredResultListRootsComplete": NOT_MADE,
      "input-required-result-multiple-input-requests: InputRequiredResultMultipleInputsIncomplete": "FAILURE",
      "input-required-result-multiple-input-requests: InputRequiredResultMultipleInputsComplete": NOT_MADE,
      // Only the server knows which arguments its schema wants as headers too, and stdio has no headers.
      "http-custom-header-server-validation: ServerRejectsMissingCustomHeader": "FAILURE",
      "http-custom-header-server-validation: ServerRejectsMissingCustomHeaderErrorCode": "FAILURE",
    },
  },
};

/** The suite sends no credential, so this adds one. A Host or Origin that names the proxy comes to name the target. */
async function withKey(t, url, key) {
  const origin = await listen(t, (request, response) => {
    const headers = request.rawHeaders.map((value) => value.replace(new URL(origin).host, new URL(url).host));
    const options = { method: request.method, headers: [...headers, "authorization", `Bearer ${key}`], agent: false };
    const onward = http.request(url, options, (answer) => {
      response.writeHead(answer.statusCode, answer.rawHeaders).flushHeaders();
      pipeline(answer, response, () => {});
    });
    response.on("close", () => onward.destroy());
    request.pipe(onward.on("error", () => response.destroy()));
  });
  return `${origin}/mcp`;
}

/** Every check of a revision, by its scenario and name. */
async function check(t, url, revision) {
  const results = temporaryFolder(t);
  const options = ["--url", url, "--suite", "all", "--spec-version", revision, "--output-dir", results];
  await start(t, [join(HERE, "node_modules/.bin/conformance"), "server", ...options]).exitCode();
  const checks = new Map();
  for (const file of readdirSync(results, { recursive: true }).filter((file) => file.endsWith("checks.json"))) {
    const scenario = dirname(file).replace(/^server-|-\d{4}-\d\d-\d\dT.*/g, "");
    for (const found of JSON.parse(readFileSync(join(results, file), "utf8")).filter(({ status }) => status !== "INFO")) {
      let name = `${scenario}: ${found.name}`;
      while (checks.has(name)) name += " again";
      checks.set(name, found);
    }
  }
  return checks;
}

for (const [revision, expected] of Object.entries(REVISIONS)) {
  test(`the conformance suite's server scenarios of ${revision} give the same results`, async (t) => {
    const port = await freePort();
    await start(t, [...SERVER, String(port)]).waitForPort(port);
    const url = `http://127.0.0.1:${port}/mcp`;
    const direct = await check(t, await withKey(t, url, "unused"), revision);
    const unpassed = [...direct.keys()].filter((name) => direct.get(name).status !== "SUCCESS");
    assert.deepEqual(unpassed, expected.warnings);
    assert.equal(direct.size, expected.checks);

    const valetkey = await serve(t);
    await valetkey.addUser("member");
    const ways = [
      ["an HTTP upstream", "remote", ["--upstream", url], {}],
      ["a command", "local", ["--", ...SERVER, "stdio"], expected.asCommand],
    ];
    for (const [way, name, upstream, byDesign] of ways) {
      await t.test(`for ${way}`, async (t) => {
        const { uri } = await valetkey.cli(["resource", "add", name, "--access", "create", ...upstream]);
        const { key } = await valetkey.cli(["key", "create", "--user", "member", "--resource", name, "--scope", "create"]);
        const relayed = await check(t, await withKey(t, uri, key), revision);
        const status = (checks, name) => checks.get(name)?.status ?? NOT_MADE;
        const names = new Set([...direct.keys(), ...relayed.keys()]);
        const different = [...names].filter((name) => status(direct, name) !== status(relayed, name));
        t.diagnostic(`${names.size - different.length} of ${names.size} checks are the same`);
        const outcomes = Object.fromEntries(different.map((name) => [name, status(relayed, name)]));
        for (const name of different) if (!byDesign[name]) t.diagnostic(`${name}: ${relayed.get(name)?.errorMessage}`);
        assert.deepEqual(outcomes, byDesign);
      });
    }
  });
}
