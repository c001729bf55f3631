"""What the analysis commands share: SOURCE, the options for reading it, and showing a result."""

from collections.abc import Iterable
from typing import Annotated, Any

import typer

from scaling.cli.flags import as_flags
from scaling.cli.output import note, print_json
from scaling_laws.tables.options import TableOptions
from scaling_laws.wording import Stated

Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="A sweep folder, a folder of logs, a table, a saved fit, wandb:ENTITY/PROJECT or"
        " published:NAME.",
    ),
]
LawName = Annotated[
    str | None,
    typer.Option(
        "--law", metavar="NAME", help="A named law, such as chinchilla, in place of the forecast."
    ),
]
Prior = Annotated[
    str | None,
    typer.Option(
        "--prior",
        metavar="language|none|SOURCE",
        help="What the forecast assumes until the runs say otherwise: that they are like public"
        " language-model sweeps (the default), nothing, or that they are like an earlier sweep.",
    ),
]
SCORE = ("COLUMN", "Also forecast this benchmark score, such as acc_hellaswag.")
CHANCE = ("P", "What guessing scores, such as 0.25. From the table or the name, unless set.")

# For each field of TableOptions: what its value is called, and its help.
_OPTIONS = {
    "params_column": ("COLUMN", "The column of parameter counts."),
    "tokens_column": ("COLUMN", "The column of training tokens, or a product: steps*batch*2048."),
    "flops_column": ("COLUMN", "The column of training FLOPs; none ignores them."),
    "loss_column": ("COLUMN", "The column of losses; bits_per_byte suits a sweep too."),
    "group_column": ("COLUMN", "Fit each value of this column apart; none pools the rows."),
    "where": ("COLUMN=VALUE", "Keep only these rows; also !=, <, <=, > and >=. Repeatable."),
    "count": ("KIND", "Which parameters to count: params, nonembedding or total."),
    "sizes": ("TABLE", "Each run's size: a table of run and params, or small=124M,large=1B."),
    "finished": ("STATE", "A further state that means a finished run. Repeatable."),
    "sheet": ("NAME", "The sheet of an Excel file."),
    "x": ("COLUMN", "Fit a law in this one column, in place of params and tokens."),
}

with_table_options = as_flags(
    "options", TableOptions, {"Reading SOURCE": _OPTIONS}, {"where", "finished"}
)


def show(
    result: Stated, as_json: bool, warnings: Iterable[str] = (), more: dict[str, Any] | None = None
) -> None:
    """`more` adds to the JSON."""
    for warning in warnings:
        note(f"warning: {warning}")
    if as_json:
        print_json(result.summary() | more if more else result.summary())
    else:
        typer.echo(result.describe())
