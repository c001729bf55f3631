from pathlib import Path
from typing import Annotated

import typer

from scaling.cli.output import AsJson, note, print_json
from scaling_base.quantities import format_quantity, parse_quantity


def data(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="Folders; text, JSON, Parquet or Arrow files; hf:OWNER/NAME:CONFIG:SPLIT; "
            "or builtin:python.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to make.")],
    vocab: Annotated[
        str | None,
        typer.Option(metavar="N", help="Train a BPE of this size. The default suits the corpus."),
    ] = None,
    tokenizer: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Use a tokenizer.json, a token set's, or a hub model's."),
    ] = None,
    validation: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE", help="Validation text, in place of splitting some off."),
    ] = None,
    pairs: Annotated[
        bool, typer.Option("--pairs", help="Files are aligned sentences: source, then target.")
    ] = False,
    field: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The field of records, if not text. Twice for pairs."),
    ] = None,
    keep_near_copies: Annotated[
        bool,
        typer.Option(
            "--keep-near-copies",
            help="Remove only exact copies of validation documents, as templated text may need.",
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Turn text into a token set. The same command resumes if it is interrupted."""
    from scaling.data.prepare import prepare_data

    made = prepare_data(
        sources,
        out,
        vocab=None if vocab is None else int(parse_quantity(vocab)),
        tokenizer=tokenizer,
        validation=validation or (),
        pairs=pairs,
        fields=field or (),
        keep_near_copies=keep_near_copies,
        report=note,
    )
    if as_json:
        print_json({"path": out, **made.model_dump()})
        return
    typer.echo(
        f"{out}: {format_quantity(made.train_tokens)} training tokens and "
        f"{format_quantity(made.validation_tokens)} for validation, "
        f"with a vocabulary of {made.vocab_size:,}"
    )
    if made.duplicates_removed:
        typer.echo(f"Copies of validation text kept out of training: {made.duplicates_removed:,}")
    if made.characters_removed:
        typer.echo(
            f"Near copies kept out of training: {made.near_copies_removed:,} whole documents and "
            f"{made.passages_removed:,} passages, of {made.characters_removed:,} characters in all"
        )
    typer.echo(f"Name it in a sweep file as data: {out}")
