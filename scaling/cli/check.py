from pathlib import Path
from typing import Annotated

import typer

from scaling.cli.output import AsJson
from scaling.cli.source_options import show


def check(
    source: Annotated[
        Path, typer.Argument(metavar="DIR", help="A sweep folder; or a sweep file, with --loss.")
    ],
    loss: Annotated[
        str | None, typer.Option(metavar="L", help="The result of a run that trained elsewhere.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Hold results against the forecasts that were frozen before they trained."""
    from scaling.advise import checking

    show(checking.check(source, loss), as_json)
