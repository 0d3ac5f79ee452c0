// The official TypeScript clients behind one face: the SDK 1.x for 2025-11-25, and the SDK 2.x held to 2026-07-28.

import assert from "node:assert/strict";
import * as current from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as types from "@modelcontextprotocol/sdk/types.js";
import { PATIENCE_MS, defer } from "./harness.mjs";

export const [LEGACY, MODERN] = ["2025-11-25", "2026-07-28"];
export const REVISIONS = [LEGACY, MODERN];
const INFO = { name: "interop", version: "0" };
const SCHEMAS = {
  "elicitation/create": types.ElicitRequestSchema,
  "sampling/createMessage": types.CreateMessageRequestSchema,
  "roots/list": types.ListRootsRequestSchema,
  "notifications/resources/updated": types.ResourceUpdatedNotificationSchema,
};
const patiently = { timeout: PATIENCE_MS };

/** `handlers` has a function for each method that the server may send, which gets its params. */
export async function connect(t, revision, url, credential, { capabilities = {}, handlers = {} } = {}) {
  const isOld = revision === LEGACY;
  const versionNegotiation = { mode: { pin: MODERN } };
  const client = isOld ? new Client(INFO, { capabilities }) : new current.Client(INFO, { capabilities, versionNegotiation });
  for (const [method, handler] of Object.entries(handlers)) {
    const set = method.startsWith("notifications/") ? "setNotificationHandler" : "setRequestHandler";
    client[set](isOld ? SCHEMAS[method] : method, ({ params }) => handler(params));
  }
  // A client of 2025 hears of changes on a stream that it opens without waiting for it.
  const stream = Promise.withResolvers();
  const noting = (url, init) => fetch(url, init).finally(() => init.method === "GET" && stream.resolve());
  const Transport = isOld ? StreamableHTTPClientTransport : current.StreamableHTTPClientTransport;
  const requestInit = { headers: { authorization: `Bearer ${credential}` } };
  await client.connect(new Transport(new URL(url), { requestInit, fetch: noting }), patiently);
  defer(t, () => client.close());

  const attempt = (name, args = {}, options = {}) =>
    client.callTool({ name, arguments: args }, ...(isOld ? [undefined] : []), { ...patiently, ...options });
  async function textOf(isError, ...call) {
    const result = await attempt(...call);
    const text = result.content.map((part) => part.text).join("\n");
    assert.equal(Boolean(result.isError), isError, text);
    return text;
  }
  return {
    client,
    attempt,
    /** The text of a call that must succeed. */
    call: (...call) => textOf(false, ...call),
    /** The text of a call that must fail. */
    refusal: (...call) => textOf(true, ...call),
    tools: async () => (await client.listTools()).tools.map((tool) => tool.name),
    watch: (uri) =>
      isOld ? stream.promise.then(() => client.subscribeResource({ uri })) : client.listen({ resourceSubscriptions: [uri] }),
  };
}
