from typing import Annotated

import typer

from scaling.cli.output import AsJson
from scaling.cli.source_options import show, with_table_options
from scaling_laws.tables.options import TableOptions


@with_table_options
def compare(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE...", help="One with several groups of runs, or several."),
    ],
    options: TableOptions,
    baseline: Annotated[
        str | None, typer.Option(metavar="NAME", help="The variant to beat; the first, unless set.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say which variant wins, as a compute multiplier across scale."""
    from scaling.advise import comparing

    show(comparing.compare(*sources, baseline=baseline, options=options), as_json)
