// A fetch `Request`, as the gate reads it and as the app then gets it.
//
// Node's adapters start to read when `body` is first touched, and then no longer discard what nobody wants, so the
// connection stalls. That is why `body` is touched as late as possible.

import { invalidRequest } from "../refusal.js";
import { MAX_BODY, announcesSmallJson, bodyText } from "./body.js";
import { withoutCredential } from "./credential.js";
import { onDemand, peek } from "./streams.js";
import type { Body } from "./streams.js";

export class WebRequest {
  readonly method: string;
  readonly headers: Headers;
  readonly url: string;
  readonly target: string;
  readonly #request: Request;
  readonly #announcesBody: boolean;
  #replayed?: Body;

  constructor(request: Request) {
    const { method, headers, url } = request;
    this.#request = request;
    this.method = method;
    this.headers = headers;
    this.url = url;
    // Cut from the text, as routers do. `URL` would normalise a path that some runtimes hand over as it was sent.
    this.target = url.replace(/^[^/]*\/\/[^/]*/, "");
    const hasLength = headers.has("transfer-encoding") || Number(headers.get("content-length")) !== 0;
    this.#announcesBody = hasLength && method !== "GET" && method !== "HEAD";
  }

  readonly readBody = async (): Promise<string | undefined> => {
    const isJson = announcesSmallJson(this.headers);
    if (this.#request.bodyUsed || (this.#announcesBody && !isJson)) return undefined;
    const { body } = this.#request;
    if (body === null) return "";
    // Node's adapters give a stream even to a DELETE with no body, so only a look tells that it is empty.
    const { whole, replayed } = await peek(body, isJson ? MAX_BODY : 0).catch(() => {
      throw invalidRequest("The request's body broke off.");
    });
    this.#replayed = replayed;
    return whole && bodyText(whole);
  };

  /** With the whole body, and without the credential. */
  forApp(): Request {
    const { url, method, headers, signal } = this.#request;
    return new Request(url, { method, headers: withoutCredential(headers), body: this.#unread(), signal, duplex: "half" });
  }

  /** For a refused request: drops the rest of a body that was begun. It does not matter if that breaks off. */
  discard(): void {
    this.#replayed?.pipeTo(new WritableStream()).catch(() => {});
  }

  #unread(): Body | null {
    if (this.#replayed) return this.#replayed;
    if (this.#request.bodyUsed) return null;
    return this.#announcesBody ? onDemand(() => this.#request.body?.getReader()) : this.#request.body;
  }
}
