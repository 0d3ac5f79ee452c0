"""Checks the message that the MCP SDK dispatches, so that the guard and the server cannot read it differently."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

from mcp import MCPError
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.types import INTERNAL_ERROR, INVALID_PARAMS, CallToolResult, TextContent

from ._caller import Caller, caller
from ._guard import COST_KEY, ToolCost
from ._middleware import resolved
from ._questions import Listed, named
from ._refusal import Refusal, ungrouped
from ._wire import Json, Round

Context = ServerRequestContext[Any, Any]

# For each method that lists: where its entries are, what names one, and how the check API calls such names.
LISTS: dict[str, tuple[str, str, Listed]] = {
    "tools/list": ("tools", "name", "actions"),
    "prompts/list": ("prompts", "name", "prompts"),
    "resources/list": ("resources", "uri", "uris"),
    "resources/templates/list": ("resourceTemplates", "uriTemplate", "uris"),
    "resources/directory/read": ("resources", "uri", "uris"),
    "skills/list": ("skills", "uri", "uris"),
}
ABOUT_A_URI = {"resources/read", "resources/subscribe", "resources/directory/read", "skills/get"}
# Any other request is a method of the server's own, and is checked as an action of that name.
OTHER_MCP_METHODS = {"initialize", "logging/setLevel", "ping", "resources/unsubscribe", "server/discover"}
OTHER_MCP_METHODS |= {f"tasks/{name}" for name in ("cancel", "get", "list", "result", "update")}
# FastMCP also runs an app's tool under such a name, which would get past the tool's entry in the catalog.
ALIAS = re.compile(r"__[0-9a-f]+_")


@dataclass(frozen=True)
class Checks:
    """Everything is checked by its name or URI, so that nothing new can be forgotten."""

    has_aliases: bool = False

    def install(self, middleware: list[Any]) -> None:
        """First, and only once however many guards the server has, or a call would be charged again."""
        middleware[:] = [self, *(each for each in middleware if not isinstance(each, Checks))]

    async def __call__(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        scope = getattr(ctx.request, "scope", {})
        if COST_KEY not in scope:
            raise MCPError(INTERNAL_ERROR, "This request did not pass the guard.")
        who = caller(ctx)
        if ctx.request_id is None:
            return await call_next(ctx)
        try:
            if ctx.method == "tools/call":
                return await self.call_tool(who, scope[COST_KEY], ctx, call_next)
            await check(who, ctx.method, ctx.params or {})
            result = await call_next(ctx)
            return await filtered(who, as_json(result), *LISTS[ctx.method]) if ctx.method in LISTS else result
        except Refusal as refusal:
            who._refusal = refusal
            if ctx.method == "tools/call":
                return tool_error(refusal)
            raise MCPError(INVALID_PARAMS, refusal.message, {"reason": refusal.reason}) from None

    async def call_tool(self, who: Caller, price: ToolCost | None, ctx: Context, call_next: CallNext) -> HandlerResult:
        params = ctx.params or {}
        name, arguments = named(params.get("name")), params.get("arguments") or {}
        if not isinstance(arguments, dict):
            raise Refusal.invalid_request("A tool's arguments must be an object.")
        if self.has_aliases and ALIAS.match(name):
            raise Refusal(403, "unknown_action", "Call this tool by the name under which it is listed.")
        with ungrouped():
            cost = await resolved(price(name, arguments, who)) if price else None
        allowed = await who.check(name, arguments, cost=cost, request_state=params.get("requestState"))
        who._admit(allowed)
        paid = allowed.round

        result = as_json(await call_next(replace(ctx, params=round_params(params, paid)) if paid else ctx))
        if who._refusal and result.get("isError"):
            # The tool's own check was refused, and the SDK has hidden why.
            raise who._refusal
        who._refusal = None
        if paid and result.get("resultType") == "input_required":
            # Only a tool that has not finished earns another round, so one charge is one result.
            return result | {"requestState": await who._client.allow_round(paid, result.get("requestState"))}
        return result


def round_params(params: Json, paid: Round) -> Json:
    """The person saw the arguments alone, so nothing else may steer the first round."""
    dropped = ("requestState", "inputResponses") if paid.first else ("requestState",)
    kept = {name: value for name, value in params.items() if name not in dropped}
    return kept if paid.request_state is None else kept | {"requestState": paid.request_state}


async def check(who: Caller, method: str, params: Json) -> None:
    """Asks for what a request needs besides a live credential."""
    if method in ABOUT_A_URI:
        await who.check_resource(named(params.get("uri")))
    elif method == "prompts/get":
        await who.check_prompt(named(params.get("name")), params.get("arguments") or {})
    elif method == "completion/complete":
        ref = member(params, "ref")
        await check(who, "prompts/get" if ref.get("type") == "ref/prompt" else "resources/read", ref)
    elif method == "subscriptions/listen":
        uris = member(params, "notifications").get("resourceSubscriptions")
        for uri in uris if isinstance(uris, list) else []:
            await who.check_resource(uri)
    elif method not in LISTS and method not in OTHER_MCP_METHODS:
        # With `max_price` 0 and no arguments, one that has a price or needs approval is refused, as at the gateway.
        who._admit(await who.check(method, max_price=0))


async def filtered(who: Caller, result: dict[str, Any], entries: str, name: str, kind: Listed) -> dict[str, Any]:
    """The list is this credential's own, so no cache may share or keep it."""
    usable = await who.filter(result[entries], itemgetter(name), kind=kind)
    return result | {entries: usable, "cacheScope": "private", "ttlMs": 0}


def tool_error(refusal: Refusal) -> CallToolResult:
    """By its `_meta`, `valetkey call` tells a quote from a failure."""
    facts = {name: refusal.body.get(name) for name in ("reason", "approval", "quote")}
    text = TextContent(type="text", text=refusal.message)
    return CallToolResult(content=[text], is_error=True, _meta={"valetkey/refusal": facts})


def member(params: Json, name: str) -> Json:
    """The SDK refuses one that is no object, but only after this middleware."""
    value = params.get(name)
    return value if isinstance(value, Mapping) else {}


def as_json(result: HandlerResult) -> dict[str, Any]:
    if result is None or isinstance(result, dict):
        return result or {}
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)
