// mcp-remote, as a desktop application starts it: a child process that speaks MCP on its standard streams.

import { join } from "node:path";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const command = join(import.meta.dirname, "../node_modules/.bin/mcp-remote");
const timeout = 300_000;

async function call(url, folder) {
  const env = { ...process.env, MCP_REMOTE_CONFIG_DIR: folder };
  const client = new Client({ name: "interop", version: "0" });
  const args = [url, process.env.CALLBACK_PORT, "--auth-timeout", "300"];
  await client.connect(new StdioClientTransport({ command, args, env }), { timeout });
  console.log((await client.callTool({ name: "whoami" }, undefined, { timeout })).content);
  await client.close();
}

const [url, ...folders] = process.argv.slice(2);
await Promise.all(folders.map((folder) => call(url, folder)));
