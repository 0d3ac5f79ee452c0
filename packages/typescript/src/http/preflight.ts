/** The answer to a CORS preflight, which never has a credential. Any origin may ask, since no cookie counts here. */
export function answerPreflight(method: string, headers: Headers): Response | undefined {
  const [askedMethod, askedHeaders] = ["method", "headers"].map((name) => headers.get(`access-control-request-${name}`));
  if (method !== "OPTIONS" || !headers.has("origin") || typeof askedMethod !== "string") return undefined;
  const allowed = new Headers({ "access-control-allow-origin": "*", "access-control-allow-methods": askedMethod });
  if (askedHeaders) allowed.set("access-control-allow-headers", askedHeaders);
  return new Response(null, { status: 204, headers: allowed });
}
