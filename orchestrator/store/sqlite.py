"""The database of one machine."""

import os
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.core.errors import StoreError
from orchestrator.process.locks import locked
from orchestrator.store.database import Database
from orchestrator.store.migrations import MIGRATIONS


class Sqlite(Database):
    """It has one writer at a time, whatever the subject."""

    def __init__(self, path: Path | None) -> None:
        """Without a path, it is in memory."""
        super().__init__(str(path))
        try:
            self._connection = sqlite3.connect(path or ":memory:", 60, isolation_level=None, check_same_thread=False)
        except sqlite3.Error as error:
            raise StoreError(f"Cannot open {path}: {error}.") from error
        self._connection.row_factory = sqlite3.Row
        self._is_synced = False
        self._set_synced(True)
        if not path:
            self._migrate()
        elif self._applied() != set(MIGRATIONS):
            # Switching to WAL does not wait for other connections, so first openers take turns.
            with locked(path.with_suffix(".lock")):
                self.execute("PRAGMA journal_mode = WAL")
                self._migrate()

    def execute(self, sql: str, *values: Any) -> list[Any]:
        if not (self._is_synced or self.in_transaction or sql.startswith("SELECT")):
            self._set_synced(True)  # a write outside a transaction is always synced
        return super().execute(sql, *values)

    def sync(self) -> None:
        """What `synchronous = FULL` does at a commit: it syncs the log, on which SQLite holds no lock."""
        try:
            with open(f"{self._name}-wal", "rb") as log:
                getattr(os, "fdatasync", os.fsync)(log)
        except OSError as error:
            raise StoreError(f"Cannot use {self._name}: {error.strerror}.") from error

    def close(self) -> None:
        self._connection.close()

    def _execute(self, sql: str, values: Sequence[Any]) -> list[Any]:
        try:
            return self._connection.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise StoreError(f"Cannot use {self._name}: {error}.") from error

    def _begin(self, subject: str, synced: bool) -> None:
        if not self.in_transaction:
            self._set_synced(synced)
            self._execute("BEGIN IMMEDIATE", ())

    def _roll_back(self) -> None:
        self._connection.rollback()

    def _set_synced(self, synced: bool) -> None:
        if synced != self._is_synced:
            self._execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}", ())
            self._is_synced = synced

    def _has_migrations(self) -> bool:
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE name = 'migrations'"))
