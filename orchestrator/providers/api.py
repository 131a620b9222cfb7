"""The seam between the engine and a model's API."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from orchestrator.config.profiles import Model
from orchestrator.core.conversation import Message, ToolSpec
from orchestrator.core.usage import Usage

Json = dict[str, Any]


@dataclass(frozen=True)
class Request:
    model: Model
    system: str
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]
    max_tokens: int


@dataclass(frozen=True)
class Reply:
    message: Message
    usage: Usage | None  # None when the host reports none
    headers: Mapping[str, str]


class RequestFailed(Exception):
    """What came on the error channel. `status` is None when no response did, and 200 when a stream went wrong."""

    def __init__(self, status: int | None, body: object, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status, body)
        self.status = status
        self.body = body
        self.headers = headers or {}
        self.unreachable = False  # no connection could be made
        # What the failed attempt may still be billed for.
        self.usage: Usage | None = None
        self.generated: int | None = None  # characters received, or None when the model never began


class ModelApi(Protocol):
    async def complete(self, request: Request, on_event: Callable[[], None]) -> Reply:
        """Send the request exactly once. Return a whole reply or raise RequestFailed."""

    async def close(self) -> None: ...


class Stream(Protocol):
    """Gathers one wire format's events into a reply."""

    usage: Usage | None
    generated: int | None

    def feed(self, event: Json) -> None:
        """Raises RequestFailed on an event that is an error."""

    def message(self) -> Message | None:
        """None when the stream ended early."""


def read_arguments(text: str) -> Json | None:
    try:
        arguments = json.loads(text or "{}")
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def openai_usage(usage: Json, input_name: str, output_name: str) -> Usage:
    """Both of OpenAI's formats count alike, under different names."""
    prompt, output = (usage.get(f"{name}_details") or {} for name in (input_name, output_name))
    return Usage(
        input_tokens=usage.get(input_name) or 0,
        output_tokens=usage.get(output_name) or 0,
        cache_read_tokens=prompt.get("cached_tokens") or 0,
        cache_write_tokens=prompt.get("cache_write_tokens") or 0,
        reasoning_tokens=output.get("reasoning_tokens") or 0,
    )
