"""Our bare copy of a repository. Every commit and ref of a run lives here, never in the user's repository."""

import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.core.text import plural
from orchestrator.git.gateway import Git, nul_separated, version
from orchestrator.git.repository import Repository, Status
from orchestrator.process.locks import locked


@dataclass(frozen=True)
class Base:
    commit: str
    note: str


@dataclass(frozen=True)
class Stat:
    files: int
    added: int
    removed: int

    def __str__(self) -> str:
        return f"{plural(self.files, 'file')}, +{self.added} -{self.removed}"


class Mirror:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.git = Git(path, {"GIT_DIR": str(path)})
        self._trees: dict[str, str] = {}

    def pin(self, repository: Repository, ref: str | None, keep_as: str) -> Base:
        """Fix a run's base: exactly `ref`, or else HEAD with the uncommitted and untracked files."""
        version()
        status = Status(repository.resolve(ref), ref, [], []) if ref else repository.status()
        settings = repository.content_settings()
        with locked(self.path.with_suffix(".lock")):
            if not self.path.exists():
                self._clone(repository)
            self._carry_settings(repository, settings)
            if status.head:
                self._fetch(repository, status.head)
        note = f"{status.branch or 'detached HEAD'} at {status.head[:10]}" if status.head else "no commits yet"
        commit = status.head
        if dirty := len(status.changed) + len(status.untracked_now):
            note += f", plus {plural(dirty, 'uncommitted file')}"
        if dirty or not commit:
            commit = self._commit_checkout(repository, status, settings)
        self.keep(keep_as, commit)
        return Base(commit, note)

    def take(self, repository: Repository, ref: str) -> str:
        """The commit that `ref` names in the user's repository, brought here."""
        commit = repository.resolve(ref)
        with locked(self.path.with_suffix(".lock")):
            self._fetch(repository, commit)
        return commit

    def tree(self, commit: str) -> str:
        if commit not in self._trees:
            self._trees[commit] = self.git("rev-parse", "--verify", f"{commit}^{{tree}}")
        return self._trees[commit]

    def commit(self, tree: str, parents: Sequence[str], message: str) -> str:
        linked = [word for parent in dict.fromkeys(parents) for word in ("-p", parent)]
        commit = self.git("commit-tree", tree, *linked, "-m", message)
        self._trees[commit] = tree
        return commit

    def keep(self, name: str, commit: str) -> None:
        """Make a commit reachable. Each name has one writer, so a lock on it can only be left over from a crash."""
        ref = f"refs/orchestrator/{name}"
        if self.git.run("update-ref", ref, commit, ok=None).code:
            (self.path / f"{ref}.lock").unlink(missing_ok=True)
            self.git("update-ref", ref, commit)

    def files(self, base: str, commit: str) -> tuple[str, ...]:
        if base == commit:
            return ()
        return tuple(self.git.paths("diff-tree", "-r", "-z", "--name-only", "--no-renames", base, commit))

    def patch(self, base: str, commit: str, *, stat: bool = False) -> bytes:
        form = ("--stat",) if stat else ("-p", "--binary")
        return self.git.run("diff-tree", "-r", "-M", *form, base, commit).stdout

    def stat(self, base: str, commit: str) -> Stat:
        rows = [row.split("\t", 2) for row in self.git.paths("diff-tree", "-r", "-z", "--numstat", base, commit)]
        added, removed = (sum(int(row[column]) for row in rows if row[column] != "-") for column in (0, 1))
        return Stat(len(rows), added, removed)

    def read(self, commit: str, path: str) -> bytes | None:
        """A file of a commit, through any symlink that stays inside it."""
        asked = f"{commit}:{path}\n".encode()
        header, _, body = self.git.run("cat-file", "--batch", "--follow-symlinks", stdin=asked).stdout.partition(b"\n")
        return body[:-1] if header.split()[1:2] == [b"blob"] else None

    def _clone(self, repository: Repository) -> None:
        # Made aside and renamed, so that a mirror that exists is whole. A local clone hard-links the objects.
        draft = self.path.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        borrowed = ["--dissociate"] if (repository.common_dir / "objects/info/alternates").exists() else []
        options = ["--quiet", "--bare", "--template=", "--no-reject-shallow", "--config", "include.path=carried"]
        Git(self.path.parent, as_user=True)("clone", *options, *borrowed, str(repository.common_dir), str(draft))
        (draft / "info").mkdir(exist_ok=True)
        draft.rename(self.path)

    def _fetch(self, repository: Repository, commit: str) -> None:
        ref = f"refs/orchestrator/fetched/{commit}"
        if not (self.path / ref).exists():
            options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--update-shallow")
            replace(self.git, as_user=True)("fetch", *options, str(repository.common_dir), f"+{commit}:{ref}")

    def _carry_settings(self, repository: Repository, settings: dict[str, str]) -> None:
        # What a file system can represent is a fact about the user's disk, not ours.
        lines = [
            f"\t{name.removeprefix('core.')} = {json.dumps(value, ensure_ascii=False)}\n"
            for name, value in settings.items()
            if name not in ("core.filemode", "core.symlinks", "core.ignorecase")
        ]
        contents = {"carried": os.fsencode("".join(["[core]\n", *lines])), "origin": bytes(repository.root)}
        for name in ("info/exclude", "info/attributes"):
            source = repository.common_dir / name
            contents[name] = source.read_bytes() if source.is_file() else b""
        for name, content in contents.items():
            target = self.path / name
            if not target.exists() or target.read_bytes() != content:
                (self.path / "draft").write_bytes(content)
                (self.path / "draft").replace(target)

    def _commit_checkout(self, repository: Repository, status: Status, settings: dict[str, str]) -> str:
        with tempfile.TemporaryDirectory(dir=self.path) as scratch:
            env = {**self.git.env, "GIT_WORK_TREE": str(repository.root), "GIT_INDEX_FILE": f"{scratch}/index"}
            env["GIT_CONFIG_COUNT"] = str(len(settings))
            for number, (name, value) in enumerate(settings.items()):
                env |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
            git = Git(repository.root, env)
            git("read-tree", status.head or "--empty")
            present = {path for path in status.changed if _is_reachable(repository.root, path)}
            gone = [*status.untracked_now, *(path for path in status.changed if path not in present)]
            git("update-index", "--force-remove", "-z", "--stdin", stdin=nul_separated(gone))
            git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=nul_separated(sorted(present)))
            return self.commit(git("write-tree"), [status.head] if status.head else [], "Uncommitted work")


def _is_reachable(root: Path, path: str) -> bool:
    """False also when a folder on the way has become a symlink, which git refuses to look through."""
    file = root / path
    return os.path.lexists(file) and file.parent.resolve() == file.parent
