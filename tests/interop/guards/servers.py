"""The running servers. Each is a resource of one valetkey, and serves all of its cases."""

import shlex
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomlkit

from dpop import DpopKey
from guarded_programs import APIS, EXAMPLES, NOTEBOOKS, guarded
from guards.cases import SERVERS, TABLE, Step, merged
from guards.person import Person
from guards.relay import Relay
from guards.wire import Answer, send
from harness import HERE, Program, Valetkey, python, running
from ports import free_port

CATALOGS = {"mcp": tomllib.loads((EXAMPLES / "catalog.toml").read_text()), "api": TABLE["api_catalog"]}


@dataclass
class Server:
    name: str
    resource: dict[str, Any]
    program: Program
    valetkey: Valetkey
    person: Person
    relay: Relay

    def __post_init__(self) -> None:
        self.uri, self.is_api = self.resource["uri"], self.name in APIS
        self.changes: dict[str, Any] = {}
        self.shared_key = cache(self.new_key)
        self.dpop_key = DpopKey()
        self.shared_bound_token = cache(self.new_bound_token)
        self.witness_key: DpopKey | None = None
        self.witness = self.new_key("--scope create")["key"]

    def variables(self) -> dict[str, str]:
        url = urlsplit(self.uri)
        return {
            "resource": self.resource["name"],
            "uri": self.uri,
            "origin": f"http://{url.netloc}",
            "path": url.path,
            "metadata": f"/.well-known/oauth-protected-resource{url.path}",
            "issuer": self.valetkey.issuer if self.name == "gateway" else self.relay.url,
            "scope": "read" if self.name == "gateway" else "read create",
            "subject": self.person.id,
            "other_key": self.witness,
            "algs": "ES256 ES384 RS256 PS256 EdDSA Ed25519",
        }

    def new_key(self, flags: str) -> dict[str, Any]:
        resource = [] if "--resource" in flags else ["--resource", self.resource["name"]]
        return self.valetkey.cli("key", "create", "--user", self.person.name, *resource, *shlex.split(flags))

    def new_bound_token(self, level: str) -> str:
        return self.person.token(self.uri, level, self.dpop_key)

    def require_dpop(self) -> None:
        self.valetkey.cli("resource", "set", self.resource["name"], "--require-dpop", "on")
        self.witness, self.witness_key = self.new_bound_token("create"), self.dpop_key

    def prepare(self, changes: dict[str, Any]) -> None:
        # A notebook needs a note, so that there is one to read and a deletion shows.
        if not self.is_api and not any(block["text"] for block in self.effects()):
            self.change_catalog({})
            self.call("add_note", text="the first note")
        self.change_catalog(changes)

    def change_catalog(self, changes: dict[str, Any]) -> None:
        if changes != self.changes:
            file = catalog_file(self.valetkey, self.name, changes)
            self.valetkey.cli("catalog", "set", self.resource["name"], file, "--yes")
            self.changes = changes

    def effects(self) -> Any:
        """Changes whenever a handler of an API runs, or a tool that writes."""
        if self.is_api:
            return send(self.uri, Step(http="GET /health"), None).json["handled"]
        # The catalog's list_notes stays as it is in every case, for this.
        return self.call("list_notes").result["content"]

    def call(self, tool: str, **arguments: str) -> Answer:
        step = Step(rpc="tools/call", params={"name": tool, "arguments": arguments})
        proof = self.witness_key and self.witness_key.proof("POST", self.uri, self.witness)
        answer = send(self.uri, step, self.witness, proof)
        assert answer.result and not answer.result.get("isError"), str(answer)
        return answer


def catalog_file(valetkey: Valetkey, server: str, changes: dict[str, Any]) -> Path:
    catalog = merged(CATALOGS[SERVERS[server][0]], changes)
    catalog["actions"] = {name: entry for name, entry in catalog["actions"].items() if entry is not False}
    (file := valetkey.data_dir.parent / "catalog.toml").write_text(tomlkit.dumps(catalog))
    return file


def dead_proxy() -> dict[str, str]:
    """A guard that handed its checks to the environment's proxy would fail every case."""
    proxy = f"http://127.0.0.1:{free_port()}"
    variables = {"http_proxy": proxy, "https_proxy": proxy, "all_proxy": proxy, "no_proxy": ""}
    return variables | {name.upper(): value for name, value in variables.items()} | {"NODE_USE_ENV_PROXY": "1"}


@contextmanager
def started(name: str, requires_dpop: bool, valetkey: Valetkey, person: Person) -> Iterator[Server]:
    port = free_port()
    url = f"http://127.0.0.1:{port}" + ("" if name in APIS else "/mcp")
    resource_name = f"{name}_dpop" if requires_dpop else name
    add = ["resource", "add", resource_name, "--catalog", catalog_file(valetkey, name, {}), "--access", "create"]
    with ExitStack() as stack:
        relay = stack.enter_context(closing(Relay(valetkey.issuer)))
        if name == "gateway":
            program = stack.enter_context(running(python(), HERE / "upstreams/python_notebook.py", str(port)))
            program.wait_for_port(port)
            resource = valetkey.cli(*add, "--upstream", url)
        else:
            resource = valetkey.cli(*add, "--uri", url)
            program = stack.enter_context(guarded((NOTEBOOKS | APIS)[name], relay.url, resource, dead_proxy()))
        server = Server(name, resource, program, valetkey, person, relay)
        if requires_dpop:
            server.require_dpop()
        yield server
