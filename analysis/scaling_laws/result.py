"""Everything that was learnt from one group of runs, and its form as a file.

A saved fit is versioned JSON. It stores every draw, so it always predicts the same.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from scaling_base.errors import UserError, suggest, unknown_version
from scaling_base.files import user_path, write_atomically
from scaling_laws.arrays import Array
from scaling_laws.cost import Cost
from scaling_laws.fitting.fitted import FittedLaw
from scaling_laws.fitting.typeset import constants_markdown
from scaling_laws.forecast import backtest as backtesting
from scaling_laws.forecast.model import ANCHORED
from scaling_laws.forecast.surface import Repeats, Surface
from scaling_laws.forecast.validity import (
    beyond_tested,
    extent_of,
    extrapolation,
    reliance_on_prior,
)
from scaling_laws.laws import LAWS
from scaling_laws.laws.law import Law
from scaling_laws.laws.papers import find_paper
from scaling_laws.laws.power import POWER
from scaling_laws.noise.constants import Constants
from scaling_laws.noise.drift import Drift
from scaling_laws.noise.misfit import CONSTANTS_USED, Misfit, Observed
from scaling_laws.optimum.approaches import POINT_COLUMNS, Approach
from scaling_laws.optimum.frontier import Allocation, Frontier, Limits
from scaling_laws.scores.columns import is_about_scores, score_column
from scaling_laws.scores.forecast import ScoreForecast, fit_scores
from scaling_laws.tables.columns import ROLES
from scaling_laws.tables.files import MAX_BYTES

RUN_COLUMNS = ["run", "params", "tokens", "flops", "loss", "group"]
FORMAT = "scaling-fit"
VERSION = 2
# A fit is made to be passed on, so it leaves out whatever else the table held.
_SAVED_COLUMNS = {*RUN_COLUMNS, *ROLES, "reason", "bits_per_byte", "measure", "byte_measure"} | {
    "family", "objective", "gpu", "gpu_hours", "tokens_per_second", "mfu"
}  # fmt: skip


def _empty(*columns: str) -> Callable[[], pd.DataFrame]:
    return lambda: pd.DataFrame(columns=list(columns))


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    laws: dict[str, FittedLaw]
    surfaces: dict[str, Surface]
    """`forecast`, and each law of the loss."""
    runs: pd.DataFrame = field(default_factory=_empty(*RUN_COLUMNS))
    left_out: pd.DataFrame = field(default_factory=_empty(*RUN_COLUMNS, "reason"))
    curves: pd.DataFrame | None = None
    warnings: tuple[str, ...] = ()
    cost: Cost = field(default_factory=Cost)
    params_count: str = "params"
    loss_name: str = "loss"
    group: str = ""
    backtest: pd.DataFrame = field(default_factory=_empty(*backtesting.COLUMNS))
    approaches: dict[str, Approach] = field(default_factory=dict)
    isoflop_points: pd.DataFrame = field(default_factory=_empty(*POINT_COLUMNS))
    refusal: str | None = None
    """Why the runs cannot tell the compute-optimal allocation, and which runs to add."""
    allocation_rule: tuple[float, float] | None = None
    """(coefficient, exponent) of a paper that states its own best size for given FLOPs."""
    x: str | None = None
    """The column that the laws are in, if not params and tokens."""

    @property
    def forecast(self) -> Surface:
        return self.surface()

    def surface(self, law: str | None = None) -> Surface:
        name = law if law and law in self.laws else (law or "forecast").lower()
        if name in self.surfaces:
            return self.surfaces[name]
        if name == "forecast" or not self.surfaces:
            raise UserError(self.refusal)
        if name in self.laws:
            raise UserError(
                f"law {name} does not give loss; choose from {', '.join(self.surfaces)}"
            )
        if name in LAWS:
            raise UserError(f"this fit has no law {name}; choose from {', '.join(self.surfaces)}")
        raise UserError(f"there is no law named {law!r}; {suggest(name, self.surfaces)}")

    def predict(self, points: pd.DataFrame, law: str | None = None) -> pd.DataFrame:
        """For each row of `points`: the law's inputs, loss, and a 90% interval (low, high).

        `extrapolation` is its compute or x over the greatest fitted, `prior_weight` is how far the
        answer rests on a prior, and `note` says how it lies beyond what was tested, if it does.
        """
        surface = self.surface(law)
        columns = {name: points.get(name) for name in (*surface.inputs, "unique_tokens")}
        found = sized = surface.predict(**columns).set_axis(points.index)
        if surface.allocates:
            sized = found.assign(flops=self.cost.flops(found["params"], found["tokens"]))
        extent, rows = extent_of(self.runs, surface), sized.to_dict("records")
        return found.assign(
            extrapolation=extrapolation(self.runs, sized, surface),
            prior_weight=surface.prior_weight,
            note=[" ".join(beyond_tested(extent, row, surface)) for row in rows],  # type: ignore[arg-type]
        )

    def scores(
        self, column: str, chance: float | str | None = None, law: str | None = None
    ) -> ScoreForecast:
        """The forecast of a benchmark score, from the runs' `column` of it."""
        return fit_scores(self.runs, self.surface(law), column, chance)

    def frontier(self, law: str | None = None, limits: Limits | None = None) -> Frontier:
        """The lowest loss that each budget can buy. It is refused if the runs cannot tell."""
        if self.refusal:
            raise UserError(self.refusal)
        if not (surface := self.surface(law)).allocates:
            raise UserError(f"law {surface.name} does not give loss from params and tokens alone")
        limits = limits or Limits()
        # A paper's rule knows nothing of serving or of repeated data.
        plain = not limits.inference_tokens and limits.unique_tokens is None
        rule = self.allocation_rule if plain else None
        return Frontier(surface, self.cost, limits, rule)

    def allocate(self, flops: ArrayLike, law: str | None = None) -> Allocation[Array]:
        """The size and tokens with the lowest loss for each budget."""
        return self.frontier(law).allocate(flops)

    def summary(self) -> dict[str, Any]:
        forecast = self.surfaces.get("forecast")
        return {
            "group": self.group,
            "runs": len(self.runs),
            "params_count": self.params_count,
            "loss_name": self.loss_name,
            "x": self.x,
            "cost": {"description": self.cost.describe(), **asdict(self.cost)},
            "laws": {name: law.summary() for name, law in self.laws.items()},
            "forecast": forecast and forecast.summary() | {"reliance": reliance_on_prior(forecast)},
            "approaches": {name: approach.summary() for name, approach in self.approaches.items()},
            "backtest": backtesting.scores(self.backtest).to_dict("records"),
            "refusal": self.refusal,
            "left_out": self.left_out[[*RUN_COLUMNS[:-1], "reason"]].to_dict("records"),
            "warnings": list(self.warnings),
        }

    def save(self, path: str | Path, scores: Sequence[str] = ()) -> None:
        """Columns that are named like benchmark scores are kept, and so are those in `scores`."""
        save_fits({self.group: self}, path, scores)

    def _repr_markdown_(self) -> str:
        return constants_markdown(self)

    def __repr__(self) -> str:
        return f"<Fit of {len(self.runs)} runs: {', '.join(self.laws) or 'no laws'}>"


def published(name: str) -> Fit:
    """A paper's law, to use like a fit of one's own."""
    paper = find_paper(name)
    laws = {law: FittedLaw(LAWS[law], constants) for law, constants in paper.laws.items()}
    first = next(iter(laws))
    surface = Surface(first, (laws[first],))
    return Fit(
        laws=laws,
        surfaces={"forecast": surface, first: surface},
        warnings=(
            f"These are the constants of {paper.title}. Its losses hold for its own data and"
            " tokenizer, and come with no interval.",
        ),
        params_count=paper.params_count,
        allocation_rule=paper.allocation_rule,
    )


def is_saved_fit(path: str | Path) -> bool:
    path = user_path(path)
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if not file.read(64).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            return False
    return path.stat().st_size <= MAX_BYTES and f'"{FORMAT}"'.encode() in path.read_bytes()


def save_fits(fits: Mapping[str, Fit], path: str | Path, scores: Sequence[str] = ()) -> None:
    """Writes the fits. An earlier fit at `path` is replaced; any other file is not."""
    path = user_path(path)
    if path.exists() and not is_saved_fit(path):
        raise UserError(f"{path} exists and is not a saved fit; choose another name")
    for law in (fitted.law for fit in fits.values() for fitted in fit.laws.values()):
        if _known_laws().get(law.name) != law:
            raise UserError(
                f"law {law.name} is your own code, which a saved fit cannot hold; register it as"
                f" scaling_laws.LAWS[{law.name!r}], both here and wherever the fit is loaded"
            )
    content: dict[str, Any] = {"format": FORMAT, "version": VERSION}
    if len(fits) == 1:
        (only,) = fits.values()
        content["laws"] = {name: law.summary() for name, law in only.laws.items()}
        content["warnings"] = only.warnings
    content["groups"] = [_fit_record(fit, scores) for fit in fits.values()]
    write_atomically(path, json.dumps(_plain(content), allow_nan=False) + "\n")


@np.errstate(all="ignore")
def load_fits(path: str | Path) -> dict[str, Fit]:
    try:
        content = json.loads(user_path(path).read_text(encoding="utf-8-sig"))
        if content["format"] != FORMAT:
            raise ValueError(f"its format is {content['format']!r}")
        if content["version"] > VERSION:
            raise unknown_version(path, content["version"], VERSION)
        upgraded = map(_from_version_1, content["groups"]) if content["version"] == 1 else None
        fits = [_fit(record) for record in upgraded or content["groups"]]
        for surface in (surface for fit in fits for surface in fit.surfaces.values()):
            if surface.drift and surface.drift.size != surface.size:
                raise ValueError("its draws do not add up")
            surface.predict(**dict.fromkeys(surface.inputs, 1e8))
        for fit in fits:
            fit.summary()
        if not fits:
            raise ValueError("it has no groups")
        return {fit.group: fit for fit in fits}
    except UserError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(
            f"{path} is not a whole saved fit ({error!r}); fit the runs again"
        ) from None


def load_fit(path: str | Path) -> Fit:
    return only_fit(load_fits(path))


def only_fit(fits: Mapping[str, Fit]) -> Fit:
    require_one_group(list(fits))
    return next(iter(fits.values()))


def require_one_group(labels: list[str]) -> None:
    if len(labels) > 1:
        choices = "".join(
            f"\n  --where {json.dumps(f'group={label}', ensure_ascii=False)}"
            for label in labels[:30]
        )
        raise UserError(
            f"the runs fall into {len(labels)} groups, which follow different laws. Choose one, or"
            f" pool them with --group-column none:{choices}"
        )


def _plain(content: Any) -> Any:
    if isinstance(content, np.ndarray | np.generic):
        return _plain(content.tolist())
    if isinstance(content, pd.DataFrame):
        return _plain(content.astype(object).where(content.notna(), None).to_dict("list"))
    if isinstance(content, dict):
        return {key: _plain(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_plain(value) for value in content]
    return None if isinstance(content, float) and not math.isfinite(content) else content


def _known_laws() -> dict[str, Law]:
    return {ANCHORED.name: ANCHORED, POWER.name: POWER} | LAWS


def _law_record(fitted: FittedLaw) -> dict[str, Any]:
    return vars(fitted) | {"law": fitted.law.name}


def _law(record: dict[str, Any]) -> FittedLaw:
    law = _known_laws()[record["law"]]
    return FittedLaw(
        law,
        {name: float(record["constants"][name]) for name in law.constants},
        record["objective"],
        record["runs"],
        {name: np.array(values, float) for name, values in record["samples"].items()},
        tuple(record["pinned"]),
    )


def _surface_record(surface: Surface) -> dict[str, Any]:
    plain = asdict(replace(surface, members=()))
    if surface.observed:
        misfit = plain["observed"]["misfit"]
        misfit["constants"] = {name: misfit["constants"][name] for name in CONSTANTS_USED}
    return plain | {"members": [_law_record(member) for member in surface.members]}


def _surface(record: dict[str, Any]) -> Surface:
    parts: dict[str, Any] = {
        "members": tuple(map(_law, record["members"])),
        "drift": record["drift"] and Drift(**record["drift"]),
        "repeats": Repeats(**record["repeats"]),
    }
    if observed := record.get("observed"):
        misfit = observed.pop("misfit")
        law = np.array(misfit["anchor"], float), np.array(misfit["theta"], float)
        parts["observed"] = Observed(
            Misfit(*law, float(misfit["top"]), Constants(**misfit["constants"])),
            **{name: np.array(values, float) for name, values in observed.items()},
        )
    return Surface(**record | parts)


def _from_version_1(record: dict[str, Any]) -> dict[str, Any]:
    """Version 1 knew only params and tokens, and stretched them six times as far as the loss."""
    for surface in record["surfaces"].values():
        if drift := surface["drift"]:
            drift["ranges"] = {name: drift.pop(name) for name in ("params", "tokens")}
            drift["stretch"] = 6 * drift["rate"]
    return record | {"x": None}


def _fit_record(fit: Fit, scores: Sequence[str]) -> dict[str, Any]:
    saved = _SAVED_COLUMNS.union(*(fitted.law.inputs for fitted in fit.laws.values()), [fit.x])
    saved |= {column for column in fit.runs.columns if is_about_scores(str(column))}
    saved |= {score_column(fit.runs, name) for name in scores}
    return vars(fit) | {
        "laws": [_law_record(law) for law in fit.laws.values()],
        "surfaces": {name: _surface_record(surface) for name, surface in fit.surfaces.items()},
        "runs": fit.runs.loc[:, fit.runs.columns.isin(saved)],
        "left_out": fit.left_out.loc[:, fit.left_out.columns.isin(saved)],
        "cost": asdict(fit.cost),
        "approaches": {name: vars(approach) for name, approach in fit.approaches.items()},
    }


def _frame(columns: dict[str, list[Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(columns)
    return frame.astype({name: float for name in frame if frame[name].isna().all() and len(frame)})


def _fit(record: dict[str, Any]) -> Fit:
    """A law of the user's own is code, which a file never holds: it loads once it is in LAWS."""
    absent = [law["law"] for law in record["laws"] if law["law"] not in _known_laws()]
    return Fit(
        laws={law["law"]: _law(law) for law in record["laws"] if law["law"] not in absent},
        surfaces={
            name: _surface(surface)
            for name, surface in record["surfaces"].items()
            if name not in absent
        },
        x=record["x"],
        curves=None if record["curves"] is None else _frame(record["curves"]),
        warnings=(
            *record["warnings"],
            *(
                f"Law {name} is not built in; add it to scaling_laws.LAWS to load it."
                for name in absent
            ),
        ),
        cost=Cost(**{name: tuple(knots) for name, knots in record["cost"].items()}),
        approaches={name: _approach(found) for name, found in record["approaches"].items()},
        allocation_rule=record["allocation_rule"] and tuple(record["allocation_rule"]),
        runs=_frame(record["runs"]).astype(dict.fromkeys(RUN_COLUMNS[1:5], float)),
        left_out=_frame(record["left_out"]),
        backtest=_frame(record["backtest"]),
        isoflop_points=_frame(record["isoflop_points"]),
        refusal=record["refusal"],
        **{name: str(record[name]) for name in ("params_count", "loss_name", "group")},
    )


def _approach(record: dict[str, Any]) -> Approach:
    low, high = np.array([record["low"], record["high"]], float).tolist()
    return Approach(record["exponent"], low, high, record["coefficient"], _frame(record["optima"]))
