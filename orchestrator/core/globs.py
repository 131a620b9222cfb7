"""Globs, which everywhere mean what they mean in .gitignore, with {a,b} added."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice


def matcher(globs: Iterable[str]) -> Callable[[str], bool]:
    """Raises ValueError for a glob that is not valid."""
    from pathspec import GitIgnoreSpec

    anchored = (re.sub(r"^\./", "/", glob) for glob in globs)
    return GitIgnoreSpec.from_lines(line for glob in anchored for line in islice(_expand(glob), 1000)).match_file


def escaped(path: str) -> str:
    """As a glob that matches only itself."""
    return re.sub(r"([\\*?\[ ])", r"\\\1", path)


def _expand(glob: str) -> Iterator[str]:
    if braces := re.search(r"(?<!\\)\{([^{}]*,[^{}]*)\}", glob):
        for choice in braces[1].split(","):
            yield from _expand(glob[: braces.start()] + choice + glob[braces.end() :])
    else:
        yield glob
