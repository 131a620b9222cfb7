"""After an edit or a retry, deciding which calls of the earlier revision still stand."""

from collections import defaultdict
from dataclasses import replace

from orchestrator.calls.runtime import Runtime
from orchestrator.core.records import CallRecord
from orchestrator.core.specs import AgentSpec, Spec
from orchestrator.core.tasks import off_loop
from orchestrator.engine.revisions import reopen


class Earlier:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._journal = runtime.journal
        self._unclaimed: dict[str, dict[str, CallRecord]] = defaultdict(dict)
        self._retried: set[tuple[str, str]] = set()
        for call in self._journal.calls.values():
            if call.state == "superseded":
                self._retried.add((call.ask, call.position))
            elif call.revision < self._journal.run.revision:
                self._unclaimed[call.ask][call.id] = call

    def claim(self, ask: str, position: str) -> CallRecord | None:
        """A call that asked the same. It may have stood elsewhere, since an edit can shift the items of a list."""
        calls = self._unclaimed.get(ask)
        if not calls:
            return None
        call = next((call for call in calls.values() if call.position == position), None)
        if call is None and (ask, position) in self._retried:
            return None
        return calls.pop((call or next(iter(calls.values()))).id)

    def why_new(self, ask: str, position: str) -> str | None:
        if not self._journal.run.revision:
            return None
        return (
            "runs again: a retry asked for it"
            if (ask, position) in self._retried
            else "runs: nothing earlier asked this"
        )

    async def carry_over(self, call: CallRecord, spec: Spec, since: int, **placed: str) -> bool:
        """Bring the call into this revision, finished or not; or supersede it, if its starting point has changed.

        `since` is how long the shared history was when the workflow made the call.
        """
        journal, shared = self._journal, self._runtime.shared
        finished = call.state in ("completed", "failed")
        takes_turn = finished and spec.writes_shared
        await shared.replay_edits()
        if takes_turn:
            with self._runtime.waits.idle():
                await shared.turn.acquire()
        try:
            keeps_anyway = spec.base or (
                isinstance(spec, AgentSpec) and spec.isolation == "worktree" and not spec.read_only
            )
            by_tree = call.start and not keeps_anyway and (finished or not spec.writes_shared)
            if by_tree and not await self._is_among(
                call, [shared.commit] if takes_turn else shared.history[since - 1 :]
            ):
                journal.change_call(call.id, "superseded", note="not reused: the tree that it starts from has changed")
                return False
            limits_changed = replace(spec, base=None) != replace(call.spec, base=None) and spec.kind != "merge"
            with journal.writing():
                journal.update_call(call.id, revision=journal.run.revision, spec=spec, abandoned=False, **placed)
                if call.state == "failed" and limits_changed:
                    reopen(journal, call.id, "goes on: its limits have changed")
                elif finished:
                    note = "reused: it asks the same" + (", of the same tree" if by_tree else "")
                    journal.end_call(call.id, call.state, "reused", note=note, ended=call.ended)
                    if call.state == "completed" and spec.writes_shared:
                        shared.advance(journal.calls[call.id])
            return True
        finally:
            if takes_turn:
                shared.turn.release()

    async def _is_among(self, call: CallRecord, commits: list[str]) -> bool:
        start, tree = call.start or "", self._runtime.mirror.tree
        return start in commits or await off_loop(lambda: tree(start) in map(tree, commits))
