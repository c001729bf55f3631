"""Every constant of the noise model. docs/forecast.md gives the equations that they stand in."""

from dataclasses import dataclass

Chances = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Constants:
    """`benchmarks/forecast.py --learn` learns those above the line from public sweeps."""

    # The language prior: the usual value of each of the law's constants, and the spread of its log.
    reducible_ratio: float = 0.88
    """The reducible-to-irreducible ratio of the loss, where params × tokens is 1e18."""
    fade: float = 0.1
    """The power of compute by which that ratio falls."""
    ratio_spread: float = 0.076
    balance_spread: float = 0.98
    exponent: float = 0.26
    exponent_spread: float = 0.14
    exponent_ratio_spread: float = 0.099
    coupling: float = 0.7
    coupling_spread: float = 0.5

    # The misfit, which is the smooth part of what the law leaves, and the heights that scale it.
    misfit: float = 0.15
    """Its usual size, as a share of a run's height."""
    length: float = 3.7
    """How far it reaches, in log params and log tokens."""
    roughness: float = 0.006
    """The share of its variance that no neighbouring run has in common."""
    least_height: float = 0.81
    """The best run's height, as the fall in log loss over this many factors of e in compute."""
    growth: float = 1.3
    """The power by which height grows with the distance behind the largest run."""
    undertrained: float = 5.8
    """How many times the loss counts that a run owes to having too few tokens for its size."""
    overtrained: float = 4.0

    noise: float = 0.003
    """The usual spread of log loss between seeds."""
    drift: float = 0.00098
    """The error in log loss for each factor of e in compute beyond the runs."""
    stretch: float = 0.015
    """The same, in log params and log tokens."""

    # ---------------------------------------------------------------------------------------------
    # These are set by hand, and checked by the benchmarks. Public sweeps are all of language, so
    # they cannot tell what else a table may be like, and few of them record seeds or trunks.
    chances: tuple[float, float, float] = (0.3, 0.35, 0.35)
    """That a sweep is like the prior's, is less like them, or is unrelated."""
    exact_chances: tuple[float, float, float] = (0.001, 0.95, 0.99)
    """For each of those, that it follows the law exactly, as no public sweep does."""
    language_fades_between: tuple[float, float] = (1e15, 1e10)
    """In params × tokens. No public sweep is smaller than the first, so none vouches below it."""
    unrelated: tuple[float, ...] = (1, 1, 0.3, 1, 0.9)
    """The ratio, balance, exponent, exponent ratio and coupling of a sweep of anything."""
    unrelated_spreads: tuple[float, ...] = (2.5, 2, 0.5, 0.3, 0.4)
    unrelated_stretch: float = 0.14
    misfit_multiples: tuple[float, ...] = (1 / 3, 0.6, 1, 1.7, 3, 9)
    """What a table's misfit may be, in multiples of the usual; and likewise its noise."""
    noise_multiples: tuple[float, ...] = (0.003, 1 / 9, 1 / 3, 1, 3, 9)
    allocation_drift: float = 0.05
    """The error in the power of compute by which the best size grows."""
    repeat_error: float = 0.5
    """The spread of the log of what repeating data costs."""
    outlier: float = 10.0
    """A run is set aside if it lies this many standard deviations from what the others imply."""
    assumed_misfit: float = 0.05
    """The size of misfit that is assumed until the runs have told theirs."""
    choosing_misfit: float = 0.017
    """Runs are chosen as if it were smaller, which spreads them widely enough to show it."""
    named_law_drift: float = 0.012
    """`drift` for a law that is fitted as in its paper."""

    # Between two variants: variances relative to one run's own noise, each with its chance.
    trunk_variances: Chances = (
        (0.3, 0.1),
        (1, 0.15),
        (3, 0.25),
        (10, 0.25),
        (30, 0.15),
        (100, 0.1),
    )
    possible_trunk_variances: Chances = ((0, 0.55), (1, 0.25), (3, 0.12), (10, 0.05), (30, 0.03))
    seed_variances: Chances = ((0, 0.6), (0.5, 0.25), (5, 0.15))
    shared_misfit_variances: Chances = (
        (0, 0.4), (1, 0.15), (5, 0.15), (25, 0.1), (150, 0.1), (2000, 0.1),
    )  # fmt: skip


CONSTANTS = Constants()
