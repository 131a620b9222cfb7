"""Ignored files that an agent's commands make are no part of its change, so its check must not see them."""

import os
from contextlib import suppress
from pathlib import Path

from orchestrator.git.worktree import Worktree
from orchestrator.process.nofollow import parent_of


def note(worktree: Worktree, before: set[str]) -> None:
    """`before` is what was ignored when the commands began."""
    made = [path for path in worktree.ignored() - before if not worktree.is_kept(path)]
    _record(worktree, sorted({*worktree.provisions.by_agent, *made}))


def forget(worktree: Worktree) -> None:
    _record(worktree, [])


def set_aside(worktree: Worktree) -> list[str]:
    """Move them to the temp folder, where the agent can still find them. No command may be running."""
    if not (noted := tuple(worktree.provisions.by_agent)):
        return []
    # File by file, since a tool may have since saved one of them, or a `keep` path may lie among them.
    untracked = worktree.git.paths("ls-files", "-z", "--others", *worktree.sparing_kept)
    folders, files = tuple(path for path in noted if path.endswith("/")), set(noted)
    provisioned = {*worktree.provisions.copied, *worktree.provisions.made}
    moved = [
        Path(path) for path in untracked if (path in files or path.startswith(folders)) and path not in provisioned
    ]
    aside = Path(f"ignored-{os.urandom(3).hex()}")
    for path in moved:
        with parent_of(worktree.temp, aside / path, create=True) as into:
            os.rename(worktree.path / path, path.name, dst_dir_fd=into)
        with suppress(OSError):
            for folder in path.parents[:-1]:
                (worktree.path / folder).rmdir()
    forget(worktree)
    return [str(path) for path in moved]


def _record(worktree: Worktree, paths: list[str]) -> None:
    if paths != worktree.provisions.by_agent:
        worktree.provisions.by_agent = paths
        worktree.provisions.save(worktree.slot)
