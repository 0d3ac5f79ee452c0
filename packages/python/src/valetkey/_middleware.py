"""The ASGI middleware: metadata, then the credential, then the check, then the app."""

from collections.abc import Awaitable, Callable, Iterable
from inspect import isawaitable

from . import _request
from ._asgi import Answer, App, Message, Receive, Scope, Send, header_pairs
from ._async_client import AsyncClient
from ._caller import SCOPE_KEY, Caller
from ._credential import is_credential
from ._dpop import Token
from ._errors import ConfigError
from ._refusal import Refusal, ungrouped
from ._request import Disconnected, RequestToPrice
from ._serving import serve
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
        if answer := await well_known(scope, self.client):
            return await answer.send(scope, send)
        pairs = header_pairs(scope)
        # They are removed, so that a handler cannot log them or pass them on.
        kept = [raw for raw, pair in zip(scope["headers"], pairs, strict=True) if not is_credential(*pair)]
        # A copy, so that outer middleware that sends its scope in again does not send the decision with it.
        inner = {**scope, "headers": kept}
        try:
            with ungrouped():
                if SCOPE_KEY in scope:
                    who, receive = await self._take_over(scope[SCOPE_KEY], inner, receive)
                else:
                    token = self.client.credential(pairs, scope.get("method", "GET"), _request.addressed_path(scope))
                    who, receive = await self._admit(token, inner, receive)
        except Refusal as refusal:
            return await Answer.refusing(refusal).send(scope, send)
        except Disconnected:
            return
        inner[SCOPE_KEY] = who

        def share_routing() -> None:
            """Outer middleware for metrics or traces reads what the router notes, such as `route`."""
            scope.update({name: inner[name] for name in inner if name != "headers" and not name.startswith(SCOPE_KEY)})

        async def share_and_send(message: Message) -> None:
            share_routing()
            await send(message)

        try:
            await self._serve(who, inner, receive, share_and_send)
        finally:
            share_routing()

    async def _admit(self, token: Token, scope: Scope, receive: Receive) -> tuple[Caller, Receive]:
        address = _request.address(scope)
        if not self._by_route:
            return Caller(self.client, token, address, await self.client.authenticate(token, address=address)), receive
        body, receive = await _request.read_body(scope, receive)
        request = _request.to_check(scope, body)
        cost = await resolved(self._cost(_request.to_price(scope, request))) if self._cost else None
        allowed = await self.client.check(token, request, cost=cost, address=address)
        who = Caller(self.client, token, address, allowed.identity)
        who._admit(allowed)
        who._decided = (request.method, request.path)
        return who, receive

    async def _take_over(self, who: Caller, scope: Scope, receive: Receive) -> tuple[Caller, Receive]:
        """An outer guard has taken the credential. Its decision holds, since a second one would charge twice."""
        if conflict := self._conflict(who, scope):
            if who.charge:
                await who.release()
            raise ConfigError(f"this request met two of valetkey's guards, and {conflict}")
        if self._by_route and not who._decided:
            return await self._admit(who._token, scope, receive)
        return who, receive

    def _conflict(self, who: Caller, scope: Scope) -> str | None:
        outer, own = who._client._discovery, self.client._discovery
        if (outer.issuer, outer.uri) != (own.issuer, own.uri):
            return "they are for different resources: mount the two apps side by side"
        if self._by_route and who._decided:
            if self._cost:
                return "the outer one decided it without the inner one's price: give cost to the outer one"
            request = _request.to_check(scope, None)
            if who._decided != (request.method, request.path):
                return "its method or path changed between them: give the outer one by_route=False"
        return None

    async def _serve(self, who: Caller, scope: Scope, receive: Receive, send: Send) -> None:
        await serve(self.app, who, scope, receive, send)


async def resolved(cost: Priced) -> Cost | None:
    return await cost if isawaitable(cost) else cost
