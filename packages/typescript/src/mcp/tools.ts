// Checks every tool by its name, so that a new one cannot be forgotten.

import type { McpServer, ServerContext } from "@modelcontextprotocol/server";

import type { Caller } from "../caller.js";
import type { Valetkey } from "../client.js";
import { ValetkeyError } from "../error.js";
import { isObject } from "../fields.js";
import { logFault } from "../log.js";
import { priceEntries, releaseUnused, termsOf } from "../price.js";
import type { Price } from "../price.js";
import { Refusal, invalidRequest } from "../refusal.js";
import type { Charge, Round } from "../wire.js";
import type { Exchange } from "./exchange.js";
import { hasTool, watchTools } from "./internals.js";

/** It gets the arguments as the client sent them, before the tool's schema has seen them. */
export type ToolPrice = Price<[args: Record<string, unknown>, caller: Caller]>;

/** On the call's context and not on the caller, because one request may hold a batch of calls. */
const CALL = Symbol("valetkey call");

interface ToolCall {
  charge?: Charge;
  hasBegun: boolean;
}

/** What the call of a tool was charged. `context` is the last argument of the tool's function. */
export function chargeOf(context: ServerContext): Charge | undefined {
  return callOf(context).charge;
}

export function toolPrices(prices?: Record<string, ToolPrice>): Map<string, ToolPrice> {
  const entries = priceEntries(prices);
  const wrong = entries.find(([, price]) => typeof price !== "function");
  if (wrong) throw new ValetkeyError("config", `the price "${wrong[0]}" must be a function`);
  return new Map(entries);
}

export function checkTools(mcp: McpServer, exchange: Exchange, valetkey: Valetkey, prices: Map<string, ToolPrice>): void {
  const { caller, toolError } = exchange;
  // The tool that was meant would have the catalog's price, which may be nothing.
  const unknown = [...prices.keys()].find((name) => !hasTool(mcp, name));
  if (unknown !== undefined) throw new ValetkeyError("config", `prices names "${unknown}", but no such tool is registered`);
  const turnedAway = watchTools(mcp, (context) => (callOf(context).hasBegun = true));

  mcp.server.use("tools/call", async (request, context, next) => {
    try {
      const [action, args] = [request.params?.name, request.params?.arguments ?? {}];
      if (typeof action !== "string" || !isObject(args)) throw invalidRequest("The name or the arguments are malformed.");
      const terms = await termsOf(prices.get(action), args, caller).catch(priceFailed);
      const request_state = context.mcpReq.requestState<string>();
      const { charge, round } = await caller.check({ ...terms, action, arguments: args, request_state });

      const call: ToolCall = { charge, hasBegun: false };
      const releaseIfUnused = async (thrown?: unknown): Promise<void> => {
        // A later round has the charge of a first one that ran.
        if (call.hasBegun || round?.first === false) return;
        if (turnedAway(action, thrown)) await releaseUnused(caller, charge, terms);
      };
      const charged = { ...context, [CALL]: call };
      const result = await next(request, round ? forRound(charged, round) : charged).catch(async (thrown: unknown) => {
        await releaseIfUnused(thrown);
        throw thrown;
      });
      await releaseIfUnused();
      // Only a tool that has not finished earns another round, so one charge is one result.
      if (!round || result.resultType !== "input_required") return result;
      return { ...result, requestState: await valetkey.allowRound(round, result.requestState as string | undefined) };
    } catch (error) {
      return toolError(error);
    }
  });
}

function callOf(context: ServerContext): ToolCall {
  if (!(CALL in context)) throw new TypeError("This is not the context of a tool call that passed the guard.");
  return context[CALL] as ToolCall;
}

/** The SDK tells only the client. */
function priceFailed(error: unknown): never {
  if (!(error instanceof Refusal)) logFault("the price of a tool failed", error);
  throw error;
}

function forRound(context: ServerContext, round: Round): ServerContext {
  // The person saw the arguments alone, so nothing else may steer the first round.
  const inputResponses = round.first ? undefined : context.mcpReq.inputResponses;
  const requestState = <State>(): State | undefined => round.request_state as State | undefined;
  return { ...context, mcpReq: { ...context.mcpReq, inputResponses, requestState } };
}
