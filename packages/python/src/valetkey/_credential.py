"""Finds the key or access token of a request. Only headers count, never the query."""

import re
from collections.abc import Iterable

from ._discovery import Discovery
from ._refusal import Refusal

# Far above any key or token of valetkey's, and far below what the check API reads.
MAX_CREDENTIAL = 16 * 1024
OWN_KEY = re.compile(r"[ \t]*(?:(?i:bearer) [ \t]*)?(vk_key_[\t -~]*)", re.ASCII)


def own_key(name: str, value: str) -> str | None:
    """A proxy in front may use `X-API-Key` for a key of its own, which is left alone."""
    key = OWN_KEY.fullmatch(value) if name.lower() == "x-api-key" else None
    return key[1].rstrip() if key else None


def is_credential(name: str, value: str) -> bool:
    return name.lower() == "authorization" or own_key(name, value) is not None


def credential(headers: Iterable[tuple[str, str]], discovery: Discovery) -> str:
    def malformed(message: str) -> Refusal:
        return Refusal(400, "invalid_request", message, discovery.challenge("invalid_request"))

    headers = list(headers)
    presented = {key for name, value in headers if (key := own_key(name, value))}
    authorizations = [value for name, value in headers if name.lower() == "authorization"]
    if len(authorizations) > 1:
        raise malformed("The Authorization header is repeated.")
    for authorization in authorizations:
        if not re.fullmatch(r"[\t -~]*", authorization):
            raise malformed("The Authorization header is not ASCII.")
        scheme, *tokens = authorization.split() or [""]
        if scheme.lower() == "bearer":
            if len(tokens) != 1:
                raise malformed("Exactly one key or access token must follow `Bearer`.")
            presented.update(tokens)
    if not presented:
        message = "Send a key or access token in the header `Authorization: Bearer ...`."
        raise Refusal(401, "missing_credential", message, discovery.challenge())
    if len(presented) > 1:
        raise malformed("The request has two different credentials. Send one.")
    token = presented.pop()
    if len(token) > MAX_CREDENTIAL:
        raise malformed("A key or access token is at most 16 KiB long.")
    return token
