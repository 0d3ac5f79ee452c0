"""The ASGI middleware: metadata, then the credential, then the check, then the app."""

from collections.abc import Awaitable, Callable, Iterable
from inspect import isawaitable

from . import _request
from ._asgi import POLICY_VIOLATION, Answer, App, Message, Receive, Scope, Send, header_pairs
from ._async_client import AsyncClient
from ._caller import SCOPE_KEY, Caller
from ._credential import is_credential
from ._errors import ConfigError
from ._refusal import Refusal
from ._request import Disconnected, RequestToPrice
from ._unchecked import preflight, well_known
from ._wire import Cost

Priced = Cost | None | Awaitable[Cost | None]


class GuardMiddleware:
    """Decides each request by its route in the catalog, with one check, before the app sees it.

    `public` names the exact paths that need no credential. `cost` prices a request, or gives `None` for the catalog's
    price. With `by_route=False` the middleware only authenticates, and each handler must name its action to
    `Caller.check`. A `Refusal` that a handler raises becomes the answer.
    """

    def __init__(
        self,
        app: App,
        client: AsyncClient,
        *,
        public: Iterable[str] = (),
        cost: Callable[[RequestToPrice], Priced] | None = None,
        by_route: bool = True,
    ) -> None:
        self.app = app
        self.client = client
        self._public = frozenset(public)
        self._cost = cost
        self._by_route = by_route
        if not isinstance(client, AsyncClient):
            raise ConfigError("the middleware needs a valetkey.AsyncClient")
        # The characters of a string would make "/" public.
        if isinstance(public, str) or not all(path.startswith("/") for path in self._public):
            raise ConfigError('public must be a list of paths, such as ["/health"]')
        if cost and not by_route:
            raise ConfigError("cost needs by_route, or nothing would be charged")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        if scope["type"] not in ("http", "websocket"):
            raise RuntimeError(f"valetkey cannot check a connection of the type {scope['type']}")
        if answer := preflight(scope):
            return await answer.send(scope, send)
        if _request.route_path(scope) in self._public and _request.is_plainly_spelled(scope):
            return await self.app(scope, receive, send)
        if answer := well_known(scope, self.client._discovery):
            return await answer.send(scope, send)
        try:
            pairs = header_pairs(scope)
            token = self.client.credential(pairs)
            # They are removed, so that a handler cannot log them or pass them on.
            kept = [raw for raw, pair in zip(scope["headers"], pairs, strict=True) if not is_credential(*pair)]
            scope = {**scope, "headers": kept}
            who, receive = await self._admit(token, scope, receive)
        except Refusal as refusal:
            return await Answer.refusing(refusal).send(scope, send)
        except Disconnected:
            return
        scope[SCOPE_KEY] = who
        await self._serve(who, scope, receive, send)

    async def _admit(self, token: str, scope: Scope, receive: Receive) -> tuple[Caller, Receive]:
        if not self._by_route:
            return await self._authenticate(token, scope), receive
        body, receive = await _request.read_body(scope, receive)
        request, address = _request.to_check(scope, body), _request.address(scope)
        cost = await resolved(self._cost(_request.to_price(scope, request))) if self._cost else None
        allowed = await self.client.check(token, request, cost=cost, address=address)
        who = Caller(self.client, token, address, allowed.identity)
        who._admit(allowed)
        return who, receive

    async def _authenticate(self, token: str, scope: Scope) -> Caller:
        address = _request.address(scope)
        return Caller(self.client, token, address, await self.client.authenticate(token, address=address))

    async def _serve(self, who: Caller, scope: Scope, receive: Receive, send: Send) -> None:
        begun = False
        held: list[Message] = []

        async def send_or_hold(message: Message) -> None:
            nonlocal begun
            # A Starlette app that is mounted or wrapped sends a 500 of its own before it passes an exception on.
            if held or (who._refusal and message["type"] == "http.response.start" and message["status"] == 500):
                return held.append(message)
            begun = True
            await send(message)

        try:
            await self.app(scope, receive, send_or_hold)
        except Refusal as refusal:
            held.clear()
            if not begun:
                await Answer.refusing(refusal).send(scope, send)
            elif scope["type"] == "websocket":
                await send({"type": "websocket.close", "code": POLICY_VIOLATION, "reason": refusal.reason})
            else:
                raise
        finally:
            for message in held:
                await send(message)


async def resolved(cost: Priced) -> Cost | None:
    return await cost if isawaitable(cost) else cost
