"""The three-way merge behind every way of landing a change. It touches no worktree."""

import os

from orchestrator.core.errors import MergeConflict
from orchestrator.git.mirror import Mirror


def combine(mirror: Mirror, onto: str, base: str, commit: str, message: str) -> str:
    """Apply what changed from `base` to `commit` as one new commit on `onto`. `commit` descends from `base`."""
    if mirror.tree(base) == mirror.tree(commit):
        return onto
    if mirror.tree(base) == mirror.tree(onto):
        tree = mirror.tree(commit)
    else:
        # merge-tree finds the base by ancestry, so it is given a stand-in for `onto` whose only parent is `base`.
        ours = mirror.commit(mirror.tree(onto), [base], "Merge target")
        merged = mirror.git.run(
            "merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", ours, commit, ok=(0, 1)
        )
        tree, *conflicts = os.fsdecode(merged.stdout).split("\0")[:-1]
        if merged.code:
            paths = list(dict.fromkeys(conflicts))
            raise MergeConflict(f"conflicts in {', '.join(paths)}", paths=paths)
    return onto if tree == mirror.tree(onto) else mirror.commit(tree, [onto], message)
