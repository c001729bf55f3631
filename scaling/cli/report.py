from pathlib import Path
from typing import Annotated

import typer

from scaling.advise.request import Request
from scaling.cli.output import AsJson, print_json
from scaling.cli.request_options import with_request
from scaling.cli.run_options import TrustCode
from scaling.cli.source_options import LawName, Prior, Source, with_table_options
from scaling_laws.tables.options import TableOptions


@with_table_options
@with_request
def report(
    source: Source,
    options: TableOptions,
    request: Request,
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page.")] = Path("report.html"),
    export: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Also save figures (PDF, SVG, PNG) and constants (LaTeX, Markdown)."
        ),
    ] = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="The page's title.")] = None,
    law: LawName = None,
    prior: Prior = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Write one self-contained page: the answer, the evidence and the method."""
    from scaling.advise import reporting

    page = reporting.report(
        source,
        out,
        request,
        law=law,
        prior=prior,
        title=title,
        options=options,
        trust_code=trust_code,
    )
    exported = page.export(export) if export else []
    if as_json:
        print_json({"report": out, "exported": exported})
    else:
        typer.echo(f"Wrote {out}" + (f", and {len(exported)} files in {export}" if export else ""))
