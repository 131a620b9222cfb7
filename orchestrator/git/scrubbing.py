"""Undoing what a command can do to a folder and git cannot see."""

import os
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def remove_tree(path: Path) -> None:
    """Remove whatever is there, folders that a build made read-only included."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        remove_oddities(path, 0o700, lambda _: False)
        shutil.rmtree(path)


def remove_empty_parents(root: Path, relative: Path) -> None:
    with suppress(OSError):
        for folder in relative.parents[:-1]:
            (root / folder).rmdir()


def remove_oddities(root: Path, folder_mode: int, is_kept: Callable[[str], bool]) -> None:
    """Put folders' modes back, and delete nested git directories, special files, and files with odd modes or links.

    Git then restores the tracked ones among them.
    """
    file_modes = (stat.S_IFREG | folder_mode & 0o777, stat.S_IFREG | folder_mode & 0o666)
    pending = [("", root.stat().st_mode)]
    while pending:
        folder, mode = pending.pop()
        if stat.S_IMODE(mode) != folder_mode:
            os.chmod(root / folder, folder_mode)
        with os.scandir(f"{root}/{folder}") as entries:
            for entry in entries:
                found = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(found.st_mode) and entry.name != ".git":
                    if not is_kept(f"{folder}{entry.name}/"):
                        pending.append((f"{folder}{entry.name}/", found.st_mode))
                    continue
                plain = stat.S_ISLNK(found.st_mode) or (found.st_mode in file_modes and found.st_nlink == 1)
                if (not plain or entry.name == ".git") and not is_kept(folder + entry.name):
                    if stat.S_ISDIR(found.st_mode):
                        remove_oddities(Path(entry.path), 0o700, lambda _: False)
                    remove_tree(Path(entry.path))
