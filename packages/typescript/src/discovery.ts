// How a client finds the issuer: protected resource metadata (RFC 9728), and the challenges that point to it.

const WELL_KNOWN = "/.well-known/oauth-protected-resource";

export class Discovery {
  readonly #scope: string;
  readonly #metadata: string;
  readonly #metadataPath: string;
  readonly #metadataUrl: string;

  constructor({ issuer, resourceUri, scope }: { issuer: string; resourceUri: string; scope: string }) {
    const { origin, pathname } = new URL(resourceUri);
    this.#scope = scope;
    this.#metadataPath = WELL_KNOWN + withoutEndSlashes(normalPath(pathname));
    this.#metadataUrl = origin + this.#metadataPath;
    this.#metadata = JSON.stringify({
      resource: resourceUri,
      authorization_servers: [issuer],
      scopes_supported: scope.split(" "),
      bearer_methods_supported: ["header"],
    });
  }

  /** The value of `WWW-Authenticate`, for the cases of RFC 6750 §3.1. */
  challenge(error?: "invalid_request" | "invalid_token" | "insufficient_scope", scope = this.#scope): string {
    return `Bearer ${error ? `error="${error}", ` : ""}scope="${scope}", resource_metadata="${this.#metadataUrl}"`;
  }

  /** The answer, if the request is a client's search for metadata. */
  answer(method: string, path: string): Response | undefined {
    if (!path.includes("/.well-known/")) return undefined;
    // Clients probe in many places, and take a 401 there for a failed login.
    if (![WELL_KNOWN, this.#metadataPath].includes(withoutEndSlashes(path))) return open(404);
    if (method === "OPTIONS") return open(204, { "access-control-allow-headers": "*" });
    if (method !== "GET" && method !== "HEAD") return open(405, { allow: "GET, HEAD, OPTIONS" });
    const headers = { "content-type": "application/json", "cache-control": "max-age=60" };
    return open(200, headers, method === "GET" ? this.#metadata : null);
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
