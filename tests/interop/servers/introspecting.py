"""An ordinary server on the official Python SDK, which asks the authorization server about every token."""

import os
from urllib.parse import urlsplit

import httpx2
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings

ISSUER, URI = os.environ["ISSUER"], os.environ["RESOURCE_URI"]
http = httpx2.AsyncClient(auth=(os.environ["CLIENT_ID"], os.environ["CLIENT_SECRET"]), timeout=60)


class Introspection:
    async def verify_token(self, token: str) -> AccessToken | None:
        answer = (await http.post(f"{ISSUER}/introspect", data={"token": token})).raise_for_status().json()
        # A bound token needs a DPoP proof, which this server cannot check.
        if not answer["active"] or "cnf" in answer:
            return None
        return AccessToken(
            token=token,
            client_id=answer["client_id"],
            scopes=answer["scope"].split(),
            expires_at=answer["exp"],
            resource=answer["aud"],
            claims=answer,
        )


auth = AuthSettings(issuer_url=ISSUER, resource_server_url=URI, required_scopes=["read"], validate_token_resource=True)
server = MCPServer("studio", token_verifier=Introspection(), auth=auth, log_level="WARNING")


@server.tool()
def whoami() -> str:
    token = get_access_token()
    assert token and token.claims
    return f"{token.claims['username']} may {' '.join(token.scopes)}."


server.run("streamable-http", host="127.0.0.1", port=urlsplit(URI).port)
