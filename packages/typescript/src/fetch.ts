// Middleware for any server that turns a `Request` into a `Response`.

import type { Caller } from "./caller.js";
import { Gate } from "./http/gate.js";
import type { GateOptions } from "./http/gate.js";
import { WebRequest } from "./http/web-request.js";
import { answerRefusal } from "./refusal.js";

/** `Rest` is whatever the runtime passes after the request. */
export interface GuardOptions<Rest extends unknown[] = []> extends GateOptions {
  /** The caller's IP address, for the record of calls. */
  address?: (request: Request, ...rest: Rest) => string | undefined;
}

type Handler<Who, Rest extends unknown[]> = (request: Request, caller: Who, ...rest: Rest) => Response | Promise<Response>;
type Guarded<Rest extends unknown[]> = (request: Request, ...rest: Rest) => Promise<Response>;

/** Decides each request by its route, and gives the handler its caller. */
export function guard<Rest extends unknown[] = []>(
  handler: Handler<Caller, Rest>,
  options?: GuardOptions<Rest> & { public?: undefined },
): Guarded<Rest>;
/** A request for a public path has no caller. */
export function guard<Rest extends unknown[] = []>(
  handler: Handler<Caller | undefined, Rest>,
  options: GuardOptions<Rest>,
): Guarded<Rest>;
export function guard(handler: Handler<Caller, unknown[]>, options: GuardOptions<unknown[]> = {}): Guarded<unknown[]> {
  const gate = new Gate(options, ["address"]);
  return async (request, ...rest) => {
    const incoming = new WebRequest(request);
    const address = options.address?.(request, ...rest);
    const { response, caller } = await gate.decide({ ...incoming, address });
    if (response) {
      incoming.discard();
      return response;
    }
    try {
      return await handler(caller ? incoming.forApp() : request, caller as Caller, ...rest);
    } catch (error) {
      return answerRefusal(error);
    }
  };
}
