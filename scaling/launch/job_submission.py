"""Sends workers to a sweep's pools: as many as there is work for, and the site will take."""

import math

from scaling.launch.backends.base import Backend, Job, JobRequest, OverLimit
from scaling.launch.backends.jobs import will_look_for_work
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.queue import Queue


class JobSubmission:
    def __init__(
        self,
        folder: SweepFolder,
        queue: Queue,
        backend: Backend,
        requests: dict[str, JobRequest],
        jobs: list[Job],
    ) -> None:
        """`requests` names the pools that may get workers, and `jobs` are those that exist."""
        self.folder, self.queue, self.backend, self.requests = folder, queue, backend, requests
        self.present = [job.pool for job in jobs if will_look_for_work(folder, job)]
        largest_first = sorted(requests, key=lambda name: -requests[name].gpus_per_trunk)
        self.wanted = {
            name: count for name in largest_first if (count := self._shortfall(name)) > 0
        }
        self.started = 0

    def scripts(self) -> list[str]:
        return [
            script
            for name, count in self.wanted.items()
            for script in self.backend.scripts(self.requests[name], count)
        ]

    def start(self) -> None:
        for name in self.wanted:
            self.folder.pool(name).mkdir(parents=True, exist_ok=True)
        if len(self.wanted) > 1:  # Under a submit limit, one pool must not take every place.
            for name in self.wanted:
                if name not in self.present:
                    self.wanted[name] -= self._start(name, 1)
        for name, count in self.wanted.items():
            self._start(name, count)
        self._hand_over_pools_without_jobs()

    def _shortfall(self, name: str) -> int:
        request, folder = self.requests[name], self.folder
        trunks = sum(
            folder.has_work(folder.trunk(trunk), task)
            for trunk, task in self.queue.tasks.items()
            if task.pool == name
        )
        workers = math.ceil(trunks / request.options.trunks_per_gpu)
        most = self.backend.most_jobs(request.pool, len(self.requests))
        return min(workers, max(1, most)) - self.present.count(name)

    def _start(self, name: str, count: int) -> int:
        """As many as the site takes, in arrays as large as it takes. Workers share out the trunks,
        so fewer of them only take longer."""
        request, size, started = self.requests[name], count, 0
        while size := min(size, count - started):
            try:
                self.backend.start(
                    request._replace(seconds=None) if size < count else request, size
                )
            except OverLimit:
                size //= 2
                if not (size or self.requests.keys() & self.present):
                    raise
            else:
                started += size
                self.started += size
                self.present += [name] * size
        return started

    def _hand_over_pools_without_jobs(self) -> None:
        """A pool that got no job at all gives its trunks to the smallest that did, and to one
        that shares its GPUs only if there is no other."""
        if without_jobs := self.wanted.keys() - set(self.present):
            heir = min(
                (request for name, request in self.requests.items() if name in self.present),
                key=lambda request: (request.gpus_per_trunk < 1, request.gpus_per_trunk),
            )
            moved = {"pool": heir.name}
            tasks = {
                trunk: task.model_copy(update=moved) if task.pool in without_jobs else task
                for trunk, task in self.queue.tasks.items()
            }
            self.folder.save_queue(self.queue.model_copy(update={"tasks": tasks}))
