export type { Caller } from "./caller.js";
export { Valetkey } from "./client.js";
export { ValetkeyError } from "./error.js";
export type { PricedRequest } from "./http/price.js";
export type { Credential } from "./question.js";
export { Refusal } from "./refusal.js";
export type { Settings } from "./settings.js";
export type * from "./wire.js";
