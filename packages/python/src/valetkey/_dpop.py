"""A token that came with a DPoP proof (RFC 9449). valetkey verifies the proof, and the package only carries it."""

import asyncio
import threading

from ._wire import Json, optional


class DpopToken:
    """The access token and the proof of one HTTP request, from `credential`. Never keep it for another request.

    A proof works once, so the first check sends it, and the later ones send the receipt that valetkey gave for it.
    """

    # These stay out of `vars`, which encoders and debuggers walk.
    __slots__ = ("_first_in_tasks", "_first_in_threads", "_proof", "_receipt", "_token")

    def __init__(self, token: str, proof: str, method: str, url: str) -> None:
        self._token = token
        self._proof = {"proof": proof, "method": method, "url": url}
        self._receipt: str | None = None
        # Checks that begin together wait for the first one's receipt.
        self._first_in_tasks = asyncio.Lock()
        self._first_in_threads = threading.Lock()

    def _members(self) -> Json:
        return {"token": self._token, "dpop": self._proof if self._receipt is None else {"receipt": self._receipt}}

    def _keep_receipt(self, answer: Json) -> None:
        self._receipt = self._receipt or optional(answer, "dpop_receipt", str)


Token = str | DpopToken
