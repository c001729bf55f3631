"""What jobs will need, checked before any is submitted: packages, and the data of tasks."""

from collections.abc import Sequence

from scaling.launch.planning.estimate import Estimate
from scaling.spec.evaluation import Benchmark
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.records import PlannedRun
from scaling_base.errors import require


def require_training() -> None:
    require("train", "submitit", "tokenizers", "torch", "deepspeed")


def require_packages(estimate: Estimate) -> None:
    sweep, profile = estimate.plan.sweep, estimate.profile
    if not (profile and (profile.in_container or profile.python)):
        if not sweep.command:
            require_training()
        if sweep.wandb:
            require("wandb", "wandb")
    require("slurm", "submitit")


def fetch_benchmarks(folder: SweepFolder, runs: Sequence[PlannedRun]) -> None:
    """A task that does not load is refused now, and the nodes find its data in the cache."""
    wanted = {
        each
        for run in runs
        for each in run.evaluations
        if isinstance(each, Benchmark)
        and each.measure in folder.run(run.name).missing_measures(run)
    }
    if wanted:
        require("eval", "lm_eval")
        from scaling.evaluation.harness import load_benchmark

        for benchmark in wanted:
            load_benchmark(benchmark)
