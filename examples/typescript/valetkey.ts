// Protects an MCP server with valetkey's check API. Copy this file, and serve what `guard` returns.

import { ProtocolError, ProtocolErrorCode, createMcpHandler, readRequestBody } from "@modelcontextprotocol/server";
import type { AuthInfo, McpServer } from "@modelcontextprotocol/server";

const WELL_KNOWN = "/.well-known/oauth-protected-resource";
// Some clients cannot step up later, so they are told to ask for everything. The person can grant less.
const SCOPE = "read create";
const BAD_CREDENTIAL = ["invalid_credential", "expired", "revoked", "wrong_audience"];
const MAX_CREDENTIAL = 16 * 1024;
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
const NAMES_IN_A_CHECK = 500;

const issuer = variable("VALETKEY_ISSUER").replace(/\/$/, "");
const secret = btoa(`${variable("VALETKEY_CLIENT_ID")}:${variable("VALETKEY_CLIENT_SECRET")}`);
const resource = variable("VALETKEY_RESOURCE_URI");
export const resourceUrl = new URL(resource);
const metadataPath = WELL_KNOWN + resourceUrl.pathname.replace(/\/$/, "");

/** Who is calling. */
export interface Identity {
  subject: string;
  client_id: string;
  scope: string;
}

type Json = Record<string, unknown>;
type Round = { call: string; first: boolean; request_state?: string };
type Allowed = Identity & { allowed: true; actions?: string[]; uris?: string[]; prompts?: string[]; round?: Round };
type Offer = { approval?: object; quote?: object };
type Denied = Offer & { allowed: false; reason: string; message: string; required_scope?: string };
type Exchange = { token: string; identity: Identity; ownMethods: string[]; refusal?: Refusal };

class Refusal extends Error {
  status: number;
  reason: string;
  /** Only on what an OAuth client can mend by itself: a challenge, or Retry-After in an outage. */
  headers?: Record<string, string>;
  offer?: Offer;

  constructor(status: number, reason: string, message: string, headers?: Record<string, string>, offer?: Offer) {
    super(message);
    this.status = status;
    this.reason = reason;
    this.headers = headers;
    this.offer = offer;
  }

  response(): Response {
    const { status, reason, message, headers } = this;
    return Response.json({ reason, message }, { status, headers });
  }
}

/** Serves VALETKEY_RESOURCE_URI. `createServer` runs for each request that has a live credential. */
export function guard(createServer: (caller: Identity) => McpServer): (request: Request) => Promise<Response> {
  const exchanges = new WeakMap<AuthInfo, Exchange>();
  const mcp = createMcpHandler(({ authInfo }) => {
    const exchange = authInfo && exchanges.get(authInfo);
    if (!exchange) throw new Error("This request did not pass the guard.");
    const server = createServer(exchange.identity);
    checkTools(server, exchange);
    checkResourcesAndPrompts(server, exchange);
    checkOwnMethods(server, exchange);
    filterLists(server, exchange);
    return server;
  });

  return async (request) => {
    const path = new URL(request.url).pathname;
    if (path.includes("/.well-known/")) return metadata(path);
    if (path !== resourceUrl.pathname) return new Response(null, { status: 404 });
    const token = credential(request);
    if (token instanceof Refusal) return token.response();
    const identity = await check(token);
    if (identity instanceof Refusal) return identity.response();

    const body = await readRequestBody(request.clone());
    if (body.tooLarge) return new Refusal(413, "invalid_request", "The request is too large.").response();
    const exchange: Exchange = { token, identity, ownMethods: ownMethodsIn(body.text) };
    const authInfo = { token, clientId: identity.client_id, scopes: identity.scope.split(" ") };
    exchanges.set(authInfo, exchange);
    const response = await mcp.fetch(request, { authInfo });
    // An answer to a 2025 client has begun before the check, so that client gets the tool error.
    if (!exchange.refusal?.headers) return response;
    await response.body?.cancel();
    return exchange.refusal.response();
  };
}

/** Sees the message that the SDK dispatches and checks a tool by its name, so a new one cannot be forgotten. */
function checkTools({ server }: McpServer, exchange: Exchange): void {
  const toolError = (refusal: Refusal): Json => {
    exchange.refusal = refusal;
    // By this, `valetkey call` tells a quote from a failure.
    const _meta = { "valetkey/refusal": { reason: refusal.reason, ...refusal.offer } };
    return { isError: true, content: [{ type: "text", text: refusal.message }], _meta };
  };
  server.use("tools/call", async (request, context, next) => {
    // Without an action the check would only authenticate.
    const question = { action: request.params?.name ?? "", arguments: request.params?.arguments ?? {} };
    const answer = await check(exchange.token, { ...question, request_state: context.mcpReq.requestState() });
    if (answer instanceof Refusal) return toolError(answer);
    const { round } = answer;
    if (!round) return next(request, context);

    // The person saw the arguments alone, so nothing else may steer the first round.
    const inputResponses = round.first ? undefined : context.mcpReq.inputResponses;
    const requestState = <State>(): State | undefined => round.request_state as State | undefined;
    const result = await next(request, { ...context, mcpReq: { ...context.mcpReq, inputResponses, requestState } });
    // Only a tool that has not finished earns another round, so one charge is one result.
    if (result.resultType !== "input_required") return result;
    const state = await post("/v1/rounds", { call: round.call, request_state: result.requestState });
    return state instanceof Refusal ? toolError(state) : { ...result, requestState: state.request_state };
  });
}

/** An absent name is asked as "", which is in no toolset. `guard` publishes no updates to `subscriptions/listen`. */
function checkResourcesAndPrompts({ server }: McpServer, exchange: Exchange): void {
  const uri = (params?: Json): Json => ({ uri: params?.uri ?? "" });
  const prompt = (params?: Json): Json => ({ prompt: params?.name ?? "", arguments: params?.arguments ?? {} });
  const ask = (method: string, question: (params?: Json) => Json): unknown =>
    server.use(method, async (request, context, next) => {
      await allowed(exchange, question(request.params));
      return next(request, context);
    });
  for (const method of ABOUT_A_URI) ask(method, uri);
  ask("prompts/get", prompt);
  ask("completion/complete", (params) => {
    const ref = params?.ref as Json | undefined;
    return ref?.type === "ref/prompt" ? prompt(ref) : uri(ref);
  });
}

/** The SDK's middleware has no wildcard, so it has to be told each name. */
function ownMethodsIn(body: string): string[] {
  try {
    const methods = new Set([JSON.parse(body) as Json | null].flat().map((message) => message?.method));
    return [...methods].filter((method): method is string => typeof method === "string" && !MCP_METHODS.has(method));
  } catch {
    // The SDK answers what is not JSON.
    return [];
  }
}

/** With `max_price` 0 and no arguments, one that has a price or needs approval is refused, as at the gateway. */
function checkOwnMethods({ server }: McpServer, exchange: Exchange): void {
  for (const action of exchange.ownMethods) {
    try {
      server.use(action, async (request, context, next) => {
        await allowed(exchange, { action, max_price: 0 });
        return next(request, context);
      });
    } catch (error) {
      // The SDK refuses the name of a notification, and of a request that no server takes.
      if (!(error instanceof TypeError)) throw error;
    }
  }
}

function filterLists({ server }: McpServer, exchange: Exchange): void {
  for (const [method, entries, name, field] of LISTS) {
    server.use(method, async (request, context, next) => {
      const result = await next(request, context);
      const [all, usable] = [result[entries] as Json[], new Set<unknown>()];
      for (let start = 0; start < all.length; start += NAMES_IN_A_CHECK) {
        const names = all.slice(start, start + NAMES_IN_A_CHECK).map((entry) => entry[name]);
        (await allowed(exchange, { [field]: names, dry_run: true }))[field]?.forEach((kept) => usable.add(kept));
      }
      return { ...result, [entries]: all.filter((entry) => usable.has(entry[name])), cacheScope: "private" };
    });
  }
}

/** Returns only if valetkey allows. */
async function allowed(exchange: Exchange, question: Json): Promise<Allowed> {
  const answer = await check(exchange.token, question);
  if (!(answer instanceof Refusal)) return answer;
  exchange.refusal = answer;
  throw new ProtocolError(ProtocolErrorCode.InvalidParams, answer.message, { reason: answer.reason });
}

async function check(token: string, question?: Json): Promise<Allowed | Refusal> {
  const answer = (await post("/v1/check", { token, ...question })) as Allowed | Denied | Refusal;
  if (answer instanceof Refusal || answer.allowed === true) return answer;
  return answer.allowed === false ? denial(answer) : unavailable("an answer with no decision");
}

/** Whatever is not a definite answer is a 503, and never a 401. */
async function post(path: string, body: Json): Promise<Json | Refusal> {
  try {
    const response = await fetch(issuer + path, {
      method: "POST",
      headers: { authorization: `Basic ${secret}`, "content-type": "application/json" },
      body: JSON.stringify(body),
      redirect: "error",
      signal: AbortSignal.timeout(5000),
    });
    const answer = (await response.json()) as Json;
    const { error_description: fault } = answer;
    const isTheCallers = ["action", "uri", "prompt"].some((field) => field in body);
    if (isTheCallers && [400, 413].includes(response.status) && typeof fault === "string") {
      return new Refusal(400, "invalid_request", fault);
    }
    return response.status === 200 ? answer : unavailable(`status ${response.status}: ${String(fault)}`);
  } catch (error) {
    return unavailable(error);
  }
}

function unavailable(cause: unknown): Refusal {
  console.error("valetkey gave no decision:", cause);
  const message = "The authorization service cannot be asked now. Keep the credential, and retry in 5 seconds.";
  return new Refusal(503, "unavailable", message, { "retry-after": "5" });
}

function denial({ reason, message, required_scope: stepUp, approval, quote }: Denied): Refusal {
  if (BAD_CREDENTIAL.includes(reason)) return new Refusal(401, reason, message, challenge("invalid_token"));
  const headers = stepUp ? challenge("insufficient_scope", stepUp) : undefined;
  return new Refusal(403, reason, message, headers, { approval, quote });
}

/**
 * Only headers count, never the query. `Headers` joins repeated ones with a comma.
 * An X-API-Key that is not valetkey's may be a proxy's, and is ignored.
 */
function credential({ headers }: Request): string | Refusal {
  const key = /^(?:bearer +)?(vk_key_.*)$/i.exec(headers.get("x-api-key") ?? "")?.[1];
  const bearer = /^bearer(?:\s+|$)(.*)$/i.exec(headers.get("authorization") ?? "")?.[1];
  const token = bearer ?? key;
  if (token === undefined) {
    return new Refusal(401, "missing_credential", "Send a key or access token as a Bearer token.", challenge());
  }
  if (!/^\S+$/.test(token) || token !== (key ?? token) || token.length > MAX_CREDENTIAL) {
    const message = "Send one key or access token of at most 16 KiB.";
    return new Refusal(400, "invalid_request", message, challenge("invalid_request"));
  }
  return token;
}

function challenge(error?: string, scope: string = SCOPE): Record<string, string> {
  const cause = error ? `error="${error}", ` : "";
  const metadataUrl = resourceUrl.origin + metadataPath;
  return { "www-authenticate": `Bearer ${cause}scope="${scope}", resource_metadata="${metadataUrl}"` };
}

/** RFC 9728. Clients probe in many places, and a miss must be a 404. */
function metadata(path: string): Response {
  if (![WELL_KNOWN, metadataPath].includes(path.replace(/\/$/, ""))) return new Response(null, { status: 404 });
  return Response.json({ resource, authorization_servers: [issuer], scopes_supported: SCOPE.split(" ") });
}

function variable(name: string): string {
  const value = process.env[name]?.trim();
  if (!value) throw new Error(`Set the environment variable ${name}.`);
  return value;
}
