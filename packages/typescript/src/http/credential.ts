// Only headers carry a credential, never the query. `Headers` joins repeated ones with a comma.

import { randomUUID } from "node:crypto";

import type { Discovery } from "../discovery.js";
import { ValetkeyError } from "../error.js";
import { Refusal } from "../refusal.js";

/** Far above any key or token of valetkey's, and far below what the check API reads. */
const MAX_CREDENTIAL = 16 * 1024;

/** Stands where a credential was, also in a copy of the request. Random, so that no client can send it. */
export const TAKEN = { name: "valetkey-guard", value: randomUUID() };

export function presentedToken(headers: Headers, discovery: Discovery): string {
  const malformed = (message: string): Refusal =>
    new Refusal(400, "invalid_request", message, { challenge: discovery.challenge("invalid_request") });
  const presented = new Set(ownKeys(headers));

  const authorization = headers.get("authorization") ?? "";
  if (/[^\t -~]/.test(authorization)) throw malformed("The Authorization header is not ASCII.");
  if (/^bearer\b.*,|,\s*(bearer|basic)(\s|$)/i.test(authorization)) throw malformed("The Authorization header is repeated.");
  const [scheme, bearer, ...more] = authorization.split(/\s+/);
  if (scheme?.toLowerCase() === "bearer") {
    if (!bearer || more.length > 0) throw malformed("Exactly one key or access token must follow `Bearer`.");
    presented.add(bearer);
  }

  const [token] = presented;
  if (token === undefined) {
    // A 401 would make the client drop a good credential.
    if (headers.get(TAKEN.name) === TAKEN.value) {
      throw new ValetkeyError("config", "an earlier guard took this request's credential: use one guard");
    }
    const message = "Send a key or access token in the header `Authorization: Bearer ...`.";
    throw new Refusal(401, "missing_credential", message, { challenge: discovery.challenge() });
  }
  if (presented.size > 1) throw malformed("The request has two different credentials. Send one.");
  if (token.length > MAX_CREDENTIAL) throw malformed("A key or access token is at most 16 KiB long.");
  return token;
}

/** The headers that the app must not see, so that it cannot log them or pass them on. */
export function credentialHeaders(headers: Headers): string[] {
  return ["authorization", TAKEN.name, ...(ownKeys(headers).length > 0 ? ["x-api-key"] : [])];
}

export function withoutCredential(headers: Headers): Headers {
  const hidden = credentialHeaders(headers);
  return new Headers([...[...headers].filter(([name]) => !hidden.includes(name)), [TAKEN.name, TAKEN.value]]);
}

/** A proxy in front may use `X-API-Key` for a key of its own, which is left alone. */
function ownKeys(headers: Headers): string[] {
  const values = headers.get("x-api-key")?.split(",") ?? [];
  return values.map((value) => value.trim().replace(/^bearer +/i, "")).filter((key) => key.startsWith("vk_key_"));
}
