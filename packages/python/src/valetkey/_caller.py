"""What a handler knows of its caller, and can ask about it."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TypeVar, Unpack

from ._async_client import AsyncClient
from ._dpop import Token
from ._errors import Rejected
from ._questions import CheckOptions, Listed, QuoteOptions
from ._refusal import Refusal
from ._wire import Allowed, Charge, HttpRequest, Identity, Json, Quote

T = TypeVar("T")

SCOPE_KEY = "valetkey"


class Caller:
    """The live credential of one request. `action` and `charge` are those of the guard's own check, if it made one."""

    # These stay out of `vars`, which encoders and debuggers walk.
    __slots__ = ("__dict__", "_address", "_client", "_decided", "_refusal", "_token")

    def __init__(self, client: AsyncClient, token: Token, address: str | None, identity: Identity) -> None:
        self.identity = identity
        self.action: str | None = None
        self.charge: Charge | None = None
        self._client = client
        self._token = token
        self._address = address
        # The method and target that a guard has allowed, for a second guard further in.
        self._decided: tuple[str, str] | None = None
        # The guard looks here when a framework has turned a handler's `Refusal` into an error of its own.
        self._refusal: Refusal | None = None

    def __repr__(self) -> str:
        return f"Caller(identity={self.identity!r}, action={self.action!r}, charge={self.charge!r})"

    @property
    def subject(self) -> str:
        """The owner's id, which never changes."""
        return self.identity.subject

    async def check(
        self, action: str | HttpRequest, arguments: Json | None = None, **options: Unpack[CheckOptions]
    ) -> Allowed:
        """Decides, counts and charges a call. The credential is looked at afresh, so this sees a revocation."""
        return await self._noting(self._client.check(self._token, action, arguments, address=self._address, **options))

    async def quote(
        self, action: str | HttpRequest, arguments: Json | None = None, **options: Unpack[QuoteOptions]
    ) -> Quote | None:
        """A dry run of `check`, which permits nothing. A call that lacks only its approval is not refused."""
        return await self._noting(self._client.quote(self._token, action, arguments, **options))

    async def check_resource(self, uri: str) -> None:
        """Decides reading an MCP resource."""
        await self._noting(self._client.check_resource(self._token, uri, address=self._address))

    async def check_prompt(self, name: str, arguments: Json | None = None) -> None:
        """Decides getting an MCP prompt."""
        await self._noting(self._client.check_prompt(self._token, name, arguments, address=self._address))

    async def filter(self, items: Iterable[T], key: Callable[[T], str] = str, *, kind: Listed = "actions") -> list[T]:
        """Keeps the items whose name the credential may use. A call still needs its own check."""
        return await self._noting(self._client.filter(self._token, items, key, kind=kind))

    async def settle(self, amount: int, charge: Charge | None = None) -> Charge:
        """Lowers this request's charge, or the given one, to what the work cost. A charge is lowered once."""
        return self._lowered(await self._client.settle(self._charge_id(charge), amount))

    async def release(self, charge: Charge | None = None) -> Charge:
        """Gives this request's charge, or the given one, back."""
        return self._lowered(await self._client.release(self._charge_id(charge)))

    def _admit(self, allowed: Allowed) -> None:
        self.identity, self.action, self.charge = allowed.identity, allowed.action, allowed.charge

    def _charge_id(self, charge: Charge | None) -> str:
        if not (charge := charge or self.charge):
            raise Rejected("this request has no charge")
        return charge.id

    def _lowered(self, charge: Charge) -> Charge:
        if self.charge and self.charge.id == charge.id:
            self.charge = charge
        return charge

    async def _noting(self, decision: Awaitable[T]) -> T:
        try:
            return await decision
        except Refusal as refusal:
            self._refusal = refusal
            raise


def caller(source: object) -> Caller:
    """Who is calling, from an ASGI scope, a Starlette request or WebSocket, or an MCP `request_context`.

    It raises if the request did not pass the guard, as one for a public path does not.
    """
    request = getattr(source, "request", source)
    scope = getattr(request, "scope", request)
    found = scope.get(SCOPE_KEY) if isinstance(scope, Mapping) else None
    if not isinstance(found, Caller):
        raise RuntimeError("this request did not pass valetkey's guard")
    return found
