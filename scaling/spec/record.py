"""The base of every setting and stored record, and the field types that users type."""

import hashlib
import json
import re
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from scaling_base.errors import UserError, suggest
from scaling_base.quantities import parse_quantity


class Record(BaseModel):
    """Frozen, and strict about unknown keys.

    A `...Settings` record is what a user writes, and its defaults may improve between releases.
    A `...Spec` record is fully resolved and is hashed into a run's identity without the fields
    that are at their default. So a `Spec` field has a default only if that value is neutral
    (the feature is off), and that default never changes.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _in_any_letter_case(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        fields, choices, tidy = cls.model_fields, _choices(cls), {}
        for key, value in given.items():
            name = key if key in fields else field_name(key)
            if name not in fields:
                raise UserError(f"{key}: unknown key; {suggest(name, fields)}")
            if name in tidy:
                raise UserError(f"{key}: given twice; keep one")
            if name in choices and isinstance(value, str):
                value = value.lower()
            tidy[name] = value
        return tidy


def field_name(key: object) -> str:
    return str(key).strip().lower().replace("-", "_").replace(" ", "_")


@cache
def _choices(kind: type[Record]) -> set[str]:
    """The fields that take one of a few words."""
    return {
        name
        for name, field in kind.model_fields.items()
        if Literal in map(get_origin, (field.annotation, *get_args(field.annotation)))
    }


_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_SPAN = r"(\d+(?:\.\d+)?)\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"


def parse_duration(value: object) -> float:
    """Seconds, from `4h`, `1h30m`, `90 min`, or SLURM's `4:00:00` and `2-00:00:00`."""
    text = str(value).strip().lower()
    if re.fullmatch(f"(?:{_SPAN})+", text):
        return sum(float(count) * _SECONDS[unit[0]] for count, unit in re.findall(_SPAN, text))
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text):
        return sum(
            int(n or 0) * unit for n, unit in zip(clock.groups(), _SECONDS.values(), strict=True)
        )
    raise UserError(f"{value!r} is not a clear length of time; write it like 4h, 90m or 4:00:00")


Quantity = Annotated[float, BeforeValidator(parse_quantity), Field(gt=0)]
Count = Annotated[int, BeforeValidator(parse_quantity), Field(gt=0)]
Duration = Annotated[float, BeforeValidator(parse_duration), Field(gt=0)]


def digest(content: Any) -> str:
    """A short, stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
