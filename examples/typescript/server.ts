// A notebook as an MCP server, on the official TypeScript SDK.

import { createServer } from "node:http";

import { localhostHostValidation, localhostOriginValidation, toNodeHandler } from "@modelcontextprotocol/node";
import { McpServer, ResourceTemplate, inputRequired } from "@modelcontextprotocol/server";
import type { CallToolResult } from "@modelcontextprotocol/server";
import { Valetkey } from "valetkey";
import type { Caller } from "valetkey";
import { guard } from "valetkey/mcp";
import { z } from "zod";

const notesByUser = new Map<string, string[]>();

function reply(text: string): CallToolResult {
  return { content: [{ type: "text", text }] };
}

function notebook({ subject }: Caller): McpServer {
  const server = new McpServer({ name: "notebook", version: "0.1.0" });
  const notes = (): string[] => notesByUser.get(subject) ?? [];

  server.registerTool("list_notes", { description: "List your notes." }, () => reply(notes().join("\n")));

  const inputSchema = z.object({ text: z.string() });
  server.registerTool("add_note", { description: "Add a note.", inputSchema }, ({ text }) => {
    notesByUser.set(subject, [...notes(), text]);
    return reply("Added.");
  });

  server.registerTool("clear_notes", { description: "Clear your notes. It asks first." }, ({ mcpReq }) => {
    const answer = mcpReq.inputResponses?.sure as { action?: string } | undefined;
    if (mcpReq.requestState() !== "asked" || !answer) {
      const sure = inputRequired.elicit({ message: "Clear them?", requestedSchema: { type: "object", properties: {} } });
      return inputRequired({ inputRequests: { sure }, requestState: "asked" });
    }
    if (answer.action !== "accept") return reply("Kept.");
    notesByUser.delete(subject);
    return reply("Cleared.");
  });

  server.registerTool("delete_account", { description: "Delete your account with all its notes." }, () => {
    notesByUser.delete(subject);
    return reply("Deleted.");
  });

  server.registerResource("about", "notebook://about", {}, ({ href }) => ({
    contents: [{ uri: href, text: "A notebook." }],
  }));

  const note = new ResourceTemplate("notebook://notes/{number}", { list: undefined });
  server.registerResource("note", note, {}, ({ href }, { number }) => {
    const text = notes()[Number(number) - 1];
    if (text === undefined) throw new Error("There is no such note.");
    return { contents: [{ uri: href, text }] };
  });

  server.registerPrompt("summarize_notes", {}, () => ({
    messages: [{ role: "user", content: { type: "text", text: "List my notes, and summarize them." } }],
  }));

  return server;
}

const valetkey = new Valetkey();
const resourceUrl = new URL(valetkey.resourceUri);
const handle = toNodeHandler({ fetch: guard(notebook, { valetkey }) });
const [knownHost, knownOrigin] = [localhostHostValidation(), localhostOriginValidation()];
// Node would otherwise drop a second Authorization header, and the guard could not refuse it.
createServer({ joinDuplicateHeaders: true }, (request, response) => {
  if (knownHost(request, response) && knownOrigin(request, response)) void handle(request, response);
}).listen(Number(resourceUrl.port || 8000), "127.0.0.1", () => console.log(`serving ${resourceUrl.href}`));
