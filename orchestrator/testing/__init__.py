"""A scripted model on loopback, and a clock that skips, for running workflows at no cost."""

from orchestrator.testing.clock import SkippingClock
from orchestrator.testing.script import Fault, Reply, Seen, call, cut, error, steps, usage_limit
from orchestrator.testing.server import APIS, ScriptedModel

__all__ = [
    "APIS",
    "Fault",
    "Reply",
    "ScriptedModel",
    "Seen",
    "SkippingClock",
    "call",
    "cut",
    "error",
    "steps",
    "usage_limit",
]
