// Middleware for Express 4 and 5.

import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";

import type { ErrorRequestHandler, Request, RequestHandler, Response } from "express";

import type { Caller } from "./caller.js";
import { Gate } from "./http/gate.js";
import type { GateOptions, Verdict } from "./http/gate.js";
import { headersOf, readBody, removeCredential } from "./http/node-request.js";
import { send, sendAndClose } from "./http/node-response.js";
import { logFault } from "./log.js";
import { Refusal } from "./refusal.js";

declare global {
  // eslint-disable-next-line @typescript-eslint/no-namespace -- Express's types are extended in this way.
  namespace Express {
    interface Request {
      /** Set by valetkey's guard. A request for a public path has none. */
      caller: Caller;
    }
  }
}

export type GuardOptions = GateOptions;

type UpgradeListener<Message> = (request: Message, socket: Duplex, head: Buffer) => void;

export interface Guard extends RequestHandler {
  /** Wraps a listener of the server's `upgrade` event, by which a WebSocket goes past every Express middleware. */
  upgrade(listener: UpgradeListener<IncomingMessage & { caller: Caller }>): UpgradeListener<IncomingMessage>;
}

/** Decides each request by its route, and sets `req.caller`. */
export function guard(options: GuardOptions = {}): Guard {
  const gate = new Gate(options);

  async function admit(req: Request, res: Response): Promise<boolean> {
    const headers = headersOf(req);
    // Node discards a body that nobody wants only if nobody began to read it. The connection would stall.
    res.once("finish", () => req.readableFlowing === null && req.resume());
    const { response, caller } = await gate.decide({
      method: req.method,
      target: routedTarget(req),
      url: req.originalUrl,
      headers,
      address: req.ip,
      earlier: req.caller,
      readBody: () => readBody(req, headers),
    });
    if (response) return send(response, res).then(() => false);
    if (caller) {
      removeCredential(req, headers);
      req.caller = caller;
    }
    return true;
  }

  async function admitUpgrade(req: IncomingMessage, socket: Duplex): Promise<Caller | undefined> {
    const headers = headersOf(req);
    const { method = "", url: target = "" } = req;
    // What follows the headers belongs to the socket, so a body cannot be shown.
    const hasBody = headers.has("transfer-encoding") || Number(headers.get("content-length")) !== 0;
    const readBody = async (): Promise<string | undefined> => (hasBody ? undefined : "");
    const incoming = { method, target, url: target, headers, address: req.socket.remoteAddress, readBody, isUpgrade: true };
    const { response, caller } = await gate.decide(incoming).catch(upgradeFailed);
    if (response) await sendAndClose(response, socket);
    else removeCredential(req, headers);
    return caller;
  }

  const middleware: RequestHandler = (req, res, next) => {
    // Express takes an empty rejection, or "route", as leave to go on.
    const fail = (cause: unknown): void => next(cause instanceof Error ? cause : new Error("The guard failed.", { cause }));
    admit(req, res).then((admitted) => admitted && next(), fail);
  };
  const upgrade: Guard["upgrade"] = (listener) => async (req, socket, head) => {
    // Node has taken its own listener off, and a reset during the check would end the process.
    socket.on("error", () => socket.destroy());
    const caller = await admitUpgrade(req, socket);
    if (caller && !socket.destroyed) listener(Object.assign(req, { caller }), socket, head);
  };
  return Object.assign(middleware, { upgrade });
}

/** Answers a `Refusal` that a handler threw. It goes after the routes. */
export const refusals: ErrorRequestHandler = (error, _req, res, next) => {
  if (error instanceof Refusal && !res.headersSent) send(error.getResponse(), res).catch(next);
  else next(error);
};

/** An upgrade has no error handler, and a rejection would end the process. */
function upgradeFailed(cause: unknown): Verdict {
  logFault("an upgrade could not be decided", cause);
  return { response: new globalThis.Response(null, { status: 500 }) };
}

/** Mounting adds and drops slashes, so the target as it was sent counts, unless earlier middleware rewrote `req.url`. */
function routedTarget({ baseUrl, url, originalUrl }: Request): string {
  const spellings = [baseUrl + url.replace(/^\/(?=\?|$)/, ""), `${baseUrl}/${url}`];
  return baseUrl && spellings.includes(originalUrl) ? originalUrl : baseUrl + url;
}
