"""Finds the key or access token of a request. Only headers count, never the query."""

import re
from collections.abc import Iterable

from ._discovery import Discovery
from ._dpop import DpopToken, Token
from ._refusal import Refusal
from ._settings import origin

# Far above any key, token or proof, and far below what the check API reads.
MAX_CREDENTIAL = 16 * 1024
OWN_KEY = re.compile(r"[ \t]*(?:(?i:bearer) [ \t]*)?(vk_key_[\t -~]*)", re.ASCII)


def own_key(name: str, value: str) -> str | None:
    """A proxy in front may use `X-API-Key` for a key of its own, which is left alone."""
    key = OWN_KEY.fullmatch(value) if name.lower() == "x-api-key" else None
    return key[1].rstrip() if key else None


def is_credential(name: str, value: str) -> bool:
    return name.lower() in ("authorization", "dpop") or own_key(name, value) is not None


def credential(headers: Iterable[tuple[str, str]], discovery: Discovery, method: str | None, path: str | None) -> Token:
    is_dpop = False

    def malformed(message: str) -> Refusal:
        return Refusal(400, "invalid_request", message, discovery.challenge("invalid_request", dpop=is_dpop))

    headers = list(headers)
    presented = {key for name, value in headers if (key := own_key(name, value))}
    authorizations = [value for name, value in headers if name.lower() == "authorization"]
    if len(authorizations) > 1:
        raise malformed("The Authorization header is repeated.")
    for authorization in authorizations:
        if not re.fullmatch(r"[\t -~]*", authorization):
            raise malformed("The Authorization header is not ASCII.")
        scheme, *tokens = authorization.split() or [""]
        is_dpop = scheme.lower() == "dpop"
        if is_dpop or scheme.lower() == "bearer":
            if len(tokens) != 1:
                raise malformed(f"Exactly one key or access token must follow `{'DPoP' if is_dpop else 'Bearer'}`.")
            presented.update(tokens)
    if not presented:
        message = "Send a key or access token in the header `Authorization: Bearer ...`."
        raise Refusal(401, "missing_credential", message, discovery.challenge())
    if len(presented) > 1:
        raise malformed("The request has two different credentials. Send one.")
    token = presented.pop()
    if len(token) > MAX_CREDENTIAL:
        raise malformed("A key or access token is at most 16 KiB long.")
    if not is_dpop:
        return token
    if method is None or path is None:
        message = "This server does not take DPoP. Send a key or an unbound token as `Authorization: Bearer ...`."
        raise Refusal(401, "missing_credential", message, discovery.challenge())
    # The origin is never the Host header's, and the slash keeps a target such as `@host` from changing it.
    url = f"{origin(discovery.uri)}/{path.partition('?')[0].removeprefix('/')}"
    return DpopToken(token, only_proof(headers, discovery), method, url)


def only_proof(headers: list[tuple[str, str]], discovery: Discovery) -> str:
    # A WSGI server joins repeated headers with a comma, which no proof has.
    proofs = [proof.strip() for name, value in headers if name.lower() == "dpop" for proof in value.split(",")]
    if len(proofs) == 1 and 0 < len(proofs[0]) <= MAX_CREDENTIAL:
        return proofs[0]
    message = "Send exactly one proof, of at most 16 KiB, in the header `DPoP`."
    raise Refusal(401, "invalid_dpop_proof", message, discovery.challenge("invalid_dpop_proof", dpop=True))
