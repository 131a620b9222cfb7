"""The bash tool."""

from orchestrator.agents.workspace import TEMP, ToolError, Workspace
from orchestrator.config.prompts import render

LONGEST_TIMEOUT = 3600


async def bash(workspace: Workspace, command: str, timeout: float = 300) -> str:
    finished = await workspace.run(command, min(timeout, LONGEST_TIMEOUT) if timeout > 0 else LONGEST_TIMEOUT)
    rest = render("output_cut", path=TEMP + finished.rest) if finished.rest else ""
    text = "\n".join(filter(None, [finished.explained.rstrip("\n"), rest, f"[{finished.verdict}]"]))
    if not finished.ok:
        raise ToolError(None, text=text)
    return text
