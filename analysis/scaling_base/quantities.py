"""Numbers as researchers write them: 124M, 2.5B, 1e21, 20_000, 1,300,000."""

import math
import re

from scaling_base.errors import UserError

_EXPONENTS = {"": 0, "k": 3, "m": 6, "b": 9, "g": 9, "t": 12}
_QUANTITY = re.compile(
    r"(?P<digits>[+-]?(?:[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?|\d+(?:_\d+)*(?:\.\d*)?|\.\d+))"
    r"(?:e(?P<exponent>[+-]?\d{1,3}))?\s*(?P<suffix>[kmbgt]?)",
    re.IGNORECASE,
)


def parse_quantity(value: object) -> float:
    """A finite number from a number or its text."""
    number = math.nan
    if match := _QUANTITY.fullmatch(str(value).strip()):
        # Shifting the exponent keeps 4.1M exact, which multiplying by 1e6 would not.
        exponent = int(match["exponent"] or 0) + _EXPONENTS[match["suffix"].lower()]
        number = float(f"{match['digits'].replace(',', '')}e{exponent}")
    if not math.isfinite(number):
        raise UserError(f"{value!r} is not a number; write it like 124M, 2.5B, 1e21 or 20_000")
    return number


def format_quantity(value: float) -> str:
    """Three significant digits, in a form that `parse_quantity` reads back."""
    rounded = float(f"{value:.3g}")
    for suffix, unit in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if unit <= abs(rounded) < 1e15:
            return f"{rounded / unit:.3g}{suffix}"
    return f"{rounded:.3g}".replace("e+", "e")


def largest_divisor(number: int, at_most: int) -> int:
    return next(each for each in range(min(number, at_most), 0, -1) if number % each == 0)
