"""An agent call's conversation: the handle through which a back end continues it."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.agents import compaction
from orchestrator.agents.backend import FINAL_ANSWER, Effect
from orchestrator.agents.tools import TOOLS
from orchestrator.agents.workspace import MAX_OUTPUT, Workspace
from orchestrator.calls.call import Call
from orchestrator.calls.placement import Placement
from orchestrator.calls.requests import Overflow, Prompt, Requester
from orchestrator.config.profiles import Model
from orchestrator.config.prompts import render, table
from orchestrator.core.conversation import Conversation, Entry, Message, Segment, ToolSpec
from orchestrator.core.errors import CallFailed
from orchestrator.core.events import Logged, ToolBegan
from orchestrator.core.specs import AgentSpec, Command
from orchestrator.core.tasks import off_loop
from orchestrator.core.text import command_line, redact, shorten
from orchestrator.git.mirror import Mirror
from orchestrator.process.shell import Finished
from orchestrator.providers.tokens import Size
from orchestrator.store.store import Store

INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")
MAX_INSTRUCTIONS = 40_000
FULL = 0.85  # of the window, with the room for a reply counted in


class Dialogue:
    def __init__(self, call: Call, place: Placement, spec: AgentSpec) -> None:
        self.tools: Sequence[str] = spec.tools
        self._call = call
        self._place = place
        self._spec = spec
        self._journal = call.journal
        self._requester = Requester(call, spec, place)
        self._task = render("task.md", prompt=spec.prompt, protect=spec.protect, check=command_line(spec.check or ""))
        self._interrupted = call.record.doing == "tool"
        self.conversation = Conversation()

    async def open(self) -> None:
        """Wait for admission, and only then load the conversation: most of a wide run's calls are waiting."""
        store, call = self._journal.store, self._call
        if call.record.model:
            # It may need no further request, so it does not wait at a gate yet.
            await call.hold(call.runtime.agent_slots)
            call.mark_running()
        else:
            model = await self._requester.admit("")
        own = store.entries(self._journal.run.id, call.id)
        self.conversation = Conversation([*self._inherited(store, self._spec.after), *own])
        if own:
            return
        segment = await self._segment(model)
        with self._journal.writing():
            for pending in self.conversation.unanswered:
                self.record(Message("tool", render("answer_accepted"), call_id=pending.id))
            # An inherited conversation keeps its signed reasoning and its cache for as long as this is unchanged.
            if replace(self.conversation.segment, carries=True) != segment:
                self._add(segment)
                self._requester.announce(model, None)
            self.record(Message("user", self._task))

    def record(self, message: Message) -> None:
        self._interrupted = False
        text = redact(message.text, self._call.runtime.secrets)
        message = replace(message, text=text.encode(errors="replace").decode())
        with self._journal.writing():
            self._add(message)
            if self._call.record.doing == "tool":
                self._call.update(doing=None)

    def object_to(self, text: str, **counts: int) -> None:
        """Send the model back to work: through its final_answer, if that is how it finished."""
        pending = self.conversation.unanswered
        with self._journal.writing():
            self.record(
                Message("tool", text, call_id=pending[0].id, is_error=True) if pending else Message("user", text)
            )
            self._call.count(**counts)

    async def ask(self) -> Message:
        if self._call.tally.turns >= self._spec.max_turns:
            raise CallFailed(f"it did not finish within {self._spec.max_turns} turns")
        overflow: str | None = None
        while True:
            model = await self._requester.admit(self.conversation.segment.model)
            segment, messages = self.conversation.segment, self.conversation.messages
            if str(model) != segment.model:
                with self._journal.writing():
                    self._add(replace(segment, model=str(model), carries=True))
                    self._requester.announce(model, segment.model)
                continue
            prompt = Prompt(segment.system, segment.tools, messages)
            if overflow or (len(messages) > 1 and await self._is_full(model, prompt)):
                if len(messages) == 1 and self._requester.drop(model, str(overflow)):
                    overflow = None
                    continue
                if len(messages) == 1:
                    raise CallFailed(f"the prompt is too long for {model}: {overflow}")
                if await self._compact(model, refused=bool(overflow)):
                    overflow = None
                continue
            try:
                if reply := await self._requester.send(model, prompt, self._keep):
                    return reply
            except Overflow as error:
                overflow = str(error)

    async def was_cut_off(self, effect: Effect) -> bool:
        if not self._interrupted or effect == "reads":
            return False
        if effect == "runs":
            return True
        # A file is replaced in one step: if none differs from what the conversation knows, the call had not begun.
        return self._journal.store.last_snapshot(self._journal.run.id, self._call.id) != self._place.commit

    async def begin_tool(self, name: str, subject: str, effect: Effect) -> Workspace:
        if effect == "runs":
            await self._call.park(self._call.past_until)
        worktree = await self._place.files(for_commands=effect == "runs")
        with self._journal.writing():
            self._call.update(touched=True, doing="tool" if effect == "writes" else None)
            self._journal.emit(ToolBegan(self._call.id, name, subject))
        return Workspace(worktree, self._place.temp, self._run)

    async def _run(self, command: Command, timeout: float) -> Finished:
        self._call.heed_stop()
        self._call.update(doing="tool")
        return await self._place.run(command, timeout, MAX_OUTPUT)

    async def snapshot(self, paths: Sequence[str] | None) -> str:
        commit = await self._place.snapshot(paths)
        # A snapshot has just looked this tree up, so no git runs.
        return "" if self._spec.read_only else self._call.runtime.mirror.tree(commit)

    def _add(self, entry: Entry) -> None:
        self._journal.add_entry(self._call.id, entry)
        self.conversation.add(entry)

    def _keep(self, reply: Message) -> None:
        self._add(reply)
        self._call.count(turns=1)

    def _inherited(self, store: Store, after: str | None) -> list[Entry]:
        entries: list[Entry] = []
        while after:
            entries[:0] = store.entries(self._journal.run.id, after)
            spec = self._journal.calls[after].spec
            after = spec.after if isinstance(spec, AgentSpec) else None
        return entries

    async def _segment(self, model: Model) -> Segment:
        """The system prompt and the tools. They name no path, date or id, so that agents share a cached prefix."""
        runtime, spec = self._call.runtime, self._spec
        async with runtime.reading_instructions:
            if runtime.instructions is None:
                runtime.instructions = await off_loop(_instructions, runtime.mirror, self._journal.run.base)
        file, instructions = runtime.instructions
        values = {"read_only": spec.read_only, "schema": spec.schema is not None, "extra": spec.system}
        system = render(
            "system.md", instructions_file=file, instructions=redact(instructions, runtime.secrets), **values
        )
        tools = [TOOLS[name].spec for name in spec.tools]
        if spec.schema is not None:
            tools.append(ToolSpec(FINAL_ANSWER, table("tools")[FINAL_ANSWER]["about"], spec.schema))
        return Segment(str(model), system, tuple(tools))

    async def _is_full(self, model: Model, prompt: Prompt) -> bool:
        if any(message.stop == "overflow" for message in prompt.messages[-2:]):
            return True
        terms = await self._call.runtime.connections.terms(model)
        if terms.window is None:
            return False
        room = terms.window * FULL - min(terms.max_output, terms.window // 4)
        if (size := prompt.size).bound <= room or await off_loop(size.estimate) <= room:
            return False
        # The task itself stays, so compacting helps only if there is much beside it.
        return Size.of("", (), [replace(m, context_tokens=0) for m in prompt.messages[1:]]).guess > terms.window / 8

    async def _compact(self, model: Model, *, refused: bool) -> bool:
        """Start a segment from a summary. False when the call must be admitted anew first."""
        segment, messages = self.conversation.segment, self.conversation.messages
        window = (await self._call.runtime.connections.terms(model)).window
        limit = min(compaction.LONGEST_TRANSCRIPT, window or compaction.LONGEST_TRANSCRIPT)
        if refused:
            limit = min(limit, max(len(compaction.transcript(messages, limit)) // 2, compaction.SHORTEST_TRANSCRIPT))

        def keep(reply: Message) -> None:
            summary = (reply.stop != "refusal" and reply.text.strip()) or compaction.transcript(messages, limit // 2)
            self._add(replace(segment, carries=False))
            self._add(compaction.fresh_start(self._task, summary, messages, limit))
            self._journal.emit(Logged("compacted its conversation", self._call.id))

        while True:
            prompt = Prompt(render("summarise.md"), (), [Message("user", compaction.transcript(messages, limit))])
            try:
                return await self._requester.send(model, prompt, keep) is not None
            except Overflow as error:
                if (limit := limit // 2) < compaction.SHORTEST_TRANSCRIPT:
                    if self._requester.drop(model, str(error)):
                        return True
                    raise CallFailed(f"{model} refuses even a summary as too long: {error}") from None


def _instructions(mirror: Mirror, base: str) -> tuple[str, str]:
    """From the run's base, so that no agent can instruct the next."""
    for name in INSTRUCTION_FILES:
        if content := mirror.read(base, name):
            text = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip()
            return name, shorten(text, MAX_INSTRUCTIONS)
    return "", ""
