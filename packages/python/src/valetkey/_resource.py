"""What valetkey says of the resource itself, which its metadata repeats."""

import asyncio
import threading
import time
from math import inf

REMEMBER_SECONDS = 60


class RememberedResource:
    """Anybody may ask for the metadata, so valetkey is not asked each time. Use it under one of its locks."""

    def __init__(self) -> None:
        # `None` while valetkey cannot be asked.
        self.requires_dpop: bool | None = None
        self._noted_at = -inf
        self.in_threads = threading.Lock()
        self._in_tasks: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None

    @property
    def in_tasks(self) -> asyncio.Lock:
        """A lock belongs to one loop, and test clients start a new loop for each request."""
        loop, known = asyncio.get_running_loop(), self._in_tasks
        if known is None or known[0] is not loop:
            known = self._in_tasks = (loop, asyncio.Lock())
        return known[1]

    def is_due(self, arrived_at: float) -> bool:
        """Whoever waited for another's request takes its outcome, even a failure."""
        return arrived_at - self._noted_at > (0 if self.requires_dpop is None else REMEMBER_SECONDS)

    def note(self, requires_dpop: bool | None) -> None:
        self.requires_dpop, self._noted_at = requires_dpop, time.monotonic()
