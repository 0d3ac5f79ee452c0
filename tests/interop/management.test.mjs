// The TypeScript clients at /mcp/valetkey. They check each answer against its tool's output schema.

import assert from "node:assert/strict";
import { test } from "node:test";
import * as current from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { defer, serve } from "./harness.mjs";

const INFO = { name: "interop", version: "0" };
const CLIENTS = {
  "2025-11-25": (url, options) => [new Client(INFO), new StreamableHTTPClientTransport(url, options)],
  "2026-07-28": (url, options) => [
    new current.Client(INFO, { versionNegotiation: { mode: "auto" } }),
    new current.StreamableHTTPClientTransport(url, options),
  ],
};

for (const [revision, make] of Object.entries(CLIENTS)) {
  test(`a client of ${revision} calls every tool`, async (t) => {
    const valetkey = await serve(t);
    const cli = (line) => valetkey.cli(line.split(" "));
    await cli("user add admin --admin");
    await cli("user add nightly --service");
    await cli("resource add studio --uri https://studio.example/mcp --rate 60");
    const { id } = await cli("key create --user nightly --resource studio --scope create --budget 100 --rate 5");
    const { key } = await cli("key create --user admin --resource valetkey --scope create");

    const requestInit = { headers: { authorization: `Bearer ${key}` } };
    const [client, transport] = make(new URL(`${valetkey.issuer}/mcp/valetkey`), { requestInit });
    await client.connect(transport);
    defer(t, () => client.close());
    assert.equal(transport.protocolVersion, revision);

    const uncalled = new Set((await client.listTools()).tools.map((tool) => tool.name));
    assert.equal(uncalled.size, 10);
    async function call(name, args = {}) {
      uncalled.delete(name);
      const result = await client.callTool({ name, arguments: args });
      assert(!result.isError, result.content[0].text);
      return result.structuredContent;
    }
    assert.equal((await call("list_resources")).records[0].name, "studio");
    assert.equal((await call("show_resource", { name: "valetkey" })).records.length, 10);
    assert.equal((await call("list_credentials", { user: "nightly" })).records[0].id, id);
    assert.equal((await call("show_credential", { id })).budget_remaining, 100);
    assert.equal((await call("revoke_credential", { id })).state, "revoked");
    assert.equal((await call("disable_user", { name: "nightly" })).disabled, true);
    const [event] = (await call("list_audit_events", { event: "key.revoked" })).records;
    assert.equal((await call("show_audit_event", { id: event.id })).credential_id, id);
    const changes = (await call("list_calls", { level: "create" })).records;
    assert.deepEqual(changes.map((it) => `${it.action} ${it.outcome}`), ["disable_user ok", "revoke_credential ok"]);
    assert.equal((await call("summarize_calls", { level: "create" })).calls, 2);
    assert.deepEqual([...uncalled], []);

    const refused = await client.callTool({ name: "disable_user", arguments: { name: "admin" } });
    assert.equal(refused.isError, true);
    assert.match(refused.content[0].text, /no key or token can disable an admin/);
  });
}
