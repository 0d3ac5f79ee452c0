"""What the two clients share: the settings, and how an answer of valetkey's is told from an outage."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, overload

import httpx2

from ._credential import credential
from ._discovery import Discovery
from ._dpop import Token
from ._errors import Error, Rejected, Unavailable
from ._questions import Question, Questions
from ._resource import RememberedResource
from ._settings import is_loopback, issuer_url, origin, setting

T = TypeVar("T")

TIMEOUT_SECONDS = 5
MAX_ANSWER = 1024 * 1024
CONNECTIONS = 100


class BaseClient:
    def __init__(
        self,
        *,
        issuer: str | None = None,
        resource_uri: str | None = None,
        client_id: str | None = None,
        client_secret: str | None = None,
        ask_for: str = "read create",
    ) -> None:
        """A setting that is not given comes from its `VALETKEY_*` variable. Nothing is sent until the first check.

        `ask_for` is the scope that OAuth clients are told to ask for. Some cannot step up later, and the person can
        still grant less.
        """
        url = issuer_url(setting(issuer, "issuer"))
        self._discovery = Discovery(origin(url), setting(resource_uri, "resource_uri"), ask_for)
        self._resource = RememberedResource()
        self._pool_options: dict[str, Any] = {
            "base_url": origin(url),
            "auth": httpx2.BasicAuth(setting(client_id, "client_id"), setting(client_secret, "client_secret")),
            "headers": {"Content-Type": "application/json", "Accept-Encoding": "identity"},
            "timeout": TIMEOUT_SECONDS,
            "limits": httpx2.Limits(max_connections=CONNECTIONS, max_keepalive_connections=CONNECTIONS),
            # A redirect, or a proxy on the way to plain HTTP, would be handed the credentials.
            "follow_redirects": False,
            "trust_env": not is_loopback(url),
        }

    def __repr__(self) -> str:
        return f"<valetkey.{type(self).__name__} for {self._discovery.resource_uri}>"

    @property
    def metadata(self) -> dict[str, Any]:
        """The protected resource metadata (RFC 9728), without what only `fetch_metadata` can learn."""
        return self._discovery.metadata()

    @overload
    def credential(self, headers: Iterable[tuple[str, str]]) -> str: ...

    @overload
    def credential(self, headers: Iterable[tuple[str, str]], method: str, path: str) -> Token: ...

    def credential(
        self, headers: Iterable[tuple[str, str]], method: str | None = None, path: str | None = None
    ) -> Token:
        """The key or access token among a request's headers. Raises a `Refusal` unless there is exactly one.

        DPoP needs the request's method, and its path as it was sent. Call this once for each request.
        """
        return credential(headers, self._discovery, method, path)

    def _about(self, token: Token, address: str | None = None) -> Questions:
        return Questions(self._discovery, token, address)

    @contextmanager
    def _asking(self, question: Question[Any]) -> Iterator[None]:
        try:
            yield
        except (httpx2.HTTPError, TimeoutError) as error:
            # The original holds the request, and so both credentials.
            raise question.failure(self._unavailable(f"gave no answer: {error!r}")) from None
        except Error as error:
            raise question.failure(error) from None

    def _add(self, answer: bytearray, chunk: bytes) -> None:
        answer += chunk
        if len(answer) > MAX_ANSWER:
            raise self._unavailable("sent more than 1 MiB")

    def _read(self, question: Question[T], status: int, answer: bytearray) -> T:
        """Only an error in valetkey's own shape is a rejection. A proxy's error page is an outage."""
        if status == 401:
            raise self._unavailable("does not accept the resource's client id and secret")
        try:
            members = json.loads(answer)
        except (ValueError, RecursionError):
            members = None
        if not isinstance(members, dict):
            raise self._unavailable(f"answered {status} without a JSON object")
        if status in (400, 404, 409, 413) and isinstance(members.get("error_description"), str):
            raise Rejected(members["error_description"])
        if status != 200:
            raise self._unavailable(f"answered {status}")
        try:
            if question.dpop:
                question.dpop._keep_receipt(members)
            return question.read(members)
        except (LookupError, TypeError, ValueError) as error:
            raise self._unavailable(f"sent unexpected JSON: {error!r}") from None

    def _unavailable(self, cause: str) -> Unavailable:
        return Unavailable(f"valetkey at {self._discovery.issuer} {cause}")
