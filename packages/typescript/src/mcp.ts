// Protects a server on the official MCP SDK.

import { ProtocolErrorCode, createMcpHandler, readRequestBody } from "@modelcontextprotocol/server";
import type { AuthInfo, McpServer } from "@modelcontextprotocol/server";

import type { Caller } from "./caller.js";
import { Valetkey } from "./client.js";
import { expectOnly } from "./fields.js";
import { Gate } from "./http/gate.js";
import { peek } from "./http/streams.js";
import { WebRequest } from "./http/web-request.js";
import { logFault } from "./log.js";
import { Exchange } from "./mcp/exchange.js";
import { ownMethodsIn } from "./mcp/methods.js";
import { protect } from "./mcp/server.js";
import { toolPrices } from "./mcp/tools.js";
import type { ToolPrice } from "./mcp/tools.js";
import { READABLE_FROM_PAGES, Refusal } from "./refusal.js";

export type { Caller } from "./caller.js";
export { chargeOf } from "./mcp/tools.js";
export type { Identity } from "./wire.js";

export interface GuardOptions {
  /** The default is a client with the settings of the environment. */
  valetkey?: Valetkey;
  /** By a tool's name, what works out the cost of a call. Other tools have the catalog's price. */
  prices?: Record<string, ToolPrice>;
  /** The caller's IP address, for the record of calls. */
  address?: (request: Request) => string | undefined;
}

/** Serves the resource's URI. `createServer` makes a new server for each request that has a live credential. */
export function guard(
  createServer: (caller: Caller) => McpServer | Promise<McpServer>,
  options: GuardOptions = {},
): (request: Request) => Promise<Response> {
  expectOnly(["valetkey", "prices", "address"], options, "the guard's options");
  const { valetkey = new Valetkey(), address } = options;
  const prices = toolPrices(options.prices);
  const gate = new Gate({ valetkey, byRoute: false });
  const endpoint = new URL(valetkey.resourceUri).pathname;

  // The checks run inside the SDK, on the message that it dispatches, so the two cannot read a request differently.
  const exchanges = new WeakMap<AuthInfo, Exchange>();
  const mcp = createMcpHandler(async ({ authInfo }) => {
    const exchange = authInfo && exchanges.get(authInfo);
    if (!exchange) throw new Error("This request did not pass the guard.");
    try {
      return protect(await createServer(exchange.caller), exchange, valetkey, prices);
    } catch (cause) {
      exchange.failure = { cause };
      throw cause;
    }
  });

  async function serve(request: Request, caller: Caller): Promise<Response> {
    const body = await readRequestBody(request.clone());
    if (body.tooLarge) return new Refusal(413, "invalid_request", "The request is too large.").getResponse();
    const exchange = new Exchange(caller, ownMethodsIn(body.text));
    // Tools see this, so it does not have the token.
    const authInfo = { token: "", clientId: caller.client_id, scopes: caller.scope.split(" "), expiresAt: caller.exp };
    exchanges.set(authInfo, exchange);
    const answer = await mcp.fetch(request, { authInfo });
    if (exchange.failure) throw exchange.failure.cause;
    // A challenge makes the client send everything again, and other calls of a batch may have run.
    if (body.text.trimStart().startsWith("[")) return readableFromPages(answer);
    const response = await begun(answer);
    if (!exchange.challenge) return readableFromPages(response);
    await response.body?.cancel();
    return exchange.challenge.getResponse();
  }

  async function handle(request: Request): Promise<Response> {
    const { pathname } = new URL(request.url);
    if (pathname !== endpoint && !pathname.includes("/.well-known/")) return new Response(null, { status: 404 });
    const incoming = new WebRequest(request);
    const { response, caller } = await gate.decide({ ...incoming, target: pathname, address: address?.(request) });
    return response ?? serve(incoming.forApp(), caller as Caller);
  }

  return (request) => handle(request).catch(answerFailure);
}

/** The SDK's adapter for Node would answer 500 without a word in the log. */
function answerFailure(cause: unknown): Response {
  if (cause instanceof Refusal) return cause.getResponse();
  logFault("an MCP request failed", cause);
  const error = { code: ProtocolErrorCode.InternalError, message: "Internal server error" };
  return readableFromPages(Response.json({ jsonrpc: "2.0", id: null, error }, { status: 500 }));
}

/** The SDK opens a stream to a 2025 client before the check. Until its first event, a challenge can still replace it. */
async function begun(response: Response): Promise<Response> {
  if (!response.body || !response.headers.get("content-type")?.startsWith("text/event-stream")) return response;
  return new Response((await peek(response.body, 0)).replayed, response);
}

function readableFromPages(response: Response): Response {
  for (const [name, value] of Object.entries(READABLE_FROM_PAGES)) response.headers.set(name, value);
  return response;
}
