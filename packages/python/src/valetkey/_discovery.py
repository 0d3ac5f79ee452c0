"""How a client finds the issuer: protected resource metadata (RFC 9728), and the challenges that point to it."""

import re
from typing import Any
from urllib.parse import unquote

from ._errors import ConfigError
from ._settings import origin, web_url

WELL_KNOWN = "/.well-known/oauth-protected-resource"
# A scope goes into a quoted string of a header (RFC 6749 §3.3).
SCOPE = re.compile(r"[ !#-\[\]-~]+")
DPOP_ALGORITHMS = ("ES256", "ES384", "RS256", "PS256", "EdDSA", "Ed25519")


class Discovery:
    def __init__(self, issuer: str, resource_uri: str, scope: str) -> None:
        self.issuer = issuer
        # As the operator spelled it, because some clients compare it with the URL that they dialled.
        self.resource_uri = resource_uri
        self.uri = web_url(resource_uri, "the resource URI")
        self.scope = " ".join(scope.split())
        if not SCOPE.fullmatch(self.scope) or not {"read", "create"} & set(scope.split()):
            raise ConfigError("the scope must include read or create, and be ASCII without quotes or backslashes")
        path = WELL_KNOWN + self.uri.path.rstrip("/")
        self.metadata_url = origin(self.uri) + path
        self.metadata_paths = {WELL_KNOWN, unquote(path)}

    def metadata(self, requires_dpop: bool | None = None) -> dict[str, Any]:
        return {
            "resource": self.resource_uri,
            "authorization_servers": [self.issuer],
            "scopes_supported": self.scope.split(),
            "bearer_methods_supported": ["header"],
            "dpop_signing_alg_values_supported": list(DPOP_ALGORITHMS),
            **({"dpop_bound_access_tokens_required": True} if requires_dpop else {}),
        }

    def challenge(self, error: str | None = None, scope: str | None = None, *, dpop: bool = False) -> str:
        """The cases of RFC 6750 §3.1 and RFC 9449 §7.1."""
        if scope is not None and not SCOPE.fullmatch(scope):
            raise ValueError("the scope cannot stand in a header")
        cause = f'error="{error}", ' if error else ""
        start = f'DPoP {cause}algs="{" ".join(DPOP_ALGORITHMS)}", ' if dpop else f"Bearer {cause}"
        return f'{start}scope="{scope or self.scope}", resource_metadata="{self.metadata_url}"'
