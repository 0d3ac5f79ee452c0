// Puts the checks on the server of one request.

import { McpServer } from "@modelcontextprotocol/server";

import type { Valetkey } from "../client.js";
import { ValetkeyError } from "../error.js";
import type { Exchange } from "./exchange.js";
import { checkOwnMethods, checkResourcesAndPrompts, filterLists } from "./methods.js";
import { checkTools } from "./tools.js";
import type { ToolPrice } from "./tools.js";

/** Of every guard. A server keeps its checks, so a second caller's calls would be charged to the first as well. */
const used = new WeakSet<McpServer>();

export function protect(
  server: McpServer,
  exchange: Exchange,
  valetkey: Valetkey,
  prices: Map<string, ToolPrice>,
): McpServer {
  if (!(server instanceof McpServer)) {
    const need = "guard() needs an McpServer from the same copy of @modelcontextprotocol/server that valetkey imports";
    throw new ValetkeyError("config", `${need}. Install only one, and in CommonJS load it with import().`);
  }
  if (used.has(server) || server.isConnected()) {
    const need = "guard() needs a new McpServer for each request, and this one was used before";
    throw new ValetkeyError("config", `${need}. Make it inside the function that guard() is given.`);
  }
  used.add(server);
  checkTools(server, exchange, valetkey, prices);
  checkResourcesAndPrompts(server, exchange);
  checkOwnMethods(server, exchange);
  filterLists(server, exchange);
  return server;
}
