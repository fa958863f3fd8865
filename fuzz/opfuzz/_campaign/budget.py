"""The time and the calls that a campaign may spend on fuzzing."""

import math
import time


class Budget:
    def __init__(self, seconds: float | None, calls: int | None) -> None:
        self._seconds, self._calls = seconds or math.inf, calls or 1 << 62
        self._started = self._ended = math.inf
        self.spent = self.promised = 0  # calls: made, and in slices that are under way

    def start(self) -> None:
        self._started, self.spent = time.monotonic(), 0

    @property
    def seconds_left(self) -> float:
        return self._started + self._seconds - time.monotonic()

    @property
    def unpromised_calls(self) -> int:
        return self._calls - self.spent - self.promised

    def lasts(self) -> bool:
        """Whether there is any left. The first no is noted as the moment when fuzzing ended."""
        if self.seconds_left <= 0 or self.spent >= self._calls:
            self._ended = min(self._ended, time.monotonic())
        return self._ended == math.inf

    @property
    def fuzzing_seconds(self) -> float:
        return min(time.monotonic(), self._ended) - self._started

    @property
    def seconds_since(self) -> float:
        return time.monotonic() - self._ended
