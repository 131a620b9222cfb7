"""Carrying the user's uncommitted work over a change: their staged and their working files, each by its own merge."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.core.errors import LandingBlocked
from orchestrator.core.text import some
from orchestrator.git.copying import copy_objects
from orchestrator.git.mirror import Mirror
from orchestrator.git.repository import Repository
from orchestrator.git.working_files import WorkingFiles
from orchestrator.landing.combine import merge_trees, raw_entries, tree_with


@dataclass(frozen=True)
class Step:
    """Two trees."""

    before: str
    after: str


@contextmanager
def working_files(checkout: Repository, mirror: Mirror) -> Iterator[WorkingFiles]:
    with tempfile.TemporaryDirectory(dir=mirror.path, prefix="scratch-") as scratch:
        yield WorkingFiles(checkout, mirror, Path(scratch))


def plan_files(files: WorkingFiles, mirror: Mirror, head: str, base: str, commit: str) -> Step:
    """Only the files that the change touches are read, so the rest cost nothing and cannot be harmed."""
    paths = set(mirror.files(base, commit))
    while True:
        before = files.read(head, paths)
        merged = merge_trees(mirror, before, base, commit)
        # A file that has been renamed since takes the change under its new name.
        if not (more := set(mirror.files(before, merged.tree)) - paths):
            break
        paths |= more
    if merged.conflicts:
        own = mirror.kinds(head, before)
        added = mirror.kinds(base, commit)
        if taken := [path for path in merged.conflicts if own.get(path) == added.get(path) == "A"]:
            reason = f"The change adds {some(taken)}, and you have an uncommitted file of that name."
            raise LandingBlocked(reason, "Move yours away.", paths=merged.conflicts)
        whose = "uncommitted edits" if own.keys() >= set(merged.conflicts) else "files"
        raise LandingBlocked(
            f"The change conflicts with your {whose} in {some(merged.conflicts)}.", paths=merged.conflicts
        )
    files.require_room(before, merged.tree)
    return Step(before, merged.tree)


def plan_index(checkout: Repository, mirror: Mirror, head: str, base: str, commit: str) -> Step:
    """The trees hold what is staged only where `commit` differs from `base`. Git leaves the rest as it is."""
    listing = checkout.git.paths("diff-index", "--cached", "-z", "--raw", "--no-renames", mirror.tree(head))
    staged = raw_entries(listing)
    if unmerged := [path for path, entry in staged.items() if entry[4] == "U"]:
        raise LandingBlocked(f"You have unresolved conflicts in {some(unmerged)}.", "Resolve them.", paths=unmerged)
    entries = {path: staged[path] for path in mirror.files(base, commit) if path in staged}
    if not entries and base == head:
        return Step(mirror.tree(head), mirror.tree(commit))
    blobs = [entry[3] for entry in entries.values() if entry[1] not in ("000000", "160000")]
    copy_objects(checkout.common_dir / "objects", mirror.git, mirror.path / "objects", blobs)
    before = tree_with(mirror, head, entries)
    merged = merge_trees(mirror, before, base, commit)
    if merged.conflicts:
        reason = f"The change conflicts with what you have staged in {some(merged.conflicts)}."
        raise LandingBlocked(reason, paths=merged.conflicts)
    return Step(before, merged.tree)
