"""Which of a sweep's workers exist right now, wherever they run."""

from scaling.launch.backends.base import Backend, Job
from scaling.launch.backends.local import LocalBackend
from scaling.launch.backends.slurm import SlurmBackend
from scaling.launch.usage import usage_file
from scaling.sweep.store.folder import SweepFolder, read_record
from scaling.sweep.store.queue import Queue
from scaling.sweep.store.records import Usage

BACKENDS: tuple[type[Backend], ...] = SlurmBackend, LocalBackend


def live_jobs(folder: SweepFolder, queue: Queue) -> list[Job]:
    return [job for backend in BACKENDS for job in backend.live_jobs(folder, queue)]


def end_jobs(folder: SweepFolder, queue: Queue, jobs: list[Job]) -> None:
    for backend in BACKENDS:
        backend.end_jobs(folder, queue, jobs)


def will_look_for_work(folder: SweepFolder, job: Job) -> bool:
    """A worker marks itself as leaving before its last look at the queue."""
    if job.state == "COMPLETING":
        return False
    usage = read_record(usage_file(folder, job.pool, job.id), Usage)
    return job.state == "PENDING" or not (usage and usage.left)
