"""Where a call's files are: getting its worktree, saving it, and then releasing or retaining it."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from orchestrator.calls.call import Call
from orchestrator.core.errors import GitError
from orchestrator.core.events import Logged
from orchestrator.core.specs import Command, MergeSpec
from orchestrator.core.tasks import off_loop, uninterrupted
from orchestrator.git.worktree import Worktree
from orchestrator.process.commands import Finished, run_command
from orchestrator.process.trees import Tree, end_trees


class Placement:
    """A worktree is taken only when it is needed, so a call that waits at a gate or on a budget has none.

    Read-only calls on one commit share a checkout. One that runs a command moves to its own, which is thrown away.
    """

    def __init__(self, call: Call) -> None:
        self._call = call
        self._runtime = call.runtime
        self._spec = call.record.spec
        self._uses_shared = self._spec.writes_shared and not isinstance(self._spec, MergeSpec)
        self._ref = f"{call.journal.run.id}/{call.id}"
        self._opening: asyncio.Future[None] | None = None
        self._own: Worktree | None = None
        self._borrowed: Worktree | None = None
        self._trees: list[Tree] = []
        self._unsaved = False

    @property
    def commit(self) -> str:
        commit = self._call.record.commit
        assert commit
        return commit

    def prepare(self) -> asyncio.Future[None]:
        """Begin the checkout, which then overlaps the model's first reply."""
        self._opening = self._opening or asyncio.ensure_future(self._open())
        return self._opening

    async def files(self, *, for_commands: bool = False) -> Worktree:
        if not (for_commands and self._spec.read_only):
            await uninterrupted(self.prepare())
        if for_commands and not self._own:
            await uninterrupted(self._acquire())
        worktree = self._own or self._borrowed
        assert worktree
        return worktree

    async def resume(self) -> None:
        """Take up the worktree that an earlier attempt left, and save whatever has changed in it since."""
        if self._call.record.worktree:
            await self.files()

    async def snapshot(self, paths: Sequence[str] | None = None, *, new_files: bool = True) -> str:
        if self._own and not self._spec.read_only:
            await uninterrupted(self._snapshot(self._own, paths, new_files))
        return self.commit

    async def put(self, commit: str, **fields: object) -> None:
        """Make `commit` the call's files. What they were stays reachable."""
        await uninterrupted(self._put(commit, fields))

    async def run(self, command: Command, timeout: float | None, env: Mapping[str, str] | None = None) -> Finished:
        worktree = await self.files(for_commands=True)
        self._call.heed_stop()
        worktree.accounted, self._unsaved = False, True
        environment = {**self._runtime.environment, "TMPDIR": str(worktree.temp), **(env or {})}
        log = worktree.temp / f"output-{os.urandom(3).hex()}.txt"
        return await run_command(
            command, cwd=worktree.path, env=environment, log=log, timeout=timeout, on_start=self._started
        )

    async def end_processes(self) -> None:
        if self._trees:
            await off_loop(end_trees, self._trees, watched=True)
            self._trees = []
            self._call.journal.forget_trees(self._call.id)
            self._unsaved = True

    async def settle(self) -> None:
        """End what commands left running, and save what they wrote."""
        await self.end_processes()
        if self._unsaved:
            await self.snapshot()

    async def revert(self) -> None:
        """Undo a check's side effects, so that they never become part of the change."""
        await self.end_processes()
        if self._own:
            await off_loop(self._own.revert)
        self._unsaved = False

    async def come_to_rest(self) -> None:
        """Before the call's record says that it has stopped, however it did."""
        if self._opening:
            with suppress(GitError, OSError):  # whoever needed the worktree has met this error already
                await self._opening
        if self._call.record.doing == "check" and self._own:
            await self.revert()
            self._call.update(doing=None)
        await self.settle()

    def hand_over(self, *, retain: bool) -> list[Worktree]:
        """In the transaction that ends the call. Returns the worktrees to release once that has been stored."""
        own = self._own
        if retain and not self._spec.read_only:
            return []
        self._own = None
        if self._call.record.worktree:
            self._call.update(worktree=None)
        if own and self._uses_shared:
            own = self._runtime.shared.give_back(own)
        return [own] if own else []

    async def release(self, worktrees: Sequence[Worktree]) -> None:
        if self._borrowed:
            self._runtime.readers.leave(self._borrowed.commit)
            self._borrowed = None
        for worktree in worktrees:
            await off_loop(self._runtime.pool.release, worktree)

    async def vacate(self) -> None:
        """Give up a worktree in which nothing has happened."""
        await uninterrupted(self.come_to_rest())
        with self._call.journal.writing():
            released = self.hand_over(retain=False)
        self._opening = None
        await self.release(released)

    def _started(self, tree: Tree) -> None:
        self._trees.append(tree)
        self._runtime.reaper.watch(tree)
        self._call.journal.add_tree(self._call.id, tree)

    async def _open(self) -> None:
        record, runtime = self._call.record, self._runtime
        if self._spec.read_only:
            self._borrowed = await runtime.readers.enter(self.commit)
            return
        if record.worktree:
            self._own = await off_loop(runtime.pool.reopen, record.worktree, self.commit)
            if self._own:
                await self._adopt(self._own)
                return
            runtime.journal.emit(Logged("its worktree was deleted, and is rebuilt from the last snapshot", record.id))
        await self._acquire()

    async def _acquire(self) -> None:
        record, runtime = self._call.record, self._runtime
        assert record.start
        from_shared = self._uses_shared and record.start == runtime.shared.commit
        worktree = await (runtime.shared.take() if from_shared else off_loop(runtime.pool.acquire, record.start))
        if from_shared:
            runtime.journal.update_run(worktree=None, worktree_commit=None)
            await off_loop(worktree.give_git)
        if self.commit != record.start:
            await off_loop(worktree.move, self.commit)
        self._own = worktree
        if not self._spec.read_only:
            self._call.update(worktree=str(worktree.path))

    async def _adopt(self, worktree: Worktree) -> None:
        if self._call.record.doing != "check":
            await self._snapshot(worktree, None, True)
            return
        # A crash cut a check short. New files are taken for its litter, and changes to known ones for hand edits.
        await self._snapshot(worktree, None, False)
        edited = self.commit
        await self._snapshot(worktree, None, True)
        await self._put(edited, {"doing": None})

    async def _snapshot(self, worktree: Worktree, paths: Sequence[str] | None, new_files: bool) -> None:
        commit = await off_loop(worktree.snapshot, self._ref, self._call.record.label, paths, new_files=new_files)
        if paths is None:
            self._unsaved = False
        if commit != self.commit:
            self._call.update(commit=commit)

    async def _put(self, commit: str, fields: Mapping[str, object]) -> None:
        record, mirror = self._call.record, self._runtime.mirror
        if commit != record.commit:
            if record.commit and record.commit != record.start:
                await off_loop(mirror.keep, f"{self._ref}-before-{record.commit}", record.commit)
            await off_loop(mirror.keep, self._ref, commit)
        # Off the record while it moves: after a crash, a half-moved tree would pass for hand edits.
        self._call.update(commit=commit, worktree=None, **fields)
        if self._own:
            await off_loop(self._own.move, commit)
            self._call.update(worktree=str(self._own.path))
