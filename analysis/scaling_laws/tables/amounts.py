"""Params, tokens and FLOPs: the cost that ties them, the values it fills, and rows that defy it."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, product

import numpy as np
import pandas as pd

from scaling_base.errors import UserError, suggest
from scaling_base.layout import counted, some
from scaling_laws.arrays import Array, jumps, levels, robust_spread
from scaling_laws.cost import Cost
from scaling_laws.tables.columns import SCALES, candidates
from scaling_laws.tables.numbers import amounts_in
from scaling_laws.tables.selection import ended

Form = Callable[[Array], Array]

COUNTS = {"params": "params", "nonembedding": "params_nonembedding", "total": "params_total"}
# Above this many FLOPs per parameter and token, a "token" is a whole example, such as an image,
# and two models of about one size may differ in cost many times over.
_MOST_PER_TOKEN = 30
_LEAST_JUMP = np.log(1.3)
_LEAST_DISAGREEMENT = np.log(1.15)


def complete(rows: pd.DataFrame, cost: Cost) -> str:
    """Gives the rows all three amounts, and a column `derived` that names any that was missing.

    Trainers log 0 for an amount that they do not track. Returns the count that became `params`.
    """
    count = next((column for column in COUNTS.values() if column in rows), "params")
    for role, column in zip(SCALES, (count, *SCALES[1:]), strict=True):
        rows[role] = rows.get(column, np.nan)
    missing = ~(rows[list(SCALES)] > 0)
    rows["derived"] = missing.idxmax(axis=1).where(missing.sum(axis=1) == 1, "")
    rows[list(SCALES)] = _derived_at(rows, cost)
    return count


def at_own_cost(rows: pd.DataFrame) -> pd.DataFrame:
    """The three amounts of one group, with the derived ones at the cost that its runs show."""
    active = _active_params(rows)
    runs = rows.assign(params=active)
    known = _evidence(runs)
    known = known[_disagreement(known) == 1]
    amounts = _derived_at(runs, learn_cost(known), known)
    return amounts.assign(
        params=amounts["params"].where(rows["derived"] == "params", rows["params"])
    )


def choose_count(rows: pd.DataFrame, present: str, asked: str | None) -> str:
    """Makes `params` the count that `--count` asks for, and returns its column's name."""
    if not asked:
        return present
    kind = asked.lower().removeprefix("params_").replace("-", "")
    if kind not in COUNTS:
        raise UserError(f"--count {asked}: {suggest(kind, COUNTS)}")
    if (count := COUNTS[kind]) not in rows:
        raise UserError(f"--count {kind} needs a column {count}; or use --params-column")
    if count not in (present, "params"):
        rows["params"] = rows[count]
        if (rows["derived"] != "").all():
            rows["flops"] = rows["flops"].mask(
                rows["derived"] == "flops", 6 * _active_params(rows) * rows["tokens"]
            )
        rows["derived"] = rows["derived"].replace("params", "")
    return count


def with_cost(rows: pd.DataFrame, cost: Cost | None) -> tuple[pd.DataFrame, Cost, list[str]]:
    """The cost to plan one group with, its rows in agreement with that, and notes for the user.

    Column `disagreement` is a row's FLOPs over what the others imply, or 1 where they agree.
    """
    rows = rows.assign(derived=rows.get("derived", ""))
    known = _evidence(rows)
    found = _disagreement(known.assign(params=_active_params(known)))
    known = known[found == 1]
    rows["disagreement"] = found.reindex(rows.index, fill_value=1)
    if cost:
        rows[list(SCALES)] = _derived_at(rows, cost)
        return rows, cost, list(_derivations(rows, "at the given cost"))
    if known.empty:
        # Only an active count, or rows that `--where` has since dropped, make this other than 6ND.
        known = rows[_whole(rows) & (rows["derived"] != "")]
    ratio = _ratios(known).median()
    cost, notes = learn_cost(known), list[str]()
    if not _active_params(rows).equals(rows["params"]):
        notes += _derivations(rows, "at the cost of the active parameters")
    elif cost.params:
        notes += _derivations(rows, "at the cost of the other runs")
    # A table with no FLOPs at all needs no note, since every result states its cost.
    elif (rows["derived"][_whole(rows)] != "flops").any():
        notes += _derivations(rows, "at 6 × params × tokens")
    found_ratio = f"The table's FLOPs are {ratio:.3g} × params × tokens"
    if ratio < 0.06:
        notes.append(f"{found_ratio}, so they are in another unit; 6 was taken instead.")
        return rows.assign(flops=6 * rows["params"] * rows["tokens"]), Cost(), notes
    if ratio > 600:
        notes.append(
            f"{found_ratio}, so a token is a whole example, or params or tokens are in another"
            " unit. Every answer is in the table's units, and at its cost."
        )
    return rows, cost, notes


def _derivations(rows: pd.DataFrame, how: str) -> Iterator[str]:
    rows = rows[rows["loss"].notna()]
    for role in SCALES:
        runs = rows.loc[rows["derived"] == role, "run"].unique()
        if len(runs):
            others = " and ".join(other for other in SCALES if other != role)
            which = f"{counted(len(runs), 'run')}: {some(runs)}"
            if len(runs) == rows["run"].nunique():
                which = "every run"
            yield f"Derived {role} from {others}, {how}, for {which}."


def _whole(rows: pd.DataFrame) -> pd.Series:
    return (rows[list(SCALES)].gt(0) & rows[list(SCALES)].lt(np.inf)).all(axis=1)


def _ratios(rows: pd.DataFrame) -> pd.Series:
    return rows["flops"] / rows["params"] / rows["tokens"]


def _evidence(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that state all three amounts. Before a run ends, some may be the planned ones."""
    stated = rows[_whole(rows) & (rows["derived"] == "")]
    return stated[done] if (done := ended(stated)).any() else stated


def _active_params(rows: pd.DataFrame) -> pd.Series:
    """The parameters that a token passes through: fewer than all, in a mixture of experts."""
    found = candidates(list(rows.columns), "params_active")
    if not found:
        return rows["params"]
    active = amounts_in(rows[found[0]], ".")
    return rows["params"].mask((active > 0) & (active < rows["params"]), active)


def _derived_at(rows: pd.DataFrame, cost: Cost, known: pd.DataFrame | None = None) -> pd.DataFrame:
    """The three amounts, with each derived one at `cost` or, if it is a `known` size, at that's."""
    params, tokens, flops = (rows[role].to_numpy(float) for role in SCALES)
    with np.errstate(all="ignore"):
        size, per_token = cost.params_costing(flops / tokens), cost.per_token(params)
        if known is not None and len(known):
            each = (known["flops"] / known["tokens"]).groupby(known["params"]).median()
            size = _looked_up(flops / tokens, pd.Series(each.index, each.to_numpy()), size)
            per_token = _looked_up(params, each, per_token)
        values = {"params": size, "tokens": flops / per_token, "flops": tokens * per_token}
    amounts = rows[list(SCALES)].assign(
        **{role: rows[role].mask(rows["derived"] == role, values[role]) for role in SCALES}
    )
    # Rounding must not turn the runs of one model into several sizes.
    sizes = amounts.loc[(rows["derived"] == "params") & _whole(amounts), "params"]
    amounts.update(sizes.groupby(levels(sizes, 1e-3)).transform("median"))
    return amounts


def _looked_up(keys: Array, table: pd.Series, otherwise: Array) -> Array:
    """The table's value at the key within 0.5% of each of `keys`, where there is one."""
    table = table.groupby(np.log(table.index)).first()
    found = table.reindex(np.nan_to_num(np.log(keys)), method="nearest", tolerance=0.005)
    return np.where(found.isna(), otherwise, found)


def _disagreement(runs: pd.DataFrame) -> pd.Series:
    """Each run's FLOPs over what the other runs imply, or 1 where that is no fault.

    Runs of one shape cost the same, and the cost per parameter changes smoothly with size.
    """
    found = pd.Series(1.0, runs.index)
    if len(runs) < 3:
        return found
    columns = list(runs.columns)
    kinds = [name for role in ("context", "experts") for name in candidates(columns, role)]
    for _, kind in runs.groupby(kinds, dropna=False) if kinds else [(None, runs)]:
        trend = _trend(kind)
        ratio = (_ratios(kind) / trend(kind["params"].to_numpy(float))).apply(np.log)
        shape = kind[[name for name in ("params", "width", "depth") if name in kind]].fillna(0)
        shapes = ratio.groupby([shape[name] for name in shape])
        typical, place = shapes.quantile(0.5, interpolation="lower"), shapes.ngroup().to_numpy()
        excess = ratio - typical.to_numpy()[place]
        if (offsets := _offsets(typical, np.bincount(place), trend)) is not None:
            excess += offsets[place]
        wrong = excess.abs() > max(_LEAST_DISAGREEMENT, 6 * robust_spread(excess))
        if offsets is None:
            wrong &= wrong.groupby(place).transform("mean") < 0.4
        found.update(excess[wrong].apply(np.exp))
    return found


def _trend(runs: pd.DataFrame) -> Form:
    """The form of cost that suits most sizes, whatever the others say."""
    typical = _ratios(runs).groupby(runs["params"]).median()
    sizes, ratio = typical.index.to_numpy(float), typical.to_numpy()
    spread = np.unique(np.linspace(0, len(sizes) - 1, 8).round().astype(int))
    forms: list[Form] = [partial(np.full_like, fill_value=6), *_forms(sizes, ratio)]
    for pair in map(list, combinations(spread, 2)):
        forms += _forms(sizes[pair], ratio[pair])
    misfits = np.array([np.abs(np.log(form(sizes) / ratio)).clip(max=0.2).mean() for form in forms])
    return forms[np.argmax(misfits <= misfits.min() + 0.005)]


def _offsets(typical: pd.Series, runs: np.ndarray, trend: Form) -> Array | None:
    """How far each shape's log cost jumps off the trend; None if the shapes follow none."""
    shapes = typical.index.to_frame()
    expected = trend(shapes["params"].to_numpy(float))
    one_family = all(shapes[name].is_monotonic_increasing for name in shapes)
    if len(typical) < 3 or not one_family or np.median(expected) > _MOST_PER_TOKEN:
        return None
    ratio = typical.to_numpy()
    apart, change = np.diff(np.log(shapes["params"])).clip(min=0.1), np.diff(ratio)
    # Where the cost changes fast with size, the trend is less sure.
    least = _LEAST_JUMP + np.abs(np.diff(np.log(expected)))
    jumped = np.abs(jumps(apart, change, bend=1)) > least
    offsets = np.r_[0, np.cumsum(np.where(jumped, change, 0))]
    # The rest are judged by the largest party and, in a tie, by that which is nearest to the trend.
    party = levels(np.exp(offsets), 0.25)
    votes = np.bincount(party, runs)[party]
    chosen = np.lexsort([np.abs(ratio), -votes])[0]
    if votes[chosen] < runs.sum() / 2:
        return None
    return np.where((party == party[chosen]) | (np.abs(ratio) < _LEAST_JUMP), 0, ratio)


def learn_cost(runs: pd.DataFrame) -> Cost:
    """The cost that the runs' own FLOPs follow."""
    params, ratio = runs["params"].to_numpy(float), _ratios(runs).to_numpy(float)
    if runs.empty or np.quantile(np.abs(np.log(ratio / 6)), 0.9) < 0.01:
        return Cost()
    forms = _forms(params, ratio)
    misfits = np.array([np.abs(np.log(form(params) / ratio)).mean() for form in forms])
    # A later form must fit clearly better to be preferred.
    chosen = forms[np.argmax(misfits <= 1.5 * misfits.min() + 0.002)]
    sizes = np.geomspace(params.min(), max(1e13, 10 * params.max()), 64)
    return Cost(tuple(sizes.tolist()), tuple((sizes * chosen(sizes)).tolist()))


def _forms(params: Array, ratio: Array) -> list[Form]:
    """Fits of FLOPs per parameter and token, simplest first: a constant, and a share that fades.

    Attention's share of the work falls as N^-1/3, and an uncounted vocabulary's as N^-2/3.
    Counted embeddings cost nothing, so with them the ratio rises to its limit instead.
    """
    smallest = params.min()

    def ratio_at(size: Array, limit: float, share: float, power: float, sign: int) -> Array:
        return (limit + share * (size / smallest) ** -power) ** sign

    forms: list[Form] = [partial(ratio_at, limit=float(np.median(ratio)), share=0, power=0, sign=1)]
    for free, sign, power in product((False, True), (1, -1), (1 / 3, 2 / 3)):
        terms = np.c_[np.ones(len(params)), (params / smallest) ** -power] / ratio[:, None] ** sign
        limit, share = np.linalg.lstsq(terms, np.ones_like(ratio), None)[0]
        if not free:
            limit, fading = 6.0**sign, terms[:, 1]
            share = fading @ (1 - limit * terms[:, 0]) / (fading @ fading)
        lowest, highest = min(ratio.min() / 3, 6), max(ratio.max(), 8)
        if share >= 0 and limit > 0 and lowest <= limit**sign <= highest:
            forms.append(partial(ratio_at, limit=limit, share=share, power=power, sign=sign))
    return forms
