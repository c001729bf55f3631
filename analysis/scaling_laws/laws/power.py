"""A power law above a floor, in whichever one variable `--x` names."""

from scaling_laws.laws.law import COEFFICIENT, EXPONENT, IRREDUCIBLE, Law

POWER = Law(
    "power",
    lambda x, E, A, alpha: E + A * x**-alpha,
    {"E": IRREDUCIBLE, "A": COEFFICIENT, "alpha": EXPONENT},
    formula="L = E + A / x^alpha",
    latex=r"L = E + \frac{A}{x^{\alpha}}",
)
