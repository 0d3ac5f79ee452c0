"""valetkey for FastAPI: the middleware, and dependencies that give a handler its caller and price its route."""

from collections.abc import AsyncIterator, Callable, Sequence
from typing import Annotated, Any

from fastapi import Depends
from fastapi.dependencies.models import Dependant
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.models import HTTPBearer
from fastapi.requests import HTTPConnection
from fastapi.routing import iter_route_contexts
from fastapi.security.base import SecurityBase
from starlette.routing import BaseRoute, Match, Mount

from . import _middleware, _request
from ._asgi import Receive, Scope
from ._caller import Caller, caller
from ._middleware import Priced

__all__ = ["CurrentCaller", "GuardMiddleware", "current_caller", "priced"]

# Where the middleware leaves a request whose check is for the route's `priced` dependency to make.
_UNDECIDED = "valetkey.undecided"


class GuardMiddleware(_middleware.GuardMiddleware):
    """`valetkey.GuardMiddleware`, but it leaves the check of a `priced` route to that dependency."""

    async def _admit(self, token: str, scope: Scope, receive: Receive) -> tuple[Caller, Receive]:
        if not _leads_to_a_price(scope["app"].routes, scope):
            return await super()._admit(token, scope, receive)
        # A price may depend on who is asking, and the app's own dependencies must not run for a stranger.
        who = await self._authenticate(token, scope)
        body, receive = await _request.read_body(scope, receive)
        scope[_UNDECIDED] = _request.to_check(scope, body)
        return who, receive


class _CurrentCaller(SecurityBase):
    """FastAPI lists a dependency of this base class as a security scheme."""

    scheme_name = "valetkey"
    model = HTTPBearer(description="An API key or OAuth access token from valetkey.")

    async def __call__(self, connection: HTTPConnection) -> Caller:
        return caller(connection)


current_caller = _CurrentCaller()
CurrentCaller = Annotated[Caller, Depends(current_caller)]


def priced(cost: Callable[..., Priced]) -> Callable[..., AsyncIterator[Caller]]:
    """A dependency that decides its route at the `Cost` that `cost` gives, and yields the caller with its charge.

    `cost` is a dependency itself, so it can take the validated body, parameters and `CurrentCaller`.
    """

    async def decide(
        connection: HTTPConnection, who: CurrentCaller, price: Annotated[Any, Depends(cost)]
    ) -> AsyncIterator[Caller]:
        request = connection.scope.pop(_UNDECIDED, None)
        if request is None:
            raise RuntimeError("a route can have one priced dependency, and needs valetkey.fastapi.GuardMiddleware")
        allowed = await who.check(request, cost=price)
        who._admit(allowed)
        try:
            yield who
        except RequestValidationError:
            # FastAPI validates the handler's own parameters after its dependencies have run.
            if who.charge and who.charge is allowed.charge:
                await who.release()
            raise

    vars(decide)[_UNDECIDED] = True
    return decide


def _leads_to_a_price(routes: Sequence[BaseRoute], scope: Scope) -> bool:
    """Finds the route as the router will. If a priced one is missed, its dependency fails."""
    for route in iter_route_contexts(routes):
        match, child_scope = route.matches(scope)
        if match is Match.FULL:
            if isinstance(route.original_route, Mount):
                return _leads_to_a_price(route.routes, {**scope, **child_scope})
            return hasattr(route, "dependant") and _has_a_price(route.dependant)
    return scope.get("method") == "HEAD" and _leads_to_a_price(routes, {**scope, "method": "GET"})


def _has_a_price(dependant: Dependant) -> bool:
    return hasattr(dependant.call, _UNDECIDED) or any(map(_has_a_price, dependant.dependencies))
