"""One directory of files, with the engine's own index beside it and a private git directory for its agent."""

import os
import shutil
import stat
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.core.crashpoints import reached
from orchestrator.core.errors import GitError
from orchestrator.git.gateway import EMAIL, NAME, Git, nul_separated
from orchestrator.git.mirror import Mirror

_AGENT_CONFIG = f"""\
[include]
\tpath = carried
[core]
\trepositoryformatversion = {{format}}
\tbare = false
[extensions]
{{extensions}}
[user]
\tname = {NAME}
\temail = {EMAIL}
[commit]
\tgpgsign = false
[gc]
\tauto = 0
"""


class Worktree:
    """Between operations the index equals `commit`. The engine never reads the agent's git directory."""

    def __init__(self, mirror: Mirror, path: Path, lock: int) -> None:
        self.mirror = mirror
        self.path = path
        self.lock = lock
        self.slot = path.parent
        self.temp = self.slot / "tmp"
        self.commit = ""
        self.accounted = False  # no command has run, so the index knows every file
        self.reusable = True
        self._index = self.slot / "index"
        self.git = _git(mirror, path, self._index, (lock,))

    def reset(self, commit: str) -> None:
        """Become a fresh checkout of `commit`. Whatever was here is gone."""
        try:
            if not self.accounted:
                self._scrub(commit)
            self.move(commit)
        except (GitError, OSError):
            remove_tree(self.path)
            self._index.unlink(missing_ok=True)
            self._scrub(commit)
        remove_tree(self.temp)
        self.temp.mkdir()
        self.accounted = True
        self.give_git()

    def reopen(self, commit: str) -> None:
        """Take up a retained directory as it is. `commit` is its last snapshot on record."""
        self._index.with_suffix(".lock").unlink(missing_ok=True)
        self.temp.mkdir(exist_ok=True)
        if self.git.run("read-tree", "--reset", commit, ok=None).code:
            self._index.unlink(missing_ok=True)
            self.git("read-tree", commit)
        self.commit = commit

    def move(self, commit: str) -> None:
        """Go from the saved state to `commit`, leaving ignored files alone."""
        if self.mirror.tree(commit) != self.mirror.tree(self.commit):
            if self.accounted:
                # Only the paths that differ are visited.
                self.git("read-tree", "-m", "-u", self.commit, commit)
            else:
                self.git("read-tree", "--reset", "-u", commit)
        self.commit = commit

    def revert(self) -> None:
        """Undo what a check did since the last snapshot, ignored files aside."""
        self.path.mkdir(exist_ok=True)
        self.git("read-tree", "--reset", "-u", self.commit)
        self.git("clean", "-ffdq")

    def snapshot(self, ref: str, message: str, paths: Sequence[str] | None = None, *, new_files: bool = True) -> str:
        """Save the files under `ref`. `paths` spares the scan, and saves even files that git would ignore."""
        reached("snapshot:before")
        if paths is not None:
            self.git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=nul_separated(paths))
        elif not new_files:
            self.git("add", "--update")
        elif _stage_everything(self.git, self.commit):
            self.reusable = False
        tree = self.git("write-tree")
        if tree != self.mirror.tree(self.commit):
            commit = self.mirror.commit(tree, [self.commit], message)
            reached("snapshot:written")
            self.mirror.keep(ref, commit)
            self.commit = commit
        reached("snapshot:after")
        return self.commit

    def give_git(self) -> None:
        """A git directory whose HEAD and index are `commit`. It borrows the mirror's objects and shares no ref."""
        git_dir = self.slot / "git"
        remove_tree(git_dir)
        remove_tree(self.path / ".git")
        for folder in ("objects/info", "refs/heads", "info"):
            (git_dir / folder).mkdir(parents=True)
        sha256 = len(self.commit) == 64
        extensions = "\tobjectformat = sha256" if sha256 else ""
        (git_dir / "config").write_text(_AGENT_CONFIG.format(format=int(sha256), extensions=extensions))
        (git_dir / "HEAD").write_text("ref: refs/heads/work\n")
        (git_dir / "refs/heads/work").write_text(f"{self.commit}\n")
        (git_dir / "objects/info/alternates").write_bytes(bytes(self.mirror.path / "objects") + b"\n")
        for name in ("carried", "shallow", "info/exclude", "info/attributes"):
            with suppress(FileNotFoundError):
                shutil.copyfile(self.mirror.path / name, git_dir / name)
        shutil.copy2(self._index, git_dir / "index")
        (self.path / ".git").write_bytes(b"gitdir: " + bytes(git_dir) + b"\n")

    def submodules(self) -> list[str]:
        if not (self.path / ".gitmodules").exists():
            return []
        entries = self.git.paths("ls-files", "-z", "--stage")
        return [entry.split("\t", 1)[1] for entry in entries if entry.startswith("160000")]

    def _scrub(self, commit: str) -> None:
        self.path.mkdir(exist_ok=True)
        self._index.with_suffix(".lock").unlink(missing_ok=True)
        self.git("read-tree", "--reset", "-u", commit)
        self.git("clean", "-ffdxq")
        for submodule in self.submodules():
            remove_tree(self.path / submodule)
            (self.path / submodule).mkdir()
        self.commit = commit


def current_tree(mirror: Mirror, path: Path, commit: str) -> str:
    """The files of a retained worktree as they are now, hand edits included, without disturbing its index."""
    with tempfile.TemporaryDirectory() as scratch:
        index = Path(scratch, "index")
        with suppress(FileNotFoundError):
            shutil.copy2(path.parent / "index", index)
        git = _git(mirror, path, index, ())
        git("read-tree", "--reset", commit)
        _stage_everything(git, commit)
        return git("write-tree")


def remove_tree(path: Path) -> None:
    """Remove whatever is there, folders that a build made read-only included."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(stat.S_IRWXU)
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(stat.S_IRWXU)
        shutil.rmtree(path)


def _git(mirror: Mirror, path: Path, index: Path, holding: tuple[int, ...]) -> Git:
    return Git(path, {**mirror.git.env, "GIT_WORK_TREE": str(path), "GIT_INDEX_FILE": str(index)}, holding=holding)


def _stage_everything(git: Git, commit: str) -> bool:
    """Stage every file that is not ignored, and say whether some lay in a nested repository.

    Git stores only a link for a nested repository, or fails on it. Once the index has any entry below one, git walks
    it like a plain folder; so each gets an entry for a file that does not exist, which the scan then drops.
    """
    first = git.run("add", "--all", ok=None)
    if first.code == 0 and "embedded git repository" not in first.stderr:
        return False
    git("read-tree", "--reset", commit)
    empty = git("hash-object", "-w", "--stdin", stdin=b"")
    seeded: set[str] = set()
    while nested := {p for p in git.paths("ls-files", "-z", "-o", "--exclude-standard") if p.endswith("/")} - seeded:
        seeds = [f"100644 {empty}\t{folder}.orchestrator-seed" for folder in nested]
        git("update-index", "--replace", "-z", "--index-info", stdin=nul_separated(seeds))
        seeded |= nested
    git("add", "--all")
    return True
