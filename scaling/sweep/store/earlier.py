"""What a plan takes over from the runs in its folder, so that they keep their names.

Format 1 hashed the validation sets into a run's name, and left a custom model's `code` out of it.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from scaling.spec.code import fingerprint_imports
from scaling.spec.data import DataSettings, DataSpec
from scaling.spec.evaluation import Evaluation
from scaling.spec.run import RunSpec
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.records import Json
from scaling_laws.design.choosing import rounded


class EarlierRuns:
    def __init__(self, folder: SweepFolder | None = None) -> None:
        self.folder = folder
        self.runs = {run.name: run.description for run in folder.runs()} if folder else {}

    @cached_property
    def _specs(self) -> list[RunSpec]:
        """The newest first."""
        runs = sorted(self.runs.values(), key=lambda run: run.submitted.time, reverse=True)
        return [run.spec for run in runs if run.spec]

    def data(
        self, settings: DataSettings, describe: Callable[[DataSettings], DataSpec]
    ) -> DataSpec:
        """The data, under the fingerprint that earlier runs on the same training tokens have."""
        first = describe(settings)
        if found := self._named_as_before(first):
            return found
        # Earlier releases trimmed no token files, and held nothing out of those that had a
        # validation set named.
        earlier = [{"trim": False}]
        if settings.validation:
            earlier += [{"hold_out": False}, {"hold_out": False, "trim": False}]
        for update in earlier if self._specs else ():
            if settings.model_fields_set.isdisjoint(update) and (
                found := self._named_as_before(describe(settings.model_copy(update=update)))
            ):
                return found
        return first

    def _named_as_before(self, data: DataSpec) -> DataSpec | None:
        alike = [spec.data.fingerprint for spec in self._specs if spec.data.trains_like(data)]
        if not alike:
            return None
        fingerprint = data.scored_fingerprint if data.scored_fingerprint in alike else alike[0]
        return data.model_copy(update={"fingerprint": fingerprint})

    def evaluations(self, run: str) -> list[Evaluation]:
        """Those that it has been scored on, which it keeps whatever the sweep file lists."""
        if not (self.folder and run in self.runs and self.runs[run].evaluations):
            return []
        missing = self.folder.run(run).missing_measures()
        return [each for each in self.runs[run].evaluations if each.measure not in missing]

    def is_of_format_1(self, run: str) -> bool:
        return run in self.runs and not self.runs[run].frozen_code

    def designed_in_format_1(self, tokens_per_param: float) -> list[Json]:
        """For each run, the nearest size and budget that a `design` of format 1 could ask for."""
        points = set()
        for run in self.runs.values():
            if (params := run.settings.params) and self.is_of_format_1(run.name):
                rung = round(2 * math.log2(run.row.tokens / params / tokens_per_param))
                points.add((params, rounded(params * tokens_per_param * 2 ** (rung / 2))))
        return [{"params": params, "tokens": tokens} for params, tokens in sorted(points)]

    def trained_with(self, module: str, code: Sequence[Path], home: Path) -> bool:
        """Whether runs of format 1 had this `module` fingerprint, and `code` as it is now."""
        customs = (spec.model.custom for spec in self._specs if not spec.code)
        if not (self.folder and any(custom and custom.fingerprint == module for custom in customs)):
            return False
        return any(
            fingerprint_imports(code, home, copy) == fingerprint_imports(code, home)
            for copy in self.folder.code_copies(of_format_1=True)
        )
