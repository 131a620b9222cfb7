"""What runs have changed, and what they have left on disk."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from orchestrator.core.errors import GitError, TooLarge
from orchestrator.core.records import CallRecord
from orchestrator.core.reports import Retained, Run
from orchestrator.git.mirror import Mirror
from orchestrator.git.worktree import current_tree


def diff(run: Run, call: str | None, *, stat: bool) -> bytes:
    mirror = Mirror(Path(run.record.git_dir))
    if call is None:
        return mirror.patch(run.record.base, run.record.commit, stat=stat)
    found = run.call(call)
    if not found.start or not found.commit:
        return b""
    path = found.worktree if found.worktree in run.retained else None
    return mirror.patch(found.start, _files(mirror, path, found.commit), stat=stat)


def retained(runs: Iterable[Run], sized: bool) -> list[Retained]:
    kept = [(run, path) for run in runs for path in run.retained]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return list(threads.map(lambda each: _describe(*each, sized=sized), kept))


def _describe(run: Run, path: str, *, sized: bool) -> Retained:
    record, mirror = run.record, Mirror(Path(run.record.git_dir))
    call: CallRecord | None = next((call for call in run.calls if call.worktree == path), None)
    base, commit = (call.start, call.commit) if call else (record.base, record.worktree_commit)
    assert base and commit
    try:
        changes = str(mirror.stat(base, _files(mirror, path, commit)))
    except GitError:
        changes = "holds unsaved files: do not delete it"
    size = _size(path) if sized else None
    if call is None:
        return Retained(path, run.id, None, "shared", f"the run is {run.state}", changes, size, record.created)
    reason = call.failure.reason if call.failure else call.state
    return Retained(path, run.id, call.id, call.label, reason, changes, size, call.ended or call.created)


def _files(mirror: Mirror, worktree: str | None, snapshot: str) -> str:
    try:
        return current_tree(mirror, Path(worktree), snapshot) if worktree else snapshot
    except (GitError, TooLarge) as error:
        raise GitError(f"{worktree} holds files that cannot be saved, and are only there: {error.message}") from None


def _size(path: str) -> int:
    total = 0
    for folder, _, names in os.walk(path):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(folder, name)).st_blocks * 512
    return total
