from typing import Annotated, Any

import typer

from scaling.cli.output import AsJson, note, print_json
from scaling.cli.source_options import LawName, Source, with_table_options
from scaling_base.layout import format_table
from scaling_base.quantities import format_quantity, parse_quantity
from scaling_laws.tables.options import TableOptions
from scaling_laws.wording import format_share


@with_table_options
def predict(
    source: Source,
    options: TableOptions,
    params: Annotated[
        list[str] | None, typer.Option(metavar="N", help="Parameters, such as 7B. Repeatable.")
    ] = None,
    tokens: Annotated[
        list[str] | None, typer.Option(metavar="D", help="Training tokens, such as 2T. Repeatable.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TABLE", help="A table of params and tokens instead.")
    ] = None,
    unique_tokens: Annotated[
        str | None, typer.Option(metavar="U", help="Tokens available; any beyond are repeats.")
    ] = None,
    law: LawName = None,
    as_json: AsJson = False,
) -> None:
    """Predict the loss of runs not yet trained, with 90% intervals, and the compute they waste."""
    from scaling.advise.sources import fit_groups
    from scaling_laws.api import predict_from, require_points
    from scaling_laws.decision import compute_wasted

    params, tokens = params or None, tokens or None
    require_points(params, tokens, at)
    fits = fit_groups(source, options, single=at is None)
    found = predict_from(fits, params, tokens, at, unique_tokens, law, options)
    fit = next(iter(fits.values()))
    if at is None and not fit.refusal:
        unique = parse_quantity(unique_tokens) if unique_tokens else None
        found = found.join(compute_wasted(fit, found["params"], found["tokens"], law, unique))
    rows = found.to_dict("records")
    for warning in dict.fromkeys(warning for fit in fits.values() for warning in fit.warnings):
        note(f"warning: {warning}")
    if as_json:
        return print_json(rows)
    table = [
        (
            format_quantity(row["params"]),
            format_quantity(row["tokens"]),
            f"{row['loss']:.4f}",
            f"{row['low']:.4f} to {row['high']:.4f}" if row["low"] < row["high"] else "none",
            *(_waste(row) if "wasted" in row else ()),
        )
        for row in rows
    ]
    headers = [fit.params_count, "tokens", fit.loss_name, "90% interval"]
    if "wasted" in found:
        headers += ["compute wasted", "best for these FLOPs"]
    return typer.echo(format_table(headers, table))


def _waste(row: dict[Any, float]) -> tuple[str, str]:
    wasted, low, high = (format_share(row[f"wasted{end}"]) for end in ("", "_low", "_high"))
    params, tokens = format_quantity(row["optimal_params"]), format_quantity(row["optimal_tokens"])
    return (
        wasted if low == high else f"{wasted} ({low} to {high})",
        f"{params} on {tokens}: {row['optimal_loss']:.4f}",
    )
