from pathlib import Path
from typing import Annotated

import typer

from scaling.advise.request import Request
from scaling.cli.output import AsJson, note
from scaling.cli.request_options import with_request
from scaling.cli.run_options import TrustCode
from scaling.cli.source_options import LawName, Prior, Source, show, with_table_options
from scaling_laws.tables.options import TableOptions


@with_table_options
@with_request
def recommend(
    source: Source,
    options: TableOptions,
    request: Request,
    law: LawName = None,
    prior: Prior = None,
    write: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a sweep file for the run, with its forecast."),
    ] = None,
    export: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Write configs for transformers, OLMo-core and torchtitan.",
        ),
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The token set to train on, if not the sweep's own."),
    ] = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Say what to train with a budget, or the cheapest way to a loss or a score."""
    from scaling.advise.recommend import adviser

    answer = adviser.recommend(
        source, request, law=law, prior=prior, options=options, data=data, trust_code=trust_code
    )
    written = answer.write(write) if write else None
    try:
        exported = answer.export(export) if export else None
    except BaseException:
        if written:  # Otherwise the same command could not be run again.
            written.unlink()
        raise
    show(answer, as_json, answer.fit.warnings, {"export": vars(exported)} if exported else {})
    if exported:
        trainers = ", ".join(exported.trainers) or "no trainer"
        note(f"\nWrote {export}, with configs for {trainers}. Its README.md says how to start.")
        for trainer, reason in exported.left_out.items():
            note(f"{trainer} is left out: {reason}.")
    if write:
        note(f"\nWrote {write}. Next: scaling plan, submit, and then check.")
