"""Keeps a job's other nodes in step with its first, through files in the job's folder."""

import os
import time
from pathlib import Path

from scaling.launch.worker.attempt import Assignment, Attempt
from scaling.launch.worker.failures import Failure
from scaling.sweep.store.folder import SweepFolder, read_record, write_record
from scaling.sweep.store.queue import Pool
from scaling.sweep.store.records import Stored

POLL_SECONDS = 0.2


class Notice(Stored):
    assignment: Assignment | None = None
    stop: bool = False
    finished: bool = False


class Failures(Stored):
    failures: list[Failure]


class Noticeboard:
    """The first node posts the attempt to make; the others post how theirs failed."""

    def __init__(self, jobs: Path, job_id: str, nodes: int) -> None:
        # A requeued job must not act on what its earlier self posted.
        self.folder = jobs / f"{job_id}.start-{os.environ.get('SLURM_RESTART_COUNT', 0)}"
        self.nodes = nodes

    def post(
        self, assignment: Assignment | None, stop: bool = False, finished: bool = False
    ) -> None:
        if self.nodes > 1:
            notice = Notice(assignment=assignment, stop=stop, finished=finished)
            write_record(self.folder / "notice.json", notice)

    def failures(self, assignment: Assignment) -> list[Failure]:
        posted = self.folder.glob(f"{assignment.token}.*.json") if self.nodes > 1 else ()
        records = (read_record(path, Failures) for path in posted)
        return [failure for record in records if record for failure in record.failures]

    def _notice(self) -> Notice:
        # Listing makes NFS notice a new or replaced file.
        posted = next(self.folder.glob("notice.js*"), None)
        return (posted and read_record(posted, Notice)) or Notice()

    def follow(self, folder: SweepFolder, pool: Pool, node: int) -> None:
        current, attempt = None, None
        while not (notice := self._notice()).finished:
            posted = notice.assignment
            if posted != current:
                if attempt:
                    attempt.end()
                current = posted
                attempt = Attempt(folder, pool, node, posted) if posted else None
            if attempt and notice.stop:
                attempt.heartbeat.stop.value = True
            if attempt and attempt.failed:
                token, failures, attempt = attempt.assignment.token, attempt.end(), None
                write_record(self.folder / f"{token}.{node}.json", Failures(failures=failures))
            time.sleep(POLL_SECONDS)
        if attempt:
            attempt.end()
