// A failed test must end, or it takes the whole run and its own report with it.

import assert from "node:assert/strict";
import { test } from "node:test";
import { PATIENCE_MS, start } from "./harness.mjs";

test("a program is stopped though its child holds its output open", { timeout: PATIENCE_MS }, async (t) => {
  const program = start(t, ["sh", "-c", "sleep 300 & echo $!; wait"]);
  const [, orphan] = await program.waitForOutput(/(\d+)\n/);
  try {
    await program.stop();
    assert.equal(program.child.signalCode, "SIGTERM");
  } finally {
    process.kill(Number(orphan));
  }
});
