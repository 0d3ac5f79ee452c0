// Checks every tool by its name, so that a new one cannot be forgotten.

import type { McpServer, ServerContext } from "@modelcontextprotocol/server";

import type { Caller } from "../caller.js";
import type { Valetkey } from "../client.js";
import { isObject } from "../fields.js";
import type { Json } from "../fields.js";
import { termsOf } from "../http/price.js";
import type { Price } from "../http/price.js";
import { invalidRequest } from "../refusal.js";
import type { Allowed, Charge, Round } from "../wire.js";
import type { Exchange } from "./exchange.js";

/** It gets the arguments as the client sent them, before the tool's schema has seen them. */
export type ToolPrice = Price<[args: Record<string, unknown>, caller: Caller]>;

/** On the call's context and not on the caller, because one request may hold a batch of calls. */
const CHARGE = Symbol("valetkey charge");

/** What the call of a tool was charged. `context` is the last argument of the tool's function. */
export function chargeOf(context: ServerContext): Charge | undefined {
  if (!(CHARGE in context)) throw new TypeError("This is not the context of a tool call that passed the guard.");
  return context[CHARGE] as Charge | undefined;
}

export function checkTools(mcp: McpServer, exchange: Exchange, valetkey: Valetkey, prices: Map<string, ToolPrice>): void {
  const { caller, toolError } = exchange;

  async function check(params: Json | undefined, request_state: string | undefined): Promise<Allowed> {
    const [action, args] = [params?.name, params?.arguments ?? {}];
    if (typeof action !== "string" || !isObject(args)) throw invalidRequest("The name or the arguments are malformed.");
    const terms = await termsOf(prices.get(action), args, caller);
    return caller.check({ ...terms, action, arguments: args, request_state });
  }

  mcp.server.use("tools/call", async (request, context, next) => {
    try {
      const { charge, round } = await check(request.params, context.mcpReq.requestState());
      const charged = { ...context, [CHARGE]: charge };
      const result = await next(request, round ? forRound(charged, round) : charged);
      // Only a tool that has not finished earns another round, so one charge is one result.
      if (!round || result.resultType !== "input_required") return result;
      return { ...result, requestState: await valetkey.allowRound(round, result.requestState as string | undefined) };
    } catch (error) {
      return toolError(error);
    }
  });
}

function forRound(context: ServerContext, round: Round): ServerContext {
  // The person saw the arguments alone, so nothing else may steer the first round.
  const inputResponses = round.first ? undefined : context.mcpReq.inputResponses;
  const requestState = <State>(): State | undefined => round.request_state as State | undefined;
  return { ...context, mcpReq: { ...context.mcpReq, inputResponses, requestState } };
}
