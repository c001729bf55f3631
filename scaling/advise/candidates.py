"""The runs that could be added to a sweep folder or a table, as a sweep file names them."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from scaling.advise.recommend.blueprint import BYTE_VOCAB, USUAL_CONTEXT, USUAL_VOCAB
from scaling.advise.sweep_files import home_of, inherited_settings, trainer_axes, untrusted
from scaling.spec.model import ModelSettings
from scaling.spec.recipe import default_batch_tokens, default_lr
from scaling.spec.shapes import resolve_model
from scaling.spec.training import TrainSettings
from scaling.sweep.design import budgets_for, candidate_of, is_typical
from scaling.sweep.file import SweepFile
from scaling.sweep.grid import expand_points
from scaling.sweep.resolve import Resolver
from scaling.sweep.settings_file import read_settings, validate
from scaling.sweep.store.earlier import EarlierRuns
from scaling.sweep.store.folder import StoredRun, SweepFolder
from scaling.sweep.store.records import Json, PlannedRun, Row
from scaling.sweep.store.variant import SIZES
from scaling_base.errors import UserError
from scaling_base.quantities import format_quantity
from scaling_laws.design.choosing import Candidate, Price, priced_candidate, rounded
from scaling_laws.result import Fit

_MOST_OLD_SIZES = 24
_SAME_WITHIN = 0.14
"""A new run adds nothing if it is this near an old one, in log size or log tokens."""
_FEWEST_TOKENS_PER_PARAM = 2
_LEAST_FOR_USUAL_VOCAB = 1e6


class NewRun(NamedTuple):
    candidate: Candidate
    entry: Json
    """Its item in a sweep file's `runs`."""
    on_old_trunk: bool


@dataclass(frozen=True)
class Candidates:
    options: list[NewRun]
    settings: Json
    """The rest of the sweep file."""
    home: Path | None = None
    """Where the file must lie, to find the user's own code."""


class Scope(NamedTuple):
    sizes: list[float]
    """The new sizes to consider, beside those that were run."""
    tokens_per_param: float
    price: Callable[[float, float], Price]
    """Gives the price of a size from its FLOPs per token."""


def table_candidates(fit: Fit, known: pd.DataFrame, scope: Scope, trunks: bool) -> Candidates:
    """Without `trunks`, nothing is known of how the runs are trained, so each costs in full."""
    cooldown = TrainSettings().cooldown if trunks else 1
    by_size = known.groupby("params")["tokens"].apply(sorted).tail(_MOST_OLD_SIZES)
    done = dict(zip(by_size.index.tolist(), by_size, strict=True))
    new = _unlike(scope.sizes, list(done))
    options = []
    for size in [*done, *new]:
        price = scope.price(size, float(fit.cost.per_token(size)))
        saved = [tokens * (1 - cooldown) for tokens in done.get(size, []) if trunks]
        model: Json = {"params": round(size)}
        if fit.params_count == "params_nonembedding":
            with suppress(UserError):
                blocks = resolve_model(ModelSettings(), 1, size)
                model = blocks.model_dump(include={"width", "depth", "ff_width"})
        for tokens in _unlike(budgets_for(size, scope.tokens_per_param), done.get(size, [])):
            if tokens >= _FEWEST_TOKENS_PER_PARAM * size:
                trunk = size if trunks else (size, tokens)
                bought = priced_candidate(size, tokens, trunk, cooldown, price, saved)
                options.append(NewRun(bought, model | {"tokens": tokens}, bool(saved)))
    large = min([*done, *new]) > _LEAST_FOR_USUAL_VOCAB
    enough = format_quantity(2 * max((option.candidate.tokens for option in options), default=1))
    settings = {
        "data": "corpus",
        "expected_data": {"vocab_size": USUAL_VOCAB if large else BYTE_VOCAB, "tokens": enough},
        "model": {"context": USUAL_CONTEXT if large else 64},
    }
    return Candidates(options, settings)


def folder_candidates(
    folder: SweepFolder, fit: Fit, known: pd.DataFrame, scope: Scope, trust_code: bool
) -> Candidates:
    """Old sizes go on from their own trunks. A new one is trained like the nearest old one."""
    runs = [folder.run(name) for name in known.sort_values(["params", "tokens"])["run"]]
    for run in () if trust_code else runs:
        if custom := run.description.settings.model.get("custom"):
            raise untrusted(custom, run)
    fullest = max(reversed(runs), key=lambda run: _data(run)[0])
    alike = [run for run in runs if _data(run) == _data(fullest)]
    longest = {run.description.row.params: run for run in alike}
    patterns = list(longest.values())[-_MOST_OLD_SIZES:]
    settings, home = _shared_settings(patterns), home_of(fullest)
    sweep = validate(SweepFile, settings | {"name": folder.name})
    precision = fullest.description.variant["precision"]
    data: Any = fullest.description.data
    resolver = Resolver(sweep, home, lambda *_: data, precision, EarlierRuns(folder))

    def resolve(entry: Json) -> PlannedRun:
        return resolver.resolve(next(expand_points(sweep, [entry])))

    on_trunk: dict[str, list[PlannedRun]] = {}
    for run in runs:
        on_trunk.setdefault(run.description.trunk, []).append(run.description)
    options = {}  # By run, since two small sizes can give one shape.
    for size, model in _models(patterns, scope.sizes, settings, resolve):
        done = known.loc[(known["params"] / size - 1).abs() < 0.03, "tokens"].tolist()
        for tokens in _unlike(budgets_for(size, scope.tokens_per_param), done):
            with suppress(UserError):  # Too short for its warm-up, or too long for the data.
                if is_typical(new := resolve(entry := model | {"tokens": tokens})):
                    row, old = new.row, on_trunk.get(new.trunk, [])
                    saved = sorted(each.branch_step * row.batch_tokens for each in old)
                    counted = getattr(row, fit.params_count, None) or row.params
                    price = scope.price(counted, row.flops / row.tokens)
                    bought = candidate_of(new, price, saved)._replace(params=counted)
                    options[new.name] = NewRun(bought, entry, bool(saved))
    fresh = [option for name, option in options.items() if not folder.run(name).result()]
    return Candidates(fresh, settings, home if sweep.command or sweep.model.custom else None)


def _unlike(values: list[float], old: list[float]) -> list[float]:
    return [new for new in values if all(abs(math.log(new / each)) > _SAME_WITHIN for each in old)]


def _data(run: StoredRun) -> tuple[int, str]:
    data = run.description.data
    return (data.epoch_tokens, data.fingerprint) if data else (0, "")


def _shared_settings(patterns: list[StoredRun]) -> Json:
    largest = patterns[-1].description
    settings = largest.settings.model_dump(exclude={"params"}, exclude_none=True)
    for section in ("model", "train"):
        others = [getattr(run.description.settings, section) for run in patterns]
        settings[section] = {
            key: value
            for key, value in settings[section].items()
            if all(other.get(key) == value for other in others)
        }
    if not largest.settings.params:
        settings["model"] = {k: v for k, v in settings["model"].items() if k not in SIZES}
    settings["train"] |= {"precision": largest.variant["precision"]}
    settings |= inherited_settings(patterns[-1])
    with suppress(UserError):
        first = read_settings(largest.submitted.sweep_file, SweepFile)
        kept = first.model_dump(mode="json", include={"resources", "wandb"}, exclude_defaults=True)
        for name in {"finish_within", "checkpoint_every", "hang_timeout"} & {
            *kept.get("resources", ())
        }:
            kept["resources"][name] = f"{kept['resources'][name]:.0f}s"
        settings |= kept
    return settings


def _entry(run: StoredRun, shared: Json) -> Json:
    """What a sweep file with the `shared` settings must add, to train this run's model again."""
    settings = run.description.settings
    entry = {"params": settings.params} if settings.params else {}
    for section in ("model", "train"):
        entry |= {
            key: value
            for key, value in getattr(settings, section).items()
            if key not in shared[section]
        }
    return entry | trainer_axes(run)


def _models(
    patterns: list[StoredRun],
    sizes: list[float],
    shared: Json,
    resolve: Callable[[Json], PlannedRun],
) -> Iterator[tuple[float, Json]]:
    old = {run.description.row.params: _entry(run, shared) for run in patterns}
    rows = [run.description.row for run in patterns]
    yield from old.items()
    for size in _unlike(sizes, list(old)):
        row = min(rows, key=lambda row: abs(math.log(row.params / size)))
        nearest = old[row.params]
        # A learning rate or batch that the sweep set size by size goes on changing with size.
        scaled = _scaled(row, size)
        nearest = nearest | {name: scaled[name] for name in scaled.keys() & nearest.keys()}
        if "params" in nearest:
            yield size, nearest | {"params": size}
            continue
        # A sweep of shapes goes on in shapes, or its new runs would count as another variant.
        free = {key: value for key, value in nearest.items() if key not in SIZES}
        with suppress(UserError):
            shape = resolve(free | {"params": size, "tokens_per_param": 5}).row
            sides = ["width"] if "aspect_ratio" in shared["model"] else ["width", "depth"]
            yield size, free | {side: getattr(shape, side) for side in sides}


def _scaled(row: Row, size: float) -> Json:
    """A run's learning rate and batch, moved to another size as in the default recipe."""
    rate, batch = (rule(size) / rule(row.params) for rule in (default_lr, default_batch_tokens))
    doublings = round(math.log2(batch))
    return {"lr": rounded(row.lr * rate), "batch_tokens": row.batch_tokens * 2**doublings}
