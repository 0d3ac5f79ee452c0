import type { Valetkey } from "./client.js";
import type { Credential } from "./question.js";
import type { Allowed, Call, Charge, Identity, Listed, Question, Quote } from "./wire.js";

/** The live credential of one request. Its methods are those of `Valetkey`, and each looks at the credential afresh. */
export interface Caller extends Identity {
  /** The action that the request's route led to. */
  action?: string;
  /** What the request was charged. It stands unless it is settled lower or released. */
  charge?: Charge;
  check(question: Question): Promise<Allowed>;
  quote(call: Call): Promise<Quote | undefined>;
  filter<T>(listed: Listed, items: readonly T[], nameOf: (item: T) => string): Promise<T[]>;
  settle(chargeId: string, amount: number): Promise<Charge>;
  release(chargeId: string): Promise<Charge>;
}

/** The credential stays in closures, so that a caller can be logged or sent as JSON. */
export function createCaller(valetkey: Valetkey, credential: Credential, allowed: Allowed): Caller {
  const { subject, username, external_id, external_provider, credential_id, client_id, scope, toolsets, exp } = allowed;
  return {
    ...{ subject, username, external_id, external_provider, credential_id, client_id, scope, toolsets, exp },
    action: allowed.action,
    charge: allowed.charge,
    check: (question) => valetkey.check(credential, question),
    quote: (call) => valetkey.quote(credential, call),
    filter: (listed, items, nameOf) => valetkey.filter(credential, listed, items, nameOf),
    settle: (chargeId, amount) => valetkey.settle(chargeId, amount),
    release: (chargeId) => valetkey.release(chargeId),
  };
}
