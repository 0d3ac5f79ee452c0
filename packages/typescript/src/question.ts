// Writes the body of a check.

import { isIP } from "node:net";

import { DpopProof } from "./dpop.js";
import { TERMS, expectOnly, isObject } from "./fields.js";
import type { Json } from "./fields.js";
import { invalidRequest } from "./refusal.js";
import type { Question } from "./wire.js";

/** The credential of one HTTP request. */
export type Presented = {
  token: string;
  /** The IP address that it came from, for the record of calls. */
  address?: string;
  /** From `Valetkey.credential`, if the token came under the DPoP scheme. */
  dpop?: DpopProof;
};

/** A key or access token. One that is bound to a key is refused without its proof. */
export type Credential = string | Presented;

const FIELDS = {
  action: ["action", "arguments", "request_state", ...TERMS],
  request: ["request", ...TERMS],
  uri: ["uri"],
  prompt: ["prompt", "arguments"],
};
/** These keep a list of any length inside the limits of one check and its answer. */
const NAMES_IN_A_CHECK = 1000;
const BYTES_IN_A_CHECK = 32 * 1024;

/** An address may come from a proxy's header. One that valetkey cannot read is left out, and does not fail the check. */
export function credentialFields(credential: Credential): Json {
  if (!isObject(credential)) return { token: credential };
  const { token, address = "" } = credential;
  return { token, address: isIP(address) && !address.includes("%") ? address : undefined };
}

export function proofOf(credential: Credential): DpopProof | undefined {
  const dpop: unknown = isObject(credential) ? credential.dpop : undefined;
  if (dpop === undefined || dpop instanceof DpopProof) return dpop;
  throw new TypeError("a credential with a DPoP proof must come from credential(request)");
}

export function questionFields(question: Question): { fields: Json; headers: Record<string, string> } {
  const { idempotency_key: key, ...fields }: Json = { ...question };
  // With none of these, valetkey would only authenticate, and that yes would pass for a decision.
  const kind = Object.entries(FIELDS).find(([name]) => fields[name] !== undefined && fields[name] !== null);
  if (!kind) throw new TypeError("a check needs an action, a request, a uri or a prompt");
  expectOnly(kind[1], question, `a check with "${kind[0]}"`);
  if (key === undefined) return { fields, headers: {} };
  if (typeof key !== "string" || /[^ -~]/.test(key)) throw invalidRequest("an Idempotency-Key must be printable ASCII");
  return { fields, headers: { "idempotency-key": key } };
}

export function* batches(names: string[]): Generator<string[]> {
  let batch: string[] = [];
  let bytes = 0;
  for (const name of names) {
    const size = Buffer.byteLength(name);
    if (batch.length === NAMES_IN_A_CHECK || (batch.length > 0 && bytes + size > BYTES_IN_A_CHECK)) {
      yield batch;
      [batch, bytes] = [[], 0];
    }
    batch.push(name);
    bytes += size;
  }
  if (batch.length > 0) yield batch;
}
