// A server on the TypeScript SDK 2.x with what the conformance suite's server scenarios ask for, in every revision.
// Its argument is the port, or stdio.

import { randomBytes, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import * as node from "@modelcontextprotocol/node";
import * as sdk from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";
import { text } from "./typescript-tools.mjs";

const { acceptedContent, inputRequired } = sdk;
const signer = sdk.createRequestStateCodec({ key: randomBytes(32) });
const base64 = (words) => Buffer.from(words).toString("base64");
const image = { type: "image", mimeType: "image/png", data: base64("a picture") };
const embedded = (uri) => ({ type: "resource", resource: { uri, mimeType: "text/plain", text: "embedded" } });
const words = (said) => ({ type: "text", text: said });
const messages = (...contents) => ({ messages: contents.map((content) => ({ role: "user", content })) });
const form = (properties) => inputRequired.elicit({ message: "Fill this in.", requestedSchema: { type: "object", properties } });
const field = (name, type = "string") => form({ [name]: { type } });
const sample = (prompt = "Say something.") => inputRequired.createMessage({ ...messages(words(prompt)), maxTokens: 100 });
const titled = [1, 2, 3].map((number) => ({ const: `value${number}`, title: `Value ${number}` }));
const choice = { type: "string", enum: ["option1", "option2", "option3"] };

const CONTACT = {
  $schema: "https://json-schema.org/draft/2020-12/schema",
  type: "object",
  $defs: { address: { $anchor: "addressDef", type: "object", properties: { city: { type: "string" } } } },
  properties: { address: { $ref: "#/$defs/address" }, phone: { type: "string" }, email: { type: "string" } },
  allOf: [{ anyOf: [{ required: ["phone"] }, { required: ["email"] }] }],
  if: { required: ["address"] },
  then: { required: ["phone"] },
  else: { required: ["email"] },
  additionalProperties: false,
};

/** A handler that puts each round's questions until they are answered. The SDK turns them into requests for 2025. */
function asking(rounds, { isStateful = false, finish = text } = {}) {
  return async ({ mcpReq }) => {
    const state = mcpReq.requestState();
    const isAnswered = ([key, { method }]) =>
      method === "elicitation/create" ? acceptedContent(mcpReq.inputResponses, key) : mcpReq.inputResponses?.[key];
    const asked = state?.round ?? 0;
    const round = Object.entries(rounds[asked]).every(isAnswered) ? asked + 1 : asked;
    if (round === rounds.length) return finish(`${state ? "state-ok " : ""}${JSON.stringify(mcpReq.inputResponses)}`);
    return inputRequired({ inputRequests: rounds[round], ...(isStateful && { requestState: await signer.mint({ round }) }) });
  };
}

async function log({ mcpReq }) {
  for (const step of ["started", "working", "completed"]) await mcpReq.log("info", step);
  return text("logged");
}

async function progress({ mcpReq }) {
  for (const progress of [0, 50, 100]) {
    await mcpReq.notify({ method: "notifications/progress", params: { progressToken: mcpReq._meta.progressToken, progress, total: 100 } });
  }
  return text("done");
}

const TOOLS = {
  test_simple_text: () => text("some text"),
  test_image_content: () => ({ content: [image] }),
  test_audio_content: () => ({ content: [{ type: "audio", mimeType: "audio/wav", data: base64("a sound") }] }),
  test_embedded_resource: () => ({ content: [embedded("test://embedded-resource")] }),
  test_multiple_content_types: () => ({ content: [words("three kinds"), image, embedded("test://mixed")] }),
  test_error_handling: () => ({ ...text("it failed"), isError: true }),
  test_tool_with_logging: log,
  test_logging_tool: log,
  test_tool_with_progress: progress,
  test_reconnection: () => text("still here"),
  test_missing_capability: asking([{ sample: sample() }]),
  test_streaming_elicitation: asking([{ name: field("name") }]),
  test_elicitation_sep1034_defaults: asking([{
    defaults: form({
      name: { type: "string", default: "John Doe" },
      age: { type: "integer", default: 30 },
      score: { type: "number", default: 95.5 },
      status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
      verified: { type: "boolean", default: true },
    }),
  }]),
  test_elicitation_sep1330_enums: asking([{
    enums: form({
      untitledSingle: choice,
      titledSingle: { type: "string", oneOf: titled },
      legacyEnum: { type: "string", enum: ["opt1", "opt2", "opt3"], enumNames: ["One", "Two", "Three"] },
      untitledMulti: { type: "array", items: choice },
      titledMulti: { type: "array", items: { anyOf: titled } },
    }),
  }]),
  test_input_required_result_elicitation: asking([{ user_name: field("name") }]),
  test_input_required_result_sampling: asking([{ capital_question: sample() }]),
  test_input_required_result_capabilities: asking([{ sample: sample() }]),
  test_input_required_result_list_roots: asking([{ client_roots: inputRequired.listRoots() }]),
  test_input_required_result_request_state: asking([{ confirm: field("ok", "boolean") }], { isStateful: true }),
  test_input_required_result_tampered_state: asking([{ confirm: field("ok", "boolean") }], { isStateful: true }),
  test_input_required_result_multi_round: asking([{ step1: field("name") }, { step2: field("color") }], { isStateful: true }),
  test_input_required_result_multiple_inputs: asking(
    [{ user_name: field("name"), greeting: sample(), client_roots: inputRequired.listRoots() }],
    { isStateful: true },
  ),
};

/** Over HTTP each request of 2026-07-28 has a server of its own, so `notify` is the handler's. */
function build(notify) {
  const capabilities = { logging: {}, resources: { subscribe: true } };
  const server = new sdk.McpServer({ name: "fixtures", version: "0" }, { capabilities, requestState: { verify: signer.verify } });
  const description = "For the conformance suite.";
  const tool = (name, handler, inputSchema) => server.registerTool(name, { description, inputSchema }, handler);
  const prompt = (name, handler, argsSchema) => server.registerPrompt(name, { description, argsSchema }, handler);
  const resource = (name, uri, content) =>
    server.registerResource(name, uri, { description }, ({ href }, parts) => ({ contents: [{ uri: href, ...content(parts) }] }));
  const changing = (announce) => () => (announce(), text("changed"));

  for (const [name, handler] of Object.entries(TOOLS)) tool(name, handler);
  tool("test_sampling", ({ prompt }, context) => asking([{ sample: sample(prompt) }])(context), z.object({ prompt: z.string() }));
  tool("test_elicitation", (_, context) => asking([{ user: field("username") }])(context), z.object({ message: z.string() }));
  tool("test_headers", ({ region }) => text(region), z.object({ region: z.string().meta({ "x-mcp-header": "Region" }) }));
  tool("json_schema_2020_12_tool", () => text("noted"), sdk.fromJsonSchema(CONTACT));
  tool("test_trigger_tool_change", changing(() => (notify ? notify.toolsChanged() : server.sendToolListChanged())));
  tool("test_trigger_prompt_change", changing(() => (notify ? notify.promptsChanged() : server.sendPromptListChanged())));

  const both = z.object({ arg1: sdk.completable(z.string(), (start) => [`${start}is`]), arg2: z.string() });
  prompt("test_simple_prompt", () => messages(words("a prompt")));
  prompt("test_prompt_with_arguments", ({ arg1, arg2 }) => messages(words(`${arg1} ${arg2}`)), both);
  prompt("test_prompt_with_embedded_resource", ({ resourceUri }) => messages(embedded(resourceUri)), z.object({ resourceUri: z.string() }));
  prompt("test_prompt_with_image", () => messages(image, words("Describe it.")));
  prompt("test_input_required_result_prompt", asking([{ user_context: field("context") }], { finish: (said) => messages(words(said)) }));

  resource("text", "test://static-text", () => ({ mimeType: "text/plain", text: "static" }));
  resource("binary", "test://static-binary", () => ({ mimeType: image.mimeType, blob: image.data }));
  resource("watched", "test://watched-resource", () => ({ text: "watched" }));
  resource("template", new sdk.ResourceTemplate("test://template/{id}/data", {}), ({ id }) => ({ text: `data of ${id}` }));
  for (const method of ["resources/subscribe", "resources/unsubscribe"]) server.server.setRequestHandler(method, () => ({}));
  return server;
}

function overHttp() {
  const guards = [node.localhostHostValidation(), node.localhostOriginValidation()];
  const stateless = sdk.createMcpHandler(() => build(stateless.notify), { legacy: "reject" });
  const sessions = new Map();
  async function newSession() {
    const onsessioninitialized = (id) => sessions.set(id, transport);
    const transport = new node.NodeStreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized });
    await build().connect(transport);
    return transport;
  }
  return async (request, response) => {
    if (!guards.every((allows) => allows(request, response))) return;
    const body = request.method === "POST" ? await json(request) : undefined;
    const isLegacy = await sdk.isLegacyRequest(await node.toWebRequest(request, body), body);
    if (!isLegacy) return node.toNodeHandler(stateless)(request, response, body);
    await (sessions.get(request.headers["mcp-session-id"]) ?? (await newSession())).handleRequest(request, response, body);
  };
}

if (process.argv[2] === "stdio") serveStdio(() => build());
else createServer(overHttp()).listen(Number(process.argv[2]), "127.0.0.1");
