// Sends the guard's own answers, which are small, through Node's HTTP server.

import { STATUS_CODES } from "node:http";
import type { ServerResponse } from "node:http";
import type { Duplex } from "node:stream";

import { OF_ANOTHER_BODY, ownHeaders } from "./own-headers.js";

export async function send(answer: Response, response: ServerResponse): Promise<void> {
  const body = await answer.text();
  response.statusCode = answer.status;
  const isSet = (name: string): boolean => response.hasHeader(name);
  for (const name of OF_ANOTHER_BODY.filter(isSet)) response.removeHeader(name);
  for (const [name, value] of ownHeaders(answer, isSet)) response.setHeader(name, value);
  response.end(body);
}

/** An upgrade has no `ServerResponse`. */
export async function sendAndClose(answer: Response, socket: Duplex): Promise<void> {
  const body = await answer.text();
  const headers = [...answer.headers, ["content-length", Buffer.byteLength(body)], ["connection", "close"]];
  const lines = [`HTTP/1.1 ${answer.status} ${STATUS_CODES[answer.status]}`, ...headers.map((header) => header.join(": "))];
  socket.end(`${lines.join("\r\n")}\r\n\r\n${body}`, () => socket.destroy());
}
