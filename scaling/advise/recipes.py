"""From a sweep over learning rate and batch to rules that a later sweep can name as its recipe."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scaling.advise import sources
from scaling.advise.sweep_files import write_settings
from scaling.spec.recipe import default_batch_tokens, default_lr
from scaling.spec.training import Rule
from scaling.sweep.file import RECIPE_VERSION
from scaling_base.errors import UserError
from scaling_base.quantities import format_quantity as amount
from scaling_laws.api import Source
from scaling_laws.fitting.named_laws import model_columns
from scaling_laws.laws.tuning import best_settings
from scaling_laws.result import Fit
from scaling_laws.tables.options import TableOptions
from scaling_laws.tables.selection import trials_among
from scaling_laws.wording import Stated, Statement, format_loss

SETTINGS = {
    "lr": ("learning rate", default_lr),
    "batch_tokens": ("batch", default_batch_tokens),
}
# An exponent from a few close sizes is mostly noise, so it leans on the default recipe's.
_EXPONENT_SPREAD = 0.25
_USUAL_SCATTER = 0.2  # This is the spread of a log optimum about its rule.
_MOST_NOTES = 6
_HEADER = "# From `scaling tune`. Name this file as `recipe` in a sweep file.\n"


@dataclass(frozen=True, repr=False)
class Tuning(Stated):
    optima: pd.DataFrame
    """For each size, budget and tuned `setting`: its `best` value, the `loss`, and the `edge` of
    the grid that it lies on (`lowest`, `highest` or empty)."""
    rules: dict[str, Rule]
    notes: tuple[str, ...]

    def summary(self) -> dict[str, Any]:
        return {
            "rules": {name: rule.model_dump() for name, rule in self.rules.items()},
            "optima": self.optima.to_dict("records"),
            "warnings": list(self.notes),
        }

    def statement(self) -> Statement:
        table = [["Parameters", "Tokens", "Loss", *(f"Best {name}" for name in self.rules)]]
        for _, cell in self.optima.sort_values(["params", "tokens"]).groupby("cell", sort=False):
            first, found = cell.iloc[0], cell.set_index("setting")
            best = [
                {"lowest": "≤ ", "highest": "≥ ", "": ""}[found["edge"][name]]
                + amount(found["best"][name])
                if name in found.index
                else ""
                for name in self.rules
            ]
            sizes = [amount(first["params"]), amount(first["tokens"])]
            table.append([*sizes, format_loss(first["loss"]), *best])
        facts = [(name, _formula(rule)) for name, rule in self.rules.items()]
        return Statement("The tuned recipe:", facts, [table], list(self.notes))

    def write(self, path: str | Path) -> Path:
        """Writes the rules as a recipe file. It replaces nothing."""
        rules = {name: rule.model_dump(exclude_defaults=True) for name, rule in self.rules.items()}
        return write_settings(path, _HEADER, {"version": RECIPE_VERSION} | rules)


def tune(
    source: Source,
    *,
    by_tokens: bool = False,
    options: TableOptions | None = None,
    **option_fields: Any,
) -> Tuning:
    """Rules in size alone, which keep trunks shared; with `by_tokens`, in tokens too."""
    fit = sources.fit(source, options, draws=0, **option_fields)
    optima = _optima(fit)
    if optima.empty:
        raise UserError(
            "no size and budget was trained at two or more values of lr or batch_tokens; add an"
            " axis such as lr: [0.002, 0.004, 0.008] to the grid, or those columns to the table"
        )
    rules, notes = {}, []
    for name, found in optima.groupby("setting", sort=False):
        label = SETTINGS[str(name)][0]
        edges = [_edge_note(label, row) for _, row in found[found["edge"] != ""].iterrows()]
        if len(edges) == len(found):
            raise UserError(f"the grid holds no optimum to make a rule of. {' '.join(edges[:3])}")
        if not (rule := _fit_rule(found, str(name), by_tokens)):
            raise UserError("the optima follow no plausible rule; tune sizes further apart")
        rules[str(name)] = rule
        notes += edges[:_MOST_NOTES]
        if (more := len(edges) - _MOST_NOTES) > 0:
            notes.append(f"The same holds for {more} more sizes and budgets.")
        if found.loc[found["edge"] == "", "params"].nunique() == 1:
            notes.append(f"The {label} was found at one size, so it scales as the default does.")
    if fit.params_count != "params":
        notes.append(f"These rules are in {fit.params_count}; a sweep applies them to its params.")
    return Tuning(optima, rules, tuple(notes))


def tuned_rules(fit: Fit) -> dict[str, Rule]:
    """What `tune` gives `by_tokens`, for each setting of which the runs support a rule."""
    rules = {}
    for name, found in _optima(fit).groupby("setting"):
        if (found["edge"] == "").any() and (rule := _fit_rule(found, str(name), by_tokens=True)):
            rules[str(name)] = rule
    return rules


def _optima(fit: Fit) -> pd.DataFrame:
    rows = pd.concat([fit.runs.assign(reason=""), fit.left_out], ignore_index=True)
    trials = trials_among(rows, model_columns([fitted.law for fitted in fit.laws.values()]))
    found = [best_settings(trials, name).assign(setting=name) for name in SETTINGS]
    optima = pd.concat([each for each in found if len(each)] or found, ignore_index=True)
    return optima[["cell", "params", "tokens", "setting", "best", "loss", "edge"]]


def _edge_note(label: str, row: pd.Series) -> str:
    beyond = row["best"] * np.array([2, 4]) ** (1.0 if row["edge"] == "highest" else -1.0)
    return (
        f"At {amount(row['params'])} parameters and {amount(row['tokens'])} tokens the best {label}"
        f" is at the grid's edge, the {row['edge']} tried ({amount(row['best'])});"
        f" add {' and '.join(map(amount, beyond))}."
    )


def _fit_rule(found: pd.DataFrame, setting: str, by_tokens: bool) -> Rule | None:
    """A power law in size and tokens per parameter, unless its exponents are implausible.

    An optimum at the edge is only a bound, so it counts where the rule would otherwise break it.
    """
    size, best = np.log(found[["params", "best"]].to_numpy(float).T)
    ratio = np.log(found["tokens"].to_numpy(float)) - size
    side = found["edge"].map({"lowest": -1, "": 0, "highest": 1}).to_numpy()
    centre, default = np.exp(size.mean()), SETTINGS[setting][1]
    usual = np.array([0, np.log(default(2 * centre) / default(centre / 2)) / np.log(4), 0])
    ratios_vary = np.std(ratio) > 0.1
    terms = np.c_[np.ones(len(size)), size - size.mean(), (ratio - ratio.mean()) * ratios_vary]
    used, scatter = side == 0, _USUAL_SCATTER
    for _ in range(10):
        prior_precision = np.diag([0, 1, 1]) * (scatter / _EXPONENT_SPREAD) ** 2
        x = terms[used]
        constants = np.linalg.solve(
            x.T @ x + prior_precision, x.T @ best[used] + prior_precision @ usual
        )
        misses = best - terms @ constants
        spare = max(0, len(x) - 2 - ratios_vary)
        scatter = np.sqrt((misses[used] @ misses[used] + _USUAL_SCATTER**2 / 4) / (spare + 1))
        used = side * misses >= 0
    by_ratio = round(constants[2], 3) if by_tokens else 0
    by_size = round(constants[1] - by_ratio, 3)
    level = constants[0] - by_size * size.mean() - by_ratio * (ratio + size).mean()
    if max(abs(by_size), abs(by_ratio)) > 2:
        return None
    coefficient = float(f"{np.exp(level):.4g}")
    return Rule(coefficient=coefficient, params_exponent=by_size, tokens_exponent=by_ratio or 0)


def _formula(rule: Rule) -> str:
    powers = {"params": rule.params_exponent, "tokens": rule.tokens_exponent}
    factors = (f"{name}^{power:g}" for name, power in powers.items() if power)
    return " × ".join([f"{rule.coefficient:g}", *factors])
