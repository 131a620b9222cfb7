"""Durable steps against LangGraph and DBOS. Each rival syncs SQLite to the disk at every step."""

import itertools
import sys
from functools import partial

from bench_kit import ROOT, Bench

STEPS = 2000
WORKFLOW = """
from orchestrator import workflow

def add(total: int) -> int:
    return total + 1

async def add_async(total: int) -> int:
    return total + 1

@workflow
async def steps(ctx, count: int, kind: str):
    total = 0
    for _ in range(count):
        total = await ctx.step("add", add if kind == "sync" else add_async, total)
    return total
"""


def measure(bench: Bench) -> None:
    print("\nDurable steps, one after another")
    (flow := bench.folder / "steps.py").write_text(WORKFLOW)
    fresh = (f"steps-{number}" for number in itertools.count())

    def counted(count: int, seconds: float, output: str) -> float:
        return seconds if int(output) == count else sys.exit(f"Expected {count} steps, and got {output}")

    def ours(count: int, kind: str) -> float:
        bench.use_home(next(fresh))
        return counted(
            count, *bench.timed("-m", "orchestrator", "run", flow, count, "-i", f"kind={kind}", cwd=bench.small)
        )

    def peer(count: int, name: str) -> float:
        script = ROOT / f"scripts/peers/{name}_steps.py"
        return counted(count, *bench.timed(script, count, bench.folder / next(fresh), peer=True))

    rivals = {"async": ours, "sync": ours, "langgraph": peer, "dbos": peer, "sqlite": peer}
    cases = [*itertools.product((1, STEPS), rivals), (10 * STEPS, "async"), (10 * STEPS, "sync")]
    times = dict(zip(cases, bench.medians(*(partial(rivals[case[1]], *case) for case in cases)), strict=True))
    whole = {name: times[STEPS, name] for name in rivals}
    step = {name: (whole[name] - times[1, name]) / (STEPS - 1) * 1000 for name in rivals}
    for name in rivals:
        print(f"{name:10} {STEPS:,} steps: {whole[name]:.2f} s; one more: {step[name]:.2f} ms")
    for kind in ("async", "sync"):
        for name in ("langgraph", "dbos"):
            print(
                f"{kind} against {name}: {whole[name] / whole[kind]:.1f}x whole, {step[name] / step[kind]:.1f}x a step"
            )
        print(f"ten times the {kind} steps take {times[10 * STEPS, kind] / whole[kind]:.1f}x as long")
