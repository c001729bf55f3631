"""Tables that count steps: tokens from steps and batches, and logs with several rows a run."""

import numpy as np
import pandas as pd

from scaling_base.errors import UserError
from scaling_base.quantities import parse_quantity
from scaling_laws.arrays import Array
from scaling_laws.tables.columns import SIZES, candidates, named, plain
from scaling_laws.tables.numbers import amounts_in
from scaling_laws.tables.states import NEAR_THE_END

# No one trains on this many sequences at once, and many count their batch in tokens.
_BATCH_IN_TOKENS = 2**14


class UnclearBatch(UserError):
    """The table's columns do not settle how many tokens a step has."""


def product_of(cells: pd.DataFrame, factors: list[str], mark: str) -> Array:
    """Each factor is a column or a number."""
    result = np.ones(len(cells))
    for factor in map(str.strip, factors):
        if factor[:1].isdigit() and factor not in cells:
            result *= parse_quantity(factor)
        else:
            result *= amounts_in(cells[named(list(cells.columns), factor, "--tokens-column")], mark)
    return result


def token_factors(cells: pd.DataFrame, mark: str) -> list[str]:
    """The columns whose product is the tokens trained on; none if the table lacks some."""

    def find(role: str) -> list[str]:
        # W&B's `_step` counts the calls that logged, which need not be training steps.
        found = candidates([name for name in cells.columns if name != "_step"], role)
        return [name for name in found if (amounts_in(cells[name], mark) > 0).any()][:1]

    def above_one(columns: list[str]) -> list[str]:
        return [name for name in columns if (amounts_in(cells[name], mark) > 1).any()]

    steps, batch, context = find("step") or find("steps"), find("batch_size"), find("context")
    if context and find("samples"):
        return find("samples") + context
    if steps and find("batch_tokens"):
        return steps + find("batch_tokens")
    if not (steps and context and (batch or find("device_batch"))):
        return []
    devices, accumulation = find("devices"), above_one(find("accumulation"))
    nodes = above_one(find("nodes")) if "world" not in plain("".join(devices)) else []
    if batch:
        sizes, lengths = amounts_in(cells[batch[0]], mark), amounts_in(cells[context[0]], mark)
        if (sizes[sizes > 0] >= _BATCH_IN_TOKENS).any() and not (sizes < lengths).any():
            raise _unclear(f"{batch[0]} may count tokens", steps + batch, context)
        if find("device_batch") or {"global", "total", "effective"} & {*plain(batch[0]).split("_")}:
            return steps + batch + context
        factors = steps + batch + accumulation + context
        if spread := above_one(devices) + nodes:
            raise _unclear(f"{batch[0]} may be that of one device", factors, spread)
        return factors
    factors = steps + find("device_batch") + accumulation + context + devices
    if nodes or not devices:
        raise _unclear("the number of devices is not clear", factors, nodes or ["8"])
    return factors


def _unclear(doubt: str, factors: list[str], doubtful: list[str]) -> UnclearBatch:
    return UnclearBatch(
        f"has no tokens, and {doubt}; say what their product is, such as --tokens-column"
        f' "{"*".join(factors)}" or --tokens-column "{"*".join(factors + doubtful)}"'
    )


def join_logs(rows: pd.DataFrame, x: str | None) -> tuple[pd.DataFrame, bool]:
    """Gives each loss what its run logged in other rows, drops those, and says if it filled any.

    A run that went on well past its last loss keeps its last row, which has none.
    """
    progress = [name for name in dict.fromkeys(["tokens", "flops", x or "tokens"]) if name in rows]
    if "step" not in rows or not progress:
        return rows, False
    scored, step = rows["loss"].notna(), rows["step"]
    split = scored & rows[progress].isna().all(axis=1)
    if rows["run"].is_unique:
        if not split[scored].mean() >= 0.5:
            return rows, False
        # The logs of nameless runs stand one after another.
        rows = rows.assign(run=rows["run"].groupby((step.diff() < 0).cumsum()).transform("first"))
    rows = rows.copy()
    keys = [name for name in ("seed", *SIZES) if name in rows]
    rows[keys] = rows[keys].groupby(rows["run"]).ffill().groupby(rows["run"]).bfill()
    run = rows.groupby(["run", *keys], dropna=False).ngroup()
    points = step.groupby(run).transform("nunique")
    is_log = (points > 1) | split.groupby(run).transform("any")
    before = rows.loc[scored, progress[0]]
    for name in rows.select_dtypes("number").columns.difference(["loss", "step", *progress]):
        rows[name] = rows[name].fillna(rows[name].groupby(run).transform("max").where(is_log))
    if "lr" in rows:
        # The logged rate rises and decays; the run's setting is its peak.
        trials = pd.concat([run, step], axis=1)[scored].duplicated().groupby(run).any()
        decays = is_log & ~run.isin(trials.index[trials])
        rows["lr"] = rows["lr"].mask(decays, rows["lr"].groupby(run).transform("max"))
    batch = [name for name in ("batch_tokens", "batch_size") if name in rows]
    one_batch = rows[batch].groupby(run).transform("nunique").le(1).all(axis=1)
    axis = step
    for name in progress:
        values = rows[name].where((rows[name] > 0) | (axis == 0))
        constant = values.groupby(run).transform("nunique") == 1
        if name in ("tokens", "flops"):
            # An amount that stands still while the run advances is that of its end.
            last = axis.where(values.notna()).groupby(run).transform("max")
            values = values.mask(constant & (points > 2) & one_batch & (axis < last))
            blank = (is_log & values.isna() & scored).groupby(run).transform("any")
        else:
            values = values.fillna(values.groupby(run).transform("max").where(constant))
            blank = (is_log & values.isna()).groupby(run).transform("any")
        filled = values.to_numpy(copy=True)
        for places in run[blank].groupby(run[blank]).groups.values():
            filled[places] = _along(axis.to_numpy()[places], filled[places])
        rows[name] = pd.Series(filled, rows.index).fillna(rows[name])
        if name == "tokens" and rows.loc[scored, name].gt(0).any():
            axis = rows[name].where(rows[name].groupby(run).transform("max") > 0, step)
    end = step.groupby(run).transform("max")
    lacks_final = ~(step.where(scored).groupby(run).transform("max") >= NEAR_THE_END * end)
    is_last = (step == end) & ~pd.concat([run, step], axis=1).duplicated(keep="last")
    kept = scored | ~is_log | (lacks_final & is_last)
    return rows[kept], not before.equals(rows.loc[scored, progress[0]])


def _along(axis: Array, values: Array) -> Array:
    """The blanks on straight lines through the known values, or through 0 and the only one."""
    known = pd.Series(values).groupby(axis).last().dropna()
    if len(known) == 1:
        known = pd.concat([pd.Series([0.0], [0.0]), known])
    at, value = known.index.to_numpy(), known.to_numpy()
    if len(known) < 2 or at[0] == at[-1]:
        return values
    right = np.clip(np.searchsorted(at, axis), 1, len(at) - 1)
    slopes = np.diff(value) / np.diff(at)
    return np.where(np.isnan(values), value[right] + slopes[right - 1] * (axis - at[right]), values)
