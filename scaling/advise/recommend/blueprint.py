"""How the fitted runs were built and trained, so that a larger one can be made the same way."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from scaling.advise.recipes import tuned_rules
from scaling.advise.request import Request
from scaling.advise.sweep_files import home_of
from scaling.data.describe import describe_data
from scaling.spec.data import DataSettings, DataSpec
from scaling.spec.model import Family, ModelSettings
from scaling.spec.shapes import family_and_context
from scaling.spec.training import Rule, TrainSettings
from scaling.sweep.settings_file import validate
from scaling.sweep.store.folder import StoredRun, SweepFolder, is_sweep_folder
from scaling.sweep.store.variant import SIZES
from scaling_base.errors import UserError
from scaling_base.files import user_path
from scaling_laws.result import Fit

USUAL_VOCAB, USUAL_CONTEXT = 50_257, 2048
BYTE_VOCAB = 256


@dataclass(frozen=True)
class Blueprint:
    model: ModelSettings
    train: TrainSettings
    vocab_size: int | None
    """None where nothing tells it."""
    data: DataSpec | None = None
    largest: StoredRun | None = None
    """The run of a sweep folder that all this was read from."""
    untrusted: str | None = None
    """The sweep's own class, where the built-in model stands in so that none of its code runs."""
    tuned: Mapping[str, Rule] = field(default_factory=dict)
    """The rules for the learning rate and batch, where the runs tuned them."""

    @property
    def has_own_trainer(self) -> bool:
        return bool(self.largest and self.largest.description.command)

    @property
    def code_folder(self) -> Path | None:
        """Where the sweep's own files are looked for."""
        return home_of(self.largest) if self.largest else None


def sweep_folder(source: object) -> SweepFolder | None:
    if isinstance(source, str | Path) and is_sweep_folder(path := user_path(source)):
        return SweepFolder.open(path)
    return None


def blueprint(source: object, fit: Fit, request: Request, data: Path | None) -> Blueprint:
    folder = sweep_folder(source)
    found = _from_sweep(folder, fit) if folder else None
    if found and found.data and (request.vocab or request.context):
        raise UserError("--vocab and --context are for tables; this sweep records its own")
    if not found:
        model = ModelSettings(family=_family(fit), context=USUAL_CONTEXT if data else None)
        found = Blueprint(model, TrainSettings(), None)
    if found.model.custom and not request.trust_code:
        built_in = found.model.model_copy(update={"custom": None, "custom_options": {}})
        found = replace(found, model=built_in, untrusted=found.model.custom)
    asked = {"context": request.context, "kv_heads": request.kv_heads, "splittable": True}
    model = found.model.model_copy(update={key: value for key, value in asked.items() if value})
    found = replace(found, model=model, vocab_size=found.vocab_size or request.vocab)
    if data:
        family, length = family_and_context(model)
        settings = DataSettings(path=data).relative_to(Path.cwd())
        objective = found.data.objective if found.data else None
        described = describe_data(settings, family, objective, length)
        found = replace(found, data=described, vocab_size=described.vocab_size)
    return replace(found, tuned=tuned_rules(fit))


def _family(fit: Fit) -> Family | None:
    """A table that was exported from a sweep names it."""
    named = set(fit.runs.get("family", ()))
    return next((family for family in get_args(Family) if named == {family}), None)


def _from_sweep(folder: SweepFolder, fit: Fit) -> Blueprint:
    runs = [folder.run(name) for name in fit.runs.sort_values(["params", "tokens"])["run"]]
    settings = [run.description.settings for run in runs]
    # Sizes that the sweep varied are chosen afresh. Those that it pinned are part of its recipe.
    varied = {key for key in SIZES if len({each.model.get(key) for each in settings}) > 1}
    model = {key: value for key, value in settings[-1].model.items() if key not in varied}
    specs = [spec for run in runs if (spec := run.description.data)]
    data = None
    if specs:
        data = max(specs, key=lambda spec: spec.epoch_tokens)
        whole = data.settings.model_dump(exclude={"unique_tokens", "max_epochs"})
        data = data.model_copy(update={"settings": validate(DataSettings, whole)})
    return Blueprint(
        validate(ModelSettings, model),
        validate(TrainSettings, settings[-1].train),
        data.vocab_size if data else None,
        data,
        runs[-1],
    )
