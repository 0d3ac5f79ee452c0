// What valetkey says of the resource itself, which its metadata repeats.

import type { Issuer } from "./issuer.js";

const REMEMBER_MS = 60_000;

/** Anybody may ask for the metadata, so valetkey is not asked each time, and those who wait share one request. */
export class RememberedResource {
  readonly #issuer: Issuer;
  #requiresDpop = Promise.resolve(false);
  #dueAt = 0;

  constructor(issuer: Issuer) {
    this.#issuer = issuer;
  }

  /** It is `false` while valetkey cannot be asked. */
  requiresDpop(): Promise<boolean> {
    if (performance.now() >= this.#dueAt) this.#requiresDpop = this.#ask();
    return this.#requiresDpop;
  }

  async #ask(): Promise<boolean> {
    this.#dueAt = Infinity;
    const answer = await this.#issuer.get("/v1/resource").catch(() => undefined);
    const required = answer?.dpop_bound_access_tokens_required;
    this.#dueAt = typeof required === "boolean" ? performance.now() + REMEMBER_MS : 0;
    return required === true;
  }
}
