"""The requests that the guard answers itself, with no credential: metadata and CORS preflights."""

import json

from ._asgi import Answer, Scope, joined_headers
from ._async_client import AsyncClient
from ._request import route_path

ANY_ORIGIN = {"Access-Control-Allow-Origin": "*"}


def preflight(scope: Scope) -> Answer | None:
    """A credential is never ambient, as a cookie is, so any page may try to send one."""
    if scope.get("method") != "OPTIONS":
        return None
    headers = joined_headers(scope)
    if "origin" not in headers or "access-control-request-method" not in headers:
        return None
    allowed = {"Access-Control-Allow-Methods": headers["access-control-request-method"]}
    if "access-control-request-headers" in headers:
        allowed["Access-Control-Allow-Headers"] = headers["access-control-request-headers"]
    return Answer(204, ANY_ORIGIN | allowed)


async def well_known(scope: Scope, client: AsyncClient) -> Answer | None:
    if not client._discovery.metadata_paths & {scope["path"].rstrip("/"), route_path(scope).rstrip("/")}:
        # Clients probe in many places, and take a 401 there for a failed login.
        return Answer(404, ANY_ORIGIN) if "/.well-known/" in scope["path"] else None
    match scope.get("method"):
        case "GET" | "HEAD":
            headers = {"Content-Type": "application/json", "Cache-Control": "max-age=60"}
            return Answer(200, ANY_ORIGIN | headers, json.dumps(await client.fetch_metadata()).encode())
        case "OPTIONS":
            return Answer(204, ANY_ORIGIN | {"Access-Control-Allow-Headers": "*"})
        case _:
            return Answer(405, ANY_ORIGIN | {"Allow": "GET, HEAD, OPTIONS"})
