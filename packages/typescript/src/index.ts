export type { Caller } from "./caller.js";
export { Valetkey } from "./client.js";
export { ValetkeyError } from "./error.js";
export type { SentRequest } from "./http/credential.js";
export type { PricedRequest, RoutePrice } from "./http/prices.js";
export type { Credential, Presented } from "./question.js";
export { Refusal, invalidRequest } from "./refusal.js";
export type { Settings } from "./settings.js";
export type * from "./wire.js";
