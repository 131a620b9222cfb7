"""The find tool."""

from orchestrator.agents.tools.tool import listing
from orchestrator.agents.workspace import Workspace
from orchestrator.core.globs import matcher

MAX_FILES = 500


def find(workspace: Workspace, glob: str) -> str:
    files = workspace.worktree.git.paths("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return listing(sorted(filter(matcher([glob]), files)), MAX_FILES)
