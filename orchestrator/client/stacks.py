"""What `init` proposes for each kind of project."""

import os
import re
import shlex
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.config.files import read_text
from orchestrator.core.errors import UsageError


@dataclass(frozen=True)
class Stack:
    marker: str
    check: str
    setup: str = ""
    setup_inputs: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()


def _python(marker: str, setup: str, *inputs: str, writable: tuple[str, ...] = ()) -> Stack:
    """The worktree's .venv comes first on PATH, so the check needs no runner, and no network to sync it."""
    return Stack(marker, "python -m pytest -q", setup, ("pyproject.toml", *inputs), ("/.venv", "*.egg-info"), writable)


def _node(marker: str, tool: str, install: str, *writable: str) -> Stack:
    return Stack(marker, f"{tool} test", f"{tool} {install}", (marker, "package.json"), ("node_modules",), writable)


def _cache(name: str) -> str:
    base = "~/Library/Caches" if os.uname().sysname == "Darwin" and name != "uv" else "~/.cache"
    return f"{os.environ.get('XDG_CACHE_HOME') or base}/{name}"


def _pyproject(root: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(root / "pyproject.toml"))
    except (UsageError, tomllib.TOMLDecodeError):
        return {}


def _test_dependencies(data: dict[str, Any]) -> tuple[str | None, str | None]:
    """The extra and the dependency group that hold what a Python project's tests need."""
    tables = (data.get("project", {}).get("optional-dependencies", {}), data.get("dependency-groups", {}))
    extra, group = (
        next((name for name in ("test", "tests", "testing", "dev") if name in each), None) for each in tables
    )
    return extra, group


def find_stacks(root: Path) -> list[Stack]:
    """At most one for each language: the first whose marker is there."""
    requirements = sorted(file.name for file in root.glob("*requirements*.txt"))
    installs = [f"-r {shlex.quote(name)}" for name in requirements]
    project = _pyproject(root)
    extra, group = _test_dependencies(project)
    if (root / "setup.py").exists() or project.keys() & {"project", "build-system"}:
        installs.append(f"-e '.[{extra}]'" if extra else "-e .")
    # Only a recent pip knows dependency groups.
    pip = "python3 -m venv .venv && " + ".venv/bin/pip install -U pip && " * bool(group)
    pip += f".venv/bin/pip install {' '.join(installs)}{f' --group {group}' * bool(group)} pytest"
    uv = "uv sync --frozen" + f" --extra {extra}" * bool(extra) + f" --group {group}" * bool(group)
    poetry = "python3 -m venv .venv && poetry install --compile"
    uv_cache = os.environ.get("UV_CACHE_DIR") or _cache("uv")
    languages = [
        [
            _python("uv.lock", uv, "uv.lock", writable=(uv_cache, "~/.local/share/uv/python")),
            _python("poetry.lock", poetry, "poetry.lock", writable=(_cache("pypoetry"),)),
            *(
                _python(name, pip, "setup.py", *requirements, writable=(_cache("pip"),))
                for name in ("pyproject.toml", "setup.py", *requirements)
            ),
        ],
        [
            _node("pnpm-lock.yaml", "pnpm", "install --frozen-lockfile", "~/.local/share/pnpm/store", _cache("pnpm")),
            _node("yarn.lock", "yarn", "install --frozen-lockfile", "~/.yarn/berry", _cache("yarn")),
            _node("package-lock.json", "npm", "ci", "~/.npm"),
            _node("package.json", "npm", "install --no-package-lock", "~/.npm"),
        ],
        [
            Stack(
                "Cargo.toml",
                "cargo test --offline",
                "cargo fetch",
                ("Cargo.lock", "Cargo.toml"),
                ("/target",),
                ("~/.cargo/registry", "~/.cargo/git"),
            )
        ],
        [
            Stack(
                "go.mod", "go test ./...", "go mod download", ("go.mod", "go.sum"), (), ("~/go/pkg", _cache("go-build"))
            )
        ],
    ]
    found = [next((stack for stack in stacks if (root / stack.marker).exists()), None) for stacks in languages]
    return [stack for stack in found if stack]


def mentions_database(root: Path) -> bool:
    manifests = ("pyproject.toml", "requirements.txt", "package.json", "Cargo.toml", "go.mod")
    texts = ((root / name).read_text(errors="replace") for name in manifests if (root / name).is_file())
    return any(re.search(r'psycopg|asyncpg|pg8000|"pg"|postgres|pgx', text) for text in texts)
