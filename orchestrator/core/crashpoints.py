"""Named moments at which a test can inject a crash."""

from collections.abc import Callable

observers: list[Callable[[str], None]] = []


def reached(name: str) -> None:
    for observer in observers:
        observer(name)
