//! The lines that a server needs to validate its credentials, for the command line and the console.

use crate::service::model::Resource;

const PACKAGES: &str = "uvicorn.run(Guard(server))    # Python: the MCP SDK or FastMCP
app.add_middleware(GuardMiddleware, AsyncClient())    # Python: FastAPI or any ASGI app
app.use(guard())    // TypeScript: Express or Hono
toNodeHandler({ fetch: guard(createServer) })    // TypeScript: the MCP SDK";

pub struct Snippet {
    pub title: &'static str,
    pub text: String,
}

pub fn shell_quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// For a resource that validates credentials itself. Only the first snippet holds the secret.
pub fn for_resource(issuer: &str, resource: &Resource, secret: &str) -> Vec<Snippet> {
    let Resource { id, name, uri, .. } = resource;
    let algorithm = resource.algorithm.as_str();
    let origin = url::Url::parse(uri).map(|url| url.origin().ascii_serialization()).unwrap_or_default();
    let shell_uri = shell_quoted(uri);
    let environment = format!(
        "export VALETKEY_ISSUER={issuer}
export VALETKEY_RESOURCE_URI={shell_uri}
export VALETKEY_CLIENT_ID={id}
export VALETKEY_CLIENT_SECRET={secret}"
    );
    let check = format!(
        r#"curl -u "$VALETKEY_CLIENT_ID:$VALETKEY_CLIENT_SECRET" {issuer}/v1/check \
  -H 'Content-Type: application/json' -d '{{"token": "THE_BEARER_TOKEN", "action": "THE_TOOL"}}'"#
    );
    let python = format!(
        r#"import os
import httpx2
from mcp.server import MCPServer
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings

class Valetkey:
    async def verify_token(self, token: str) -> AccessToken | None:
        login = (os.environ["VALETKEY_CLIENT_ID"], os.environ["VALETKEY_CLIENT_SECRET"])
        async with httpx2.AsyncClient(auth=login) as http:
            response = await http.post("{issuer}/introspect", data={{"token": token}})
        answer = response.raise_for_status().json()
        if not answer["active"] or "cnf" in answer:  # a bound token needs a DPoP proof, which this cannot check
            return None
        return AccessToken(token=token, client_id=answer["client_id"], scopes=answer["scope"].split(),
                           expires_at=answer["exp"], resource=answer["aud"], subject=answer["sub"])

server = MCPServer("{name}", token_verifier=Valetkey(), auth=AuthSettings(
    issuer_url="{issuer}", resource_server_url="{uri}",
    required_scopes=["read"], validate_token_resource=True))"#
    );
    let fastmcp = format!(
        r#"from fastmcp import FastMCP
from fastmcp.server.auth import RemoteAuthProvider
from fastmcp.server.auth.providers.jwt import JWTVerifier

class Verifier(JWTVerifier):
    async def verify_token(self, token):  # a bound token needs a DPoP proof, which this cannot check
        verified = await super().verify_token(token)
        return verified if verified and "cnf" not in verified.claims else None

verifier = Verifier(jwks_uri="{issuer}/jwks.json", issuer="{issuer}",
                    audience="{uri}", algorithm="{algorithm}", required_scopes=["read"])
server = FastMCP("{name}", auth=RemoteAuthProvider(verifier, ["{issuer}"], base_url="{origin}"))"#
    );
    vec![
        Snippet {
            title: translatable!("Give the server these variables. The secret is shown only now"),
            text: environment,
        },
        Snippet {
            title: translatable!("Add one line from the valetkey package, which enforces every limit"),
            text: PACKAGES.into(),
        },
        Snippet { title: translatable!("Or check each call yourself, which does the same"), text: check },
        Snippet {
            title: translatable!("Or introspect, with the Python SDK. The server must then enforce the scope"),
            text: python,
        },
        Snippet {
            title: translatable!("Or only verify JWTs, with fastmcp. A revocation then waits for the token's expiry"),
            text: fastmcp,
        },
    ]
}
