"""Trains the unfinished runs of one trunk, in the order in which they branch off it."""

import gc
import time

from scaling.data.describe import has_changed
from scaling.spec.run import RunSpec
from scaling.sweep.folder import StoredTrunk, SweepFolder
from scaling.sweep.queue import Order
from scaling.train.compiling import CompileCache
from scaling.train.loop import Supervisor, Training
from scaling.train.ranks import Ranks
from scaling.train.self_check import self_check
from scaling_base.errors import UserError


def train_trunk(
    folder: SweepFolder,
    trunk: StoredTrunk,
    order: Order,
    ranks: Ranks,
    supervisor: Supervisor,
    check_first: bool,
) -> None:
    names = ranks.from_first([name for name in order.runs if not folder.run(name).result()])
    runs = sorted(map(folder.run, names), key=lambda run: run.spec.train.branch_step)
    gc.freeze()  # Collections then pass over all that has been imported.
    for run in runs:
        began = time.monotonic()
        _check_data(run.spec)
        cache = CompileCache(folder.compiled, run.spec, order.placement, ranks.gpu_name)
        if run is runs[0]:
            cache.load()
            if check_first:
                self_check(run.spec, order.placement, ranks)
        training = Training(run, trunk, order, ranks, supervisor, time.monotonic() - began)
        if not training.complete(once_compiled=cache.save) or order.pilot:
            return
        training.trainer.engine.close()
        del training
        gc.collect()  # The engine has reference cycles, and the next one needs its memory.


def _check_data(spec: RunSpec) -> None:
    if has_changed(spec.data, spec.model.family):
        raise UserError(
            f"the data ({spec.data.name}) has changed since this run was submitted; "
            "put it back, or submit again to train on the new data"
        )
