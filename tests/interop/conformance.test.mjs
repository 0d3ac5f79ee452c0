// The MCP project's own checks of an authorization server.

import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { HERE, consent, freePort, launchChromium, newPage, serve, start, temporaryFolder } from "./harness.mjs";

test("the conformance suite's authorization mode passes", async (t) => {
  const valetkey = await serve(t);
  await valetkey.addUser("member");
  const page = await newPage(t, await launchChromium(t));
  const add = ["resource", "add", "studio", "--uri", "https://studio.example/mcp", "--access", "create"];
  const { uri } = await valetkey.cli(add);
  const [port, results] = [await freePort(), temporaryFolder(t)];
  const callback = `http://127.0.0.1:${port}/callback`;
  const client = await valetkey.cli(["client", "add", "conformance", "--public", "--redirect-uri", callback]);

  const suite = start(t, [
    ...[join(HERE, "node_modules/.bin/conformance"), "authorization", "--url", valetkey.issuer],
    ...["--client-id", client.client_id, "--resource", uri, "--port", String(port), "--output-dir", results],
  ]);
  const [, url] = await suite.waitForOutput(/(http\S+\/authorize\?\S+)\s/);
  await consent(page, url, "member");
  assert.equal(await suite.exitCode(), 0, suite.output());

  // The suite also exits with 0 when it skips a check or only warns.
  const reports = readdirSync(results, { recursive: true }).filter((file) => file.endsWith("checks.json"));
  const checks = reports.flatMap((file) => JSON.parse(readFileSync(join(results, file), "utf8")));
  t.diagnostic(checks.map(({ id }) => id).join(", "));
  assert.deepEqual(checks.map(({ status }) => status), ["SUCCESS", "SUCCESS", "SUCCESS"], suite.output());
});
