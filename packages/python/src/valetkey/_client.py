"""The check API, for blocking code such as Flask and Django."""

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


class Client(BaseClient):
    """`AsyncClient`, without `await`. Threads can share one."""

    def authenticate(self, token: Token, *, address: str | None = None) -> Identity:
        """Says whose a live credential is. It permits no action."""
        return self._ask(self._about(token, address).authenticate())

    def check(
        self,
        token: Token,
        action: str | HttpRequest,
        arguments: Json | None = None,
        *,
        address: str | None = None,
        **options: Unpack[CheckOptions],
    ) -> Allowed:
        """Decides a call, and counts and charges it. Give an action's arguments: rules and approvals need them."""
        return self._ask(self._about(token, address).check(action, arguments, **options))

    def quote(
        self, token: Token, action: str | HttpRequest, arguments: Json | None = None, **options: Unpack[QuoteOptions]
    ) -> Quote | None:
        """A dry run of `check`, which permits nothing. A call that lacks only its approval is not refused."""
        return self._ask(self._about(token).quote(action, arguments, **options))

    def check_resource(self, token: Token, uri: str, *, address: str | None = None) -> None:
        """Decides reading an MCP resource."""
        self._ask(self._about(token, address).resource(uri))

    def check_prompt(
        self, token: Token, name: str, arguments: Json | None = None, *, address: str | None = None
    ) -> None:
        """Decides getting an MCP prompt."""
        self._ask(self._about(token, address).prompt(name, arguments))

    def filter(
        self, token: Token, items: Iterable[T], key: Callable[[T], str] = str, *, kind: Listed = "actions"
    ) -> list[T]:
        """Keeps the items whose name the credential may use. A call still needs its own check."""
        items, usable = list(items), set()
        for question in self._about(token).usable(kind, map(key, items)):
            usable.update(self._ask(question))
        return [item for item in items if key(item) in usable]

    def allow_round(self, round: Round, request_state: str | None = None) -> str:
        """For a paid MCP tool that answers `input_required`: gives the state to send in place of the tool's own."""
        return self._ask(_questions.allow_round(round, request_state))

    def settle(self, charge_id: str, amount: int) -> Charge:
        """Lowers a charge to what the work cost, once. Raises `Rejected`, or `Unavailable` if a repeat may help."""
        return self._ask(_questions.settle(charge_id, amount))

    def release(self, charge_id: str) -> Charge:
        """Gives a whole charge back, for work that was not done. It fails as `settle` does."""
        return self._ask(_questions.release(charge_id))

    def fetch_metadata(self) -> dict[str, Any]:
        """`metadata`, which also says whether DPoP is required unless valetkey cannot be asked."""
        arrived_at = time.monotonic()
        with self._resource.in_threads:
            if self._resource.is_due(arrived_at):
                try:
                    self._resource.note(self._ask(_questions.requires_dpop()))
                except Error:
                    self._resource.note(None)
            return self._discovery.metadata(self._resource.requires_dpop)

    def close(self) -> None:
        """Closes the connections."""
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _pool(self) -> httpx2.Client:
        return httpx2.Client(**self._pool_options)

    def _ask(self, question: Question[T]) -> T:
        if question.dpop and question.dpop._receipt is None:
            with question.dpop._first_in_threads:
                return self._send(question)
        return self._send(question)

    def _send(self, question: Question[T]) -> T:
        answer, deadline = bytearray(), time.monotonic() + TIMEOUT_SECONDS
        request = self._pool.stream(
            question.method, question.path, content=question.content(), headers=question.headers
        )
        with self._asking(question):
            with request as response:
                for chunk in response.iter_raw():
                    # The pool's timeout is for each read, so it would let a body trickle for ever.
                    if time.monotonic() > deadline:
                        raise TimeoutError
                    self._add(answer, chunk)
            return self._read(question, response.status_code, answer)
