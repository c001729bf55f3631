"""Shows a sweep's status, once or live."""

import sys
import time
from collections.abc import Collection
from pathlib import Path

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

from scaling.cli.output import format_duration, note
from scaling.launch.cancelling import cancel
from scaling.launch.progress import Status, wait
from scaling.launch.submission import Submission
from scaling.sweep.store.records import Json
from scaling_base.errors import UserError
from scaling_base.layout import counted, format_table
from scaling_base.quantities import format_quantity

PLAIN_UPDATE_SECONDS = 20
_MOST_PRESSING = ("failed", "running", "diverged", "queued", "cancelled", "planned", "done")


def summary(status: Status) -> str:
    counts = ", ".join(
        f"{status.counts[state]} {state}" for state in _MOST_PRESSING if state in status.counts
    )
    left = (
        ""
        if status.seconds_left is None
        else f"; about {format_duration(status.seconds_left)} left"
    )
    hours = "CPU-hours" if status.on_cpu else "GPU-hours"
    spent = f"{format_quantity(status.gpu_hours)} {hours} spent"
    return f"{status.name}: {counts or 'no runs'}; {spent}{left}"


def describe(status: Status, most_rows: int | None) -> str:
    rows = status.rows
    if most_rows and len(rows) > most_rows:
        rows = sorted(rows, key=lambda row: _MOST_PRESSING.index(row["state"]))[:most_rows]
    grouped = any(row["group"] for row in rows)
    cells = [
        [
            row["run"],
            *([row["group"]] * grouped),
            f"{row['state']} {row['progress']:.0%}" if "progress" in row else row["state"],
            _loss(row),
        ]
        for row in rows
    ]
    header, *lines = format_table(
        ["run", *(["group"] * grouped), "state", "loss"], cells
    ).splitlines()
    lines = [
        f"{line.ljust(len(header))}  {row.get('cause', '')}".rstrip()
        for line, row in zip(lines, rows, strict=True)
    ]
    if hidden := len(status.rows) - len(rows):
        lines.append(f"... and {hidden} more")
    return "\n".join([header, *lines, summary(status)])


def _loss(row: Json) -> str:
    if "loss" in row:
        return f"{row['loss']:.4f}"
    latest = {kind: row.get(f"{kind}_loss") for kind in ("training", "validation")}
    shown = ", ".join(f"{kind} {loss:.4f}" for kind, loss in latest.items() if loss)
    return shown and f"({shown})"


def watch(folder: Path, runs: Collection[str] | None = None) -> Status:
    """Redraws on a terminal; elsewhere prints a line now and then."""
    if sys.stderr.isatty():
        console = Console(stderr=True)
        with Live(console=console, auto_refresh=False, transient=True) as live:

            def redraw(status: Status) -> None:
                text = describe(status, max(3, console.height - 5))
                live.update(Text(text, no_wrap=True, overflow="ellipsis"), refresh=True)

            return wait(folder, runs, redraw)
    printed = time.monotonic()

    def print_line(status: Status) -> None:
        nonlocal printed
        if time.monotonic() - printed > PLAIN_UPDATE_SECONDS:
            printed = time.monotonic()
            note(summary(status))

    return wait(folder, runs, print_line)


def finish(submission: Submission, cancel_on_interrupt: bool, most_rows: int = 40) -> None:
    """Waits for a submission, and refuses to go on unless it went well."""
    require_success(follow(submission, cancel_on_interrupt, most_rows), submission)


def follow(submission: Submission, cancel_on_interrupt: bool, most_rows: int = 40) -> Status:
    try:
        status = watch(submission.folder, submission.runs)
    except KeyboardInterrupt:
        if cancel_on_interrupt:
            note("Saving and stopping; submit again to resume.")
            cancel(submission.folder)
        else:
            note("The jobs carry on; `scaling cancel` stops them.")
        raise typer.Exit(130) from None
    note(describe(status, most_rows) if most_rows else summary(status))
    return status


def require_success(status: Status, submission: Submission | None = None) -> None:
    """Some runs may diverge, as they do in tuning, but none may fail and one must be left."""
    names = set(submission.runs) if submission else {row["run"] for row in status.rows}
    rows = [row for row in status.rows if row["run"] in names]
    if failed := [row for row in rows if row["state"] == "failed"]:
        raise UserError(
            f"{counted(len(failed), 'run')} failed: {failed[0]['cause']} (`scaling logs` has more)"
        )
    cancelled = {row["run"] for row in rows if row["state"] == "cancelled"}
    if submission and (withdrawn := cancelled & {*submission.submitted, *submission.to_score}):
        raise UserError(f"{counted(len(withdrawn), 'run')} got cancelled; submit again to resume")
    if not any(row["state"] in ("done", "planned") for row in rows):
        if diverged := [row for row in rows if row["state"] == "diverged"]:
            cause = diverged[0].get("cause")
            raise UserError(f"every run that ended has diverged ({cause}); lower the learning rate")
        raise UserError("no run has finished; submit the sweep again")
