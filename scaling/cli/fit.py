import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from scaling.cli.output import AsJson, note, print_json
from scaling.cli.source_options import Prior, Source, with_table_options
from scaling_base.errors import UserError
from scaling_base.layout import format_table, wrapped
from scaling_base.quantities import parse_quantity
from scaling_laws.tables.options import TableOptions


@with_table_options
def fit(
    source: Source,
    options: TableOptions,
    law: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Show only this law. Repeatable.")
    ] = None,
    pin: Annotated[
        list[str] | None,
        typer.Option(metavar="CONSTANT=VALUE", help="Fix a constant, such as E=1.69. Repeatable."),
    ] = None,
    prior: Prior = None,
    draws: Annotated[int, typer.Option(min=20, max=10_000, help="Bootstrap refits.")] = 400,
    out: Annotated[Path | None, typer.Option(metavar="FIT.json", help="Save the fit.")] = None,
    score: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Keep these scores in the saved fit. Repeatable."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fit scaling laws, test them on the largest runs, and say what looks wrong."""
    from scaling.advise.sources import fit_groups
    from scaling_laws.result import save_fits

    asked = [name.lower() for name in law or () if name.lower() != "forecast"]
    pins = dict(map(_pinned, pin or ()))
    fits = fit_groups(source, options, laws=asked, pin=pins, prior=prior, draws=draws)
    if not any(found.laws or found.surfaces for found in fits.values()):
        reasons = "\n".join(next(iter(fits.values())).warnings)
        raise UserError(f"{source}: too few finished runs to fit any law.\n{reasons}")
    summaries = {label: found.summary() for label, found in fits.items()}
    for summary in summaries.values():
        if absent := [name for name in asked if name not in summary["laws"]]:
            raise UserError(f"{source} has no law {absent[0]}; it has {', '.join(summary['laws'])}")
        if law:
            summary["laws"] = {name: summary["laws"][name] for name in asked}
    if out:
        save_fits(fits, out, score or ())
        note(f"saved {out}")
    if not as_json:
        typer.echo("\n\n\n".join("\n\n".join(_sections(one)) for one in summaries.values()))
    elif len(summaries) == 1:
        print_json(*summaries.values())
    else:
        apart = f"The runs fall into {len(fits)} groups, each fitted apart: {'; '.join(fits)}."
        print_json({"groups": summaries, "warnings": [apart]})


def _pinned(text: str) -> tuple[str, float]:
    name, equals, value = text.partition("=")
    if not equals:
        raise UserError(f"--pin {text}: write CONSTANT=VALUE, such as E=1.69")
    return name.strip(), parse_quantity(value)


def _sections(summary: dict[str, Any]) -> Iterator[str]:
    if summary["runs"]:
        cost = summary["cost"]["description"]
        usual = f"N = {summary['params_count']}, D = tokens, C = {cost}"
        yield (
            (f"Group {summary['group']}: " if summary["group"] else "")
            + f"{summary['runs']:,} runs fitted, {len(summary['left_out']):,} left out\n"
            f"L = {summary['loss_name']}, {f'x = {x}' if (x := summary['x']) else usual}"
        )
    for name, law in summary["laws"].items():
        constants = "   ".join(_constant(constant, law) for constant in law["constants"])
        yield f"{name}: {law['formula']}\n  {constants}"
    if summary["approaches"]:
        rows = [
            (
                name,
                f"{a['exponent']:.3f}",
                "" if math.isnan(a["low"]) else f"{a['low']:.2f} to {a['high']:.2f}",
            )
            for name, a in summary["approaches"].items()
        ]
        table = format_table(("approach", "a", "90% interval"), rows, "  ")
        yield f"The best size grows as C^a\n{table}"
    if summary["backtest"]:
        yield "Backtest: fit the small runs, predict the largest\n" + format_table(
            ("law", "extrapolation", "runs", "error", "bias", "in interval"),
            [
                (
                    *(score["law"], f"{score['reach']}x", score["targets"]),
                    *(f"{score['error']:.2%}", f"{score['bias']:+.2%}", f"{score['coverage']:.0%}"),
                )
                for score in summary["backtest"]
            ],
            "  ",
        )
    if summary["forecast"] and (reliance := summary["forecast"]["reliance"]):
        yield wrapped("", reliance)
    if summary["warnings"]:
        yield "\n".join(["Warnings", *(wrapped("  - ", each) for each in summary["warnings"])])


def _constant(name: str, law: dict[str, Any]) -> str:
    """The value with its bootstrap error or, where that is large, its 90% interval."""
    value, error = law["constants"][name], law["errors"].get(name)
    if name in law["pinned"] or error is None:
        return f"{name} {value:.5g}" + (" (pinned)" if name in law["pinned"] else "")
    shown = f"{value:.4f}" if 0.01 < abs(value) < 100 else f"{value:.5g}"
    if error < abs(value) / 2 or abs(value) < 1:
        return f"{name} {shown} ± {float(f'{error:.2g}'):g}"
    return f"{name} {shown} ({' to '.join(f'{end:.2g}' for end in law['intervals'][name])})"
