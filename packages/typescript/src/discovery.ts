// How a client finds the issuer: protected resource metadata (RFC 9728), and the challenges that point to it.

import type { Json } from "./fields.js";

const WELL_KNOWN = "/.well-known/oauth-protected-resource";
const DPOP_ALGORITHMS = ["ES256", "ES384", "RS256", "PS256", "EdDSA", "Ed25519"];

export type Scheme = "Bearer" | "DPoP";
export type ChallengeError = "invalid_request" | "invalid_token" | "insufficient_scope" | "invalid_dpop_proof" | "use_dpop_nonce";

export class Discovery {
  /** The resource's. */
  readonly origin: string;
  readonly #scope: string;
  readonly #metadata: Json;
  readonly #metadataPath: string;
  readonly #metadataUrl: string;

  constructor({ issuer, resourceUri, scope }: { issuer: string; resourceUri: string; scope: string }) {
    const { origin, pathname } = new URL(resourceUri);
    this.origin = origin;
    this.#scope = scope;
    this.#metadataPath = WELL_KNOWN + withoutEndSlashes(normalPath(pathname));
    this.#metadataUrl = origin + this.#metadataPath;
    this.#metadata = {
      resource: resourceUri,
      authorization_servers: [issuer],
      scopes_supported: scope.split(" "),
      bearer_methods_supported: ["header"],
      dpop_signing_alg_values_supported: DPOP_ALGORITHMS,
    };
  }

  metadata(requiresDpop: boolean): Json {
    return { ...structuredClone(this.#metadata), ...(requiresDpop && { dpop_bound_access_tokens_required: true }) };
  }

  /** The value of `WWW-Authenticate`, for the cases of RFC 6750 §3.1 and RFC 9449 §7.1. */
  challenge(scheme: Scheme, error?: ChallengeError, scope = this.#scope): string {
    const algs = scheme === "DPoP" ? `algs="${DPOP_ALGORITHMS.join(" ")}", ` : "";
    return `${scheme} ${error ? `error="${error}", ` : ""}${algs}scope="${scope}", resource_metadata="${this.#metadataUrl}"`;
  }

  /** The answer, if the request is a client's search for metadata. */
  async answer(method: string, path: string, metadata: () => Promise<Json>): Promise<Response | undefined> {
    if (!path.includes("/.well-known/")) return undefined;
    // Clients probe in many places, and take a 401 there for a failed login.
    if (![WELL_KNOWN, this.#metadataPath].includes(withoutEndSlashes(path))) return open(404);
    if (method === "OPTIONS") return open(204, { "access-control-allow-headers": "*" });
    if (method !== "GET" && method !== "HEAD") return open(405, { allow: "GET, HEAD, OPTIONS" });
    const headers = { "content-type": "application/json", "cache-control": "max-age=60" };
    return open(200, headers, method === "GET" ? JSON.stringify(await metadata()) : null);
  }
}

/** An answer that a client in a web page may read. */
function open(status: number, headers: Record<string, string> = {}, body: string | null = null): Response {
  return new Response(body, { status, headers: { ...headers, "access-control-allow-origin": "*" } });
}

/** Not a regular expression, which would take quadratic time on a path of slashes. */
function withoutEndSlashes(path: string): string {
  let end = path.length;
  while (path[end - 1] === "/") end--;
  return path.slice(0, end);
}

/** As valetkey spells it (RFC 3986 §6.2): no escape that is not needed, and the others in upper case. */
function normalPath(path: string): string {
  return path.replace(/%[0-9a-f]{2}|[^\w.~/:@!$&'()*+,;=-]/gi, (found) => {
    if (found.length === 1) return encodeURIComponent(found);
    const character = String.fromCharCode(parseInt(found.slice(1), 16));
    return /[\w.~-]/.test(character) ? character : found.toUpperCase();
  });
}
