from typing import Annotated

import typer

from scaling.cli.output import AsJson, print_json
from scaling.cli.sweep_options import Folder

MOST_ROWS = 60


def status(
    folder: Folder,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep updating until the runs end.")
    ] = False,
    every_run: Annotated[
        bool, typer.Option("--all", help=f"List more than {MOST_ROWS} runs.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show each run's state, the cause of each failure, and the time left."""
    from scaling.cli import watching
    from scaling.launch import progress

    now = watching.watch(folder) if watch else progress.status(folder)
    if as_json:
        totals = {"gpu_hours": now.gpu_hours, "seconds_left": now.seconds_left}
        jobs = [job._asdict() for job in now.jobs]
        print_json(
            {"name": now.name, "counts": now.counts, **totals, "jobs": jobs, "runs": now.rows}
        )
    else:
        typer.echo(watching.describe(now, None if every_run else MOST_ROWS))
    if watch:
        watching.require_success(now)
