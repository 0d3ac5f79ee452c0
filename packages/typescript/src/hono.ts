// Middleware for Hono.

import type { Context, MiddlewareHandler } from "hono";
import { getPath, getPathNoStrict } from "hono/utils/url";

import type { Caller } from "./caller.js";
import { ValetkeyError } from "./error.js";
import { announcesSmallJson, bodyText } from "./http/body.js";
import { Gate } from "./http/gate.js";
import type { GateOptions } from "./http/gate.js";
import type { Price, PricedRequest } from "./http/price.js";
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

const prices = new WeakMap<Context, Price<[PricedRequest]>>();
const decided = new WeakSet<Context>();

/** Decides each request by its route, and sets `c.var.caller`. */
export function guard(options: GuardOptions = {}): MiddlewareHandler {
  const gate = new Gate(options, ["address"]);
  return async (c, next) => {
    const incoming = new WebRequest(c.req.raw);
    const { response, caller } = await gate.decide({
      ...incoming,
      target: routedTarget(c, incoming.target),
      address: options.address?.(c),
      price: prices.get(c),
      readBody: c.req.raw.bodyUsed ? () => readEarlier(c) : incoming.readBody,
    });
    if (response) {
      incoming.discard();
      return response;
    }
    decided.add(c);
    if (caller) {
      c.req.raw = incoming.forApp();
      c.set("caller", caller);
    }
    await next();
    // An app's own `onError` may have made a 500 of it, or dropped its challenge.
    if (c.error instanceof Refusal) c.res = c.error.getResponse();
  };
}

/**
 * Prices a route: `app.post("/renders", price(...))`, before the guard. Hono matches the route, so every spelling that
 * reaches the handler has the price.
 */
export function price(priceOf: Price<[PricedRequest & { params: Record<string, string> }]>): MiddlewareHandler {
  return (c, next) => {
    if (decided.has(c)) throw new ValetkeyError("config", "price() must come before guard()");
    const params = c.req.param();
    // The first route that matches wins, as it does among handlers.
    if (!prices.has(c)) prices.set(c, (request) => priceOf({ ...request, params }));
    return next();
  };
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
