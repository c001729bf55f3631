"""From one point of the grid to a run with every setting decided."""

import json
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from scaling.spec.code import fingerprint_imports, source_of
from scaling.spec.counts import count_params, training_flops
from scaling.spec.data import DataSettings, DataSpec, Objective
from scaling.spec.evaluation import joined
from scaling.spec.model import Family, ModelSettings, ModelSpec
from scaling.spec.recipe import resolve_training
from scaling.spec.run import TRAINING_VERSION, RunSpec
from scaling.spec.shapes import family_and_context, resolve_model
from scaling.spec.training import Precision, TrainSettings, TrainSpec
from scaling.sweep.command import resolve_command
from scaling.sweep.file import SweepFile
from scaling.sweep.grid import Point, Target
from scaling.sweep.settings_file import validate
from scaling.sweep.store.earlier import EarlierRuns
from scaling.sweep.store.records import Json, PlannedRun, Row, RunSettings
from scaling.sweep.store.variant import variant_of
from scaling.sweep.trainer_files import Trainer, code_paths
from scaling_base.errors import UserError, errors_in
from scaling_base.quantities import format_quantity

DescribeData = Callable[[DataSettings, Family, Objective | None, int], DataSpec]


class _Setup(NamedTuple):
    """What runs that differ only in budget have in common."""

    model: ModelSpec | None
    data: DataSpec | None
    train: TrainSettings
    example_tokens: float
    flops_per_token: float
    row: Json
    variant: Json
    settings: RunSettings
    code: tuple[Path, ...]
    imports: str | None


class Resolver:
    def __init__(
        self,
        sweep: SweepFile,
        folder: Path,
        describe_data: DescribeData,
        precision: Precision,
        earlier: EarlierRuns,
    ) -> None:
        self.sweep, self.folder, self.precision = sweep, folder, precision
        self.describe_data, self.earlier = describe_data, earlier
        self.code = code_paths(sweep, folder)
        self.trainer = Trainer(sweep.command, self.code, folder, earlier)
        self.base = sweep.model_dump(
            mode="json", include={"data", "model", "train"}, exclude_unset=True
        )
        with errors_in("tasks"):
            self.benchmarks = sweep.tasks.benchmarks(folder)
            if self.benchmarks and sweep.command:
                raise UserError("we cannot load your trainer's weights; have it report its scores")
        self._setups: dict[tuple[str, float | None], _Setup] = {}
        self._data, self._imports = cache(self._make_data), cache(self._fingerprint_imports)

    def resolve(self, point: Point) -> PlannedRun:
        if axes := {key: value for key, value in point.resources.items() if key in self._once_axes}:
            own = point.overrides.get("command", {}) | axes
            point = point._replace(overrides=point.overrides | {"command": own})
        key = json.dumps(point.overrides, default=str), point.target.params
        if key not in self._setups:
            self._setups[key] = self._make_setup(*key, point.place)
        setup = self._setups[key]
        train = self._training(setup, point.target, point.place)
        tokens = train.steps * train.batch_tokens
        row = Row(
            **setup.row,
            tokens=tokens,
            flops=tokens * setup.flops_per_token,
            held_out=point.target.held_out,
            seed=train.seed,
            lr=train.lr,
            batch_tokens=train.batch_tokens,
        )
        spec = command = files = None
        if setup.model and setup.data:
            spec = RunSpec(
                model=setup.model,
                data=setup.data,
                train=train,
                version=TRAINING_VERSION,
                code=setup.imports,
            )
        if self.sweep.command:
            files = self.trainer.files(axes := point.overrides.get("command", {}))
            command = resolve_command(self.sweep.command, files.code, row, train, spec, axes)
        identified = command or spec
        assert identified
        identity, trunk = identified.identities()
        name = f"{format_quantity(row.params)}-{format_quantity(tokens)}-{identity[:10]}"
        kept = self.earlier.evaluations(name)
        evaluations = joined(spec.data, kept, self.benchmarks) if spec else ()
        return PlannedRun(
            name=name,
            evaluations=evaluations,
            trunk=f"{format_quantity(row.params)}-{trunk[:10]}",
            spec=spec,
            command=command,
            steps=train.steps,
            branch_step=train.branch_step,
            row=row,
            variant=setup.variant,
            settings=setup.settings,
            forecast=point.target.forecast,
            code=setup.code,
            trainer_files=files.name if files else None,
            resources=point.resources,
        )

    @cached_property
    def _once_axes(self) -> set[str]:
        """Format 1 took a run's `gpus` or `nodes` for axes of the command, and so into its name."""
        commands = (run.command for run in self.earlier.runs.values() if run.command)
        alike = (each for each in commands if list(each.arguments) == self.sweep.command)
        return {"gpus", "nodes"} & {name for command in alike for name in command.values}

    def _training(self, setup: _Setup, target: Target, place: str) -> TrainSpec:
        params = setup.row["params"]
        if target.flops:
            axis, tokens = "flops", target.flops / setup.flops_per_token
        elif target.tokens_per_param:
            axis, tokens = "tokens_per_param", target.tokens_per_param * params
        else:
            axis, tokens = "tokens", target.tokens or 0
        with errors_in(f"{place}.{axis}"):
            train = resolve_training(
                setup.train, params, tokens, setup.example_tokens, self.precision
            )
            if setup.data:
                _check_supply(setup.data, max(tokens, train.steps * train.batch_tokens))
        return train

    def _make_setup(self, overrides_json: str, params: float | None, place: str) -> _Setup:
        overrides = json.loads(overrides_json)
        chosen: Json = {
            section: self.base.get(section, {}) | overrides.get(section, {})
            for section in ("model", "train")
        }
        model_settings = validate(ModelSettings, chosen["model"], "model")
        train = validate(TrainSettings, chosen["train"], "train")
        family, context = family_and_context(model_settings)
        data = self._data(
            json.dumps([overrides.get("file", {}), overrides.get("data", {})]), family, context
        )
        model = (
            resolve_model(model_settings, data.vocab_size, params, self.folder) if data else None
        )
        code = self.code
        if model and data:
            chosen |= {"data": data.settings.model_dump(mode="json", exclude_defaults=True)}
            chosen |= {"objective": data.objective}
            example_tokens = data.example_tokens
            flops_per_token = (
                training_flops(model, data.input_length, data.source_length) / example_tokens
            )
            row = count_params(model).model_dump() | {
                **model.model_dump(include={"family", "width", "depth"}),
                **data.model_dump(
                    include={"measure", "byte_measure", "objective", "unique_tokens"}
                ),
            }
            code += (source_of(model.custom.module),) if model.custom else ()
        elif params:
            example_tokens, flops_per_token, row = context, 6 * params, {"params": round(params)}
        else:
            raise UserError(f"{place}.params: is missing; add the model sizes")
        variant = variant_of(model_settings, model, params is not None, data, train, self.precision)
        imports = None
        if self.sweep.command:
            axes = overrides.get("command", {})
            variant |= axes | {"trainer": self.trainer.files(axes).variant}
        elif (
            model
            and model.custom
            and (imports := self._imports(model.custom.fingerprint, code[-1]))
        ):
            variant |= {"code": imports}
        settings = RunSettings(**chosen, params=params)
        return _Setup(
            model,
            data,
            train,
            example_tokens,
            flops_per_token,
            row,
            variant,
            settings,
            code,
            imports,
        )

    def _fingerprint_imports(self, module_fingerprint: str, module: Path) -> str | None:
        """Of the `code` beside a custom model's own module."""
        others = [path for path in self.code if path != module]
        if not others or self.earlier.trained_with(module_fingerprint, others, self.folder):
            return None
        return fingerprint_imports(others, self.folder)

    def _make_data(self, overrides_json: str, family: Family, context: int) -> DataSpec | None:
        file, overrides = json.loads(overrides_json)
        given: Any = file.get("data", self.base.get("data"))
        if given is None:
            if self.sweep.command:
                return None
            raise UserError("data: is missing; name a folder from `scaling data`, or token files")
        base = validate(DataSettings, given, "data").model_dump(exclude_unset=True)
        chosen = {"name": self.sweep.name, "data": base | overrides}
        chosen["objective"] = file.get("objective", self.sweep.objective)
        sweep = validate(SweepFile, chosen)
        assert sweep.data
        return self.earlier.data(
            sweep.data.relative_to(self.folder),
            lambda settings: self.describe_data(settings, family, sweep.objective, context),
        )


def _check_supply(data: DataSpec, tokens: float) -> None:
    if tokens > data.max_tokens:
        passes = tokens / data.epoch_tokens
        raise UserError(
            f"{format_quantity(tokens)} needs {passes:.3g} passes over {data.name} "
            f"({format_quantity(data.epoch_tokens)} tokens); add data, lower the budget, or set "
            f"max_epochs: {-int(-passes // 1)} under data"
        )
