"""A refusal, and the HTTP answer that goes with it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, Self

from ._wire import Approval, Quote

OUTAGE_RETRY_SECONDS = 5
READABLE_BY_PAGES = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Expose-Headers": "WWW-Authenticate, DPoP-Nonce, Retry-After",
}

logger = logging.getLogger("valetkey")


class Refusal(Exception):
    """Why a request or call must not go ahead. Answer it with `status`, `headers` and the JSON of `body`."""

    def __init__(
        self,
        status: int,
        reason: str,
        message: str,
        challenge: str | None = None,
        retry_after: int | None = None,
        approval: Approval | None = None,
        quote: Quote | None = None,
        dpop_nonce: str | None = None,
    ) -> None:
        super().__init__(status, reason, message)
        self.status = status
        self.reason = reason
        self.message = message
        self.challenge = challenge
        self.retry_after = retry_after
        self.approval = approval
        self.quote = quote
        self.dpop_nonce = dpop_nonce

    def __str__(self) -> str:
        return self.message

    @classmethod
    def invalid_request(cls, message: str) -> Self:
        """A 400, for a call that cannot be checked or priced as it is."""
        return cls(400, "invalid_request", message)

    @property
    def headers(self) -> dict[str, str]:
        headers = {"Content-Type": "application/json", "Cache-Control": "no-store", **READABLE_BY_PAGES}
        if self.challenge is not None:
            headers["WWW-Authenticate"] = self.challenge
        if self.dpop_nonce is not None:
            headers["DPoP-Nonce"] = self.dpop_nonce
        if self.retry_after is not None:
            headers["Retry-After"] = str(self.retry_after)
        return headers

    @property
    def body(self) -> dict[str, Any]:
        body: dict[str, Any] = {"reason": self.reason, "message": self.message}
        if self.approval:
            body["approval"] = asdict(self.approval)
        if self.quote:
            body["quote"] = {name: value for name, value in asdict(self.quote).items() if value is not None}
        return body


@contextmanager
def ungrouped() -> Iterator[None]:
    """Takes a `Refusal` out of a task group's errors, unless that would hide a fault."""
    try:
        yield
    except ExceptionGroup as group:
        if group.split(Refusal)[1]:
            raise
        first: Exception = group
        while isinstance(first, ExceptionGroup):
            first = first.exceptions[0]
        raise first from None


def outage(cause: object) -> Refusal:
    """The cause is for the operator, so it goes to the log and not to the caller."""
    logger.error("the guard cannot decide: %s", cause)
    message = (
        "The authorization service cannot be asked now. "
        f"Keep the credential, and retry in {OUTAGE_RETRY_SECONDS} seconds."
    )
    return Refusal(503, "unavailable", message, retry_after=OUTAGE_RETRY_SECONDS)
