// A server on stdio, on the TypeScript SDK 2.x. Its argument says whether to `serve` or `reject` the 2025 revisions.

import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";
import { addSimpleTools, paint, render, text } from "./typescript-tools.mjs";

function build({ era }) {
  const server = new McpServer({ name: "studio", version: "0" });
  addSimpleTools(server);
  server.registerTool("era", {}, () => text(era));
  server.registerTool("paint", {}, paint);
  server.registerTool("render", { inputSchema: z.object({ receipts: z.string() }) }, ({ receipts }, { mcpReq }) =>
    render(receipts, mcpReq._meta.progressToken, mcpReq.notify),
  );
  // Reports progress once, and leaves a file when it is cancelled.
  server.registerTool("linger", { inputSchema: z.object({ receipt: z.string() }) }, async ({ receipt }, { mcpReq }) => {
    const aborted = once(mcpReq.signal, "abort");
    await mcpReq.notify({ method: "notifications/progress", params: { progressToken: mcpReq._meta.progressToken, progress: 1 } });
    await aborted;
    writeFileSync(receipt, "");
    return text("too late");
  });
  return server;
}

serveStdio(build, { legacy: process.argv[2] });
