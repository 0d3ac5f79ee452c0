// Matches a route as the most lenient router would, so that no spelling reaches a handler without its price.

export type Params = Record<string, string>;
/** `isExact` is false if a stricter router could take the path elsewhere. */
export type Route = (method: string, path: string) => { params: Params; isExact: boolean } | undefined;

const ROUTE = /^([A-Z]+) (\/[^\s?#*]*)$/;
/** One parameter at most, which keeps matching linear. A leading colon is Express's spelling, and would fit nothing. */
const SEGMENT = /^(?!:)([^{}]*)(?:\{([\w-]+)\}([^{}]*))?$/;
const REST = /\/\{([\w-]+)\.\.\.\}$/;

/** Takes the catalog's spelling, such as `POST /renders/{id}`, and gives nothing for any other. */
export function parseRoute(route: string): Route | undefined {
  const [, routeMethod, routePath] = ROUTE.exec(route) ?? [];
  if (!routePath) return undefined;
  const rest = REST.exec(routePath)?.[1];
  const segments = segmentsOf(routePath.replace(REST, "")).map(parseSegment);
  if (!segments.every((segment) => segment !== undefined)) return undefined;

  return (method, path) => {
    if (method !== routeMethod && !(method === "HEAD" && routeMethod === "GET")) return undefined;
    const sent = segmentsOf(path);
    if (sent.length < segments.length || (!rest && sent.length > segments.length)) return undefined;
    const params: Params = {};
    for (const [at, { pattern, name }] of segments.entries()) {
      const found = pattern.exec(sent[at] ?? "");
      if (!found) return undefined;
      if (name) params[name] = found[1] ?? "";
    }
    if (rest) params[rest] = sent.slice(segments.length).join("/");
    const written = (encode: (value: string) => string) =>
      routePath.replace(/\{([\w-]+)\.*\}|[^{]+/g, (text, name?: string) => (name ? encode(params[name] ?? "") : encodeURI(text)));
    return { params, isExact: path === written(encodeURI) || path === written(encodeSegments) };
  };
}

function parseSegment(segment: string): { pattern: RegExp; name?: string } | undefined {
  const [isValid, before = "", name, after = ""] = SEGMENT.exec(segment) ?? [];
  if (!isValid) return undefined;
  return { pattern: new RegExp(`^${literal(before)}${name ? "(.+)" : ""}${literal(after)}$`, "is"), name };
}

function encodeSegments(value: string): string {
  return value.split("/").map(encodeURIComponent).join("/");
}

function segmentsOf(path: string): string[] {
  return path.split("/").filter(Boolean).map(decoded);
}

/** valetkey refuses a path that cannot be decoded. */
function decoded(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

function literal(text: string): string {
  return text.replace(/[\\^$.*+?()[\]|]/g, "\\$&");
}
