from pydantic import BaseModel

from orchestrator import Context, workflow


class Review(BaseModel):
    problems: list[str]


@workflow
async def port_tests(ctx: Context, files: list[str]) -> Review:
    """Port test files from unittest to pytest."""
    ctx.phase("Port")
    ports = await ctx.parallel(
        ctx.agent(f"Port {file} to pytest.", label=file, isolation="worktree", check=["pytest", file]) for file in files
    )
    await ctx.parallel(ctx.merge(port.change, check="pytest -q") for port in ports)
    ctx.phase("Review")
    review = await ctx.agent("Review the ported tests.", read_only=True, profile="big", schema=Review)
    return review.output
