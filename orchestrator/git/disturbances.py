"""Where a worktree has been disturbed since it was last scrubbed, so that the next scrub can look only there.

Whatever is made, moved, linked or given another mode gets a new change time, which no command can set back.
"""

import os
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.core.globs import escaped

_FIND = "/usr/bin/find"
_MOST = 500  # past that, looking everywhere is as quick


class Disturbances:
    def __init__(self, root: Path, slot: Path, keep: Sequence[str]) -> None:
        self._root = root
        self._stamp = slot / "scrubbed"
        self._rules = ascii(list(keep))  # what one scrub kept, one with other rules must remove

    def forget(self) -> None:
        self._stamp.write_text(self._rules)
        # A moment earlier, since what is done within the same tick of the clock has the same time.
        before = self._stamp.stat().st_ctime_ns - 1
        os.utime(self._stamp, ns=(before, before))

    def take(self, installed: Sequence[str], is_kept: Callable[[str], bool]) -> list[str]:
        """The outermost paths that have changed, or none if that is unknown. It is unknown from here until `forget`."""
        try:
            if self._stamp.read_text() != self._rules:
                return []
            folders = [escaped(path[:-1]) for path in installed if path.endswith("/")]
            pruning = [word for folder in folders[:50] for word in ("-path", f"./{folder}", "-prune", "-o")]
            command = [_FIND, ".", *pruning, "!", "-name", ".", "-cnewer", str(self._stamp), "-print0", "-prune"]
            found = subprocess.run(command, cwd=self._root, env={}, capture_output=True, check=True, process_group=0)
        except (OSError, subprocess.CalledProcessError):
            return []
        finally:
            self._stamp.unlink(missing_ok=True)
        paths = [path[2:] for path in os.fsdecode(found.stdout).split("\0")[:-1] if not is_kept(path[2:])]
        return paths if len(paths) <= _MOST else []
