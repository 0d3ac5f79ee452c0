// Checks what is not a tool call: resources, prompts, lists and a server's own methods.

import type { McpServer } from "@modelcontextprotocol/server";

import type { Json } from "../fields.js";
import type { Question } from "../wire.js";
import type { Exchange } from "./exchange.js";

/** For each method that lists: where its entries are, what names one, and how the check API calls such names. */
const LISTS = [
  ["tools/list", "tools", "name", "actions"],
  ["prompts/list", "prompts", "name", "prompts"],
  ["resources/list", "resources", "uri", "uris"],
  ["resources/templates/list", "resourceTemplates", "uriTemplate", "uris"],
  ["resources/directory/read", "resources", "uri", "uris"],
  ["skills/list", "skills", "uri", "uris"],
] as const;
const ABOUT_A_URI = ["resources/read", "resources/subscribe", "resources/directory/read", "skills/get"];
/** Any other request is a method of the server's own, and is checked as an action of that name. */
const MCP_METHODS = new Set([
  ...LISTS.map(([method]) => method),
  ...ABOUT_A_URI,
  ...["tools/call", "prompts/get", "completion/complete", "subscriptions/listen", "resources/unsubscribe"],
  ...["initialize", "logging/setLevel", "ping", "server/discover"],
  ...["cancel", "get", "list", "result", "update"].map((name) => `tasks/${name}`),
]);

/**
 * An absent name is asked as "", which is in no toolset, and valetkey rejects one that is not a string.
 * The guard publishes no updates to `subscriptions/listen`.
 */
export function checkResourcesAndPrompts(mcp: McpServer, exchange: Exchange): void {
  const uri = (params?: Json): Question => ({ uri: (params?.uri ?? "") as string });
  const prompt = (params?: Json): Question => ({
    prompt: (params?.name ?? "") as string,
    arguments: params?.arguments ?? {},
  });
  for (const method of ABOUT_A_URI) ask(mcp, exchange, method, uri);
  ask(mcp, exchange, "prompts/get", prompt);
  ask(mcp, exchange, "completion/complete", (params) => {
    const ref = params?.ref as Json | undefined;
    return ref?.type === "ref/prompt" ? prompt(ref) : uri(ref);
  });
}

/** The SDK's middleware has no wildcard, so it has to be told each name. */
export function ownMethodsIn(body: string): string[] {
  try {
    const methods = new Set([JSON.parse(body) as Json | null].flat().map((message) => message?.method));
    return [...methods].filter((method): method is string => typeof method === "string" && !MCP_METHODS.has(method));
  } catch {
    // The SDK answers what is not JSON.
    return [];
  }
}

/** With `max_price` 0 and no arguments, one that has a price or needs approval is refused, as at the gateway. */
export function checkOwnMethods(mcp: McpServer, exchange: Exchange): void {
  for (const action of exchange.ownMethods) {
    try {
      ask(mcp, exchange, action, () => ({ action, max_price: 0 }));
    } catch (error) {
      // The SDK refuses the name of a notification, and of a request that no server takes.
      if (!(error instanceof TypeError)) throw error;
    }
  }
}

export function filterLists({ server }: McpServer, { caller, protocolError }: Exchange): void {
  for (const [method, entries, name, listed] of LISTS) {
    server.use(method, async (request, context, next) => {
      const result = await next(request, context);
      const usable = caller.filter(listed, result[entries] as Json[], (entry) => entry[name] as string);
      return { ...result, [entries]: await usable.catch(protocolError), cacheScope: "private" };
    });
  }
}

function ask({ server }: McpServer, exchange: Exchange, method: string, question: (params?: Json) => Question): void {
  server.use(method, async (request, context, next) => {
    await exchange.caller.check(question(request.params)).catch(exchange.protocolError);
    return next(request, context);
  });
}
