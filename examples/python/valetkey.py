"""Protects an MCP server with valetkey's check API. Copy this file, and serve `Guard(server)`."""

import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp import MCPError
from mcp.server import MCPServer
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.types import INTERNAL_ERROR, INVALID_PARAMS, CallToolResult, TextContent
from pydantic import BaseModel
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

WELL_KNOWN = "/.well-known/oauth-protected-resource"
# Some clients cannot step up later, so they are told to ask for everything. The person can grant less.
SCOPE = "read create"
BAD_CREDENTIAL = {"invalid_credential", "expired", "revoked", "wrong_audience"}
MAX_CREDENTIAL = 16 * 1024
# For each method that lists: where its entries are, what names one, and how the check API calls such names.
LISTS = {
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
NAMES_IN_A_CHECK = 500

logger = logging.getLogger("valetkey")


@dataclass
class Refusal(Exception):
    status: int
    reason: str
    message: str
    # Only on what an OAuth client can mend by itself: a challenge, or Retry-After in an outage.
    headers: dict[str, str] = field(default_factory=dict)
    approval: dict[str, Any] | None = None
    quote: dict[str, Any] | None = None

    def tool_error(self) -> CallToolResult:
        """By its `_meta`, `valetkey call` tells a quote from a failure."""
        meta = {"valetkey/refusal": {"reason": self.reason, "approval": self.approval, "quote": self.quote}}
        return CallToolResult(content=[TextContent(type="text", text=self.message)], is_error=True, _meta=meta)

    def response(self) -> Response:
        return JSONResponse({"reason": self.reason, "message": self.message}, self.status, self.headers)


def unavailable(cause: object) -> Refusal:
    logger.error("valetkey gave no decision: %r", cause)
    message = "The authorization service cannot be asked now. Keep the credential, and retry in 5 seconds."
    return Refusal(503, "unavailable", message, {"Retry-After": "5"})


@dataclass
class Caller:
    token: str = field(repr=False)
    subject: str
    refusal: Refusal | None = None


def caller(context: ServerRequestContext[Any, Any]) -> Caller:
    """Who is calling. It raises if the request did not pass the guard."""
    if context.request is None:
        raise MCPError(INTERNAL_ERROR, "This request did not pass the guard.")
    found: Caller = context.request.scope["valetkey"]
    return found


def questions(method: str, params: Mapping[str, Any]) -> list[dict[str, Any]]:
    """What a request needs besides a live credential. An absent name is asked as "", which is in no toolset."""
    if method in ABOUT_A_URI:
        return [{"uri": params.get("uri") or ""}]
    if method == "prompts/get":
        return [{"prompt": params.get("name") or "", "arguments": params.get("arguments") or {}}]
    if method == "completion/complete":
        ref = member(params, "ref")
        return questions("prompts/get" if ref.get("type") == "ref/prompt" else "resources/read", ref)
    if method == "subscriptions/listen":
        uris = member(params, "notifications").get("resourceSubscriptions")
        return [{"uri": uri or ""} for uri in uris] if isinstance(uris, list) else []
    # With `max_price` 0 and no arguments, one that has a price or needs approval is refused, as at the gateway.
    return [] if method in LISTS or method in OTHER_MCP_METHODS else [{"action": method, "max_price": 0}]


def member(params: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    """The SDK refuses one that is no object, but only after this middleware."""
    value = params.get(name)
    return value if isinstance(value, Mapping) else {}


def as_json(result: BaseModel | dict[str, Any]) -> dict[str, Any]:
    return result if isinstance(result, dict) else result.model_dump(mode="json", by_alias=True, exclude_none=True)


class Guard:
    """An ASGI app that serves `server` at VALETKEY_RESOURCE_URI."""

    def __init__(self, server: MCPServer[Any], **transport_options: Any) -> None:
        self.issuer = os.environ["VALETKEY_ISSUER"].strip().rstrip("/")
        self.resource = os.environ["VALETKEY_RESOURCE_URI"].strip()
        self.uri = urlsplit(self.resource)
        self.metadata_path = WELL_KNOWN + self.uri.path.rstrip("/")
        secret = (os.environ["VALETKEY_CLIENT_ID"].strip(), os.environ["VALETKEY_CLIENT_SECRET"].strip())
        # A proxy on the way to a plain HTTP issuer would be handed the credentials.
        self.http = httpx2.AsyncClient(auth=secret, timeout=5, trust_env=self.issuer.startswith("https:"))

        server.middleware.insert(0, self.check_request)
        # With no sessions, none can pass to another user. A JSON answer waits for the check, so it can be a challenge.
        options: dict[str, Any] = {"stateless_http": True, "json_response": True, **transport_options}
        self.app = server.streamable_http_app(streamable_http_path=self.uri.path or "/", **options)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        if "/.well-known/" in scope["path"]:
            return await self.metadata(scope["path"])(scope, receive, send)
        try:
            token = self.credential(Headers(scope=scope))
            who = Caller(token, (await self.check(token))["subject"])
        except Refusal as refusal:
            return await refusal.response()(scope, receive, send)

        replaced = False

        async def send_or_challenge(message: Message) -> None:
            nonlocal replaced
            if message["type"] == "http.response.start" and who.refusal and who.refusal.headers:
                replaced = True
                await who.refusal.response()(scope, receive, send)
            elif not replaced:
                await send(message)

        await self.app({**scope, "valetkey": who}, receive, send_or_challenge)

    async def check_request(self, ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
        """Sees the message that the SDK dispatches and checks by name or URI, so nothing new can be forgotten."""
        who = caller(ctx)
        try:
            if ctx.method == "tools/call":
                return await self.call_tool(who.token, ctx, call_next)
            if ctx.request_id is None:
                return await call_next(ctx)
            for question in questions(ctx.method, ctx.params or {}):
                await self.check(who.token, **question)
            result = await call_next(ctx)
            if ctx.method in LISTS and result is not None:
                return await self.filtered(who.token, as_json(result), *LISTS[ctx.method])
            return result
        except Refusal as refusal:
            who.refusal = refusal
            if ctx.method == "tools/call":
                return refusal.tool_error()
            raise MCPError(INVALID_PARAMS, refusal.message, {"reason": refusal.reason}) from None

    async def call_tool(self, token: str, ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
        params = dict(ctx.params or {})
        # Without an action the check would only authenticate.
        question = {"action": params.get("name") or "", "arguments": params.get("arguments") or {}}
        paid = (await self.check(token, **question, request_state=params.get("requestState"))).get("round")
        if not paid:
            return await call_next(ctx)
        # The person saw the arguments alone, so nothing else may steer the first round.
        for name in ("requestState", "inputResponses") if paid["first"] else ("requestState",):
            params.pop(name, None)
        if "request_state" in paid:
            params["requestState"] = paid["request_state"]
        result = await call_next(replace(ctx, params=params))
        if result is None or (asked := as_json(result)).get("resultType") != "input_required":
            return result
        # Only a tool that has not finished earns another round, so one charge is one result.
        state = await self.post("/v1/rounds", {"call": paid["call"], "request_state": asked.get("requestState")})
        return asked | {"requestState": state["request_state"]}

    async def filtered(self, token: str, result: dict[str, Any], entries: str, name: str, field: str) -> dict[str, Any]:
        names, allowed = [entry[name] for entry in result[entries]], set()
        for start in range(0, len(names), NAMES_IN_A_CHECK):
            question = {field: names[start : start + NAMES_IN_A_CHECK], "dry_run": True}
            allowed.update((await self.check(token, **question))[field])
        return result | {
            entries: [entry for entry in result[entries] if entry[name] in allowed],
            "cacheScope": "private",
        }

    async def post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """Whatever is not a definite answer is a 503, and never a 401."""
        try:
            response = await self.http.post(self.issuer + path, json=body)
            if body.keys() & {"action", "uri", "prompt"} and response.status_code in (400, 413):
                raise Refusal(400, "invalid_request", response.json()["error_description"])
            return dict(response.raise_for_status().json())
        except (httpx2.HTTPError, ValueError, LookupError, TypeError) as error:
            raise unavailable(error) from None

    async def check(self, token: str, **question: Any) -> dict[str, Any]:
        """Returns only if valetkey allows."""
        answer = await self.post("/v1/check", {"token": token, **question})
        if answer.get("allowed") is True:
            return answer
        if not {"reason", "message"} <= answer.keys():
            raise unavailable("an answer with no reason")
        reason, message = answer["reason"], answer["message"]
        if reason in BAD_CREDENTIAL:
            raise Refusal(401, reason, message, self.challenge("invalid_token"))
        step_up = answer.get("required_scope")
        headers = self.challenge("insufficient_scope", step_up) if step_up else {}
        raise Refusal(403, reason, message, headers, answer.get("approval"), answer.get("quote"))

    def credential(self, headers: Headers) -> str:
        """Only headers count, never the query. An X-API-Key that is not valetkey's may be a proxy's, and is ignored."""
        keys = (re.fullmatch(r"(?i:bearer +)?(vk_key_.*)", value.strip()) for value in headers.getlist("x-api-key"))
        presented = {key[1] for key in keys if key}
        values = headers.getlist("authorization")
        scheme, *rest = " ".join(values).split() or [""]
        if scheme.lower() == "bearer":
            presented.add(" ".join(rest))
        if len(values) < 2 and not presented:
            raise Refusal(401, "missing_credential", "Send a key or access token as a Bearer token.", self.challenge())
        token = presented.pop() if len(values) < 2 and len(presented) == 1 else ""
        if len(token.split()) != 1 or len(token) > MAX_CREDENTIAL:
            message = "Send one key or access token of at most 16 KiB."
            raise Refusal(400, "invalid_request", message, self.challenge("invalid_request"))
        return token

    def challenge(self, error: str | None = None, scope: str = SCOPE) -> dict[str, str]:
        metadata_url = f"{self.uri.scheme}://{self.uri.netloc}{self.metadata_path}"
        cause = f'error="{error}", ' if error else ""
        return {"WWW-Authenticate": f'Bearer {cause}scope="{scope}", resource_metadata="{metadata_url}"'}

    def metadata(self, path: str) -> Response:
        """RFC 9728. Clients probe in many places, and a miss must be a 404."""
        if path.rstrip("/") not in (WELL_KNOWN, self.metadata_path):
            return Response(status_code=404)
        return JSONResponse(
            {"resource": self.resource, "authorization_servers": [self.issuer], "scopes_supported": SCOPE.split()}
        )
