"""Compares the variants of one source, or of several."""

from pathlib import Path
from typing import Any

from scaling.advise.sources import fit_groups
from scaling_base.errors import UserError
from scaling_laws.api import Source
from scaling_laws.comparison import verdicts
from scaling_laws.tables.options import TableOptions


def compare(
    *sources: Source,
    baseline: str | None = None,
    options: TableOptions | None = None,
    **option_fields: Any,
) -> verdicts.Comparison:
    """Every group of every source is a variant. The first is the baseline, unless one is named."""
    fits = {}
    for source, name in zip(sources, _names(sources), strict=True):
        groups = fit_groups(source, options, draws=0, **option_fields)
        for label, fit in groups.items():
            parts = [name] if len(sources) > 1 else []
            if len(groups) > 1:
                parts.append(label or "(no label)")
            fits[": ".join(parts) or name] = fit
    if len(sources) > 1 and len(fits) < len(sources):
        raise UserError("the same source is given twice; give each once")
    return verdicts.compare(fits, baseline)


def _names(sources: tuple[Source, ...]) -> list[str]:
    """The shortest that tell the sources apart."""
    given = [
        str(source) if isinstance(source, str | Path) else f"source {number}"
        for number, source in enumerate(sources, 1)
    ]
    short = [Path(name).resolve().stem for name in given]
    return short if len(set(short)) == len(short) else given
