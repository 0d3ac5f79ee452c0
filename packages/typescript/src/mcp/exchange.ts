import { ProtocolError, ProtocolErrorCode } from "@modelcontextprotocol/server";

import type { Caller } from "../caller.js";
import type { Json } from "../fields.js";
import { Refusal } from "../refusal.js";

/** One HTTP request to an MCP server, and how its refusals reach the client. */
export class Exchange {
  /** A refusal that an OAuth client can mend by itself. It replaces the SDK's answer, unless that has begun. */
  challenge?: Refusal;
  /** What was thrown while the server was made, of which the SDK makes a silent 500. No call has run. */
  failure?: { cause: unknown };

  constructor(
    readonly caller: Caller,
    readonly ownMethods: string[],
  ) {}

  /** For `catch`: a refused tool call is a result, which the model reads. */
  readonly toolError = (error: unknown): Json => {
    const { reason, message, approval, quote } = this.#note(error);
    // By this, `valetkey call` tells a quote from a failure.
    const _meta = { "valetkey/refusal": { reason, approval, quote } };
    return { isError: true, content: [{ type: "text", text: message }], _meta };
  };

  /** For `catch`: any other refused request is a JSON-RPC error. */
  readonly protocolError = (error: unknown): never => {
    const { reason, message } = this.#note(error);
    throw new ProtocolError(ProtocolErrorCode.InvalidParams, message, { reason });
  };

  #note(error: unknown): Refusal {
    if (!(error instanceof Refusal)) throw error;
    if (error.status === 503 || "www-authenticate" in error.headers) this.challenge ??= error;
    return error;
  }
}
