"""Scaling laws from a table of runs."""

from scaling_base.exports import lazily

__all__, __getattr__ = lazily(
    __name__,
    {
        "api": ["fit", "fit_groups", "predict"],
        "comparison.verdicts": ["Comparison", "compare"],
        "cost": ["Cost"],
        "decision": ["Decision", "compute_wasted", "decide"],
        "design.identifiability": ["refusal_to_allocate"],
        "fitting.fitted": ["FittedLaw", "fit_law"],
        "fitting.typeset": ["constants_latex", "constants_markdown"],
        "forecast.model": ["fit_forecast"],
        "forecast.surface": ["Surface"],
        "laws": ["LAWS"],
        "laws.law": ["Constant", "Law", "Rows"],
        "laws.papers": ["PUBLISHED"],
        "optimum.approaches": ["Approach"],
        "optimum.frontier": ["Allocation", "Frontier", "Limits"],
        "progress.projection": ["Estimate", "Projection", "project"],
        "result": ["Fit", "load_fit", "published"],
        "scores.forecast": ["ScoreForecast"],
        "tables.options": ["TableOptions"],
        "tables.table": ["Table", "read_table"],
    },
)
