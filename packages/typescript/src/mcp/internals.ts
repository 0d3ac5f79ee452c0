// What the SDK has no public way to tell. The package takes one minor version of it.

import { ProtocolError } from "@modelcontextprotocol/server";
import type { McpServer, ServerContext } from "@modelcontextprotocol/server";

interface Internals {
  _registeredTools: Record<string, unknown>;
  validateToolInput(tool: unknown, args: unknown, name: string): Promise<unknown>;
  executeToolHandler(tool: unknown, args: unknown, context: ServerContext): Promise<unknown>;
}

/** A disabled tool counts. */
export function hasTool(mcp: McpServer, name: string): boolean {
  return Object.hasOwn((mcp as unknown as Internals)._registeredTools, name);
}

/**
 * Gives a test of whether the SDK turned a call away, which holds for a call whose tool did not begin. That alone is not
 * enough, since a server may answer `tools/call` with a handler of its own.
 */
export function watchTools(mcp: McpServer, onBegin: (context: ServerContext) => void): TurnedAway {
  const sdk = mcp as unknown as Internals;
  const [validate, execute] = [sdk.validateToolInput.bind(sdk), sdk.executeToolHandler.bind(sdk)];
  const refusedBySchema = new Set<string>();
  sdk.validateToolInput = (tool, args, name) =>
    validate(tool, args, name).catch((error: unknown) => {
      refusedBySchema.add(name);
      throw error;
    });
  sdk.executeToolHandler = (tool, args, context) => {
    onBegin(context);
    return execute(tool, args, context);
  };
  return (name, thrown) => refusedBySchema.has(name) || isAbsent(name, thrown);
}

type TurnedAway = (name: string, thrown?: unknown) => boolean;

function isAbsent(name: string, thrown: unknown): boolean {
  return thrown instanceof ProtocolError && [`Tool ${name} not found`, `Tool ${name} disabled`].includes(thrown.message);
}
