"""A server on either Python SDK whose streams can be resumed. Its argument is the port."""

import sys
from importlib.metadata import version
from typing import Any

from mcp.server.streamable_http import EventCallback, EventMessage, EventStore


class Events(EventStore):
    """Keeps the interface's contract: it replays what was stored later under the same stream id."""

    def __init__(self) -> None:
        self.stored: list[tuple[str, Any]] = []

    async def store_event(self, stream_id: str, message: Any) -> str:
        self.stored.append((stream_id, message))
        return str(len(self.stored))

    async def replay_events_after(self, last_event_id: str, send_callback: EventCallback) -> str | None:
        last = int(last_event_id)
        wanted = self.stored[last - 1][0]
        for number, (stream_id, message) in enumerate(self.stored[last:], last + 1):
            if stream_id == wanted and message is not None:
                await send_callback(EventMessage(message, str(number)))
        return wanted


def echo(text: str) -> str:
    return text


port, events = int(sys.argv[1]), Events()
if version("mcp").startswith("1."):
    from mcp.server.fastmcp import Context, FastMCP

    server = FastMCP("studio", port=port, event_store=events, retry_interval=50, log_level="WARNING")
    options: dict[str, Any] = {}
else:
    from mcp.server import MCPServer
    from mcp.server.mcpserver import Context

    server = MCPServer("studio", log_level="WARNING")
    options = {"host": "127.0.0.1", "port": port, "event_store": events, "retry_interval": 50}


async def hang_up(ctx: Context) -> str:
    """Its result reaches only a client that resumes the stream."""
    await ctx.close_sse_stream()
    return "resumed"


server.add_tool(echo)
server.add_tool(hang_up)
server.run("streamable-http", **options)
