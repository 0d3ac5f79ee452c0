// What the prices of HTTP routes and of MCP tools have in common.

import type { Caller } from "./caller.js";
import { ValetkeyError } from "./error.js";
import { TERMS, expectOnly, isObject } from "./fields.js";
import { logFault } from "./log.js";
import type { Charge, Terms } from "./wire.js";

/** Gives nothing for a call that the catalog prices. To refuse a call, it throws `invalidRequest(message)`. */
export type Price<Input extends unknown[]> = (...input: Input) => Terms | undefined | Promise<Terms | undefined>;

/** A function or a `Map` has no entries, and would leave every call unpriced. */
export function priceEntries<T>(prices: Record<string, T> = {}): [string, T][] {
  if (isObject(prices) && !(Symbol.iterator in prices)) return Object.entries(prices);
  throw new ValetkeyError("config", "prices must be an object whose keys are the names of actions");
}

/** A price may add terms to a check, and cannot change what is checked. */
export async function termsOf<Input extends unknown[]>(price: Price<Input> | undefined, ...input: Input): Promise<Terms> {
  const terms = await price?.(...input);
  if (terms === undefined) return {};
  expectOnly(TERMS, terms, "a price");
  return terms;
}

/** For a call that was allowed and did not run. Under an idempotency key, the charge may be that of one that did. */
export async function releaseUnused(caller: Caller, charge: Charge | undefined, terms: Terms): Promise<void> {
  if (!charge || terms.idempotency_key !== undefined) return;
  await caller.release(charge.id).catch((cause) => logFault(`the unused charge ${charge.id} was not released`, cause));
}
