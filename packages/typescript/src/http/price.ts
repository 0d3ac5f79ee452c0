import { TERMS, expectOnly } from "../fields.js";
import { invalidRequest } from "../refusal.js";
import type { Terms } from "../wire.js";

/** A request whose credential is not checked yet. */
export interface PricedRequest {
  method: string;
  /** Without the query, and not decoded. */
  path: string;
  query: URLSearchParams;
  /** Without the credential. */
  headers: Headers;
  /** The parsed body. It throws a refusal with the status 400 if the body is not JSON that the guard could read. */
  json: () => unknown;
}

/** Gives nothing for a call that the catalog prices. */
export type Price<Input extends unknown[]> = (...input: Input) => Terms | undefined | Promise<Terms | undefined>;

/** A price may add terms to a check, and cannot change what is checked. */
export async function termsOf<Input extends unknown[]>(price: Price<Input> | undefined, ...input: Input): Promise<Terms> {
  const terms = await price?.(...input);
  if (terms === undefined) return {};
  expectOnly(TERMS, terms, "a price");
  return terms;
}

/** A body that is too large or compressed must not be priced as an empty one. */
export function parseBody(body: string | undefined): unknown {
  try {
    return JSON.parse(body ?? "");
  } catch {
    throw invalidRequest("The body must be JSON in UTF-8, not compressed, and of at most 256 KiB.");
  }
}
