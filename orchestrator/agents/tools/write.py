"""The write tool."""

from orchestrator.agents.workspace import Workspace
from orchestrator.config.prompts import render


def write(workspace: Workspace, path: str, content: str) -> str:
    workspace.put(path, content.encode())
    return render("written", path=path)
