"""Running one command in a session of its own, with its output in a file."""

import asyncio
import os
import shutil
import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from orchestrator.core.specs import Command
from orchestrator.core.tasks import off_loop
from orchestrator.process.trees import MARK_VARIABLE, Tree, end_trees

MAX_OUTPUT_BYTES = 256 * 2**20
# The command starts only when told to, after its pid is on record, so that a crash leaves no process unknown.
_HELD = ("/bin/sh", "-c", 'read _ && exec "$@" </dev/null', "sh")


@dataclass(frozen=True)
class Finished:
    exit_code: int
    log: Path
    stopped: str | None = None  # why it was ended, if it did not end by itself

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.stopped

    @property
    def verdict(self) -> str:
        if self.stopped:
            return self.stopped
        names = {number.value: number.name for number in signal.Signals}
        if self.exit_code < 0:
            return f"killed by {names.get(-self.exit_code, f'signal {-self.exit_code}')}"
        # A shell reports a child that a signal killed as 128 plus its number.
        name = names.get(self.exit_code - 128)
        return f"exit {self.exit_code}" + (f", killed by {name}" if name else "")

    def output(self, limit: int) -> tuple[str, bool]:
        """At most `limit` bytes from both ends of the output, and whether that is all of it."""
        if not self.log.is_file():
            return "", True
        size = self.log.stat().st_size
        with self.log.open("rb") as file:
            if size <= limit:
                return file.read(limit).decode(errors="replace"), True
            head = file.read(limit // 3)
            file.seek(size - (limit - len(head)))
            tail = file.read(limit - len(head))
        gap = f"\n[… {size - limit:,} bytes left out …]\n"
        return head.decode(errors="replace") + gap + tail.decode(errors="replace"), False


async def run_command(
    command: Command,
    *,
    cwd: Path,
    env: Mapping[str, str],
    log: Path,
    timeout: float | None,
    on_start: Callable[[Tree], None],
) -> Finished:
    """What the command leaves in the background goes on, until the caller ends the tree given to `on_start`."""
    argv = (
        (shutil.which("bash", path=env.get("PATH")) or "/bin/sh", "-c", command)
        if isinstance(command, str)
        else command
    )
    mark = os.urandom(8).hex()
    log.parent.mkdir(exist_ok=True)
    with log.open("wb") as output:
        try:
            process = await asyncio.create_subprocess_exec(
                *_HELD,
                *argv,
                cwd=cwd,
                env={**env, MARK_VARIABLE: mark},
                stdin=asyncio.subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            return Finished(126, log, f"could not start: {error}")
        assert process.stdin
        tree = Tree(process.pid, psutil.Process(process.pid).create_time(), mark)
        exited = asyncio.ensure_future(process.wait())
        stopped = None
        try:
            on_start(tree)
            process.stdin.write(b"\n")
            process.stdin.close()
            deadline = time.monotonic() + (timeout or float("inf"))
            while not stopped and not (await asyncio.wait([exited], timeout=min(0.1, timeout or 1)))[0]:
                if time.monotonic() >= deadline:
                    stopped = f"timed out after {timeout:g} s"
                elif os.fstat(output.fileno()).st_size > MAX_OUTPUT_BYTES:
                    stopped = f"stopped for printing more than {MAX_OUTPUT_BYTES // 2**20} MiB"
        finally:
            process.stdin.close()
            if not exited.done():
                await off_loop(end_trees, [tree], watched=True)
                await exited
    return Finished(exited.result(), log, stopped)
