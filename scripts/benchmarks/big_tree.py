"""One more agent on a tree the size of Linux, against a fresh `git worktree add` and `remove`."""

import shutil
import time
from dataclasses import replace

from bench_kit import LINUX, Bench, run_one_command, write_one_file
from scratch import commit_all, git

MORE = 8


def measure(bench: Bench) -> None:
    if not (source := next(LINUX.glob("linux-source-*.tar.xz"), None)):
        return print("\nskipped: the Linux-size tree needs `apt-get install linux-source`")
    shutil.unpack_archive(source, folder := bench.folder / "linux", filter="tar")
    (repo,) = folder.iterdir()
    (repo / ".gitignore").unlink()  # Debian's ignores everything
    commit_all(repo)
    print(f"\nOne more agent, one at a time, on {repo.name} ({len(git(repo, 'ls-files').splitlines()):,} files)")
    linux = replace(bench, repo=repo)
    linux.use_home("linux-home")

    def ours(agents: int) -> float:
        workflow = f"{bench.folder}/flows.py:fan_out"
        return linux.checked(agents, "-m", "orchestrator", "run", workflow, agents, "--concurrency", 1)

    def fresh() -> float:
        began = time.perf_counter()
        git(repo, "worktree", "add", "--detach", str(folder / "fresh"))
        git(repo, "worktree", "remove", "--force", str(folder / "fresh"))
        return time.perf_counter() - began

    print(f"a run of one agent, from cold: {ours(1):.1f} s")
    for name, script in (("a tool", write_one_file), ("a command", run_one_command)):
        bench.model.script = script
        one, more, plain = linux.medians(lambda: ours(1), lambda: ours(1 + MORE), fresh)
        each = (more - one) / MORE
        ratio = f"{plain / each:.1f}x as fast as a fresh add and remove, at {plain:.1f} s"
        print(f"writing with {name}: one agent {one:.2f} s; one more {each:.2f} s, {ratio}")
    shutil.rmtree(bench.folder / "linux-home")
    return shutil.rmtree(folder)
