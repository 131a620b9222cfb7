"""The built-in `task` workflow."""

from orchestrator import Context, workflow


@workflow
async def task(ctx: Context, prompt: str, check: str | None = None) -> str:
    """Give one agent one task, and hold its work to a check if there is one."""
    result = await ctx.agent(prompt, label="task", check=ctx.check if check is None else check or None)
    return result.output
