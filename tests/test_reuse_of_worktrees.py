import os
import stat
import subprocess
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.core.errors import GitError
from orchestrator.git.mirror import Mirror
from orchestrator.git.pool import Pool
from orchestrator.git.repository import Repository
from tests.project import git

PATHS = [
    "a.txt",
    "run.sh",
    "link",
    "src",
    "src/app.py",
    "src/deep",
    "src/deep/x",
    "new",
    "build",
    "build/x",
    ".env",
    "src/.gitignore",
    ".",
    "-a *\n\udcff",
]
ACTIONS = [
    'echo changed > "$1"',
    "echo '*' > \"$1\"",
    'rm -rf "$1"',
    'rm -rf "$1"; mkdir -p "$1/empty"',
    'rm -rf "$1"; ln -s "$2" "$1"',
    'rm -rf "$1"; ln -s ../../../../nowhere "$1"',
    'rm -rf "$1"; ln "$2" "$1"',
    'rm -rf "$1"; mkfifo "$1"',
    'mv "$1" "$2"',
    *(f'chmod {mode} "$1"' for mode in ("000", "500", "600", "755", "2777")),
    'git init -q "$1"; touch "$1/inside"',
    'git init -q "$1"; git -C "$1" -c user.name=n -c user.email=n@localhost commit -q --allow-empty -m m',
    "git add -A; git commit -qm m; git checkout -qb other",
    'touch "$TMPDIR/left"; rm -f .git',
]
STEPS = st.lists(
    st.tuples(st.sampled_from(ACTIONS), st.sampled_from(PATHS), st.sampled_from(PATHS), st.booleans()), max_size=8
)


def portrait(worktree):
    """All that a command could tell about it."""
    found = {"": os.stat(worktree.path).st_mode}
    for folder, folders, files in os.walk(worktree.path):
        for path in (Path(folder, name) for name in folders + files if (folder, name) != (str(worktree.path), ".git")):
            info = path.lstat()
            content = (
                os.readlink(path)
                if path.is_symlink()
                else (path.read_bytes(), info.st_nlink)
                if stat.S_ISREG(info.st_mode)
                else None
            )
            found[str(path.relative_to(worktree.path))] = (info.st_mode, content)
    return (
        found,
        os.listdir(worktree.temp),
        git(worktree.path, "status", "-sb"),
        git(worktree.path, "log", "--all", "--format=%H"),
    )


def test_after_any_actions_a_reused_worktree_equals_a_fresh_one(project):
    project.write({"run.sh": "true", "src/deep/x": "x"})
    (project.repo / "run.sh").chmod(0o755)
    (project.repo / "link").symlink_to("a.txt")
    project.commit({})
    mirror = Mirror(project.folder / "repo-0.git")
    base = mirror.pin(Repository.around(project.repo), None, "base").commit
    fresh = portrait(Pool(mirror, project.folder / "fresh", "run").acquire(base))

    @settings(max_examples=150)
    @given(STEPS, st.booleans())
    def holds(steps, in_another_process):
        folder = Path(tempfile.mkdtemp(dir=project.folder))
        pool = Pool(mirror, folder, "run")
        worktree = pool.acquire(base)
        for action, first, second, saved in steps:
            worktree.soil()
            # Opening a pipe would wait for a reader.
            command = ["sh", "-c", f'[ -p "$1" ] && rm "$1"; {action}', "sh", f"./{first}", f"./{second}"]
            if os.access(worktree.path, os.X_OK) and not (worktree.path / "src/.gitignore").is_fifo():
                subprocess.run(
                    command, cwd=worktree.path, env={**os.environ, "TMPDIR": str(worktree.temp)}, capture_output=True
                )
                try:
                    if saved:
                        worktree.snapshot("snapshot", "Saved")
                except GitError:
                    pass  # the call would be retained; a reset must cope all the same
        pool.release(worktree)
        if in_another_process:
            pool.close()
        reused = pool.acquire(base)
        assert reused.path == worktree.path and portrait(reused) == fresh
        pool.close()

    holds()
