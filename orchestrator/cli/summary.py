"""Saying how a run stands: what happened, what is safe, and the next command."""

from __future__ import annotations

import os
import shlex
import time
from typing import TYPE_CHECKING

from orchestrator.cli.output import duration, indented, moment, spending, table
from orchestrator.core.text import one_line, plural

if TYPE_CHECKING:
    from orchestrator import Client, Run
    from orchestrator.core.records import CallRecord

EXIT_CODES = {"completed": 0, "queued": 0, "running": 0, "paused": 75, "cancelled": 130}
_OUTPUT_LINES = 8
_DESCRIBED = 32  # each diffstat is a scan of a worktree


def exit_code(run: Run) -> int:
    if run.record.failure:
        return run.record.failure.exit_code
    return EXIT_CODES[run.state]


def summary(client: Client, run: Run, *, with_changes: bool = True) -> list[str]:
    """`with_changes` adds diffstats, for which git must run."""
    lines = [_headline(run)]
    failed = [call for call in run.calls if call.state == "failed"]
    unnamed = [c for c in failed if c.failure and f"{c.label}: {c.failure.reason}" not in (run.error or "")]
    if unnamed:
        lines.append(f"{plural(len(unnamed), 'call')} failed{' as well' if run.error else ''}:")
        lines += [f"  {call.label}: {call.failure.reason}" for call in unnamed if call.failure]
    if len(failed) == 1 and failed[0].failure and (output := failed[0].failure.output.strip()):
        lines += [indented("\n".join(line[:200] for line in output.splitlines()[-_OUTPUT_LINES:]), 4)]
    if run.record.commit != run.record.base:
        stat = f": {client.changes(run.id)}" if with_changes else ""
        where = "It is in your checkout." if run.record.options.in_place else "Your repository is untouched."
        lines.append(f"The run's change{stat}, {_proof(run)}. {where}")
    if apart := [call for call in _unmerged(run) if call.outcome]:
        labels = ", ".join(call.label for call in apart[:5]) + ", …" * (len(apart) > 5)
        lines.append(f"{plural(len(apart), 'change')} not merged into the run: {labels}")
    if run.retained:
        lines.append(f"Retained worktree{'s' * (len(run.retained) > 1)}:")
        described = client.worktrees(run.id, sized=False) if with_changes and len(run.retained) <= _DESCRIBED else []
        notes = {each.path: f"  ({each.label}: {each.changes})" for each in described}
        lines += [f"  {path}{notes.get(path, '')}" for path in run.retained]
    if run.usage.requests:
        lines.append(f"Used {spending(run.usage)}.")
    return lines + table(_next_commands(run, failed, apart))


def name_of(run: Run, call: CallRecord) -> str:
    """How to name a call on a command line."""
    unique = sum(call.label in (other.label, other.id) for other in run.calls) == 1
    return call.label if unique and shlex.quote(call.label) == call.label and call.label[0] != "-" else call.id


def apply_command(run: Run) -> str:
    """The contents of LFS files that agents wrote are only in the mirror."""
    storage = os.path.join(run.record.git_dir, "lfs")
    lfs = ["-c", f"lfs.storage={storage}"] if os.path.isdir(os.path.join(storage, "objects")) else []
    return shlex.join(["git", "-C", run.record.repo, *lfs, "apply"])


def waiting(run: Run) -> str:
    pause = run.pause
    assert pause
    if pause.resumes_at is None:
        return "It waits for you."
    when = f"{moment(pause.resumes_at)} (in {duration(pause.resumes_at - time.time())})"
    if run.awaited:
        return f"A waiting process resumes it at {when}."
    due = f"It is due at {when}" if pause.resumes_at > time.time() else "It is due now"
    return f"{due}; `orchestrator worker` or `orchestrator resume --due` would wake it."


def _headline(run: Run) -> str:
    if run.pause:
        return f"Run {run.id} paused ({run.pause.reason.replace('_', ' ')}). {run.pause.detail}\n{waiting(run)}"
    if run.error:
        return f"Run {run.id} failed: {run.error}"
    return f"Run {run.id} {'is ' * (run.state in ('running', 'queued'))}{run.state}."


def _proof(run: Run) -> str:
    last = [call for call in run.calls if call.commit == run.record.commit and call.state == "completed"]
    return "checked" if any(call.outcome and call.outcome.checked for call in last) else "unchecked"


def _unmerged(run: Run) -> list[CallRecord]:
    from orchestrator.core.specs import MergeSpec

    done = [call for call in run.calls if call.state == "completed"]
    merges = [call.spec.change for call in done if isinstance(call.spec, MergeSpec)]
    merged = {commit for change in merges for commit in (*change.lineage, change.commit)}
    changed = [call for call in done if call.outcome and call.outcome.change.files]
    return [call for call in changed if not call.spec.writes_shared and call.commit not in merged]


def _next_commands(run: Run, failed: list[CallRecord], apart: list[CallRecord]) -> list[tuple[str, str]]:
    commands = []
    if run.record.commit != run.record.base:
        commands.append(("Review:", f"orchestrator diff {run.id}"))
        if run.state == "completed" and not run.record.options.in_place:
            commands.append(("Apply:", f"orchestrator diff {run.id} | {apply_command(run)}"))
    kept = [call for call in (*failed, *run.calls) if call.worktree in run.retained]
    for call in [*kept, *apart][:1]:
        commands.append(("Review:", f"orchestrator diff {run.id} {name_of(run, call)}"))
    for call in failed[:1]:
        commands.append(("Details:", f"orchestrator show {run.id} {name_of(run, call)}"))
    if step := _go_on(run, bool(failed)):
        commands.append(("Go on:", one_line(f"orchestrator {step}", 200)))
    if run.state in ("running", "queued"):
        commands.append(("Follow:", f"orchestrator resume {run.id}"))
    return commands


def _go_on(run: Run, has_failures: bool) -> str | None:
    options, failure = run.record.options, run.record.failure
    if run.pause and run.pause.reason == "max_agents":
        return f"resume {run.id} --max-agents {2 * options.max_agents}"
    if run.pause and run.pause.reason == "budget":
        if "tokens" in run.pause.detail:
            return f"resume {run.id} --budget-tokens {max(2 * (options.budget_tokens or 0), 20_000)}"
        return f"resume {run.id} --budget-usd {max(2 * (options.budget.usd or 0), 1):g}"
    if failure and any(c.failure and c.failure.kind == "MergeConflict" and c.id in failure.calls for c in run.calls):
        return f"resume {run.id} --edited  # once the workflow catches MergeConflict, or has an agent redo that change"
    if run.pause or (failure and failure.calls):
        return f"resume {run.id}"
    if run.state == "cancelled":
        return f"retry {run.id}"
    if has_failures and run.state in ("failed", "completed"):
        return f"retry {run.id} --failed"
    return f"resume {run.id} --edited" if failure else None
