// A DPoP proof (RFC 9449). valetkey verifies it, and the package only carries it.

import type { Json } from "./fields.js";

/**
 * The proof of one HTTP request. Never keep it for another request.
 *
 * A proof works once, so the first check sends it, and the later ones send the receipt that valetkey gave for it.
 */
export class DpopProof {
  readonly #proof: Json;
  #receipt?: string;
  #latest: Promise<unknown> = Promise.resolve();

  constructor(proof: string, method: string, url: string) {
    this.#proof = { proof, method, url };
  }

  /** Gives `send` the `dpop` of a check. Checks that begin together wait for the first one's receipt. */
  check(send: (dpop: Json) => Promise<Json>): Promise<Json> {
    const ask = async (): Promise<Json> => {
      const { dpop_receipt, ...answer } = await send(this.#receipt ? { receipt: this.#receipt } : this.#proof);
      if (typeof dpop_receipt === "string") this.#receipt ??= dpop_receipt;
      return answer;
    };
    if (this.#receipt) return ask();
    const answer = this.#latest.then(ask, ask);
    this.#latest = answer;
    return answer;
  }
}
