"""Choosing the strongest mechanism that works here."""

import os
from collections.abc import Callable
from functools import cache

from orchestrator.core.errors import UsageError
from orchestrator.process.sandbox.bubblewrap import Bubblewrap
from orchestrator.process.sandbox.landlock import Landlock
from orchestrator.process.sandbox.policy import Sandbox
from orchestrator.process.sandbox.seatbelt import Seatbelt

MECHANISMS: dict[str, Callable[[], Sandbox]] = {
    "bubblewrap": Bubblewrap,
    "landlock": Landlock,
    "sandbox-exec": Seatbelt,
}


def choose_sandbox(wanted: str | None) -> Sandbox:
    return _choose(wanted, os.environ.get("PATH"))


@cache
def _choose(wanted: str | None, _path: str | None) -> Sandbox:
    reasons = []
    for name in [wanted] if wanted else MECHANISMS:
        try:
            return MECHANISMS[name]()
        except OSError as error:
            reasons.append(f"  {name}: {error}")
    raise UsageError(
        "\n".join(["Commands cannot be confined on this machine:", *reasons]),
        "Install bubblewrap, or let agents' commands do all that you can with --no-sandbox.",
    )
