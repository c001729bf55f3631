from typing import Annotated, Any

import typer

from scaling.cli.output import AsJson
from scaling.cli.source_options import show, with_table_options
from scaling_laws.tables.options import TableOptions

ALARM = 3
"""The exit status for a run in progress that is behind or has diverged. A mistake gives 1 or 2."""


def _of_curve(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="A run in progress")


@with_table_options
def check(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A sweep folder; a sweep file, with --loss; or finished runs' curves, with"
            " --curve.",
        ),
    ],
    options: TableOptions,
    loss: Annotated[
        str | None, typer.Option(metavar="L", help="The result of a run that trained elsewhere.")
    ] = None,
    curve: Annotated[
        str | None,
        _of_curve("TABLE", "Its tokens and loss so far: a table, logs, a sweep folder or wandb:."),
    ] = None,
    params: Annotated[str | None, _of_curve("N", "Its size.")] = None,
    tokens: Annotated[str | None, _of_curve("D", "The tokens that it will end at.")] = None,
    forecast: Annotated[
        str | None, _of_curve("FILE", "Its sweep file, with its size and frozen forecast.")
    ] = None,
    run: Annotated[str | None, _of_curve("NAME", "Its name, where --curve has several.")] = None,
    curve_loss_column: Annotated[str | None, _of_curve("COLUMN", "Its column of losses.")] = None,
    curve_tokens_column: Annotated[
        str | None, _of_curve("COLUMN", "Its column of tokens, or a product: step*524288.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Hold runs against their forecasts. Exits with 3 if a run in progress is behind."""
    from scaling.advise import checking

    found = checking.check(  # type: ignore[call-overload, misc]
        source,
        loss,
        curve=curve,
        params=params,
        tokens=tokens,
        forecast=forecast,
        run=run,
        options=options,
        curve_options=TableOptions(
            loss_column=curve_loss_column, tokens_column=curve_tokens_column
        ),
    )
    show(found, as_json)
    if found.alarming:
        raise typer.Exit(ALARM)
