from pathlib import Path
from typing import Annotated

import typer

from scaling.cli.output import AsJson, note
from scaling.cli.source_options import Source, show, with_table_options
from scaling_laws.tables.options import TableOptions


@with_table_options
def tune(
    source: Source,
    options: TableOptions,
    by_tokens: Annotated[
        bool,
        typer.Option(
            "--by-tokens", help="Let the rules follow tokens too; budgets then train alone."
        ),
    ] = False,
    write: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the rules as a recipe file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Turn a sweep over learning rate and batch into a recipe for larger ones."""
    from scaling.advise import recipes

    tuning = recipes.tune(source, by_tokens=by_tokens, options=options)
    if write:
        tuning.write(write)
    show(tuning, as_json)
    if write:
        note(f"\nWrote {write}. Name it as `recipe` in a sweep file.")
