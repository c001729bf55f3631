"""The report of any source, and its figures one by one."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scaling.advise import sources
from scaling.advise.checking import outcomes_in
from scaling.advise.recommend.adviser import Adviser
from scaling.advise.recommend.blueprint import sweep_folder
from scaling.advise.recommend.recommendation import Recommendation
from scaling.advise.request import Request
from scaling_base.errors import UserError
from scaling_base.files import user_path
from scaling_laws.api import Source, own_law
from scaling_laws.comparison.verdicts import Comparison, compare
from scaling_laws.design.gaussian_process import USUAL_EXTRAPOLATION
from scaling_laws.laws.law import Law
from scaling_laws.report.outputs import require_replaceable, write_output
from scaling_laws.report.page import Report, Section
from scaling_laws.report.plots.catalogue import as_file, drawn, find_plot
from scaling_laws.report.plots.scene import Scene
from scaling_laws.result import Fit, require_one_group
from scaling_laws.tables.options import TableOptions

MOST_GROUPS = 12
PUBLISHED_FLOPS = 1e22

_ROUND_BUDGETS = np.array([float(f"{d}e{power}") for power in range(6, 40) for d in (1, 2, 3, 5)])


def report(
    source: Source,
    out: str | Path | None = None,
    request: Request | None = None,
    *,
    law: Law | str | None = None,
    prior: Source | None = None,
    title: str | None = None,
    options: TableOptions | None = None,
    **choices: Any,
) -> Report:
    """One self-contained page, saved if `out` is given. `choices` are as for `recommend`."""
    request = sources.with_choices(request or Request(), choices)
    if out:
        require_replaceable(user_path(out))
    own, law = own_law(law)
    choices["laws"] = [*choices.get("laws", ()), *own]
    fits = sources.fit_groups(source, options, prior=prior, **choices)
    if len(fits) > MOST_GROUPS:
        require_one_group(list(fits))
    sections = [_section(source, fit, request, law, len(fits) == 1) for fit in fits.values()]
    page = Report(title or _title(source), sections, _comparison(fits))
    if out:
        page.save(out)
    return page


def save_figure(
    source: Source,
    name: str,
    out: str | Path,
    *,
    inches: tuple[float, float] = (7, 4.2),
    law: str | None = None,
    options: TableOptions | None = None,
    **choices: Any,
) -> Path:
    """One of the report's figures, as the PNG, PDF or SVG that the name of `out` says."""
    request, path = sources.with_choices(Request(), choices), user_path(out)
    scene = _section(source, sources.fit(source, options, **choices), request, law, True).scene
    with drawn(find_plot(name, scene), scene, inches) as canvas:
        return write_output(path, as_file(canvas, path.suffix.lower().lstrip(".")))


def _section(source: Source, fit: Fit, request: Request, law: str | None, alone: bool) -> Section:
    scores = fit.scores(request.score, request.chance, law) if request.score else None
    scene = Scene(fit, law, scores=scores)
    if (folder := sweep_folder(source)) and (outcomes := outcomes_in(folder)):
        fair = [each for each in outcomes if each.loss_name == fit.loss_name and not each.mismatch]
        scene = replace(scene, frozen=pd.DataFrame(map(asdict, fair), columns=scene.frozen.columns))
    if scene.in_other_columns:
        return Section(scene)
    if fit.refusal:
        return Section(scene, refusal=fit.refusal)
    largest = fit.runs["flops"].max() if len(fit.runs) else PUBLISHED_FLOPS / USUAL_EXTRAPOLATION
    if not request.budgets:
        nearest = np.abs(np.log(_ROUND_BUDGETS / (USUAL_EXTRAPOLATION * largest))).argmin()
        request = replace(request, flops=_ROUND_BUDGETS[nearest])
    try:
        adviser = Adviser(source, fit, request, law)
        chosen = adviser.answer()
    except UserError as error:
        if alone:
            raise
        fit.surface(law)
        return Section(scene, refusal=str(error))
    answers = sorted([chosen, *_others(adviser, chosen, largest)], key=_budget)
    decisions = [answer.decision for answer in answers]
    return Section(
        replace(
            scene, decisions=decisions, chosen=list(map(_budget, answers)).index(_budget(chosen))
        ),
        [answer.statement() for answer in answers],
    )


def _others(adviser: Adviser, chosen: Recommendation, largest: float) -> list[Recommendation]:
    """The budget control's other positions: from below the largest run to far above it."""
    asked = _budget(chosen)
    least, most = min(largest, asked) / 10, max(1000 * largest, 10 * asked)
    budgets = _ROUND_BUDGETS[(least <= _ROUND_BUDGETS) & (most >= _ROUND_BUDGETS)]
    budgets = budgets[np.abs(np.log(budgets / asked)) > 0.05]
    for choice in (budgets, budgets[budgets > asked]):
        with suppress(UserError):  # Under limits, a smaller budget may buy no model at all.
            return adviser.answers(choice.tolist())
    return []


def _comparison(fits: dict[str, Fit]) -> Comparison | str:
    try:
        return compare({label or "(no label)": fit for label, fit in fits.items()})
    except UserError as error:
        return str(error)


def _budget(answer: Recommendation) -> float:
    return answer.decision.budget


def _title(source: Source) -> str:
    """A name without the path, which is the sender's own business."""
    if folder := sweep_folder(source):
        return folder.name
    if not isinstance(source, str | Path):
        return "Scaling laws"
    return str(source) if str(source).startswith(("wandb:", "published:")) else Path(source).name
