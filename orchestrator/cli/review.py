"""diff and worktrees."""

import sys
import time

import click

from orchestrator.cli.output import answer, answer_json, client, duration, json_flag, tell
from orchestrator.cli.summary import apply_command, name_of
from orchestrator.core.text import one_line, printable

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("run", default="last")
@click.argument("call", required=False)
@click.option("--stat", is_flag=True, help="Only the files, and how much each changed.")
@json_flag
def diff(run: str, call: str | None, stat: bool, as_json: bool) -> None:
    """Print a run's change, or one call's, as a patch."""
    here = client()
    found = here.show(run)
    patch = here.diff(found.id, call, stat=stat)
    if as_json:
        answer_json({"run": found.id, "call": call and found.call(call).id, "patch": patch.decode(errors="replace")})
    elif sys.stdout.isatty():
        lines = printable(patch.decode(errors="replace")).split("\n")
        click.echo("\n".join(click.style(line, fg=_COLOURS.get(line[:1])) for line in lines), nl=False)
    else:
        click.echo(patch, nl=False)
    if b"\n+oid sha256:" in patch:
        tell(f"This changes LFS files, on which a plain `git apply` fails halfway. Use: {apply_command(found)}")
    if not patch:
        others = [] if call else [c for c in found.calls if c.commit != c.start and c.state != "superseded"]
        tell(
            f"{'That call' if call else 'The run'} has changed nothing{'; these of its calls have:' if others else '.'}"
        )
        for other in others[:10]:
            tell(f"  orchestrator diff {found.id} {name_of(found, other)}  # {other.state}")


@click.command()
@click.argument("run", required=False)
@click.option("--all", "everywhere", is_flag=True, help="Those of every repository.")
@json_flag
def worktrees(run: str | None, everywhere: bool, as_json: bool) -> None:
    """List the worktrees that are retained."""
    retained = client().worktrees(run, everywhere=everywhere)
    if as_json:
        answer_json([each.to_json() for each in retained])
    elif not retained:
        tell("No worktree is retained.")
    for each in () if as_json else retained:
        facts = f"{each.changes}; {(each.bytes or 0) / 2**20:.1f} MiB; {duration(time.time() - each.since)} old"
        answer(each.path, f"  run {each.run}, {each.label}: {one_line(each.reason, 200)}", f"  {facts}")
