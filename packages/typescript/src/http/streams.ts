export type Body = ReadableStream<Uint8Array>;
type Reader = ReadableStreamDefaultReader<Uint8Array>;

/** Reads until the end or the first chunk past the limit. `replayed` gives those chunks again, and then the rest. */
export async function peek(body: Body, limit: number): Promise<{ whole?: Uint8Array; replayed: Body }> {
  const reader = body.getReader();
  const chunks: Uint8Array[] = [];
  let size = 0;
  while (size <= limit) {
    const { done, value } = await reader.read();
    if (done) break;
    chunks.push(value);
    size += value.length;
  }
  return { whole: size <= limit ? Buffer.concat(chunks) : undefined, replayed: onDemand(() => reader, chunks) };
}

/** Gives `first`, and then what the reader has. It is not opened before that is asked for. */
export function onDemand(open: () => Reader | undefined, first: Uint8Array[] = []): Body {
  let reader: Reader | undefined;
  return new ReadableStream<Uint8Array>(
    {
      start: (controller) => first.forEach((chunk) => controller.enqueue(chunk)),
      async pull(controller) {
        const next = await (reader ??= open())?.read();
        if (!next || next.done) controller.close();
        else controller.enqueue(next.value);
      },
      cancel: (reason) => (reader ?? open())?.cancel(reason),
    },
    { highWaterMark: 0 },
  );
}
