"""The private git directory of a worktree. It borrows the mirror's objects, and shares no ref with anyone."""

import shutil
from contextlib import suppress
from pathlib import Path

from orchestrator.git.gateway import EMAIL, NAME
from orchestrator.git.scrubbing import remove_tree

_CONFIG = f"""\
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
[submodule]
\tactive = .
[gc]
\tauto = 0
"""


def make_agent_git(git_dir: Path, files: Path, mirror: Path, commit: str, index: Path) -> None:
    """Its HEAD and its index are `commit`, so the agent's first `git status` is clean and quick."""
    remove_tree(git_dir)
    for folder in ("objects/info", "refs/heads", "info"):
        (git_dir / folder).mkdir(parents=True)
    (git_dir / "HEAD").write_text("ref: refs/heads/work\n")
    (git_dir / "refs/heads/work").write_text(f"{commit}\n")
    (git_dir / "objects/info/alternates").write_bytes(bytes(mirror / "objects") + b"\n")
    for name in ("shallow", "info/exclude", "info/attributes"):
        with suppress(FileNotFoundError):
            shutil.copyfile(mirror / name, git_dir / name)
    shutil.copy2(index, git_dir / "index")
    restore_settings(git_dir, files, mirror, commit)


def restore_settings(git_dir: Path, files: Path, mirror: Path, commit: str) -> None:
    """Drop whatever would run a program when a person uses git in the worktree. Commits and stashes stay."""
    for path in (files / ".git", *(git_dir / name for name in ("config", "carried", "hooks", "commondir"))):
        remove_tree(path)
    sha256 = len(commit) == 64
    (git_dir / "config").write_text(_CONFIG.format(format=int(sha256), extensions="\tobjectformat = sha256" * sha256))
    shutil.copyfile(mirror / "carried", git_dir / "carried")
    (files / ".git").write_bytes(b"gitdir: " + bytes(git_dir) + b"\n")
