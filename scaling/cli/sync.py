import dataclasses
from typing import Annotated

import typer

from scaling.cli.output import AsJson, note, print_json
from scaling.cli.sweep_options import Folder
from scaling_base.errors import UserError
from scaling_base.layout import counted


def sync(
    folder: Folder,
    project: Annotated[
        str | None, typer.Option(metavar="ENTITY/PROJECT", help="In place of the sweep file's.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Send Weights & Biases whatever it lacks of a sweep. Safe to repeat."""
    from scaling.tracking.mirror import sync as sync_sweep

    report = sync_sweep(folder, project, on_send=lambda name: note(f"Sending {name}"))
    if as_json:
        print_json(dataclasses.asdict(report))
    else:
        live = f", {len(report.live)} being sent by their jobs" if report.live else ""
        typer.echo(
            f"{report.project}: sent {counted(len(report.sent), 'run')}, "
            f"{report.up_to_date} up to date{live}."
        )
    if report.failed:
        causes = "".join(f"\n  {name}: {cause}" for name, cause in report.failed.items())
        raise UserError(f"these runs were not sent; sync again, or to another --project:{causes}")
