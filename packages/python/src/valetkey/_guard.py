"""The one line for an MCP server. The SDKs are imported only when a guard is made, since they are extras."""

import sys
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from ._asgi import Answer, Message, Receive, Scope, Send, raw_headers
from ._async_client import AsyncClient
from ._caller import SCOPE_KEY, Caller
from ._errors import ConfigError
from ._middleware import GuardMiddleware, Priced
from ._refusal import READABLE_BY_PAGES

if TYPE_CHECKING:
    from starlette.applications import Starlette

ToolCost = Callable[[str, dict[str, Any], Caller], Priced]
# The cost travels with the request, because all guards of one server share its hook.
COST_KEY = f"{SCOPE_KEY}.tool_cost"


class Guard(GuardMiddleware):
    """An ASGI app that serves an MCP server, of the official SDK or of FastMCP, at the resource's URI.

    `cost(name, arguments, caller)` prices a tool call, or gives `None` for the catalog's price. `public` names the
    server's custom routes that need no credential. Other options go to `streamable_http_app` or FastMCP's `http_app`.
    """

    def __init__(
        self,
        server: object,
        client: AsyncClient | None = None,
        *,
        cost: ToolCost | None = None,
        public: Iterable[str] = (),
        **transport_options: Any,
    ) -> None:
        client = client or AsyncClient()
        self.uri = client._discovery.uri
        # With no sessions, none can pass to another user. A JSON answer waits for the check, so it can be a challenge.
        options = {"stateless_http": True, "json_response": True, **transport_options}
        self._mcp_app = checked_app(server, unquote(self.uri.path) or "/", options)
        self._tool_cost = cost
        self._started = False
        super().__init__(self._mcp_app, client, public=public, by_route=False)

    @asynccontextmanager
    async def lifespan(self, _app: object = None) -> AsyncIterator[None]:
        """Runs the MCP server. An app that mounts the guard needs this, since a mount gets no lifespan events."""
        async with self._mcp_app.router.lifespan_context(self._mcp_app):
            self._started = True
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._started |= scope["type"] == "lifespan"
        await super().__call__(scope, receive, send)

    async def _serve(self, who: Caller, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._started:
            raise ConfigError("the MCP server was not started: give the app that mounts it lifespan=guard.lifespan")
        scope[COST_KEY] = self._tool_cost
        replaced = False

        async def send_or_challenge(message: Message) -> None:
            nonlocal replaced
            if message["type"] == "http.response.start":
                # A tool cannot set a status. These are what a client can mend by itself, and the rest is for the model.
                if who._refusal and (who._refusal.challenge or who._refusal.status == 503):
                    replaced = True
                    await Answer.refusing(who._refusal).send(scope, send)
                message = readable_by_pages(message)
            if not replaced:
                await send(message)

        await super()._serve(who, scope, receive, send_or_challenge)


def readable_by_pages(start: Message) -> Message:
    headers = list(start.get("headers", []))
    if any(name.lower() == b"access-control-allow-origin" for name, _ in headers):
        return start
    return {**start, "headers": headers + raw_headers(READABLE_BY_PAGES)}


def checked_app(server: object, path: str, options: dict[str, Any]) -> "Starlette":
    try:
        installed = version("mcp")
    except PackageNotFoundError:
        raise ConfigError("Guard needs the MCP SDK: install valetkey with the extra mcp or fastmcp") from None
    if installed.startswith("1."):
        raise ConfigError(
            f"Guard needs version 2 of the MCP SDK, and {installed} has no hook for checking every request. "
            "Upgrade it, or put the server behind valetkey's gateway."
        )
    from mcp.server import MCPServer, Server

    from ._mcp import Checks

    if isinstance(server, MCPServer | Server):
        Checks().install(server.middleware)
        return server.streamable_http_app(streamable_http_path=path, **options)
    if "fastmcp" in sys.modules:
        from fastmcp import FastMCP

        if isinstance(server, FastMCP):
            # FastMCP's own middleware runs too late to change a round's state, and also runs for a tool's inner calls.
            Checks(has_aliases=True).install(server._mcp_server.middleware)
            # Unlike the official SDK, FastMCP validates Host and Origin only if asked.
            return server.http_app(path=path, **{"host_origin_protection": True, **options})
    raise ConfigError(f"Guard takes an MCPServer or a FastMCP server, not a {type(server).__name__}")
