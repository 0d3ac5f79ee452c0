"""A server on the Python SDK 2.x that knows nothing of valetkey. Its argument is the port, or stdio."""

import sys
from typing import Annotated

import anyio
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Elicit, Resolve
from mcp.types import ElicitRequest, ElicitRequestFormParams, ElicitResult, InputRequiredResult, ToolAnnotations
from pydantic import BaseModel

server = MCPServer("studio", log_level="WARNING")


class Style(BaseModel):
    style: str


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def list_media() -> str:
    return "two films"


@server.tool()
async def render(receipts: str, ctx: Context) -> str:
    """Goes on only when the client has left a file to say that the last step's progress has arrived."""
    for step in (1, 2, 3):
        await ctx.report_progress(step, 3)
        while not await anyio.Path(receipts, str(step)).exists():
            await anyio.sleep(0.02)
    return "rendered"


@server.tool()
def paint(ctx: Context) -> str | InputRequiredResult:
    answer = (ctx.input_responses or {}).get("style")
    if ctx.request_state == "asked" and isinstance(answer, ElicitResult) and answer.content:
        return f"painted in {answer.content['style']}"
    schema = {"type": "object", "properties": {"style": {"type": "string"}}}
    question = ElicitRequest(params=ElicitRequestFormParams(message="Which style?", requested_schema=schema))
    return InputRequiredResult(input_requests={"style": question}, request_state="asked")


@server.tool()
async def sketch(ctx: Context) -> str:
    """Asks by a request, which works only in the 2025 revisions, as `paint` works only in 2026-07-28."""
    answer = await ctx.elicit("Which style?", Style)
    return f"sketched in {answer.data.style}" if answer.action == "accept" else "not sketched"


def ask_for_style() -> Elicit[Style]:
    return Elicit("Which style?", Style)


@server.tool()
def frame(answer: Annotated[Style, Resolve(ask_for_style)]) -> str:
    """Leaves it to the SDK how to ask."""
    return f"framed in {answer.style}"


@server.tool()
def delete_account() -> str:
    return "deleted"


if sys.argv[1] == "stdio":
    server.run("stdio")
else:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
