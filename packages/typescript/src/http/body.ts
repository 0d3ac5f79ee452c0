// Which bodies valetkey is shown. Any other is unseen, and a rule on it refuses the call.

import { invalidRequest } from "../refusal.js";

export const MAX_BODY = 256 * 1024;

const JSON_TYPE = /^(application\/json|[\w.+-]+\/[\w.+-]+\+json)$/i;
const UTF_8 = /^charset=(utf-8|"utf-8")$/i;

/** Whether the headers announce JSON that every parser reads as the same text, and that is not too large. */
export function announcesSmallJson(headers: Headers): boolean {
  const contentType = headers.get("content-type") ?? "";
  const [type = "", ...parameters] = contentType.split(";").map((part) => part.trim());
  return (
    JSON_TYPE.test(type) &&
    !contentType.includes(",") &&
    parameters.every((parameter) => !/charset/i.test(parameter) || UTF_8.test(parameter)) &&
    !headers.has("content-encoding") &&
    Number(headers.get("content-length")) <= MAX_BODY
  );
}

export function bodyText(bytes: Uint8Array): string | undefined {
  if (bytes.length > MAX_BODY) return undefined;
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    return undefined;
  }
}

/** A body that is too large or compressed must not be priced as an empty one. */
export function parseBody(body: string | undefined): unknown {
  try {
    return JSON.parse(body ?? "");
  } catch {
    throw invalidRequest("The body must be JSON in UTF-8, not compressed, and of at most 256 KiB.");
  }
}
