import type { Approval, Quote } from "./wire.js";

/** Lets a script in a web page read an answer and its challenge. */
export const READABLE_FROM_PAGES = {
  "access-control-allow-origin": "*",
  "access-control-expose-headers": "WWW-Authenticate, DPoP-Nonce, Retry-After",
};

interface Details {
  challenge?: string;
  dpop_nonce?: string;
  retry_after?: number;
  approval?: Approval;
  quote?: Quote;
}

/** Why a request or call must not go ahead. Its `message` is one that a model can act on. */
export class Refusal extends Error {
  override readonly name = "Refusal";
  /** Those of the HTTP answer. Express reads them, and `status`, from an error. */
  readonly headers: Record<string, string>;
  /** The seconds to wait, if waiting would help. */
  readonly retry_after?: number;
  /** With `approval_required`: where the person decides. */
  readonly approval?: Approval;
  /** What the call would cost. Nothing was charged. */
  readonly quote?: Quote;

  /** @param reason The check API's, or `missing_credential`, `invalid_request` or `unavailable`. The list is open. */
  constructor(
    readonly status: number,
    readonly reason: string,
    message: string,
    { challenge, dpop_nonce, retry_after, approval, quote }: Details = {},
  ) {
    super(message);
    this.retry_after = retry_after;
    this.approval = approval;
    this.quote = quote;
    this.headers = { "cache-control": "no-store", ...READABLE_FROM_PAGES };
    if (challenge) this.headers["www-authenticate"] = challenge;
    if (dpop_nonce) this.headers["dpop-nonce"] = dpop_nonce;
    if (retry_after !== undefined) this.headers["retry-after"] = String(retry_after);
  }

  /** The HTTP answer. Hono calls a method of this name on an error. */
  getResponse(): Response {
    const { status, headers, reason, message, approval, quote } = this;
    return Response.json({ reason, message, approval, quote }, { status, headers });
  }
}

/** A refusal with the status 400. A price or a handler throws it for input that it cannot use. */
export function invalidRequest(message: string): Refusal {
  return new Refusal(400, "invalid_request", message);
}

/** For `catch`: a refusal is an answer, and any other error is the server's to handle. */
export function answerRefusal(error: unknown): Response {
  if (error instanceof Refusal) return error.getResponse();
  throw error;
}
