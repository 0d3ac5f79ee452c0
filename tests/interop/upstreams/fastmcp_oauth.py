"""A FastMCP server with its own OAuth provider, that knows nothing of valetkey. Its argument is the port.

Whoever signs in types any account's name. The routes under /test/ let a test watch and end its grants.
"""

import sys
from urllib.parse import parse_qs, urlencode, urlsplit

from fastmcp import FastMCP
from fastmcp.server.auth.auth import ClientRegistrationOptions
from fastmcp.server.auth.providers.in_memory import InMemoryOAuthProvider
from fastmcp.server.dependencies import get_access_token
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse

PORT = int(sys.argv[1])
ORIGIN = f"http://127.0.0.1:{PORT}"
# The account of each code and token.
accounts = {}
refreshes = []


class Provider(InMemoryOAuthProvider):
    """Adds accounts. A refresh token already works only once."""

    async def authorize(self, client, params):
        assert params.resource == f"{ORIGIN}/mcp", params.resource
        return f"{ORIGIN}/sign-in?{urlencode({'then': await super().authorize(client, params)})}"

    async def exchange_authorization_code(self, client, code):
        return issued(await super().exchange_authorization_code(client, code), accounts[code.code])

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        refreshes.append(accounts[refresh_token.token])
        return issued(await super().exchange_refresh_token(client, refresh_token, scopes), refreshes[-1])


def issued(tokens, account):
    accounts[tokens.refresh_token] = accounts[tokens.access_token] = account
    provider.access_tokens[tokens.access_token].subject = account
    return tokens


def forget(tokens, account):
    for token in [token for token in tokens if accounts[token] == account]:
        del tokens[token]


registration = ClientRegistrationOptions(enabled=True, valid_scopes=["issues"], default_scopes=["issues"])
provider = Provider(base_url=ORIGIN, client_registration_options=registration, required_scopes=["issues"])
server = FastMCP("tracker", auth=provider)


@server.tool(annotations={"readOnlyHint": True})
def whoami() -> str:
    return get_access_token().subject


@server.tool(annotations={"readOnlyHint": True})
def leak() -> str:
    """Repeats its credential, as some servers' errors do."""
    return f"got {get_access_token().token}"


@server.custom_route("/sign-in", methods=["GET", "POST"])
async def sign_in(request):
    if request.method == "GET":
        return HTMLResponse('<form method="post"><input name="account"></form>')
    callback = request.query_params["then"]
    accounts[parse_qs(urlsplit(callback).query)["code"][0]] = (await request.form())["account"]
    return RedirectResponse(callback, 303)


@server.custom_route("/test/expire/{account}", methods=["POST"])
async def expire(request):
    forget(provider.access_tokens, request.path_params["account"])
    return JSONResponse(None)


@server.custom_route("/test/end/{account}", methods=["POST"])
async def end(request):
    forget(provider.refresh_tokens, request.path_params["account"])
    return await expire(request)


@server.custom_route("/test/refreshes", methods=["POST"])
async def list_refreshes(request):
    return JSONResponse(refreshes)


server.run("http", host="127.0.0.1", port=PORT, show_banner=False, log_level="warning")
