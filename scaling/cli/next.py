from pathlib import Path
from typing import Annotated

import typer

from scaling.cli.output import AsJson, note
from scaling.cli.run_options import TrustCode
from scaling.cli.source_options import Prior, Source, show, with_table_options
from scaling_laws.tables.options import TableOptions


@with_table_options
def next(
    source: Source,
    options: TableOptions,
    target_flops: Annotated[
        str,
        typer.Option(
            "--target-flops", "--flops", metavar="C", help="The budget you will train at."
        ),
    ],
    gpu_hours: Annotated[
        str | None, typer.Option(metavar="H", help="What the new runs may take.")
    ] = None,
    spend_flops: Annotated[
        str | None, typer.Option(metavar="C", help="In place of --gpu-hours.")
    ] = None,
    gpu: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as h100. The runs' own, unless set.")
    ] = None,
    trunks: Annotated[
        bool,
        typer.Option("--trunks", help="A table's runs are cooldowns from trunks that were kept."),
    ] = False,
    write: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a sweep file of the runs.")
    ] = None,
    prior: Prior = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Choose the runs that most narrow the recommendation, within a budget."""
    from scaling.advise.extending import next_runs

    found = next_runs(
        source,
        target_flops,
        gpu_hours=gpu_hours,
        spend_flops=spend_flops,
        gpu=gpu,
        trunks=trunks,
        prior=prior,
        trust_code=trust_code,
        options=options,
    )
    if write:
        found.write(write)
    show(found, as_json, found.fit.warnings)
    note(
        f"\nWrote {write}. Next: scaling submit." if write else "\n--write FILE makes a sweep file."
    )
