// A server on the TypeScript SDK 1.x, with sessions, that knows nothing of valetkey. Its argument is the port.

import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";
import { addSimpleTools, paintInSession, render } from "./typescript-tools.mjs";

const port = Number(process.argv[2]);
const sessions = new Map();

async function newSession() {
  const server = new McpServer({ name: "studio", version: "0" });
  addSimpleTools(server);
  server.registerTool("render", { inputSchema: { receipts: z.string() } }, ({ receipts }, extra) =>
    render(receipts, extra._meta.progressToken, extra.sendNotification),
  );
  server.registerTool("paint", {}, (extra) => paintInSession(server, extra));
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => sessions.set(id, transport),
    enableDnsRebindingProtection: true,
    allowedHosts: [`127.0.0.1:${port}`],
  });
  await server.connect(transport);
  return transport;
}

createServer(async (request, response) => {
  const transport = sessions.get(request.headers["mcp-session-id"]) ?? (await newSession());
  await transport.handleRequest(request, response);
}).listen(port, "127.0.0.1");
