"""Steps that are recorded, but that no replay asks for: undos, and those of extensions' hooks."""

import asyncio
from typing import Literal

from orchestrator.calls.call import Objects
from orchestrator.calls.execute import execute
from orchestrator.calls.runtime import Runtime
from orchestrator.core.records import CallRecord
from orchestrator.core.specs import StepSpec
from orchestrator.engine.revisions import reopen


class Asides:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._known = {(call.ask, call.position): call.id for call in runtime.journal.calls.values() if call.is_aside}

    def find(self, kind: str, position: str) -> CallRecord | None:
        return self._runtime.journal.calls.get(self._known.get((kind, position), ""))

    async def run(
        self, kind: Literal["undo", "hook"], position: str, spec: StepSpec, label: str, phase: str, objects: Objects
    ) -> CallRecord:
        """Unless the one at that position has completed."""
        journal, earlier = self._runtime.journal, self.find(kind, position)
        if earlier and earlier.state == "completed":
            return earlier
        if earlier:
            reopen(journal, call := earlier.id, "goes on: it had not succeeded")
        else:
            call = journal.add_call(spec, ask=kind, position=position, label=label, phase=phase)
            self._known[kind, position] = call
        with self._runtime.parking.working():
            await asyncio.create_task(execute(self._runtime, call, (), objects))
        return journal.calls[call]
