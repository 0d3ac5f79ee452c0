"""The dependency that gives a FastAPI handler its caller. `valetkey.GuardMiddleware` has made the decision by then."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends
from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from fastapi.openapi.models import HTTPBearer
from fastapi.requests import HTTPConnection
from fastapi.security.base import SecurityBase

from ._caller import Caller, caller

__all__ = ["CurrentCaller", "current_caller"]


class _CurrentCaller(SecurityBase):
    """FastAPI lists a dependency of this base class as a security scheme."""

    scheme_name = "valetkey"
    model = HTTPBearer(description="An API key or OAuth access token from valetkey.")

    async def __call__(self, connection: HTTPConnection) -> AsyncIterator[Caller]:
        who = caller(connection)
        charge = who.charge
        try:
            yield who
        except (RequestValidationError, WebSocketRequestValidationError):
            # FastAPI raises these after the dependencies, in place of the handler. A charge is lowered only once.
            if charge and who.charge is charge:
                await who.release()
            raise


current_caller = _CurrentCaller()
CurrentCaller = Annotated[Caller, Depends(current_caller)]
