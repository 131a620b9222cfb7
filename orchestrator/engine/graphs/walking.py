"""Running a graph. Values travel along its edges, so nothing depends on which branch finishes first."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.core.errors import OrchestratorError, ParallelFailed
from orchestrator.engine.context import Context
from orchestrator.engine.fanout import fan_out
from orchestrator.engine.graphs.children import check_children
from orchestrator.engine.graphs.expressions import Names, evaluate
from orchestrator.engine.graphs.graph import Graph, Node
from orchestrator.engine.graphs.structure import Part, arrange
from orchestrator.engine.graphs.visiting import Visit, Visitor
from orchestrator.engine.scopes import last_answer
from orchestrator.engine.workflow import Workflow

Seen = Mapping[str, Visit]  # the latest visit to each node on the ways that led somewhere


def as_workflow(graph: Graph, name: str) -> Workflow:
    inputs = {name: each.input for name, each in graph.inputs.items()}

    async def run(ctx: Context, /, **given: Any) -> Any:
        if not ctx._replay.runtime.journal.calls:  # a run that has begun is never held to a newer check
            check_children(ctx._source)
        return await _Walk(ctx, graph, {name: given.get(name, each.default) for name, each in inputs.items()}).run()

    run.__name__, run.__doc__ = name, graph.description
    workflow: Workflow = Workflow(run)
    workflow.inputs = inputs
    return workflow


class _Walk:
    def __init__(self, ctx: Context, graph: Graph, inputs: Mapping[str, Any]) -> None:
        self._ctx = ctx
        self._graph = graph
        self._inputs = inputs
        self._due: dict[str, Seen] = {graph.start: {}}  # the nodes that a branch has come to
        self._latest: dict[str, Visit] = {}
        self._visits: Counter[str] = Counter()
        self._errors: dict[str, Exception] = {}

    async def run(self) -> Any:
        graph = self._graph
        await self._run_parts(arrange(graph.edges, graph.start))
        if errors := [self._errors[name] for name in graph.nodes if name in self._errors]:
            raise errors[0] if len(errors) == 1 else ParallelFailed(errors, len(graph.nodes))
        if graph.output is not None:
            return evaluate(graph.output, self._names(self._latest))
        visits = {name: self._latest[name].fields for name in graph.nodes if name in self._latest}
        return {name: fields["output"] for name, fields in visits.items() if "output" in fields}

    async def _run_parts(self, parts: Sequence[Part]) -> bool:
        """False if a node failed. What follows it is left out, and the other branches finish."""
        over = {part.head: asyncio.Event() for part in parts}
        heads = {name: part.head for part in parts for name in part.members}
        sound: set[str] = set()

        async def run_part(part: Part) -> None:
            try:
                before = {heads[name] for name in part.waits_for}
                for head in before:
                    await over[head].wait()
                last_answer.set(time.monotonic())
                if before <= sound and await self._run_part(part):
                    sound.add(part.head)
            finally:
                over[part.head].set()

        # Each part gets a scope of its own, and again in each round of a loop around it.
        await fan_out(parts, run_part, len(parts) + 1, settled=False)
        return len(sound) == len(parts)

    async def _run_part(self, part: Part) -> bool:
        if part.body:
            while not part.members.isdisjoint(self._due):
                if not await self._run_parts(part.body):
                    return False
        elif part.head in self._due:
            try:
                # A loop's head that sends the run back to itself is due again only in the next round.
                await self._visit(self._graph.nodes[part.head], self._due.pop(part.head))
            except Exception as error:
                self._errors[part.head] = error
                return False
        return True

    async def _visit(self, node: Node, seen: Seen) -> None:
        if self._visits[node.name] == node.max_visits:
            place = node.places["max_visits"]
            raise OrchestratorError(f"{place}: '{node.name}' is due again, but its max_visits is {node.max_visits}.")
        self._visits[node.name] += 1
        visitor = Visitor(self._ctx, node, self._visits[node.name], seen.get(node.after.text) if node.after else None)
        visit = self._latest[node.name] = await visitor.visit(self._names(seen))
        seen = {**seen, node.name: visit}
        if visit.error and node.otherwise is None:
            raise visit.error
        names = self._names(seen)
        taken = (each.targets for each in node.branches if not each.condition or evaluate(each.condition, names))
        for target in (node.otherwise or []) if visit.error else next(taken, []):
            both = [*self._due.get(target.text, {}).items(), *seen.items()]
            self._due[target.text] = dict(sorted(both, key=lambda entry: entry[1].number))

    def _names(self, seen: Seen) -> Names:
        nodes = {name: {"visits": 0} for name in self._graph.nodes}
        nodes |= {name: {**visit.fields, "visits": visit.number} for name, visit in seen.items()}
        return {"inputs": self._inputs, "nodes": nodes}
