// Reads the answer of a check.

import type { Discovery } from "./discovery.js";
import type { Json } from "./fields.js";
import { Refusal } from "./refusal.js";
import type { Allowed, Approval, Listed, Quote } from "./wire.js";

const BAD_CREDENTIAL = ["invalid_credential", "expired", "revoked", "wrong_audience"];

export type Yes = Allowed & Partial<Record<Listed, string[]>> & { allowed: true; quote?: Quote };

interface No {
  allowed: false;
  reason: string;
  message: string;
  required_scope?: string;
  retry_after?: number;
  approval?: Approval;
  quote?: Quote;
}

export function isYes(answer: Json): answer is Json & Yes {
  return answer.allowed === true && hasStrings(answer, ["subject", "credential_id", "client_id", "scope"]);
}

export function isNo(answer: Json): answer is Json & No {
  return answer.allowed === false && hasStrings(answer, ["reason", "message"]);
}

/** A reason that is new to us is a 403. Without `required_scope`, a challenge would send the client round in circles. */
export function refusalOf(answer: No, discovery: Discovery): Refusal {
  const { reason, message, required_scope, retry_after, approval, quote } = answer;
  if (BAD_CREDENTIAL.includes(reason)) {
    return new Refusal(401, reason, message, { challenge: discovery.challenge("invalid_token") });
  }
  const challenge = required_scope && discovery.challenge("insufficient_scope", required_scope);
  return new Refusal(reason === "rate_limited" ? 429 : 403, reason, message, { challenge, retry_after, approval, quote });
}

function hasStrings(answer: Json, fields: string[]): boolean {
  return fields.every((field) => typeof answer[field] === "string");
}
