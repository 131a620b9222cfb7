"""Ignored files that an agent's commands make are no part of its change, so its check must not see them."""

import os
from pathlib import Path

from orchestrator.git.scrubbing import remove_empty_parents
from orchestrator.git.worktree import Worktree
from orchestrator.process.nofollow import parent_of


def watch(worktree: Worktree) -> None:
    """Before an agent's command. It is on disk, so that a crash does not make the command's files look older."""
    if worktree.provisions.ignored_before is None:
        worktree.provisions.ignored_before = sorted(worktree.ignored())
        worktree.provisions.save(worktree.slot)


def note(worktree: Worktree) -> None:
    """Once its commands have ended."""
    provisions = worktree.provisions
    if provisions.ignored_before is not None:
        made = [path for path in worktree.ignored().difference(provisions.ignored_before) if not worktree.is_kept(path)]
        provisions.by_agent, provisions.ignored_before = sorted({*provisions.by_agent, *made}), None
        provisions.save(worktree.slot)


def set_aside(worktree: Worktree) -> list[str]:
    """Move them to the temp folder, where the agent can still find them. No command may be running."""
    note(worktree)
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
        remove_empty_parents(worktree.path, path)
    worktree.provisions.by_agent = []
    worktree.provisions.save(worktree.slot)
    return [str(path) for path in moved]
