// A stdio MCP server of the 2025 revisions, with one tool. It uses no SDK, so that it outruns every proxy.

import { createInterface } from "node:readline";

const inputSchema = { type: "object", properties: { text: { type: "string" } }, required: ["text"] };
const serverInfo = { name: "echo", version: "1" };
const methods = new Map([
  ["initialize", () => ({ protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo })],
  ["ping", () => ({})],
  ["tools/list", () => ({ tools: [{ name: "echo", inputSchema, annotations: { readOnlyHint: true } }] })],
  // The process id shows whose CPU time to leave out, and that one process gave every answer.
  ["tools/call", (params) => ({ content: [{ type: "text", text: `${params.arguments.text} from ${process.pid}` }] })],
]);

createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) return;
  const result = methods.get(method)?.(params);
  const outcome = result ? { result } : { error: { code: -32601, message: "Method not found" } };
  process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", id, ...outcome })}\n`);
});
