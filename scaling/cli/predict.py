from typing import Annotated, Any

import typer

from scaling.cli.output import AsJson, note, print_json
from scaling.cli.source_options import CHANCE, SCORE, LawName, Prior, Source, with_table_options
from scaling_base.layout import format_table
from scaling_base.quantities import format_quantity, parse_quantity
from scaling_laws.tables.options import TableOptions
from scaling_laws.wording import Statement, format_share, format_times

_MOST_NOTES = 10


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
        str | None, typer.Option(metavar="TABLE", help="A table of params and tokens, or of --x.")
    ] = None,
    unique_tokens: Annotated[
        str | None, typer.Option(metavar="U", help="Tokens available; any beyond are repeats.")
    ] = None,
    score: Annotated[str | None, typer.Option(metavar=SCORE[0], help=SCORE[1])] = None,
    chance: Annotated[str | None, typer.Option(metavar=CHANCE[0], help=CHANCE[1])] = None,
    law: LawName = None,
    prior: Prior = None,
    as_json: AsJson = False,
) -> None:
    """Predict the loss of runs not yet trained, with 90% intervals, and the compute they waste."""
    from scaling.advise.sources import fit_groups
    from scaling_laws.api import predict_from, require_points
    from scaling_laws.decision import compute_wasted
    from scaling_laws.forecast.validity import reliance_on_prior
    from scaling_laws.scores.forecast import describe_score

    params, tokens = params or None, tokens or None
    require_points(params, tokens, at)
    fits = fit_groups(source, options, prior=prior, single=at is None)
    found = predict_from(fits, params, tokens, at, unique_tokens, law, options, score, chance)
    fit = next(iter(fits.values()))
    if at is None and not fit.refusal and fit.surface(law).allocates:
        unique = parse_quantity(unique_tokens) if unique_tokens else None
        found = found.join(compute_wasted(fit, found["params"], found["tokens"], law, unique))
    rows = found.to_dict("records")
    for warning in dict.fromkeys(warning for fit in fits.values() for warning in fit.warnings):
        note(f"warning: {warning}")
    for warning in filter(None, dict.fromkeys(found.get("score_note", []))):
        note(f"warning: {warning}")
    if as_json:
        return print_json(rows)
    inputs = list(found.columns[: list(found.columns).index("loss")])
    table = [
        (
            *(format_quantity(row[name]) for name in inputs),
            f"{row['loss']:.4f}",
            f"{row['low']:.4f} to {row['high']:.4f}" if row["low"] < row["high"] else "none",
            *([describe_score(row)] if score else []),
            *([format_times(row["extrapolation"])] if len(fit.runs) else []),
            *(_waste(row) if "wasted" in row else ()),
        )
        for row in rows
    ]
    headers = [fit.params_count if name == "params" else name for name in inputs]
    headers += [fit.loss_name, "90% interval", *([score] if score else [])]
    headers += ["extrapolation"] if len(fit.runs) else []
    if "wasted" in found:
        headers += ["compute wasted", "best for these FLOPs"]
    notes = [
        f"Row {number}: {text}" if len(rows) > 1 else text
        for number, text in enumerate(found["note"], 1)
        if text
    ]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"{len(notes):,} rows lie beyond what was tested; see --json."]
    surfaces = (each.surfaces.get((law or "forecast").lower()) for each in fits.values())
    relied = map(reliance_on_prior, filter(None, surfaces))
    assumed = [*list(filter(None, relied))[:1], *dict.fromkeys(found.get("score_assumption", []))]
    said = Statement("", notes=notes, assumptions=assumed).text()
    return typer.echo("\n\n".join(filter(None, [format_table(headers, table), said])))


def _waste(row: dict[Any, float]) -> tuple[str, str]:
    wasted, low, high = (format_share(row[f"wasted{end}"]) for end in ("", "_low", "_high"))
    params, tokens = format_quantity(row["optimal_params"]), format_quantity(row["optimal_tokens"])
    return (
        wasted if low == high else f"{wasted} ({low} to {high})",
        f"{params} on {tokens}: {row['optimal_loss']:.4f}",
    )
