"""A sweep's runs as Weights & Biases runs: their ids, config, curves and results."""

import csv
import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

from filelock import SoftFileLease

from scaling.spec.record import digest
from scaling.sweep.file import WandbSettings
from scaling.sweep.store.folder import StoredRun, SweepFolder
from scaling.sweep.store.records import Json
from scaling_base.errors import require
from scaling_base.files import LEASE_SECONDS, lease

POLL_SECONDS = 1
START_SECONDS = 30
FINISH_SECONDS = 60
PAGE = 100

CURVE_NAMES = {
    "tokens": "tokens",
    "flops": "flops",
    "loss": "train/loss",
    "validation_loss": "train/validation_loss",
    "lr": "train/lr",
    "tokens_per_second": "throughput/tokens_per_second",
    "mfu": "throughput/mfu",
}
"""Plain `loss` and `lr` are left to the final validation loss and the peak rate, as in a table."""

NOTHING_CAPTURED = {
    "console": "off",
    "disable_git": True,
    "host": "scaling",
    "save_code": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


def _load_client() -> ModuleType:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    require("wandb", "wandb")
    return import_module("wandb")


class Project:
    """One sweep's part of a W&B project."""

    def __init__(self, folder: SweepFolder, settings: WandbSettings) -> None:
        self.sweep_name, self.settings = folder.name, settings
        self.files = folder.path / "wandb"
        self.address = "/".join(filter(None, (settings.entity, settings.project)))
        self.wandb = _load_client()

    def id_of(self, run: StoredRun) -> str:
        return digest([self.sweep_name, run.name])

    def offline_folder(self, run: StoredRun) -> Path:
        return self.files / f"offline-run-{run.name}"

    def behind(self, runs: Sequence[StoredRun]) -> list[StoredRun]:
        """Those of which the server lacks something. Raises if it cannot be asked."""
        held = self._held(runs)
        return [run for run in runs if not _is_up_to_date(held.get(self.id_of(run)), run)]

    def _held(self, runs: Sequence[StoredRun]) -> Json:
        api, ids = self.wandb.Api(), [self.id_of(run) for run in runs]
        held: Json = {}
        for start in range(0, len(ids), PAGE):
            wanted = {"name": {"$in": ids[start : start + PAGE]}}
            listing = api.runs(self.address, wanted, per_page=PAGE, lazy=False)
            with suppress(ValueError):  # No such project: W&B makes it when a run arrives.
                held |= {found.id: found for found in listing}
        return held

    def send(self, run: StoredRun, keep_following: Callable[[], bool] = lambda: False) -> None:
        """Goes on from the server's last point, so that none is sent twice."""
        with self._turn(run), TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            points = _points_in(self._held([run]).get(self.id_of(run)))
            remote = self._start(run, scratch, mode="online", resume="allow")
            _finish(remote, _log_curve(remote, run, points, keep_following))

    def save_offline(self, run: StoredRun) -> None:
        """Once, for a run that has ended: offline, the client cannot resume."""
        with self._turn(run), TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            if self.offline_folder(run).exists():
                return
            remote = self._start(run, scratch, mode="offline")
            _finish(remote, _log_curve(remote, run, 0, lambda: False))
            # The client's debug logs stay behind, and `wandb sync` does not look this deep.
            staged = self.files / ".staged" / run.name
            staged.mkdir(parents=True, exist_ok=True)
            shutil.copy(next(Path(scratch).glob("*/offline-run-*/*.wandb")), staged)
            staged.rename(self.offline_folder(run))

    def mark_synced(self, run: StoredRun) -> None:
        """As `wandb sync` does, which then passes over it."""
        for file in self.offline_folder(run).glob("*.wandb"):
            file.with_suffix(".wandb.synced").touch()

    def is_followed(self, run: StoredRun) -> bool:
        turn = self._turn(run)
        try:
            with turn.acquire(blocking=False):
                return False
        except TimeoutError:  # Its holder may have died on another machine.
            with suppress(FileNotFoundError):
                return time.time() - Path(turn.lock_file).stat().st_mtime < LEASE_SECONDS
            return False

    def _turn(self, run: StoredRun) -> SoftFileLease:
        """A job that is leaving, the one after it and a `sync` can all want the same run."""
        return lease(self.files / ".locks" / f"{run.name}.lease")

    def _start(self, run: StoredRun, scratch: str, **how: str) -> Any:
        remote = self.wandb.init(
            entity=self.settings.entity,
            project=self.settings.project,
            group=self.sweep_name,
            id=self.id_of(run),
            name=run.name,
            config=_config(run),
            dir=scratch,
            reinit="create_new",
            settings=self.wandb.Settings(
                **NOTHING_CAPTURED,
                silent=True,
                init_timeout=START_SECONDS,
                finish_timeout=FINISH_SECONDS,
                finish_timeout_raises=True,
            ),
            **how,
        )
        remote.define_metric("train/*", step_metric="tokens")
        remote.define_metric("throughput/*", step_metric="tokens")
        return remote


def _log_curve(remote: Any, run: StoredRun, sent: int, keep_following: Callable[[], bool]) -> Json:
    """Returns the run's result, if it has ended. A resume cuts the curve short, and regrows it."""
    while True:
        # In this order, since a result is written after the last of its curve.
        following, complete = keep_following(), run.is_complete()
        for step, point in list(_curve(run).items())[sent:]:
            remote.log(point, step=step, commit=True)
            sent += 1
        if complete or not following:
            return run.outcome()
        time.sleep(POLL_SECONDS)


def _finish(remote: Any, result: Json) -> None:
    if result:
        remote.summary.update({key: value for key, value in result.items() if value is not None})
    else:
        remote.mark_preempting()
    remote.finish(exit_code=int(result.get("state") != "done"))


def _points_in(remote: Any) -> int:
    return (remote and remote.history_line_count) or 0


def _curve(run: StoredRun) -> dict[int, dict[str, float]]:
    lines = run.curve.read_text().splitlines() if run.curve.exists() else []
    return {
        int(row["step"]): {
            name: float(row[key]) for key, name in CURVE_NAMES.items() if row.get(key)
        }
        for row in csv.DictReader(lines)
    }


def _is_up_to_date(remote: Any, run: StoredRun) -> bool:
    outcome = run.outcome()
    state, losses = (
        outcome.get("state"),
        [key for key in outcome if key.startswith(("loss", "acc"))],
    )
    return (
        remote is not None
        and remote.summary_metrics.get("state") == state
        and all(remote.summary_metrics.get(key) == outcome[key] for key in losses)
        and _points_in(remote) >= len(_curve(run))
        and (state != "done" or remote.state == "finished")
    )


def _config(run: StoredRun) -> Json:
    """Every setting, and no path. Runs follow one law if their `recipe` is the same."""
    spec, variant = run.description.spec, run.description.variant
    config = spec.model.model_dump(exclude={"custom"}) | spec.train.model_dump() if spec else {}
    config |= (
        variant
        | run.description.row.model_dump(exclude_none=True)
        | {"recipe": digest(variant)[:8]}
    )
    del config["flops"]
    config["planned_tokens"] = config.pop("tokens")
    return {key: value for key, value in config.items() if value is not None}
