"""What travels between valetkey and the servers that it protects."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

T = TypeVar("T")
Json = Mapping[str, Any]


def required(answer: Json, name: str, kind: type[T]) -> T:
    """No message repeats a value, which may be a secret."""
    value = answer[name]
    if type(value) is not kind:
        raise TypeError(f"{name} is not of the type {kind.__name__}")
    return value


def optional(answer: Json, name: str, kind: type[T]) -> T | None:
    return None if answer.get(name) is None else required(answer, name, kind)


@dataclass(frozen=True)
class Identity:
    """Who is calling. `subject` is the owner's id, which never changes."""

    subject: str
    username: str | None
    external_id: str | None
    external_provider: str | None
    credential_id: str
    client_id: str
    scope: str
    toolsets: tuple[str, ...] | None
    exp: int

    @classmethod
    def _read(cls, answer: Json) -> Self:
        toolsets = optional(answer, "toolsets", list)
        return cls(
            subject=required(answer, "subject", str),
            username=optional(answer, "username", str),
            external_id=optional(answer, "external_id", str),
            external_provider=optional(answer, "external_provider", str),
            credential_id=required(answer, "credential_id", str),
            client_id=required(answer, "client_id", str),
            scope=required(answer, "scope", str),
            toolsets=None if toolsets is None else tuple(toolsets),
            exp=required(answer, "exp", int),
        )


@dataclass(frozen=True)
class Cost:
    """What a call costs, as labels with amounts in whole units. It replaces the catalog's price.

    `balance` is the account's balance at the resource, which a quote shows.
    """

    items: Mapping[str, int]
    balance: int | None = None


@dataclass(frozen=True)
class CostItem:
    """One line of a quote."""

    label: str
    amount: int


@dataclass(frozen=True)
class Quote:
    """The price of a call that has not been made."""

    status: str
    items: tuple[CostItem, ...]
    total: int
    affordable: bool
    balance: int | None
    budget_remaining: int | None
    unit: str | None = None

    @classmethod
    def _read(cls, quote: Json) -> Self:
        items = required(quote, "items", list)
        return cls(
            status=required(quote, "status", str),
            items=tuple(CostItem(required(item, "label", str), required(item, "amount", int)) for item in items),
            total=required(quote, "total", int),
            affordable=required(quote, "affordable", bool),
            balance=optional(quote, "balance", int),
            budget_remaining=optional(quote, "budget_remaining", int),
            unit=optional(quote, "unit", str),
        )


@dataclass(frozen=True)
class Approval:
    """A call that waits for a person, who decides at `url`."""

    id: str
    url: str
    expires_at: str

    @classmethod
    def _read(cls, approval: Json) -> Self:
        return cls(required(approval, "id", str), required(approval, "url", str), required(approval, "expires_at", str))


@dataclass(frozen=True)
class Charge:
    """What an allowed call took from the credential's budget."""

    id: str
    amount: int

    @classmethod
    def _read(cls, charge: Json) -> Self:
        return cls(required(charge, "id", str), required(charge, "amount", int))


@dataclass(frozen=True)
class Round:
    """One round of an MCP tool call that was charged or approved. `call` must not reach the client."""

    call: str = field(repr=False)
    first: bool
    request_state: str | None = field(repr=False)

    @classmethod
    def _read(cls, paid: Json) -> Self:
        return cls(required(paid, "call", str), required(paid, "first", bool), optional(paid, "request_state", str))


@dataclass(frozen=True)
class Allowed:
    """A call that may go ahead. Its charge stands unless it is settled lower or released."""

    identity: Identity
    action: str | None
    charge: Charge | None
    round: Round | None


@dataclass(frozen=True)
class HttpRequest:
    """A request that valetkey maps to an action by the catalog's routes.

    `path` is the target as the caller sent it: not decoded, and with the query. Of `headers`, valetkey gets only those
    that could override the method or the path, and the body's type and encoding. `body` is the text of a JSON body, ""
    if there is no body, and `None` if it was not read.
    """

    method: str
    path: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: str | None = field(default=None, repr=False)
