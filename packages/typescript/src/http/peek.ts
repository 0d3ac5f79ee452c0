export type Body = ReadableStream<Uint8Array>;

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
  const start = Buffer.concat(chunks);
  const replayed = new ReadableStream<Uint8Array>(
    {
      start: (controller) => (size > 0 ? controller.enqueue(new Uint8Array(start)) : undefined),
      async pull(controller) {
        const { done, value } = await reader.read();
        if (done) controller.close();
        else controller.enqueue(value);
      },
      cancel: (reason) => reader.cancel(reason),
    },
    { highWaterMark: 0 },
  );
  return { whole: size <= limit ? start : undefined, replayed };
}
