import dataclasses
import shlex
from pathlib import Path
from typing import Annotated

import typer

from scaling.cli.output import AsJson, note, print_json
from scaling.cli.run_options import TrustCode
from scaling.cli.sweep_options import Cluster, Folder
from scaling_base.errors import UserError
from scaling_base.layout import counted


def evaluate(
    folder: Folder,
    validation: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DATA", help="A token set, token files or text. Repeatable."),
    ] = None,
    tasks: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Tasks of lm-evaluation-harness.")
    ] = None,
    task_folder: Annotated[
        Path | None,
        typer.Option("--task-folder", "--include-path", metavar="DIR", help="Your own task files."),
    ] = None,
    fewshot: Annotated[
        int | None, typer.Option(metavar="K", help="Solved examples before each question.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", help="Score only a task's first N questions.")
    ] = None,
    cluster: Cluster = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Show progress until all is scored.")
    ] = False,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Score finished runs on other validation sets and on benchmarks. Trains nothing."""
    from scaling.cli.watching import follow, require_success
    from scaling.launch import evaluating

    sets: dict[str, str] = {}
    for given in validation or ():
        name, _, source = given.partition("=")
        if not (name and source) or name in sets:
            raise UserError(f"--validation {given}: write NAME=DATA, with a new name for each set")
        sets[name] = source
    done = evaluating.evaluate(
        folder,
        sets,
        ",".join(tasks or ()),
        task_folder=task_folder,
        fewshot=fewshot,
        limit=limit,
        cluster=cluster,
        trust_code=trust_code,
    )
    for warning in done.warnings:
        note(f"warning: {warning}")
    note(
        f"{counted(len(done.runs), 'run')}: {done.finished} already scored, "
        f"submitted {len(done.to_score)} in {counted(done.jobs, 'job')}"
    )
    if done.still_training:
        note(f"{counted(len(done.still_training), 'run')} still in training; run this again then.")
    ended = follow(done, cancel_on_interrupt=cluster is None, most_rows=0) if wait else None
    if as_json:
        print_json(dataclasses.asdict(done))
    if ended:
        require_success(ended, done)
    note(f"The scores become columns of: scaling export {shlex.quote(str(folder))}")
