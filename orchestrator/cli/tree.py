"""The live tree of phases and calls, for a terminal."""

import time
from collections import Counter
from dataclasses import dataclass, field

from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from orchestrator.cli.output import cost, count, duration, moment, spending
from orchestrator.core import events
from orchestrator.core.events import Event
from orchestrator.core.records import Pause
from orchestrator.core.text import both_ends, one_line
from orchestrator.core.usage import Usage

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
# In the order in which they claim the screen's lines.
_MARKS = {
    "running": ("", "cyan"),
    "failed": ("✗", "red"),
    "paused": ("‖", "yellow"),
    "cancelled": ("-", "yellow"),
    "completed": ("✓", "green"),
    "queued": ("·", "dim"),
}


@dataclass
class _Row:
    label: str
    phase: str
    state: str = "queued"
    doing: str = ""
    usage: Usage = field(default_factory=Usage)


class Tree:
    def __init__(self) -> None:
        self._rows: dict[str, _Row] = {}
        self._phases: dict[str, None] = {"": None}
        self._progress: dict[tuple[str | None, str], str] = {}
        self._usage = Usage()
        self._pause: Pause | None = None

    def add(self, event: Event) -> None:
        what = event.what
        row = self._rows.get(getattr(what, "call", None) or "") or _Row("", "")
        match what:
            case events.RunChanged():
                self._pause = what.pause
            case events.PhaseBegan():
                self._phases[what.title] = None
            case events.CallAsked():
                self._phases[what.phase] = None
                self._rows[what.call] = _Row(what.label, what.phase)
            case events.CallChanged():
                row.state, row.doing = (
                    what.state,
                    what.detail.replace("_", " ") if what.state == "paused" else what.detail,
                )
            case events.Spent():
                row.usage += what.usage
                self._usage += what.usage
            case events.ToolBegan():
                row.doing = f"{what.tool} {what.subject}"
            case events.Retrying():
                row.doing = f"retry {what.attempt}: {what.reason}"
            case events.Checked():
                row.doing = "check passed" if what.ok else f"check failed ({what.verdict})"
            case events.Progressed():
                self._progress[what.lane, what.name] = what.value

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        rows = [row for row in self._rows.values() if row.state in _MARKS]
        phases = [phase for phase in self._phases if phase or any(not row.phase for row in rows)][
            -console.height // 3 :
        ]
        progress = list(self._progress.items())[-console.height // 4 :]
        room = max(console.height - len(phases) - len(progress) - 4, 1)
        newest_first = rows[::-1]
        shown = {id(row) for row in sorted(newest_first, key=lambda row: list(_MARKS).index(row.state))[:room]}
        width = min(max((len(row.label) for row in rows), default=0), console.width * 2 // 5)
        for phase in phases:
            members = [row for row in rows if row.phase == phase]
            states = Counter(row.state for row in members)
            if phase or len(members) > 1:
                tally = ", ".join(f"{states[state]} {state}" for state in _MARKS if states[state])
                yield _line(Text.assemble((phase or "Calls", "bold"), ("  " + tally, "dim")))
            yield _grid([row for row in members if id(row) in shown], width)
        for (lane, name), value in progress:
            yield _line(Text(one_line(f"{lane + ' / ' if lane else ''}{name}: {value}", 300)))
        yield _line(Text(spending(self._usage), "dim"))
        if self._pause and (at := self._pause.resumes_at):
            countdown = f"Paused: resumes in {duration(at - time.time())}, at {moment(at)}. Ctrl-C leaves it paused."
            yield _line(Text(countdown, "yellow"))


def _line(text: Text) -> Text:
    text.no_wrap, text.overflow = True, "ellipsis"
    return text


def _grid(rows: list[_Row], label_width: int) -> Table:
    grid = Table.grid(padding=(0, 1), expand=True)
    for width, ratio in ((3, None), (label_width, None), (None, 1)):
        grid.add_column(width=width, ratio=ratio, no_wrap=True, overflow="ellipsis")
    for width in (7, 12):
        grid.add_column(width=width, justify="right", no_wrap=True)
    for row in rows:
        mark, style = _MARKS[row.state]
        grid.add_row(
            Text(f"  {mark or _SPINNER[int(time.time() * 8) % len(_SPINNER)]}", style),
            Text(both_ends(row.label, label_width)),
            Text(one_line(row.doing, 200), "red" if row.state == "failed" else "dim"),
            Text(count(row.usage.tokens) if row.usage.requests else "", "dim"),
            Text(cost(row.usage) if row.usage.requests else "", "dim"),
        )
    return grid
