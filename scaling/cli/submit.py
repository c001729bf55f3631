import dataclasses
import shlex
from pathlib import Path
from typing import Annotated

import typer

from scaling.cli.output import AsJson, note, print_json
from scaling.cli.sweep_options import Cluster, SweepPath
from scaling_base.layout import counted


def submit(
    sweep: SweepPath,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The sweep folder: new, or to add to.")],
    cluster: Cluster = None,
    wait: Annotated[bool, typer.Option("--wait", help="Show progress until the runs end.")] = False,
    pilot: Annotated[
        bool, typer.Option("--pilot", help="Train a few sizes briefly, to measure their speed.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the batch scripts, and change nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Train what the sweep folder is missing, here or on SLURM."""
    from scaling.cli.watching import follow, require_success
    from scaling.launch.submission import submit as submit_sweep

    done = submit_sweep(sweep, out, cluster, pilot=pilot, dry_run=dry_run)
    report = dataclasses.asdict(done)
    if done.scripts and not as_json:
        typer.echo("\n".join(done.scripts))
    for warning in done.warnings:
        note(warning)
    verb = "would submit" if dry_run else "submitted"
    scored = f", and {len(done.to_score)} for scoring only," if done.to_score else ""
    note(
        f"{counted(len(done.runs), 'run')}: {done.finished} already finished, "
        f"{verb} {len(done.submitted)}{scored} in {counted(done.jobs, 'job')}"
    )
    if done.left_running:
        note(
            f"The jobs that are already training {counted(len(done.left_running), 'run')} keep "
            "their earlier profile and resources. To move those too, cancel and submit again."
        )
    ended = follow(done, cancel_on_interrupt=cluster is None) if wait and not dry_run else None
    if ended:
        report["counts"] = ended.counts
    elif done.finished < len(done.runs) and not dry_run:
        note(f"Follow them with: scaling status {shlex.quote(str(out))} --watch")
    if pilot and not dry_run:
        again = [
            "scaling",
            "plan",
            sweep,
            "--out",
            out,
            *(["--cluster", cluster] if cluster else []),
        ]
        note(f"For estimates at the measured speed: {shlex.join(map(str, again))}")
    if as_json:
        print_json(report)
    if ended:
        require_success(ended, done)
