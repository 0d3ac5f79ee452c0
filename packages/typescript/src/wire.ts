// What travels between a server and valetkey. The fields keep the names that they have in the check API.

/** Who is calling. */
export interface Identity {
  /** The owner's id, which never changes. */
  subject: string;
  username?: string;
  /** The owner's subject at the provider that they are linked to. It is unique only within that provider. */
  external_id?: string;
  external_provider?: string;
  /** The key or grant. Limits attach to it. */
  credential_id: string;
  /** The OAuth client, or for a key its own id. */
  client_id: string;
  /** What the credential may do now: `read` or `read create`, then the resource's own scopes. */
  scope: string;
  /** Present if the credential is limited to these toolsets. */
  toolsets?: string[];
  /** When the key or token stops working, in Unix seconds. */
  exp: number;
}

export interface CostItem {
  /** What the person who approves reads. */
  label: string;
  /** In whole units, and not negative. */
  amount: number;
}

export interface Cost {
  items: CostItem[];
  /** The account's balance at the resource, which a quote shows. */
  balance?: number;
}

/** What a call is charged on. */
export interface Terms {
  /** Replaces the catalog's price. */
  cost?: Cost;
  /** The caller's own maximum for this call. It cannot raise the credential's. */
  max_price?: number;
  /** Makes repeats one charge. Each repeat is allowed, so do the work once for each charge's id. */
  idempotency_key?: string;
}

/** A call of an action of the catalog. An MCP tool is an action of the same name. */
export interface ActionCall extends Terms {
  action: string;
  /** Always give them: rules and approvals refuse a call without. */
  arguments?: unknown;
  /** The `requestState` that an MCP client sent. */
  request_state?: string;
}

/** A call of whichever action has the request's route. */
export interface RouteCall extends Terms {
  request: {
    method: string;
    /** With the query, and neither decoded nor normalised. */
    path: string;
    /** `content-type`, `content-encoding`, and those whose name contains `method` or `url`. */
    headers?: Record<string, string>;
    /** The JSON text, or "" if there is no body. If it is absent, a rule on the body refuses the call. */
    body?: string;
  };
}

export type Call = ActionCall | RouteCall;

/** A call, or the use of an MCP resource or prompt. */
export type Question = Call | { uri: string } | { prompt: string; arguments?: unknown };

/** What the names in a list are the names of. */
export type Listed = "actions" | "uris" | "prompts";

/** A call that may go ahead. */
export interface Allowed extends Identity {
  /** The action that the request's route led to. */
  action?: string;
  /** It stands unless it is settled lower or released. */
  charge?: Charge;
  /** Present if the call was charged or approved. Only an MCP tool that can answer `input_required` needs it. */
  round?: Round;
}

export interface Charge {
  id: string;
  amount: number;
}

export interface Round {
  /** Names the call when the tool asks for another round. It must not reach the client. */
  call: string;
  /** If so, the tool must get no `inputResponses`: the person saw the arguments alone. */
  first: boolean;
  /** The `requestState` that the tool must get, in place of the one that the client sent. */
  request_state?: string;
}

/** A call that waits for a person. */
export interface Approval {
  id: string;
  /** The page on which the person decides. */
  url: string;
  /** RFC 3339. */
  expires_at: string;
}

/** The price of a call that has not been made. */
export interface Quote {
  status: "quote_only_nothing_charged";
  items: CostItem[];
  total: number;
  /** Whether the total fits the balance and the budget. */
  affordable: boolean;
  balance?: number;
  budget_remaining?: number;
  /** What the amounts count, such as `credits`, if the operator has named it. */
  unit?: string;
}
