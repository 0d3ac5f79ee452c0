"""The notebook of examples/ with no guard, and one list of notes for everybody. Its argument is the port."""

import sys

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult

server = MCPServer("notebook", log_level="WARNING")
notes: list[str] = []


@server.tool()
def list_notes() -> str:
    return "\n".join(notes)


@server.tool()
def add_note(text: str) -> str:
    notes.append(text)
    return "Added."


@server.tool()
def clear_notes(context: Context) -> str | InputRequiredResult:
    if context.request_state != "asked" or not context.input_responses:
        form = ElicitRequestFormParams(message="Clear them?", requested_schema={"type": "object", "properties": {}})
        return InputRequiredResult(input_requests={"sure": ElicitRequest(params=form)}, request_state="asked")
    notes.clear()
    return "Cleared."


@server.tool()
def delete_account() -> str:
    notes.clear()
    return "Deleted."


@server.resource("notebook://about")
def about() -> str:
    return "A notebook."


@server.resource("notebook://notes/{number}")
def note(number: int) -> str:
    return notes[number - 1]


@server.prompt()
def summarize_notes() -> str:
    return "List my notes, and summarize them."


server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]), stateless_http=True, json_response=True)
