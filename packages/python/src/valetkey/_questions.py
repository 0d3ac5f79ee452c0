"""Each request to valetkey, and how its answer is read. The two clients differ only in how they send these."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypedDict, TypeVar

from ._discovery import Discovery
from ._dpop import DpopToken, Token
from ._errors import Error, Rejected
from ._refusal import Refusal, outage
from ._wire import Allowed, Approval, Charge, Cost, HttpRequest, Identity, Json, Quote, Round, optional, required

T = TypeVar("T")
Listed = Literal["actions", "uris", "prompts"]

BAD_CREDENTIAL = {"invalid_credential", "expired", "revoked", "wrong_audience"}
# The error of each one's DPoP challenge.
DPOP_ERRORS = {
    "invalid_dpop_proof": "invalid_dpop_proof",
    "use_dpop_nonce": "use_dpop_nonce",
    "dpop_required": "invalid_token",
}
# RFC 9449 §8.1. Nothing else may go into the header.
NONCE = re.compile(r"[!#-\[\]-~]+")
# What could override the method or the path, and what says how to read the body.
SENT_HEADERS = re.compile(r"method|url|^content-(type|encoding)$")
# These keep a list of any length inside the limits of one check and its answer.
NAMES_IN_A_CHECK = 1000
BYTES_IN_A_CHECK = 32 * 1024


class QuoteOptions(TypedDict, total=False):
    cost: Cost | None
    max_price: int | None


class CheckOptions(QuoteOptions, total=False):
    idempotency_key: str | None
    request_state: str | None


@dataclass(frozen=True, repr=False)
class Question(Generic[T]):
    path: str
    # Written when it is sent, since a receipt may have come by then.
    content: Callable[[], bytes]
    read: Callable[[Json], T]
    # What is raised if valetkey decides nothing.
    failure: Callable[[Error], Exception]
    headers: dict[str, str] = field(default_factory=dict)
    dpop: DpopToken | None = None
    method: str = "POST"


class Questions:
    """The checks of one credential."""

    def __init__(self, discovery: Discovery, token: Token, address: str | None) -> None:
        self.discovery = discovery
        self.token = token
        self.dpop = token if isinstance(token, DpopToken) else None
        self.address = address

    def authenticate(self) -> Question[Identity]:
        return self.about_credential({}, Identity._read)

    def usable(self, listed: Listed, names: Iterable[str]) -> Iterator[Question[list[str]]]:
        for some in batches(names):
            yield self.about_credential({listed: some, "dry_run": True}, lambda answer: required(answer, listed, list))

    def check(
        self,
        action: str | HttpRequest,
        arguments: Json | None,
        *,
        cost: Cost | None = None,
        max_price: int | None = None,
        idempotency_key: str | None = None,
        request_state: str | None = None,
    ) -> Question[Allowed]:
        def read(answer: Json) -> Allowed:
            self.refuse_unless_allowed(answer)
            charge, paid = optional(answer, "charge", dict), optional(answer, "round", dict)
            return Allowed(
                Identity._read(answer),
                optional(answer, "action", str) if isinstance(action, HttpRequest) else action,
                None if charge is None else Charge._read(charge),
                None if paid is None else Round._read(paid),
            )

        headers = {}
        if idempotency_key is not None:
            if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", idempotency_key):
                raise Refusal.invalid_request("An Idempotency-Key must be printable ASCII.")
            headers["Idempotency-Key"] = idempotency_key
        members = call(action, arguments, cost, max_price) | {"request_state": request_state}
        return self.question(members, read, callers_fault, headers)

    def quote(
        self,
        action: str | HttpRequest,
        arguments: Json | None,
        *,
        cost: Cost | None = None,
        max_price: int | None = None,
    ) -> Question[Quote | None]:
        def read(answer: Json) -> Quote | None:
            if answer.get("reason") != "approval_required":
                self.refuse_unless_allowed(answer)
            return quote_in(answer)

        members = call(action, arguments, cost, max_price) | {"dry_run": True}
        return self.question(members, read, callers_fault)

    def resource(self, uri: str) -> Question[None]:
        return self.question({"uri": named(uri)}, self.refuse_unless_allowed, callers_fault)

    def prompt(self, name: str, arguments: Json | None) -> Question[None]:
        members = {"prompt": named(name), "arguments": arguments}
        return self.question(members, self.refuse_unless_allowed, callers_fault)

    def about_credential(self, members: Json, read: Callable[[Json], T]) -> Question[T]:
        """The server wrote all of this request, so a rejection is not the caller's fault."""

        def read_if_allowed(answer: Json) -> T:
            self.refuse_unless_allowed(answer)
            return read(answer)

        return self.question(members, read_if_allowed, outage)

    def question(
        self,
        members: Json,
        read: Callable[[Json], T],
        failure: Callable[[Error], Exception],
        headers: dict[str, str] | None = None,
    ) -> Question[T]:
        return Question("/v1/check", lambda: self.content(members), read, failure, headers or {}, self.dpop)

    def content(self, members: Json) -> bytes:
        presented = self.dpop._members() if self.dpop else {"token": self.token}
        try:
            return encoded({**presented, "address": self.address, **members})
        except (ValueError, RecursionError):
            # Python's parser lets NaN and lone surrogates into a caller's arguments.
            raise Refusal.invalid_request("The call cannot be written as JSON.") from None

    def refuse_unless_allowed(self, answer: Json) -> None:
        if required(answer, "allowed", bool):
            return
        reason, message = required(answer, "reason", str), required(answer, "message", str)
        if reason in DPOP_ERRORS:
            challenge = self.discovery.challenge(DPOP_ERRORS[reason], dpop=True)
            raise Refusal(401, reason, message, challenge, dpop_nonce=nonce_in(answer))
        is_dpop = self.dpop is not None
        if reason in BAD_CREDENTIAL:
            raise Refusal(401, reason, message, self.discovery.challenge("invalid_token", dpop=is_dpop))
        scope, approval = optional(answer, "required_scope", str), optional(answer, "approval", dict)
        raise Refusal(
            429 if reason == "rate_limited" else 403,
            reason,
            message,
            # With no scope there is no challenge, which would only send the client round in circles.
            challenge=self.discovery.challenge("insufficient_scope", scope, dpop=is_dpop) if scope else None,
            retry_after=optional(answer, "retry_after", int),
            approval=None if approval is None else Approval._read(approval),
            quote=quote_in(answer),
        )


def requires_dpop() -> Question[bool]:
    def read(answer: Json) -> bool:
        return required(answer, "dpop_bound_access_tokens_required", bool)

    return Question("/v1/resource", bytes, read, lambda error: error, method="GET")


def allow_round(paid: Round, request_state: str | None) -> Question[str]:
    content = encoded({"call": paid.call, "request_state": request_state})
    return Question("/v1/rounds", lambda: content, lambda answer: required(answer, "request_state", str), outage)


def settle(charge_id: str, amount: int) -> Question[Charge]:
    content = encoded({"amount": amount})
    return Question(charge_path(charge_id, "settle"), lambda: content, Charge._read, lambda error: error)


def release(charge_id: str) -> Question[Charge]:
    return Question(charge_path(charge_id, "release"), bytes, Charge._read, lambda error: error)


def charge_path(charge_id: str, verb: str) -> str:
    """An id from outside must not steer the resource's secret to another route."""
    if not re.fullmatch(r"[A-Za-z0-9_-]+", charge_id):
        raise Rejected("this is not the id of a charge")
    return f"/v1/charges/{charge_id}/{verb}"


def call(action: str | HttpRequest, arguments: Json | None, cost: Cost | None, max_price: int | None) -> dict[str, Any]:
    members: dict[str, Any] = {"arguments": arguments, "max_price": max_price}
    if cost is not None:
        items = [{"label": label, "amount": amount} for label, amount in cost.items.items()]
        members["cost"] = present({"items": items, "balance": cost.balance})
    if not isinstance(action, HttpRequest):
        return members | {"action": named(action)}
    headers = {name.lower(): value for name, value in action.headers.items() if SENT_HEADERS.search(name.lower())}
    request = {"method": action.method, "path": action.path, "headers": headers, "body": action.body}
    return members | {"request": present(request)}


def named(name: object) -> str:
    """Without a name, a check would only authenticate."""
    if not isinstance(name, str):
        raise Refusal.invalid_request("The name or URI of what is called must be a string.")
    return name


def batches(names: Iterable[str]) -> Iterator[list[str]]:
    some: list[str] = []
    size = 0
    for name in names:
        length = len(name.encode())
        if some and (len(some) == NAMES_IN_A_CHECK or size + length > BYTES_IN_A_CHECK):
            yield some
            some, size = [], 0
        some.append(name)
        size += length
    if some:
        yield some


def quote_in(answer: Json) -> Quote | None:
    quote = optional(answer, "quote", dict)
    return None if quote is None else Quote._read(quote)


def nonce_in(answer: Json) -> str | None:
    nonce = optional(answer, "dpop_nonce", str)
    if nonce is not None and not NONCE.fullmatch(nonce):
        raise ValueError("the nonce cannot stand in a header")
    return nonce


def callers_fault(error: Error) -> Refusal:
    return Refusal.invalid_request(str(error)) if isinstance(error, Rejected) else outage(error)


def present(members: Json) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value is not None}


def encoded(members: Json) -> bytes:
    return json.dumps(present(members), ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
