"""Sends workers to a sweep's pools: as many as there is work for, and the site will take."""

import math
from pathlib import Path

from scaling.launch import local, slurm
from scaling.launch.estimate import Estimate
from scaling.launch.jobs import Job, will_look_for_work
from scaling.launch.worker import work
from scaling.sweep.folder import Json, SweepFolder
from scaling.sweep.queue import Queue, WorkerOptions


class Staffing:
    def __init__(
        self,
        folder: SweepFolder,
        queue: Queue,
        estimate: Estimate,
        time_limits: dict[str, float],
        options: dict[str, WorkerOptions],
        jobs: list[Job],
    ) -> None:
        """`time_limits` names the pools to staff, and `jobs` are those that exist."""
        self.folder, self.queue, self.time_limits = folder, queue, time_limits
        self.options = options
        self.profile, self.hardware = estimate.profile, estimate.hardware
        self.present = [job.pool for job in jobs if will_look_for_work(folder, job)]
        largest_first = sorted(time_limits, key=self._size, reverse=True)
        self.wanted = {
            name: count for name in largest_first if (count := self._shortfall(name)) > 0
        }
        self.started = 0

    def scripts(self) -> list[str]:
        if not self.profile:
            return []
        return [
            slurm.batch_script(*self._job(name, False), count)
            for name, count in self.wanted.items()
        ]

    def start(self) -> None:
        for name in self.wanted:
            self.folder.pool(name).mkdir(parents=True, exist_ok=True)
        if not self.profile:
            for name, count in self.wanted.items():
                code = self.queue.pools[name].code
                local.start_workers(self.folder, name, code, count, self.options[name])
                self.started += count
            return
        if len(self.wanted) > 1:  # Under a submit limit, one pool must not take every place.
            for name in self.wanted:
                self.wanted[name] -= self._sbatch(name, name not in self.present)
        for name, count in self.wanted.items():
            self._sbatch(name, count)
        self._hand_over_unstaffed()

    def _size(self, name: str) -> float:
        """The GPUs that the pool gives to each trunk."""
        return self.queue.pools[name].ranks / self.options[name].trunks_per_gpu

    def _shortfall(self, name: str) -> int:
        pool, folder = self.queue.pools[name], self.folder
        orders = [
            (trunk, order) for trunk, order in self.queue.orders.items() if order.pool == name
        ]
        trunks = sum(folder.has_work(folder.trunk(trunk), order) for trunk, order in orders)
        if self.profile:
            most = self.profile.max_jobs // len(self.time_limits)
        else:
            most = (
                self.hardware.gpus_per_node or self.hardware.threads // pool.threads
            ) // pool.ranks
        workers = math.ceil(trunks / self.options[name].trunks_per_gpu)
        return min(workers, max(1, most)) - self.present.count(name)

    def _sbatch(self, name: str, count: int) -> int:
        """As many as the site takes, in arrays as large as it takes. Workers share out the trunks,
        so fewer of them only take longer."""
        size, started, options = count, 0, self.options[name]
        while size := min(size, count - started):
            try:
                job = self._job(name, short_handed=size < count)
                slurm.submit_array(*job, size, work, str(self.folder.path), name, options, {})
            except slurm.OverLimit:
                size //= 2
                if not (size or self.time_limits.keys() & self.present):
                    raise
            else:
                started += size
                self.started += size
                self.present += [name] * size
        return started

    def _job(self, name: str, short_handed: bool) -> tuple[Json, str, Path]:
        assert self.profile
        seconds = self.profile.time_limit if short_handed else self.time_limits[name]
        pool, jobs = self.queue.pools[name], self.folder.pool(name)
        options = slurm.worker_options(self.profile, pool, jobs, seconds)
        return options, slurm.python_command(self.profile, self.folder.code(pool.code)), jobs

    def _hand_over_unstaffed(self) -> None:
        """A pool that got no job at all gives its trunks to the smallest that did, and to one
        that shares its GPUs only if there is no other."""
        if unstaffed := self.wanted.keys() - set(self.present):
            staffed = self.time_limits.keys() & self.present
            heir = {"pool": min(staffed, key=lambda name: (self._size(name) < 1, self._size(name)))}
            orders = {
                trunk: order.model_copy(update=heir) if order.pool in unstaffed else order
                for trunk, order in self.queue.orders.items()
            }
            self.folder.save_queue(self.queue.model_copy(update={"orders": orders}))
