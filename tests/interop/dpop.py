"""A client's DPoP key. PyJWT signs its proofs, so that valetkey's own code has no part in them."""

import secrets
import time
from base64 import urlsafe_b64encode
from hashlib import sha256

import jwt
from cryptography.hazmat.primitives.asymmetric import ec


def hashed(text: str) -> str:
    """As PKCE and `ath` have it."""
    return urlsafe_b64encode(sha256(text.encode()).digest()).decode().rstrip("=")


class DpopKey:
    def __init__(self) -> None:
        self.private = ec.generate_private_key(ec.SECP256R1())
        self.jwk = jwt.algorithms.ECAlgorithm.to_jwk(self.private.public_key(), as_dict=True)

    def proof(self, method: str, url: str, token: str | None = None, nonce: str | None = None, age: int = 0) -> str:
        claims = {"jti": secrets.token_urlsafe(16), "htm": method, "htu": url, "iat": int(time.time()) - age}
        claims |= ({"ath": hashed(token)} if token else {}) | ({"nonce": nonce} if nonce else {})
        return jwt.encode(claims, self.private, "ES256", {"typ": "dpop+jwt", "jwk": self.jwk})

    def headers(self, method: str, url: str, token: str, nonce: str | None = None) -> dict[str, str]:
        return {"Authorization": f"DPoP {token}", "DPoP": self.proof(method, url, token, nonce)}
