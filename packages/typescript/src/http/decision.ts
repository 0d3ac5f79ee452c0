// A request may meet two guards, and the first takes its credential.

import type { Caller } from "../caller.js";
import type { Valetkey } from "../client.js";
import { ValetkeyError } from "../error.js";
import type { RoutePrice } from "./prices.js";

/** What a guard asks about a request. */
export interface Decision {
  valetkey: Valetkey;
  /** Absent if the guard only authenticates. */
  route?: { method: string; target: string; price?: RoutePrice["price"] };
}

/** Only a caller that a guard made is here, whatever else an app keeps under that name. */
export const decisions = new WeakMap<Caller, Decision>();

/** A second check would count and charge the request twice, so the first must have asked all that the second would. */
export function expectCovered(first: Decision, second: Decision): void {
  const gap = gapBetween(first, second);
  if (gap) throw new ValetkeyError("config", `an earlier guard took this request's credential, and ${gap}: use one guard`);
}

function gapBetween({ valetkey, route: decided }: Decision, { valetkey: own, route: wanted }: Decision): string | undefined {
  if (valetkey.issuer !== own.issuer || valetkey.resourceUri !== own.resourceUri) return "it guards another resource";
  if (!wanted) return undefined;
  if (!decided) return "it only authenticated";
  if (decided.method !== wanted.method || !isSame(decided.target, wanted.target)) return "the request was rewritten since";
  if (wanted.price && wanted.price !== decided.price) return "it decided without this guard's price";
  return undefined;
}

/** A copy of a `Request` may have more characters escaped. */
function isSame(target: string, other: string): boolean {
  return new URL(`http://host/${target}`).href === new URL(`http://host/${other}`).href;
}
