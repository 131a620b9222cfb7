"""Runs as users see them."""

from dataclasses import dataclass
from typing import Any

from orchestrator.core.clock import rfc3339
from orchestrator.core.errors import RunUnfinished, UsageError
from orchestrator.core.records import CallRecord, Pause, RunRecord, RunState
from orchestrator.core.text import suggest
from orchestrator.core.usage import Usage


@dataclass(frozen=True)
class Run:
    record: RunRecord
    calls: tuple[CallRecord, ...]  # empty in a listing
    failed_calls: int
    retained: list[str]
    awaited: bool  # a live process will wake it when it is due

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def state(self) -> RunState:
        return self.record.state

    @property
    def result(self) -> Any:
        return self.record.result

    @property
    def error(self) -> str | None:
        return self.record.failure.message if self.record.failure else None

    @property
    def pause(self) -> Pause | None:
        return self.record.pause

    @property
    def usage(self) -> Usage:
        return self.record.usage

    def unwrap(self) -> Any:
        """The result of a completed run. Otherwise raises RunUnfinished, which lists the retained worktrees."""
        if self.state != "completed":
            why = self.error or (self.pause.detail if self.pause else "")
            raise RunUnfinished(f"Run {self.id} is {self.state}. {why}".strip(), self.retained)
        return self.result

    def call(self, name: str) -> CallRecord:
        """By its id, or by a label that only one call has."""
        found = [call for call in self.calls if call.id == name] or [call for call in self.calls if call.label == name]
        found = [call for call in found if call.state != "superseded"] or found
        hint = f"See its calls: orchestrator show {self.id}"
        if not found:
            labels = [call.label for call in self.calls]
            near = suggest(name, labels) if len(labels) < 20 else ""
            raise UsageError(f"Run {self.id} has no call '{name}'. {near}".strip(), hint)
        if len(found) > 1:
            raise UsageError(f"Calls {', '.join(c.id for c in found)} are all labelled '{name}': give an id.", hint)
        return found[0]

    def summary(self) -> dict[str, Any]:
        record = self.record
        return {
            "id": record.id,
            "workflow": record.workflow,
            "state": record.state,
            "created_at": rfc3339(record.created),
            "error": self.error,
            "failed_calls": self.failed_calls,
            "landed": False,
            "repo": record.repo,
            "git_dir": record.git_dir,
            "base": record.base,
            "commit": record.commit,
            "pause": record.pause and record.pause.to_json(),
            "usage": record.usage.to_json(),
            "retained": self.retained,
        }

    def to_json(self) -> dict[str, Any]:
        return {**self.summary(), "result": self.result, "calls": [call_json(call) for call in self.calls]}


def call_json(call: CallRecord) -> dict[str, Any]:
    return {
        "id": call.id,
        "label": call.label,
        "kind": call.spec.kind,
        "phase": call.phase,
        "state": call.state,
        "model": call.model,
        "base": call.start,
        "commit": call.commit,
        "files": list(call.outcome.change.files) if call.outcome else None,
        "checked": bool(call.outcome and call.outcome.checked),
        "worktree": call.worktree,
        "error": call.failure and call.failure.reason,
        "note": call.note,
        "usage": call.usage.to_json(),
    }


@dataclass(frozen=True)
class Retained:
    """A worktree that is kept. Without a `call` it is the run's shared one."""

    path: str
    run: str
    call: str | None
    label: str
    reason: str
    changes: str
    bytes: int | None
    since: float

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "since": rfc3339(self.since)}


@dataclass(frozen=True)
class Rehearsal:
    """What a resume would do, as far as that can be known without running anything."""

    reused: list[CallRecord]
    would_run: list[CallRecord]
    undecided: list[CallRecord]  # recorded calls that the workflow does not reach until those have run
    error: str | None

    def to_json(self) -> dict[str, Any]:
        groups = ("reused", "would_run", "undecided")
        return {**{name: [call_json(call) for call in getattr(self, name)] for name in groups}, "error": self.error}
