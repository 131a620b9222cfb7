"""What was put into a worktree to make it usable, and so is no part of any change."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Provisions:
    copied: list[str] = field(default_factory=list)  # from the user's checkout
    all_copied: bool = False
    made: list[str] = field(default_factory=list)  # by the setup, and not ignored
    keep: list[str] = field(default_factory=list)  # the patterns in force, for whoever looks at it later
    by_agent: list[str] = field(default_factory=list)  # ignored paths that the present agent's commands made
    setup: str | None = None  # digest of the setup that last succeeded here, with its inputs
    kept: list[str] | None = None  # all that it left, if `keep` covers it all; else None

    @classmethod
    def of(cls, slot: Path) -> "Provisions":
        try:
            return cls(**json.loads((slot / "provisions").read_text()))
        except (FileNotFoundError, ValueError):
            return cls()

    def save(self, slot: Path) -> None:
        # Durably, since without this list a snapshot could take in a copied secret.
        with open(slot / "provisions.draft", "w") as file:
            json.dump(vars(self), file)
            file.flush()
            os.fsync(file.fileno())
        (slot / "provisions.draft").replace(slot / "provisions")

    def after_reset(self, root: Path) -> "Provisions":
        """A setup still stands only if all that it left is still there."""
        stands = self.kept is not None and all(os.path.lexists(root / path) for path in self.kept)
        return Provisions(setup=self.setup, kept=self.kept) if stands else Provisions()
