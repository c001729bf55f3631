"""Finds and reads a sweep's logs."""

import re
from pathlib import Path

from scaling.sweep.store.folder import SweepFolder

TAIL_BYTES = 200_000


def tail(log: Path, lines: int, start: int = 0) -> list[str]:
    with log.open("rb") as file:
        file.seek(max(start, log.stat().st_size - max(TAIL_BYTES, 200 * lines)))
        return file.read().decode(errors="replace").strip().splitlines()[-lines:]


def job_logs(folder: SweepFolder, pool: str = "*") -> list[Path]:
    """Oldest first."""
    return sorted(folder.path.glob(f"jobs/{pool}/*_log.out"), key=lambda log: log.stat().st_mtime)


def logs(sweep_folder: Path | str, run: str | None = None) -> list[Path]:
    """A run's training logs, or its jobs' if it never began. With no run, the sweep's."""
    folder = SweepFolder.open(sweep_folder)
    if run is None:
        return [*job_logs(folder), *sorted(folder.path.glob("trunks/*/train.log"))]
    trunk = folder.trunk(folder.named_run(run).description.trunk)
    task = folder.queue().tasks.get(trunk.name)
    return sorted(trunk.path.glob("*.log")) or job_logs(folder, task.pool if task else "*")


def why_workers_ended(folder: SweepFolder, pool: str) -> str:
    """One line from the newest job's log, for runs whose workers are gone."""
    found = job_logs(folder, pool)
    if not found:
        return (
            "its job ended before it began: cancelled, or the nodes cannot write here; submit again"
        )
    lines = tail(found[-1], 40)
    starts = [index for index, line in enumerate(lines) if "Starting with" in line]
    telling = (
        r"CANCELLED|\w+Error|No module|No such file|not found|denied|[Oo]ut [Oo]f [Mm]emory|oom"
    )
    clues = [line for line in lines[max(starts, default=0) :] if re.search(telling, line)]
    clue = clues[-1].strip()[:200] if clues else "killed or cancelled"
    return f"its job ended early ({clue}); submit again"
