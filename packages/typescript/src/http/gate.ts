// What the HTTP middleware does with a request, whatever the framework.

import { createCaller } from "../caller.js";
import type { Caller } from "../caller.js";
import { Valetkey } from "../client.js";
import { Discovery } from "../discovery.js";
import { ValetkeyError } from "../error.js";
import { expectOnly } from "../fields.js";
import { answerRefusal } from "../refusal.js";
import { presentedToken, withoutCredential } from "./credential.js";
import { answerPreflight } from "./preflight.js";
import { parseBody, termsOf } from "./price.js";
import type { Price, PricedRequest } from "./price.js";

export interface GateOptions {
  /** The default is a client with the settings of the environment. */
  valetkey?: Valetkey;
  /** Paths that need no credential, such as `/health`. Each is compared exactly with the whole path as it was sent. */
  public?: readonly string[];
  /** With `false`, the guard only authenticates, and each handler names its action to `caller.check`. */
  byRoute?: boolean;
}

export interface Incoming {
  method: string;
  /** The path and the query that the router acts on, not decoded. */
  target: string;
  headers: Headers;
  address?: string;
  price?: Price<[PricedRequest]>;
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

  /** @param adapterOptions The names of the options that the framework's adapter reads. */
  constructor(options: GateOptions, adapterOptions: string[] = []) {
    expectOnly(["valetkey", "public", "byRoute", ...adapterOptions], options, "the guard's options");
    this.#public = new Set(exactPaths(options.public ?? []));
    this.#byRoute = options.byRoute !== false;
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
    const response = this.#discovery.answer(method, path);
    if (response) return { response };
    try {
      return { caller: await this.#admit(incoming, path) };
    } catch (error) {
      return { response: answerRefusal(error) };
    }
  }

  async #admit({ method, target, headers, address, price, readBody }: Incoming, path: string): Promise<Caller> {
    const credential = { token: presentedToken(headers, this.#discovery), address };
    if (!this.#byRoute) {
      if (price) throw new ValetkeyError("config", "with byRoute: false, give the cost to caller.check, not as a price");
      return createCaller(this.valetkey, credential, await this.valetkey.authenticate(credential));
    }
    const body = await readBody();
    const query = new URLSearchParams(target.slice(path.length));
    const json = (): unknown => parseBody(body);
    const terms = price && (await termsOf(price, { method, path, query, headers: withoutCredential(headers), json }));
    // Frameworks and proxies let such headers override the method or the path, so valetkey has to see them.
    const overrides = Object.fromEntries([...headers].filter(([name]) => /method|url/.test(name)));
    const request = { method, path: target, headers: overrides, body };
    return createCaller(this.valetkey, credential, await this.valetkey.check(credential, { ...terms, request }));
  }
}

function exactPaths(paths: readonly string[]): readonly string[] {
  if (Array.isArray(paths) && paths.every((path) => typeof path === "string" && /^\/[^\s?#*]*$/.test(path))) return paths;
  throw new ValetkeyError("config", 'public must be a list of exact paths, such as ["/health"]');
}
