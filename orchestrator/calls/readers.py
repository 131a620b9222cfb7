"""One checkout of a commit for all the read-only calls that are on it."""

import asyncio
from collections import Counter

from orchestrator.core.tasks import off_loop, uninterrupted
from orchestrator.git.pool import Pool
from orchestrator.git.worktree import Worktree


class Readers:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._checkouts: dict[str, asyncio.Future[Worktree]] = {}
        self._users: Counter[str] = Counter()

    async def enter(self, commit: str) -> Worktree:
        if commit not in self._checkouts:
            self._checkouts[commit] = asyncio.ensure_future(off_loop(self._pool.acquire, commit))
        self._users[commit] += 1
        try:
            return await uninterrupted(self._checkouts[commit])
        except BaseException:
            self.leave(commit)
            raise

    def leave(self, commit: str) -> None:
        self._users[commit] -= 1
        if not self._users[commit]:
            checkout = self._checkouts.pop(commit)
            if not checkout.exception():
                self._pool.release(checkout.result())
