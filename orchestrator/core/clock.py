"""Time as the engine sees it: seconds since the epoch, from a clock that tests can replace."""

import time
from datetime import UTC, datetime
from typing import Protocol

POLL_SECONDS = 0.2


class Clock(Protocol):
    def now(self) -> float: ...

    async def nap(self, until: float) -> None:
        """Sleep towards `until`. It may return early, so callers look around and nap again."""


class WallClock:
    """Naps are short and measured against the wall, because timers stand still while a laptop sleeps."""

    def now(self) -> float:
        return time.time()

    async def nap(self, until: float) -> None:
        import asyncio

        await asyncio.sleep(min(until - self.now(), POLL_SECONDS))


async def sleep_until(clock: Clock, until: float) -> None:
    while clock.now() < until:
        await clock.nap(until)


def rfc3339(moment: float | None) -> str | None:
    if moment is None:
        return None
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
