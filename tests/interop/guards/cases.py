"""Reads `guard_cases.toml`, whose first lines explain the fields."""

import tomllib
from dataclasses import dataclass, field
from functools import reduce
from string import Template
from typing import Any

from harness import HERE

TABLE = tomllib.loads((HERE / "guard_cases.toml").read_text())
# The groups that each server is in, from the widest to the narrowest.
SERVERS = {
    "rust_mcp": ["mcp", "notebooks", "rust_mcp"],
    "python_mcp": ["mcp", "notebooks", "python_mcp"],
    "fastmcp": ["mcp", "notebooks", "fastmcp"],
    "typescript_mcp": ["mcp", "notebooks", "node", "typescript_mcp"],
    "gateway": ["mcp", "gateway"],
    "axum": ["api", "axum"],
    "asgi": ["api", "asgi"],
    "fastapi": ["api", "fastapi"],
    "express": ["api", "node", "express"],
    "hono": ["api", "node", "hono"],
}
GROUPS = {group for groups in SERVERS.values() for group in groups}


@dataclass
class Step:
    catalog: dict[str, Any] | None = None
    requires_dpop: bool = False
    key: str | None = None
    token: str | None = None
    bound: str | None = None
    before: str | None = None
    after: str | None = None
    decide: str | None = None
    valetkey: str | None = None

    http: str | None = None
    rpc: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    revision: int = 2026
    headers: dict[str, Any] = field(default_factory=dict)
    proof: dict[str, Any] | None = None
    json: Any = None
    body: str | None = None
    framing: str = "length"
    times: int = 1

    status: int | list[int] = 200
    reason: str | None = None
    ran: bool | None = None
    gets: dict[str, Any] = field(default_factory=dict)
    answer: dict[str, Any] | None = None
    says: str | None = None
    lists: list[str] | None = None
    spent: int | None = None
    checks: int | None = None
    proofs: int | None = None
    connections: int | None = None


def merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = {name for name in base.keys() & over.keys() if isinstance(base[name], dict) and isinstance(over[name], dict)}
    return base | over | {name: merged(base[name], over[name]) for name in both}


def filled(value: Any, variables: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {name: filled(item, variables) for name, item in value.items()}
    if isinstance(value, list):
        return [filled(item, variables) for item in value]
    return Template(value).substitute(variables) if isinstance(value, str) else value


def for_server(server: str, *entries: dict[str, Any]) -> dict[str, Any]:
    """A narrower group overrules a wider one, and within a group a later entry overrules an earlier one."""
    layers = [{name: value for name, value in entry.items() if name not in GROUPS} for entry in entries]
    layers += [entry.get(group, {}) for group in SERVERS[server] for entry in entries]
    return reduce(merged, layers)


def step_for(server: str, *entries: dict[str, Any]) -> dict[str, Any]:
    fields = for_server(server, *entries)
    return merged(for_server(server, TABLE["requests"][fields.pop("send")]), fields) if "send" in fields else fields


def runs_of(case: dict[str, Any], server: str) -> dict[str, list[dict[str, Any]]]:
    """The steps of each run of the case on that server, by what sets the run apart."""
    runs = {}
    for name, variant in case.get("each", {"": {}}).items():
        first = step_for(server, case, variant)
        if first.get("skip") or not first.keys() & {"http", "rpc"}:
            continue
        first.pop("each", None)
        later = [step_for(server, step) for step in first.pop("then", [])]
        for revision in [2026, 2025] if first.pop("both_revisions", False) and "rpc" in first else [None]:
            steps = [step | ({"revision": revision} if revision else {}) for step in [first, *later]]
            runs["".join(f"-{part}" for part in [name, revision] if part)] = steps
    return runs
