import { ValetkeyError } from "./error.js";

/** `valetkey resource add` prints the first four. Each of those defaults to its environment variable. */
export interface Settings {
  /** `VALETKEY_ISSUER` */
  issuer?: string;
  /** `VALETKEY_RESOURCE_URI` */
  resourceUri?: string;
  /** `VALETKEY_CLIENT_ID` */
  clientId?: string;
  /** `VALETKEY_CLIENT_SECRET` */
  clientSecret?: string;
  /** What clients are told to ask for. It is `read create` unless set, because some cannot step up later. */
  scope?: string;
  /** Gets the cause of each 503, which the caller is not told. The default writes it to standard error. */
  onUnavailable?: (cause: ValetkeyError) => void;
}

const MAX_URL = 2048;

/** No message repeats a value, which may hold a password. */
export function completeSettings(given: Settings): Required<Settings> {
  return {
    issuer: issuerOrigin(setting(given.issuer, "issuer", "VALETKEY_ISSUER")),
    resourceUri: resourceUri(setting(given.resourceUri, "resourceUri", "VALETKEY_RESOURCE_URI")),
    clientId: setting(given.clientId, "clientId", "VALETKEY_CLIENT_ID"),
    clientSecret: setting(given.clientSecret, "clientSecret", "VALETKEY_CLIENT_SECRET"),
    scope: scope(given.scope ?? "read create"),
    onUnavailable: given.onUnavailable ?? ((cause) => console.error(`The guard cannot decide: ${cause.message}`)),
  };
}

export function isLoopback({ hostname }: URL): boolean {
  return /^(localhost|\[::1\]|127(\.\d+){3})$/.test(hostname);
}

function setting(given: string | undefined, name: string, variable: string): string {
  return (given ?? process.env[variable])?.trim() || refuse(`set the environment variable ${variable}, or pass ${name}`);
}

function issuerOrigin(text: string): string {
  const url = webUrl(text, "the issuer");
  if (url.href !== `${url.origin}/`) refuse("the issuer must not have a path or a query");
  if (url.protocol === "http:" && !isLoopback(url)) refuse("the issuer must be https unless its host is loopback");
  return url.origin;
}

/** It stays as the operator spelled it, because some clients compare it with the URL that they dialled. */
function resourceUri(text: string): string {
  const { pathname } = webUrl(text, "the resource URI");
  if (/%(?![0-9a-f]{2})/i.test(pathname)) refuse("the resource URI must have two hex digits after each % in its path");
  return text;
}

/** Refuses what `URL` would quietly repair. */
function webUrl(text: string, what: string): URL {
  if (text.length > MAX_URL) refuse(`${what} may be at most ${MAX_URL} characters long`);
  if (/[\s\p{Cc}\\#]/u.test(text)) refuse(`${what} must not hold spaces, control characters, backslashes or a fragment`);
  const authority = /^https?:\/\/([^/?]+)/i.exec(text)?.[1];
  if (!authority || !URL.canParse(text)) refuse(`${what} must be a URL that starts with https:// or http://`);
  if (authority.includes("@")) refuse(`${what} must not hold a user name or password`);
  return new URL(text);
}

/** A scope goes into a quoted string of a header, and every scope of valetkey's has a level. */
function scope(text: string): string {
  const words = text.trim().split(/\s+/);
  if (/[^!-~]|["\\]/.test(words.join(""))) refuse("the scope must be printable ASCII without quotes or backslashes");
  if (!words.includes("read") && !words.includes("create")) refuse("the scope must include read or create");
  return words.join(" ");
}

function refuse(message: string): never {
  throw new ValetkeyError("config", message);
}
