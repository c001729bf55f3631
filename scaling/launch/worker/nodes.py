"""Keeps a job's other nodes in step with its first, through files in the job's folder."""

import os
import time
from pathlib import Path

from scaling.launch.worker.attempt import Assignment, Attempt
from scaling.launch.worker.failures import Failure
from scaling.sweep.folder import Json, SweepFolder, read_json, write_json
from scaling.sweep.queue import Pool

POLL_SECONDS = 0.2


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
            notice = {"assignment": assignment and assignment.model_dump(mode="json")}
            write_json(self.folder / "notice.json", notice | {"stop": stop, "finished": finished})

    def failures(self, assignment: Assignment) -> list[Failure]:
        posted = self.folder.glob(f"{assignment.token}.*.json") if self.nodes > 1 else ()
        return [Failure(*failure) for path in posted for failure in read_json(path)["failures"]]

    def _notice(self) -> Json:
        # Listing makes NFS notice a new or replaced file.
        return next(map(read_json, self.folder.glob("notice.js*")), {})

    def follow(self, folder: SweepFolder, pool: Pool, node: int) -> None:
        current, attempt = None, None
        while not (notice := self._notice()).get("finished"):
            posted = notice.get("assignment")
            if posted != current:
                if attempt:
                    attempt.end()
                current = posted
                attempt = Attempt(folder, pool, node, Assignment(**posted)) if posted else None
            if attempt and notice["stop"]:
                attempt.heartbeat.stop.value = True
            if attempt and attempt.failed:
                token, failures, attempt = attempt.assignment.token, attempt.end(), None
                write_json(self.folder / f"{token}.{node}.json", {"failures": failures})
            time.sleep(POLL_SECONDS)
        if attempt:
            attempt.end()
