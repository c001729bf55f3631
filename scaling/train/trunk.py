"""Trains the unfinished runs of one trunk in the order of their branches, and scores the rest."""

import gc
import time
from collections.abc import Iterator

import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load_file

from scaling.data.batches import Batch
from scaling.data.describe import require_unchanged
from scaling.evaluation.validation import score_validation
from scaling.spec.evaluation import Benchmark, FurtherValidation
from scaling.sweep.store.folder import StoredRun, StoredTrunk, SweepFolder
from scaling.sweep.store.queue import Task, WorkerOptions
from scaling.sweep.store.records import Score, TaskScore
from scaling.train.compiling import CompileCache
from scaling.train.loop import Supervisor, Training
from scaling.train.ranks import Ranks
from scaling.train.self_check import self_check
from scaling.train.step import Trainer
from scaling_base.errors import UserError


def train_trunk(
    folder: SweepFolder,
    trunk: StoredTrunk,
    task: Task,
    ranks: Ranks,
    supervisor: Supervisor,
    options: WorkerOptions,
) -> None:
    missing = [run for run in map(folder.run, task.runs) if not run.is_complete()]
    trained = ranks.from_first({run.name: bool(run.result()) for run in missing})
    gc.freeze()  # Collections then pass over all that has been imported.
    in_order = sorted(map(folder.run, trained), key=lambda run: run.description.branch_step)
    runs = [run for run in in_order if not trained[run.name]]
    for run in runs:
        began = time.monotonic()
        require_unchanged(run.spec.data, run.spec.model.family)
        cache = CompileCache(folder.compiled, run.spec, task.placement, ranks.gpu_name)
        if run is runs[0]:
            cache.load()
            if options.self_check:
                self_check(run.spec, task.placement, ranks)
        training = Training(
            run, trunk, task, ranks, supervisor, time.monotonic() - began, options.validation_curve
        )
        if not training.complete(once_compiled=cache.save) or task.pilot:
            return
        _score_the_rest(run, training.trainer, supervisor)
        del training
        gc.collect()  # The engine has reference cycles, and the next one needs its memory.
    # Last, so that a score that cannot be had keeps no other run from training.
    for run in in_order:
        if trained[run.name]:
            _score_the_rest(run, _with_final_weights(run, task, ranks), supervisor)
            gc.collect()


def _with_final_weights(run: StoredRun, task: Task, ranks: Ranks) -> Trainer:
    try:
        return Trainer(run.spec, task.placement, ranks, load_file(run.weights))
    except (OSError, SafetensorError) as error:
        raise UserError(f"{run.weights} cannot be scored ({error}); restore it") from None


def _score_the_rest(run: StoredRun, trainer: Trainer, supervisor: Supervisor) -> None:
    """Gives a trained run the scores that it lacks, each as soon as it is known, and
    closes the trainer."""

    def score_answers(rows: Batch) -> np.ndarray:
        supervisor.beat()
        return trainer.score_answers(rows)

    def scores(missing: set[str]) -> Iterator[tuple[str, Score | TaskScore]]:
        evaluations, family = run.description.evaluations, run.spec.model.family
        further = [each.data for each in evaluations if isinstance(each, FurtherValidation)]
        for data in (run.spec.data, *further):
            if missing & set(data.measures.values()):
                require_unchanged(data, family)
                yield from score_validation(data, trainer.score, supervisor.beat, missing)
        for each in evaluations:
            if isinstance(each, Benchmark) and each.measure in missing:
                from scaling.evaluation.harness import score_benchmark

                assert run.tokenizer
                yield (
                    each.measure,
                    score_benchmark(each, run.spec.data, run.tokenizer, score_answers),
                )

    for measure, score in scores(trainer.ranks.from_first(run.missing_measures())):
        if trainer.ranks.first:
            run.save_score(measure, score)
            supervisor.note_saved()
    trainer.engine.close()
