// Node's `IncomingMessage`, as the gate reads it and as the app then gets it.

import type { IncomingMessage } from "node:http";

import { exactJson } from "../fields.js";
import { invalidRequest } from "../refusal.js";
import { MAX_BODY, announcesSmallJson, bodyText } from "./body.js";
import { TAKEN, credentialHeaders } from "./credential.js";

type MaybeParsed = IncomingMessage & { body?: unknown };

export function headersOf(request: IncomingMessage): Headers {
  const headers = new Headers();
  for (const [name, values = []] of Object.entries(request.headers)) {
    for (const value of [values].flat()) headers.append(name, value);
  }
  // Node drops all but the first, and a proxy may have acted on another.
  for (const repeat of request.headersDistinct.authorization?.slice(1) ?? []) headers.append("authorization", repeat);
  return headers;
}

export function removeCredential(request: IncomingMessage, headers: Headers): void {
  const hidden = credentialHeaders(headers);
  for (const name of hidden) {
    delete request.headers[name];
    delete request.headersDistinct[name];
  }
  request.rawHeaders = request.rawHeaders.filter((_, at, raw) => !hidden.includes(raw[at - (at % 2)]?.toLowerCase() ?? ""));
  request.headers[TAKEN.name] = TAKEN.value;
  request.rawHeaders.push(TAKEN.name, TAKEN.value);
}

export async function readBody(request: MaybeParsed, headers: Headers): Promise<string | undefined> {
  const length = headers.has("transfer-encoding") ? undefined : Number(headers.get("content-length"));
  if (length === 0) return "";
  if (!announcesSmallJson(headers)) return undefined;
  if (request.readableDidRead || request.readableEnded) return parsedEarlier(request.body, length);
  const bytes = await peek(request);
  return bytes && bytes.length === (length ?? bytes.length) ? bodyText(bytes) : undefined;
}

/** The text is gone, so valetkey is shown the value that the handler will act on. */
function parsedEarlier(body: unknown, length: number | undefined): string | undefined {
  if (body instanceof Uint8Array) return bodyText(body);
  // A string may be the text or its value.
  if (typeof body !== "object") return undefined;
  const text = exactJson(body);
  // Express 4's parsers leave {} on a request that they skip, and something else may then have read the stream.
  if (text === undefined || (text === "{}" && length !== text.length)) return undefined;
  return bodyText(Buffer.from(text));
}

/**
 * Reads until the end or the first chunk past the limit, and puts it all back. The stream must not emit "end", after
 * which a parser would find nothing, so it is never read while it is empty and complete.
 */
function peek(request: IncomingMessage): Promise<Buffer | undefined> {
  if (request.readableEncoding !== null) return Promise.resolve(undefined);
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    const brokeOff = (): void => reject(invalidRequest("The request's body broke off."));
    const take = (): boolean => {
      while (request.readableLength > 0 && size <= MAX_BODY) {
        const chunk = request.read() as Buffer;
        chunks.push(chunk);
        size += chunk.length;
      }
      if (size <= MAX_BODY && !request.complete) return false;
      request.off("readable", take).off("close", brokeOff);
      const start = Buffer.concat(chunks);
      if (size > 0) request.unshift(start);
      resolve(size <= MAX_BODY ? start : undefined);
      return true;
    };
    if (request.destroyed) return brokeOff();
    if (take()) return;
    // Otherwise the listener would start a read of its own later, when the stream may be complete.
    request.read(0);
    request.on("readable", take).on("close", brokeOff);
  });
}
