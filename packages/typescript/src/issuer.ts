// Requests to valetkey, bounded in time and size.

import http from "node:http";
import https from "node:https";

import { ValetkeyError } from "./error.js";
import { isObject } from "./fields.js";
import type { Json } from "./fields.js";
import { isLoopback } from "./settings.js";

const TIMEOUT_MS = 5000;
/** Below the time after which servers and proxies close an idle connection, so that no check races with that. */
const IDLE_MS = 4000;
const MAX_ANSWER = 1024 * 1024;
const REJECTIONS = [400, 404, 409, 413];

interface Answer {
  status: number;
  text: string;
}

export class Issuer {
  readonly #url: string;
  readonly #authorization: string;
  readonly #transport: typeof http | typeof https;
  readonly #agent: http.Agent | undefined;

  constructor(url: string, clientId: string, clientSecret: string) {
    this.#url = url;
    this.#authorization = `Basic ${Buffer.from(`${clientId}:${clientSecret}`).toString("base64")}`;
    this.#transport = url.startsWith("https:") ? https : http;
    // Node's global agent and `fetch` may use the environment's proxy, which would read the credentials in plain HTTP.
    this.#agent = isLoopback(new URL(url)) ? new this.#transport.Agent({ keepAlive: true, timeout: IDLE_MS }) : undefined;
  }

  get(path: string): Promise<Json> {
    return this.#read(this.#send("GET", path, "", {}));
  }

  post(path: string, body: string, headers: Record<string, string> = {}): Promise<Json> {
    return this.#read(this.#send("POST", path, body, headers));
  }

  /** Only an error in valetkey's own shape is a rejection. A redirect or a proxy's error page is an outage. */
  async #read(sent: Promise<Answer>): Promise<Json> {
    const { status, text } = await sent.catch((error: NodeJS.ErrnoException) => {
      const cause = error.name === "AbortError" ? `over ${TIMEOUT_MS} ms passed` : error.message || error.code;
      throw this.unavailable(`gave no answer: ${cause}`);
    });
    if (status === 401) throw this.unavailable("does not accept the resource's client id and secret");
    const answer = parse(text);
    if (status === 200 && answer) return answer;
    const fault = answer?.error_description;
    if (REJECTIONS.includes(status) && typeof fault === "string") throw new ValetkeyError("rejected", fault);
    throw this.unavailable(status === 200 ? "sent no JSON object" : `answered ${status}`);
  }

  unavailable(cause: string): ValetkeyError {
    return new ValetkeyError("unavailable", `valetkey at ${this.#url} ${cause}`);
  }

  #send(method: string, path: string, body: string, more: Record<string, string>): Promise<Answer> {
    const headers = { ...more, authorization: this.#authorization, "content-type": "application/json" };
    const options = { method, headers, agent: this.#agent, signal: AbortSignal.timeout(TIMEOUT_MS) };
    return new Promise((resolve, reject) => {
      const request = this.#transport.request(this.#url + path, options, (response) => {
        readAnswer(response).then((text) => resolve({ status: response.statusCode ?? 0, text }), reject);
      });
      request.on("error", reject).end(body);
    });
  }
}

async function readAnswer(response: AsyncIterable<Buffer>): Promise<string> {
  const chunks = [];
  let size = 0;
  for await (const chunk of response) {
    size += chunk.length;
    if (size > MAX_ANSWER) throw new RangeError("it sent more than 1 MiB");
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

function parse(text: string): Json | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return isObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}
