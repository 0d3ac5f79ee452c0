"""The check API, for asyncio."""

import asyncio
import time
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Self, TypeVar, Unpack

import httpx2

from . import _questions
from ._base_client import TIMEOUT_SECONDS, BaseClient
from ._dpop import Token
from ._errors import Error
from ._questions import CheckOptions, Listed, Question, QuoteOptions
from ._wire import Allowed, Charge, HttpRequest, Identity, Json, Quote, Round

T = TypeVar("T")


class AsyncClient(BaseClient):
    """Asks valetkey about calls, and caches nothing. Keep one for the process, so that connections are reused.

    Whatever takes a `token` returns only if valetkey allows, and raises a `Refusal` otherwise, also in an outage.
    `address` is the caller's IP address, for the record of calls.
    """

    async def authenticate(self, token: Token, *, address: str | None = None) -> Identity:
        """Says whose a live credential is. It permits no action."""
        return await self._ask(self._about(token, address).authenticate())

    async def check(
        self,
        token: Token,
        action: str | HttpRequest,
        arguments: Json | None = None,
        *,
        address: str | None = None,
        **options: Unpack[CheckOptions],
    ) -> Allowed:
        """Decides a call, and counts and charges it. Give an action's arguments: rules and approvals need them."""
        return await self._ask(self._about(token, address).check(action, arguments, **options))

    async def quote(
        self, token: Token, action: str | HttpRequest, arguments: Json | None = None, **options: Unpack[QuoteOptions]
    ) -> Quote | None:
        """A dry run of `check`, which permits nothing. A call that lacks only its approval is not refused."""
        return await self._ask(self._about(token).quote(action, arguments, **options))

    async def check_resource(self, token: Token, uri: str, *, address: str | None = None) -> None:
        """Decides reading an MCP resource."""
        await self._ask(self._about(token, address).resource(uri))

    async def check_prompt(
        self, token: Token, name: str, arguments: Json | None = None, *, address: str | None = None
    ) -> None:
        """Decides getting an MCP prompt."""
        await self._ask(self._about(token, address).prompt(name, arguments))

    async def filter(
        self, token: Token, items: Iterable[T], key: Callable[[T], str] = str, *, kind: Listed = "actions"
    ) -> list[T]:
        """Keeps the items whose name the credential may use. A call still needs its own check."""
        items, usable = list(items), set()
        for question in self._about(token).usable(kind, map(key, items)):
            usable.update(await self._ask(question))
        return [item for item in items if key(item) in usable]

    async def allow_round(self, round: Round, request_state: str | None = None) -> str:
        """For a paid MCP tool that answers `input_required`: gives the state to send in place of the tool's own."""
        return await self._ask(_questions.allow_round(round, request_state))

    async def settle(self, charge_id: str, amount: int) -> Charge:
        """Lowers a charge to what the work cost, once. Raises `Rejected`, or `Unavailable` if a repeat may help."""
        return await self._ask(_questions.settle(charge_id, amount))

    async def release(self, charge_id: str) -> Charge:
        """Gives a whole charge back, for work that was not done. It fails as `settle` does."""
        return await self._ask(_questions.release(charge_id))

    async def fetch_metadata(self) -> dict[str, Any]:
        """`metadata`, which also says whether DPoP is required unless valetkey cannot be asked."""
        arrived_at = time.monotonic()
        async with self._resource.in_tasks:
            if self._resource.is_due(arrived_at):
                try:
                    self._resource.note(await self._ask(_questions.requires_dpop()))
                except Error:
                    self._resource.note(None)
            return self._discovery.metadata(self._resource.requires_dpop)

    async def aclose(self) -> None:
        """Closes the running loop's connections."""
        if pool := self._pools.pop(asyncio.get_running_loop(), None):
            await pool.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @cached_property
    def _pools(self) -> dict[asyncio.AbstractEventLoop, httpx2.AsyncClient]:
        return {}

    def _pool(self) -> httpx2.AsyncClient:
        """A connection belongs to one loop, and test clients start a new loop for each request."""
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            for other in list(self._pools):
                if other.is_closed():
                    self._pools.pop(other, None)
            self._pools[loop] = httpx2.AsyncClient(**self._pool_options)
        return self._pools[loop]

    async def _ask(self, question: Question[T]) -> T:
        if question.dpop and question.dpop._receipt is None:
            async with question.dpop._first_in_tasks:
                return await self._send(question)
        return await self._send(question)

    async def _send(self, question: Question[T]) -> T:
        answer = bytearray()
        request = self._pool().stream(
            question.method, question.path, content=question.content(), headers=question.headers
        )
        with self._asking(question):
            async with asyncio.timeout(TIMEOUT_SECONDS), request as response:
                async for chunk in response.aiter_raw():
                    self._add(answer, chunk)
            return self._read(question, response.status_code, answer)
