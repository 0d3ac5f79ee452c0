// How the guard's own answer meets the headers that middleware or a handler has set so far.

/** These describe a body that will not be sent. */
export const OF_ANOTHER_BODY = [
  ...["disposition", "encoding", "language", "length", "location", "range", "type"].map((name) => `content-${name}`),
  ...["etag", "last-modified", "transfer-encoding"],
];

/** The answer's headers, but a CORS layer in front has the last word on origins. */
export function ownHeaders(answer: Response, isSet: (name: string) => boolean): [string, string][] {
  return [...answer.headers].filter(([name]) => name !== "access-control-allow-origin" || !isSet(name));
}
