// What the HTTP middleware does with a request, whatever the framework.

import { createCaller } from "../caller.js";
import type { Caller } from "../caller.js";
import { Valetkey } from "../client.js";
import { Discovery } from "../discovery.js";
import { ValetkeyError } from "../error.js";
import { expectOnly } from "../fields.js";
import { releaseUnused, termsOf } from "../price.js";
import { answerRefusal } from "../refusal.js";
import { parseBody } from "./body.js";
import { withoutCredential } from "./credential.js";
import { decisions, expectCovered } from "./decision.js";
import { answerPreflight } from "./preflight.js";
import { Prices } from "./prices.js";
import type { FoundPrice, RoutePrice } from "./prices.js";

/** Frameworks and proxies let such headers override the method or the path, and a form body may do so too. */
const SHOWN_HEADERS = /method|url|^content-(type|encoding)$/;

export interface GateOptions {
  /** The default is a client with the settings of the environment. */
  valetkey?: Valetkey;
  /** Paths that need no credential, such as `/health`. Each is compared exactly with the whole path as it was sent. */
  public?: readonly string[];
  /** With `false`, the guard only authenticates, and each handler names its action to `caller.check`. */
  byRoute?: boolean;
  /** By an action's name, its route and what works out the cost of a request. Other actions have the catalog's price. */
  prices?: Record<string, RoutePrice>;
}

export interface Incoming {
  method: string;
  /** The path and the query that the router acts on, not decoded. */
  target: string;
  /** The URL or the target that the client sent, which its DPoP proof names. */
  url: string;
  headers: Headers;
  address?: string;
  /** The caller that the request has already, if it met a guard before. */
  earlier?: Caller;
  /** Whether the connection is about to leave HTTP, whatever the headers name. */
  isUpgrade?: boolean;
  /** Gives "" if there surely is no body, and nothing if the body cannot be shown. */
  readBody(): Promise<string | undefined>;
}

/** The guard's own answer, or leave to go on. A public path has no caller. */
export type Verdict = { response: Response; caller?: undefined } | { response?: undefined; caller?: Caller };

export class Gate {
  readonly valetkey: Valetkey;
  readonly #discovery: Discovery;
  readonly #public: Set<string>;
  readonly #byRoute: boolean;
  readonly #prices: Prices;

  /** @param adapterOptions The names of the options that the framework's adapter reads. */
  constructor(options: GateOptions, adapterOptions: string[] = []) {
    expectOnly(["valetkey", "public", "byRoute", "prices", ...adapterOptions], options, "the guard's options");
    this.#public = new Set(exactPaths(options.public ?? []));
    this.#byRoute = options.byRoute !== false;
    this.#prices = new Prices(options.prices);
    if (options.prices && !this.#byRoute) {
      throw new ValetkeyError("config", "with byRoute: false, give the cost to caller.check, not in prices");
    }
    this.valetkey = options.valetkey ?? new Valetkey();
    this.#discovery = new Discovery(this.valetkey);
  }

  async decide(incoming: Incoming): Promise<Verdict> {
    const { method, target, headers } = incoming;
    const [path = ""] = target.split("?", 1);
    const preflight = answerPreflight(method, headers);
    if (preflight) return { response: preflight };
    const opensSocket = incoming.isUpgrade || /websocket/i.test(headers.get("upgrade") ?? "");
    if (this.#public.has(path) && !opensSocket) return {};
    const response = await this.#discovery.answer(method, path, () => this.valetkey.fetchMetadata());
    if (response) return { response };
    try {
      return { caller: await this.#admit(incoming, path) };
    } catch (error) {
      return { response: answerRefusal(error) };
    }
  }

  async #admit(incoming: Incoming, path: string): Promise<Caller> {
    const { method, target, earlier } = incoming;
    const found = this.#prices.find(method, path);
    const decision = { valetkey: this.valetkey, route: this.#byRoute ? { method, target, price: found?.price } : undefined };
    const first = earlier && decisions.get(earlier);
    if (first) {
      expectCovered(first, decision);
      const missed = this.#prices.missed(earlier.action, found);
      if (missed) throw missed;
      return earlier;
    }
    const caller = await this.#ask(incoming, path, found);
    decisions.set(caller, decision);
    return caller;
  }

  async #ask(incoming: Incoming, path: string, found?: FoundPrice): Promise<Caller> {
    const { method, target, headers, address, readBody } = incoming;
    const credential = { ...this.valetkey.credential(incoming), address };
    if (!this.#byRoute) return createCaller(this.valetkey, credential, await this.valetkey.authenticate(credential));
    const body = await readBody();
    const query = new URLSearchParams(target.slice(path.length));
    const json = (): unknown => parseBody(body);
    const terms = found
      ? await termsOf(found.price, { method, path, params: found.params, query, headers: withoutCredential(headers), json })
      : {};
    const shown = Object.fromEntries([...headers].filter(([name]) => SHOWN_HEADERS.test(name)));
    const request = { method, path: target, headers: shown, body };
    const caller = createCaller(this.valetkey, credential, await this.valetkey.check(credential, { ...terms, request }));
    const missed = this.#prices.missed(caller.action, found);
    if (!missed) return caller;
    await releaseUnused(caller, caller.charge, terms);
    throw missed;
  }
}

function exactPaths(paths: readonly string[]): readonly string[] {
  if (Array.isArray(paths) && paths.every((path) => typeof path === "string" && /^\/[^\s?#*]*$/.test(path))) return paths;
  throw new ValetkeyError("config", 'public must be a list of exact paths, such as ["/health"]');
}
