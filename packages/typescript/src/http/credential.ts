// Only headers carry a credential, never the query. `Headers` joins repeated ones with a comma.

import { randomUUID } from "node:crypto";

import type { Discovery, Scheme } from "../discovery.js";
import { DpopProof } from "../dpop.js";
import { ValetkeyError } from "../error.js";
import type { Presented } from "../question.js";
import { Refusal } from "../refusal.js";

/** Far above any key, token or proof, and far below what the check API reads. */
const MAX_CREDENTIAL = 16 * 1024;
const REPEATED = /^(bearer|dpop)\b.*,|,\s*(bearer|dpop|basic)(\s|$)/i;

/** Stands where a credential was, also in a copy of the request. Random, so that no client can send it. */
export const TAKEN = { name: "valetkey-guard", value: randomUUID() };

/** A request as the client sent it, before any rewriting. A fetch `Request` is one. */
export interface SentRequest {
  method: string;
  /** A URL or a path, not decoded. Only the path counts. */
  url: string;
  headers: Headers;
}

export function presentedBy({ method, url, headers }: SentRequest, discovery: Discovery): Presented {
  const scheme = /^dpop(\s|$)/i.test(headers.get("authorization") ?? "") ? "DPoP" : "Bearer";
  const token = presentedToken(headers, scheme, discovery);
  if (scheme === "Bearer") return { token };
  const proof = headers.get("dpop");
  if (!proof || proof.includes(",") || proof.length > MAX_CREDENTIAL) {
    const message = "Send exactly one proof, of at most 16 KiB, in the header `DPoP`.";
    throw new Refusal(401, "invalid_dpop_proof", message, { challenge: discovery.challenge(scheme, "invalid_dpop_proof") });
  }
  // The origin is never the Host header's, and the slash keeps a target such as `@host` from changing it.
  const [path] = url.replace(/^(https?:\/\/[^/?]*)?\/?/i, "").split("?", 1);
  return { token, dpop: new DpopProof(proof, method, `${discovery.origin}/${path}`) };
}

function presentedToken(headers: Headers, scheme: Scheme, discovery: Discovery): string {
  const malformed = (message: string): Refusal =>
    new Refusal(400, "invalid_request", message, { challenge: discovery.challenge(scheme, "invalid_request") });
  const presented = new Set(ownKeys(headers));

  const authorization = headers.get("authorization") ?? "";
  if (/[^\t -~]/.test(authorization)) throw malformed("The Authorization header is not ASCII.");
  if (REPEATED.test(authorization)) throw malformed("The Authorization header is repeated.");
  const [name, value, ...more] = authorization.split(/\s+/);
  if (name?.toLowerCase() === scheme.toLowerCase()) {
    if (!value || more.length > 0) throw malformed(`Exactly one key or access token must follow \`${scheme}\`.`);
    presented.add(value);
  }

  const [token] = presented;
  if (token === undefined) {
    // A 401 would make the client drop a good credential.
    if (headers.get(TAKEN.name) === TAKEN.value) {
      throw new ValetkeyError("config", "an earlier guard took this request's credential: use one guard");
    }
    const message = "Send a key or access token in the header `Authorization: Bearer ...`.";
    throw new Refusal(401, "missing_credential", message, { challenge: discovery.challenge("Bearer") });
  }
  if (presented.size > 1) throw malformed("The request has two different credentials. Send one.");
  if (token.length > MAX_CREDENTIAL) throw malformed("A key or access token is at most 16 KiB long.");
  return token;
}

/** The headers that the app must not see, so that it cannot log them or pass them on. */
export function credentialHeaders(headers: Headers): string[] {
  return ["authorization", "dpop", TAKEN.name, ...(ownKeys(headers).length > 0 ? ["x-api-key"] : [])];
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
