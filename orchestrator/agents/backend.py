"""The seam between a call and whatever continues its conversation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from orchestrator.agents.workspace import Workspace
from orchestrator.core.conversation import Conversation, Message, ToolCall

Effect = Literal["reads", "writes", "runs"]
FINAL_ANSWER = "final_answer"


@dataclass(frozen=True)
class Answer:
    text: str
    submitted: ToolCall | None = None  # the call of final_answer, whose result is the caller's to give


class Handle(Protocol):
    """What a back end may do. Every method that adds to the conversation stores it first."""

    conversation: Conversation
    tools: Sequence[str]

    async def ask(self) -> Message:
        """The model's next reply. It waits out limits and retries, and makes room in the context window."""

    def record(self, message: Message) -> None: ...

    async def was_cut_off(self, effect: Effect) -> bool:
        """Whether the next tool call began in an earlier process and may have had an effect."""

    async def begin_tool(self, name: str, subject: str, effect: Effect) -> Workspace: ...

    async def snapshot(self, paths: Sequence[str] | None) -> str:
        """Save the files, scanning for changes when `paths` is None, and return the id of their tree."""


class Backend(Protocol):
    async def __call__(self, handle: Handle) -> Answer:
        """Continue the conversation from wherever it stands, until the model ends its turn."""


def describe_problems(errors: Sequence[Any]) -> str:
    """pydantic's errors, one on a line."""
    return "\n".join(f"- {'.'.join(map(str, e['loc'])) or 'the value'}: {e['msg']}" for e in errors[:20])
