"""The bash tool."""

from orchestrator.agents.tools.tool import MAX_OUTPUT, TEMP, ToolError, Workspace
from orchestrator.config.prompts import render

LONGEST_TIMEOUT = 3600


async def bash(workspace: Workspace, command: str, timeout: float = 300) -> str:
    finished = await workspace.run(command, min(timeout, LONGEST_TIMEOUT) if timeout > 0 else LONGEST_TIMEOUT)
    output, whole = finished.output(MAX_OUTPUT)
    parts = [output.rstrip("\n"), "" if whole else render("output_cut", path=TEMP + finished.log.name)]
    text = "\n".join(filter(None, [*parts, f"[{finished.verdict}]"]))
    if not finished.ok:
        raise ToolError(None, text=text)
    return text
