"""Keeps recurring work whose cost grows with the build, such as on its coverage map, cheap."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_MOST_SHARE = 0.01  # of one core


class Throttle:
    """Is due again once its last turn has become a small share of the time since."""

    def __init__(self) -> None:
        self._next = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    @contextmanager
    def turn(self) -> Iterator[None]:
        started, used = time.monotonic(), time.thread_time()
        yield
        self._next = started + (time.thread_time() - used) / _MOST_SHARE
