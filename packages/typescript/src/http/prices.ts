// The prices of an HTTP guard. The guard finds them itself, for the target that it checks, so no order can skip one.

import { ValetkeyError } from "../error.js";
import { priceEntries } from "../price.js";
import type { Price } from "../price.js";
import { invalidRequest } from "../refusal.js";
import { parseRoute } from "./route.js";
import type { Params, Route } from "./route.js";

/** A request whose credential is not checked yet. */
export interface PricedRequest {
  method: string;
  /** Without the query, and not decoded. */
  path: string;
  /** The route's parameters, decoded. */
  params: Params;
  query: URLSearchParams;
  /** Without the credential. */
  headers: Headers;
  /** The parsed body. It throws a refusal with the status 400 if the body is not JSON that the guard could read. */
  json: () => unknown;
}

export interface RoutePrice {
  /** As in the catalog, such as `POST /renders/{id}`. The one check needs the cost before it names the action. */
  route: string;
  price: Price<[PricedRequest]>;
}

export interface FoundPrice {
  action: string;
  price: RoutePrice["price"];
  params: Params;
}

/** How valetkey names a request that the catalog does not list. It has no price of its own to lose. */
const UNLISTED = /^[A-Z]+ \//;

export class Prices {
  readonly #byAction = new Map<string, { fits: Route; price: RoutePrice["price"] }>();

  constructor(prices?: Record<string, RoutePrice>) {
    for (const [action, entry] of priceEntries(prices)) {
      if (typeof entry?.price !== "function") {
        throw new ValetkeyError("config", `the price "${action}" must be { route, price }`);
      }
      const fits = parseRoute(entry.route);
      const form = 'look like "POST /renders/{id}", with at most one parameter in a segment, and {name...} only last';
      if (!fits) throw new ValetkeyError("config", `the route of the price "${action}" must ${form}`);
      this.#byAction.set(action, { fits, price: entry.price });
    }
  }

  find(method: string, path: string): FoundPrice | undefined {
    const [first, second] = [...this.#byAction].flatMap(([action, { fits, price }]) => {
      const fit = fits(method, path);
      return fit ? [{ action, price, ...fit }] : [];
    });
    if (second && !first?.isExact) throw invalidRequest("This path could have two prices. Spell it as the API does.");
    return first;
  }

  /** The fault, if a request did not get the price of the action that valetkey took it for. */
  missed(action: string | undefined, found: FoundPrice | undefined): ValetkeyError | undefined {
    if (action === undefined || found?.action === action) return undefined;
    if (!this.#byAction.has(action) && (!found || UNLISTED.test(action))) return undefined;
    const cause = found ? `the price "${found.action}" fits it first` : `the route of the price "${action}" does not fit it`;
    return new ValetkeyError("config", `a request is for the action "${action}", but ${cause}`);
  }
}
