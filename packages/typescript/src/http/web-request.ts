// A fetch `Request`, as the gate reads it and as the app then gets it.

import { invalidRequest } from "../refusal.js";
import { MAX_BODY, announcesSmallJson, bodyText } from "./body.js";
import { withoutCredential } from "./credential.js";

type Body = ReadableStream<Uint8Array>;

export class WebRequest {
  readonly method: string;
  readonly headers: Headers;
  readonly target: string;
  readonly #request: Request;
  #replayed?: Body;

  constructor(request: Request) {
    this.#request = request;
    this.method = request.method;
    this.headers = request.headers;
    // Cut from the text, as routers do. `URL` would normalise a path that some runtimes hand over as it was sent.
    this.target = request.url.replace(/^[^/]*\/\/[^/]*/, "");
  }

  readonly readBody = async (): Promise<string | undefined> => {
    const { headers, body, bodyUsed } = this.#request;
    if (bodyUsed) return undefined;
    if (body === null) return "";
    const isJson = announcesSmallJson(headers);
    // Node's adapters give a stream even to a DELETE with no body, so only a look tells that it is empty.
    const mayBeEmpty = !headers.has("transfer-encoding") && Number(headers.get("content-length")) === 0;
    if (!isJson && !mayBeEmpty) return undefined;
    const { whole, replayed } = await peek(body, isJson ? MAX_BODY : 0);
    this.#replayed = replayed;
    return whole && bodyText(whole);
  };

  /** With the whole body, and without the credential. */
  forApp(): Request {
    const { url, method, headers, body, bodyUsed, signal } = this.#request;
    const unread = this.#replayed ?? (bodyUsed ? null : body);
    return new Request(url, { method, headers: withoutCredential(headers), body: unread, signal, duplex: "half" });
  }
}

/** Reads until the end or the first chunk past the limit. `replayed` gives those chunks again, and then the rest. */
async function peek(body: Body, limit: number): Promise<{ whole?: Uint8Array; replayed: Body }> {
  const reader = body.getReader();
  const chunks: Uint8Array[] = [];
  let size = 0;
  while (size <= limit) {
    const { done, value } = await reader.read().catch(() => {
      throw invalidRequest("The request's body broke off.");
    });
    if (done) break;
    chunks.push(value);
    size += value.length;
  }
  const start = Buffer.concat(chunks);
  const replayed = new ReadableStream<Uint8Array>(
    {
      start: (controller) => (size > 0 ? controller.enqueue(new Uint8Array(start)) : undefined),
      async pull(controller) {
        const { done, value } = await reader.read();
        if (done) controller.close();
        else controller.enqueue(value);
      },
      cancel: (reason) => reader.cancel(reason),
    },
    { highWaterMark: 0 },
  );
  return { whole: size <= limit ? start : undefined, replayed };
}
