"""Bounding how many of a run's calls do one kind of work at once."""

import asyncio
import heapq
import itertools

Rank = tuple[int, ...]


class Slots:
    """A semaphore that serves the lowest rank first, so that a pipeline finishes early items before it starts more."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._queue: list[tuple[Rank, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()

    def try_acquire(self) -> bool:
        if self._free == 0:
            return False
        self._free -= 1
        return True

    async def acquire(self, rank: Rank = ()) -> None:
        if self.try_acquire():
            return
        granted = asyncio.get_running_loop().create_future()
        heapq.heappush(self._queue, (rank, next(self._arrivals), granted))
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self.release()
            raise

    def release(self) -> None:
        while self._queue:
            granted = heapq.heappop(self._queue)[2]
            if not granted.done():
                granted.set_result(None)
                return
        self._free += 1
