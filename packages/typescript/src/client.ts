import { isNo, isYes, refusalOf } from "./answer.js";
import type { Yes } from "./answer.js";
import { Discovery } from "./discovery.js";
import { ValetkeyError } from "./error.js";
import { exactJson, expectOnly } from "./fields.js";
import type { Json } from "./fields.js";
import { presentedBy } from "./http/credential.js";
import type { SentRequest } from "./http/credential.js";
import { Issuer } from "./issuer.js";
import { batches, credentialFields, proofOf, questionFields } from "./question.js";
import type { Credential, Presented } from "./question.js";
import { Refusal, invalidRequest } from "./refusal.js";
import { RememberedResource } from "./resource.js";
import { completeSettings } from "./settings.js";
import type { Settings } from "./settings.js";
import type { Allowed, Call, Charge, Identity, Listed, Question, Quote, Round } from "./wire.js";

const OUTAGE_RETRY_SECONDS = 5;

/**
 * One resource's client of the check API. It caches no decision, repeats nothing, and keeps its connections open.
 *
 * A method that decides returns only if valetkey allows. Otherwise, also in an outage, it throws a `Refusal`.
 */
export class Valetkey {
  readonly issuer: string;
  readonly resourceUri: string;
  /** What clients are told to ask for. */
  readonly scope: string;
  readonly #issuer: Issuer;
  readonly #discovery: Discovery;
  readonly #resource: RememberedResource;
  readonly #onUnavailable: (cause: ValetkeyError) => void;

  constructor(settings: Settings = {}) {
    expectOnly(["issuer", "resourceUri", "clientId", "clientSecret", "scope", "onUnavailable"], settings, "the settings");
    const { issuer, resourceUri, clientId, clientSecret, scope, onUnavailable } = completeSettings(settings);
    this.issuer = issuer;
    this.resourceUri = resourceUri;
    this.scope = scope;
    this.#issuer = new Issuer(issuer, clientId, clientSecret);
    this.#discovery = new Discovery(this);
    this.#resource = new RememberedResource(this.#issuer);
    this.#onUnavailable = onUnavailable;
  }

  /** The one key or token of a request, with its DPoP proof. Call it once for each request. It may throw a `Refusal`. */
  credential(request: SentRequest): Presented {
    return presentedBy(request, this.#discovery);
  }

  /** The protected resource metadata (RFC 9728). It says whether DPoP is required, unless valetkey cannot be asked. */
  async fetchMetadata(): Promise<Record<string, unknown>> {
    return this.#discovery.metadata(await this.#resource.requiresDpop());
  }

  /** Says whose the credential is, and permits no action. */
  async authenticate(credential: Credential): Promise<Identity> {
    return this.#ask(credential, {}, "ours");
  }

  /** Decides a call, and counts and charges it if it is allowed. */
  async check(credential: Credential, question: Question): Promise<Allowed> {
    const { fields, headers } = questionFields(question);
    return this.#ask(credential, fields, "theirs", headers);
  }

  /**
   * A dry run of `check`, which uses up nothing, opens no approval and permits nothing. It gives the quote, if the call
   * costs anything. A call that lacks only its approval is not refused.
   */
  async quote(credential: Credential, call: Call): Promise<Quote | undefined> {
    const fields = { ...questionFields(call).fields, request_state: undefined, dry_run: true };
    try {
      return (await this.#ask(credential, fields, "theirs")).quote;
    } catch (error) {
      if (error instanceof Refusal && error.reason === "approval_required") return error.quote;
      throw error;
    }
  }

  /** Keeps the items that the credential may use. Rate, budget and approval are not asked: a call needs its own check. */
  async filter<T>(credential: Credential, listed: Listed, items: readonly T[], nameOf: (item: T) => string): Promise<T[]> {
    const usable = new Set<string>();
    for (const names of batches(items.map((item) => nameOf(item)))) {
      const answer = await this.#ask(credential, { [listed]: names, dry_run: true }, "ours");
      for (const name of answer[listed] ?? []) usable.add(name);
    }
    return items.filter((item) => usable.has(nameOf(item)));
  }

  /**
   * For a paid MCP tool that answers `input_required`, and for no other answer: allows one more round of the call.
   * Send the client the state that this returns, in place of the tool's own.
   */
  async allowRound({ call }: Round, requestState?: string): Promise<string> {
    const { request_state: state } = await this.#post("/v1/rounds", { call, request_state: requestState }, "ours");
    if (typeof state !== "string") throw this.#outage(this.#issuer.unavailable("sent a round with no state"));
    return state;
  }

  /** Lowers a charge to what the work cost in the end, once. It throws a `ValetkeyError` if that fails. */
  settle(chargeId: string, amount: number): Promise<Charge> {
    return this.#changeCharge(chargeId, "settle", JSON.stringify({ amount }));
  }

  /** Gives a whole charge back, for work that was not done. It throws a `ValetkeyError` if that fails. */
  release(chargeId: string): Promise<Charge> {
    return this.#changeCharge(chargeId, "release", "");
  }

  async #changeCharge(chargeId: string, verb: string, body: string): Promise<Charge> {
    // An id from outside must not steer the resource's secret to another route.
    if (!/^[\w-]+$/.test(chargeId)) throw new ValetkeyError("rejected", "this is not the id of a charge");
    const { id, amount } = await this.#issuer.post(`/v1/charges/${chargeId}/${verb}`, body);
    if (typeof id !== "string" || typeof amount !== "number") throw this.#issuer.unavailable("sent no charge");
    return { id, amount };
  }

  async #ask(credential: Credential, fields: Json, fault: Fault, headers?: Record<string, string>): Promise<Yes> {
    const proof = proofOf(credential);
    const send = (dpop?: Json): Promise<Json> =>
      this.#post("/v1/check", { ...fields, ...credentialFields(credential), dpop }, fault, headers);
    const answer = await (proof ? proof.check(send) : send());
    if (isYes(answer)) return answer;
    if (isNo(answer)) throw refusalOf(answer, this.#discovery, proof ? "DPoP" : "Bearer");
    throw this.#outage(this.#issuer.unavailable("sent an answer with no decision"));
  }

  async #post(path: string, fields: Json, fault: Fault, headers?: Record<string, string>): Promise<Json> {
    const body = exactJson(fields);
    if (body === undefined) throw invalidRequest("the call has a number or another value that JSON cannot hold");
    return this.#issuer.post(path, body, headers).catch((error: ValetkeyError) => {
      throw error.kind === "rejected" && fault === "theirs" ? invalidRequest(error.message) : this.#outage(error);
    });
  }

  /** Never a 401, which makes clients drop a good token. */
  #outage(cause: ValetkeyError): Refusal {
    this.#onUnavailable(cause);
    const advice = `Keep the credential, and retry in ${OUTAGE_RETRY_SECONDS} seconds.`;
    const message = `The authorization service cannot be asked now. ${advice}`;
    return new Refusal(503, "unavailable", message, { retry_after: OUTAGE_RETRY_SECONDS });
  }
}

/** Whose fault it is if valetkey rejects a request: the caller's only if they had a say in it. */
type Fault = "ours" | "theirs";
