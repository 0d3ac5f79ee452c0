"""Builds MCP servers from nothing but the lines that `valetkey resource add` prints."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness import Valetkey, python, running
from ports import free_port

TOOL = """
@server.tool()
def list_media() -> str:
    return "two films"
"""
START = {
    "Python SDK": 'server.run("streamable-http", host="127.0.0.1", port={port})',
    "fastmcp": 'server.run("http", host="127.0.0.1", port={port}, show_banner=False)',
}


@dataclass
class Resource:
    uri: str
    port: int
    printed: str

    def snippet(self, words_in_title: str) -> str:
        sections = re.findall(r"^# (.+):\n((?:(?!# .+:\n).*\n?)*)", self.printed, re.MULTILINE)
        [text] = [text for title, text in sections if words_in_title in title]
        return text.strip()

    def in_shell(self, script: str, *arguments: str) -> list[str]:
        """The command that runs a script after the printed variables have been pasted."""
        return ["sh", "-c", f"{self.snippet('variables')}\n{script}", "sh", *arguments]

    @contextmanager
    def serving(self, kind: str) -> Iterator[None]:
        source = "\n".join([self.snippet(kind), TOOL, START[kind].format(port=self.port)])
        with running(*self.in_shell('exec "$@"', python(), "-c", source)) as server:
            server.wait_for_port(self.port)
            yield


def add_resource(valetkey: Valetkey, name: str) -> Resource:
    port = free_port()
    uri = f"http://127.0.0.1:{port}/mcp"
    return Resource(uri, port, valetkey.text("resource", "add", name, "--uri", uri, "--access", "create"))
