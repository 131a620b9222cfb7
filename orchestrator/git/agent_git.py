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
    remove_tree(files / ".git")
    for folder in ("objects/info", "refs/heads", "info"):
        (git_dir / folder).mkdir(parents=True)
    sha256 = len(commit) == 64
    (git_dir / "config").write_text(_CONFIG.format(format=int(sha256), extensions="\tobjectformat = sha256" * sha256))
    (git_dir / "HEAD").write_text("ref: refs/heads/work\n")
    (git_dir / "refs/heads/work").write_text(f"{commit}\n")
    (git_dir / "objects/info/alternates").write_bytes(bytes(mirror / "objects") + b"\n")
    for name in ("carried", "shallow", "info/exclude", "info/attributes"):
        with suppress(FileNotFoundError):
            shutil.copyfile(mirror / name, git_dir / name)
    shutil.copy2(index, git_dir / "index")
    (files / ".git").write_bytes(b"gitdir: " + bytes(git_dir) + b"\n")
