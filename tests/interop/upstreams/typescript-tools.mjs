// The tools that the TypeScript servers share.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

export const text = (words) => ({ content: [{ type: "text", text: words }] });

export function addSimpleTools(server) {
  server.registerTool("list_media", { annotations: { readOnlyHint: true } }, () => text("two films"));
  server.registerTool("delete_account", {}, () => text("deleted"));
}

/** Goes on only when the client has left a file to say that the last step's progress has arrived. */
export async function render(receipts, progressToken, notify) {
  for (const progress of [1, 2, 3]) {
    await notify({ method: "notifications/progress", params: { progressToken, progress, total: 3 } });
    while (!existsSync(join(receipts, String(progress)))) await sleep(20);
  }
  return text("rendered");
}

const STYLE = { message: "Which style?", requestedSchema: { type: "object", properties: { style: { type: "string" } } } };

/** Asks as the SDK 1.x does, by a request of its own. */
export async function paintInSession({ server }, { requestId }) {
  const answer = await server.elicitInput(STYLE, { relatedRequestId: requestId });
  return text(`painted in ${answer.content.style}`);
}

/** Asks as the SDK 2.x does, by its result. */
export function paint({ mcpReq }) {
  const answer = mcpReq.inputResponses?.style;
  if (answer) return text(`painted in ${answer.content.style}`);
  return { resultType: "input_required", inputRequests: { style: { method: "elicitation/create", params: STYLE } } };
}
