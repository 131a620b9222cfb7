"""Where in the workflow a call is made, which tells identical calls apart."""

from collections import Counter
from contextvars import ContextVar


class Scope:
    """The workflow itself, or one item of a `parallel` or `pipeline` inside another scope."""

    def __init__(self, path: tuple[int, ...] = ()) -> None:
        self.path = path
        self._seen: Counter[str] = Counter()

    def count(self, what: str) -> int:
        """How often this has come before, here."""
        self._seen[what] += 1
        return self._seen[what] - 1

    def position(self, what: str) -> str:
        return f"{'.'.join(map(str, self.path))}#{self.count(what)}"


current_scope: ContextVar[Scope] = ContextVar("scope")
current_phase: ContextVar[str] = ContextVar("phase", default="")
last_answer: ContextVar[float] = ContextVar("last_answer")  # when this branch last heard from the engine
