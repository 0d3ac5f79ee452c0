"""A notebook as an MCP server, on FastMCP."""

from collections import defaultdict

import uvicorn
from fastmcp import Context, FastMCP
from mcp.types import ElicitRequest, ElicitRequestFormParams, ElicitResult, InputRequiredResult
from valetkey import Guard, caller

server = FastMCP("notebook")
notes_by_user: defaultdict[str, list[str]] = defaultdict(list)


@server.tool()
async def list_notes(context: Context) -> str:
    """List your notes."""
    return "\n".join(notes_by_user[caller(context.request_context).subject])


@server.tool()
async def add_note(text: str, context: Context) -> str:
    """Add a note."""
    notes_by_user[caller(context.request_context).subject].append(text)
    return "Added."


@server.tool()
async def clear_notes(context: Context) -> str | InputRequiredResult:
    """Clear your notes. It asks first."""
    answer = (context.input_responses or {}).get("sure")
    if context.request_state != "asked" or not isinstance(answer, ElicitResult):
        form = ElicitRequestFormParams(message="Clear them?", requested_schema={"type": "object", "properties": {}})
        return InputRequiredResult(input_requests={"sure": ElicitRequest(params=form)}, request_state="asked")
    if answer.action != "accept":
        return "Kept."
    notes_by_user.pop(caller(context.request_context).subject, None)
    return "Cleared."


@server.tool()
async def delete_account(context: Context) -> str:
    """Delete your account with all its notes."""
    notes_by_user.pop(caller(context.request_context).subject, None)
    return "Deleted."


@server.resource("notebook://about")
def about() -> str:
    return "A notebook."


@server.resource("notebook://notes/{number}")
async def note(number: int, context: Context) -> str:
    return dict(enumerate(notes_by_user[caller(context.request_context).subject], 1))[number]


@server.prompt()
def summarize_notes() -> str:
    return "List my notes, and summarize them."


if __name__ == "__main__":
    app = Guard(server)
    uvicorn.run(app, host="127.0.0.1", port=app.uri.port or 8000)
