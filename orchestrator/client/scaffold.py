"""The files that `init` writes."""

import json
from pathlib import Path

from orchestrator.config import trust
from orchestrator.config.folders import Folders
from orchestrator.config.settings import REPO_FILE, read_layer
from orchestrator.engine.discovery import REPO_FOLDER

# The first file that is there decides.
_CHECKS = {
    "uv.lock": "uv run pytest -q",
    "poetry.lock": "poetry run pytest -q",
    "pyproject.toml": "python3 -m pytest -q",
    "setup.py": "python3 -m pytest -q",
    "pnpm-lock.yaml": "pnpm test",
    "yarn.lock": "yarn test",
    "package.json": "npm test",
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
}

_CONFIG = """\
# The command that proves a change. `run task` uses it, and workflows have it as ctx.check.
{check}

# With ANTHROPIC_API_KEY or OPENAI_API_KEY set, the profiles small, medium and big need no entry.
# [profiles.medium]
# model = "anthropic/claude-sonnet-5-6"
# effort = "medium"
"""

_WORKFLOW = '''\
from orchestrator import Context, workflow


@workflow
async def each(ctx: Context, instruction: str, files: list[str]) -> list[str]:
    """Carry out an instruction on each file, side by side, and merge the changes."""
    ctx.phase("Work")
    results = await ctx.parallel(
        ctx.agent(f"In {file}: {instruction}", label=file, isolation="worktree", check=ctx.check) for file in files
    )
    ctx.phase("Merge")
    for result in results:
        await ctx.merge(result.change, check=ctx.check)
    return [result.output for result in results]
'''


def scaffold(folders: Folders, root: Path) -> list[Path]:
    """The repository is trusted only if all that needs trust is what was just written."""
    check = next((command for name, command in _CHECKS.items() if (root / name).exists()), None)
    config, workflows = root / REPO_FILE, root / REPO_FOLDER
    has_workflows = any(workflows.glob("*.py"))
    foreign = trust.guarded(read_layer(config).data) or (has_workflows and not trust.is_trusted(folders, root))
    files = {} if has_workflows else {workflows / "each.py": _WORKFLOW}
    if not config.exists():
        files[config] = _CONFIG.format(check=f"check = {json.dumps(check)}" if check else '# check = "make test"')
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    if not foreign:
        trust.grant(folders, root, read_layer(config).data)
    return sorted(files)
