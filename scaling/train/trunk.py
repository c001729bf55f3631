"""Trains the unfinished runs of one trunk in the order of their branches, and scores the rest."""

import gc
import time

from safetensors import SafetensorError
from safetensors.torch import load_file

from scaling.data.describe import require_unchanged
from scaling.evaluate.validation import score_validation
from scaling.sweep.store.folder import StoredRun, StoredTrunk, SweepFolder
from scaling.sweep.store.queue import Task, WorkerOptions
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
    runs = []
    for run in sorted(map(folder.run, trained), key=lambda run: run.description.branch_step):
        if trained[run.name]:
            _score_again(run, task, ranks, supervisor)
            gc.collect()
        else:
            runs.append(run)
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
        training.trainer.engine.close()
        del training
        gc.collect()  # The engine has reference cycles, and the next one needs its memory.


def _score_again(run: StoredRun, task: Task, ranks: Ranks, supervisor: Supervisor) -> None:
    """Scores a trained run on the validation sets that it lacks, as its training would have."""
    require_unchanged(run.spec.data, run.spec.model.family)
    try:
        weights = load_file(run.weights)
    except (OSError, SafetensorError) as error:
        raise UserError(f"{run.weights} cannot be scored ({error}); restore it") from None
    trainer = Trainer(run.spec, task.placement, ranks, weights)
    measures, outcome = run.description.measures, ranks.from_first(run.outcome())
    known = {measure for suffix, measure in measures.items() if f"loss{suffix}" in outcome}
    for measure, score in score_validation(run.spec.data, trainer.score, supervisor.beat, known):
        if ranks.first:
            run.save_score(measure, score)
            supervisor.note_saved()
    trainer.engine.close()
