"""The least MCP server that can stand behind the gateway."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

TOOLS = [
    {"name": "list_media", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "draw_image", "inputSchema": {"type": "object"}},
]
RESULT = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "tools": TOOLS, "content": []}
CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list_media", "arguments": {}}}


class Upstream(BaseHTTPRequestHandler):
    """Has one result, which does for the handshake, the list and a call."""

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.begin("application/json")
        self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "result": RESULT}).encode())

    def begin(self, content_type: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        """Keeps a failed test's output readable."""


@contextmanager
def upstream_url(handler: type[Upstream] = Upstream) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp"
        finally:
            server.shutdown()
