"""The error that a user can fix."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec


class UserError(ValueError):
    """Bad input. The message says what was found, where, and what to do."""


def first_line(error: BaseException) -> str:
    """Enough of a library's error to stand inside a message of ours."""
    return (str(error).strip().splitlines() or [""])[0][:300]


@contextmanager
def errors_in(place: object) -> Iterator[None]:
    """Puts `place` in front of the message of any mistake found in the block."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or all of them."""
    names = list(choices)
    nearest = get_close_matches(word.lower(), names, n=1)
    return f"did you mean {nearest[0]}?" if nearest else f"choose from {', '.join(names)}"


def unknown_version(what: object, found: object, ours: object) -> UserError:
    return UserError(f"{what} has version {found}, and we read {ours}; upgrade scaling-lab")


def require(extra: str, *packages: str) -> None:
    """Refuses, saying what to install, unless these packages of an optional extra are there."""
    if missing := [package for package in packages if not find_spec(package)]:
        raise UserError(
            f'this needs {missing[0]}; in the project\'s folder, run: pip install ".[{extra}]"'
        )
