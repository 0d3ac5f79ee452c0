// A fetch `Request`, as the gate reads it and as the app then gets it.

import { invalidRequest } from "../refusal.js";
import { MAX_BODY, announcesSmallJson, bodyText } from "./body.js";
import { withoutCredential } from "./credential.js";
import { peek } from "./peek.js";
import type { Body } from "./peek.js";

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
    const { whole, replayed } = await peek(body, isJson ? MAX_BODY : 0).catch(() => {
      throw invalidRequest("The request's body broke off.");
    });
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
