// Reads the answer of a check.

import type { ChallengeError, Discovery, Scheme } from "./discovery.js";
import type { Json } from "./fields.js";
import { Refusal } from "./refusal.js";
import type { Allowed, Approval, Listed, Quote } from "./wire.js";

const BAD_CREDENTIAL = ["invalid_credential", "expired", "revoked", "wrong_audience"];
/** The error of each one's DPoP challenge. */
const DPOP_ERRORS = new Map<string, ChallengeError>([
  ["invalid_dpop_proof", "invalid_dpop_proof"],
  ["use_dpop_nonce", "use_dpop_nonce"],
  ["dpop_required", "invalid_token"],
]);
/** RFC 9449 §8.1. Nothing else may go into the header. */
const NONCE = /^[!#-[\]-~]+$/;

export type Yes = Allowed & Partial<Record<Listed, string[]>> & { allowed: true; quote?: Quote };

interface No {
  allowed: false;
  reason: string;
  message: string;
  required_scope?: string;
  dpop_nonce?: string;
  retry_after?: number;
  approval?: Approval;
  quote?: Quote;
}

export function isYes(answer: Json): answer is Json & Yes {
  return answer.allowed === true && hasStrings(answer, ["subject", "credential_id", "client_id", "scope"]);
}

export function isNo(answer: Json): answer is Json & No {
  const { allowed, dpop_nonce: nonce } = answer;
  if (nonce !== undefined && !(typeof nonce === "string" && NONCE.test(nonce))) return false;
  return allowed === false && hasStrings(answer, ["reason", "message"]);
}

/** A reason that is new to us is a 403. Without `required_scope`, a challenge would send the client round in circles. */
export function refusalOf(answer: No, discovery: Discovery, scheme: Scheme): Refusal {
  const { reason, message, required_scope, dpop_nonce, retry_after, approval, quote } = answer;
  const dpopError = DPOP_ERRORS.get(reason);
  if (dpopError) return new Refusal(401, reason, message, { challenge: discovery.challenge("DPoP", dpopError), dpop_nonce });
  if (BAD_CREDENTIAL.includes(reason)) {
    return new Refusal(401, reason, message, { challenge: discovery.challenge(scheme, "invalid_token") });
  }
  const challenge = required_scope && discovery.challenge(scheme, "insufficient_scope", required_scope);
  return new Refusal(reason === "rate_limited" ? 429 : 403, reason, message, { challenge, retry_after, approval, quote });
}

function hasStrings(answer: Json, fields: string[]): boolean {
  return fields.every((field) => typeof answer[field] === "string");
}
