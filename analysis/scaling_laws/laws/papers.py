"""The constants that the papers published."""

from typing import NamedTuple

from scaling_base.errors import UserError, suggest
from scaling_laws.laws.chinchilla import CHINCHILLA
from scaling_laws.laws.muennighoff import PUBLISHED_CONSTANTS

PF_DAY = 8.64e19


class Paper(NamedTuple):
    title: str
    laws: dict[str, dict[str, float]]
    """The constants of each law, by its name. The first law is the one that predicts."""
    params_count: str = "params"
    allocation_rule: tuple[float, float] | None = None


def _chinchilla(title: str, *values: float) -> Paper:
    return Paper(title, {"chinchilla": dict(zip(CHINCHILLA.constants, values, strict=True))})


PUBLISHED = {
    "kaplan": Paper(
        "Kaplan et al. 2020",
        {
            "kaplan": {"N_c": 6.4e13, "D_c": 1.8e13, "alpha_N": 0.076, "alpha_D": 0.103},
            "kaplan-n": {"N_c": 8.8e13, "alpha_N": 0.076},
            "kaplan-d": {"D_c": 5.4e13, "alpha_D": 0.095},
            "kaplan-c": {"C_c": 1.6e7 * PF_DAY, "alpha_C": 0.057},
        },
        params_count="params_nonembedding",
        allocation_rule=(1.3e9 / PF_DAY**0.73, 0.73),
    ),
    "hoffmann": _chinchilla(
        "Hoffmann et al. 2022", 1.6933737, 406.40102, 410.72283, 0.33917084, 0.2849083
    ),
    "epoch": _chinchilla("Besiroglu et al. 2024", 1.8172, 482.01, 2085.43, 0.3478, 0.3658),
    "muennighoff": Paper("Muennighoff et al. 2023", {"muennighoff": PUBLISHED_CONSTANTS}),
    "sardana": _chinchilla("Sardana et al. 2024", 1.69, 406.4, 410.7, 0.336, 0.283),
}


def find_paper(name: str) -> Paper:
    name = {"chinchilla": "hoffmann", "besiroglu": "epoch"}.get(name.lower(), name.lower())
    if name not in PUBLISHED:
        raise UserError(f"there is no published law {name!r}; {suggest(name, PUBLISHED)}")
    return PUBLISHED[name]
