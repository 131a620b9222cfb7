"""The read tool."""

import os
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

from orchestrator.agents.tools.tool import MAX_OUTPUT, ToolError, Workspace, listing
from orchestrator.config.prompts import render

MAX_FILE_BYTES = 512 * 2**20
MAX_LINE = 2000


def read(workspace: Workspace, path: str, offset: int = 1, limit: int = 2000) -> str:
    target = workspace.resolve(path)
    if target.is_dir():
        names = sorted(entry.name + "/" * entry.is_dir() for entry in os.scandir(target) if entry.name != ".git")
        return listing(names, 1000) if names else render("empty")
    size = target.stat().st_size
    if not target.is_file():
        raise ToolError("not_a_file", path=path)
    if size > MAX_FILE_BYTES:
        raise ToolError("too_large", path=path, size=size)
    first = max(offset, 1)
    shown: list[str] = []
    room = MAX_OUTPUT
    with target.open("rb") as file:
        if b"\0" in file.read(8000):
            raise ToolError("binary", path=path, size=size)
        file.seek(0)
        lines = _lines(file)
        skipped = sum(1 for _ in islice(lines, min(first - 1, size)))
        for number, line in enumerate(lines, first):
            row = f"{number}\t{line}"
            if len(shown) >= max(limit, 1) or (room := room - len(row) - 1) < 0:
                shown.append(render("more_lines", next=number))
                break
            shown.append(row)
    if size and not shown:
        raise ToolError("past_end", path=path, lines=skipped)
    return "\n".join(shown) or render("empty")


def _lines(file: BinaryIO) -> Iterator[str]:
    """Each line, cut to a length, without ever holding a long one."""
    while line := file.readline(MAX_LINE):
        rest, cut = line, False
        while not rest.endswith(b"\n") and (rest := file.readline(2**16)):
            cut = cut or bool(rest.strip(b"\r\n"))
        yield line.decode(errors="replace").rstrip("\r\n") + (render("line_cut") if cut else "")
