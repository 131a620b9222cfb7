"""Isolated agents against the plain script."""

from bench_kit import Bench

from orchestrator.testing import APIS


def measure(bench: Bench) -> None:
    print("\nIsolated two-turn agents, 8 at a time\nagents  plain script   warm pool        cold")
    bench.ours(16)
    for agents in (1, 16, 64):
        plain, warm, cold = bench.medians(
            lambda n=agents: bench.plain(n), lambda n=agents: bench.ours(n), lambda n=agents: bench.ours(n, cold=True)
        )
        print(f"{agents:6}  {plain:10.2f} s   {warm:5.2f} s {plain / warm:4.1f}x   {cold:5.2f} s {plain / cold:4.1f}x")
    plain, *times = bench.medians(lambda: bench.plain(16), *(lambda api=api: bench.ours(16, api) for api in APIS))
    for api, seconds in zip(APIS, times, strict=True):
        print(f"16 agents, warm, on {api}: {seconds:.2f} s, {plain / seconds:.1f}x")
