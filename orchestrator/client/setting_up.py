"""Workflows, trust and configuration."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.client.looking import Looking

if TYPE_CHECKING:
    from orchestrator.client.doctor import Diagnosis
    from orchestrator.engine.discovery import Listed
    from orchestrator.engine.workflow import Workflow


class SettingUp(Looking):
    def workflows(self) -> Sequence[Listed]:
        """The workflows that have a name here. None is imported."""
        from orchestrator.engine.discovery import named_workflows

        return sorted(named_workflows(self.folders, self._root).values(), key=lambda listed: listed.name)

    @contextmanager
    def load_workflow(self, name: str) -> Iterator[Workflow]:
        from orchestrator.engine.discovery import find_source

        with find_source(name, self.path, self.folders, self._root).loaded() as workflow:
            yield workflow

    def trust(self, repo: str | None = None) -> dict[str, Any]:
        """Let this repository's workflows and settings run. Returns the settings that needed it."""
        from orchestrator.config import settings, trust

        root = Path(repo) if repo else self._require_repository().root
        data = settings.read_layer(root / settings.REPO_FILE).data
        trust.grant(self.folders, root, data)
        return trust.guarded(data)

    def distrust(self) -> None:
        from orchestrator.config import trust

        trust.revoke(self.folders, self._require_repository().root)

    def choose_payer(self, provider: str) -> None:
        """Remember, in the user's config, whose models the standard profiles use."""
        from orchestrator.config.settings import remember_payer

        remember_payer(self.folders, provider)

    def init(self) -> Sequence[Path]:
        """Write a config and a first workflow where there is none. Returns the files written."""
        from orchestrator.client.scaffold import scaffold

        return scaffold(self.folders, self._require_repository().root)

    def doctor(self) -> Diagnosis:
        from orchestrator.client.doctor import diagnose

        return diagnose(self._host, self._root)

    @property
    def _root(self) -> Path | None:
        return self.repository.root if self.repository else None
