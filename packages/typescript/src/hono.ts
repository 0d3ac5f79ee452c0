// Middleware for Hono.

import type { Context, MiddlewareHandler } from "hono";
import { getPath, getPathNoStrict } from "hono/utils/url";

import type { Caller } from "./caller.js";
import { announcesSmallJson, bodyText } from "./http/body.js";
import { Gate } from "./http/gate.js";
import type { GateOptions } from "./http/gate.js";
import { OF_ANOTHER_BODY, ownHeaders } from "./http/own-headers.js";
import { WebRequest } from "./http/web-request.js";
import { Refusal } from "./refusal.js";

declare module "hono" {
  interface ContextVariableMap {
    /** Set by valetkey's guard. A request for a public path has none. */
    caller: Caller;
  }
}

export interface GuardOptions extends GateOptions {
  /** The caller's IP address, for the record of calls. */
  address?: (c: Context) => string | undefined;
}

/** Decides each request by its route, and sets `c.var.caller`. */
export function guard(options: GuardOptions = {}): MiddlewareHandler {
  const gate = new Gate(options, ["address"]);
  return async (c, next) => {
    const incoming = new WebRequest(c.req.raw);
    const { response, caller } = await gate.decide({
      ...incoming,
      target: routedTarget(c, incoming.target),
      address: options.address?.(c),
      earlier: c.get("caller"),
      readBody: c.req.raw.bodyUsed ? () => readEarlier(c) : incoming.readBody,
    });
    // Reading `c.res` would make Hono merge these into every answer of the app.
    const inFront = new Headers(c.newResponse(null).headers);
    if (response) {
      incoming.discard();
      return answer(c, response, inFront);
    }
    if (caller) {
      c.req.raw = incoming.forApp();
      c.set("caller", caller);
    }
    await next();
    // An app's own `onError` may have made a 500 of it, or dropped its challenge.
    if (c.error instanceof Refusal) answer(c, c.error.getResponse(), inFront);
  };
}

/** Of the headers so far, only those of the middleware in front stay. */
function answer(c: Context, response: Response, headers: Headers): void {
  for (const name of OF_ANOTHER_BODY) headers.delete(name);
  for (const [name, value] of ownHeaders(response, (name) => headers.has(name))) headers.set(name, value);
  // Otherwise Hono would put the old answer's headers over the new one's.
  c.res = undefined;
  c.res = new Response(response.body, { status: response.status, headers });
}

/** An app with a `getPath` of its own routes by another path than the URL's. */
function routedTarget({ req: { raw, path } }: Context, target: string): string {
  if (path === getPath(raw) || path === getPathNoStrict(raw)) return target;
  return path.replace(/[^!-~]+|[?#]/g, encodeURIComponent) + target.replace(/^[^?]*/, "");
}

/** Hono keeps a body that earlier middleware read through `c.req`, and the handler will get that. */
async function readEarlier({ req }: Context): Promise<string | undefined> {
  if (!announcesSmallJson(req.raw.headers) || !(req.bodyCache.text ?? req.bodyCache.arrayBuffer)) return undefined;
  return bodyText(new Uint8Array(await req.arrayBuffer()));
}
