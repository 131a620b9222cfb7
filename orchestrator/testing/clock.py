"""A clock under the test's control."""

import asyncio
import time


class SkippingClock:
    """Stands still, except that it jumps over every wait. `skipped` lists the jumps."""

    def __init__(self, now: float | None = None) -> None:
        self._now = float(int(time.time())) if now is None else now
        self.skipped: list[float] = []

    def now(self) -> float:
        return self._now

    def advance(self, seconds: float) -> None:
        self._now += seconds

    async def nap(self, until: float) -> None:
        await asyncio.sleep(0)
        if until > self._now:
            self.skipped.append(until - self._now)
            self._now = until
