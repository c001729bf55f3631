"""Whether each run finished, from whichever columns tell."""

import re
from collections.abc import Iterator, Sequence

import pandas as pd

from scaling_laws.tables.columns import candidates, is_sweep_table, leaf, plain
from scaling_laws.tables.numbers import FLAGS, amounts_in, texts

NEAR_THE_END = 0.97
"""A run that came this far is finished, and a loss from this far is its final one."""

_FINISHED = {
    *("finished", "done", "complete", "completed", "success", "successful", "succeeded", "ok"),
    *("converged", "passed", "cd", "true", "yes", *"✓✔✅"),
}
_UNFINISHED = {
    *("planned", "queued", "pending", "running", "progress", "preempted", "incomplete", "fail"),
    *("failed", "crashed", "killed", "error", "oom", "timeout", "memory", "diverged"),
    *("cancelled", "canceled", "stopped", "aborted", "interrupted", "pruned"),
}


def is_finished(states: pd.Series) -> pd.Series:
    """Only a state that is known to mean so counts."""
    return states.isin([state for state in states.unique() if _word(str(state)) in _FINISHED])


def _word(state: str) -> str:
    return plain(state) or state


def is_unknown(state: str) -> bool:
    """Whether a state that is not known to mean finished might yet mean so."""
    return bool(state) and not _is_unfinished(state)


def _is_unfinished(state: str) -> bool:
    """As `crashed`, `NODE_FAIL` and `CANCELLED by 1000` are."""
    return not _UNFINISHED.isdisjoint(plain(state).split("_"))


def read_states(
    cells: pd.DataFrame, rows: pd.DataFrame, finished: Sequence[str]
) -> pd.Series | None:
    """Each row's state: the first that is not finished, where several columns give one."""
    accepted = {_word(state) for state in ([finished] if isinstance(finished, str) else finished)}
    result = None
    for states in list(_stated(cells)) or _stopped_short(cells, rows):
        states = states.mask(states.map(_word).isin(accepted), "finished")
        result = states if result is None else result.mask(is_finished(result), states)
    return result


def _stated(cells: pd.DataFrame) -> Iterator[pd.Series]:
    for column in ["state"] if is_sweep_table(cells.columns) else cells.columns:
        name = re.sub(r"^(is|has|run)_", "", plain(leaf(column)))
        is_state = re.search(r"(^|_)(state|status|outcome|result)$", name)
        is_code = re.fullmatch(r"(exit|return)_?(code|status)", name)
        if not (is_state or is_code or name in (_FINISHED | _UNFINISHED) - {"diverged"}):
            continue
        values = pd.Series(texts(cells[column]), cells.index, dtype=object)
        words = set(values) - {""}
        if is_code:
            yield (f"{column} " + values).mask(values.str.fullmatch(r"0([.:]0)?"), "finished")
        elif not is_state:
            # A column such as `crashed` or `completed` is a flag.
            if all(word.lower() in FLAGS for word in words):
                done = values.str.lower().map(FLAGS).eq(True) == (name in _FINISHED)
                if done.any():
                    yield (f"{column} is " + values.replace("", "blank")).mask(done, "finished")
        elif is_finished(values).any():
            yield values
        elif any(map(_is_unfinished, words)) or (words and plain(column) in ("state", "status")):
            # With no word for a finished run, the column marks only the exceptions.
            yield values.replace("", "finished")


def _stopped_short(cells: pd.DataFrame, rows: pd.DataFrame) -> Iterator[pd.Series]:
    """Where most runs end at their planned steps or tokens, the others did not finish."""
    for progress, role in (("step", "steps"), ("tokens", "tokens_planned")):
        if progress in rows and (found := candidates(list(cells.columns), role)):
            planned = pd.Series(amounts_in(cells[found[0]], "."), rows.index)
            runs = rows[progress].groupby([rows["run"], planned])
            reached = runs.transform("max") / planned
            if reached[runs.cumcount() == 0].between(NEAR_THE_END, 1.03).mean() >= 0.5:
                # A log may end up to one of its intervals before its run does.
                interval = runs.diff().abs().groupby(runs.ngroup()).transform("median").fillna(0)
                short = reached[reached + interval / planned < NEAR_THE_END].map(
                    lambda share: f"stopped at {share:.0%} of its plan"
                )
                yield short.astype(object).reindex(rows.index, fill_value="finished")
