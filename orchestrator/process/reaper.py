"""Ends a run's commands when the process that drives it is killed, so that nothing runs on unwatched."""

import subprocess
import sys

from orchestrator.process.trees import Tree, end_trees

# Only a shell waits, for the end of its input. Python starts if that comes because we died.
_WAITING = (
    'trees=$(cat) && [ "${trees%done}" = "$trees" ] && printf %s "$trees" | "$0" -P -m orchestrator.process.reaper'
)


class Reaper:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def watch(self, tree: Tree) -> None:
        if self._process is None or self._process.poll() is not None:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _WAITING, sys.executable],
                cwd="/",
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        assert self._process.stdin
        self._process.stdin.write(f"{tree.pid} {tree.started} {tree.mark}\n".encode())

    def dismiss(self) -> None:
        if self._process:
            self._process.communicate(b"done")
            self._process = None


if __name__ == "__main__":
    end_trees([Tree(int(pid), float(at), mark) for pid, at, mark in map(str.split, sys.stdin)], watched=False)
