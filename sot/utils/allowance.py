"""Keeps compiling from taking much longer than the program that it is meant to speed up."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

SECONDS = 4.0


class Allowance:
    """Seconds that may be spent on compiling. Once they are gone, every second that passes gives one more."""

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self._left, self._since = SECONDS, time.monotonic()

    @property
    def left(self) -> float:
        return min(self._left + time.monotonic() - self._since, SECONDS)

    @contextmanager
    def spending(self) -> Iterator[None]:
        """Counts processor time, so that a busy machine does not change what is compiled."""
        left, start = self.left, time.thread_time()
        try:
            yield
        finally:
            self._left, self._since = left - (time.thread_time() - start), time.monotonic()
